"""Stores files as encrypted chunks in numbered buckets. Appending to a file adds one chunk, and rewrites none."""

from collections import Counter
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec import Struct

from session_sync.errors.exceptions import CorruptError
from session_sync.git.objects import BLOB, ObjectID, object_id
from session_sync.git.remote_errors import StaleBranchError
from session_sync.git.tree import Changes, Tree
from session_sync.harness.format.rows import decode
from session_sync.i18n.messages import tr
from session_sync.repo import layout
from session_sync.repo.documents import EncryptionMarker, encode
from session_sync.repo.encrypted.cipher import Cipher
from session_sync.repo.encrypted.inventory import Inventory
from session_sync.repo.seal import Seal
from session_sync.repo.store import begins_with
from session_sync.system import cache

# A write replaces a bucket's index and the git folders on its way, so each of these is kept to about a kilobyte.
_FILES_PER_BUCKET = 16
_BUCKETS_PER_FOLDER = 32
_MAX_CHUNKS_PER_FILE = 32
_APPEND_LIMIT_BYTES = 512 << 10
_FILES_REMEMBERED = 8
_LARGEST_REMEMBERED_BYTES = 2 << 20


class IndexEntry(Struct, frozen=True, array_like=True):
    """An index entry describes one file in its bucket's index."""

    id: str
    size: int
    slot: int
    """The number that stands for the file's name within the bucket."""
    pieces: int
    """The number of chunks that make up the file."""


class PreparedChunk(Struct, frozen=True):
    """A prepared chunk is an encrypted git blob that is staged, and not yet part of a file."""

    blob: ObjectID
    size: int
    """The size of the whole plain file, once this chunk is part of it."""
    after: str
    """The id of the file content that this chunk is appended to, or empty if the chunk is the whole file."""


class EncryptionContext(Struct, frozen=True):
    """This is what the stores of one run share, since a draft may be staged in one store and applied to another."""

    cipher: Cipher
    writer: Callable[[], str]
    inventory_file: Path
    prepared: dict[tuple[str, bytes], PreparedChunk] = {}
    """Maps a file's path and the id of its new content to the staged chunk."""


class EncryptedStore:
    """This is the `Store` of an encrypted repository. Git sees neither the files' paths nor their content.

    Each file is a series of encrypted chunks in a bucket. Each bucket has an encrypted *index*, with an entry for each
    of its files. The entry has the file's *slot*, a number that git sees in place of the name, and its count of chunks
    (`pieces`). The *inventory* is a cached listing of all paths, with their ids and buckets.
    """

    def __init__(self, tree: Tree, seal: Seal, context: EncryptionContext) -> None:
        """Open the store on the git files in `tree`, and bring the cached inventory up to date with them."""
        self.branch = tree.branch
        self.seal: Seal | None = seal
        self.key_id = context.cipher.key_id
        self._tree = tree
        self._context = context
        self._cipher = context.cipher
        self._indexes: dict[str, dict[str, IndexEntry]] = {}
        self._edited_buckets: set[str] = set()
        self._paths_by_id: dict[bytes, str] = {}
        self._first_bucket_with_room: int | None = None
        self._recently_read: dict[str, bytes] = {}
        """The content of the last few files, by id. Receiving a session reads some of its files several times."""
        self._inventory = cache.load(context.inventory_file, Inventory) or Inventory()
        if self._inventory.catch_up(self._bucket_ids(), self._file_ids_in_bucket):
            cache.save(context.inventory_file, self._inventory)

    @property
    def tip(self) -> ObjectID | None:
        return self._tree.tip

    @property
    def is_edited(self) -> bool:
        return bool(self._edited_buckets)

    def names(self, folder: str) -> list[str]:
        return sorted(self._inventory.folders.get(folder, ()))

    def ids_in(self, folder: str) -> dict[str, ObjectID]:
        """Map the name of each file and folder directly inside `folder` to its id."""
        return cast(dict[str, ObjectID], dict(self._inventory.folders.get(folder, {})))

    def id_of(self, path: str) -> ObjectID | None:
        """Return the id of the file or folder at `path`, or None if there is none.

        The path is remembered, because `content` is given only the id, and needs the path to find the file's chunks.
        """
        if not (file_id := self._inventory.id_of(path)):
            return None
        self._paths_by_id[file_id] = path
        return ObjectID(file_id)

    def file_id(self, path: str) -> ObjectID | None:
        """Return the id of the file at `path`, or None if there is none. Raise CorruptError if it is a folder."""
        if path in self._inventory.folders:
            raise CorruptError(tr("{path} is a folder, not a file", path=path))
        return self.id_of(path)

    def read(self, path: str) -> bytes | None:
        """Return the file's decrypted content, or None if there is no such file."""
        # The entry says where the file is: `slot` is its number within its bucket, and `pieces` counts its chunks.
        entry = self._entry_of(path) if self.file_id(path) else None
        if not entry:
            return None
        if (data := self._recently_read.get(entry.id)) is None:
            paths = (self._chunk_path(path, entry.slot, number) for number in range(entry.pieces))
            data = b"".join(self._cipher.decrypt_chunk(self._tree.read(chunk_path) or b"") for chunk_path in paths)
            if len(self._recently_read) >= _FILES_REMEMBERED:
                self._recently_read.clear()
            if len(data) <= _LARGEST_REMEMBERED_BYTES:
                self._recently_read[entry.id] = data
        return data

    def content(self, file_id: ObjectID) -> bytes:
        """Return the content of a file whose id `id_of` gave earlier.

        Raise StaleBranchError if the file has changed since, because the content with that id is then no longer
        available.
        """
        path = self._paths_by_id.get(file_id, "")
        if self._inventory.id_of(path) != file_id:
            raise StaleBranchError
        return self.read(path) or b""

    def can_append_to(self, path: str) -> bool:
        """Return whether the file is new, or still small enough in bytes and in chunks to be appended to."""
        entry = self._entry_of(path)
        return not entry or (entry.pieces < _MAX_CHUNKS_PER_FILE and entry.size < _APPEND_LIMIT_BYTES)

    def stage(self, path: str, data: bytes) -> ObjectID:
        """Encrypt the file's new content as one chunk for `apply` to use later, and return the content's id.

        If the file has only grown, the chunk holds just the new bytes, so that the old chunks need not be sent again.
        """
        file_id = object_id(BLOB, data)
        old = self._entry_of(path)
        if old and old.id.encode() == file_id:
            return file_id
        if old and begins_with(data, old.id.encode(), old.size):
            offset, appended_to = old.size, old.id
        else:
            offset, appended_to = 0, ""
        blob = self.branch.stage(BLOB, self._cipher.encrypt_chunk(memoryview(data)[offset:]))
        self._context.prepared[path, file_id] = PreparedChunk(blob, len(data), after=appended_to)
        return file_id

    def share_with_workers(self) -> list[dict[Any, Any]]:
        return [self._context.prepared, self._paths_by_id, *self.branch.share_with_workers()]

    def apply(self, changes: Changes) -> None:
        """Put each file id at its path, and delete each file or folder whose id is None."""
        changes = {path: file_id for path, file_id in changes.items() if file_id != self._inventory.id_of(path)}
        for path, file_id in changes.items():
            if file_id and (path, file_id) not in self._context.prepared:
                # No chunk was staged for this path, so the file is being moved or copied from another path. It is
                # staged now, before the loop below can delete the original.
                self.stage(path, self.content(file_id))
        for path, file_id in changes.items():
            if file_id:
                self._put(path, file_id)
            else:
                for file_path in list(self._inventory.files_at(path)):
                    self._remove(file_path)

    def write(self, path: str, data: bytes) -> None:
        """Stage `data` and put it at `path`, in one step. Nothing is pushed yet."""
        self.apply({path: self.stage(path, data)})

    def push(self) -> None:
        """Commit and push the edits, if there are any.

        The commit also gets the new indexes of the edited buckets, a new seal, and the unencrypted file that names the
        key.
        """
        if not self._edited_buckets:
            return
        tree = self._tree
        for bucket in self._edited_buckets:
            if index := self._bucket_index(bucket):
                tree.write(
                    f"{layout.SEALED_DATA}/{bucket}/index", self._cipher.encrypt_chunk(msgspec.json.encode(index))
                )
            else:
                tree.apply({f"{layout.SEALED_DATA}/{bucket}": None})
        # The seal has to name the new git id of the data folder, which is known only once the folders are staged.
        tree.stage_folders()
        data_id = (tree.id_of(layout.SEALED_DATA) or b"").decode()
        # `after` returns the next seal, which notes this write under this machine's writer name.
        seal = (self.seal or Seal()).after(data_id, self._context.writer())
        tree.write(layout.SEAL, self._cipher.encrypt_seal(seal))
        # This file names the key. Its format version, 3, stops the old plugin, which reads only version 2.
        tree.write(layout.SYNC_JSON, encode(EncryptionMarker("session-sync-sealed", 3, self._cipher.key_id)))
        tree.push()
        self.seal = seal
        self._inventory.buckets = self._bucket_ids()
        self._edited_buckets.clear()
        cache.save(self._context.inventory_file, self._inventory)

    def _bucket_ids(self) -> dict[str, bytes]:
        """Map the name of each bucket, which has the form "folder/number", to its git id."""
        folders = {
            folder: self._tree.entries(f"{layout.SEALED_DATA}/{folder}")
            for folder in self._tree.entries(layout.SEALED_DATA)
        }
        return {
            f"{folder}/{name}": git_id
            for folder, buckets in folders.items()
            for name, (_mode, git_id) in buckets.items()
        }

    def _bucket_index(self, bucket: str) -> dict[str, IndexEntry]:
        """Return the bucket's index, which maps the path of each of its files to the file's entry.

        The index is decrypted on first use. Callers edit the result in place.
        """
        if bucket not in self._indexes:
            blob = self._tree.read(f"{layout.SEALED_DATA}/{bucket}/index")
            self._indexes[bucket] = decode(self._cipher.decrypt_chunk(blob), dict[str, IndexEntry]) if blob else {}
        return self._indexes[bucket]

    def _file_ids_in_bucket(self, bucket: str) -> dict[str, bytes]:
        """Map the path of each file in the bucket to the file's id."""
        return {path: entry.id.encode() for path, entry in self._bucket_index(bucket).items()}

    def _entry_of(self, path: str) -> IndexEntry | None:
        """Return the file's entry in its bucket's index, or None if there is no such file."""
        bucket = self._inventory.bucket_of.get(path)
        return self._bucket_index(bucket)[path] if bucket else None

    def _chunk_path(self, path: str, slot: int, number: int) -> str:
        """Return the git path of one chunk of the file at `path`. `number` counts the file's chunks from 0.

        The first chunk is "<bucket>/<slot>", and each later chunk is "<bucket>/<slot>+/<number>".
        """
        first = f"{layout.SEALED_DATA}/{self._inventory.bucket_of[path]}/{slot}"
        return f"{first}+/{number}" if number else first

    def _put(self, path: str, file_id: ObjectID) -> None:
        """Add the chunk that `stage` prepared for this path and id, either appending to the file or replacing it.

        A chunk that appends has in `after` the id of the content that it continues. Raise StaleBranchError if the file
        no longer has that content.
        """
        chunk = self._context.prepared[path, file_id]
        old = self._entry_of(path)
        chunk_number = 0
        if chunk.after:
            if not old or old.id != chunk.after:
                raise StaleBranchError
            chunk_number = old.pieces
        bucket = self._inventory.bucket_of.get(path) or self._bucket_with_room()
        index = self._bucket_index(bucket)
        # A slot is a file's number within its bucket. A file keeps its slot, and a new file gets the lowest free one.
        taken_slots = {entry.slot for entry in index.values()}
        slot = old.slot if old else next(number for number in count() if number not in taken_slots)
        index[path] = IndexEntry(file_id.decode(), chunk.size, slot, pieces=chunk_number + 1)
        self._inventory.put(path, file_id, bucket)
        chunk_path = self._chunk_path(path, slot, chunk_number)
        changes: Changes = {chunk_path: chunk.blob}
        if chunk_number == 0:
            changes[f"{chunk_path}+"] = None  # The further chunks of the old content are deleted.
        self._tree.apply(changes)
        self._edited_buckets.add(bucket)

    def _remove(self, path: str) -> None:
        """Delete the file's index entry and all its chunks."""
        bucket = self._inventory.bucket_of[path]
        entry = self._bucket_index(bucket).pop(path)
        first_chunk = self._chunk_path(path, entry.slot, 0)
        # The later chunks are in a folder that has the first chunk's name with a "+" added. None deletes a path.
        self._tree.apply({first_chunk: None, f"{first_chunk}+": None})
        self._inventory.remove(path)
        self._edited_buckets.add(bucket)

    def _bucket_with_room(self) -> str:
        """Return the name of the first bucket that has room for another file."""
        if self._first_bucket_with_room is None:
            # The first search counts files in the inventory, so that it need not decrypt the index of each full bucket.
            file_counts = Counter(self._inventory.bucket_of.values())
            self._first_bucket_with_room = next(
                number for number in count() if file_counts[_bucket_name(number)] < _FILES_PER_BUCKET
            )
        # Move past the buckets that have filled up since the last call.
        while len(self._bucket_index(_bucket_name(self._first_bucket_with_room))) >= _FILES_PER_BUCKET:
            self._first_bucket_with_room += 1
        return _bucket_name(self._first_bucket_with_room)


def _bucket_name(number: int) -> str:
    """Return the name "folder/number" of a bucket. Buckets are spread over folders to keep each git folder small."""
    return "{}/{}".format(*divmod(number, _BUCKETS_PER_FOLDER))
