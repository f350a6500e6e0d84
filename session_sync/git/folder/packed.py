"""This module reads the packed objects of a folder remote.

Git's alternates lead out of the folder, and are not read.
"""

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
from session_sync.git.folder.superseded import PACK_FOLDER
from session_sync.git.objects import ObjectID, check_size, inflate, object_id
from session_sync.git.pack import LONGEST_ENTRY_HEADER, EntryHeader, delta_result_size, parse_entry_header
from session_sync.system.confined_dir import ConfinedDir, UnsafePathError
from session_sync.system.native import disk

_PACK_FILE = re.compile(r"pack-.+\.(pack|idx)")
_CHECKSUM_BYTES = 20
_SMALL_BYTES = 8 << 10
_MAX_CACHED_OBJECTS = 20_000
_DAMAGE_ERRORS = (
    CorruptError,
    struct.error,
    ApplyDeltaError,
    FileFormatException,
    AssertionError,
    KeyError,
    ValueError,
)


class StoredEntry(Struct, frozen=True):
    """One entry of a pack, in a form that can be copied to another pack without being decompressed."""

    oid: ObjectID
    kind: int | None
    """The entry's kind, or None if its header is damaged. In that case `compressed` includes the header."""
    size: int
    base: ObjectID | None
    """The id of a delta's base, or None for a whole object."""
    compressed: Callable[[], bytes]
    """A function that reads the entry's compressed content."""


class _Pack:
    """A `_Pack` reads git objects from one pack file, whose index maps each object's id to its offset in the file.

    An entry of the pack is either a whole object, or a *delta*: the changes from another object, its *base*. dulwich's
    reader is not used, because it has no size limit and does not cache the results along a chain of deltas.
    """

    def __init__(self, index: PackIndex, descriptor: int) -> None:
        self.index = index
        self._descriptor = descriptor
        self._cached_by_offset: dict[int, tuple[int, bytes]] = {}
        """Maps the offset of each small object that was rebuilt from deltas to its (kind, content)."""

    @cached_property
    def has_valid_index(self) -> bool:
        with suppress(ChecksumMismatch, *_DAMAGE_ERRORS):
            self.index.check()
            return True
        return False

    def has(self, oid: ObjectID) -> bool:
        """Tell whether the pack's index lists the object. The `in` operator would walk the whole index."""
        with suppress(*_DAMAGE_ERRORS):
            return bool(self.index.object_offset(oid))
        return False

    def read(self, oid: ObjectID, limit: int | None) -> tuple[int, bytes]:
        """Return the (kind, content) of an object. Raise `TooLargeError` if the object has more than `limit` bytes."""
        offset = self.index.object_offset(oid)
        # Go from each delta to its base, until a whole or cached object is reached. `deltas` maps offsets to deltas.
        deltas: dict[int, bytes] = {}
        while not (base_object := self._cached_by_offset.get(offset)):
            header = self._read_header(offset)
            # `limit` is for the requested object, which comes first. Its bases only have to meet the general limit.
            check_size(header.size, None if deltas else limit)
            # The compressed length is not recorded, so read more than compression could ever produce.
            # `header.size` is the size of the content before compression, and `header.length` the header's own length.
            compressed = disk.read_at(self._descriptor, header.size + header.size // 8 + 128, offset + header.length)
            if header.base is None:
                base_object = header.kind, inflate(compressed, header.size)
                break
            if offset in deltas:  # The chain of deltas is a cycle.
                raise KeyError(oid)
            deltas[offset] = inflate(compressed, header.size)
            # A delta names its base either by the distance back in the pack, or by id.
            offset = offset - header.base if isinstance(header.base, int) else self.index.object_offset(header.base)
        # Apply the deltas in reverse order. Cache small results, because other chains pass through the same objects.
        kind, data = base_object
        for offset, delta in reversed(deltas.items()):
            check_size(delta_result_size(delta))
            data = b"".join(apply_delta(data, delta))
            if len(data) < _SMALL_BYTES:
                if len(self._cached_by_offset) > _MAX_CACHED_OBJECTS:
                    self._cached_by_offset = {}
                self._cached_by_offset[offset] = kind, data
        check_size(len(data), limit)
        return kind, data

    def entries(self) -> list[StoredEntry]:
        """Return all entries in the order of the file, so that they can be copied into a new pack.

        An entry whose header is damaged gets the kind None, and its body then includes that header.
        """
        id_by_offset = {offset: ObjectID(raw.hex().encode()) for raw, offset, _ in self.index.iterentries()}
        end_of_entries = os.fstat(self._descriptor).st_size - _CHECKSUM_BYTES
        entries = []
        for start, end in pairwise([*sorted(id_by_offset), end_of_entries]):
            try:
                header = self._read_header(start)
                # An integer base is a distance back in this pack. Convert it to an id, which is valid in any pack.
                base = id_by_offset[start - header.base] if isinstance(header.base, int) else header.base
                kind, size = header.kind, header.size
                start_of_body = start + header.length
            except _DAMAGE_ERRORS:
                kind, size, base = None, 0, None
                start_of_body = start
            read_body = partial(disk.read_at, self._descriptor, max(end - start_of_body, 0), start_of_body)
            entries.append(StoredEntry(id_by_offset[start], kind, size, base, read_body))
        return entries

    def _read_header(self, offset: int) -> EntryHeader:
        return parse_entry_header(disk.read_at(self._descriptor, LONGEST_ENTRY_HEADER, max(offset, 0)))


class Packs:
    """This class reads from all packs of a folder remote, and opens them as they are needed."""

    def __init__(self, folder: ConfinedDir) -> None:
        self._folder = folder
        self._stack = ExitStack()
        self._opened: dict[str, _Pack] = {}
        self._lock = threading.Lock()

    def read(self, oid: ObjectID, limit: int | None) -> tuple[int, bytes]:
        """Return the (kind, content) of a packed object. Raise KeyError unless a pack has a readable copy."""
        with self._lock:
            # Another process may replace a pack after we list the packs and before we open it. So if the object is
            # not found, list the packs a second time to find the replacement.
            for _ in range(2):
                if not any(pack.has(oid) for pack in self._opened.values()):
                    self._open_new_packs()
            packs = [pack for pack in self._opened.values() if pack.has(oid)]
        for pack in packs:
            try:
                kind_and_data = pack.read(oid, limit)
                # If several packs have the object, one copy may be damaged, so choose a copy with the right hash.
                if len(packs) == 1 or object_id(*kind_and_data) == oid:
                    return kind_and_data
            except TooLargeError:
                raise
            except _DAMAGE_ERRORS:
                continue
        raise KeyError(oid)

    def read_from_open_pack(self, oid: ObjectID, limit: int | None) -> tuple[int, bytes] | None:
        """Return an object if a pack that is open already has a sound copy. This opens no file."""
        for pack in list(self._opened.values()):
            with suppress(*_DAMAGE_ERRORS):
                kind_and_data = pack.read(oid, limit)
                if object_id(*kind_and_data) == oid:
                    return kind_and_data
        return None

    def contents(self) -> dict[str, set[ObjectID]]:
        """Map the name of each git pack that has a valid index to the ids of the objects in that pack.

        A pack's name is its file name without the extension.
        """
        self._open_new_packs()
        return {name: set(pack.index) for name, pack in self._opened.items() if pack.has_valid_index}

    def unusable(self) -> list[str]:
        """Return the names of the packs that lack their .pack or their .idx file, or whose .idx file is damaged."""
        names = {name.rpartition(".")[0] for name in self._folder.names(PACK_FOLDER) if _PACK_FILE.fullmatch(name)}
        return sorted(names - self.contents().keys())

    def entries(self, name: str) -> list[StoredEntry]:
        """Return the entries of the pack `name`, in the order of the file."""
        self._open_new_packs()
        return self._opened[name].entries()

    def close(self) -> None:
        self._stack.close()
        self._opened = {}

    def _open_new_packs(self) -> None:
        """Open the packs that are not open yet, and skip any that are missing or damaged.

        Each pack is two files: the .pack file has the objects, and the .idx file is its index. `_stack` holds the open
        indexes and packs until `close` is called.
        """
        names = {name.removesuffix(".idx") for name in self._folder.names(PACK_FOLDER) if name.endswith(".idx")}
        for name in names - self._opened.keys():
            with suppress(FileNotFoundError, UnsafePathError, *_DAMAGE_ERRORS):
                with self._folder.open(f"{PACK_FOLDER}/{name}.idx") as index_file:
                    index = load_pack_index_file(name, index_file, DEFAULT_OBJECT_FORMAT)
                self._stack.callback(index.close)
                pack_file = self._stack.enter_context(self._folder.open(f"{PACK_FOLDER}/{name}.pack"))
                self._opened[name] = _Pack(index, pack_file.fileno())
