"""Packed objects in a folder remote. Its alternates lead elsewhere, and are not read."""

import os
import re
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import pairwise

from dulwich.errors import ApplyDeltaError, ChecksumMismatch, FileFormatException
from dulwich.object_format import DEFAULT_OBJECT_FORMAT
from dulwich.pack import PackIndex, apply_delta, load_pack_index_file
from msgspec import Struct

from session_sync.errors.exceptions import CorruptError, TooLargeError
from session_sync.git.folder.superseded import PACKS
from session_sync.git.objects import ObjectID, check_size, inflate, object_id
from session_sync.git.pack import LONGEST_ENTRY_HEADER, EntryHeader, parse_entry_header, size_after
from session_sync.system.confined_dir import ConfinedDir, UnsafePathError
from session_sync.system.native import disk

_PACK_FILE = re.compile(r"pack-.+\.(pack|idx)")
_CHECKSUM_BYTES = 20
_SMALL_BYTES = 8 << 10
_MOST_REMEMBERED = 20_000
_DAMAGE = (CorruptError, struct.error, ApplyDeltaError, FileFormatException, AssertionError, KeyError, ValueError)


class StoredEntry(Struct, frozen=True):
    identity: ObjectID
    kind: int | None
    """None if its header is damaged. Then `compressed` has that too."""
    size: int
    base: ObjectID | None
    compressed: Callable[[], bytes]


class _Pack:
    """Read here, since dulwich inflates objects of any size, and walks a chain of deltas anew for each link."""

    def __init__(self, index: PackIndex, descriptor: int) -> None:
        self.index, self._descriptor = index, descriptor
        self._small: dict[int, tuple[int, bytes]] = {}

    @cached_property
    def has_a_sound_index(self) -> bool:
        with suppress(ChecksumMismatch, *_DAMAGE):
            self.index.check()
            return True
        return False

    def has(self, identity: ObjectID) -> bool:
        """Not `in`, which would walk the whole index."""
        with suppress(*_DAMAGE):
            return bool(self.index.object_offset(identity))
        return False

    def read(self, identity: ObjectID, limit: int | None) -> tuple[int, bytes]:
        offset, deltas = self.index.object_offset(identity), dict[int, bytes]()
        while not (found := self._small.get(offset)):
            header = self._header(offset)
            check_size(header.size, None if deltas else limit)
            stored = disk.read_at(self._descriptor, header.size + header.size // 8 + 128, offset + header.length)
            if header.base is None:
                found = header.kind, inflate(stored, header.size)
                break
            if offset in deltas:
                raise KeyError(identity)
            deltas[offset] = inflate(stored, header.size)
            offset = offset - header.base if isinstance(header.base, int) else self.index.object_offset(header.base)
        kind, data = found
        for offset, delta in reversed(deltas.items()):
            check_size(size_after(delta))
            data = b"".join(apply_delta(data, delta))
            if len(data) < _SMALL_BYTES:
                self._small = {} if len(self._small) > _MOST_REMEMBERED else self._small
                self._small[offset] = kind, data
        check_size(len(data), limit)
        return kind, data

    def entries(self) -> list[StoredEntry]:
        ids = {offset: ObjectID(raw.hex().encode()) for raw, offset, _ in self.index.iterentries()}
        found = []
        for start, end in pairwise([*sorted(ids), os.fstat(self._descriptor).st_size - _CHECKSUM_BYTES]):
            try:
                header = self._header(start)
                base = ids[start - header.base] if isinstance(header.base, int) else header.base
                kind, size, start_of_body = header.kind, header.size, start + header.length
            except _DAMAGE:
                kind, size, base, start_of_body = None, 0, None, start
            read = partial(disk.read_at, self._descriptor, max(end - start_of_body, 0), start_of_body)
            found.append(StoredEntry(ids[start], kind, size, base, read))
        return found

    def _header(self, offset: int) -> EntryHeader:
        return parse_entry_header(disk.read_at(self._descriptor, LONGEST_ENTRY_HEADER, max(offset, 0)))


class Packs:
    def __init__(self, folder: ConfinedDir) -> None:
        self._folder = folder
        self._stack = ExitStack()
        self._opened: dict[str, _Pack] = {}
        self._lock = threading.Lock()

    def read(self, identity: ObjectID, limit: int | None) -> tuple[int, bytes]:
        """Raises KeyError unless a pack has a readable copy."""
        with self._lock:
            for _ in range(2):  # A pack can be replaced between the listing and its opening.
                if not any(pack.has(identity) for pack in self._opened.values()):
                    self._open_new_ones()
            packs = [pack for pack in self._opened.values() if pack.has(identity)]
        for pack in packs:
            try:
                found = pack.read(identity, limit)
                if len(packs) == 1 or object_id(*found) == identity:
                    return found
            except TooLargeError:
                raise
            except _DAMAGE:
                continue
        raise KeyError(identity)

    def contents(self) -> dict[str, set[ObjectID]]:
        """By each pack's name, without its ending."""
        self._open_new_ones()
        return {name: set(pack.index) for name, pack in self._opened.items() if pack.has_a_sound_index}

    def unusable(self) -> list[str]:
        """The names of those that lack one of their two files, or whose index is damaged."""
        names = {name.rpartition(".")[0] for name in self._folder.names(PACKS) if _PACK_FILE.fullmatch(name)}
        return sorted(names - self.contents().keys())

    def entries(self, name: str) -> list[StoredEntry]:
        """In the order in which they lie."""
        self._open_new_ones()
        return self._opened[name].entries()

    def close(self) -> None:
        self._stack.close()
        self._opened = {}

    def _open_new_ones(self) -> None:
        names = {name.removesuffix(".idx") for name in self._folder.names(PACKS) if name.endswith(".idx")}
        for name in names - self._opened.keys():
            with suppress(FileNotFoundError, UnsafePathError, *_DAMAGE):
                with self._folder.open(f"{PACKS}/{name}.idx") as listing:
                    index = load_pack_index_file(name, listing, DEFAULT_OBJECT_FORMAT)
                self._stack.callback(index.close)
                file = self._stack.enter_context(self._folder.open(f"{PACKS}/{name}.pack"))
                self._opened[name] = _Pack(index, file.fileno())
