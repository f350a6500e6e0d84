"""This module holds the objects that wait for a push to a folder remote.

They are kept outside the repository, so that a push that loses a race leaves nothing in it.
"""

from pathlib import Path
from typing import Any

from msgspec import Struct

from session_sync.git.objects import ObjectID, deflate, inflate, loose_header
from session_sync.git.scratch import ScratchFile

# Truncating the history copies the pack. For larger objects, that costs more than loose files do.
_LARGEST_FOR_A_PACK = 64 << 10


class StagedObject(Struct, frozen=True):
    """This describes a git object that waits for a push to a folder remote, and says where its bytes are."""

    kind: int
    size: int
    """The size of the object's content before compression."""
    span: range
    """The positions of the compressed object in the scratch file."""

    @property
    def suits_a_pack(self) -> bool:
        """Tell whether the object is small enough to go into a git pack, instead of a loose file of its own.

        This also decides the object's form in the scratch file. A small object is compressed without a header, as in a
        pack. A large object is compressed together with its header, as in a loose file.
        """
        return self.size <= _LARGEST_FOR_A_PACK


class Staging:
    """`Staging` holds the git objects that wait for a push to a folder remote, compressed in a temporary file.

    A small object is stored in the form that a git pack needs: its content only. A large object is stored in the form
    of a loose object file: a header and then the content. So the push can usually copy the bytes unchanged.
    """

    def __init__(self, folder: Path) -> None:
        self._file = ScratchFile(folder)
        self.objects: dict[ObjectID, StagedObject] = {}

    def put(self, oid: ObjectID, kind: int, data: bytes) -> None:
        """Compress a git object and store it. Only a large object is stored with the header of a loose file."""
        header = b"" if len(data) <= _LARGEST_FOR_A_PACK else loose_header(kind, len(data))
        span = self._file.append(deflate([header, data]))
        self.objects[oid] = StagedObject(kind, len(data), span)

    def share_with_workers(self) -> dict[ObjectID, Any]:
        self._file.share_with_workers()
        return self.objects

    def compressed(self, oid: ObjectID) -> bytes:
        return self._file.read(self.objects[oid].span)

    def as_loose(self, oid: ObjectID) -> bytes:
        """Return a staged object as the bytes of a loose object file. A small object gets its header here."""
        staged = self.objects[oid]
        if not staged.suits_a_pack:
            return self.compressed(oid)
        return deflate([loose_header(staged.kind, staged.size), self.load(oid)[1]])

    def load(self, oid: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        """Return the (kind, content) of a staged object.

        A small object, which `suits_a_pack`, is stored without a header. A large object's header is skipped. Raise
        `TooLargeError` if the content has more than `limit` bytes.
        """
        staged = self.objects[oid]
        header_length = 0 if staged.suits_a_pack else len(loose_header(staged.kind, staged.size))
        return staged.kind, inflate(self.compressed(oid), staged.size, skip=header_length, limit=limit)

    def close(self) -> None:
        self._file.close()
