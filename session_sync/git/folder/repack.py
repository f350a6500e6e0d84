"""This module writes packs in a folder remote, where nobody runs `git gc`. The caller holds the repository's lock.

The newest version of a file is stored whole, and each older one as a delta against the next.
"""

import functools
import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BufferedReader
from typing import BinaryIO, cast

from dulwich.pack import OFS_DELTA, REF_DELTA, write_pack_index_v2

from session_sync.errors.exceptions import MalformedError
from session_sync.git.folder.objects import FolderObjects
from session_sync.git.folder.packed import StoredEntry
from session_sync.git.folder.staging import Staging
from session_sync.git.folder.superseded import OUR_PACK_PREFIX, PACK_FOLDER
from session_sync.git.objects import ObjectID, make_delta, object_id
from session_sync.git.pack import entry_header, make_entry
from session_sync.system.confined_dir import ConfinedDir

_TEMPORARY_PATH = f"{PACK_FOLDER}/tmp_session_sync"

Successors = dict[ObjectID, ObjectID | None]
"""A map from each object to the base of its delta, or to None if it is to be stored whole. It has no cycle."""
_PackIndex = dict[ObjectID, tuple[int, int]]
"""The (offset, CRC-32) of each entry of a new pack, by object id."""


def pack_staged(branch: FolderObjects, staging: Staging, objects: Iterable[ObjectID]) -> None:
    """Write these staged objects into the repository as one new pack."""
    staged_by_id = {oid: staging.objects[oid] for oid in objects}
    entries = [
        StoredEntry(oid, staged.kind, staged.size, base=None, compressed=functools.partial(staging.compressed, oid))
        for oid, staged in staged_by_id.items()
    ]
    _replace_packs(branch, old_packs=[], to_copy=entries, to_encode={})


def pack_old_versions(branch: FolderObjects, successors: Successors) -> None:
    """Merge all our packs and the objects in `successors` into one pack, and delete those objects' loose files."""
    our_packs = {name: ids for name, ids in branch.packs.contents().items() if name.startswith(OUR_PACK_PREFIX)}
    # An object that git has meanwhile moved into a pack of its own is left there.
    available = {
        oid: successor
        for oid, successor in successors.items()
        if branch.has_loose(oid) or any(oid in ids for ids in our_packs.values())
    }
    entries = [entry for name in our_packs for entry in branch.packs.entries(name)]
    # An object that lies in two packs may have been sent again because one copy is damaged, so it is encoded anew.
    copy_counts = Counter(entry.identity for entry in entries)
    duplicates: Successors = {oid: None for oid, count in copy_counts.items() if count > 1}
    for oid in _replace_packs(branch, old_packs=our_packs, to_copy=entries, to_encode=duplicates | available):
        branch.remove_loose(oid)


def drop_from_pack(branch: FolderObjects, name: str, dropped: set[ObjectID]) -> None:
    """Rewrite the pack `name` without the dropped objects. Deltas whose base is dropped are encoded anew.

    If such a delta cannot be read, raise KeyError or `MalformedError` and leave the pack as it is.
    """
    entries = {entry.identity: entry for entry in branch.packs.entries(name)}
    remaining = [entry for entry in entries.values() if entry.identity not in dropped]
    orphans: Successors = {}
    new_base_by_root: dict[ObjectID, ObjectID] = {}
    for entry in remaining:
        if entry.base and entry.base in dropped:
            # Among orphans whose delta chains end in the same object, the first is stored whole as the others' base.
            new_base = new_base_by_root.setdefault(_delta_chain_root(entry.base, entries), entry.identity)
            orphans[entry.identity] = None if new_base == entry.identity else new_base
    if unreadable := [oid for oid in orphans if object_id(*branch.load(oid)) != oid]:
        raise KeyError(unreadable[0])
    _replace_packs(branch, old_packs=[name], to_copy=remaining, to_encode=orphans)


def _delta_chain_root(oid: ObjectID, entries: dict[ObjectID, StoredEntry]) -> ObjectID:
    """Follow the bases of deltas from `oid`, and return the id at which the chain ends, leaves the pack or loops."""
    visited = set()
    while oid not in visited and oid in entries and (base := entries[oid].base):
        visited.add(oid)
        oid = base
    return oid


def remove_unfinished_packs(branch: FolderObjects) -> None:
    """Delete the temporary files and orphaned indexes that a killed writer left.

    They could keep a purged session's data.
    """
    names = branch.folder.names(PACK_FOLDER)
    for name in names:
        # We write an index first and delete it last, so a pack without one is no leftover, and may be the only copy.
        is_orphan = name.startswith(OUR_PACK_PREFIX) and name.endswith(".idx") and f"{name[:-4]}.pack" not in names
        if is_orphan or f"{PACK_FOLDER}/{name}".startswith(_TEMPORARY_PATH):
            branch.folder.remove(f"{PACK_FOLDER}/{name}")


def _replace_packs(
    branch: FolderObjects, *, old_packs: Iterable[str], to_copy: list[StoredEntry], to_encode: Successors
) -> list[ObjectID]:
    """Write one new pack, delete `old_packs`, and return the ids of the objects that were encoded anew.

    The objects in `to_encode` are read and compressed again, unless they are unreadable. The entries in `to_copy` that
    are then still missing are copied as they are.
    """
    folder = branch.folder
    index: _PackIndex = {}
    for temporary in (_TEMPORARY_PATH, f"{_TEMPORARY_PATH}.pack"):
        folder.remove(temporary)
    with folder.replacing(f"{_TEMPORARY_PATH}.pack", _TEMPORARY_PATH) as file:
        file.write(bytes(12))  # This leaves room for the pack's header, which needs the number of entries.

        def append(oid: ObjectID, entry: bytes) -> None:
            index[oid] = file.tell(), zlib.crc32(entry)
            file.write(entry)

        for oid, encoded_entry in _encode_entries(branch, to_encode):
            append(oid, encoded_entry)
        encoded_ids = list(index)
        for entry in to_copy:
            if entry.identity not in index:
                append(entry.identity, _header_for_copy(entry, file.tell(), index) + entry.compressed())
        checksum = _write_header_and_checksum(folder, file, len(index))
    name = f"{OUR_PACK_PREFIX}{checksum.hex()}"
    if index:
        _install_pack(folder, name, index, checksum)
    branch.packs.close()
    _remove_packs(folder, [old_name for old_name in old_packs if old_name != name])
    return encoded_ids


def _encode_entries(branch: FolderObjects, successors: Successors) -> Iterator[tuple[ObjectID, bytes]]:
    """Yield (id, pack entry) for each readable object. It is a delta against its successor if that is smaller."""

    @functools.lru_cache(16)
    def load_verified(oid: ObjectID | None) -> tuple[int, bytes] | None:
        """Return an object's (kind, content), or None if it is damaged, missing or not among those to encode."""
        if oid and oid in successors:
            with suppress(KeyError, MalformedError):
                kind, data = branch.load(oid)
                if object_id(kind, data) == oid:
                    return kind, data
        return None

    for oid, successor in successors.items():
        if not (loaded := load_verified(oid)):
            continue
        kind, data = loaded
        base = load_verified(successor)
        delta = make_delta(base[1], data) if base and base[0] == kind else data
        if len(delta) + 20 < len(data):  # A delta's entry also holds the 20 bytes of its base's id.
            yield oid, make_entry(REF_DELTA, delta, successor)
        else:
            yield oid, make_entry(kind, data)


def _header_for_copy(entry: StoredEntry, offset: int, index: _PackIndex) -> bytes:
    """Return the header for an entry that is copied to `offset` in a new pack, which so far holds `index`."""
    if entry.kind is None:
        return b""  # The damaged header is copied along with the content.
    if entry.base in index:
        base_offset, _ = index[entry.base]
        return entry_header(OFS_DELTA, entry.size, offset - base_offset)
    return entry_header(REF_DELTA if entry.base else entry.kind, entry.size, entry.base)


def _write_header_and_checksum(folder: ConfinedDir, file: BinaryIO, entry_count: int) -> bytes:
    """Fill in the header of the temporary pack that is open as `file`, append its checksum, and return the checksum."""
    file.seek(0)
    file.write(b"PACK\0\0\0\2" + entry_count.to_bytes(4, "big"))
    file.flush()
    with folder.open(_TEMPORARY_PATH) as written:
        checksum = hashlib.file_digest(cast(BufferedReader, written), "sha1").digest()
    file.seek(0, os.SEEK_END)
    file.write(checksum)
    return checksum


def _install_pack(folder: ConfinedDir, name: str, index: _PackIndex, checksum: bytes) -> None:
    """Write the index of the finished temporary pack, and then give the pack its final name."""
    try:
        with folder.replacing(f"{PACK_FOLDER}/{name}.idx", _TEMPORARY_PATH) as file:
            index_entries = sorted((bytes.fromhex(oid.decode()), offset, crc) for oid, (offset, crc) in index.items())
            write_pack_index_v2(file, index_entries, checksum)
        folder.rename(f"{_TEMPORARY_PATH}.pack", f"{name}.pack")
    finally:
        folder.remove(f"{_TEMPORARY_PATH}.pack")
    folder.flush(PACK_FOLDER)


def _remove_packs(folder: ConfinedDir, names: list[str]) -> None:
    """Delete all files of these packs, our temporary files, and git's multi-pack index, which is now out of date."""
    stale_prefixes = ("multi-pack-index", _TEMPORARY_PATH.rpartition("/")[2], *(f"{name}." for name in names))
    # The .pack files are deleted first, so that a kill cannot leave content that no index leads to.
    for file_name in sorted(folder.names(PACK_FOLDER), key=lambda name: not name.endswith(".pack")):
        if file_name.startswith(stale_prefixes):
            folder.remove(f"{PACK_FOLDER}/{file_name}")
