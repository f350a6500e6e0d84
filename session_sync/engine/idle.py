"""Lets a run see that nothing has changed before it loads a model or reads a log."""

import time

from msgspec import Struct

from session_sync import cache
from session_sync.engine.connection import Connection
from session_sync.engine.report import Report
from session_sync.files import stamp
from session_sync.local.environment import overrides
from session_sync.local.folders import Folders


class Rest(Struct, frozen=True):
    """How things stood after a cycle that left nothing to do."""

    connection: Connection
    environment: dict[str, str]
    tip: bytes | None
    stamps: dict[str, str]
    cleanup_due: float | None
    report: Report

    def save(self, folders: Folders) -> None:
        cache.remember(folders.cache / "rest", self)


def undisturbed_rest(folders: Folders) -> Rest | None:
    """The last rest, if nothing on this machine has changed since. The remote still has to be asked."""
    rest = cache.recall(folders.cache / "rest", Rest)
    if not rest or rest.environment != overrides() or (rest.cleanup_due or float("inf")) <= time.time():
        return None
    return rest if all(stamp(path) == seen for path, seen in rest.stamps.items()) else None


def end_rest(folders: Folders) -> None:
    (folders.cache / "rest").unlink(missing_ok=True)
