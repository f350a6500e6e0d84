"""Records which timer this machine has, so that a timer that has stopped syncing can be noticed."""

from typing import Literal

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.local.health import Health, health_file
from session_sync.local.saved import SavedFile
from session_sync.system import clock

SchedulerName = Literal["systemd", "cron", "launchd", "taskscheduler"]
_MIN_STALL_SECONDS = 3600
_MISSED_RUNS = 3


class Timer(Struct, frozen=True):
    """The content of `timer.json`, which describes the installed timer."""

    scheduler: SchedulerName
    minutes: int
    program: str
    installed_at: str


def timer_file(folders: Folders) -> SavedFile[Timer]:
    """Return the file that describes the installed timer. The error code and advice apply if it cannot be read."""
    remedy = tr("Run: {command}", command=own_command("schedule", "install"))
    return SavedFile(folders.timer_file, Timer, Code.TIMER_UNREADABLE, remedy)


def stalled_for(folders: Folders) -> float | None:
    """Return for how many seconds no sync has succeeded, or None if that is not yet long enough to worry about.

    With a timer, a success is overdue an hour or three timer intervals (whichever is longer) after the last success or
    the timer's installation. Without a timer, no regular syncs are expected, so a success is overdue only once runs
    have been failing for an hour.
    """
    health = health_file(folders).load() or Health()
    timer = timer_file(folders).load()
    allowed_seconds = _MIN_STALL_SECONDS
    if timer:
        allowed_seconds = max(allowed_seconds, _MISSED_RUNS * 60 * timer.minutes)
        # The times are ISO strings, which sort in time order. An empty string is earlier than any time.
        expected_since = max(health.last_success or "", timer.installed_at)
    elif health.failure:
        expected_since = health.failure.since
    else:
        return None
    if health.failure:
        # Installing the timer again must not hide failures that began before the installation.
        expected_since = min(expected_since, health.failure.since)
    if clock.seconds_since(expected_since) < allowed_seconds:
        return None
    return clock.seconds_since(health.last_success or expected_since)
