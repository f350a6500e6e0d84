"""Saves the sessions' states after an attempt. It plans once more, so that it saves what both sides really hold."""

import os

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.attempt import Attempt, observe_and_plan
from session_sync.engine.plan.actions import DropCopy
from session_sync.engine.plan.model import Plan, SessionPlan, SessionStatus
from session_sync.engine.plan.shared_work import own_work
from session_sync.engine.reconcile import remember_repository
from session_sync.errors.codes import Code
from session_sync.git.objects import ObjectID
from session_sync.local.selection import Selection, UserDecisions
from session_sync.local.state import State, SyncBase
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import note_first_arrival
from session_sync.model.records import MachineWork
from session_sync.model.sync_state import PendingRemoval, SyncState
from session_sync.repo.snapshot import Snapshot

# Locks, free disk space and the harness's release change without any watched file changing.
_CODES_TO_RECHECK = (
    Code.BUG,
    Code.LOCKS_UNSEEN,
    Code.IN_USE,
    Code.DISK_FULL,
    Code.FILE_ERROR,
    Code.HARNESS_UNKNOWN,
    Code.NEWER_FORMAT,
    Code.UNKNOWN_EVENT,
    Code.NOT_HERE,
    Code.SPLIT_WAITING,
)


class CycleOutcome(Struct, frozen=True):
    """This is what a cycle leaves behind. The report and the idle cache are made from it."""

    tip: ObjectID | None
    selection: Selection
    stamps: dict[str, str] | None = None
    """Maps paths to file stamps. While the stamps and the tip stay the same, another cycle would do nothing.

    It is None if the next run must not be skipped.
    """
    workspaces: dict[str, bool] = {}
    """Whether each workspace's folder exists. This too must stay the same for a run to be skipped."""
    checkouts: list[tuple[str, str]] = []
    """The root and the stamp of each watched checkout. These too must stay the same."""
    only: set[str] | None = None
    """The ids of the sessions to which the sync was limited, or None for all sessions."""
    truncation_due: float | None = None
    """The time of the next truncation of the git history, in seconds since the epoch."""
    has_more_to_do: bool = False
    """Whether a second round would transfer more."""
    has_unsent_announcement: bool = False
    """Whether this machine's record in the repository still lists the wrong sessions as being at work or taken over."""


def record_outcome(
    machine: Machine, state: State, attempt: Attempt, after: Snapshot, failures: dict[str, SessionStatus]
) -> CycleOutcome:
    """Observe the changed sessions again, save the state and the selection, and return the cycle's outcome.

    `after` is the repository after the push. `failures` has the status of each session that could not be synced.
    """
    planned = attempt.plan
    # Save the folder links first, so that the second plan builds on them.
    state.links = planned.links
    changed_ids = _ids_to_observe_again(planned, state)
    replanned = observe_and_plan(machine, state, after, attempt.selection, changed_ids, reads_all=True).plan
    unchanged_plans = [plan for plan in planned.sessions if plan.id not in changed_ids]
    final = replace(replanned, sessions=unchanged_plans + replanned.sessions)
    update_sync_bases(state, replace(attempt, plan=final), failures)
    # If the first session has just arrived, remember the sessions folder, to notice later if it is replaced.
    note_first_arrival(machine, state)
    with machine.editing_selection() as selection:
        was_edited_meanwhile = selection != attempt.selection
        selection.merge_repository_records(after.repo_index.records)
        remember_repository(machine, state, selection, after)
        has_new_unsent = not selection.unsent.keys() <= attempt.selection.unsent.keys()
        _drop_used_decisions(selection, attempt.selection, final)
    machine.save_state(state)
    unfinished = any(plan.has_actions for plan in final.sessions)
    # The next run must be a full one if anything is left to do, or if this run covered only some sessions
    # (`attempt.only`). `unrecorded` has the receipts that are still to be pushed.
    has_work = final.renames or failures or state.unrecorded or unfinished or was_edited_meanwhile or has_new_unsent
    published = MachineWork.of(after.repo_index.machines.get(machine.id))
    work = own_work(replace(attempt.planner_input, repo_index=after.repo_index), final.sessions)
    has_work = has_work or work != published or any(plan.split for plan in final.sessions)
    if attempt.only or has_work or not all(map(_can_be_skipped_when_idle, state.sessions.values())):
        remaining = {plan.id: plan for plan in final.sessions}
        has_more = any(
            _needs_another_round(plan, remaining.get(plan.id)) for plan in planned.sessions if plan.id not in failures
        )
        # A change in what the work waits for is left out, because the companion limits the pushes for those.
        is_unsent = work.running.keys() != published.running.keys() or work.takeovers != published.takeovers
        return CycleOutcome(
            after.tip, selection, only=attempt.only, has_more_to_do=has_more, has_unsent_announcement=is_unsent
        )
    return _idle_outcome(state, attempt, after.tip, selection)


def _idle_outcome(state: State, attempt: Attempt, tip: ObjectID | None, selection: Selection) -> CycleOutcome:
    """Return the outcome of a cycle that left nothing to do, with the files and folders to watch for changes.

    The idle cache is made from this outcome. Each `watched` maps paths to file stamps. Workspace folders that do not
    exist (`absent`) are watched too, since a pending session can be received once its folder appears.
    """
    workspaces = attempt.planner_input.workspaces
    stamps = {path: stamp for sync_base in state.sessions.values() for path, stamp in sync_base.watched.items()}
    stamps |= attempt.watched | workspaces.watched
    folders = {sync_base.folder for sync_base in state.sessions.values()} | workspaces.absent
    if any(sync_base.state == SyncState.PENDING for sync_base in state.sessions.values()):
        folders |= workspaces.titles.keys()  # A session for which two folders fit can arrive once one is gone.
    return CycleOutcome(tip, selection, stamps, {folder: os.path.isdir(folder) for folder in folders})


def _ids_to_observe_again(planned: Plan, state: State) -> set[str]:
    """Return the ids of the sessions that must be observed again after the plan was carried out.

    Those are the sessions that had actions or an unread stored log, lost a conflict copy, or are in a renamed
    workspace.
    """
    # The stored log of a session that is new here is normally read only while it is received. If the session could not
    # be received, the log has to be read now, so that its number of turns can be shown.
    ids = {
        plan.id
        for plan in planned.sessions
        if plan.has_actions or any(pair.is_stored_but_unread for pair in plan.observation.logs)
    }
    ids |= {action.session for plan in planned.sessions for action in plan.outbound if isinstance(action, DropCopy)}
    return ids | {session_id for session_id, sync_base in state.sessions.items() if sync_base.key in planned.renames}


def _needs_another_round(applied: SessionPlan, remaining: SessionPlan | None) -> bool:
    """Return whether this round has made more work possible: something to send or to receive, or a split.

    `applied` is the plan that was carried out, and `remaining` is the plan made afterwards. For example, the user chose
    a model here while the repository got a new turn. Receiving the turn moves that choice after it, and only then can
    the choice be sent. A split that was killed halfway becomes due again once its note has been pushed.
    """
    if not remaining:
        return False
    is_split_newly_due = remaining.split and not applied.split
    return bool(
        is_split_newly_due or (applied.inbound and remaining.outbound) or (applied.outbound and remaining.inbound)
    )


def update_sync_bases(state: State, attempt: Attempt, failures: dict[str, SessionStatus]) -> None:
    """Copy each planned session's state into `state`. A status in `failures` overrides the planned one."""
    state.links = attempt.plan.links
    for plan in attempt.plan.sessions:
        # A plan has no sync base if the session is no longer tracked.
        if not plan.sync_base:
            state.sessions.pop(plan.id, None)
            continue
        sync_base = replace(plan.sync_base)
        state.sessions[plan.id] = sync_base
        if sync_base.state == SyncState.BLOCKED:
            # Say why the harness did not release the lock, if it was asked to.
            sync_base.code = attempt.reasons_still_locked.get(plan.id, Code.NONE)
        if failure := failures.get(plan.id):
            # If the git server refused only the conflict copy, the conflict is still what the user has to see.
            is_conflict = sync_base.state == SyncState.CONFLICT and failure.code == Code.PUSH_REJECTED
            sync_base.state = SyncState.CONFLICT if is_conflict else failure.state
            sync_base.code, sync_base.detail = failure.code, failure.detail
            sync_base.version = ""  # The next run has to read this session again.
            # The removal could not be sent, so show it as still waiting.
            if plan.is_leaving:
                sync_base.leaving = PendingRemoval.REMOVED


def _drop_used_decisions(selection: Selection, selection_as_planned: Selection, final: Plan) -> None:
    """Remove from the selection the user's `allow` and `resolve` decisions that this cycle has acted on.

    `selection.answers` maps session ids to those decisions, and each final plan's `answers` has the ones that are still
    needed. A decision that the user made or changed during this cycle differs from `selection_as_planned`, and is left
    for the next cycle.
    """
    for plan in final.sessions:
        if (
            plan.id in selection_as_planned.answers
            and selection.answers.get(plan.id) == selection_as_planned.answers[plan.id]
        ):
            selection.answers[plan.id] = plan.answers
    # Drop the entries that have become empty.
    selection.answers = {
        session_id: answers for session_id, answers in selection.answers.items() if answers != UserDecisions()
    }


def _can_be_skipped_when_idle(sync_base: SyncBase) -> bool:
    """Return whether the session's state can change only if a watched file or the remote's tip does.

    An idle sync checks nothing else. It would miss, for example, that a lock was released or that disk space was freed.
    """
    # A harness that is killed at work changes no file.
    if sync_base.is_at_work:
        return False
    return sync_base.state not in (SyncState.BLOCKED, SyncState.DAMAGED) and sync_base.code not in _CODES_TO_RECHECK
