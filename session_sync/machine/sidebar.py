"""Updates the harness's web interface after a sync: lists sessions in their workspaces, and applies archive marks."""

import os
from typing import Literal

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.git.worktrees import worktrees_of
from session_sync.harness.companion.hosts import ask_hosts
from session_sync.harness.home.registry import HostRequest, Registry, edit_registry
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.state import State
from session_sync.machine.machine import Machine

_OPS_TO_SHOW_A_SESSION: tuple[Literal["refresh", "attach"], ...] = ("refresh", "attach")


def update_sidebar(machine: Machine, folders: dict[str, str], requests: list[HostRequest]) -> bool:
    """Apply `requests` to the harness's sidebar, and put each ungrouped session under its folder's workspace.

    `folders` maps the ids of the sessions to check to their project folders. Return whether everything was applied. If
    not, a later run tries again.
    """
    registry = machine.registry()
    if not registry:
        # The workspace list is missing or unreadable, so there is no sidebar to update.
        return True
    unlisted = _unlisted_sessions(registry, folders, requests)
    # A "refresh" makes the web host load a session's title. Unlisted sessions get a refresh below, so drop theirs.
    other_requests = [request for request in requests if request.op != "refresh" or request.id not in unlisted]
    # If a session arrived while the web host ran without the companion, the web host does not know its title. Each
    # unlisted session is therefore refreshed as well as attached to its workspace.
    show_requests = [
        HostRequest(op, session_id, folder) for session_id, folder in unlisted.items() for op in _OPS_TO_SHOW_A_SESSION
    ]
    return _apply_requests(machine, [*other_requests, *show_requests])


def _unlisted_sessions(registry: Registry, folders: dict[str, str], requests: list[HostRequest]) -> dict[str, str]:
    """Return the sessions whose folder is a workspace in the sidebar, but which no workspace lists yet.

    The workspaces are taken as they will be once `requests` have been applied: a "create" request adds a workspace for
    the folder `request.to`, and a "detach" request takes a session out of its workspace.

    Both `folders` and the result map session ids to folders.
    """
    workspace_paths = {workspace.path for workspace in registry.workspaces}
    workspace_paths |= {request.to for request in requests if request.op == "create"}
    listed_ids = {session_id for workspace in registry.workspaces for session_id in workspace.session_ids}
    listed_ids -= {request.id for request in requests if request.op == "detach"}
    return {
        session_id: folder
        for session_id, folder in folders.items()
        if folder in workspace_paths and session_id not in listed_ids
    }


def workspaces_to_create(machine: Machine, state: State) -> list[HostRequest]:
    """Return a request to create a workspace for each folder that the user has added and the harness has never had.

    The added folders that the harness does have are noted in `state.shown_folders`. A folder in that set is never
    created again, so a workspace that the user deletes in the harness stays deleted.
    """
    registry = machine.registry()
    titles = _titles_of_added_folders(machine, state)
    if not registry:
        return []  # The harness's first start makes a workspace of each folder that has sessions.
    registered_folders = {workspace.path for workspace in registry.workspaces}
    state.shown_folders = (state.shown_folders | registered_folders) & titles.keys()
    missing_folders = [
        folder for folder in titles.keys() - state.shown_folders if os.path.isdir(folder) and folder.isprintable()
    ]
    return [HostRequest("create", titles[folder], folder) for folder in sorted(missing_folders)]


def _titles_of_added_folders(machine: Machine, state: State) -> dict[str, str]:
    """Return the sidebar title for each folder that the user has added with `workspace add` or `workspace scan`.

    The title is the name that the user gave, else the workspace's name in the repository, else the folder's own name.
    """
    settings = machine.settings
    # `settings.projects` maps the repository's workspaces to the local folders that were chosen for them, and
    # `settings.workspaces` maps the names that the user gave to folders.
    titles = {folder: os.path.basename(folder) for folder in settings.projects.values()}
    titles |= {
        sync_base.folder: sync_base.workspace
        for sync_base in state.sessions.values()
        if sync_base.folder in titles and sync_base.workspace
    }
    titles |= {folder: name for name, folder in settings.workspaces.items()}
    # A session can arrive in any worktree of its project, also in one that the user has never named.
    arrived_in = {sync_base.folder for sync_base in state.sessions.values() if sync_base.arrived} - titles.keys()
    titles |= {folder: os.path.basename(folder) for folder in arrived_in if len(worktrees_of(folder)) > 1}
    return titles


def show_new_session(machine: Machine, session_id: str, folder: str, *, adds_the_workspace: bool = False) -> None:
    """Make a new session appear in the sidebar. With `adds_the_workspace`, also create a workspace for its folder."""
    # A "refresh" makes a running web host load the session's title.
    requests = [HostRequest("refresh", session_id)]
    if adds_the_workspace and folder.isprintable():
        requests.append(HostRequest("create", os.path.basename(folder), folder))
    update_sidebar(machine, {session_id: folder}, requests)


def release_locks(machine: Machine, log_ids: list[str]) -> Code:
    """Ask the web host, through the companion, to close an idle session and so release the locks on its logs.

    The caller checks afterwards whether the locks are free. Return the reason to give the user if they are not: `BUSY`
    if the session is at work, `NOT_RELEASED` if the web host declined for another reason, and `OPEN_ELSEWHERE` if some
    other harness process must hold them. Return `NONE` if a web host may be running but no companion answered.
    """
    declined = ask_hosts(machine.home.path, [HostRequest("release", log_id) for log_id in log_ids])
    if declined is None:  # No companion answered.
        from session_sync.harness.home.web_host import possible_web_host

        return Code.NONE if possible_web_host(machine.home.path) else Code.OPEN_ELSEWHERE
    if not declined:
        # The web hosts released everything, so any lock that remains belongs to another process.
        return Code.OPEN_ELSEWHERE
    return Code.BUSY if any(refusal.is_busy for refusal in declined) else Code.NOT_RELEASED


def _apply_requests(machine: Machine, requests: list[HostRequest]) -> bool:
    """Apply sidebar requests through the companion, or else by editing the workspace list. Return whether that worked.

    The list is edited only if no web host seems to be running, because a web host could overwrite the edit. Otherwise
    the requests wait, with a warning.
    """
    if not requests:
        return True
    # A "refresh" loads a session's title. Refreshes go first, so that no session is shown without its title.
    declined = ask_hosts(machine.home.path, sorted(requests, key=lambda request: request.op != "refresh"))
    if declined:
        refusal = declined[0]
        message = tr(
            'dsh web declined the request "{request}" for {subject}: {cause}.',
            request=refusal.request.op,
            subject=refusal.request.id,
            cause=refusal.reason,
        )
        machine.warn(Diagnostic(Code.HOST_REFUSED, message, tr("The next sync asks again.")))
        return False
    has_companion_answered = declined is not None
    # A refresh concerns only a running web host, so it needs no edit of the workspace list.
    edits = [request for request in requests if request.op != "refresh"]
    if has_companion_answered or not edits:
        return True
    from session_sync.harness.home.web_host import possible_web_host

    if not (web_host := possible_web_host(machine.home.path)):
        return edit_registry(machine.home, edits)
    message = tr(
        "Since {process} may be the harness, new sessions show under Ungrouped and archive marks wait.",
        process=web_host,
    )
    remedy = tr(
        "A sync while it is stopped puts that right. To avoid this: {command}",
        command=own_command("companion", "install"),
    )
    machine.warn(Diagnostic(Code.HOST_RUNNING, message, remedy))
    return False


def archive_session(machine: Machine, session_id: str, successor: str | None) -> bool:
    """Archive a session in the harness, and return whether that worked.

    If the id of another session is given as `successor`, that session first takes over the archived session's pin and
    position in the sidebar.
    """
    if not machine.registry():
        return False
    requests = []
    if successor:
        requests.append(HostRequest("succeed", successor, session_id))
    requests.append(HostRequest("archive", session_id))
    return _apply_requests(machine, requests)
