"""The local copy of a network remote's tip: one compressed pack entry per file. Safe to delete."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dulwich.errors import ApplyDeltaError
from dulwich.objects import valid_hexsha
from dulwich.pack import apply_delta

from session_sync.errors.exceptions import MalformedError
from session_sync.git.objects import COMMIT, MAX_OBJECT_BYTES, TYPE_NAMES, ObjectID, check_size, object_id
from session_sync.git.pack import (
    PackedObject,
    check_total,
    make_entry,
    objects_in,
    open_entry,
    parse_entry_header,
    size_after,
)
from session_sync.git.scratch import ScratchFile
from session_sync.system.files import names_in, read_if_present, write_file
from session_sync.system.native import disk


class Mirror:
    def __init__(self, folder: Path, most_bytes: int | None) -> None:
        self._most_bytes = most_bytes
        self._expanded = 0
        self._tip_file = folder / "tip"
        self._objects = folder / "objects"
        self._scratch = ScratchFile(folder)
        self._staged: dict[ObjectID, range] = {}

    def stage(self, identity: ObjectID, entry: bytes) -> None:
        """Hold an object that the server does not have yet. It joins the mirror only through `keep_staged`."""
        self._staged[identity] = self._scratch.append(entry)

    def keep_staged(self, identities: Iterable[ObjectID]) -> None:
        for identity in identities:
            self._store(identity, self._scratch.read(self._staged.pop(identity)))

    def close(self) -> None:
        self._scratch.close()

    @property
    def tip(self) -> ObjectID | None:
        saved = read_if_present(self._tip_file) or b""
        return ObjectID(saved) if valid_hexsha(saved) else None

    def settle_on(self, tip: ObjectID) -> None:
        write_file(self._tip_file, tip, durable=False)

    def keep_only(self, keep: set[ObjectID]) -> None:
        for name in names_in(self._objects):
            if name.encode() not in keep:
                (self._objects / name).unlink(missing_ok=True)

    def clear(self) -> None:
        self._tip_file.unlink(missing_ok=True)
        shutil.rmtree(self._objects, ignore_errors=True)

    def ids(self) -> list[ObjectID]:
        return [ObjectID(name.encode()) for name in names_in(self._objects) if valid_hexsha(name)]

    def entry(self, identity: ObjectID) -> bytes:
        if identity in self._staged:
            return self._scratch.read(self._staged[identity])
        entry = read_if_present(self._objects / identity.decode())
        if not entry:
            raise KeyError(identity)
        return entry

    def staged_size(self, identity: ObjectID) -> int:
        return len(self._staged[identity])

    def load(self, identity: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        return open_entry(self.entry(identity), limit)

    def _store(self, identity: ObjectID, entry: bytes) -> None:
        write_file(self._objects / identity.decode(), entry, durable=False)

    def take_pack(self, descriptor: int) -> None:
        """Store a fetched pack's objects. Raises KeyError if a delta's base is not here."""
        if unresolved := self._take_all(descriptor, set(TYPE_NAMES)):
            raise KeyError(unresolved[0].header.base)

    def take_commits(self, descriptor: int) -> None:
        self._take_all(descriptor, {COMMIT})

    def _take_all(self, descriptor: int, kinds: set[int]) -> list[PackedObject]:
        placed: dict[int, ObjectID] = {}
        waiting = [
            each for each in objects_in(descriptor, self._most_bytes) if not self._take(descriptor, each, placed, kinds)
        ]
        # A delta may come before its base.
        while waiting:
            still_waiting = [each for each in waiting if not self._take(descriptor, each, placed, kinds)]
            if len(still_waiting) == len(waiting):
                break
            waiting = still_waiting
        return waiting

    def _take(self, descriptor: int, packed: PackedObject, placed: dict[int, ObjectID], kinds: set[int]) -> bool:
        header = packed.header
        if header.base is not None:
            try:
                base = placed[packed.offset - header.base] if isinstance(header.base, int) else header.base
                # A delta that cannot be applied leaves one file missing, and the rest usable.
                with suppress(MalformedError, ApplyDeltaError):
                    if parse_entry_header(self.entry(base)).kind in kinds:
                        placed[packed.offset] = self._resolve(descriptor, packed, base)
            except KeyError:
                return False
        elif packed.identity and header.kind in kinds:
            # An oversized object keeps just its header, from which a read refuses it.
            length = packed.end - packed.offset if header.size <= MAX_OBJECT_BYTES else header.length
            self._store(packed.identity, disk.read_at(descriptor, length, packed.offset))
            placed[packed.offset] = packed.identity
        return True

    def _resolve(self, descriptor: int, packed: PackedObject, base: ObjectID) -> ObjectID:
        kind, old = self.load(base)
        check_size(packed.header.size)
        _, delta = open_entry(disk.read_at(descriptor, packed.end - packed.offset, packed.offset))
        new_size = size_after(delta)
        check_size(new_size)
        self._expanded += new_size
        check_total(self._expanded, self._most_bytes)
        data = b"".join(apply_delta(old, delta))
        identity = object_id(kind, data)
        self._store(identity, make_entry(kind, data))
        return identity
