"""One branch of a remote, read and written without a work tree, an index or a git executable."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from session_sync.errors.exceptions import CorruptError, UserError
from session_sync.git.address import Address
from session_sync.git.objects import COMMIT, TREE, ObjectID, object_id
from session_sync.git.remote_errors import OfflineError, PushRejectedError, StaleBranchError
from session_sync.system.progress import Progress, silently

if TYPE_CHECKING:
    from dulwich.objects import Commit

T = TypeVar("T")
Bases = dict[ObjectID, ObjectID | None]
"""New objects, each with the version that it replaces on the remote."""

AUTHOR = b"dsh-session-sync <dsh-session-sync@localhost>"
_BACKOFF_SECONDS = (0.5, 1.0)
_RACES = 30


class RemoteOptions(Struct, frozen=True):
    """How to talk to a remote."""

    timeout: float = 60
    token: Callable[[], str | None] = lambda: None
    token_help: str = ""
    """Where the user can put a token."""
    progress: Progress = silently
    most_bytes: int | None = None
    """Where strangers can push: the most that one fetch may bring."""
    is_in_the_way: Callable[[], bool] = lambda: False
    """Tells whether another run waits for this one. It is asked again and again while the server is silent."""


class PruneLeftovers(Struct, frozen=True):
    """What is known to be still there of the commits that were dropped."""

    is_kept_by_others: bool = False
    damage: UserError | None = None
    """Why a file that may have some of it could not be rewritten."""


class Branch(ABC):
    def __init__(self, address: Address, name: str, folder: Path, access: RemoteOptions) -> None:
        self.address = address
        self.name = name
        self._folder = folder
        self._access = access
        self.progress = access.progress
        self._staged: Bases = {}

    @property
    def is_on_a_server(self) -> bool:
        return self.address.scheme != "path"

    def __enter__(self) -> "Branch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def tips(self) -> dict[str, ObjectID]:
        """The tip of every branch of the remote, in one connection."""

    @abstractmethod
    def fetch(self, on_news: Callable[[], None] | None = None) -> ObjectID | None:
        """The current tip, with all its files made readable. None if there is no such branch.

        `on_news` is called if the fetch has to wait for a new tip's files, which is time to spare.
        """

    def branches(self) -> Iterable[str]:
        """The names of the remote's branches. A server has sent them with its last answer."""
        return self.tips()

    def fetch_before_push(self) -> ObjectID | None:
        """Like `fetch`, for a caller that will probably push next."""
        return self.fetch()

    @abstractmethod
    def known_tip(self) -> ObjectID | None:
        """The newest tip that can be read without a connection."""

    @abstractmethod
    def check_write_access(self) -> None: ...

    @abstractmethod
    def expect_push(self) -> None:
        """Begins, in the background, what a push would have to wait for."""

    @abstractmethod
    def is_public(self) -> bool:
        """Whether we can tell that it takes no login to read it."""

    @abstractmethod
    def delete(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def read(self, identity: ObjectID, kind: int, limit: int | None = None) -> bytes:
        try:
            found_kind, data = self.load(identity, limit)
            if object_id(found_kind, data) != identity:
                raise KeyError(identity)
        except KeyError:
            self._recover_from_loss()
            raise CorruptError(f"git object {identity[:12].decode()} is missing or corrupt") from None
        if found_kind != kind:
            raise CorruptError(f"git object {identity[:12].decode()} is of the wrong kind")
        return data

    def stage(self, kind: int, data: bytes, base: ObjectID | None = None) -> ObjectID:
        """Hold an object for the next push. `base` is the version that it replaces on the remote."""
        identity = object_id(kind, data)
        if identity != base:
            self._store(identity, kind, data)
            self._staged[identity] = None if base in self._staged else base
        return identity

    def is_staged(self, identity: ObjectID) -> bool:
        return identity in self._staged

    def commit(self, identity: ObjectID) -> "Commit":
        return parse_commit(self.read(identity, COMMIT))

    def stage_commit(self, tree: ObjectID, parent: ObjectID | None) -> ObjectID:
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
        """Move the branch if it still stands at `expected`; otherwise raise `StaleBranchError`."""
        self._push(expected, new, {each: self._staged[each] for each in objects}, drops_history=drops_history)
        for each in objects:
            self._staged.pop(each, None)

    def push_nothing(self, tip: ObjectID | None) -> ObjectID:
        """A commit that changes no file. Only a real push meets a server's hooks and branch rules."""
        tree = self.commit(tip).tree if tip else self.stage(TREE, b"")
        commit = self.stage_commit(tree, tip)
        self.push(tip, commit, [commit] if tip else [commit, tree])
        return commit

    def truncate(self, tip: ObjectID, keep: int) -> ObjectID:
        """Cut the history to its newest commits, under a lease. Returns the tip, which is new if any were dropped."""
        commits = self._newest_commits(tip, keep)
        if commits[-1].parents or any(len(commit.parents) > 1 for commit in commits):
            rewritten: list[ObjectID] = []
            for commit in reversed(commits):
                commit.parents = rewritten[-1:]
                commit.gpgsig = None
                rewritten.append(self.stage(COMMIT, commit.as_raw_string()))
            self.push(tip, rewritten[-1], rewritten, drops_history=True)
            return rewritten[-1]
        return tip

    @abstractmethod
    def load(self, identity: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        """An object's kind and content. Raises KeyError if it is not here."""

    @abstractmethod
    def _store(self, identity: ObjectID, kind: int, data: bytes) -> None: ...

    @abstractmethod
    def _recover_from_loss(self) -> None:
        """Raise `StaleBranchError` if another fetch could bring back an object that is missing."""

    @abstractmethod
    def _push(self, expected: ObjectID | None, new: ObjectID, objects: Bases, *, drops_history: bool) -> None: ...

    @abstractmethod
    def _newest_commits(self, tip: ObjectID, count: int) -> list["Commit"]: ...

    @abstractmethod
    def free_what_was_dropped(self) -> PruneLeftovers: ...


def parse_commit(data: bytes) -> "Commit":
    from dulwich.errors import ObjectFormatException
    from dulwich.objects import Commit

    try:
        commit = Commit.from_string(data)
        commit.check()
    except (ObjectFormatException, ValueError, AssertionError) as error:
        raise CorruptError("a commit is not well formed") from error
    return commit


def first_parent_history(tip: ObjectID, count: int, read: Callable[[ObjectID], "Commit"]) -> Iterator["Commit"]:
    for _ in range(count):
        yield (commit := read(tip))
        if not commit.parents:
            return
        tip = commit.parents[0]


def retry_races(branch: Branch, attempt: Callable[[int], T]) -> T:
    """Calls `attempt` with a count from 0 until the branch holds still for it."""
    for number in range(_RACES):
        try:
            return attempt(number)
        except StaleBranchError as stale:
            cause = str(stale) or "others kept pushing first"
            time.sleep(min(0.01 * 2**number, 1) * os.urandom(1)[0] / 255)
    raise PushRejectedError(branch.address.place, cause)


def with_retries(attempt: Callable[[], T]) -> T:
    for pause in _BACKOFF_SECONDS:
        try:
            return attempt()
        except OfflineError:
            time.sleep(pause)
    return attempt()
