"""Defines what machines tell each other about a project's checkout. `docs/design/carrying.md` has the reasons."""

from enum import StrEnum, auto
from typing import Annotated, Literal

from msgspec import Meta, Struct

from session_sync.i18n.messages import Text
from session_sync.model.work import Milliseconds

MAX_FILES_LISTED = 200
_KEPT_FOR_MS = 30 * 24 * 3600 * 1000

# These values come from other machines, and become arguments of git or names of files.
ObjectName = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})?\Z")]
RefName = Annotated[str, Meta(pattern=r"\A([^-\x00-\x20][^\x00-\x20]{0,999})?\Z")]
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
StateId = tuple[str, Milliseconds]
"""The key of the checkout and branch on which a state first arose, and the time at which it did."""


class StaysBecause(StrEnum):
    """This says why a file is not carried."""

    CREDENTIALS = auto()
    TOO_LARGE = auto()
    LFS = auto()
    SUBMODULE = auto()
    UNREADABLE = auto()
    IGNORED = auto()


class NotCarriedBecause(StrEnum):
    """This says why none of a checkout's files are carried, although the user has asked for that."""

    TOO_MANY_FILES = auto()
    TOO_LARGE = auto()
    OPERATION = auto()
    """A merge, a rebase or a similar operation is under way."""
    REFUSED = auto()
    """The git server has refused them."""
    GIT_FAILED = auto()


class Pack(Struct, frozen=True, array_like=True):
    """A pack is a run of git objects in the repository. It has neither the header nor the checksum of a pack file."""

    name: Hash
    objects: Count
    size: Count


class Checkpoint(Struct, frozen=True):
    """A checkpoint is two commits that hold a checkout's index and its working files, as `git stash` makes them."""

    staged: ObjectName
    working: ObjectName


class CarriedFiles(Struct, frozen=True):
    """Carried files are a checkpoint, and the packs that lead to it from commits on the project's own remotes."""

    checkpoint: Checkpoint
    bases: tuple[ObjectName, ...]
    packs: tuple[Pack, ...]


class CheckoutState(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A checkout state describes one branch of one machine's checkout, as that machine last saw it."""

    version: Literal[1]
    machine: str
    host: str
    checkout: Hash
    branch: RefName
    """The branch's name, or empty if HEAD is detached."""
    head: ObjectName
    id: StateId
    ancestors: dict[str, Milliseconds]
    """The newest state of each checkout and branch that this one came from. The state's own id is among them."""
    sessions: dict[str, Count]
    """For each session, the number of its last turn here. It is 0 if the session only edited files here."""
    last_turn: Milliseconds
    stands_for: RefName = ""
    """The branch whose work this one holds, if `continue` had to give it another name."""
    digest: str = ""
    """A hash of the commit, the index and the working files together."""
    remote: RefName = ""
    """The name of the git remote to push to, or empty if the checkout has none."""
    is_topic: bool = False
    """Whether the branch is not the project's default one, and so is likely to be merged and deleted."""
    unpushed: Count = 0
    replaces_pushed: bool = False
    """Whether the unpushed commits take the place of pushed ones, as after an amend."""
    changed: Count = 0
    changes: dict[str, str] = {}
    """Maps a hash of each changed file's path and content to its path, which is empty if it may not be told."""
    staying: Count = 0
    stays: dict[str, StaysBecause] = {}
    """The first of the `staying` files and folders, which would not be carried."""
    stranded: Count = 0
    """The number of tracked files and submodules that have changed, and are among those that stay."""
    stashed: Count = 0
    """The number of files in the stashes that were made on this commit."""
    carried: CarriedFiles | None = None
    not_carried: NotCarriedBecause | None = None

    @property
    def has_unfinished_work(self) -> bool:
        return bool(self.unpushed or self.changed or self.not_carried)

    @property
    def shared_branch(self) -> str:
        """Return the name that the branch has on the other machines."""
        return self.stands_for or self.branch

    def is_expired(self, now: int) -> bool:
        """Tell whether the state is too old to matter. Carried work never is, because it may be the only copy."""
        return self.is_old(now) and not (self.carried and self.has_unfinished_work)

    def is_old(self, now: int) -> bool:
        return is_old(self.last_turn, now)


def is_old(time: int, now: int) -> bool:
    return now - time > _KEPT_FOR_MS


def is_among(state_id: StateId, ancestors: dict[str, int]) -> bool:
    """Tell whether a state with these ancestors came from the state with this id, or is that state."""
    key, time = state_id
    return ancestors.get(key, -1) >= time


class CheckoutDifference(Struct, frozen=True, omit_defaults=True):
    """A checkout difference says what another machine's checkout has, and the session's checkout here lacks."""

    key: str
    """The key of the other machine's state."""
    state: StateId
    host: str
    folder: str
    """The root of the checkout here that was compared."""
    branch: str = ""
    remote: str = ""
    """The git remote that the other machine would push `branch` to."""
    branch_here: str | None = None
    """The session's branch here, if it should be on `branch`. It is empty for a detached HEAD."""
    is_in_another_worktree: bool = False
    """Whether `folder` is not the session's checkout, but the worktree here that is on `branch`."""
    is_side_work: bool = False
    """Whether the session only edited files in that checkout, and ran in another worktree."""
    commit: str = ""
    """The other machine's commit, if the checkout here does not contain it."""
    unpushed: int = 0
    replaces_pushed: bool = False
    changed: int = 0
    changed_names: tuple[str, ...] = ()
    is_newer: bool = False
    """Whether the files here were taken to the other machine, and have changed there since."""
    is_carried: bool = False
    """Whether `continue` can put the difference right."""
    not_carried: NotCarriedBecause | None = None
    staying: int = 0
    stays: dict[str, StaysBecause] = {}
    stranded: int = 0
    stashed: int = 0
    is_declined: bool = False
    """Whether the user has had this very state here, and has got rid of it. It is not brought again unasked."""
    is_from_earlier_clone: bool = False
    """Whether the state is this machine's own, from a clone that is gone."""
    is_half_done: bool = False
    """Whether `continue` was cut off while it was changing the files here."""
    unknown_because: Text = ""

    @property
    def lacks_work(self) -> bool:
        """Tell whether unfinished work is, or may be, on the other machine and not here."""
        is_unclear = self.is_half_done or self.unknown_because or self.not_carried
        return bool(self.unpushed or self.changed or self.is_newer or is_unclear)

    @property
    def can_be_put_right(self) -> bool:
        """Tell whether the difference is one that git or `continue` can remove."""
        return self.lacks_work or bool(self.commit) or self.branch_here is not None

    @property
    def differs(self) -> bool:
        """Tell whether there is more to say than which untracked files and stashes stay on the other machine."""
        return self.can_be_put_right or bool(self.stranded)


class Brought(Struct, frozen=True):
    """This says that `continue` has brought another machine's files into a session's checkout."""

    host: str
    files: int
    turns: int
    """The number of turns that the session had then."""
    at: Milliseconds
