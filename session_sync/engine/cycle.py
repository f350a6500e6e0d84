"""Runs one sync cycle: it makes attempts until one wins the race to push, then truncates the git history if that is
due.
"""

import time
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from session_sync.checkout.describing import Activity
from session_sync.engine.apply.arrivals import recover_arrivals
from session_sync.engine.apply.automatic_splits import make_automatic_splits
from session_sync.engine.apply.delivery import DraftPusher, next_refusal, status_for_refusal
from session_sync.engine.apply.old_imports import lower_permissions
from session_sync.engine.apply.receive import Receiver, ReceiveResult
from session_sync.engine.apply.send import Sender, new_transfer
from session_sync.engine.attempt import Attempt, begin_attempt, release_and_replan
from session_sync.engine.checkouts import CheckoutSync, carrying_warnings
from session_sync.engine.outcome import CycleOutcome, record_outcome, update_sync_bases
from session_sync.engine.plan.model import SessionPlan, SessionStatus
from session_sync.engine.public_remote import is_unexpectedly_public, refuse_relay
from session_sync.engine.report import SyncEvent, SyncOptions, SyncReport
from session_sync.engine.session_errors import status_for_error
from session_sync.engine.truncation import is_truncation_due, next_cleanup, truncate_after_sync, unfinished_purges
from session_sync.engine.views import sessions_shown, unsettled_views
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError, as_user_errors
from session_sync.git.branch import retry_races
from session_sync.git.objects import ObjectID
from session_sync.git.remote_errors import StaleBranchError
from session_sync.harness.logs.moving import finish_moves
from session_sync.i18n.messages import is_in_catalogue, tr
from session_sync.local.selection import Selection
from session_sync.local.state import SyncBase
from session_sync.machine.labels import Labels
from session_sync.machine.machine import Machine
from session_sync.machine.marks import mark_requests
from session_sync.machine.same_home import reconcile_home
from session_sync.machine.sidebar import update_sidebar, workspaces_to_create
from session_sync.model.sync_state import SyncState
from session_sync.repo.checkouts import DRAFT_ID, CheckoutDraft
from session_sync.repo.draft import Draft
from session_sync.repo.repository import Repository
from session_sync.system import clock
from session_sync.system.threads import in_parallel
from session_sync.system.workers import MANY, can_use_workers, in_workers

_HELD_AS_PUBLIC = SessionStatus(
    SyncState.HELD, Code.PUBLIC_REPOSITORY, tr("anybody can read the repository, without a login")
)
_PROGRESS_LABEL = tr("Syncing sessions")


class _AppliedPlan(Struct, frozen=True):
    """This is the result of applying one session's plan, before the push."""

    received: ReceiveResult
    draft: Draft | None = None
    """The session's changes to the repository, or None if there are none."""
    events_if_pushed: list[SyncEvent] = []
    """The events to report if the push succeeds."""
    failure: SessionStatus | None = None
    """The status to save if the session failed or may not be sent."""


_Results = list[tuple[SessionPlan, _AppliedPlan]]


class Cycle:
    """A cycle syncs the selected sessions with the repository once."""

    def __init__(self, machine: Machine, repository: Repository, options: SyncOptions) -> None:
        """Load the state, and finish the work in the harness home that earlier runs left undone.

        That work is to complete interrupted moves of sessions between folders, and to repair the logs that release 0.1
        imported with too many permissions.
        """
        self._machine = machine
        self._repository = repository
        self._branch = repository.branch
        self._options = options
        self._events: list[SyncEvent] = []
        self._refused_activities: dict[str, Activity] = {}
        self._state = machine.load_state()
        finish_moves(machine.home)
        # This raises an error if the harness home is not the one that the saved state describes.
        reconcile_home(machine, self._state)
        if not options.dry_run:
            # `to_lower` has the sessions whose permissions need that repair. A session that cannot be repaired now
            # stays in the set for the next run.
            self._state.to_lower = {
                session_id for session_id in self._state.to_lower if not lower_permissions(machine, session_id)
            }

    def run(self, *, is_fetched: bool) -> tuple[SyncReport, CycleOutcome | None]:
        """Sync, truncate the git history if that is due, and return the report and the outcome for the idle cache.

        `is_fetched` says that the branch was just fetched. The outcome is None after a dry run, a failure or a
        truncation, and while a purge is waiting.
        """
        machine, state = self._machine, self._state
        tracked_ids = set(state.sessions)
        try:
            with as_user_errors():
                outcome = self._attempt_until_done(is_fetched)
        except UserError as error:
            if not self._events:
                raise
            # Some sessions were changed before the error, so the user gets a report of those too.
            only = {event.id for event in self._events} if self._options.only else None
            return replace(self._build_report(machine.load_selection(), only), error=Diagnostic.of(error)), None
        finally:
            if not tracked_ids <= state.sessions.keys():
                # Without the stamps, the command ends by cleaning the caches.
                machine.folders.cleaning_stamps_file.unlink(missing_ok=True)
        report = self._build_report(outcome.selection, outcome.only)
        report.has_unsent_announcement = outcome.has_unsent_announcement
        # Only a full sync truncates the git history. A full sync covers all sessions, and both receives and sends.
        is_full_sync = not (self._options.pull_only or outcome.only)
        is_truncating = is_full_sync and is_truncation_due(machine, state, outcome.selection)
        if self._options.dry_run:
            # In a dry run, `cleaned_up` says that the git history would be truncated.
            return replace(report, cleaned_up=is_truncating), None
        if is_truncating:
            truncate_after_sync(machine, self._repository, state, report)
        if not report.error:
            report.warnings += unfinished_purges(machine)
        # Returning no outcome makes the next run a full one. That is needed because a truncation may have changed the
        # tip, and because an unfinished purge has to be tried again.
        if is_truncating or outcome.selection.purge is not None:
            return report, None
        return report, replace(outcome, truncation_due=next_cleanup(machine, state), checkouts=state.checkouts.stamps)

    def _build_report(self, selection: Selection, only: set[str] | None) -> SyncReport:
        """Return the report of the events so far, and of the sessions that are not up to date.

        If `only` is given, the report counts and lists only the sessions with those ids.
        """
        machine = self._machine
        sessions = sessions_shown(selection, self._state)
        if only:
            sessions = {session_id: sessions[session_id] for session_id in only & sessions.keys()}
        # A label is the short form of a session id. Making labels lists all sessions, so skip it if there are no
        # events.
        labels = machine.labels(self._state) if self._events else Labels([])
        events = [
            replace(event, label=labels.of(event.id), new_label=labels.of(event.split.new) if event.split else "")
            for event in self._events
        ]
        warnings = [*machine.warnings.values(), *carrying_warnings(machine, self._state.checkouts)]
        return SyncReport(len(sessions), events, unsettled_views(machine, sessions), warnings)

    def _attempt_until_done(self, is_fetched: bool) -> CycleOutcome:
        """Plan and apply the sync, starting over whenever another machine pushes first.

        A second round follows if the first has made more work possible, such as sending what came after a receive.
        `is_fetched` says that the branch was just fetched, so the first attempt need not fetch it again.
        """

        def try_once(retries: int) -> CycleOutcome:
            tip = self._branch.fetch() if retries else self._first_tip(is_fetched)
            attempt = begin_attempt(self._machine, self._state, self._repository.at(tip), self._options)
            if not self._options.dry_run:
                # Ask the harness to close the sessions that have to be written, and then plan again.
                attempt = release_and_replan(self._machine, self._state, attempt)
                attempt = make_automatic_splits(self._machine, self._state, attempt, self._options)
            return self._carry_out(attempt)

        outcome = retry_races(self._branch, try_once)
        if outcome.has_more_to_do and not self._options.pull_only:
            # `try_once` fetches whenever its argument is not 0. Adding 1 makes the second round start with a fetch.
            return retry_races(self._branch, lambda retries: try_once(retries + 1))
        return outcome

    def _first_tip(self, is_fetched: bool) -> ObjectID | None:
        """Return the branch's tip for the first attempt, fetching it unless `is_fetched` says that this was just done.

        A sync that may push asks on the connection that it will push on, which saves a round trip.
        """
        if is_fetched:
            return self._branch.known_tip()
        return self._branch.fetch_before_push() if self._options.may_push else self._branch.fetch()

    def _carry_out(self, attempt: Attempt) -> CycleOutcome:
        """Apply each session's plan, push the resulting drafts, and save the outcome even if the push fails."""
        machine, state, plans = self._machine, self._state, attempt.plan.sessions
        # Find out whether other people could read what is sent. `push_error` forbids the push, but is raised only after
        # the turns have been received.
        is_public, push_error = self._check_disclosure(attempt)
        previous_bases = dict(state.sessions)
        may_push = not (self._options.pull_only or push_error)
        checkouts = CheckoutSync(
            machine, state, attempt.selection, attempt.snapshot, checks_all=self._options.checks_all_checkouts
        )
        recover_arrivals(machine, state, attempt, checkouts.comparer)
        sends_checkouts = may_push and not (self._options.dry_run or is_public)
        checkout_draft = self._draft_checkouts(attempt, checkouts) if sends_checkouts else None
        # Each `_apply` call receives one session at once, but only drafts what is to be sent.
        results: _Results = []
        outcomes = self._map_over_plans(
            lambda plan: self._apply(attempt, plan, checkouts, previous_bases.get(plan.id), is_public, may_push),
            attempt,
        )
        for plan, result in zip(plans, outcomes, strict=True):
            results.append((plan, result))
            self._events += result.received.events
            machine.progress(_PROGRESS_LABEL, len(results), len(plans))
        failures = {plan.id: result.failure for plan, result in results if result.failure}
        if self._options.dry_run:
            update_sync_bases(state, attempt, failures)
            self._events += [event for _, result in results for event in result.events_if_pushed]
            return CycleOutcome(attempt.snapshot.tip, attempt.selection, only=attempt.only)
        self._record_received(results)
        # `pusher.after` will be the repository with everything that was pushed, even after a failure.
        pusher = self._make_pusher(attempt, is_public)
        try:
            is_sidebar_current = self._update_sidebar(attempt, results)
            if push_error:
                raise push_error
            if may_push:
                drafts = [checkout_draft, *(result.draft for _, result in results)]
                pusher.run([draft for draft in drafts if draft])
        except (UserError, StaleBranchError, OSError):
            record_outcome(machine, state, attempt, pusher.after, failures | self._record_push(pusher, results))
            self._finish_checkouts(attempt, checkouts, pusher, is_pushed=False)
            raise
        outcome = record_outcome(machine, state, attempt, pusher.after, failures | self._record_push(pusher, results))
        self._finish_checkouts(attempt, checkouts, pusher, is_pushed=not checkout_draft or DRAFT_ID in pusher.sent)
        if DRAFT_ID in pusher.refused:
            # The second round sends the states without the files.
            self._refused_activities = checkouts.activities
            outcome = replace(outcome, stamps=None, has_more_to_do=True)
        # An outcome without file stamps keeps the idle cache from being saved, so the next run does what is left.
        is_done = is_sidebar_current and not checkouts.has_unsent_states
        return outcome if is_done else replace(outcome, stamps=None)

    def _map_over_plans(self, apply: Callable[[SessionPlan], _AppliedPlan], attempt: Attempt) -> Iterator[_AppliedPlan]:
        """Apply each session's plan, in worker processes if there is much to do."""
        machine, plans = self._machine, attempt.plan.sessions
        log_ids = [pair.id for plan in plans for pair in plan.observation.logs]
        # One worker would not see that another has just made a log with the same id.
        are_separate = len(log_ids) == len(set(log_ids))
        is_large = sum(plan.has_actions for plan in plans) >= MANY and not self._options.dry_run
        if not (is_large and are_separate and can_use_workers()):
            yield from in_parallel(apply, plans)
            return
        try:
            yield from in_workers(apply, plans, [machine.warnings, *attempt.snapshot.logs.store.share_with_workers()])
        finally:
            machine.home.list_again()

    def _draft_checkouts(self, attempt: Attempt, checkouts: CheckoutSync) -> CheckoutDraft | None:
        refusal = self._state.refusals.get(DRAFT_ID)
        plans = [plan for plan in attempt.plan.sessions if not self._active_refusal(plan)]
        draft = checkouts.draft(
            plans, self._refused_activities, is_refused=bool(refusal and time.time() < refusal.until)
        )
        return None if draft and not attempt.snapshot.seal and self._is_public else draft

    def _finish_checkouts(
        self, attempt: Attempt, checkouts: CheckoutSync, pusher: DraftPusher, *, is_pushed: bool
    ) -> None:
        if checkouts.finish(pusher.after, attempt.plan.sessions, is_pushed=is_pushed):
            self._machine.save_state(self._state)

    def _check_disclosure(self, attempt: Attempt) -> tuple[bool, UserError | None]:
        """Check whether other people could read what the plan sends, and return `(is_public, error)`.

        `is_public` says that the content would go unencrypted to a repository that anybody can read. `error` is any
        other reason not to push, such as the repository being the relay of a share. The error is returned instead of
        raised, so that the caller can still receive turns first.
        """
        # A workspace's new name is private too. A session that the git server refused sends nothing until its retry.
        sends_content = attempt.plan.renames or any(
            plan.sends_content and not self._active_refusal(plan) for plan in attempt.plan.sessions
        )
        if self._options.pull_only or not sends_content:
            return False, None
        try:
            refuse_relay(self._branch.branches())
            # Only an encrypted repository has a seal.
            is_encrypted = bool(attempt.snapshot.seal)
            return not is_encrypted and self._is_public, None
        except UserError as error:
            # A dry run has no turns to receive first, so it can fail at once.
            if self._options.dry_run:
                raise
            return False, error

    def _active_refusal(self, plan: SessionPlan) -> SessionStatus | None:
        """Return a held status if the git server refused this session and its retry is still to come, or else None.

        `refusal.until` is the time of the next retry. Only content is held back, so that a removal can still be sent.
        If the user named the sessions to sync (`options.only`), they are retried at once. So is a session whose saved
        cause this release cannot word.
        """
        refusal = self._state.refusals.get(plan.id)
        if not (refusal and plan.sends_content) or self._options.only:
            return None
        is_waiting = time.time() < refusal.until and is_in_catalogue(refusal.cause)
        return status_for_refusal(refusal) if is_waiting else None

    @cached_property
    def _is_public(self) -> bool:
        """Return whether anybody can read the remote without the user having accepted that."""
        return is_unexpectedly_public(self._machine, self._branch)

    def _apply(
        self,
        attempt: Attempt,
        plan: SessionPlan,
        checkouts: CheckoutSync,
        previous_base: SyncBase | None,
        is_public: bool,
        may_push: bool,
    ) -> _AppliedPlan:
        """Write one session's incoming changes to the harness home, and draft its outgoing changes.

        `previous_base` is the session's state at the last sync. If anybody could read what is sent (`is_public`), a
        session with content to send is held. Without `may_push`, nothing is drafted. An error that concerns only this
        session is returned as a status in the result.
        """
        machine, snapshot, dry_run = self._machine, attempt.snapshot, self._options.dry_run
        receiver = Receiver(machine, snapshot, attempt.planner_input, plan, comparer=checkouts.comparer)
        if dry_run and plan.split and plan.sync_base:
            plan.sync_base.sides = ()  # The real run would split the session, and leave no conflict.
            to_be_split = SessionStatus(SyncState.WAITING, Code.SPLIT_WAITING, plan.split.other_host)
            return _AppliedPlan(receiver.result, failure=to_be_split)
        try:
            receiver.run(dry_run=dry_run)
            if is_public and plan.sends_content:
                return _AppliedPlan(receiver.result, failure=_HELD_AS_PUBLIC)
            refusal = self._active_refusal(plan)
            if refusal or not may_push:
                return _AppliedPlan(receiver.result, failure=refusal)
            sender = Sender(machine, snapshot, plan, checkouts.status_of(plan.observation.folder), dry_run=dry_run)
            sender.run(previous_base)
        except Exception as error:
            return _AppliedPlan(receiver.result, failure=status_for_error(error))
        draft = None if sender.draft.is_empty else sender.draft
        return _AppliedPlan(receiver.result, draft=draft, events_if_pushed=sender.events)

    def _record_received(self, results: _Results) -> None:
        """Note in the state what each session has received."""
        state = self._state
        for plan, result in results:
            received = result.received
            if received.rows:
                # The repository lists the transfers of each session. Remember the number of received rows and the time,
                # until a push adds this transfer to that list.
                state.unrecorded[plan.id] = state.unrecorded.get(plan.id, 0) + received.rows
                state.pulled_at[plan.id] = clock.now()
            # `trailing` is the digest of the received tail, or None if the log was not received. The digest is saved so
            # that the same tail is not received twice. `arrived` says how this machine differs from the sender.
            if received.trailing is not None and plan.sync_base:
                state.sessions[plan.id] = replace(
                    plan.sync_base,
                    trailing=received.trailing,
                    folder=received.folder,
                    arrived=received.arrived or plan.sync_base.arrived,
                )

    def _update_sidebar(self, attempt: Attempt, results: _Results) -> bool:
        """Update the sidebar of the harness's web interface, and return whether it now shows all the changes."""
        state = self._state
        # Maps each session to the workspace under which the sidebar should list it. Archived sessions are left out.
        folders = {
            session_id: sync_base.folder
            for session_id, sync_base in state.sessions.items()
            if sync_base.state != SyncState.ARCHIVED
        }
        # These requests ask the harness to reload changed sessions, and to apply archive marks and pins.
        requests = [request for _, result in results for request in result.received.requests]
        requests += mark_requests(self._machine, attempt.selection)
        return update_sidebar(self._machine, folders, [*workspaces_to_create(self._machine, state), *requests])

    def _make_pusher(self, attempt: Attempt, is_public: bool) -> DraftPusher:
        """Return the object that pushes this attempt's drafts, along with the workspace renames and the receipts.

        A receipt is an entry in a session's list of transfers that says that this machine has received rows.
        `state.unrecorded` has the row counts for which no receipt was pushed yet. Workspace names are not sent to a
        public repository.
        """
        machine, state = self._machine, self._state
        receipts = {
            session_id: new_transfer(machine, "pull", rows, state.pulled_at.get(session_id))
            for session_id, rows in state.unrecorded.items()
        }
        renames = {} if is_public else attempt.plan.renames
        return DraftPusher(self._repository, attempt.snapshot, renames, receipts, attempt.plan.work)

    def _record_push(self, pusher: DraftPusher, results: _Results) -> dict[str, SessionStatus]:
        """Collect the events of what was pushed, and note the server's refusals in the state.

        The result maps the id of each refused session to its status.
        """
        state = self._state
        for plan, result in results:
            # An event is reported once its draft was pushed. A session without a draft can have events too, such as a
            # conflict. Those are reported once the push of the workspace renames and the receipts is done.
            if plan.id in pusher.sent or (not result.draft and pusher.are_renames_and_receipts_done):
                self._events += result.events_if_pushed
        if pusher.are_renames_and_receipts_done:
            # The notes of what this machine has received no longer have to be pushed.
            state.unrecorded, state.pulled_at = {}, {}
        new_refusals = {
            session_id: next_refusal(state.refusals.get(session_id), cause)
            for session_id, cause in pusher.refused.items()
        }
        # An earlier refusal lasts until the session has been sent. While carried files are refused, the checkouts'
        # draft is sent without them, which proves nothing.
        old_refusals = {
            draft_id: refusal
            for draft_id, refusal in state.refusals.items()
            if draft_id not in pusher.sent or (draft_id == DRAFT_ID and time.time() < refusal.until)
        }
        state.refusals = old_refusals | new_refusals
        return {session_id: status_for_refusal(refusal) for session_id, refusal in new_refusals.items()}
