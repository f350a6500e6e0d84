"""Objects that wait for a push. They are outside the repository, so that a push that loses leaves nothing in it."""

from pathlib import Path

from msgspec import Struct

from session_sync.git.objects import ObjectID, deflate, inflate, loose_header
from session_sync.git.scratch import ScratchFile

# A cut copies the pack, which for larger objects costs more than their own files do.
_LARGEST_FOR_A_PACK = 64 << 10


class StagedObject(Struct, frozen=True):
    kind: int
    size: int
    span: range

    @property
    def suits_a_pack(self) -> bool:
        """Then it is compressed as a pack has it. Others are as a loose file has them, with a header."""
        return self.size <= _LARGEST_FOR_A_PACK


class Staging:
    def __init__(self, folder: Path) -> None:
        self._file = ScratchFile(folder)
        self.objects: dict[ObjectID, StagedObject] = {}

    def put(self, identity: ObjectID, kind: int, data: bytes) -> None:
        header = b"" if len(data) <= _LARGEST_FOR_A_PACK else loose_header(kind, len(data))
        self.objects[identity] = StagedObject(kind, len(data), self._file.append(deflate([header, data])))

    def compressed(self, identity: ObjectID) -> bytes:
        return self._file.read(self.objects[identity].span)

    def as_loose(self, identity: ObjectID) -> bytes:
        staged = self.objects[identity]
        if not staged.suits_a_pack:
            return self.compressed(identity)
        return deflate([loose_header(staged.kind, staged.size), self.load(identity)[1]])

    def load(self, identity: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        staged = self.objects[identity]
        skip = 0 if staged.suits_a_pack else len(loose_header(staged.kind, staged.size))
        return staged.kind, inflate(self.compressed(identity), staged.size, skip=skip, limit=limit)

    def close(self) -> None:
        self._file.close()
