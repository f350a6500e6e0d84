"""How a repository's files lie in git. Everything above sees only paths and plain bytes."""

from typing import Protocol

from session_sync.git.branch import Branch
from session_sync.git.objects import BLOB, ObjectID, object_id
from session_sync.git.tree import Changes, Tree
from session_sync.repo.seal import Seal


class Store(Protocol):
    """The files at one tip. A file's id is the one that git would give its content. A folder's is the store's own."""

    branch: Branch
    seal: Seal | None
    key_id: str
    """Both are set for an encrypted store."""

    @property
    def tip(self) -> ObjectID | None: ...

    @property
    def is_edited(self) -> bool: ...

    def names(self, folder: str) -> list[str]: ...

    def ids_in(self, folder: str) -> dict[str, ObjectID]:
        """`id_of` for all its names at once."""

    def id_of(self, path: str) -> ObjectID | None:
        """Of a file or a folder."""

    def file_id(self, path: str) -> ObjectID | None: ...

    def read(self, path: str) -> bytes | None: ...

    def content(self, file_id: ObjectID) -> bytes: ...

    def takes_more(self, path: str) -> bool:
        """If not, what would be appended to that file is better begun as a new one."""

    def stage(self, path: str, data: bytes) -> ObjectID:
        """Changes nothing until it is applied. Several threads may call it."""

    def apply(self, changes: Changes) -> None: ...

    def write(self, path: str, data: bytes) -> None: ...

    def push(self) -> None:
        """Raises `StaleBranchError` if the branch has moved."""


class PlainStore(Tree):
    """Format 2: each file is a blob under its own path."""

    seal: Seal | None = None
    key_id = ""

    def ids_in(self, folder: str) -> dict[str, ObjectID]:
        return {name: entry[1] for name, entry in self.entries(folder).items()}

    def names(self, folder: str) -> list[str]:
        return list(self.entries(folder))

    def content(self, file_id: ObjectID) -> bytes:
        return self.branch.read(file_id, BLOB)

    def takes_more(self, path: str) -> bool:
        return True


def begins_with(data: bytes, file_id: bytes, size: int) -> bool:
    """Whether it begins with all of an earlier file, which may be gone."""
    return object_id(BLOB, memoryview(data)[:size]) == file_id
