"""Describes one of this machine's checkouts for the other machines, and packs its files if it is carried."""

import os
from functools import cache, cached_property, partial

from msgspec import Struct
from msgspec.structs import replace

from session_sync.checkout import limits
from session_sync.checkout.git import Git, shown
from session_sync.checkout.history import checkout_id, load_history, objects_folder, save_history, state_key
from session_sync.checkout.objects import PrivateObjects, hash_contents
from session_sync.checkout.packing import pack_checkpoint
from session_sync.checkout.status import Status
from session_sync.checkout.versions import Contents, contents_of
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
    edited: set[str] = set()
    """The files that the conversations name, relative to the checkout's root."""


class Terms(Struct, frozen=True):
    """The terms say how much of a checkout may leave this machine."""

    tells_names: bool
    carries: bool
    is_refused: bool = False
    """Whether the git server has recently refused the carried files."""


class Describer:
    """A describer brings the states of one checkout up to date, in the draft of the next commit."""

    def __init__(
        self, machine: Machine, git: Git, status: Status, terms: Terms, states: dict[str, CheckoutState]
    ) -> None:
        """`states` are all machines' states, as the repository has them."""
        self._machine = machine
        self._git = git
        self._status = status
        self._terms = terms
        self._states = states
        self.checkout = checkout_id(machine, git.root)
        self._unpushed = cache(partial(limits.unpushed_commits, git))
        self.history = load_history(machine, git.root)

    def run(self, activity: Activity, draft: CheckoutDraft) -> None:
        # Half of the files are another machine's then, and that is no state that anybody should take.
        if self.history.is_half_done:
            return
        # A rebase detaches HEAD, but the work still belongs to its branch.
        branch = self.history.branch if self._status.is_in_operation else self._status.branch
        self._inherit_history(branch)
        current_key = state_key(self.checkout, branch)
        states: dict[str, CheckoutState | None] = {
            key: self._of_other_branch(key, state, activity, draft)
            for key, state in self._states.items()
            if state.checkout == self.checkout and key != current_key
        }
        if activity.turns or current_key in self._states:
            states[current_key] = self._of_current_branch(current_key, branch, activity, draft)
        self.history.branch = branch
        self.history.branches = {
            name: history
            for name, history in self.history.branches.items()
            if name == branch or self._status.tip_of(name)
        }
        # Other machines may refer to a state as soon as it is pushed, so it is noted here first.
        save_history(self._machine, self.history)
        draft.states |= {key: state for key, state in states.items() if state != self._states.get(key)}

    def _inherit_history(self, branch: str) -> None:
        """Let a new branch go on from the history of the branch that it was started from."""
        previous = self.history.of_branch(self.history.branch)
        is_new = branch not in self.history.branches
        if is_new and previous.states and self._git.contains(self._status.head, previous.states[-1].head):
            self.history.branches[branch] = previous

    def _of_current_branch(self, key: str, branch: str, activity: Activity, draft: CheckoutDraft) -> CheckoutState:
        old = self._states.get(key)
        survey = limits.survey(self._git, self._status)
        checkpoint, not_carried = None, self._reason_not_to_carry(self._status.head, survey)
        if self._terms.carries and not not_carried:
            checkpoint = self._objects.make_checkpoint(survey)
            contents = contents_of(self._objects.git, self._status.head, checkpoint)
        else:
            contents = hash_contents(self._git, survey)
        state = self._new_state(key, branch, contents)
        sessions = {name: turn for name, turn in (old.sessions if old else {}).items() if name not in activity.turns}
        named = activity.edited | set(old.changes.values() if old else ())
        state = replace(
            state,
            sessions=dict([*sessions.items(), *activity.turns.items()][-_MAX_SESSIONS:]),
            last_turn=old.last_turn if old and not activity.turns else clock.now_ms(),
            changed=len(survey.paths if survey.obstacle else contents.paths),
            changes=self._listed_changes(contents, named),
            carried=self._pack(state, checkpoint, draft) if checkpoint else None,
            not_carried=not_carried,
        )
        return self._with_files_that_stay(state, survey.stays)

    def _of_other_branch(
        self, key: str, state: CheckoutState, activity: Activity, draft: CheckoutDraft
    ) -> CheckoutState | None:
        """Return the state of a branch that the checkout has left, or None if the state is no longer needed.

        The state stays as it was last seen until the branch gets a new commit.
        """
        sessions = {session_id: turn for session_id, turn in state.sessions.items() if session_id not in activity.turns}
        tip = self._status.tip_of(state.branch) if state.branch and state.head else state.head
        if not sessions or (state.head and not tip):
            return None
        if tip == state.head:
            unpushed = self._unpushed(tip).count if state.unpushed else 0
            return replace(state, sessions=sessions, unpushed=unpushed)
        new = self._new_state(key, state.branch, Contents(tip))
        new = replace(new, sessions=sessions, last_turn=state.last_turn, not_carried=self._reason_not_to_carry(tip))
        if self._terms.carries and not new.not_carried:
            return replace(new, carried=self._pack(new, Checkpoint(tip, tip), draft))
        return new

    def _new_state(self, key: str, branch: str, contents: Contents) -> CheckoutState:
        history = self.history.note_state(key, branch, contents)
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
            stands_for=self.history.stands_for.get(branch, ""),
            digest=history.states[-1].digest,
            remote=self._status.remote,
            unpushed=self._unpushed(contents.head).count,
        )

    def _listed_changes(self, contents: Contents, named: set[str]) -> dict[str, str]:
        """List the first changed files. A plain repository gets only the names that a conversation has."""
        by_path = {change.path: change for change in (*contents.staged, *contents.working)}
        listed = {}
        for path in sorted(by_path)[:MAX_FILES_LISTED]:
            name = shown(path)
            listed[by_path[path].new_version] = name if self._terms.tells_names or name in named else ""
        return listed

    def _with_files_that_stay(self, state: CheckoutState, stays: dict[bytes, StaysBecause]) -> CheckoutState:
        if state.carried:
            committed = limits.unpushed_lfs_files(self._git, state.head, self._unpushed(state.head))
            stays = dict.fromkeys(committed, StaysBecause.LFS) | stays
        else:
            # Nobody expects ignored files on another machine unless all others arrive there.
            stays = {path: reason for path, reason in stays.items() if reason != StaysBecause.IGNORED}
        return replace(state, staying=len(stays), stays=limits.first_to_name(stays) if self._terms.tells_names else {})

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
