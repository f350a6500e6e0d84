"""Compares this machine's checkouts, as they are now, with the states of the other machines' checkouts."""

import os
import threading
from collections import defaultdict
from functools import cache, partial

from msgspec.structs import replace

from session_sync.checkout.git import GitError, is_inside_checkout
from session_sync.checkout.history import history_if_gone, load_history, save_history
from session_sync.checkout.local import LocalCheckout
from session_sync.checkout.status import file_status
from session_sync.checkout.versions import committed_versions
from session_sync.git.worktrees import checkout_root, worktrees_of
from session_sync.i18n.messages import tr
from session_sync.local.state import SyncBase
from session_sync.machine.machine import Machine
from session_sync.model.checkout import CheckoutDifference, CheckoutState, StaysBecause, is_among
from session_sync.model.sync_state import SyncState
from session_sync.system import clock

_MAX_NAMED = 10


class Comparer:
    """A comparer says what a session's checkout lacks of the checkouts in which the session has run elsewhere."""

    def __init__(self, machine: Machine, states: dict[str, CheckoutState]) -> None:
        self._machine = machine
        self._lock = threading.Lock()
        self._states_by_session: dict[str, dict[str, CheckoutState]] = defaultdict(dict)
        now = clock.now_ms()
        for key, state in states.items():
            for session_id in () if state.is_expired(now) else state.sessions:
                self._states_by_session[session_id][key] = state
        self._known: dict[tuple[str, str, bool], CheckoutDifference] = {}
        self._newly_settled: set[str] = set()
        self._worktrees_of = cache(worktrees_of)
        self._is_gone: dict[str, bool] = {}
        self.checkout = cache(partial(LocalCheckout, machine))

    def with_states(self, states: dict[str, CheckoutState]) -> "Comparer":
        """Return a comparer for newer states, which need not ask git again for what this one has learned."""
        comparer = Comparer(self._machine, states)
        comparer.checkout, comparer._newly_settled = self.checkout, self._newly_settled
        return comparer

    def differences_of(self, session_id: str, sync_base: SyncBase) -> tuple[CheckoutDifference, ...]:
        """Compare the checkout of a session that is in use on this machine. Any other session has no differences."""
        is_in_use = sync_base.turns_here and sync_base.state != SyncState.ARCHIVED
        if not (is_in_use and session_id in self._states_by_session and os.path.isdir(sync_base.folder)):
            return ()
        return self.differences(session_id, sync_base.folder, sync_base.turns_there)

    def has_last_turn(self, session_id: str, turns: int) -> bool:
        """Tell whether there is a state of the checkout in which the session's turn number `turns` ran."""
        states = self._states_by_session.get(session_id, {}).values()
        return any(state.sessions[session_id] >= turns for state in states)

    def last_turn_here(self, session_id: str) -> int:
        """Return the number of the session's last turn that ran in one of this machine's checkouts."""
        states = self._states_by_session.get(session_id, {}).values()
        return max((state.sessions[session_id] for state in states if self._is_own(state)), default=0)

    def other_machines_states(self, session_id: str) -> dict[str, CheckoutState]:
        return {key: state for key, state in self._current_states(session_id).items() if not self._is_own(state)}

    def differences(self, session_id: str, folder: str, turns: int) -> tuple[CheckoutDifference, ...]:
        """Compare the checkout that has `folder`. Of a checkout with only earlier turns, only left work counts."""
        newest_key = next(iter(self._current_states(session_id)), "")
        differences = []
        for key, state in self.other_machines_states(session_id).items():
            is_last = key == newest_key and state.sessions[session_id] > 0 and self.has_last_turn(session_id, turns)
            with self._lock:
                difference = self._difference(key, state, checkout_root(folder) or folder, is_last=is_last)
            if not state.sessions[session_id]:
                # The session only edited files there, so its own checkout is not to be changed to match.
                difference = replace(
                    difference, is_side_work=True, is_carried=False, branch_here=None, is_in_another_worktree=False
                )
            if difference.lacks_work or (is_last and (difference.differs or difference.staying or difference.stashed)):
                differences.append(difference)
        return tuple(differences)

    def remember_what_is_settled(self) -> None:
        """Save which states' work was found here in full, so that later edits here do not bring a difference back."""
        for root in self._newly_settled:
            history = load_history(self._machine, root)
            history.settled |= self.checkout(root).history.settled
            save_history(self._machine, history)

    def _current_states(self, session_id: str) -> dict[str, CheckoutState]:
        """Return the session's states, those of its last turns first, without any that a newer one came from.

        What this machine's own states came from is left to the checkout's history, which also knows of an undo.
        """
        states = self._states_by_session.get(session_id, {})
        current: dict[str, CheckoutState] = {}
        for key in sorted(states, key=lambda key: (states[key].sessions[session_id], states[key].id[1]), reverse=True):
            state = states[key]
            # Of two machines with the very same state, the one that carries it counts.
            rivals = [
                other
                for other_key, other in states.items()
                if not self._is_own(other)
                and (other.id != state.id or (other_key in current and (other.carried or not state.carried)))
            ]
            if not any(is_among(state.id, other.ancestors) for other in rivals):
                current[key] = state
        return current

    def _is_own(self, state: CheckoutState) -> bool:
        """Tell whether the state is from this machine. The work of a clone that is gone counts as another's."""
        if state.checkout not in self._is_gone:
            self._is_gone[state.checkout] = bool(history_if_gone(self._machine, state))
        return state.machine == self._machine.id and not (state.carried and self._is_gone[state.checkout])

    def _difference(self, key: str, state: CheckoutState, root: str, *, is_last: bool) -> CheckoutDifference:
        if (key, root, is_last) not in self._known:
            difference = CheckoutDifference(key, state.id, state.host, root, state.branch, state.remote)
            try:
                difference = self._compare(state, difference, is_last=is_last)
            except GitError as error:
                difference = replace(difference, unknown_because=error.cause)
            self._known[key, root, is_last] = difference
        return self._known[key, root, is_last]

    def _compare(self, state: CheckoutState, difference: CheckoutDifference, *, is_last: bool) -> CheckoutDifference:
        if not checkout_root(difference.folder):
            raise GitError(difference.folder, tr("the folder here is not a git checkout"))
        own = self.checkout(difference.folder)
        here = own if own.history.is_half_done else self._worktree_for(state, own)
        difference = replace(difference, folder=here.root, is_in_another_worktree=here is not own)
        if here.history.is_half_done:
            return replace(difference, is_half_done=True, is_carried=True)
        has_commit = here.git.contains(here.status.head, state.head)
        has_seen = here.history.has_seen(state, [here.status.branch, state.shared_branch])
        branch = here.status.branch if self._shared_branch(here) == state.shared_branch else state.shared_branch
        is_discarded = has_seen and is_last and here.has_discarded(state, branch)
        if is_discarded or not has_seen:
            difference = _with_lacking_work(difference, state, here, has_commit=has_commit)
            if state.has_unfinished_work and not difference.can_be_put_right:
                here.history.settled[state.id[0]] = state.id[1]
                self._newly_settled.add(here.root)
        is_merged = has_commit and here.status.head != state.head and not difference.lacks_work
        is_finished = is_merged or (has_seen and not here.status.tip_of(state.shared_branch))
        is_on_the_branch = here is own and self._shared_branch(own) == state.shared_branch
        if state.branch and not is_on_the_branch and (here is not own or not is_finished):
            difference = replace(difference, branch_here=own.status.branch)
        stays = _stays_to_name(state, here.root)
        is_from_earlier_clone = state.machine == self._machine.id
        return replace(
            difference,
            is_carried=bool(state.carried) and difference.can_be_put_right,
            is_declined=is_discarded or is_from_earlier_clone or here.history.undone == state.id,
            is_from_earlier_clone=is_from_earlier_clone,
            staying=state.staying - len(state.stays) + len(stays),
            stays=dict(list(stays.items())[:_MAX_NAMED]),
            stranded=state.stranded,
            stashed=state.stashed,
        )

    def _worktree_for(self, state: CheckoutState, own: LocalCheckout) -> LocalCheckout:
        """Return the worktree here that is on the state's branch, or else the session's own checkout."""
        worktrees = self._worktrees_of(own.root) if state.branch else []
        is_own_on_it = self._shared_branch(own) == state.shared_branch
        for worktree in worktrees:
            other = self.checkout(worktree.folder)
            stands_in = other.history.stands_for.get(worktree.branch) == state.shared_branch
            if stands_in and (other.history.is_half_done or not is_own_on_it):
                return other
        if is_own_on_it:
            return own
        on_branch = (worktree.folder for worktree in worktrees if worktree.branch == state.shared_branch)
        return self.checkout(next(on_branch, own.root))

    @staticmethod
    def _shared_branch(checkout: LocalCheckout) -> str:
        branch = checkout.status.branch
        return checkout.history.stands_for.get(branch, branch)


def _with_lacking_work(
    difference: CheckoutDifference, state: CheckoutState, here: LocalCheckout, *, has_commit: bool
) -> CheckoutDifference:
    """Add the commits and the changed files that the checkout here lacks, of a state that it has never had."""
    if not has_commit:
        unpushed = 0 if here.git.has_commit(state.head) else state.unpushed
        difference = replace(difference, commit=state.head, unpushed=unpushed, replaces_pushed=state.replaces_pushed)
    source = here.history.of_branch(here.status.branch).source_of(state)
    has_source_files = bool(source and source.versions)
    if not (state.changed or state.not_carried or has_source_files) or here.contents.digest == state.digest:
        return difference
    lacking = state.changes.keys() - here.contents.versions
    if lacking:
        lacking -= committed_versions(here.git, here.status.head, since=state.head)
    # If all the listed files were copied by hand, so were the others, as far as anybody can tell.
    was_copied = state.changes and not lacking and not state.carried
    names = sorted(filter(None, (state.changes[version] for version in lacking)))
    return replace(
        difference,
        changed=0 if was_copied else len(lacking) + state.changed - len(state.changes),
        changed_names=tuple(names[:_MAX_NAMED]),
        is_newer=bool(source and source.versions and source.digest == here.contents.digest),
        not_carried=state.not_carried,
    )


def _stays_to_name(state: CheckoutState, root: str) -> dict[str, StaysBecause]:
    """Return the files that stay on the other machine, apart from ignored ones of which this checkout has its own."""
    return {
        path: reason
        for path, reason in state.stays.items()
        if reason != StaysBecause.IGNORED
        or not (is_inside_checkout(os.fsencode(path)) and file_status(root, os.fsencode(path)))
    }
