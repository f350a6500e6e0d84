"""Which timer this machine has, so that its silence can be noticed."""

from typing import Literal

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.local.folders import Folders
from session_sync.local.health import Health, health_file
from session_sync.local.saved import SavedFile
from session_sync.system import clock

SchedulerName = Literal["systemd", "cron", "launchd", "taskscheduler"]
_LEAST_PATIENCE_SECONDS = 3600
_MISSED_RUNS = 3


class Timer(Struct, frozen=True):
    scheduler: SchedulerName
    minutes: int
    program: str
    installed_at: str


def timer_file(folders: Folders) -> SavedFile[Timer]:
    return SavedFile(folders.timer_file, Timer, Code.TIMER_UNREADABLE, "Run: session-sync schedule install")


def stalled_for(folders: Folders) -> float | None:
    """How many seconds it has been since syncing worked, if that is longer than it should be."""
    health, timer = health_file(folders).load() or Health(), timer_file(folders).load()
    patience = max(_LEAST_PATIENCE_SECONDS, _MISSED_RUNS * 60 * timer.minutes if timer else 0)
    if timer:
        expected_since = max(health.last_success or "", timer.installed_at)
    elif health.failure:
        expected_since = health.failure.since
    else:
        return None
    if health.failure:
        expected_since = min(expected_since, health.failure.since)
    if clock.seconds_since(expected_since) < patience:
        return None
    return clock.seconds_since(health.last_success or expected_since)
