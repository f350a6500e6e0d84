"""Saves how things stand after an attempt. It plans once more, so that this is what both sides really hold."""

import os

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.attempt import Attempt, observe_and_plan
from session_sync.engine.plan.actions import DropCopy
from session_sync.engine.plan.model import Plan, SessionPlan, SessionStatus
from session_sync.engine.reconcile import remember_repository
from session_sync.errors.codes import Code
from session_sync.git.objects import ObjectID
from session_sync.local.selection import Selection, UserDecisions
from session_sync.local.state import State, SyncBase
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import note_first_arrival
from session_sync.model.sync_state import PendingRemoval, SyncState
from session_sync.repo.snapshot import Snapshot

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


class CycleOutcome(Struct, frozen=True):
    tip: ObjectID | None
    selection: Selection
    stamps: dict[str, str] | None = None
    """Set if another cycle would do nothing while these files and the tip stay as they are."""
    folders: dict[str, bool] = {}
    """Whether each exists, which has to stay as it is too."""
    only: set[str] | None = None
    truncation_due: float | None = None
    has_more_to_do: bool = False


def record_outcome(
    machine: Machine, state: State, attempt: Attempt, after: Snapshot, faults: dict[str, SessionStatus]
) -> CycleOutcome:
    planned, state.links = attempt.plan, attempt.plan.links
    acted = _acted_on(planned, state)
    again = observe_and_plan(machine, state, after, attempt.selection, acted, reads_all=True).plan
    final = replace(again, sessions=[*(each for each in planned.sessions if each.id not in acted), *again.sessions])
    take_states(state, replace(attempt, plan=final), faults)
    note_first_arrival(machine, state)
    with machine.editing_selection() as selection:
        is_as_planned = selection == attempt.selection
        selection.learn(after.repo_index.records)
        remember_repository(machine, state, selection, after)
        is_as_planned &= selection.unsent.keys() <= attempt.selection.unsent.keys()
        _keep_open_answers(selection, attempt.selection, final)
    machine.save_state(state)
    unfinished = {plan.id: plan for plan in final.sessions if plan.has_actions}
    has_work = final.renames or faults or state.unrecorded or unfinished
    if attempt.only or has_work or not (is_as_planned and all(map(_can_rest, state.sessions.values()))):
        has_more = any(
            _takes_another_step(plan, unfinished.get(plan.id)) for plan in planned.sessions if plan.id not in faults
        )
        return CycleOutcome(after.tip, selection, only=attempt.only, has_more_to_do=has_more)
    stamps = {path: seen for each in state.sessions.values() for path, seen in each.watched.items()}
    folders = {each.folder for each in state.sessions.values()} | attempt.planner_input.workspaces.absent
    stamps |= attempt.watched | attempt.planner_input.workspaces.watched
    return CycleOutcome(after.tip, selection, stamps, {each: os.path.isdir(each) for each in folders})


def _acted_on(planned: Plan, state: State) -> set[str]:
    # A new session is read as it is imported. One that has to wait is read now, so that its turns are known.
    acted = {
        plan.id for plan in planned.sessions if plan.has_actions or any(pair.unread for pair in plan.observation.logs)
    }
    acted |= {each.session for plan in planned.sessions for each in plan.outbound if isinstance(each, DropCopy)}
    return acted | {each for each, sync_base in state.sessions.items() if sync_base.key in planned.renames}


def _takes_another_step(done: SessionPlan, left: SessionPlan | None) -> bool:
    """What one side did after its last turn is done again behind the other's turns, and can only then travel."""
    return bool(left and ((done.inbound and left.outbound) or (done.outbound and left.inbound)))


def take_states(state: State, attempt: Attempt, faults: dict[str, SessionStatus]) -> None:
    state.links = attempt.plan.links
    for plan in attempt.plan.sessions:
        if not plan.sync_base:
            state.sessions.pop(plan.id, None)
            continue
        state.sessions[plan.id] = sync_base = replace(plan.sync_base)
        if sync_base.state == SyncState.BLOCKED:
            sync_base.code = attempt.releases.get(plan.id, Code.NONE)
        if fault := faults.get(plan.id):
            is_conflict = sync_base.state == SyncState.CONFLICT and fault.code == Code.PUSH_REJECTED
            sync_base.state = SyncState.CONFLICT if is_conflict else fault.state
            sync_base.code, sync_base.detail, sync_base.version = fault.code, fault.detail, ""
            sync_base.leaving = PendingRemoval.REMOVED if plan.is_leaving else sync_base.leaving


def _keep_open_answers(selection: Selection, planned: Selection, final: Plan) -> None:
    """An answer that was given or changed during this cycle stays for the next one."""
    for plan in final.sessions:
        if plan.id in planned.answers and selection.answers.get(plan.id) == planned.answers[plan.id]:
            selection.answers[plan.id] = plan.answers
    selection.answers = {each: answers for each, answers in selection.answers.items() if answers != UserDecisions()}


def _can_rest(sync_base: SyncBase) -> bool:
    return sync_base.state not in (SyncState.BLOCKED, SyncState.DAMAGED) and sync_base.code not in _RESTLESS
