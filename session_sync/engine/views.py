"""Sessions as reports show them."""

import os
from contextlib import suppress

from msgspec.structs import replace

from session_sync.credentials import masked
from session_sync.engine.report import SessionView
from session_sync.errors import Code, Malformed
from session_sync.local.state import State, Tracked
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.standing import Standing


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
        tracked.sides,
    )


def as_of_now(machine: Machine, session_id: str, state: State) -> Tracked:
    """What the last sync saved, brought up to date with the log."""
    saved = state.sessions.get(session_id)
    if saved and saved.is_untouched():
        return saved
    tracked = replace(saved) if saved else Tracked(state=Standing.WAITING)
    with suppress(Malformed, OSError):
        if log := machine.logs.find(session_id):
            tracked.turns_here, tracked.title = log.summary.end.turns, masked(log.summary.tail.facts.title)
            tracked.workspace = tracked.workspace or os.path.basename(log.cwd)
            if (
                tracked.state in (Standing.SYNCED, Standing.WAITING, Standing.ARCHIVED)
                and tracked.turns_here > tracked.turns_there
            ):
                tracked.state, tracked.code = Standing.AHEAD, Code.NONE
    return tracked


def unsettled_views(machine: Machine, state: State) -> list[SessionView]:
    unsettled = {
        session_id: tracked
        for session_id, tracked in state.sessions.items()
        if tracked.state != Standing.ARCHIVED
        and (tracked.state != Standing.SYNCED or tracked.missing_files or tracked.code)
    }
    labels = machine.labels(state) if unsettled else Labels([])
    return [view_of(session_id, tracked, labels) for session_id, tracked in sorted(unsettled.items())]
