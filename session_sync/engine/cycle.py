"""One cycle: attempts at the branch until one holds, then a cut of the history if one is due."""

import time
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine.apply.delivery import DraftPusher, refusal_after, status_for_refusal
from session_sync.engine.apply.old_imports import lower_permissions
from session_sync.engine.apply.receive import Receiver, ReceiveResult
from session_sync.engine.apply.send import Sender, transfer_of
from session_sync.engine.attempt import Attempt, begin_attempt, release_and_replan
from session_sync.engine.outcome import CycleOutcome, record_outcome, take_states
from session_sync.engine.plan.model import SessionPlan, SessionStatus
from session_sync.engine.public_remote import is_open_to_all, refuse_relay
from session_sync.engine.report import SyncEvent, SyncOptions, SyncReport
from session_sync.engine.session_errors import status_for_error
from session_sync.engine.truncation import is_truncation_due, next_cleanup, truncate_after_sync, unfinished_purges
from session_sync.engine.views import sessions_shown, unsettled_views
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.git.branch import retry_races
from session_sync.git.objects import ObjectID
from session_sync.git.remote_errors import StaleBranchError
from session_sync.harness.logs.moving import finish_moves
from session_sync.local.selection import Selection
from session_sync.local.state import SyncBase
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.machine.marks import mark_requests
from session_sync.machine.same_home import reconcile_home
from session_sync.machine.sidebar import update_sidebar, workspaces_to_create
from session_sync.model.sync_state import SyncState
from session_sync.repo.draft import Draft
from session_sync.repo.repository import Repository
from session_sync.system import clock
from session_sync.system.threads import in_parallel

_PUBLIC = SessionStatus(SyncState.HELD, Code.PUBLIC_REPOSITORY, "anybody can read the repository, without a login")


class _AppliedPlan(Struct, frozen=True):
    """What came of one session's plan, before the push."""

    plan: SessionPlan
    received: ReceiveResult
    draft: Draft | None = None
    if_pushed: list[SyncEvent] = []
    fault: SessionStatus | None = None


class Cycle:
    def __init__(self, machine: Machine, repository: Repository, options: SyncOptions) -> None:
        self._machine = machine
        self._repository = repository
        self._branch = repository.branch
        self._options = options
        self._events: list[SyncEvent] = []
        self._state = machine.load_state()
        finish_moves(machine.home)
        reconcile_home(machine, self._state)
        if not options.dry_run:
            self._state.to_lower = {each for each in self._state.to_lower if not lower_permissions(machine, each)}

    def run(self, *, is_fetched: bool) -> tuple[SyncReport, CycleOutcome | None]:
        """The second part is what an idle run may go by, unless the run failed or cut the history."""
        machine, state = self._machine, self._state
        try:
            recorded = self._until_one_holds(is_fetched)
        except UserError as problem:
            if not self._events:
                raise
            only = {each.id for each in self._events} if self._options.only else None
            return replace(self._report(machine.load_selection(), only), error=Diagnostic.of(problem)), None
        report = self._report(recorded.selection, recorded.only)
        is_truncating = not (self._options.pull_only or recorded.only) and is_truncation_due(
            machine, state, recorded.selection
        )
        if self._options.dry_run:
            return replace(report, cleaned_up=is_truncating), None
        if is_truncating:
            truncate_after_sync(machine, self._repository, state, report)
        if not report.error:
            report.warnings += unfinished_purges(machine)
        is_at_rest = not is_truncating and recorded.selection.purge is None
        return report, replace(recorded, truncation_due=next_cleanup(machine, state)) if is_at_rest else None

    def _report(self, selection: Selection, only: set[str] | None) -> SyncReport:
        machine, sessions = self._machine, sessions_shown(selection, self._state)
        sessions = {each: sessions[each] for each in only & sessions.keys()} if only else sessions
        labels = machine.labels(self._state) if self._events else Labels([])
        events = [replace(event, label=labels.of(event.id)) for event in self._events]
        return SyncReport(len(sessions), events, unsettled_views(machine, sessions), list(machine.warnings.values()))

    def _until_one_holds(self, is_fetched: bool) -> CycleOutcome:
        def attempt(number: int) -> CycleOutcome:
            begun = self._begin(self._branch.fetch() if number else self._first_tip(is_fetched))
            return self._carry_out(
                begun if self._options.dry_run else release_and_replan(self._machine, self._state, begun)
            )

        recorded = retry_races(self._branch, attempt)
        if recorded.has_more_to_do and not self._options.pull_only:
            return retry_races(self._branch, lambda number: attempt(number + 1))
        return recorded

    def _first_tip(self, is_fetched: bool) -> ObjectID | None:
        """Ask the remote for its tip. Nothing is planned, and so nothing is changed, before it has answered."""
        if is_fetched:
            return self._branch.known_tip()
        return self._branch.fetch_before_push() if self._options.may_push else self._branch.fetch()

    def _begin(self, tip: ObjectID | None) -> Attempt:
        return begin_attempt(self._machine, self._state, self._repository.at(tip), self._options)

    def _carry_out(self, attempt: Attempt) -> CycleOutcome:
        machine, state, plans = self._machine, self._state, attempt.plan.sessions
        is_public, cannot_push = self._guard_against_strangers(attempt)
        before, may_push = dict(state.sessions), not (self._options.pull_only or cannot_push)
        applied = []
        for each in in_parallel(
            lambda plan: self._apply(attempt, plan, before.get(plan.id), is_public, may_push), plans
        ):
            applied.append(each)
            self._events += each.received.events
            machine.progress("Syncing sessions", len(applied), len(plans))
        faults = {each.plan.id: each.fault for each in applied if each.fault}
        if self._options.dry_run:
            take_states(state, attempt, faults)
            self._events += [event for each in applied for event in each.if_pushed]
            return CycleOutcome(attempt.snapshot.tip, attempt.selection, only=attempt.only)
        is_shown = self._note_arrivals(attempt, applied)
        delivery = self._delivery(attempt, is_public)
        try:
            if cannot_push:
                raise cannot_push
            if may_push:
                delivery.run([each.draft for each in applied if each.draft])
        except (UserError, StaleBranchError):
            record_outcome(machine, state, attempt, delivery.after, faults | self._note_delivery(delivery, applied))
            raise
        recorded = record_outcome(
            machine, state, attempt, delivery.after, faults | self._note_delivery(delivery, applied)
        )
        return recorded if is_shown else replace(recorded, stamps=None)

    def _guard_against_strangers(self, attempt: Attempt) -> tuple[bool, UserError | None]:
        """Tells whether the plan would disclose something to everybody, and what else forbids a push.

        That problem is raised where the push would be, so that pulling goes on.
        """
        discloses = attempt.plan.renames or any(
            each.discloses and not self._refusal_of(each) for each in attempt.plan.sessions
        )
        if self._options.pull_only or not discloses:
            return False, None
        try:
            refuse_relay(self._branch.branches())
            return not attempt.snapshot.seal and self._is_public, None
        except UserError as problem:
            if self._options.dry_run:
                raise
            return False, problem

    def _refusal_of(self, plan: SessionPlan) -> SessionStatus | None:
        """Naming a session tries it again at once."""
        refusal = self._state.refusals.get(plan.id)
        is_standing = refusal and plan.discloses and time.time() < refusal.until and not self._options.only
        return status_for_refusal(refusal) if refusal and is_standing else None

    @cached_property
    def _is_public(self) -> bool:
        return is_open_to_all(self._machine, self._branch)

    def _apply(
        self, attempt: Attempt, plan: SessionPlan, before: SyncBase | None, is_public: bool, may_push: bool
    ) -> _AppliedPlan:
        machine, snapshot, dry_run = self._machine, attempt.snapshot, self._options.dry_run
        receiver = Receiver(machine, snapshot, attempt.planner_input, plan)
        try:
            receiver.run(dry_run=dry_run)
            if is_public and plan.discloses:
                return _AppliedPlan(plan, receiver.result, fault=_PUBLIC)
            if (refusal := self._refusal_of(plan)) or not may_push:
                return _AppliedPlan(plan, receiver.result, fault=refusal)
            sender = Sender(machine, snapshot, plan, dry_run=dry_run)
            sender.run(before)
        except Exception as fault:
            return _AppliedPlan(plan, receiver.result, fault=status_for_error(fault))
        return _AppliedPlan(plan, receiver.result, None if sender.draft.is_empty else sender.draft, sender.events)

    def _note_arrivals(self, attempt: Attempt, applied: list[_AppliedPlan]) -> bool:
        """Tells whether the web interface shows them all."""
        state = self._state
        for each in applied:
            plan, received = each.plan, each.received
            if received.rows:
                state.unrecorded[plan.id] = state.unrecorded.get(plan.id, 0) + received.rows
                state.pulled_at[plan.id] = clock.now()
            if received.trailing is not None and plan.sync_base:
                state.sessions[plan.id] = replace(
                    plan.sync_base,
                    trailing=received.trailing,
                    folder=received.folder,
                    arrived=received.arrived or plan.sync_base.arrived,
                )
        folders = {key: each.folder for key, each in state.sessions.items() if each.state != SyncState.ARCHIVED}
        requests = [one for each in applied for one in each.received.requests]
        requests += mark_requests(self._machine, attempt.selection)
        return update_sidebar(self._machine, folders, [*workspaces_to_create(self._machine, state), *requests])

    def _delivery(self, attempt: Attempt, is_public: bool) -> DraftPusher:
        machine, state = self._machine, self._state
        pulls = {
            each: transfer_of(machine, "pull", rows, state.pulled_at.get(each))
            for each, rows in state.unrecorded.items()
        }
        renames = {} if is_public else attempt.plan.renames
        return DraftPusher(self._repository, attempt.snapshot, renames, pulls)

    def _note_delivery(self, delivery: DraftPusher, applied: list[_AppliedPlan]) -> dict[str, SessionStatus]:
        """Returns the verdicts on the sessions that the server refused."""
        state = self._state
        for each in applied:
            self._events += (
                each.if_pushed if each.plan.id in delivery.sent or (not each.draft and delivery.got_through) else []
            )
        if delivery.got_through:
            state.unrecorded, state.pulled_at = {}, {}
        refused = {each: refusal_after(state.refusals.get(each), cause) for each, cause in delivery.refused.items()}
        state.refusals = {
            each: refusal for each, refusal in state.refusals.items() if each not in delivery.sent
        } | refused
        return {each: status_for_refusal(refusal) for each, refusal in refused.items()}
