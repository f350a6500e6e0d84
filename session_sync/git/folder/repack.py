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
"""Maps the id of each object in a new pack to the (offset, CRC-32) of its entry."""


def pack_staged(branch: FolderObjects, staging: Staging, objects: Iterable[ObjectID]) -> None:
    """Write these staged objects into the repository as one new pack.

    The objects are already compressed in `staging`, so they are copied as they are. No object is encoded anew or stored
    as a delta, and no old pack is replaced.
    """
    staged_by_id = {oid: staging.objects[oid] for oid in objects}
    entries = [
        StoredEntry(oid, staged.kind, staged.size, base=None, compressed=functools.partial(staging.compressed, oid))
        for oid, staged in staged_by_id.items()
    ]
    _replace_packs(branch, old_packs=[], to_copy=entries, to_encode={})


def pack_old_versions(branch: FolderObjects, successors: Successors) -> None:
    """Save space by merging the packs that session-sync wrote, and the old versions of files, into one new git pack.

    `successors` maps each object to pack to the version that replaced it, or to None for a newest version. An old
    version is stored as a delta against its successor. The loose files of the packed objects are then deleted.
    """
    our_packs = {name: ids for name, ids in branch.packs.contents().items() if name.startswith(OUR_PACK_PREFIX)}
    # Take only objects that are loose or in our packs. If `git gc` has moved an object into one of git's own packs,
    # packing the object here would store it twice.
    available = {
        oid: successor
        for oid, successor in successors.items()
        if branch.has_loose(oid) or any(oid in ids for ids in our_packs.values())
    }
    entries = [entry for name in our_packs for entry in branch.packs.entries(name)]
    # An object that lies in two packs may have been pushed again because one copy is damaged. Copying its bytes could
    # pick the damaged copy. So such an object is read, checked against its hash, and stored whole.
    copy_counts = Counter(entry.oid for entry in entries)
    duplicates: Successors = {oid: None for oid, count in copy_counts.items() if count > 1}
    # `_replace_packs` returns the ids from `to_encode` that went into the new pack.
    for oid in _replace_packs(branch, old_packs=our_packs, to_copy=entries, to_encode=duplicates | available):
        branch.remove_loose(oid)


def drop_from_pack(branch: FolderObjects, name: str, dropped: set[ObjectID]) -> None:
    """Rewrite the git pack `name` without the `dropped` objects.

    A remaining delta whose base object is dropped is an *orphan*, and has to be encoded anew. If an orphan cannot be
    read, rewriting would lose it. In that case raise KeyError or `MalformedError`, and leave the pack as it is.
    """
    entries = {entry.oid: entry for entry in branch.packs.entries(name)}
    remaining = [entry for entry in entries.values() if entry.oid not in dropped]
    orphans = _choose_new_bases(remaining, entries, dropped)
    if unreadable := [oid for oid in orphans if object_id(*branch.load(oid)) != oid]:
        raise KeyError(unreadable[0])
    _replace_packs(branch, old_packs=[name], to_copy=remaining, to_encode=orphans)


def _choose_new_bases(
    remaining: list[StoredEntry], entries: dict[ObjectID, StoredEntry], dropped: set[ObjectID]
) -> Successors:
    """Map each `remaining` delta whose base object is `dropped` to a new base, or to None if it is to be stored whole.

    `entries` are all entries of the git pack. Deltas whose chains of bases end in the same object have similar
    content. So the first delta of each such group is stored whole, and becomes the base of the others.
    """
    new_bases: Successors = {}
    new_base_by_root: dict[ObjectID, ObjectID] = {}
    for entry in remaining:
        if entry.base and entry.base in dropped:
            new_base = new_base_by_root.setdefault(_delta_chain_root(entry.base, entries), entry.oid)
            new_bases[entry.oid] = None if new_base == entry.oid else new_base
    return new_bases


def _delta_chain_root(oid: ObjectID, entries: dict[ObjectID, StoredEntry]) -> ObjectID:
    """Follow the bases of deltas from `oid`, and return the id at which the chain ends, leaves the pack or loops."""
    visited = set()
    while oid not in visited and oid in entries and (base := entries[oid].base):
        visited.add(oid)
        oid = base
    return oid


def remove_unfinished_packs(branch: FolderObjects) -> None:
    """Delete what a process left when it was killed while writing a git pack: temporary files, and lone indexes.

    Pruning does not look into these files, so they could otherwise preserve data of a purged session.
    """
    names = branch.folder.names(PACK_FOLDER)
    for name in names:
        # We write a pack's .idx file before its .pack file, and delete the .idx file last. So a kill can leave only a
        # lone .idx file. A lone .pack file has another cause and may hold the only copy of its objects, so it stays.
        is_orphan = name.startswith(OUR_PACK_PREFIX) and name.endswith(".idx") and f"{name[:-4]}.pack" not in names
        if is_orphan or f"{PACK_FOLDER}/{name}".startswith(_TEMPORARY_PATH):
            branch.folder.remove(f"{PACK_FOLDER}/{name}")


def _replace_packs(
    branch: FolderObjects, *, old_packs: Iterable[str], to_copy: list[StoredEntry], to_encode: Successors
) -> list[ObjectID]:
    """Write one new git pack, delete `old_packs`, and return the ids of the objects from `to_encode` that it holds.

    `to_encode` maps objects to the base for their delta, or to None for no delta. These objects are read and compressed
    anew, and skipped if they are unreadable. Then each entry of `to_copy` that is not yet in the new pack is copied
    without being decompressed.
    """
    folder = branch.folder
    index: _PackIndex = {}
    # Delete any temporary files that an interrupted run has left.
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
            if entry.oid not in index:
                append(entry.oid, _header_for_copy(entry, file.tell(), index) + entry.compressed())
        checksum = _write_header_and_checksum(folder, file, len(index))
    name = f"{OUR_PACK_PREFIX}{checksum.hex()}"
    # The new pack is installed only if it holds at least one object.
    if index:
        _install_pack(folder, name, index, checksum)
    branch.packs.close()
    # A pack is named after its content, so the new pack may have an old pack's name. That pack has to stay.
    _remove_packs(folder, [old_name for old_name in old_packs if old_name != name])
    return encoded_ids


def _encode_entries(branch: FolderObjects, successors: Successors) -> Iterator[tuple[ObjectID, bytes]]:
    """Yield (id, git pack entry) for each readable object in `successors`.

    `successors` maps each object to a similar object, usually its next version, or to None. The entry is a delta
    against that similar object if the delta is smaller than the whole object.
    """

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
        # `base` is (kind, content). Git allows a delta only between objects of the same kind.
        delta = make_delta(base[1], data) if base and base[0] == kind else data
        if len(delta) + 20 < len(data):  # A delta's entry also holds the 20 bytes of its base's id.
            yield oid, make_entry(REF_DELTA, delta, successor)
        else:
            yield oid, make_entry(kind, data)


def _header_for_copy(entry: StoredEntry, offset: int, index: _PackIndex) -> bytes:
    """Return the header for an entry that is being copied to `offset` in a new git pack.

    `index` has the offsets of the objects that are already in the new pack. If the entry is a delta against one of
    those objects, the header names that base by its distance, which is shorter than its id.
    """
    if entry.kind is None:
        return b""  # The old header was unreadable. It is part of the entry's body, and is copied unchanged.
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
    """Write the index of the finished temporary pack, and then give the pack its final name.

    `index` maps each object's id to the (offset, CRC-32) of its entry in the pack. `checksum` is the hash at the end of
    the pack, which git repeats in the index.
    """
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
    # Delete each .pack file before its index. Otherwise a kill could leave a .pack file without an index, and pruning
    # could never find or delete the data in that file.
    for file_name in sorted(folder.names(PACK_FOLDER), key=lambda name: not name.endswith(".pack")):
        if file_name.startswith(stale_prefixes):
            folder.remove(f"{PACK_FOLDER}/{file_name}")
