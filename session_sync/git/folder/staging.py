"""Objects that wait for a push. They are outside the repository, so that a push that loses leaves nothing in it."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from session_sync.git.objects import ObjectID, deflate, inflate, loose_header
from session_sync.system.files import make_private_folder

# A cut copies the pack, which for larger objects costs more than their own files do.
_LARGEST_FOR_A_PACK = 64 << 10


class Staged(Struct, frozen=True):
    kind: int
    size: int
    span: range

    @property
    def suits_a_pack(self) -> bool:
        """Then it is compressed as a pack has it. Others are as a loose file has them, with a header."""
        return self.size <= _LARGEST_FOR_A_PACK


class Staging:
    """One file without a name, which not even a kill leaves behind. Several threads may use it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.objects: dict[ObjectID, Staged] = {}

    def put(self, identity: ObjectID, kind: int, data: bytes) -> None:
        header = b"" if len(data) <= _LARGEST_FOR_A_PACK else loose_header(kind, len(data))
        compressed = deflate([header, data])
        with self._lock:
            file = self._opened()
            start = file.seek(0, os.SEEK_END)
            file.write(compressed)
            file.flush()
        self.objects[identity] = Staged(kind, len(data), range(start, start + len(compressed)))

    def compressed(self, identity: ObjectID) -> bytes:
        span = self.objects[identity].span
        with self._lock:
            self._opened().seek(span.start)
            return self._opened().read(len(span))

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
        with suppress(OSError):  # What a full disk did not take is still in the buffer.
            if self._file:
                self._file.close()

    def _opened(self) -> IO[bytes]:
        if not self._file:
            import tempfile

            make_private_folder(self._folder)
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        return self._file
