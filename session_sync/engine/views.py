"""Sessions as reports show them."""

from session_sync.engine.machine import Machine
from session_sync.engine.report import Labels, SessionView
from session_sync.local.state import State, Tracked


def view_of(session_id: str, tracked: Tracked, labels: Labels) -> SessionView:
    return SessionView(
        session_id,
        labels.of(session_id),
        tracked.title,
        tracked.workspace,
        tracked.state,
        tracked.code,
        tracked.detail,
        tracked.turns_here,
        tracked.turns_there,
        tracked.copies,
        tracked.missing_files,
        tracked.leaving,
    )


def unsettled_views(machine: Machine, state: State) -> list[SessionView]:
    unsettled = {
        session_id: tracked
        for session_id, tracked in state.sessions.items()
        if tracked.state != "archived" and (tracked.state != "synced" or tracked.missing_files)
    }
    labels = machine.labels(state) if unsettled else Labels([])
    return [view_of(session_id, tracked, labels) for session_id, tracked in sorted(unsettled.items())]
