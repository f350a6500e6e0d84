"""Files as sealed pieces on numbered shelves. Appending to a file adds one piece, and rewrites none."""

from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import cast

import msgspec
from msgspec import Struct

from session_sync.errors.exceptions import CorruptError
from session_sync.git.objects import BLOB, ObjectID, object_id
from session_sync.git.remote_errors import StaleBranchError
from session_sync.git.tree import Changes, Tree
from session_sync.harness.format.rows import decode
from session_sync.repo import layout
from session_sync.repo.documents import EncryptionMarker, encode
from session_sync.repo.encrypted.cipher import Cipher
from session_sync.repo.encrypted.inventory import Inventory
from session_sync.repo.seal import Seal
from session_sync.repo.store import begins_with
from session_sync.system import cache

# A write replaces the index and the git folders on its way, so each of these is kept to about a kilobyte.
_FILES_PER_BUCKET = 16
_BUCKETS_PER_FOLDER = 32
_PIECES_PER_FILE = 32
_APPENDS_UP_TO_BYTES = 512 << 10


class IndexEntry(Struct, frozen=True, array_like=True):
    """A file, as its shelf's index has it."""

    id: str
    size: int
    slot: int
    pieces: int


class PreparedChunk(Struct, frozen=True):
    blob: ObjectID
    size: int
    after: str
    """The id of the file that it is appended to, if any."""


class EncryptionContext(Struct, frozen=True):
    """What the stores of one run share, since a draft may be prepared in one and applied to another."""

    cipher: Cipher
    writer: Callable[[], str]
    inventory_file: Path
    prepared: dict[tuple[str, bytes], PreparedChunk] = {}


class EncryptedStore:
    def __init__(self, tree: Tree, seal: Seal, context: EncryptionContext) -> None:
        self.branch = tree.branch
        self.seal: Seal | None = seal
        self.key_id = context.cipher.key_id
        self._tree, self._context, self._cipher = tree, context, context.cipher
        self._indexes: dict[str, dict[str, IndexEntry]] = {}
        self._edited: set[str] = set()
        self._paths: dict[bytes, str] = {}
        self._first_with_room: int | None = None
        self._inventory = cache.load(context.inventory_file, Inventory) or Inventory()
        if self._inventory.catch_up(
            self._buckets(), lambda bucket: {path: each.id.encode() for path, each in self._index(bucket).items()}
        ):
            cache.save(context.inventory_file, self._inventory)

    @property
    def tip(self) -> ObjectID | None:
        return self._tree.tip

    @property
    def is_edited(self) -> bool:
        return bool(self._edited)

    def names(self, folder: str) -> list[str]:
        return sorted(self._inventory.folders.get(folder, ()))

    def ids_in(self, folder: str) -> dict[str, ObjectID]:
        return cast(dict[str, ObjectID], dict(self._inventory.folders.get(folder, {})))

    def id_of(self, path: str) -> ObjectID | None:
        if not (identity := self._inventory.id_of(path)):
            return None
        self._paths[identity] = path
        return ObjectID(identity)

    def file_id(self, path: str) -> ObjectID | None:
        if path in self._inventory.folders:
            raise CorruptError(f"{path} is a folder, not a file")
        return self.id_of(path)

    def read(self, path: str) -> bytes | None:
        if not (self.file_id(path) and (file := self._entry_of(path))):
            return None
        blobs = (self._tree.read(self._place(path, file.slot, number)) or b"" for number in range(file.pieces))
        return b"".join(map(self._cipher.open_piece, blobs))

    def content(self, file_id: ObjectID) -> bytes:
        path = self._paths.get(file_id, "")
        if self._inventory.id_of(path) != file_id:
            raise StaleBranchError
        return self.read(path) or b""

    def takes_more(self, path: str) -> bool:
        file = self._entry_of(path)
        return not file or (file.pieces < _PIECES_PER_FILE and file.size < _APPENDS_UP_TO_BYTES)

    def stage(self, path: str, data: bytes) -> ObjectID:
        identity, old = object_id(BLOB, data), self._entry_of(path)
        if not (old and old.id.encode() == identity):
            kept = old if old and begins_with(data, old.id.encode(), old.size) else None
            blob = self.branch.stage(BLOB, self._cipher.close_piece(memoryview(data)[kept.size if kept else 0 :]))
            self._context.prepared[path, identity] = PreparedChunk(blob, len(data), kept.id if kept else "")
        return identity

    def apply(self, changes: Changes) -> None:
        changes = {path: identity for path, identity in changes.items() if identity != self._inventory.id_of(path)}
        for path, identity in changes.items():
            if identity and (path, identity) not in self._context.prepared:
                self.stage(path, self.content(identity))  # It comes from another path.
        for path, identity in changes.items():
            if identity:
                self._put(path, identity)
            else:
                for each in list(self._inventory.files_at(path)):
                    self._remove(each)

    def write(self, path: str, data: bytes) -> None:
        self.apply({path: self.stage(path, data)})

    def push(self) -> None:
        if not self._edited:
            return
        tree = self._tree
        for bucket in self._edited:
            if index := self._index(bucket):
                tree.write(f"{layout.SEALED_DATA}/{bucket}/index", self._cipher.close_piece(msgspec.json.encode(index)))
            else:
                tree.apply({f"{layout.SEALED_DATA}/{bucket}": None})
        tree.write_folders()
        seal = (self.seal or Seal()).after((tree.id_of(layout.SEALED_DATA) or b"").decode(), self._context.writer())
        tree.write(layout.SEAL, self._cipher.close_seal(seal))
        tree.write(layout.SELECTION, encode(EncryptionMarker("session-sync-sealed", 3, self._cipher.key_id)))
        tree.push()
        self.seal, self._inventory.buckets = seal, self._buckets()
        self._edited.clear()
        cache.save(self._context.inventory_file, self._inventory)

    def _buckets(self) -> dict[str, bytes]:
        rows = {
            row: self._tree.entries(f"{layout.SEALED_DATA}/{row}") for row in self._tree.entries(layout.SEALED_DATA)
        }
        return {f"{row}/{name}": entry[1] for row, buckets in rows.items() for name, entry in buckets.items()}

    def _index(self, bucket: str) -> dict[str, IndexEntry]:
        if bucket not in self._indexes:
            blob = self._tree.read(f"{layout.SEALED_DATA}/{bucket}/index")
            self._indexes[bucket] = decode(self._cipher.open_piece(blob), dict[str, IndexEntry]) if blob else {}
        return self._indexes[bucket]

    def _entry_of(self, path: str) -> IndexEntry | None:
        bucket = self._inventory.bucket_of.get(path)
        return self._index(bucket)[path] if bucket else None

    def _place(self, path: str, slot: int, number: int) -> str:
        first = f"{layout.SEALED_DATA}/{self._inventory.bucket_of[path]}/{slot}"
        return f"{first}+/{number}" if number else first

    def _put(self, path: str, identity: ObjectID) -> None:
        prepared, old = self._context.prepared[path, identity], self._entry_of(path)
        if prepared.after and not (old and old.id == prepared.after):
            raise StaleBranchError
        bucket = self._inventory.bucket_of.get(path) or self._bucket_with_room()
        index = self._index(bucket)
        taken = {each.slot for each in index.values()}
        slot = old.slot if old else next(each for each in count() if each not in taken)
        number = old.pieces if old and prepared.after else 0
        index[path] = IndexEntry(identity.decode(), prepared.size, slot, number + 1)
        self._inventory.put(path, identity, bucket)
        place = self._place(path, slot, number)
        self._tree.apply({place: prepared.blob} if number else {place: prepared.blob, f"{place}+": None})
        self._edited.add(bucket)

    def _remove(self, path: str) -> None:
        bucket = self._inventory.bucket_of[path]
        place = self._place(path, self._index(bucket).pop(path).slot, 0)
        self._tree.apply({place: None, f"{place}+": None})
        self._inventory.remove(path)
        self._edited.add(bucket)

    def _bucket_with_room(self) -> str:
        if self._first_with_room is None:
            filled = Counter(self._inventory.bucket_of.values())
            self._first_with_room = next(each for each in count() if filled[_bucket_name(each)] < _FILES_PER_BUCKET)
        while len(self._index(_bucket_name(self._first_with_room))) >= _FILES_PER_BUCKET:
            self._first_with_room += 1
        return _bucket_name(self._first_with_room)


def _bucket_name(number: int) -> str:
    return "{}/{}".format(*divmod(number, _BUCKETS_PER_FOLDER))
