"""One cycle: observe, plan, apply, push, record. A lost race means fetch and plan again."""

from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from session_sync.engine import events
from session_sync.engine.decisions import Decisions, Ending, generation_of
from session_sync.engine.exposure import is_open_to_all, refuse_relay
from session_sync.engine.machine import Machine
from session_sync.engine.model import CHANGES_THIS_MACHINE, DropCopy, Plan, SessionPlan, Verdict, World
from session_sync.engine.observe import SESSION_FAULTS, Observer, verdict_for
from session_sync.engine.planner import make_plan
from session_sync.engine.receive import Received, Receiver
from session_sync.engine.refill import meet_branch, note_identities
from session_sync.engine.report import Event, Report, Trouble
from session_sync.engine.same_home import meet_home, meet_registry, note_first_arrival
from session_sync.engine.send import record_pull, stage_session, update_roster
from session_sync.engine.sidebar import release_locks, update_sidebar
from session_sync.engine.views import unsettled_views
from session_sync.errors import Problem
from session_sync.files import LockHeld, stamp
from session_sync.git import faults
from session_sync.git.branch import Branch, retrying_races
from session_sync.git.objects import ObjectID
from session_sync.git.tree import Changes, Tree
from session_sync.local.selection import Selection, editing_selection
from session_sync.local.state import Tracked
from session_sync.repo.artifact import Artifacts
from session_sync.repo.publishing import write_roster
from session_sync.repo.roster import read_roster
from session_sync.threads import in_parallel

_PUBLIC = Verdict("held", "public-repository", "anybody can read the repository, without a login")


class Options(Struct, frozen=True):
    dry_run: bool = False
    pull_only: bool = False


class _Outcome(Struct):
    plan: SessionPlan
    received: Received
    changes: Changes
    fault: Verdict | None = None


class Cycle:
    def __init__(self, machine: Machine, branch: Branch, options: Options) -> None:
        self._machine = machine
        self._branch = branch
        self._options = options
        self._events: list[Event] = []
        self.state = machine.load_state()
        self.selection = Selection.load(machine.folders.selection_file)
        self._decisions = Decisions.load(machine.folders.decisions_file)
        meet_home(machine, self.state)
        self._is_public: bool | None = None
        self._block_codes: dict[str, str] = {}
        self.tip: ObjectID | None = None
        self.resting_stamps: dict[str, str] | None = None
        """Set if another cycle would do nothing while these files and the tip stay as they are."""

    def run(self, *, is_fetched: bool = False) -> Report:
        failure = None
        try:
            self._attempts(is_fetched=is_fetched)
        except Problem as problem:
            if not self._events:
                raise
            failure = Trouble.of(problem)
        labels = self._machine.labels(self.state) if self._events else None
        return Report(
            sum(tracked.state != "archived" for tracked in self.state.sessions.values()),
            [replace(event, label=labels.of(event.id)) for event in self._events if labels],
            unsettled_views(self._machine, self.state),
            list(self._machine.warnings.values()),
            failure,
        )

    def _attempts(self, *, is_fetched: bool) -> None:
        if not is_fetched and self._pushed_without_fetching():
            return

        def attempt(number: int) -> None:
            self._look(self._branch.known_tip() if is_fetched and not number else self._branch.fetch())
            if not self._options.dry_run:
                self._unblock()
            self._act()

        retrying_races(self._branch, attempt)

    def _pushed_without_fetching(self) -> bool:
        """With only turns to send, the push's own lease shows whether a fetch was needed."""
        options = self._options
        if self._branch.address.scheme == "path" or options.dry_run or options.pull_only or self.selection.edits:
            return False
        with suppress(faults.Stale):
            if tip := self._branch.known_tip():
                try:
                    self._look(tip)
                except Problem:
                    return False
                actions = self._plan.actions
                is_blocked = any(plan.sighting.locked for plan in self._plan.sessions)
                if (
                    actions
                    and not is_blocked
                    and not any(isinstance(action, CHANGES_THIS_MACHINE) for action in actions)
                ):
                    self._act()
                    return self.tip != tip
        return False

    def _look(self, tip: ObjectID | None) -> None:
        self._open(tip)
        target = self._machine.target
        with editing_selection(self._machine.folders) as selection:
            self.selection = selection.model_copy(deep=True) if self._options.dry_run else selection
            recalled = meet_branch(
                self._machine, self._roster, self.selection, self.state, self._decisions, refill=False
            )
            for session_id, edit in self.selection.edits.items():
                if edit.basis is None and not self._options.pull_only:
                    edit.basis = generation_of(self._roster, recalled, session_id)
            # A repository that has gone back has the history again that was erased.
            endings = [each for session_id, each in recalled.items() if self._roster.generation(session_id)]
            if any(isinstance(each, Ending) and each.note.purged for each in endings):
                self.selection.purges.setdefault(target, "")
            if not self._options.dry_run:
                self._decisions.save(self._machine.folders.decisions_file)
        self._registry = meet_registry(self._machine, self.state)
        self._world, self._plan = self._observe_and_plan()

    def _unblock(self) -> None:
        blocked = [plan for plan in self._plan.sessions if plan.tracked and plan.tracked.state == "blocked"]
        self._block_codes = {plan.id: release_locks(self._machine, plan.sighting) for plan in blocked}
        if any(self._block_codes.values()):
            self._world, self._plan = self._observe_and_plan()

    def _open(self, tip: ObjectID | None) -> None:
        self.tip = tip
        self._tree = Tree(self._branch, tip)
        self._roster = read_roster(self._tree)
        self._artifacts = Artifacts(self._tree, self._machine.folders.cache / "artifacts")

    def _observe_and_plan(self, only: set[str] | None = None) -> tuple[World, Plan]:
        recalled = self._decisions.of(self._machine.target).lacking_in(self._roster)
        observer = Observer(self._machine, self._artifacts, self._roster, self.state, self._registry, recalled)
        observer.reads_all = self._options.dry_run
        world = observer.world(self.selection, only)
        return world, make_plan(world)

    def _act(self) -> None:
        world = replace(self._world, tracked=dict(self.state.sessions))
        plans = self._plan.sessions
        discloses = bool(self._plan.renames or any(plan.discloses for plan in plans))
        self._branch.vet = refuse_relay if discloses else None
        if discloses and self._is_public is None and not self._options.pull_only:
            self._is_public = is_open_to_all(self._machine, self._branch)
        if self._options.dry_run:
            if discloses and not self._options.pull_only:
                refuse_relay(self._branch.tips())
            held = {plan.id: _PUBLIC for plan in plans if self._is_public and plan.discloses}
            self._events += [e for plan in plans for e in events.local_events(self._artifacts, world, plan, None)]
            self._events += self._published_events(world, [plan for plan in plans if plan.id not in held])
            self._take_states(self._plan, held)
            return
        self._remember_incoming(plans)
        outcomes = []
        for outcome in in_parallel(self._carry_out, plans):
            outcomes.append(outcome)
            self._machine.progress("Syncing sessions", len(outcomes), len(plans))
        self._note_pulls(outcomes)
        done = [outcome.plan for outcome in outcomes if not outcome.fault]
        received = [outcome.plan for outcome in outcomes if outcome.fault in (None, _PUBLIC)]
        is_shown = update_sidebar(self._machine, self.state, received)
        published = self._published_events(world, done)
        try:
            if not self._options.pull_only:
                self._publish(outcomes)
            self._events += published
        except (Problem, faults.Stale):
            self._open(self.tip)
            self._record(world, outcomes, may_rest=False)
            raise
        self._record(world, outcomes, may_rest=is_shown)

    def _published_events(self, world: World, plans: list[SessionPlan]) -> list[Event]:
        if self._options.pull_only:
            return []
        return [e for plan in plans for e in events.published_events(self._machine, self._artifacts, world, plan)]

    def _remember_incoming(self, plans: list[SessionPlan]) -> None:
        """Saved first: after a crash, a title or mark that we applied must not pass for the user's edit."""
        incoming = {
            plan.id: plan.tracked
            for plan in plans
            if plan.tracked and (plan.tracked.title_incoming, plan.tracked.archived_incoming) != (None, None)
        }
        if incoming:
            self.state.sessions |= incoming
            self.state.save(self._machine.folders.state_file)

    def _carry_out(self, plan: SessionPlan) -> _Outcome:
        receiver = Receiver(self._machine, self._artifacts, self._world, plan)
        outcome = _Outcome(plan, receiver.result, {})
        try:
            receiver.run()
            if self._is_public and plan.discloses:
                outcome.fault = _PUBLIC
            elif not self._options.pull_only:
                outcome.changes = stage_session(self._machine, self._artifacts, self._roster, plan)
        except LockHeld:
            outcome.fault = Verdict("blocked")
        except SESSION_FAULTS as fault:
            outcome.fault = verdict_for(fault)
        return outcome

    def _note_pulls(self, outcomes: list[_Outcome]) -> None:
        for outcome in outcomes:
            session_id, received = outcome.plan.id, outcome.received
            if received.events:
                self.state.unrecorded[session_id] = self.state.unrecorded.get(session_id, 0) + received.events
            if received.trailing is not None and outcome.plan.tracked:
                outcome.plan.tracked.trailing = received.trailing
                self.state.sessions[session_id] = outcome.plan.tracked

    def _publish(self, outcomes: list[_Outcome]) -> None:
        roster = self._roster.copy()
        renames = {} if self._is_public else self._plan.renames
        roster.names |= renames
        for session_id, entry in roster.entries.items():
            if entry.key in renames:
                roster.entries[session_id] = replace(entry, workspace_name=roster.names[entry.key])
        for outcome in outcomes:
            if not outcome.fault:
                self._tree.apply(outcome.changes)
                update_roster(roster, outcome.plan)
        for session_id, count in self.state.unrecorded.items():
            if pulled := roster.selected(session_id):
                record_pull(self._machine, self._tree, roster.place(pulled), count)
        write_roster(self._tree, self._roster, roster, self._machine.settings.host)
        self._tree.push()
        self.state.unrecorded = {}
        if self._tree.tip != self.tip:
            self.tip, self._roster = self._tree.tip, read_roster(self._tree)

    def _record(self, before: World, outcomes: list[_Outcome], *, may_rest: bool) -> None:
        """Plans once more, so that what is saved is what both sides really hold."""
        ledger = self._decisions.of(self._machine.target)
        ledger.learn(self._roster)
        self._registry = meet_registry(self._machine, self.state)
        self.state.links = self._plan.links
        acted = {outcome.plan.id for outcome in outcomes if outcome.plan.actions}
        acted |= {action.session for action in self._plan.actions if isinstance(action, DropCopy)}
        acted |= {each for each, tracked in self.state.sessions.items() if tracked.key in self._plan.renames}
        _, again = self._observe_and_plan(acted)
        plan = replace(again, sessions=[*(p for p in self._plan.sessions if p.id not in acted), *again.sessions])
        faulty = {outcome.plan.id: outcome.fault for outcome in outcomes if outcome.fault}
        self._take_states(plan, faulty)
        for outcome in outcomes:
            after = self.state.sessions.get(outcome.plan.id)
            if outcome.fault in (None, _PUBLIC):
                self._events += events.local_events(self._artifacts, before, outcome.plan, after)
            for path in outcome.received.displaced:
                self._events.append(Event("displaced", outcome.plan.id, after.title if after else "", path=path))
        note_identities(ledger, self.state)
        note_first_arrival(self._machine, self.state)
        self._decisions.save(self._machine.folders.decisions_file)
        self.state.save(self._machine.folders.state_file)
        with editing_selection(self._machine.folders) as selection:
            is_as_planned = (selection.edits, selection.allowed) == (
                self.selection.edits,
                self.selection.allowed,
            )
            self._clear_finished_edits(selection, plan)
        self.selection = selection
        is_done = not (plan.actions or plan.renames or faulty or self.state.unrecorded)
        if may_rest and is_done and is_as_planned and all(map(_can_rest, self.state.sessions.values())):
            self.resting_stamps = {
                path: seen for each in self.state.sessions.values() for path, seen in each.watched.items()
            }
            self.resting_stamps |= {folder: stamp(folder) for folder in self._world.workspaces.absent}

    def _take_states(self, plan: Plan, faulty: dict[str, Verdict]) -> None:
        self.state.links = plan.links
        for session in plan.sessions:
            if not session.tracked:
                self.state.sessions.pop(session.id, None)
                continue
            self.state.sessions[session.id] = tracked = session.tracked
            if tracked.state == "blocked":
                tracked.code = self._block_codes.get(session.id, "")
            if fault := faulty.get(session.id):
                tracked.leaving = tracked.leaving or session.leaves_as
                tracked.state, tracked.code, tracked.detail, tracked.version = (
                    fault.state,
                    fault.code,
                    fault.detail,
                    "",
                )

    def _clear_finished_edits(self, selection: Selection, plan: Plan) -> None:
        """An edit that was made or changed during this cycle stays for the next one."""
        selection.sessions = self._roster.selected_ids()
        for session in plan.sessions:
            if session.edit_is_done and selection.edits.get(session.id) == self.selection.edits.get(session.id):
                selection.edits.pop(session.id, None)
            if not session.tracked or set(selection.allowed.get(session.id, ())) <= session.sighting.allowed:
                selection.allowed.pop(session.id, None)


def _can_rest(tracked: Tracked) -> bool:
    """Locks, damage, free disk space and the home's format change without any watched file changing."""
    waits_on_a_lock = (
        tracked.state in ("blocked", "damaged") or tracked.code == "in-use" or tracked.title_incoming is not None
    )
    return not waits_on_a_lock and tracked.code not in ("disk-full", "file-error", "newer-format", "not-here")
