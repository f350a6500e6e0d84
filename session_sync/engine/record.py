"""Saves how things stand after an attempt. It plans once more, so that this is what both sides really hold."""

import os

from msgspec import Struct
from msgspec.structs import replace

from session_sync.codes import Code
from session_sync.engine.attempt import Attempt, Memory, look
from session_sync.engine.plan.actions import DropCopy
from session_sync.engine.plan.model import Plan, Verdict
from session_sync.engine.refill import note_identities
from session_sync.git.objects import ObjectID
from session_sync.local.selection import Selection, editing_selection
from session_sync.local.state import State, Tracked
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import note_first_arrival
from session_sync.repo.snapshot import Snapshot
from session_sync.standing import Standing

# Locks, free disk space and the harness's release change without any watched file changing.
_RESTLESS = (
    Code.BUG,
    Code.LOCKS_UNSEEN,
    Code.IN_USE,
    Code.DISK_FULL,
    Code.FILE_ERROR,
    Code.HARNESS_UNKNOWN,
    Code.NEWER_FORMAT,
    Code.UNKNOWN_EVENT,
    Code.NOT_HERE,
)


class Recorded(Struct, frozen=True):
    tip: ObjectID | None
    selection: Selection
    stamps: dict[str, str] | None = None
    """Set if another cycle would do nothing while these files and the tip stay as they are."""
    folders: dict[str, bool] = {}
    """Whether each exists, which has to stay as it is too."""
    only: set[str] | None = None
    cut_due: float | None = None
    has_more_to_send: bool = False


def record(machine: Machine, memory: Memory, attempt: Attempt, after: Snapshot, faults: dict[str, Verdict]) -> Recorded:
    state, planned, ledger = memory.state, attempt.plan, memory.decisions.of(machine.target)
    ledger.learn(after.roster)
    state.links, state.last_write = planned.links, after.seal.last_write if after.seal else None
    imported = {plan.id for plan in planned.sessions if plan.inbound}
    acted = {plan.id for plan in planned.sessions if plan.has_actions}
    acted |= {each.session for plan in planned.sessions for each in plan.outbound if isinstance(each, DropCopy)}
    acted |= {each for each, tracked in state.sessions.items() if tracked.key in planned.renames}
    # A new session is read as it is imported. One that has to wait is read now, so that its turns are known.
    acted |= {plan.id for plan in planned.sessions if any(pair.unread for pair in plan.sighting.logs)}
    again = look(machine, memory, after, attempt.selection, acted, reads_all=True).plan
    final = replace(again, sessions=[*(each for each in planned.sessions if each.id not in acted), *again.sessions])
    take_states(state, replace(attempt, plan=final), faults)
    note_identities(ledger, state)
    note_first_arrival(machine, state)
    memory.save(machine)
    with editing_selection(machine.folders) as selection:
        is_as_planned = (selection.edits, selection.allowed) == (attempt.selection.edits, attempt.selection.allowed)
        selection.sessions = after.roster.selected_ids()
        _clear_finished_edits(selection, attempt.selection, final)
    has_work = final.renames or faults or state.unrecorded or any(plan.has_actions for plan in final.sessions)
    if attempt.only or has_work or not (is_as_planned and all(map(_can_rest, state.sessions.values()))):
        has_more = any(plan.outbound and plan.id in imported and plan.id not in faults for plan in final.sessions)
        return Recorded(after.tip, selection, only=attempt.only, has_more_to_send=has_more)
    stamps = {path: seen for each in state.sessions.values() for path, seen in each.watched.items()}
    folders = {each.folder for each in state.sessions.values()} | attempt.world.workspaces.absent
    stamps |= attempt.watched | attempt.world.workspaces.watched
    return Recorded(after.tip, selection, stamps, {each: os.path.isdir(each) for each in folders})


def take_states(state: State, attempt: Attempt, faults: dict[str, Verdict]) -> None:
    state.links = attempt.plan.links
    for plan in attempt.plan.sessions:
        if not plan.tracked:
            state.sessions.pop(plan.id, None)
            continue
        state.sessions[plan.id] = tracked = replace(plan.tracked)
        if tracked.state == Standing.BLOCKED:
            tracked.code = attempt.releases.get(plan.id, Code.NONE)
        if fault := faults.get(plan.id):
            is_conflict = tracked.state == Standing.CONFLICT and fault.code == Code.PUSH_REJECTED
            tracked.state = Standing.CONFLICT if is_conflict else fault.state
            tracked.code, tracked.detail = fault.code, fault.detail
            tracked.leaving, tracked.version = tracked.leaving or plan.leaves_as, ""


def _clear_finished_edits(selection: Selection, planned: Selection, final: Plan) -> None:
    """An edit that was made or changed during this cycle stays for the next one."""
    for plan in final.sessions:
        if plan.edit_is_done and selection.edits.get(plan.id) == planned.edits.get(plan.id):
            selection.edits.pop(plan.id, None)
        if not plan.tracked or set(selection.allowed.get(plan.id, ())) <= plan.sighting.allowed:
            selection.allowed.pop(plan.id, None)


def _can_rest(tracked: Tracked) -> bool:
    is_stuck = tracked.state in (Standing.BLOCKED, Standing.DAMAGED) or tracked.title_incoming is not None
    return not is_stuck and tracked.code not in _RESTLESS
