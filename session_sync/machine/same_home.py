"""Makes sure that the home is the one that was synced before. What another one lacks, the user has not deleted."""

import os
from contextlib import suppress

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.harness.logs.windows_home import refuse_windows_home
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.system.files import names_in

_ACCEPT = "If this is how it should be from now on, run: session-sync init    (selected sessions then arrive in it)"


def reconcile_home(machine: Machine, state: State, *, accept: bool = False) -> None:
    """Ties `state` to the home, in place. Only `accept` lets a different or an emptied one through."""
    home = machine.home
    refuse_windows_home(home)
    were_here = [each for each, sync_base in state.sessions.items() if sync_base.watched]
    was_in_use, inode = bool(state.root_inode or were_here), _inode(machine)
    has_moved = not _is_same_folder(state.home, home.path) or (
        was_in_use and not _is_same_folder(state.sessions_root, home.sessions_root)
    )
    # Deleting a session leaves the folder as it is. A new folder in its place has none of the sessions.
    is_replaced = bool(were_here) and inode != state.root_inode and not any(map(home.has, were_here))
    is_emptied = (was_in_use and not inode) or (state.had_home and not home.path.is_dir())
    is_gone = is_replaced or (is_emptied and not has_moved)
    if not (accept or _is_a_new_job(machine, state)):
        if has_moved and state.home_settings in (None, machine.home_settings):
            old = state.sessions_root or state.home
            message = f"This machine syncs the sessions in {old}, but this run was pointed at {home.sessions_root}."
            raise UserError(Code.HOME_CHANGED, f"{message} Nothing was changed.", f"Check DSH_HOME. {_ACCEPT}")
        if is_gone:
            message = f"{home.sessions_root} is missing, or has none of the sessions that were synced."
            raise UserError(Code.HOME_MISSING, f"{message} Nothing was changed.", f"Mount or restore it. {_ACCEPT}")
    if has_moved or is_gone:
        state.registry = None
        state.sessions = {
            each: replace(sync_base, version="", watched={}) for each, sync_base in state.sessions.items()
        }
    state.home, state.had_home, state.sessions_root = str(home.path), home.path.is_dir(), str(home.sessions_root)
    state.home_settings, state.root_inode = machine.home_settings, inode
    for profile, root in home.stores.unsynced.items():
        message = f'The harness\'s profile "{profile}" keeps its sessions in {root}, which is not synced.'
        remedy = "One folder of sessions is. To choose it: session-sync config set sessions_root PATH"
        machine.warn(Diagnostic(Code.PROFILE_NOT_SYNCED, message, remedy))


def note_first_arrival(machine: Machine, state: State) -> None:
    state.root_inode = state.root_inode or _inode(machine)


def _inode(machine: Machine) -> int:
    """Zero for an empty folder, which may be a mount point."""
    root = machine.home.sessions_root
    return os.stat(root).st_ino if any(not name.startswith(".") for name in names_in(root)) else 0


def _is_a_new_job(machine: Machine, state: State) -> bool:
    """A runner that only variables set up may keep our files, and get a fresh home for each job."""
    is_old_home_gone = not os.path.exists(state.sessions_root or state.home)
    return not any(machine.home_settings) and is_old_home_gone and not machine.load_selection().unsent


def _is_same_folder(known: str, found: os.PathLike[str]) -> bool:
    with suppress(OSError):
        return os.path.samefile(known, found)
    return known in ("", os.fspath(found))
