"""Which timer this machine has, so that its silence can be noticed."""

from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from session_sync import clock
from session_sync.files import read_if_present, write_file
from session_sync.local.folders import Folders
from session_sync.local.health import Health

SchedulerName = Literal["systemd", "cron", "launchd"]
_LEAST_PATIENCE_SECONDS = 3600
_MISSED_RUNS = 3


class Timer(Struct, frozen=True):
    scheduler: SchedulerName
    minutes: int
    program: str
    installed_at: str

    @classmethod
    def load(cls, folders: Folders) -> "Timer | None":
        with suppress(ValueError):
            return msgspec.json.decode(read_if_present(folders.timer_file) or b"", type=cls)
        return None

    def save(self, folders: Folders) -> None:
        write_file(folders.timer_file, msgspec.json.encode(self) + b"\n")


def stalled_for(health: Health, timer: Timer | None) -> float | None:
    """How many seconds it has been since syncing worked, if that is longer than it should be."""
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
