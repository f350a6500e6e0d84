"""How sessions stand, in codes and facts. Reports, `status`, exit codes and the companion all go by this."""

import functools
import os
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Malformed
from session_sync.harness.home.requirements import knows
from session_sync.local.selection import Selection
from session_sync.local.state import State, Tracked
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.model.sync_state import Standing
from session_sync.security.credentials import masked

# The problems that have a name of their own, by code or else by state, and what the user can do about each.
_REMEDIES: dict[str, tuple[str, ...]] = {
    Code.COPIES: ("both",),
    Standing.CONFLICT: ("both", "mine", "theirs"),
    Code.REWRITTEN: ("mine", "theirs"),
    Code.SECRET: ("allow", "stop"),
    Code.LOG: ("repair",),
    **dict.fromkeys((Code.BUSY, Code.OPEN_ELSEWHERE, Code.HELD_ELSEWHERE, Standing.BLOCKED, Standing.BEHIND), ("now",)),
    **dict.fromkeys(
        (Code.FOLDER_MISSING, Code.PRESET_MISSING, Code.PROVIDER_MISSING, Standing.HELD, Standing.DAMAGED), ()
    ),
    "leaving": ("now",),
}


def sessions_shown(selection: Selection, state: State) -> dict[str, Tracked]:
    """Return the selected sessions, and the removed or archived ones that still have something to send or receive."""
    selected = selection.ids(RecordState.SELECTED)
    shown = state.sessions | {each: Tracked(Standing.WAITING) for each in selected - state.sessions.keys()}
    for session_id in shown.keys() - selected:
        tracked = shown[session_id]
        is_at_rest = tracked.state in (Standing.SYNCED, Standing.ARCHIVED) or tracked.code == Code.NOT_SYNCED_YET
        if not tracked.leaving and (is_at_rest or not selection.record_of(session_id).state.is_stored):
            del shown[session_id]
    for session_id in selected.intersection(selection.unsent):
        if shown[session_id].state == Standing.ARCHIVED:
            shown[session_id] = replace(shown[session_id], state=Standing.WAITING, code=Code.NOT_SYNCED_YET)
    return shown


def view_of(session_id: str, tracked: Tracked, labels: Labels) -> SessionView:
    names = (tracked.code, tracked.state, "leaving" if tracked.leaving else "")
    problem = next((name for name in _REMEDIES if name in names), "")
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
        problem,
        _REMEDIES.get(problem, ()),
    )


def as_of_now(machine: Machine, session_id: str, saved: Tracked) -> Tracked:
    """What the last sync saved, brought up to date with the log."""
    if (saved.watched or saved.key or saved.code) and saved.is_untouched():
        return saved
    tracked = replace(saved)
    with suppress(Malformed, OSError):
        if log := machine.logs.find(session_id):
            tracked.turns_here, tracked.title = log.summary.end.turns, masked(log.summary.tail.facts.title)
            tracked.workspace = tracked.workspace or os.path.basename(log.cwd)
            if tracked.state in (Standing.SYNCED, Standing.WAITING) and tracked.turns_here > tracked.turns_there:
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
        if tracked.state != Standing.SYNCED or tracked.missing_files or tracked.code
    }
    labels = Labels([*machine.home.ids(), *sessions] if unsettled else [])
    return [view_of(session_id, tracked, labels) for session_id, tracked in sorted(unsettled.items())]
