"""Makes the web interface agree with a sync: sessions in their workspaces, archive marks applied."""

import os
from typing import Literal

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic
from session_sync.harness.companion.hosts import ask_hosts
from session_sync.harness.home.registry import HostRequest, edit_registry
from session_sync.local.state import State
from session_sync.machine.machine import Machine

_TO_SHOW: tuple[Literal["refresh", "attach"], ...] = ("refresh", "attach")


def update_sidebar(machine: Machine, folders: dict[str, str], requests: list[HostRequest]) -> bool:
    """Tells whether all is in place. What is not, a later run finds again. `folders` has each session's."""
    registry = machine.registry()
    if not registry:
        return True
    paths = {workspace.path for workspace in registry.workspaces} | {
        each.to for each in requests if each.op == "create"
    }
    listed = {each for workspace in registry.workspaces for each in workspace.session_ids}
    listed -= {each.id for each in requests if each.op == "detach"}
    unlisted = {each: path for each, path in folders.items() if path in paths and each not in listed}
    # A host that was running without the companion when a session arrived has no title for it either.
    attached = [HostRequest(op, each, path) for each, path in unlisted.items() for op in _TO_SHOW]
    return _deliver(
        machine, [*(each for each in requests if each.op != "refresh" or each.id not in unlisted), *attached]
    )


def workspaces_to_create(machine: Machine, state: State) -> list[HostRequest]:
    """For the folders that the user has added. Notes in `state` which of them the harness has."""
    settings, registry = machine.settings, machine.registry()
    titles = {folder: os.path.basename(folder) for folder in settings.projects.values()}
    titles |= {
        each.folder: each.workspace for each in state.sessions.values() if each.folder in titles and each.workspace
    }
    titles |= {folder: name for name, folder in settings.workspaces.items()}
    if not registry:
        return []  # The harness's first start makes a workspace of each folder that has sessions.
    state.shown_folders = (state.shown_folders | {each.path for each in registry.workspaces}) & titles.keys()
    wanted = [
        folder for folder in titles.keys() - state.shown_folders if os.path.isdir(folder) and folder.isprintable()
    ]
    return [HostRequest("create", titles[folder], folder) for folder in sorted(wanted)]


def show_new_session(machine: Machine, session_id: str, folder: str, *, adds_the_workspace: bool = False) -> None:
    requests = [HostRequest("refresh", session_id)]
    if adds_the_workspace and folder.isprintable():
        requests.append(HostRequest("create", os.path.basename(folder), folder))
    update_sidebar(machine, {session_id: folder}, requests)


def release_locks(machine: Machine, log_ids: list[str]) -> Code:
    """Ask the web host to let go of an idle session. Tells why it is still held, should it be."""
    declined = ask_hosts(machine.home.path, [HostRequest("release", log_id) for log_id in log_ids])
    if declined is None:
        from session_sync.harness.home.web_host import possible_web_host

        return Code.NONE if possible_web_host(machine.home.path) else Code.OPEN_ELSEWHERE
    if not declined:
        return Code.OPEN_ELSEWHERE
    return Code.BUSY if any(each.is_busy for each in declined) else Code.NOT_RELEASED


def _deliver(machine: Machine, requests: list[HostRequest]) -> bool:
    edits = [each for each in requests if each.op != "refresh"]
    # Titles first, so that a session never shows in its workspace without one.
    declined = ask_hosts(machine.home.path, sorted(requests, key=lambda each: each.op != "refresh")) if requests else []
    for each in (declined or [])[:1]:
        message = f"dsh web declined to {each.request.op} {each.request.id}: {each.reason}."
        machine.warn(Diagnostic(Code.HOST_REFUSED, message, "The next sync asks again."))
    if declined is not None or not edits:
        return not declined
    from session_sync.harness.home.web_host import possible_web_host

    if not (host := possible_web_host(machine.home.path)):
        return edit_registry(machine.home, edits)
    message = f"Since {host} may be the harness, new sessions show under Ungrouped and archive marks wait."
    remedy = "A sync while it is stopped puts that right. To avoid this: session-sync companion install"
    machine.warn(Diagnostic(Code.HOST_RUNNING, message, remedy))
    return False


def archive_session(machine: Machine, session_id: str, successor: str | None) -> bool:
    """Archives a session, after handing its place and pin on. Tells whether the harness could be made to."""
    handing_on = [HostRequest("succeed", successor, session_id)] if successor else []
    return bool(machine.registry()) and _deliver(machine, [*handing_on, HostRequest("archive", session_id)])
