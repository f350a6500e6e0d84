"""Frees what a cut history held in a path remote. dulwich's own collector loads every object."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dulwich.object_format import DEFAULT_OBJECT_FORMAT
from dulwich.object_store import DiskObjectStore
from dulwich.objects import Tag
from dulwich.pack import load_pack_index

from session_sync.errors import Malformed
from session_sync.files import write_file
from session_sync.git.objects import TAG, ObjectID
from session_sync.git.tree import walk_tree

if TYPE_CHECKING:
    from session_sync.git.path_branch import PathBranch

# Git moves a push's objects in just before the branch, and does not know our lock.
_GRACE_SECONDS = 3600


def prune(branch: "PathBranch", tips: list[ObjectID]) -> None:
    """The caller holds the repository's lock, and `tips` are all of its refs."""
    objects = branch.root / "objects"
    store = DiskObjectStore(objects)
    try:
        kept = _reachable(branch, store, tips, set())
        # A note whose tip is still in use belongs to a cut that lost its race, or has yet to push.
        notes = [
            note for note in branch.root.glob("session-sync.dropped-*") if _tip_of(note) not in kept or _is_old(note)
        ]
        for note in notes:
            if not note.stat().st_size:
                # Written out before anything is deleted, because a half-pruned history cannot be walked.
                with suppress(Malformed, KeyError):
                    write_file(note, b"\n".join(_reachable(branch, store, [_tip_of(note)], kept) - kept), mode=0o666)
        dropped = {ObjectID(line) for note in notes for line in note.read_bytes().split()} - kept
        for index in objects.glob("pack/*.idx"):
            _thin_out(branch, store, index, kept, dropped)
    finally:
        store.close()
    loose = {path: ObjectID((path.parent.name + path.name).encode()) for path in objects.glob("??/*")}
    for path, identity in loose.items():
        ours = path.name.startswith("tmp_obj_") and len(path.name) > len("tmp_obj_XXXXXX")
        if identity in dropped or ours or (identity not in kept and _is_old(path)):
            path.unlink(missing_ok=True)
    if dropped:
        # These indexes would name commits that are gone. Git rebuilds them.
        shutil.rmtree(objects / "info" / "commit-graphs", ignore_errors=True)
        for path in [*objects.glob("info/commit-graph"), *objects.glob("pack/multi-pack-index*")]:
            path.unlink()
        for log in ("HEAD", f"refs/heads/{branch.name}"):
            (branch.root / "logs" / log).unlink(missing_ok=True)
    for note in notes:
        note.unlink()


def _tip_of(note: Path) -> ObjectID:
    return ObjectID(note.name.rpartition("-")[2].encode())


def _reachable(
    branch: "PathBranch", store: DiskObjectStore, tips: list[ObjectID], known: set[ObjectID]
) -> set[ObjectID]:
    seen = set(known)
    pending = list(tips)
    while pending:
        identity = pending.pop()
        if identity in seen:
            continue
        seen.add(identity)
        if identity in tips and (found := store[identity]).type_num == TAG:
            assert isinstance(found, Tag)
            tips = [*tips, found.object[1]]
            pending.append(found.object[1])
            continue
        commit = branch.commit(identity)
        pending += commit.parents
        for _ in walk_tree(branch, commit.tree, seen):
            pass
    return seen


def _thin_out(
    branch: "PathBranch", store: DiskObjectStore, index: Path, kept: set[ObjectID], dropped: set[ObjectID]
) -> None:
    listing = load_pack_index(index, DEFAULT_OBJECT_FORMAT)
    try:
        contents = set(listing)
    finally:
        listing.close()
    if contents & dropped or (contents - kept and _is_old(index)):
        for identity in contents & kept:
            if not branch.loose_path(identity).exists():
                branch.write_loose(identity, *store.get_raw(identity))
        for path in [index, *index.parent.glob(f"{index.stem}.*")]:
            path.unlink(missing_ok=True)


def _is_old(path: Path) -> bool:
    return path.exists() and time.time() - path.stat().st_mtime > _GRACE_SECONDS
