"""Defines how a repository's files are stored in git. The code above a store sees only paths and plain bytes."""

from typing import Any, Protocol

from session_sync.git.branch import Branch
from session_sync.git.objects import BLOB, ObjectID, object_id
from session_sync.git.tree import Changes, Tree
from session_sync.repo.seal import Seal


class Store(Protocol):
    """A store holds the repository's files at one commit, with any edits that are not pushed yet.

    A file's id is the one that git would give its plain content. Each kind of store makes its own ids for folders.
    """

    branch: Branch
    seal: Seal | None
    """The seal of an encrypted store, or None for a plain one."""
    key_id: str
    """The id of an encrypted store's key, or empty for a plain one."""

    @property
    def tip(self) -> ObjectID | None: ...

    @property
    def is_edited(self) -> bool: ...

    def names(self, folder: str) -> list[str]:
        """Return the names of the files and folders directly inside `folder`."""

    def ids_in(self, folder: str) -> dict[str, ObjectID]:
        """Map the name of each file and folder directly inside `folder` to its id."""

    def id_of(self, path: str) -> ObjectID | None:
        """Return the id of the file or folder at `path`, or None if there is none."""

    def file_id(self, path: str) -> ObjectID | None:
        """Return the id of the file at `path`, or None if there is none. Unlike `id_of`, this refuses a folder."""

    def read(self, path: str) -> bytes | None: ...

    def content(self, file_id: ObjectID) -> bytes:
        """Return the content of a file whose id this store gave earlier."""

    def can_append_to(self, path: str) -> bool:
        """Return whether further rows should be appended to this file, rather than put into a new file."""

    def stage(self, path: str, data: bytes) -> ObjectID:
        """Prepare a file's content and return its id.

        Nothing changes until `apply`, and threads may call this at once.
        """

    def share_with_workers(self) -> list[dict[Any, Any]]:
        """Let worker processes call `stage`, and return the tables in which it notes what `apply` needs."""

    def apply(self, changes: Changes) -> None:
        """Put each staged id at its path. None in place of an id deletes the file or folder."""

    def write(self, path: str, data: bytes) -> None:
        """Stage `data` and put it at `path`, in one step. Nothing is pushed yet."""

    def push(self) -> None:
        """Commit and push the edits. Raise `StaleBranchError` if the branch has moved."""


class PlainStore(Tree):
    """A plain store (format 2) keeps each file as a git blob under its own path."""

    seal: Seal | None = None
    key_id = ""

    def ids_in(self, folder: str) -> dict[str, ObjectID]:
        return {name: git_id for name, (_mode, git_id) in self.entries(folder).items()}

    def share_with_workers(self) -> list[dict[Any, Any]]:
        return self.branch.share_with_workers()

    def names(self, folder: str) -> list[str]:
        return list(self.entries(folder))

    def content(self, file_id: ObjectID) -> bytes:
        return self.branch.read(file_id, BLOB)

    def can_append_to(self, path: str) -> bool:
        """Always allow appending. Only an encrypted store, which adds a chunk with each append, needs a limit."""
        return True


def begins_with(data: bytes, file_id: bytes, size: int) -> bool:
    """Return whether `data` begins with the content of an earlier file, given only that file's id and size."""
    return object_id(BLOB, memoryview(data)[:size]) == file_id
