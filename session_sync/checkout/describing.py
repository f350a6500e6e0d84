"""Describes one of this machine's checkouts for the other machines, and packs its files if it is carried."""

import os
from collections import defaultdict
from functools import cache, cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from session_sync.checkout import limits
from session_sync.checkout.branches import branch_at, note_branch, successor_of
from session_sync.checkout.git import shown
from session_sync.checkout.history import (
    Replacement,
    checkout_id,
    objects_folder,
    save_history,
    state_key,
)
from session_sync.checkout.local import LocalCheckout
from session_sync.checkout.objects import PrivateObjects
from session_sync.checkout.packing import pack_checkpoint
from session_sync.checkout.versions import Contents, contents_of, stashed_paths
from session_sync.machine.machine import Machine
from session_sync.model.checkout import (
    MAX_FILES_LISTED,
    CarriedFiles,
    CheckoutState,
    Checkpoint,
    NotCarriedBecause,
    StaysBecause,
    is_among,
)
from session_sync.repo.checkouts import CheckoutDraft
from session_sync.system import clock

_MAX_SESSIONS = 50


class Activity(Struct):
    """This is what the sessions that a sync sends have done in one checkout."""

    turns: dict[str, int] = {}
    """For each session, the number of its last turn here, or 0 if it only edited files here. The newest is last."""
    ended: dict[str, int] = {}
    """For each session whose last turn is over, the time at which it ended."""
    edited: set[str] = set()
    """The files that the conversations name, relative to the checkout's root."""
    lost: list[CheckoutState] = []
    """The checkout's states that the repository has lost. They still say which session worked on which branch."""


class Terms(Struct, frozen=True):
    """The terms say how much of a checkout may leave this machine."""

    tells_names: bool
    carries: bool
    is_refused: bool = False
    """Whether the git server has recently refused the carried files."""


class Describer:
    """A describer brings the states of one checkout up to date, in the draft of the next commit."""

    def __init__(
        self, machine: Machine, checkout: LocalCheckout, terms: Terms, states: dict[str, CheckoutState]
    ) -> None:
        """`states` are all machines' states, as the repository has them."""
        self._machine = machine
        self._local = checkout
        self._git = checkout.git
        self._status = checkout.status
        self._history = checkout.history
        self._terms = terms
        self._states = states
        self.checkout = checkout_id(machine, checkout.root)
        self._unpushed = cache(partial(limits.unpushed_commits, checkout.git))

    def run(self, activity: Activity, draft: CheckoutDraft) -> None:
        history, status = self._history, self._status
        # After a `continue` that was cut off, half of the files are another machine's. Nobody should take that. And a
        # merge that the user has begun by hand is no reason to withdraw the work that was carried before it.
        if history.is_half_done or (status.is_in_operation and not activity.turns and self._has_carried_work):
            return
        # A rebase detaches HEAD, but the work still belongs to its branch.
        current = history.branch if status.is_in_operation else status.branch
        note_branch(self._local, self.checkout, current)
        states: dict[str, CheckoutState | None] = dict.fromkeys(self._own_states)
        earlier_states = [*self._own_states.values(), *activity.lost]
        for branch, sessions in self._sessions_by_branch(current, earlier_states, activity).items():
            key = state_key(self.checkout, branch)
            if branch == current:
                state = self._of_current_branch(key, branch, activity, draft)
            else:
                state = self._of_other_branch(key, branch, draft)
            earlier = [own.last_turn for own in earlier_states if own.sessions.keys() & sessions.keys()]
            has_new_turn = any(activity.turns.get(name) == turn for name, turn in sessions.items())
            last_turn = clock.now_ms() if has_new_turn or not earlier else max(earlier)
            states[key] = replace(state, sessions=dict([*sessions.items()][-_MAX_SESSIONS:]), last_turn=last_turn)
        # Other machines may refer to a state as soon as it is pushed, so it is noted here first.
        save_history(self._machine, history)
        draft.states |= {key: state for key, state in states.items() if state != self._states.get(key)}

    @cached_property
    def _own_states(self) -> dict[str, CheckoutState]:
        return {key: state for key, state in self._states.items() if state.checkout == self.checkout}

    @property
    def _has_carried_work(self) -> bool:
        state = self._states.get(state_key(self.checkout, self._history.branch))
        return bool(self._terms.carries and state and state.carried and state.has_unfinished_work)

    def _sessions_by_branch(
        self, current: str, earlier_states: list[CheckoutState], activity: Activity
    ) -> dict[str, dict[str, int]]:
        """Say which sessions belong to which branch's state, each with the number of its last turn there."""
        by_branch: dict[str, dict[str, int]] = defaultdict(dict)
        for state in sorted(earlier_states, key=lambda state: state.last_turn):
            branch = successor_of(self._history, state.branch)
            for session_id, turn in state.sessions.items():
                if session_id not in activity.turns:
                    if turn or branch == state.branch:
                        by_branch[branch][session_id] = max(turn, by_branch[branch].get(session_id, 0))
                elif branch != current and self._has_commits_left_behind(branch):
                    by_branch[branch][session_id] = 0
        taken = self._history.replacement
        if taken and successor_of(self._history, taken.after.branch) == current and self._has_changed_since(taken):
            is_newest = all(sessions.get(taken.session, 0) <= taken.turn for sessions in by_branch.values())
            if is_newest:
                by_branch[current][taken.session] = taken.turn
        for session_id, turn in activity.turns.items():
            ended = activity.ended.get(session_id)
            by_branch[(ended and branch_at(self._local, ended)) or current][session_id] = turn
        return {
            branch: sessions
            for branch, sessions in by_branch.items()
            if sessions and (branch == current or self._tip_of(branch))
        }

    def _has_commits_left_behind(self, branch: str) -> bool:
        tip = self._status.tip_of(branch)
        return bool(self._unpushed(tip).count) and not self._git.contains(self._status.head, tip)

    def _has_changed_since(self, taken: Replacement) -> bool:
        """Tell whether the user has worked on by hand with the files that `continue` has brought."""
        contents = self._local.contents
        if not taken.history_after.states or contents.digest == taken.history_after.states[-1].digest:
            return False
        return bool(contents.paths) or not self._git.contains(taken.after.head, contents.head)

    def _tip_of(self, branch: str) -> str:
        """Return a branch's commit. For a detached HEAD that the checkout has left, this is the one last seen."""
        state = self._states.get(state_key(self.checkout, branch))
        return state.head if state and not branch else self._status.tip_of(branch)

    def _of_current_branch(self, key: str, branch: str, activity: Activity, draft: CheckoutDraft) -> CheckoutState:
        survey = limits.survey(self._git, self._status)
        checkpoint, not_carried = None, self._reason_not_to_carry(self._status.head, survey)
        if self._terms.carries and not not_carried:
            checkpoint = self._objects.make_checkpoint(survey)
            contents = contents_of(self._objects.git, self._status.head, checkpoint)
        else:
            contents = self._local.contents
        state = self._new_state(key, branch, contents)
        named = activity.edited.union(*(own.changes.values() for own in self._own_states.values()))
        state = replace(
            state,
            changed=len(survey.paths if survey.obstacle else contents.paths),
            changes=self._listed_changes(contents, named),
            stranded=survey.stranded,
            stashed=len(stashed_paths(self._git, self._status, contents.head)),
            carried=self._pack(state, checkpoint, draft) if checkpoint else None,
            not_carried=not_carried,
        )
        return self._with_files_that_stay(state, branch, survey.stays)

    def _of_other_branch(self, key: str, branch: str, draft: CheckoutDraft) -> CheckoutState:
        """Return the state of a branch that the checkout has left.

        If its uncommitted work was only put aside, the state stays as it was last seen until the branch gets a commit.
        """
        old, tip, known = self._states.get(key), self._tip_of(branch), self._history.of_branch(branch).states
        if old and old.head == tip and not (known and known[-1].id != old.id and not known[-1].versions):
            return replace(old, unpushed=self._unpushed(tip).count if old.unpushed else 0)
        state = replace(self._new_state(key, branch, Contents(tip)), not_carried=self._reason_not_to_carry(tip))
        if self._terms.carries and not state.not_carried:
            return replace(state, carried=self._pack(state, Checkpoint(tip, tip), draft))
        return state

    def _new_state(self, key: str, branch: str, contents: Contents) -> CheckoutState:
        history = self._history.note_state(key, branch, contents)
        unpushed = self._unpushed(contents.head)
        return CheckoutState(
            version=1,
            machine=self._machine.id,
            host=self._machine.settings.host,
            checkout=self.checkout,
            branch=shown(os.fsencode(branch)),
            head=contents.head,
            id=history.states[-1].id,
            ancestors=history.ancestors,
            sessions={},
            last_turn=0,
            stands_for=self._history.stands_for.get(branch, ""),
            digest=history.states[-1].digest,
            remote=self._status.remote,
            is_topic=bool(self._status.default_branches) and branch not in self._status.default_branches,
            unpushed=unpushed.count,
            replaces_pushed=limits.replaces_pushed_commits(self._git, self._status, branch, unpushed),
        )

    def _listed_changes(self, contents: Contents, named: set[str]) -> dict[str, str]:
        """List the first changed files. A plain repository gets only the names that a conversation has."""
        by_path = {change.path: change for change in (*contents.staged, *contents.working)}
        listed = {}
        for path in sorted(by_path)[:MAX_FILES_LISTED]:
            name = shown(path)
            listed[by_path[path].new_version] = name if self._terms.tells_names or name in named else ""
        return listed

    def _with_files_that_stay(
        self, state: CheckoutState, branch: str, stays: dict[bytes, StaysBecause]
    ) -> CheckoutState:
        if state.carried:
            unpushed = self._unpushed(state.head)
            lfs_files = limits.unpushed_lfs_files(self._git, state.head, unpushed)
            submodules = limits.unpushed_submodules(self._git, state.head, unpushed)
            stays = (
                dict.fromkeys(lfs_files, StaysBecause.LFS) | dict.fromkeys(submodules, StaysBecause.SUBMODULE) | stays
            )
        else:
            # Nobody expects ignored files on another machine unless all others arrive there.
            stays = {path: reason for path, reason in stays.items() if reason != StaysBecause.IGNORED}
        once_carried = {path for known in self._history.of_branch(branch).states for path in known.paths}
        named = limits.first_to_name(stays, once_carried) if self._terms.tells_names else {}
        return replace(state, staying=len(stays), stays=named)

    def _reason_not_to_carry(self, head: str, survey: limits.Survey | None = None) -> NotCarriedBecause | None:
        """Return why a carried checkout's files cannot leave now. Without `survey`, only its commits are to leave."""
        if not self._terms.carries:
            return None
        if self._terms.is_refused:
            return NotCarriedBecause.REFUSED
        return limits.obstacle_to_carrying(self._git, head, self._unpushed(head), survey)

    def _pack(self, state: CheckoutState, checkpoint: Checkpoint, draft: CheckoutDraft) -> CarriedFiles:
        bases = self._unpushed(state.head).bases
        # The newest state that this one came from is most like it, whichever machine that state is from.
        sources = [other for other in self._states.values() if is_among(other.id, state.ancestors)]
        for source in sorted(sources, key=lambda source: source.id[1], reverse=True):
            if source.carried and source.carried.bases == bases:
                if source.digest == state.digest:
                    return source.carried
                return pack_checkpoint(self._objects, draft, checkpoint, bases, source.carried)
        return pack_checkpoint(self._objects, draft, checkpoint, bases, None)

    @cached_property
    def _objects(self) -> PrivateObjects:
        return PrivateObjects(self._git, objects_folder(self._machine, self._git.root))
