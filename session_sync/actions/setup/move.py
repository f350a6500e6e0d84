"""Moves sessions to another project folder, for when their folder was renamed or chosen wrongly."""

import os
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from session_sync.checkout.history import move_history
from session_sync.engine.idle import clear_idle_cache
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.errors.os_reasons import os_reason
from session_sync.git.worktrees import checkout_root
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.home.home import LogFile
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.moving import finish_moves, move_log
from session_sync.harness.logs.windows_home import refuse_home_of_other_system
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.local.state import FolderLink, State
from session_sync.machine.header_cache import HeaderCache
from session_sync.machine.lookup import LocalSession, find_session, local_sessions
from session_sync.machine.machine import Machine
from session_sync.machine.rule_scope import RuleScope
from session_sync.machine.sidebar import release_locks, update_sidebar
from session_sync.machine.workspace_lookup import find_workspace
from session_sync.model.records import UNSELECTED
from session_sync.share.authority import ShareFolder
from session_sync.share.owner.decisions import shares_of
from session_sync.share.owner.source import follow_source
from session_sync.system.files import real_path
from session_sync.system.locks import LockHeldError
from session_sync.text.formatting import named


class MoveResult(Struct, frozen=True):
    folder: str
    sessions: list[str]
    left: dict[str, Text]
    """Maps the id of each session that could not be moved to the reason."""
    shares: list[str]
    """The ids of the live shares whose viewers' prompts now run in the new folder."""
    names: dict[str, Text]
    """Maps the id of each session in `left` to its short id and title."""


def move_sessions(folders: Folders, source: str | None, sessions: list[str], target: Path) -> MoveResult:
    """Move the named `sessions`, and all sessions of the workspace `source` if it is given, to the folder `target`.

    The rules, the settings, the harness's sidebar and the sessions' shares are updated to the new folder too.
    """
    new_folder = real_path(os.path.expanduser(target))
    if not os.path.isdir(new_folder):
        remedy = tr("Create it or check the project out first.")
        raise UserError(Code.NO_SUCH_FOLDER, tr("There is no folder {folder}.", folder=new_folder), remedy)
    with folders.run_lock(wait=30):
        machine = Machine(folders)
        finish_moves(machine.home)  # An earlier command may have been killed while it moved a log.
        state = machine.load_state()
        refuse_home_of_other_system(machine.home)
        old_folder = "" if source is None else find_workspace(machine, source)
        ids, shares = _find_sessions_to_move(machine, state, sessions, old_folder)
        _move_rules(machine, old_folder, new_folder, ids)
        if checkout_root(new_folder) == new_folder:
            move_history(machine, state.checkouts.states.values(), old_folder, new_folder)
        # If this command is killed, the next sync has to finish the move. The idle cache does not cover unselected
        # sessions, so that sync could end at once. Clearing the idle cache forces a full sync.
        clear_idle_cache(folders)
        HeaderCache(machine).forget()  # The cached headers name the old folder.
        # The logs move last. If this command is killed before that, running it again still finds the sessions in the
        # old folder, and repeats the other steps.
        _repoint_workspaces(machine, state, old_folder, new_folder, ids)
        failures = _move_logs(machine, ids, new_folder)
        moved = [session_id for session_id in dict.fromkeys(ids) if session_id not in failures]
        moved_shares = [share_folder for share_folder in shares if share_folder.load().session in moved]
        for share_folder in moved_shares:
            # Update the share's authority with its session's new folder.
            follow_source(machine.reloaded(), share_folder)
    live_share_ids = [share_folder.id for share_folder in moved_shares if not share_folder.load().ended]
    names = _names_of(machine.reloaded(), state, list(failures)) if failures else {}
    return MoveResult(folder=new_folder, sessions=moved, left=failures, shares=live_share_ids, names=names)


def _names_of(machine: Machine, state: State, ids: list[str]) -> dict[str, Text]:
    """Map each id to the session's short id and title. A session that is not here has the title of its last sync."""
    titles = {session_id: sync_base.title for session_id, sync_base in state.sessions.items()}
    titles |= {session.id: session.title for session in local_sessions(machine)}
    labels = machine.labels(state)
    return {session_id: named(labels.of(session_id), titles.get(session_id, "")) for session_id in ids}


def _find_sessions_to_move(
    machine: Machine, state: State, texts: list[str], old_folder: str
) -> tuple[list[str], list[ShareFolder]]:
    """Return the ids of the sessions to move, and the shares of those sessions.

    The sessions are those that `texts` name, and those in `old_folder` unless it is an empty string. If any of them is
    shared, the forks in which its viewers' prompts run are added.
    """
    ids = [find_session(machine, state, text) for text in texts]
    ids += [session.id for session in local_sessions(machine) if old_folder and _folder_of(session) == old_folder]
    shares = shares_of(machine.folders, ids)
    # A viewer's prompt runs in the folder of that viewer's fork, so the forks move too.
    forks = [fork for share_folder in shares for fork in share_folder.load().forks]
    ids += [fork for fork in forks if machine.home.has(fork) and fork not in ids]
    return ids, shares


def _move_logs(machine: Machine, ids: list[str], new_folder: str) -> dict[str, Text]:
    """Move the sessions' logs to `new_folder`, and list the sessions under that workspace in the harness's sidebar.

    Return the sessions that could not be moved, as a map from id to reason.
    """
    # Ask the harness to create the new workspace, and to take each session out of its old workspace ("detach").
    requests = [HostRequest("create", os.path.basename(new_folder), new_folder)]
    requests += [HostRequest("detach", session_id) for session_id in ids]
    update_sidebar(machine, {}, requests)
    reasons = {session_id: _move_family(machine, session_id, new_folder) for session_id in ids}
    # Every detached session is listed again under the folder that it has now, even if it could not be moved.
    current_folders = {session.id: _folder_of(session) for session in local_sessions(machine.reloaded())}
    to_list = {
        session_id: folder
        for session_id, folder in current_folders.items()
        if session_id in reasons or folder == new_folder
    }
    update_sidebar(machine, to_list, [])
    return {session_id: reason for session_id, reason in reasons.items() if reason}


def _folder_of(session: LocalSession) -> str:
    """Return the real path of the session's workspace, or of the root folder if its log names none."""
    return real_path(session.description.cwd or "/")


def _move_rules(machine: Machine, old_folder: str, new_folder: str, moving_ids: list[str]) -> None:
    """Change each rule for `old_folder` into a rule for `new_folder`, in the selection of every repository.

    A move must not start syncing a session. A rule would add the sessions that newly lie in a followed folder, so each
    of them gets the "not selected" record `UNSELECTED`, unless it has a record already. A project that was carried
    stays so if its folder was renamed.
    """

    def renamed(folder: str) -> str:
        return new_folder if old_folder and folder == old_folder else folder

    with machine.selections.editing() as selections:
        for selection in selections.repositories:
            before = RuleScope.of(selection)
            selection.rules = list(dict.fromkeys(map(renamed, selection.rules)))
            selection.project_rules = set(map(renamed, selection.project_rules))
            selection.carried = (
                set(map(renamed, selection.carried)) if not os.path.isdir(old_folder) else selection.carried
            )
            after = RuleScope.of(selection)
            for session in local_sessions(machine) if selection.rules else ():
                folder = _folder_of(session)
                if not before.covers(folder) and after.covers(new_folder if session.id in moving_ids else folder):
                    selection.records.setdefault(session.id, UNSELECTED)


def _move_family(machine: Machine, session_id: str, new_folder: str) -> Text:
    """Move the logs of a session and its subagents to `new_folder`. Return why that failed, or an empty string."""
    files: dict[str, LogFile] = {}

    def collect_file(log_id: str, _: str | None) -> list[Summary]:
        """Add one log's file to `files`. Return its summary, in which `walk_family` finds the subagents."""
        log = machine.logs.find(log_id)
        # The first log is the session's own. After that, only subagents are taken.
        if not log or (files and not log.summary.header.is_subagent):
            return []
        files[log_id] = log.file
        return [log.summary]

    try:
        walk_family(session_id, collect_file)
        # A log is moved only under its lock, so ask the harness to close the session, starting with its subagents.
        if any(file.is_locked() for file in files.values()):
            release_locks(machine, list(reversed(files)))
        with ExitStack() as locks:
            for file in files.values():
                locks.enter_context(file.lock())
            # Subagents move before their session. If the command is killed in between, the session is still in the old
            # folder, so running the command again finds it and moves the rest.
            for log in map(machine.logs.read, reversed(files.values())):
                if log.cwd != new_folder:
                    move_log(machine.logs, log, new_folder)
    except LockHeldError:
        return tr("the harness has it open")
    except OSError as error:
        return tr("one of its files cannot be moved ({cause})", cause=os_reason(error))
    except MalformedError as error:
        return tr("it cannot be read ({cause})", cause=error)
    return "" if files else tr("it is not on this machine")


def _repoint_workspaces(machine: Machine, state: State, old_folder: str, new_folder: str, moved_ids: list[str]) -> None:
    """Save `new_folder` in the settings and the state, so that later sessions of those projects arrive there too.

    `old_folder` is an empty string if single sessions are moved, not a whole workspace. Their workspace is then pointed
    at `new_folder` only if none of its synced sessions stays in another folder. Each `key` here is a workspace key.
    """
    settings = Settings.load(machine.folders)
    # `settings.workspaces` maps names to folders, and `settings.projects` maps workspace keys or names to folders.
    for folder_by_name in (settings.workspaces, settings.projects):
        folder_by_name.update({name: new_folder for name, folder in folder_by_name.items() if folder == old_folder})
    moved = [state.sessions[session_id] for session_id in moved_ids if session_id in state.sessions]
    for sync_base in moved:
        sync_base.folder = new_folder
        sync_base.version = ""  # This makes the next sync read the session again.
    keys_left_behind = set()
    if not old_folder:
        keys_left_behind = {base.key for base in state.sessions.values() if base.folder not in ("", new_folder)}
    for sync_base in moved:
        if sync_base.key and sync_base.key not in keys_left_behind:
            settings.projects[sync_base.key] = new_folder
    # `links` ties each local folder to its workspace key, so the new folder takes over the old folder's key.
    if link := state.links.pop(old_folder, None):
        state.links.setdefault(new_folder, FolderLink(link.key))
    settings.save(machine.folders)
    machine.save_state(state)
