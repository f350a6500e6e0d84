"""How sessions stand, in codes and facts. Reports, `status`, exit codes and the companion all go by this."""

import functools
import os
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError
from session_sync.harness.home.requirements import knows
from session_sync.local.selection import Selection
from session_sync.local.state import State, SyncBase
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.model.records import RecordState
from session_sync.model.sync_state import SyncState
from session_sync.security.credentials import mask_secrets

# The problems that have a name of their own, by code or else by state, and what the user can do about each.
_REMEDIES: dict[str, tuple[str, ...]] = {
    Code.COPIES: ("both",),
    SyncState.CONFLICT: ("both", "mine", "theirs"),
    Code.REWRITTEN: ("mine", "theirs"),
    Code.SECRET: ("allow", "stop"),
    Code.LOG: ("repair",),
    **dict.fromkeys(
        (Code.BUSY, Code.OPEN_ELSEWHERE, Code.HELD_ELSEWHERE, SyncState.BLOCKED, SyncState.BEHIND), ("now",)
    ),
    **dict.fromkeys(
        (Code.FOLDER_MISSING, Code.PRESET_MISSING, Code.PROVIDER_MISSING, SyncState.HELD, SyncState.DAMAGED), ()
    ),
    "leaving": ("now",),
}


def sessions_shown(selection: Selection, state: State) -> dict[str, SyncBase]:
    """Return the selected sessions, and the removed or archived ones that still have something to send or receive."""
    selected = selection.ids(RecordState.SELECTED)
    shown = state.sessions | {each: SyncBase(SyncState.WAITING) for each in selected - state.sessions.keys()}
    for session_id in shown.keys() - selected:
        sync_base = shown[session_id]
        is_at_rest = sync_base.state in (SyncState.SYNCED, SyncState.ARCHIVED) or sync_base.code == Code.NOT_SYNCED_YET
        if not sync_base.leaving and (is_at_rest or not selection.record_of(session_id).state.is_stored):
            del shown[session_id]
    for session_id in selected.intersection(selection.unsent):
        if shown[session_id].state == SyncState.ARCHIVED:
            shown[session_id] = replace(shown[session_id], state=SyncState.WAITING, code=Code.NOT_SYNCED_YET)
    return shown


def view_of(session_id: str, sync_base: SyncBase, labels: Labels) -> SessionView:
    names = (sync_base.code, sync_base.state, "leaving" if sync_base.leaving else "")
    problem = next((name for name in _REMEDIES if name in names), "")
    return SessionView(
        session_id,
        labels.of(session_id),
        sync_base.title,
        sync_base.workspace,
        sync_base.state,
        sync_base.code,
        sync_base.detail,
        sync_base.turns_here,
        sync_base.turns_there,
        sync_base.copies,
        sync_base.missing_files,
        sync_base.leaving,
        sync_base.sides,
        sync_base.key,
        sync_base.arrival.differences if sync_base.arrival else [],
        problem,
        _REMEDIES.get(problem, ()),
    )


def with_current_log(machine: Machine, session_id: str, saved: SyncBase) -> SyncBase:
    """What the last sync saved, brought up to date with the log."""
    if (saved.watched or saved.key or saved.code) and saved.is_untouched():
        return saved
    sync_base = replace(saved)
    with suppress(MalformedError, OSError):
        if log := machine.logs.find(session_id):
            sync_base.turns_here, sync_base.title = log.summary.end.turns, mask_secrets(log.summary.tail.facts.title)
            sync_base.workspace = sync_base.workspace or os.path.basename(log.cwd)
            if (
                sync_base.state in (SyncState.SYNCED, SyncState.WAITING)
                and sync_base.turns_here > sync_base.turns_there
            ):
                sync_base.state, sync_base.code = SyncState.AHEAD, Code.NONE
    return sync_base


def flag_missing_requirements(machine: Machine, sessions: dict[str, SyncBase]) -> dict[str, SyncBase]:
    """A session is not up to date where no turn of it could run."""
    is_there, is_known = functools.cache(os.path.isdir), functools.cache(partial(knows, machine.home))
    found = dict(sessions)
    for session_id, sync_base in sessions.items():
        if sync_base.state != SyncState.SYNCED or sync_base.code:
            continue
        if sync_base.folder and not is_there(sync_base.folder):
            found[session_id] = replace(sync_base, code=Code.FOLDER_MISSING, detail=sync_base.folder)
        elif arrival := sync_base.arrival:
            for code, name in ((Code.PROVIDER_MISSING, arrival.provider), (Code.PRESET_MISSING, arrival.preset)):
                if name and not is_known(name):
                    found[session_id] = replace(sync_base, code=code, detail=name)
    return found


def unsettled_views(machine: Machine, sessions: dict[str, SyncBase]) -> list[SessionView]:
    unsettled = {
        session_id: sync_base
        for session_id, sync_base in flag_missing_requirements(machine, sessions).items()
        if sync_base.state != SyncState.SYNCED or sync_base.missing_files or sync_base.code
    }
    labels = Labels([*machine.home.ids(), *sessions] if unsettled else [])
    return [view_of(session_id, sync_base, labels) for session_id, sync_base in sorted(unsettled.items())]
