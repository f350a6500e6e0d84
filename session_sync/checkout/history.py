"""Remembers which states a checkout on this machine has had, and the last change that `continue` made to it."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import Literal

from msgspec import Struct

from session_sync.checkout.status import Status
from session_sync.checkout.versions import Contents
from session_sync.errors.codes import Code
from session_sync.git.project import git_dirs
from session_sync.git.worktrees import is_linked_worktree
from session_sync.i18n.messages import tr
from session_sync.local.saved import SavedFile
from session_sync.machine.machine import Machine
from session_sync.model.checkout import CheckoutState, Checkpoint, StateId, is_among
from session_sync.system import clock

_STATES_KEPT = 8
_MAX_ANCESTORS = 32


class KnownState(Struct, frozen=True):
    """A known state is one that the checkout has had. Other machines' states may have come from it."""

    id: StateId
    digest: str
    head: str
    versions: frozenset[str]
    paths: frozenset[bytes]
    """The files that had uncommitted changes."""


class BranchHistory(Struct, frozen=True):
    """This is where the state of one branch of the checkout came from."""

    ancestors: dict[str, int] = {}
    states: tuple[KnownState, ...] = ()
    """The last few states, of which the newest comes last."""

    def source_of(self, state: CheckoutState) -> KnownState | None:
        """Return the newest of this branch's states that another machine's state came from.

        Older ones do not count, because their files may have been put aside before the other machine took anything.
        """
        return next((known for known in reversed(self.states) if is_among(known.id, state.ancestors)), None)

    def also_from(self, other: "BranchHistory") -> "BranchHistory":
        """Return this history, after the branch has got the newest files of another branch."""
        return BranchHistory(_merged(self.ancestors, other.ancestors), (*self.states, other.states[-1]))

    def followed_by(self, state_id: StateId, ancestors: dict[str, int], contents: Contents) -> "BranchHistory":
        merged = _merged(self.ancestors, ancestors)
        newest = sorted(merged, key=lambda key: (key == state_id[0], merged[key]))[-_MAX_ANCESTORS:]
        known = KnownState(state_id, contents.digest, contents.head, contents.versions, frozenset(contents.paths))
        return BranchHistory({key: merged[key] for key in newest}, (*self.states, known)[-_STATES_KEPT:])


class Position(Struct, frozen=True):
    """A position is all that `continue` sets in a checkout."""

    branch: str
    head: str
    checkpoint: Checkpoint


class Phase(StrEnum):
    APPLYING = auto()
    DONE = auto()
    UNDOING = auto()


class Replacement(Struct):
    """A replacement is one run of `continue` that changed the checkout, with all that is needed to undo it."""

    phase: Phase
    session: str
    turn: int
    """The number of the session's last turn in the state that was taken."""
    host: str
    taken: StateId
    before: Position
    after: Position
    old_tip: str
    """The commit that the branch of `after` was on, or empty if `continue` made the branch."""
    history_before: BranchHistory
    history_after: BranchHistory
    session_was_in: str = ""
    """The session's earlier folder, if `continue` moved the session to this checkout."""

    def is_overtaken(self, status: Status) -> bool:
        """Tell whether the user has switched branches or made commits since the replacement began."""
        branches = (self.before.branch, self.after.branch)
        known_tips = ("", self.before.head, self.after.head, self.old_tip)
        tips = [status.head, *map(status.tip_of, branches)]
        return status.branch not in branches or any(tip not in known_tips for tip in tips)


class CheckoutHistory(Struct):
    """This is the content of a checkout's file in session-sync's state folder."""

    root: str
    version: Literal[1] = 1
    worktree_record: str = ""
    """The folder in which git records the checkout, if it is a linked worktree."""
    branch: str = ""
    """The branch that the checkout was last seen on."""
    branches: dict[str, BranchHistory] = {}
    stands_for: dict[str, str] = {}
    """For each branch that `continue` had to give another name, the name that it has on the other machines."""
    successors: dict[str, str] = {}
    """For each branch whose uncommitted work went along to another branch, or that is gone, that other branch."""
    settled: dict[str, int] = {}
    """Other machines' states whose work was here in full, though `continue` did not bring it or its branch is gone."""
    not_ignored: frozenset[bytes] = frozenset()
    """The untracked files that `continue` has brought, and that only this checkout ignores. They are carried on."""
    undone: StateId | None = None
    """The state that the user has last undone. The companion does not take it again by itself."""
    replacement: Replacement | None = None
    was_made_by_continue: bool = False
    was_carrying_offered: bool = False

    @property
    def is_half_done(self) -> bool:
        return bool(self.replacement and self.replacement.phase != Phase.DONE)

    @property
    def is_removed_worktree(self) -> bool:
        """Tell whether the checkout was a linked worktree that the user has removed from a project that remains."""
        record = Path(self.worktree_record)
        return bool(self.worktree_record) and not record.exists() and record.parent.parent.exists()

    def of_branch(self, branch: str) -> BranchHistory:
        return self.branches.get(branch, BranchHistory())

    def has_seen(self, state: CheckoutState, branches: Iterable[str]) -> bool:
        """Tell whether one of these branches has had the state's work, whatever has become of that work since."""
        known = [self.settled, *(self.of_branch(branch).ancestors for branch in branches)]
        return any(is_among(state.id, ancestors) for ancestors in known)

    def note_state(self, key: str, branch: str, contents: Contents) -> BranchHistory:
        """Note what the branch holds now, as a new state under `key` unless nothing has changed."""
        history = self.of_branch(branch)
        if not (history.states and history.states[-1].digest == contents.digest):
            time = max(clock.now_ms(), history.ancestors.get(key, 0) + 1)
            history = self.branches[branch] = history.followed_by((key, time), {key: time}, contents)
        return history


def checkout_id(machine: Machine, root: str) -> str:
    """Return the id of the checkout at `root`. A new clone in the same place has another id."""
    made_at = 0
    with suppress(OSError):
        own, shared = git_dirs(Path(root))
        # git writes these files when it makes a clone or a worktree, and never again.
        made_at = (own / ("description" if own == shared else "commondir")).stat().st_mtime_ns
    return _short_hash(machine.id, root, str(made_at))


def state_key(checkout: str, branch: str) -> str:
    """Return the name under which the repository has the state of this branch of the checkout with this id."""
    return _short_hash(checkout, branch)


def history_file(machine: Machine, checkout: str) -> SavedFile[CheckoutHistory]:
    remedy = tr("Delete the file. No file of the project is affected, but the last `continue` cannot be undone then.")
    return SavedFile(machine.folders.checkouts / f"{checkout}.json", CheckoutHistory, Code.STATE_UNREADABLE, remedy)


def load_history(machine: Machine, root: str) -> CheckoutHistory:
    if history := history_file(machine, checkout_id(machine, root)).load():
        return history
    record = str(git_dirs(Path(root))[0].resolve()) if is_linked_worktree(root) else ""
    return CheckoutHistory(root, worktree_record=record)


def history_if_gone(machine: Machine, state: CheckoutState) -> CheckoutHistory | None:
    """Return the history of a state's checkout if that was on this machine, and has been deleted or cloned anew."""
    history = history_file(machine, state.checkout).load() if state.machine == machine.id else None
    return history if history and checkout_id(machine, history.root) != state.checkout else None


def move_history(machine: Machine, states: Iterable[CheckoutState], old_root: str, new_root: str) -> None:
    """Let the checkout at `new_root` go on from the history that it had before its folder was renamed."""
    for state in sorted(states, key=lambda state: state.last_turn):
        if (history := history_if_gone(machine, state)) and history.root == old_root:
            history.root, history.replacement = new_root, None
            save_history(machine, history)
            history_file(machine, state.checkout).path.unlink()


def save_history(machine: Machine, history: CheckoutHistory) -> None:
    history_file(machine, checkout_id(machine, history.root)).save(history)


def objects_folder(machine: Machine, root: str) -> Path:
    return machine.folders.checkout_cache / checkout_id(machine, root)


def _merged(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return {key: max(time, first.get(key, 0)) for key, time in (first | second).items()}


def _short_hash(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]
