"""This module defines how one branch of a remote is read and written, with no work tree, index or git program."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct

from session_sync.errors.exceptions import CorruptError, UserError
from session_sync.git.address import Address
from session_sync.git.objects import COMMIT, TREE, ObjectID, object_id
from session_sync.git.remote_errors import OfflineError, PushRejectedError, StaleBranchError
from session_sync.i18n.messages import Text, reason_of, tr
from session_sync.system.progress import Progress, silently

if TYPE_CHECKING:
    from dulwich.objects import Commit

T = TypeVar("T")
Bases = dict[ObjectID, ObjectID | None]
"""A map from the id of each new object to the id of the version that it replaces on the remote, or to None."""

AUTHOR = b"dsh-session-sync <dsh-session-sync@localhost>"
_BACKOFF_SECONDS = (0.5, 1.0)
_MAX_RACE_ATTEMPTS = 30


class RemoteOptions(Struct, frozen=True):
    """These options say how to talk to a remote."""

    timeout: float = 60
    token: Callable[[], str | None] = lambda: None
    token_help: Text = ""
    """Advice for error messages, which says where the user can put a token."""
    progress: Progress = silently
    max_bytes: int | None = None
    """The largest size that one fetch may bring, or None for no limit. It is set where strangers can push."""
    is_run_waiting: Callable[[], bool] = lambda: False
    """A function that tells whether another session-sync process waits for the lock that this process holds.

    It is polled while the git server is silent, so that this process can give up early.
    """


class PruneLeftovers(Struct, frozen=True):
    """This result says whether data of dropped commits is known to remain in the remote after pruning."""

    is_kept_by_others: bool = False
    """Whether something else in the repository, such as another ref, keeps some of that data."""
    damage: UserError | None = None
    """The error that says why a pack that may hold some of that data could not be rewritten."""


class Branch(ABC):
    """A `Branch` is used to read from and push to one branch of a git remote, without a local clone.

    To *stage* a new git object is to store it on this machine until a push sends it. The object's *base* is the earlier
    version of the same file or folder, which the remote already has. `FolderBranch` implements this class for a folder,
    and `NetworkBranch` for a git server.
    """

    def __init__(self, address: Address, name: str, cache_folder: Path, options: RemoteOptions) -> None:
        self.address = address
        self.name = name
        self._cache_folder = cache_folder
        self._options = options
        self.progress = options.progress
        self._staged: Bases = {}
        """The id of each object that waits for a push, mapped to the id of its base or to None."""

    @property
    def is_on_a_server(self) -> bool:
        return self.address.scheme != "path"

    def __enter__(self) -> "Branch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def tips(self) -> dict[str, ObjectID]:
        """Map the name of every branch of the remote to the branch's tip, using one connection."""

    @abstractmethod
    def fetch(self, on_new_tip: Callable[[], None] | None = None) -> ObjectID | None:
        """Return the current tip and make all its files readable, or return None if there is no such branch.

        `on_new_tip` is called before the fetch waits for the files of a new tip, so that the caller can use that time.
        """

    def branches(self) -> Iterable[str]:
        """Return the names of the remote's branches.

        `NetworkBranch` overrides this method to reuse the list from the last fetch, which saves a connection.
        """
        return self.tips()

    def fetch_before_push(self) -> ObjectID | None:
        """Fetch as `fetch` does, for a caller that will probably push next.

        `NetworkBranch` overrides this method to use one connection for both steps.
        """
        return self.fetch()

    @abstractmethod
    def known_tip(self) -> ObjectID | None:
        """Return the newest tip that can be read without a connection, or None if there is none."""

    @abstractmethod
    def check_write_access(self) -> None:
        """Raise `UserError` if this user may not push to the remote. The remote is not changed."""

    @abstractmethod
    def expect_push(self) -> None:
        """Start, in the background, the work that a push would otherwise have to wait for."""

    @abstractmethod
    def is_public(self) -> bool:
        """Tell whether the repository is known to be readable without a login."""

    @abstractmethod
    def delete(self) -> None:
        """Delete this branch from the remote."""

    @abstractmethod
    def close(self) -> None:
        """Close the connections and files that this branch has open."""

    def read(self, oid: ObjectID, kind: int, limit: int | None = None) -> bytes:
        """Return the content of a git object, after checking its hash and its kind (commit, tree or blob).

        `limit` is the largest size allowed, in bytes. Raise `CorruptError` if the object is missing or a check fails.
        If fetching again could bring back a missing or corrupt object, raise `StaleBranchError` instead.
        """
        try:
            actual_kind, data = self.load(oid, limit)
            if object_id(actual_kind, data) != oid:
                raise KeyError(oid)
        except KeyError:
            self._raise_if_loss_is_explained()
            raise CorruptError(tr("git object {id} is missing or corrupt", id=oid[:12].decode())) from None
        if actual_kind != kind:
            raise CorruptError(tr("git object {id} is of the wrong kind", id=oid[:12].decode()))
        return data

    def stage(self, kind: int, data: bytes, base: ObjectID | None = None) -> ObjectID:
        """Store a git object for the next push, and return its id.

        `base` is the id of the earlier version of the same file or folder, so that only the difference has to be sent.
        An object that equals its base is not staged, because the remote already has it.
        """
        oid = object_id(kind, data)
        if oid != base:
            self._store_staged(oid, kind, data)
            # A base that is itself only staged is not on the remote yet, so no difference can refer to that base.
            self._staged[oid] = None if base in self._staged else base
        return oid

    def share_with_workers(self) -> list[dict[Any, Any]]:
        """Let worker processes stage objects, and return the tables in which those objects are noted."""
        return [self._staged, self._share_staging()]

    def is_staged(self, oid: ObjectID) -> bool:
        return oid in self._staged

    def commit(self, oid: ObjectID) -> "Commit":
        """Read and parse the commit with this id."""
        return parse_commit(self.read(oid, COMMIT))

    def stage_commit(self, tree: ObjectID, parent: ObjectID | None) -> ObjectID:
        """Stage a commit of `tree` on top of `parent`, with our fixed author and message, and return its id."""
        from dulwich.objects import Commit

        commit = Commit()
        commit.tree = tree
        commit.parents = [parent] if parent else []
        commit.author = commit.committer = AUTHOR
        commit.author_time = commit.commit_time = int(time.time())
        commit.author_timezone = commit.commit_timezone = 0
        commit.message = b"dsh session sync\n"
        return self.stage(COMMIT, commit.as_raw_string())

    def push(
        self, expected: ObjectID | None, new: ObjectID, objects: list[ObjectID], *, drops_history: bool = False
    ) -> None:
        """Send the staged `objects`, and move the branch from `expected` to `new`.

        Raise `StaleBranchError` if the branch is no longer at `expected`. Set `drops_history` if `new` does not descend
        from `expected`, so that the old commits can be pruned.
        """
        self._push(expected, new, {oid: self._staged[oid] for oid in objects}, drops_history=drops_history)
        for oid in objects:
            self._staged.pop(oid, None)

    def push_empty_commit(self, tip: ObjectID | None) -> ObjectID:
        """Push a commit that changes no file, and return its id.

        This tests the server's hooks and branch rules, which apply only to a real push.
        """
        tree = self.commit(tip).tree if tip else self.stage(TREE, b"")
        commit = self.stage_commit(tree, tip)
        new_objects = [commit] if tip else [commit, tree]
        self.push(tip, commit, new_objects)
        return commit

    def truncate(self, tip: ObjectID, keep: int) -> ObjectID:
        """Truncate the git history to its newest `keep` commits, and return the branch's tip afterwards.

        If there is nothing to drop, nothing is pushed and `tip` is returned. Raise `StaleBranchError` if the branch is
        no longer at `tip`.
        """
        commits = self._newest_commits(tip, keep)
        has_older_commits = bool(commits[-1].parents)
        # A merge also needs the rewrite, because its second parent keeps older commits in the git history.
        if has_older_commits or any(len(commit.parents) > 1 for commit in commits):
            # Copy the commits, oldest first, into a chain whose first commit has no parent and which has no merges.
            rewritten: list[ObjectID] = []
            for commit in reversed(commits):
                commit.parents = rewritten[-1:]
                commit.gpgsig = None  # A signature would not match the changed commit.
                rewritten.append(self.stage(COMMIT, commit.as_raw_string()))
            self.push(tip, rewritten[-1], rewritten, drops_history=True)
            return rewritten[-1]
        return tip

    @abstractmethod
    def load(self, oid: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        """Return an object's (kind, content), without checking its hash. Raise KeyError if the object is missing."""

    @abstractmethod
    def _share_staging(self) -> dict[ObjectID, Any]:
        """Let worker processes call `_store_staged`, and return the table that it adds to."""

    @abstractmethod
    def _store_staged(self, oid: ObjectID, kind: int, data: bytes) -> None:
        """Store the content of a staged object on this machine until the object is pushed."""

    @abstractmethod
    def _raise_if_loss_is_explained(self) -> None:
        """Raise a specific error for an object that `read` found missing or corrupt, if a likely cause is known.

        The error is `StaleBranchError` if fetching again could bring the object back. If this method returns, `read`
        raises a general `CorruptError`.
        """

    @abstractmethod
    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None:
        """Send the objects, and move the branch to `new`. Raise `StaleBranchError` if it is no longer at `expected`.

        `drops_history` means that `new` does not descend from `expected`, as after a truncation. `objects` maps the
        id of each object to the id of the earlier version that the object replaces, if there is one.
        """

    @abstractmethod
    def _newest_commits(self, tip: ObjectID, count: int) -> list["Commit"]:
        """Return up to `count` commits, from `tip` back along first parents."""

    @abstractmethod
    def prune_dropped(self) -> PruneLeftovers:
        """Delete the objects that truncating the history left unused, and report any that had to stay."""


def parse_commit(data: bytes) -> "Commit":
    """Parse the content of a git commit object. Raise `CorruptError` if it is not well formed."""
    from dulwich.errors import ObjectFormatException
    from dulwich.objects import Commit

    try:
        commit = Commit.from_string(data)
        commit.check()
    except (ObjectFormatException, ValueError, AssertionError) as error:
        raise CorruptError(tr("a commit is not well formed")) from error
    return commit


def first_parent_history(tip: ObjectID, count: int, read_commit: Callable[[ObjectID], "Commit"]) -> Iterator["Commit"]:
    """Yield up to `count` commits, from `tip` back along first parents."""
    for _ in range(count):
        commit = read_commit(tip)
        yield commit
        if not commit.parents:
            return
        tip = commit.parents[0]


def retry_races(branch: Branch, attempt: Callable[[int], T]) -> T:
    """Call `attempt`, which fetches and pushes, until no other machine pushes first. Return its result.

    `attempt` is given its number, from 0, and raises `StaleBranchError` when another push came first. The pauses
    between attempts grow, and are random so that two machines do not collide again. Raise `PushRejectedError` if every
    attempt fails in this way.
    """
    for attempt_number in range(_MAX_RACE_ATTEMPTS):
        try:
            return attempt(attempt_number)
        except StaleBranchError as stale:
            cause = reason_of(stale) or tr("other machines kept pushing first")
            time.sleep(min(0.01 * 2**attempt_number, 1) * os.urandom(1)[0] / 255)
    raise PushRejectedError(branch.address.display_name, cause)


def with_retries(attempt: Callable[[], T]) -> T:
    """Return the result of `attempt`, trying again after a short pause, up to twice, if it raises `OfflineError`."""
    for pause in _BACKOFF_SECONDS:
        try:
            return attempt()
        except OfflineError:
            time.sleep(pause)
    return attempt()
