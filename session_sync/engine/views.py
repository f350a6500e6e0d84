"""Sessions as reports show them."""

import functools
import os
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from session_sync.codes import Code
from session_sync.credentials import masked
from session_sync.engine.report import SessionView
from session_sync.errors import Malformed
from session_sync.harness.home.needs import knows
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
        tracked.key,
        tracked.arrival.differences if tracked.arrival else [],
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


def with_what_it_lacks(machine: Machine, sessions: dict[str, Tracked]) -> dict[str, Tracked]:
    """A session is not up to date where no turn of it could run."""
    is_there, is_known = functools.cache(os.path.isdir), functools.cache(partial(knows, machine.home))
    found = dict(sessions)
    for session_id, tracked in sessions.items():
        if tracked.state != Standing.SYNCED or tracked.code:
            continue
        if tracked.folder and not is_there(tracked.folder):
            found[session_id] = replace(tracked, code=Code.FOLDER_MISSING, detail=tracked.folder)
        elif arrival := tracked.arrival:
            for code, name in ((Code.PROVIDER_MISSING, arrival.provider), (Code.PRESET_MISSING, arrival.preset)):
                if name and not is_known(name):
                    found[session_id] = replace(tracked, code=code, detail=name)
    return found


def unsettled_views(machine: Machine, sessions: dict[str, Tracked]) -> list[SessionView]:
    unsettled = {
        session_id: tracked
        for session_id, tracked in with_what_it_lacks(machine, sessions).items()
        if tracked.state != Standing.ARCHIVED
        and (tracked.state != Standing.SYNCED or tracked.missing_files or tracked.code)
    }
    labels = Labels([*machine.home.ids(), *sessions] if unsettled else [])
    return [view_of(session_id, tracked, labels) for session_id, tracked in sorted(unsettled.items())]
