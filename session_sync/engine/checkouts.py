"""Does a sync's work on checkouts: it sends the state of this machine's, and compares them with the others'."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from session_sync.checkout.comparing import Comparer
from session_sync.checkout.describing import Activity, Describer, Terms
from session_sync.checkout.git import Git
from session_sync.checkout.history import (
    CheckoutHistory,
    checkout_id,
    history_file,
    history_if_gone,
    load_history,
    save_history,
)
from session_sync.checkout.status import Status
from session_sync.checkout.wording import WHY_NOT_CARRIED
from session_sync.engine.observe.activity import activities_of
from session_sync.engine.plan.model import SessionPlan
from session_sync.engine.views import with_current_differences
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.git.worktrees import checkout_root, project_folder
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.selection import Selection
from session_sync.local.state import KnownCheckouts, State, SyncBase
from session_sync.machine.machine import Machine
from session_sync.model.checkout import CheckoutState, NotCarriedBecause, is_among, is_old
from session_sync.repo.checkouts import CheckoutDraft
from session_sync.repo.snapshot import Snapshot
from session_sync.system import clock
from session_sync.text import formatting


class CheckoutSync:
    """This does the work on checkouts for one attempt. It asks git only about those in which something may be new."""

    def __init__(
        self, machine: Machine, state: State, selection: Selection, snapshot: Snapshot, *, checks_all: bool
    ) -> None:
        """With `checks_all`, every watched checkout is looked at, and not only those of the transferred sessions."""
        self._machine = machine
        self._state = state
        self._known = state.checkouts
        self._selection = selection
        self._snapshot = snapshot
        self._checks_all = checks_all
        self._sessions_with_news = load_states(self._known, snapshot)
        self._described: dict[str, str] | None = None
        self._statuses: dict[str, Status] = {}
        self._root_of = cache(checkout_root)
        self.activities: dict[str, Activity] = {}
        self.comparer = Comparer(machine, self._known.states)

    @property
    def has_unsent_states(self) -> bool:
        """Tell whether the next sync that may push has states to send, even if no checkout changes until then."""
        return self._known.carried != self._selection.carried or any(self._lost_states())

    def status_of(self, folder: str) -> Status | None:
        """Return the status of the checkout that has `folder`, if this attempt sends its state."""
        return self._statuses.get(self._root_of(folder))

    def draft(self, plans: list[SessionPlan], unsent: dict[str, Activity], *, is_refused: bool) -> CheckoutDraft | None:
        """Draft the states that are new.

        `unsent` are the `activities` of an earlier attempt whose draft was refused. `is_refused` says that the git
        server has recently refused carried files.
        """
        self.activities = activities = unsent | self._activities(plans)
        draft = CheckoutDraft(self._snapshot.checkouts)
        roots = own_roots(self._machine, self._known)
        self._withdraw_files(draft, roots)
        self._drop_states_of_gone_checkouts(draft)
        self._described = dict(self._known.described)
        has_switched = self._known.carried != self._selection.carried
        if self._checks_all or has_switched:
            for root in self._watched_roots():
                if has_switched or self.comparer.checkout(root).stamp != self._described.get(root):
                    activities.setdefault(root, Activity())
        for root, activity in activities.items():
            self._describe(root, activity, draft, is_refused=is_refused)
        if not draft.states:
            return None
        self._drop_needless_states(draft, {plan.id for plan in plans})
        draft.stage(self._known.states)
        return draft

    def finish(self, after: Snapshot, plans: list[SessionPlan], *, is_pushed: bool) -> bool:
        """Note what was sent, and compare the checkouts that may have news. Return whether the state has changed."""
        known = self._known
        before = replace(known)
        self._sessions_with_news |= load_states(known, after)
        if is_pushed and self._described is not None:
            watched = self._watched_roots()
            known.described = {root: stamp for root, stamp in self._described.items() if root in watched}
            known.carried = set(self._selection.carried)
            known.vanished = {}
        if known.states is not before.states:
            self.comparer = self.comparer.with_states(known.states)
        has_new_differences = self._compare({plan.id for plan in plans if plan.has_actions})
        return has_new_differences or known != before

    def _lost_states(self) -> Iterator[tuple[str, CheckoutState]]:
        """Yield each state of this machine's that the repository should have and has lost, with its checkout's root.

        That happens when a new repository is filled from the machines' logs. Each state lists only those of its
        sessions that are still synced, and that no other state of the checkout has.
        """
        for state in self._known.vanished.values():
            if state.machine != self._machine.id or state.is_expired(clock.now_ms()):
                continue
            others = [other for other in self._known.states.values() if other.checkout == state.checkout]
            sessions = {
                session_id: turn
                for session_id, turn in state.sessions.items()
                if self._selection.record_of(session_id).state.is_stored
                and not any(session_id in other.sessions for other in others)
            }
            history = history_file(self._machine, state.checkout).load()
            # A checkout that has been deleted or cloned anew has another id.
            if sessions and history and checkout_id(self._machine, history.root) == state.checkout:
                yield history.root, replace(state, sessions=sessions)

    def _compare(self, transferred_ids: set[str]) -> bool:
        sessions, known = self._state.sessions, self._known
        changed_roots = {
            root
            for root, stamp in known.compared.items()
            if self._checks_all and self.comparer.checkout(root).stamp != stamp
        }
        session_ids = transferred_ids | self._sessions_with_news
        session_ids |= {
            session_id
            for session_id, sync_base in sessions.items()
            if any(difference.folder in changed_roots for difference in sync_base.checkouts)
            or (sync_base.checkouts and self._root_of(sync_base.folder) in changed_roots)
        }
        return update_differences(self._state, self.comparer, session_ids)

    def _activities(self, plans: list[SessionPlan]) -> dict[str, Activity]:
        """Return what this attempt's turns have done, and the earlier turns that the repository has no state for."""
        activities = activities_of(plans, self._root_of)
        for root, state in self._lost_states():
            activity = activities.setdefault(root, Activity())
            activity.lost.append(state)
            # A turn that is only sent again stays with the branch on which it ran.
            activity.turns = {name: turn for name, turn in activity.turns.items() if turn != state.sessions.get(name)}
        for session_id, sync_base in self._sessions_of_newly_carried_projects():
            activity = activities.setdefault(self._root_of(sync_base.folder), Activity())
            activity.turns = {session_id: sync_base.turns_here} | activity.turns
        return activities

    def _sessions_of_newly_carried_projects(self) -> list[tuple[str, SyncBase]]:
        """Return the sessions whose last turn ran in a project for which the user has just switched carrying on."""
        projects = self._selection.carried - self._known.carried
        return [
            (session_id, sync_base)
            for session_id, sync_base in (self._state.sessions.items() if projects else ())
            if sync_base.turns_there
            and sync_base.turns_here
            and not sync_base.arrival
            and self._selection.is_selected(session_id)
            and not self.comparer.has_last_turn(session_id, sync_base.turns_here)
            and (root := self._root_of(sync_base.folder))
            and project_folder(root) in projects
        ]

    def _carries(self, root: str) -> bool:
        return bool(self._snapshot.seal) and project_folder(root) in self._selection.carried

    def _watched_roots(self) -> set[str]:
        """Return the checkouts of whose changes the other machines should hear, even without a turn."""
        now, roots = clock.now_ms(), set()
        for key, root in own_roots(self._machine, self._known).items():
            state = self._known.states[key]
            has_work = state.has_unfinished_work or state.stranded or state.stashed or state.is_topic
            if not state.is_old(now) and (has_work or self._carries(root)):
                roots.add(root)
        for root in self._known.described.keys() - roots:
            taken = load_history(self._machine, root).replacement
            if taken and not is_old(taken.taken[1], now):
                roots.add(root)
        return set(filter(os.path.isdir, roots))

    def _withdraw_files(self, draft: CheckoutDraft, roots: dict[str, str]) -> None:
        """Take the carried files out of this machine's states of the projects that it no longer carries."""
        for key, state in self._known.states.items():
            if state.machine == self._machine.id and (state.carried or state.not_carried):
                # A worktree that has been deleted no longer says which project it belonged to.
                root = roots.get(key, "")
                is_gone = root and not os.path.isdir(root) and self._known.carried <= self._selection.carried
                if not (is_gone or (root and self._carries(root))):
                    draft.states[key] = replace(state, carried=None, not_carried=None, staying=0, stays={})

    def _drop_states_of_gone_checkouts(self, draft: CheckoutDraft) -> None:
        """Drop the states of removed worktrees and of replaced clones, unless they carry work that may be wanted."""
        for key, state in self._known.states.items() if self._checks_all else ():
            if history := history_if_gone(self._machine, state):
                is_replaced = os.path.isdir(history.root) and not (state.carried and state.has_unfinished_work)
                if is_replaced or (history.is_removed_worktree and not self._has_commits_left(state, history)):
                    draft.states[key] = None

    @staticmethod
    def _has_commits_left(state: CheckoutState, history: CheckoutHistory) -> bool:
        """Tell whether a removed worktree had unpushed commits, on a branch that its project still has."""
        project = Git(str(Path(history.worktree_record).parent.parent))
        return bool(state.unpushed) and project.succeeds("show-ref", "--verify", f"refs/heads/{state.branch}")

    def _describe(self, root: str, activity: Activity, draft: CheckoutDraft, *, is_refused: bool) -> None:
        assert self._described is not None
        checkout, carries = self.comparer.checkout(root), self._carries(root)
        states = {key: state for key, state in (self._known.states | draft.states).items() if state}
        terms = Terms(tells_names=bool(self._snapshot.seal), carries=carries, is_refused=is_refused)
        # A stamp that no status has makes every sync try again.
        self._described[root] = "refused" if carries and is_refused else checkout.stamp
        try:
            describer = Describer(self._machine, checkout, terms, states)
            describer.run(activity, draft)
        except (UserError, OSError):
            own_id = checkout_id(self._machine, root)
            for key, state in states.items():
                if state.checkout == own_id and carries and state.branch == load_history(self._machine, root).branch:
                    draft.states[key] = replace(state, carried=None, not_carried=NotCarriedBecause.GIT_FAILED)
            return
        self._statuses[root] = checkout.status
        history = checkout.history
        has_work = any(
            state and state.checkout == describer.checkout and state.has_unfinished_work
            for state in draft.states.values()
        )
        if has_work and not (carries or history.was_carrying_offered):
            history.was_carrying_offered = True
            save_history(self._machine, history)
            self._machine.warn(_offer_to_carry(root))

    def _drop_needless_states(self, draft: CheckoutDraft, planned_ids: set[str]) -> None:
        """Drop the states that have expired or have no stored session, and those that a new clone has replaced."""
        new_states = [state for state in draft.states.values() if state]
        now, is_stored = clock.now_ms(), self._snapshot.repo_index.stored_paths
        for key, state in self._known.states.items():
            is_replaced = any(
                (new.host, new.shared_branch) == (state.host, state.shared_branch)
                and new.checkout != state.checkout
                and is_among(state.id, new.ancestors)
                and state.sessions.keys() <= new.sessions.keys()
                and (new.carried or not state.carried)
                for new in new_states
            )
            has_session = any(session_id in planned_ids or is_stored(session_id) for session_id in state.sessions)
            if is_replaced or state.is_expired(now) or not has_session:
                draft.states.setdefault(key, None)


def load_states(known: KnownCheckouts, snapshot: Snapshot) -> set[str]:
    """Read the states that have changed in the repository into `known`, and return the sessions that they are about."""
    versions = snapshot.checkouts.versions()
    changed_keys = {key for key, _ in versions.items() ^ known.versions.items()}
    if not changed_keys:
        return set()
    outdated = [known.states[key] for key in changed_keys & known.states.keys()]
    loaded = {key: state for key in changed_keys & versions.keys() if (state := snapshot.checkouts.state(key))}
    known.vanished = known.vanished | {key: known.states[key] for key in known.states.keys() - versions.keys()}
    known.states = {key: state for key, state in known.states.items() if key not in changed_keys} | loaded
    known.versions = versions
    return {session_id for state in (*outdated, *loaded.values()) for session_id in state.sessions}


def update_differences(state: State, comparer: Comparer, session_ids: set[str]) -> bool:
    """Compare these sessions' checkouts now, and put the result into `state`. Return whether anything has changed."""
    has_changed = False
    compared = dict(state.checkouts.compared)
    for session_id in session_ids & state.sessions.keys():
        sync_base = state.sessions[session_id]
        state.sessions[session_id] = with_current_differences(comparer, session_id, sync_base)
        has_changed |= state.sessions[session_id] is not sync_base
        compared |= {root: comparer.checkout(root).stamp for root in _roots_that_differ(state.sessions[session_id])}
    if compared:
        differing = {root for sync_base in state.sessions.values() for root in _roots_that_differ(sync_base)}
        state.checkouts.compared = {root: stamp for root, stamp in compared.items() if root in differing}
    comparer.remember_what_is_settled()
    return has_changed


def own_roots(machine: Machine, known: KnownCheckouts) -> dict[str, str]:
    """Map the key of each of this machine's states to the root of its checkout."""
    roots = {}
    for key, state in known.states.items():
        if state.machine == machine.id and (history := history_file(machine, state.checkout).load()):
            roots[key] = history.root
    return roots


def carrying_warnings(machine: Machine, known: KnownCheckouts) -> list[Diagnostic]:
    """Return a warning for each of this machine's checkouts whose files should be carried, and are not."""
    if not any(state.not_carried for state in known.states.values()):
        return []
    warnings = []
    for key, root in own_roots(machine, known).items():
        if reason := known.states[key].not_carried:
            message = tr(
                "The unfinished work in {folder} was not carried: {cause}.",
                folder=formatting.path(root),
                cause=WHY_NOT_CARRIED[reason],
            )
            remedy = tr("Conversations still sync. The files follow by themselves once that has changed.")
            warnings.append(Diagnostic(Code.NOT_CARRIED, message, remedy))
    return warnings


def _roots_that_differ(sync_base: SyncBase) -> set[str]:
    roots = {difference.folder for difference in sync_base.checkouts if difference.differs}
    return roots | {checkout_root(sync_base.folder)} - {""} if roots else roots


def _offer_to_carry(root: str) -> Diagnostic:
    message = tr("The unfinished work in {folder} stays on this machine.", folder=formatting.path(root))
    remedy = tr("To take it along to your other computers: {command}", command=own_command("workspace", "carry", root))
    return Diagnostic(Code.WORK_LEFT_BEHIND, message, remedy)
