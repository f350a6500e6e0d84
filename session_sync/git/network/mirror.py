"""This module keeps the mirror, a local cache of a git server's tip. It is safe to delete."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dulwich.errors import ApplyDeltaError
from dulwich.objects import valid_hexsha
from dulwich.pack import apply_delta

from session_sync.errors.exceptions import MalformedError
from session_sync.git.objects import COMMIT, MAX_OBJECT_BYTES, TYPE_NAMES, ObjectID, check_size, object_id
from session_sync.git.pack import (
    PackedObject,
    check_total,
    delta_result_size,
    make_entry,
    open_entry,
    parse_entry_header,
    scan_pack,
)
from session_sync.git.scratch import ScratchFile
from session_sync.system.files import names_in, read_if_present, write_file
from session_sync.system.native import disk


class Mirror:
    """The mirror is the local cache of a branch on a git server, so that a fetch downloads only what has changed.

    It holds the id of the branch's tip, and one file for each git object. Each file has the form of an entry in a git
    pack: a header, and the compressed content. *Staged* objects, which wait for a push, lie in a temporary file.
    """

    def __init__(self, folder: Path, max_bytes: int | None) -> None:
        """Open the mirror in `folder`. `max_bytes` limits the decompressed size of what is fetched, if it is set."""
        self._max_bytes = max_bytes
        self._bytes_rebuilt_from_deltas = 0
        """The total size of the objects that were rebuilt from deltas, which `max_bytes` limits too."""
        self._tip_file = folder / "tip"
        self._objects_folder = folder / "objects"
        self._scratch = ScratchFile(folder)
        self._staged: dict[ObjectID, range] = {}

    def stage(self, oid: ObjectID, entry: bytes) -> None:
        """Store an object that waits for a push. If the push succeeds, `adopt_staged` moves it into the mirror."""
        self._staged[oid] = self._scratch.append(entry)

    def share_with_workers(self) -> dict[ObjectID, Any]:
        self._scratch.share_with_workers()
        return self._staged

    def adopt_staged(self, oids: Iterable[ObjectID]) -> None:
        """Move staged objects into the mirror, after the server has accepted them."""
        for oid in oids:
            self._write_entry(oid, self._scratch.read(self._staged.pop(oid)))

    def close(self) -> None:
        self._scratch.close()

    @property
    def tip(self) -> ObjectID | None:
        """Return the commit whose files the mirror holds, or None if it holds none."""
        saved = read_if_present(self._tip_file) or b""
        return ObjectID(saved) if valid_hexsha(saved) else None

    def set_tip(self, tip: ObjectID) -> None:
        """Save the id of the commit whose files the mirror holds.

        The file is not flushed to the disk, because the mirror is only a cache and can be fetched again.
        """
        write_file(self._tip_file, tip, durable=False)

    def keep_only(self, keep: set[ObjectID]) -> None:
        """Delete every object whose id is not in `keep`."""
        for name in names_in(self._objects_folder):
            if name.encode() not in keep:
                (self._objects_folder / name).unlink(missing_ok=True)

    def clear(self) -> None:
        self._tip_file.unlink(missing_ok=True)
        shutil.rmtree(self._objects_folder, ignore_errors=True)

    def ids(self) -> list[ObjectID]:
        return [ObjectID(name.encode()) for name in names_in(self._objects_folder) if valid_hexsha(name)]

    def entry(self, oid: ObjectID) -> bytes:
        """Return the pack entry of a staged or stored object. Raise KeyError if it is missing."""
        if oid in self._staged:
            return self._scratch.read(self._staged[oid])
        entry = read_if_present(self._objects_folder / oid.decode())
        if not entry:
            raise KeyError(oid)
        return entry

    def staged_size(self, oid: ObjectID) -> int:
        """Return the size in bytes of a staged object's compressed pack entry."""
        return len(self._staged[oid])

    def load(self, oid: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        """Return the (kind, content) of a staged or stored object. Raise KeyError if it is missing."""
        return open_entry(self.entry(oid), limit)

    def _write_entry(self, oid: ObjectID, entry: bytes) -> None:
        """Save a git object's pack entry as a file in the mirror.

        The file is not flushed to the disk, because a lost or damaged object can be fetched again.
        """
        write_file(self._objects_folder / oid.decode(), entry, durable=False)

    def store_pack(self, descriptor: int) -> None:
        """Store the objects of a fetched pack file. Raise KeyError if the base of a delta is missing."""
        # `TYPE_NAMES` has all kinds of git object. A delta describes an object by its changes from a base object.
        if unresolved := self._store_entries(descriptor, set(TYPE_NAMES)):
            raise KeyError(unresolved[0].header.base)

    def store_commits(self, descriptor: int) -> None:
        """Store only the commits of a fetched pack file."""
        self._store_entries(descriptor, {COMMIT})

    def _store_entries(self, descriptor: int, kinds: set[int]) -> list[PackedObject]:
        """Store a pack's objects of the given kinds, and return the deltas whose base was never found."""
        id_by_offset: dict[int, ObjectID] = {}
        waiting = [
            packed
            for packed in scan_pack(descriptor, self._max_bytes)
            if not self._store_entry(descriptor, packed, id_by_offset, kinds)
        ]
        # A delta can be applied only once its base object is stored, and the base may come later in the pack. So retry
        # the waiting deltas until a round stores none of them.
        while waiting:
            still_waiting = [
                packed for packed in waiting if not self._store_entry(descriptor, packed, id_by_offset, kinds)
            ]
            if len(still_waiting) == len(waiting):
                break
            waiting = still_waiting
        return waiting

    def _store_entry(
        self, descriptor: int, packed: PackedObject, id_by_offset: dict[int, ObjectID], kinds: set[int]
    ) -> bool:
        """Store one entry of the open pack file if its kind is in `kinds`, and record its id in `id_by_offset`.

        An entry is a whole object, or a delta against a base object. Return False for a delta whose base is not in the
        mirror yet, so that the caller tries again later. Return True if the entry was stored or skipped.
        """
        header = packed.header
        if header.base is not None:
            try:
                # A delta names its base either by the distance back in the pack, or by id.
                base = id_by_offset[packed.offset - header.base] if isinstance(header.base, int) else header.base
                # Skip a delta that cannot be applied. Only that object is then missing, and the fetch goes on.
                with suppress(MalformedError, ApplyDeltaError):
                    if parse_entry_header(self.entry(base)).kind in kinds:
                        id_by_offset[packed.offset] = self._store_delta_result(descriptor, packed, base)
            except KeyError:
                return False
        elif packed.oid and header.kind in kinds:
            # For an oversized object, store only the header, which states the size. That saves the space, and a later
            # read reports the object as too large instead of missing.
            length = packed.end - packed.offset if header.size <= MAX_OBJECT_BYTES else header.length
            self._write_entry(packed.oid, disk.read_at(descriptor, length, packed.offset))
            id_by_offset[packed.offset] = packed.oid
        return True

    def _store_delta_result(self, descriptor: int, packed: PackedObject, base: ObjectID) -> ObjectID:
        """Apply a delta to its base, store the result as a whole object, and return the result's id.

        The delta is the entry `packed` of the pack file that is open as `descriptor`. It lists the changes from the
        object `base`, which is already in the mirror. Raise `TooLargeError` if a size limit is exceeded.
        """
        kind, old = self.load(base)
        check_size(packed.header.size)
        _, delta = open_entry(disk.read_at(descriptor, packed.end - packed.offset, packed.offset))
        new_size = delta_result_size(delta)
        check_size(new_size)
        # A tiny delta can produce a huge object, so the results count towards the size limit of a fetch too.
        self._bytes_rebuilt_from_deltas += new_size
        check_total(self._bytes_rebuilt_from_deltas, self._max_bytes)
        data = b"".join(apply_delta(old, delta))
        oid = object_id(kind, data)
        self._write_entry(oid, make_entry(kind, data))
        return oid
