"""Takes sessions to a folder that was renamed, or chosen wrongly."""

import os
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from session_sync.engine.idle import clear_idle_cache
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.home.home import LogFile
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.moving import finish_moves, move_log
from session_sync.harness.logs.windows_home import refuse_windows_home
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.local.state import FolderLink, State
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.lookup import find_session, find_workspace, local_sessions
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import release_locks, update_sidebar
from session_sync.model.records import UNPICKED
from session_sync.share.owner.decisions import shares_of
from session_sync.share.owner.source import follow_source
from session_sync.system.files import real_path
from session_sync.system.locks import LockHeldError


class MoveResult(Struct, frozen=True):
    folder: str
    sessions: list[str]
    left: dict[str, str]
    """Those that could not be moved, and why."""
    shares: list[str]
    """Their viewers' prompts now work in the new folder."""


def move_sessions(folders: Folders, source: str | None, sessions: list[str], target: Path) -> MoveResult:
    """All in the workspace `source`, or else the named ones."""
    new = real_path(os.path.expanduser(target))
    if not os.path.isdir(new):
        raise UserError(Code.NO_SUCH_FOLDER, f"There is no folder {new}.", "Create it or check the project out first.")
    with folders.run_lock(wait=30):
        finish_moves((machine := Machine(folders)).home)
        state = machine.load_state()
        refuse_windows_home(machine.home)
        old = "" if source is None else find_workspace(machine, source)
        ids = [find_session(machine, state, text) for text in sessions]
        ids += [each.id for each in local_sessions(machine) if old and real_path(each.description.cwd or "/") == old]
        shares = shares_of(folders, ids)
        # A viewer's prompt works in the folder of its fork.
        ids += [fork for file in shares for fork in file.load().forks if machine.home.has(fork) and fork not in ids]
        _move_rules(machine, old, new, ids)
        # The idle check does not watch sessions that nobody picked, and the next run has to finish a killed move.
        clear_idle_cache(folders)
        HeaderCache(machine).forget()
        # All else comes before the logs, so that the same command finds what a killed one has left undone.
        _repoint(machine, state, old, new, ids)
        update_sidebar(
            machine,
            {},
            [HostRequest("create", os.path.basename(new), new), *(HostRequest("detach", each) for each in ids)],
        )
        failures = {each: _move_family(machine, each, new) for each in ids}
        moved = [each for each, failure in failures.items() if not failure]
        places = {each.id: real_path(each.description.cwd or "/") for each in local_sessions(machine.reloaded())}
        update_sidebar(machine, {each: place for each, place in places.items() if each in failures or place == new}, [])
        followed = [file for file in shares if file.load().session in moved]
        for file in followed:
            follow_source(machine.reloaded(), file)
    left = {each: failure for each, failure in failures.items() if failure}
    return MoveResult(new, moved, left, [file.id for file in followed if not file.load().ended])


def _move_rules(machine: Machine, old: str, new: str, moving: list[str]) -> None:
    """Take the rules along. A move must not bring a session under a rule that it was not under."""
    with machine.selections.editing() as known:
        for selection in known.repositories:
            followed = set(selection.rules)
            for each in local_sessions(machine) if "" not in followed and followed & {old, new} else ():
                folder = real_path(each.description.cwd or "/")
                if folder not in followed and (folder == new or each.id in moving):
                    selection.records.setdefault(each.id, UNPICKED)
            selection.rules = list(
                dict.fromkeys(new if old and folder == old else folder for folder in selection.rules)
            )


def _move_family(machine: Machine, session_id: str, new: str) -> str:
    """Tells why not, if not."""
    files: dict[str, LogFile] = {}

    def read(log_id: str, _: str | None) -> list[Summary]:
        if not (log := machine.logs.find(log_id)) or (files and not log.summary.header.is_subagent):
            return []
        files[log_id] = log.file
        return [log.summary]

    try:
        walk_family(session_id, read)
        if any(file.is_locked() for file in files.values()):
            release_locks(machine, list(reversed(files)))
        with ExitStack() as locks:
            for file in files.values():
                locks.enter_context(file.lock())
            # Children first: until the session itself has moved, the same command finds them again.
            for log in map(machine.logs.read, reversed(files.values())):
                if log.cwd != new:
                    move_log(machine.logs, log, new)
    except LockHeldError:
        return "the harness has it open"
    except OSError as error:
        return f"one of its files cannot be moved ({error.strerror})"
    except MalformedError as fault:
        return f"it cannot be read: {fault}"
    return "" if files else "it is not on this machine"


def _repoint(machine: Machine, state: State, old: str, new: str, moved: list[str]) -> None:
    """So that later sessions of those projects arrive in the new folder too."""
    settings = Settings.load(machine.folders)
    settings.workspaces = {name: new if each == old else each for name, each in settings.workspaces.items()}
    settings.projects = {key: new if each == old else each for key, each in settings.projects.items()}
    sync_base = list(filter(None, map(state.sessions.get, moved)))
    for each in sync_base:
        each.folder, each.version = new, ""
    elsewhere = {each.key for each in state.sessions.values() if not old and each.folder not in ("", new)}
    settings.projects |= {each.key: new for each in sync_base if each.key and each.key not in elsewhere}
    if link := state.links.pop(old, None):
        state.links.setdefault(new, FolderLink(link.key))
    settings.save(machine.folders)
    machine.save_state(state)
