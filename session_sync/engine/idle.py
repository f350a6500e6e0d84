"""Lets a run see that nothing has changed before it loads a model or reads a log."""

import os
import time
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.report import SyncReport
from session_sync.errors.codes import Code
from session_sync.local.environment import given_key, overrides
from session_sync.local.folders import Folders
from session_sync.repo.connection import Connection
from session_sync.system import cache
from session_sync.system.files import changed_among, file_stamp

if TYPE_CHECKING:
    from session_sync.engine.outcome import CycleOutcome
    from session_sync.machine.machine import Machine


class IdleCache(Struct, frozen=True):
    """How things stood after a cycle that left nothing to do."""

    connection: Connection
    environment: dict[str, str]
    tip: bytes | None
    stamps: dict[str, str]
    folders: dict[str, bool]
    cleanup_due: float | None
    report: SyncReport


class IdleCheck(Struct, frozen=True):
    rest: IdleCache
    is_undisturbed: bool
    """Nothing on this machine has changed since. The remote still has to be asked."""
    touched: set[str] | None
    """The files that have changed, if the state is still the one that the rest was made of."""


def check_idle_cache(folders: Folders) -> IdleCheck | None:
    rest = cache.load(folders.cache / "rest", IdleCache)
    if not rest or rest.environment != _environment():
        return None
    touched = changed_among(rest.stamps)
    if str(folders.settings_file) in touched:
        return None
    is_due = (rest.cleanup_due or float("inf")) <= time.time()
    has_moved = any(os.path.isdir(folder) != was for folder, was in rest.folders.items())
    return IdleCheck(
        rest, not (touched or is_due or has_moved), None if str(folders.state_file) in touched else touched
    )


def inputs_of(machine: "Machine") -> dict[str, str]:
    """Taken before they are read, so that a change during the cycle cannot be missed."""
    files = machine.home.inputs()
    return {str(path): file_stamp(path) for path in files} | {
        str(machine.folders.settings_file): machine.settings_stamp
    }


def save_idle_cache(machine: "Machine", inputs: dict[str, str], recorded: "CycleOutcome", report: SyncReport) -> None:
    folders = machine.folders
    stamps = inputs | {
        str(path): file_stamp(path) for path in (folders.state_file, folders.selection_file, folders.keys_file)
    }
    # A plugin that brings what is missing can be installed in many places.
    lacks_something = any(view.code in (Code.PRESET_MISSING, Code.PROVIDER_MISSING) for view in report.unsettled)
    if recorded.stamps is not None and not lacks_something and machine.load_selection() == recorded.selection:
        standing = [each for each in report.warnings if not each.code.happens_once]
        resting = replace(report, events=[], warnings=standing)
        rest = IdleCache(
            machine.connection,
            _environment(),
            recorded.tip,
            stamps | recorded.stamps,
            recorded.folders,
            recorded.truncation_due,
            resting,
        )
        cache.save(folders.cache / "rest", rest)


def _environment() -> dict[str, str]:
    return overrides() | {"key": cache.fingerprint(given_key())}


def clear_idle_cache(folders: Folders) -> None:
    (folders.cache / "rest").unlink(missing_ok=True)
