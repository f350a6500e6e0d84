"""Writes packs in a folder remote, where nobody runs `git gc`. The caller holds the repository's lock.

The newest version of a file is stored whole, and each older one as a delta against the next.
"""

import functools
import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedReader
from typing import cast

from dulwich.pack import OFS_DELTA, REF_DELTA, write_pack_index_v2

from session_sync.errors.exceptions import MalformedError
from session_sync.git.folder.objects import FolderObjects
from session_sync.git.folder.packed import StoredEntry
from session_sync.git.folder.staging import Staging
from session_sync.git.folder.superseded import OURS, PACKS
from session_sync.git.objects import ObjectID, make_delta, object_id
from session_sync.git.pack import entry_header, make_entry

_UNFINISHED = f"{PACKS}/tmp_session_sync"

Successors = dict[ObjectID, ObjectID | None]
"""Objects, each with the one to store it as a delta against. These form no cycle."""


def pack_new(branch: FolderObjects, staging: Staging, objects: Iterable[ObjectID]) -> None:
    staged = {each: staging.objects[each] for each in objects}
    entries = [
        StoredEntry(identity, each.kind, each.size, None, functools.partial(staging.compressed, identity))
        for identity, each in staged.items()
    ]
    _rewrite(branch, [], entries, {})


def pack_old_versions(branch: FolderObjects, successors: Successors) -> None:
    """Makes one pack of those objects and all our packs."""
    ours = {name: ids for name, ids in branch.packs.contents().items() if name.startswith(OURS)}
    # Whatever git has packed meanwhile is left to it.
    at_hand = {each for each in successors if branch.has_loose(each) or any(each in ids for ids in ours.values())}
    entries = [entry for name in ours for entry in branch.packs.entries(name)]
    # What lies in two packs may have been sent again because one copy is damaged.
    twice: Successors = {
        each: None for each, copies in Counter(each.identity for each in entries).items() if copies > 1
    }
    fresh = twice | {each: successors[each] for each in successors if each in at_hand}
    for identity in _rewrite(branch, ours, entries, fresh):
        branch.remove_loose(identity)


def drop_from_pack(branch: FolderObjects, name: str, dropped: set[ObjectID]) -> None:
    entries = {each.identity: each for each in branch.packs.entries(name)}
    orphans: Successors = {}
    heirs: dict[ObjectID, ObjectID] = {}
    for entry in entries.values():
        if entry.identity not in dropped and entry.base and entry.base in dropped:
            # Of those whose chains end in one object, the first takes its place.
            root, seen = entry.base, set()
            while root not in seen and root in entries and (further := entries[root].base):
                seen.add(root)
                root = further
            heir = heirs.setdefault(root, entry.identity)
            orphans[entry.identity] = None if heir == entry.identity else heir
    if unreadable := [each for each in orphans if object_id(*branch.load(each)) != each]:
        raise KeyError(unreadable[0])
    _rewrite(branch, [name], [each for each in entries.values() if each.identity not in dropped], orphans)


def clear_up_packing(branch: FolderObjects) -> None:
    """What a killed writer left could keep a purged session."""
    names = branch.folder.names(PACKS)
    for name in names:
        # An index comes first and goes last, so a pack without one is not a leftover, and may be the only copy.
        is_orphan = name.startswith(OURS) and name.endswith(".idx") and f"{name[:-4]}.pack" not in names
        if is_orphan or f"{PACKS}/{name}".startswith(_UNFINISHED):
            branch.folder.remove(f"{PACKS}/{name}")


def _rewrite(
    branch: FolderObjects, old: Iterable[str], entries: list[StoredEntry], fresh: Successors
) -> list[ObjectID]:
    """One pack in place of the old ones. `entries` are copied, and `fresh` ones encoded anew. Returns the latter."""
    folder = branch.folder

    @functools.lru_cache(16)
    def content(identity: ObjectID | None) -> tuple[int, bytes] | None:
        with suppress(KeyError, MalformedError):
            if identity in fresh and identity and object_id(*(found := branch.load(identity))) == identity:
                return found
        return None

    index: dict[ObjectID, tuple[int, int]] = {}
    for temporary in (_UNFINISHED, f"{_UNFINISHED}.pack"):
        folder.remove(temporary)
    with folder.replacing(f"{_UNFINISHED}.pack", _UNFINISHED) as file:
        file.write(bytes(12))

        def put(identity: ObjectID, entry: bytes) -> None:
            index[identity] = file.tell(), zlib.crc32(entry)
            file.write(entry)

        for identity, successor in fresh.items():
            if found := content(identity):
                (kind, data), base = found, content(successor)
                delta = make_delta(base[1], data) if base and base[0] == kind else data
                put(
                    identity,
                    make_entry(REF_DELTA, delta, successor) if len(delta) + 20 < len(data) else make_entry(kind, data),
                )
        encoded = list(index)
        for each in entries:
            if each.identity not in index:
                if each.kind is None:
                    header = b""
                elif each.base in index:
                    header = entry_header(OFS_DELTA, each.size, file.tell() - index[each.base][0])
                else:
                    header = entry_header(REF_DELTA if each.base else each.kind, each.size, each.base)
                put(each.identity, header + each.compressed())
        file.seek(0)
        file.write(b"PACK\0\0\0\2" + len(index).to_bytes(4, "big"))
        file.flush()
        with folder.open(_UNFINISHED) as written:
            checksum = hashlib.file_digest(cast(BufferedReader, written), "sha1").digest()
        file.seek(0, os.SEEK_END)
        file.write(checksum)
    name = f"{OURS}{checksum.hex()}"
    if index:
        try:
            with folder.replacing(f"{PACKS}/{name}.idx", _UNFINISHED) as file:
                listed = sorted((bytes.fromhex(each.decode()), *at) for each, at in index.items())
                write_pack_index_v2(file, listed, checksum)
            folder.rename(f"{_UNFINISHED}.pack", f"{name}.pack")
        finally:
            folder.remove(f"{_UNFINISHED}.pack")
        folder.flush(PACKS)
    branch.packs.close()
    stale = ("multi-pack-index", _UNFINISHED.rpartition("/")[2], *(f"{each}." for each in old if each != name))
    # The content goes first, so that a kill cannot leave it where no index leads to it.
    for file_name in sorted(folder.names(PACKS), key=lambda each: not each.endswith(".pack")):
        if file_name.startswith(stale):
            folder.remove(f"{PACKS}/{file_name}")
    return encoded
