"""Checks that the harness home is the one that was synced before.

Sessions that are missing from a different home must not be taken for sessions that the user has deleted.
"""

import os
from contextlib import suppress

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.harness.logs.windows_home import refuse_home_of_other_system
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import sentences, tr
from session_sync.local.state import State
from session_sync.machine.machine import Machine
from session_sync.system.files import names_in

_HOW_TO_ACCEPT = tr(
    "If this is how it should be from now on, and the selected sessions should arrive there, run: {command}",
    command=own_command("init"),
)


def reconcile_home(machine: Machine, state: State, *, accept: bool = False) -> None:
    """Check that the harness home is the one in `state`, and update `state` in place to describe it.

    Raise `UserError` for a different or an emptied home, whose missing sessions would look as if the user had deleted
    them. Such a home is accepted with `accept`, in a new CI job, or if the user has changed the settings to point at
    it. `state` then forgets what it knew of the old home's files.
    """
    home = machine.home
    refuse_home_of_other_system(home)
    inode = _sessions_root_inode(machine)
    has_moved, is_gone = _detect_home_change(machine, state, inode)
    if not (accept or _is_a_new_job(machine, state)):
        # `home_settings` are the saved settings `harness_home` and `sessions_root`. None means not yet recorded.
        are_settings_unchanged = state.home_settings in (None, machine.home_settings)
        if has_moved and are_settings_unchanged:
            message = tr(
                "This machine syncs the sessions in {old_folder}, but this run was pointed at {new_folder}. "
                "Nothing was changed.",
                old_folder=state.sessions_root or state.home,
                new_folder=home.sessions_root,
            )
            raise UserError(Code.HOME_CHANGED, message, sentences(tr("Check DSH_HOME."), _HOW_TO_ACCEPT))
        if is_gone:
            message = tr(
                "{folder} is missing, or has none of the sessions that were synced. Nothing was changed.",
                folder=home.sessions_root,
            )
            raise UserError(Code.HOME_MISSING, message, sentences(tr("Mount or restore it."), _HOW_TO_ACCEPT))
    if has_moved or is_gone:
        state.registry = None
        # Without its saved version and file stamps, each session is read again by the next sync.
        state.sessions = {
            session_id: replace(sync_base, version="", watched={}) for session_id, sync_base in state.sessions.items()
        }
    state.home = str(home.path)
    state.had_home = home.path.is_dir()
    state.sessions_root = str(home.sessions_root)
    state.home_settings = machine.home_settings
    state.root_inode = inode
    _warn_of_unsynced_profiles(machine)


def _warn_of_unsynced_profiles(machine: Machine) -> None:
    """Warn of each harness profile that keeps its sessions outside the one folder that session-sync syncs."""
    for profile, root in machine.home.stores.unsynced.items():
        message = tr(
            'The harness\'s profile "{profile}" keeps its sessions in {folder}, which is not synced.',
            profile=profile,
            folder=root,
        )
        remedy = tr(
            "Only one folder of sessions is synced. To choose it: {command}",
            command=own_command("config", "set", "sessions_root", "PATH"),
        )
        machine.warn(Diagnostic(Code.PROFILE_NOT_SYNCED, message, remedy))


def _detect_home_change(machine: Machine, state: State, inode: int) -> tuple[bool, bool]:
    """Return whether the home is at another path than `state` says, and whether its synced sessions are gone.

    `inode` is the inode of the sessions folder now, or 0 if that folder is empty. `state.root_inode` is the same value
    at the last sync.
    """
    home = machine.home
    # `watched` holds the stamps of a session's local files, so these sessions were on this machine at the last sync.
    synced_ids = [session_id for session_id, sync_base in state.sessions.items() if sync_base.watched]
    was_in_use = bool(state.root_inode or synced_ids)
    # A change of the sessions folder alone matters only if the old folder held sessions.
    has_moved = not _is_same_folder(state.home, home.path) or (
        was_in_use and not _is_same_folder(state.sessions_root, home.sessions_root)
    )
    # If the user deletes sessions, the folder keeps its inode. Another inode together with none of the synced sessions
    # therefore means that the folder itself was replaced.
    is_replaced = bool(synced_ids) and inode != state.root_inode and not any(map(home.has, synced_ids))
    # `had_home` says whether the harness home existed at the last sync.
    is_emptied = (was_in_use and not inode) or (state.had_home and not home.path.is_dir())
    # An empty home at another path is reported as moved, which tells the user more.
    is_gone = is_replaced or (is_emptied and not has_moved)
    return has_moved, is_gone


def note_first_arrival(machine: Machine, state: State) -> None:
    """Record the inode of the sessions folder in `state`, if the folder has just got its first session.

    A later run compares that inode to notice that the folder has been replaced.
    """
    state.root_inode = state.root_inode or _sessions_root_inode(machine)


def _sessions_root_inode(machine: Machine) -> int:
    """Return the inode of the sessions folder, by which a later run notices that the folder has been replaced.

    Return 0 if the folder has only hidden entries or none. It may then be a mount point whose disk is not mounted.
    """
    root = machine.home.sessions_root
    return os.stat(root).st_ino if any(not name.startswith(".") for name in names_in(root)) else 0


def _is_a_new_job(machine: Machine, state: State) -> bool:
    """Return whether this looks like a new CI job, whose different harness home is no mistake.

    A CI runner may keep session-sync's files between jobs, but get a fresh harness home for each job. The signs are
    that no saved setting names a home, that the old home is gone, and that no record is waiting to be sent.
    """
    is_old_home_gone = not os.path.exists(state.sessions_root or state.home)
    # `home_settings` are the saved settings `harness_home` and `sessions_root`.
    return not any(machine.home_settings) and is_old_home_gone and not machine.load_selection().unsent


def _is_same_folder(saved_path: str, current_path: os.PathLike[str]) -> bool:
    """Return whether two paths name the same folder. An empty `saved_path` matches any folder."""
    with suppress(OSError):
        return os.path.samefile(saved_path, current_path)
    return saved_path in ("", os.fspath(current_path))
