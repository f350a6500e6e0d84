"""Objects that git has packed in a folder remote. Its alternates lead elsewhere, and are not read."""

import os
import zlib
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import BinaryIO

from dulwich.errors import ApplyDeltaError, ChecksumMismatch, FileFormatException
from dulwich.object_format import DEFAULT_OBJECT_FORMAT
from dulwich.pack import Pack, PackData, load_pack_index_file
from msgspec import Struct

from session_sync.git.folder.superseded import PACKS
from session_sync.git.objects import ObjectID, check_size
from session_sync.git.pack import LONGEST_ENTRY_HEADER, parse_entry_header
from session_sync.system.enclosure import Enclosure, Foreign
from session_sync.system.files import read_at

_CHECKSUM_BYTES = 20
_DAMAGE = (zlib.error, ApplyDeltaError, ChecksumMismatch, FileFormatException, AssertionError, KeyError, ValueError)


class StoredEntry(Struct, frozen=True):
    identity: ObjectID
    kind: int
    size: int
    base: ObjectID | None
    descriptor: int
    span: range

    def compressed(self) -> bytes:
        return read_at(self.descriptor, len(self.span), self.span.start)


class Packs:
    def __init__(self, folder: Enclosure) -> None:
        self._folder = folder
        self._stack = ExitStack()
        self._opened: dict[str, tuple[Pack, BinaryIO]] = {}

    def read(self, identity: ObjectID, limit: int | None) -> tuple[int, bytes]:
        """Raises KeyError unless a pack has a readable copy."""
        for _ in range(2):  # A pack can be replaced between the listing and its opening.
            if not any(identity in pack.index for pack, _ in self._opened.values()):
                self._open_new_ones()
        for pack, file in self._opened.values():
            with suppress(*_DAMAGE):
                # dulwich would inflate an object of any size.
                file.seek(pack.index.object_offset(identity))
                check_size(parse_entry_header(file.read(LONGEST_ENTRY_HEADER)).size, limit)
                kind, data = pack.get_raw(identity)
                check_size(len(data), limit)
                return kind, data
        raise KeyError(identity)

    def contents(self) -> dict[str, set[ObjectID]]:
        """By each pack's name, without its ending."""
        self._open_new_ones()
        return {name: set(pack.index) for name, (pack, _) in self._opened.items()}

    def entries(self, name: str) -> list[StoredEntry]:
        """In the order in which they lie."""
        self._open_new_ones()
        pack, file = self._opened[name]
        ids = {offset: ObjectID(raw.hex().encode()) for raw, offset, _ in pack.index.iterentries()}
        found = []
        for start, end in pairwise([*sorted(ids), os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES]):
            header = parse_entry_header(read_at(file.fileno(), LONGEST_ENTRY_HEADER, start))
            base = ids[start - header.base] if isinstance(header.base, int) else header.base
            found.append(
                StoredEntry(
                    ids[start], header.kind, header.size, base, file.fileno(), range(start + header.length, end)
                )
            )
        return found

    def close(self) -> None:
        self._stack.close()
        self._opened = {}

    def _open_new_ones(self) -> None:
        names = {name.removesuffix(".idx") for name in self._folder.names(PACKS) if name.endswith(".idx")}
        for name in names - self._opened.keys():
            with suppress(FileNotFoundError, Foreign, *_DAMAGE):
                with self._folder.open(f"{PACKS}/{name}.idx") as listing:
                    index = load_pack_index_file(name, listing, DEFAULT_OBJECT_FORMAT)
                self._stack.callback(index.close)
                file = self._stack.enter_context(self._folder.open(f"{PACKS}/{name}.pack"))
                data = self._stack.enter_context(PackData(name, DEFAULT_OBJECT_FORMAT, file))
                self._opened[name] = self._stack.enter_context(Pack.from_objects(data, index)), file
