"""One look at both sides, and the plan that follows from it."""

from contextlib import nullcontext

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.observe.observer import Observer
from session_sync.engine.observe.rules import drop_forks_of_what_left, pick_in_folders
from session_sync.engine.plan.model import Plan, PlannerInput
from session_sync.engine.plan.planner import make_plan
from session_sync.engine.reconcile import reconcile_repository
from session_sync.engine.report import SyncOptions
from session_sync.errors.codes import Code
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.lookup import find_among
from session_sync.machine.machine import Machine
from session_sync.machine.marks import record_mark_changes
from session_sync.machine.sidebar import release_locks
from session_sync.repo.snapshot import Snapshot


class Attempt(Struct, frozen=True):
    snapshot: Snapshot
    selection: Selection
    planner_input: PlannerInput
    plan: Plan
    releases: dict[str, Code] = {}
    """For each session that the harness was asked to let go of, why it may still hold it."""
    only: set[str] | None = None
    watched: dict[str, str] = {}
    """The files whose change could give a rule something to pick."""


def begin_attempt(machine: Machine, state: State, snapshot: Snapshot, options: SyncOptions) -> Attempt:
    watched: dict[str, str] = {}
    with nullcontext(machine.selections.load().copy()) if options.dry_run else machine.selections.editing() as known:
        selection = reconcile_repository(machine, state, known, snapshot)
        drop_forks_of_what_left(machine, selection)
        # Without the workspace list, archived sessions cannot be told from others.
        if selection.rules and not options.only and not (state.registry and state.registry.is_missing):
            picked, watched = pick_in_folders(machine, known, selection, selection.rules)
            if picked:
                record_mark_changes(machine, state, selection)  # They may be pinned.
    only = {_named(machine, selection, text) for text in options.only} or None
    return replace(
        observe_and_plan(machine, state, snapshot, selection, only, reads_all=options.dry_run),
        only=only,
        watched=watched,
    )


def observe_and_plan(
    machine: Machine,
    state: State,
    snapshot: Snapshot,
    selection: Selection,
    only: set[str] | None = None,
    *,
    reads_all: bool = False,
) -> Attempt:
    planner_input = Observer(machine, snapshot, state, selection, reads_all=reads_all).planner_input(only)
    return Attempt(snapshot, selection, planner_input, make_plan(planner_input))


def release_and_replan(machine: Machine, state: State, attempt: Attempt) -> Attempt:
    """Asks the harness for the sessions that it holds, and looks again if it answered."""
    blocked = [plan for plan in attempt.plan.sessions if plan.waits_for_the_lock]
    releases = {plan.id: release_locks(machine, plan.observation.logs_here) for plan in blocked}
    if not any(releases.values()):
        return attempt
    again = observe_and_plan(machine, state, attempt.snapshot, attempt.selection, attempt.only)
    return replace(attempt, planner_input=again.planner_input, plan=again.plan, releases=releases)


def _named(machine: Machine, selection: Selection, text: str) -> str:
    titles = {each: record.title.text for each, record in selection.records.items() if record.state.is_stored}
    with machine.catalog() as catalog:
        files = {each: machine.home.find(each) for each in selection.unsent if not titles.get(each)}
        return find_among(
            text, titles | {each: catalog.describe(file).title if file else "" for each, file in files.items()}
        )
