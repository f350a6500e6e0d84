"""Observes this machine and one snapshot of the repository, and makes the plan that follows from them."""

from contextlib import nullcontext

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.observe.observer import Observer
from session_sync.engine.observe.rules import (
    apply_rules,
    unselect_forks_of_removed,
    unselect_splits_of_removed,
)
from session_sync.engine.plan.model import Plan, PlannerInput
from session_sync.engine.plan.planner import make_plan
from session_sync.engine.reconcile import reconcile_repository
from session_sync.engine.report import SyncOptions
from session_sync.errors.codes import Code
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.lookup import find_among
from session_sync.machine.machine import Machine
from session_sync.machine.sidebar import release_locks
from session_sync.repo.snapshot import Snapshot


class Attempt(Struct, frozen=True):
    """An attempt is one try at a sync: a snapshot, what was observed against it, and the resulting plan."""

    snapshot: Snapshot
    selection: Selection
    planner_input: PlannerInput
    plan: Plan
    reasons_still_locked: dict[str, Code] = {}
    """For each session whose lock the harness was asked to release, the reason why the lock may still be held."""
    only: set[str] | None = None
    """The ids of the sessions to which the sync is limited, or None for all sessions."""
    watched: dict[str, str] = {}
    """The stamps of the files whose change could give a follow rule a new session to select."""


def begin_attempt(machine: Machine, state: State, snapshot: Snapshot, options: SyncOptions) -> Attempt:
    """Merge the snapshot's records into the selection, apply the rules, and plan the sync.

    The updated selection is saved, except in a dry run.
    """
    editing = nullcontext(machine.selections.load().copy()) if options.dry_run else machine.selections.editing()
    with editing as selections:
        selection = reconcile_repository(machine, state, selections, snapshot)
        unselect_forks_of_removed(machine, selection)
        unselect_splits_of_removed(machine, selection)
        # A sync that is limited to named sessions selects no others.
        watched = {} if options.only else apply_rules(machine, state, selections, selection)
    # None stands for all sessions.
    only = {_find_session_id(machine, selection, query) for query in options.only} or None
    # A dry run receives nothing, so it has to read the stored logs of new sessions now (`reads_all`).
    attempt = observe_and_plan(machine, state, snapshot, selection, only, reads_all=options.dry_run)
    return replace(attempt, only=only, watched=watched)


def observe_and_plan(
    machine: Machine,
    state: State,
    snapshot: Snapshot,
    selection: Selection,
    only: set[str] | None = None,
    *,
    reads_all: bool = False,
) -> Attempt:
    """Observe the sessions in `only` (if None, all that may have changed), and plan what to do with them.

    With `reads_all`, even the stored logs of sessions that are new here are read now, instead of while they are
    received.
    """
    planner_input = Observer(machine, snapshot, state, selection, reads_all=reads_all).planner_input(only)
    return Attempt(snapshot, selection, planner_input, make_plan(planner_input))


def release_and_replan(machine: Machine, state: State, attempt: Attempt) -> Attempt:
    """Ask the web host to unlock the sessions that the plan has to write, and return the attempt with a new plan.

    A new plan is made only if a companion answered, because only a companion can release a lock. Otherwise the attempt
    is returned unchanged.
    """
    blocked = [plan for plan in attempt.plan.sessions if plan.waits_for_the_lock]
    # Each value is the reason to show if the session stays locked. It is empty if no companion answered.
    reasons_still_locked = {plan.id: release_locks(machine, plan.observation.logs_here) for plan in blocked}
    if not any(reasons_still_locked.values()):
        return attempt
    replanned = observe_and_plan(machine, state, attempt.snapshot, attempt.selection, attempt.only)
    return replace(
        attempt, planner_input=replanned.planner_input, plan=replanned.plan, reasons_still_locked=reasons_still_locked
    )


def _find_session_id(machine: Machine, selection: Selection, query: str) -> str:
    """Return the id of the selected, archived or not yet sent session whose title or id matches `query`."""
    titles = {
        session_id: record.title.text for session_id, record in selection.records.items() if record.state.is_stored
    }
    with machine.catalog() as catalog:
        # A session that was added but not sent yet may have no title in its record, so take the title from its log.
        untitled_files = {
            session_id: machine.home.find(session_id) for session_id in selection.unsent if not titles.get(session_id)
        }
        for session_id, file in untitled_files.items():
            titles[session_id] = catalog.describe(file).title if file else ""
        return find_among(query, titles)
