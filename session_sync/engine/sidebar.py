"""Makes the web interface agree with a sync: sessions in their workspaces, archive marks applied."""

from session_sync.engine.machine import Machine
from session_sync.engine.model import Receive, Retitle, SessionPlan, SetArchived, Sighting
from session_sync.engine.report import Trouble
from session_sync.harness.companion import ask_hosts
from session_sync.harness.registry import Request, edit_registry
from session_sync.local.state import State


def update_sidebar(machine: Machine, state: State, done: list[SessionPlan]) -> bool:
    """Tells whether all is in place. What is not, a later run finds again."""
    registry = machine.registry()
    if not registry:
        return True
    folders = {each: tracked.folder for each, tracked in state.sessions.items() if tracked.state != "archived"}
    requests, changed = [], []
    for plan in done:
        for action in plan.actions:
            if isinstance(action, SetArchived):
                requests.append(Request("archive" if action.archived else "unarchive", plan.id))
            elif isinstance(action, Retitle) or (isinstance(action, Receive) and action.log == plan.id):
                changed.append(Request("refresh", plan.id))
                folders[plan.id] = action.folder if isinstance(action, Receive) else plan.sighting.folder
    paths = {workspace.path for workspace in registry.workspaces}
    listed = {each for workspace in registry.workspaces for each in workspace.session_ids}
    requests += [
        Request("attach", each, path) for each, path in folders.items() if path in paths and each not in listed
    ]
    return _deliver(machine, requests, changed)


def show_new_session(machine: Machine, session_id: str, folder: str) -> None:
    registry = machine.registry()
    if registry and any(workspace.path == folder for workspace in registry.workspaces):
        _deliver(machine, [Request("attach", session_id, folder)], [Request("refresh", session_id)])


def release_locks(machine: Machine, sighting: Sighting) -> str:
    """Ask the web host to let go of an idle session. Tells why it may still hold it, as a state's code."""
    held = [pair.id for pair in reversed(sighting.logs) if pair.here]
    refusals = ask_hosts(machine.home.path, [Request("release", log_id) for log_id in held])
    if refusals is None:
        return ""
    return "busy" if any(refusal.endswith(": busy") for refusal in refusals) else "not-released"


def _deliver(machine: Machine, requests: list[Request], refreshes: list[Request]) -> bool:
    if not (requests or refreshes):
        return True
    # Titles first, so that a session never shows in its workspace without one.
    refusals = ask_hosts(machine.home.path, [*refreshes, *requests])
    if refusals:
        remedy = "The next sync asks again."
        machine.warnings["host-refused"] = Trouble("host-refused", f"dsh web declined to {refusals[0]}.", remedy)
    if refusals is not None or not requests:
        return not refusals
    from session_sync.harness.host import web_host_is_running

    if not web_host_is_running(machine.home.path):
        return edit_registry(machine.home, requests)
    machine.warnings["host-running"] = Trouble(
        "host-running",
        "dsh web is running, so new sessions show under Ungrouped and archive marks wait.",
        "A sync while it is stopped puts that right. To avoid this: session-sync companion install",
    )
    return False
