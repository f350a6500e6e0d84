"""The idle cache lets a run see that nothing has changed, before it imports the engine or reads a log."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.report import SyncReport
from session_sync.errors.codes import Code
from session_sync.i18n.messages import is_in_catalogue
from session_sync.local.environment import key_from_environment, overrides
from session_sync.local.folders import Folders
from session_sync.model.sync_state import is_detail_outdated
from session_sync.repo.connection import Connection
from session_sync.system import cache
from session_sync.system.files import changed_paths, file_stamp

if TYPE_CHECKING:
    from session_sync.engine.outcome import CycleOutcome
    from session_sync.machine.machine import Machine


class IdleCache(Struct, frozen=True):
    """The idle cache describes this machine and the remote's tip after a cycle that left nothing to do."""

    connection: Connection
    environment: dict[str, str]
    tip: bytes | None
    stamps: dict[str, str]
    """Maps the path of each watched file to its file stamp."""
    workspaces: dict[str, bool]
    """Maps the path of each watched workspace to whether its folder existed."""
    truncation_due: float | None
    """The time at which the git history is next truncated, or None if no truncation is scheduled."""
    report: SyncReport
    """The report that an idle run returns."""
    checkouts: list[tuple[str, str]] = []
    """The root and the stamp of each watched checkout."""


class IdleCheck(Struct, frozen=True):
    """This is the result of comparing the idle cache with this machine's files."""

    idle_cache: IdleCache
    """The idle cache that was compared."""
    is_machine_unchanged: bool
    """Whether nothing on this machine has changed since the cache was saved. The remote still has to be asked."""
    touched: set[str] | None
    """The paths of the changed files, or None if the state file has changed, so that the list cannot be relied on."""


def check_idle_cache(folders: Folders, *, checks_checkouts: bool) -> IdleCheck | None:
    """Compare the idle cache with this machine's files.

    Return None if there is no cache, if the settings or the environment variables have changed, or if this release
    cannot word the cached report.
    """
    idle_cache = cache.load(_cache_file(folders), IdleCache)
    if not idle_cache or idle_cache.environment != _environment() or _has_outdated_text(idle_cache.report):
        return None
    touched = changed_paths(idle_cache.stamps)
    if str(folders.settings_file) in touched:
        return None
    # Truncating the history needs a full run even if nothing has changed.
    is_truncation_due = (idle_cache.truncation_due or float("inf")) <= time.time()
    # A workspace that has appeared or vanished can change a session's state.
    has_workspace_changed = any(os.path.isdir(path) != existed for path, existed in idle_cache.workspaces.items())
    has_changed = touched or is_truncation_due or has_workspace_changed
    return IdleCheck(
        idle_cache,
        is_machine_unchanged=not (has_changed or (checks_checkouts and _has_a_checkout_changed(idle_cache))),
        # `touched` lets the cycle skip checking each session's files. If the state file has changed, it may name files
        # that the cache does not watch, so None makes the cycle check them all.
        touched=None if str(folders.state_file) in touched else touched,
    )


def _has_a_checkout_changed(idle_cache: IdleCache) -> bool:
    if not idle_cache.checkouts:
        return False
    from session_sync.checkout.status import checkout_stamp
    from session_sync.system.threads import in_parallel

    roots, stamps = zip(*idle_cache.checkouts, strict=True)
    return tuple(in_parallel(checkout_stamp, roots)) != stamps


def stamp_input_files(machine: "Machine") -> dict[str, str]:
    """Return the file stamps of the settings file and of the harness's files that a cycle reads.

    Call this before the files are read, so that a change during the cycle cannot be missed.
    """
    # These are the workspace list, the patch files and the folder of the harness's optional database.
    files = machine.home.inputs()
    return {str(path): file_stamp(path) for path in files} | {
        str(machine.folders.settings_file): machine.settings_stamp
    }


def save_idle_cache(
    machine: "Machine", input_stamps: dict[str, str], outcome: "CycleOutcome", report: SyncReport
) -> None:
    """Save the idle cache, unless the next run may have work to do even if no watched file changes."""
    folders = machine.folders
    stamps = input_stamps | {
        str(path): file_stamp(path) for path in (folders.state_file, folders.selection_file, folders.keys_file)
    }
    # A session may be waiting for a preset (a named agent configuration) or a model provider that the harness lacks.
    # A plugin that supplies it can be installed in too many places to watch, so an idle run would miss the
    # installation. Save no cache in that case.
    lacks_requirement = any(view.code in (Code.PRESET_MISSING, Code.PROVIDER_MISSING) for view in report.unsettled)
    # `outcome.stamps` is None if the cycle has left work to do. A selection that was edited meanwhile needs a sync too.
    if outcome.stamps is None or lacks_requirement or machine.load_selection() != outcome.selection:
        return
    # Every idle run returns the cached report, so the report must not repeat events or one-time warnings.
    lasting_warnings = [warning for warning in report.warnings if not warning.code.happens_once]
    idle_cache = IdleCache(
        connection=machine.connection,
        environment=_environment(),
        tip=outcome.tip,
        stamps=stamps | outcome.stamps,
        workspaces=outcome.workspaces,
        truncation_due=outcome.truncation_due,
        checkouts=outcome.checkouts,
        report=replace(report, events=[], warnings=lasting_warnings),
    )
    cache.save(_cache_file(folders), idle_cache)


def _has_outdated_text(report: SyncReport) -> bool:
    """Return whether a cached report has a text that another build saved, which only a full sync can replace."""
    if any(is_detail_outdated(view.code, view.detail) for view in report.unsettled):
        return True
    texts = [text for warning in report.warnings for text in (warning.message, warning.remedy)]
    texts += [text for view in report.unsettled for text in view.differences]
    return not all(map(is_in_catalogue, texts))


def _environment() -> dict[str, str]:
    """Return the environment variables that affect a sync, with a fingerprint in place of the repository's key."""
    # `overrides` returns the environment variables that override settings.
    return overrides() | {"key": cache.fingerprint(key_from_environment())}


def _cache_file(folders: Folders) -> Path:
    """Return the path of the file that holds the idle cache."""
    return folders.cache / "rest"


def clear_idle_cache(folders: Folders) -> None:
    """Delete the idle cache, so that the next sync runs in full."""
    (_cache_file(folders)).unlink(missing_ok=True)
