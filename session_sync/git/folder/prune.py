"""Frees what our own cuts dropped from a folder remote, and only as far as nothing else uses it."""

import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from dulwich.index import read_index
from msgspec import Struct

from session_sync.errors.exceptions import CorruptError, MalformedError
from session_sync.git.branch import AUTHOR, parse_commit
from session_sync.git.folder.objects import FolderObjects
from session_sync.git.folder.refs import all_refs, read_ref
from session_sync.git.folder.repack import drop_from_pack
from session_sync.git.folder.superseded import OURS, PACKS
from session_sync.git.objects import COMMIT, TAG, TREE, ObjectID
from session_sync.git.tree import read_entries
from session_sync.system.confined_dir import ConfinedDir

NOTE = "session-sync.dropped-"
"""With a tip's id after it. The file is empty, or lists the objects that were let go with that tip."""
_LARGEST_COMMIT = 1 << 20
_ID = re.compile(rb"\b[0-9a-f]{40}\b")


class PruneResult(Struct, frozen=True):
    has_freed: bool = False
    is_kept_by_others: bool = False
    damaged_packs: list[str] = []
    """They may have some of what was dropped."""


def prune(branch: FolderObjects) -> PruneResult:
    """The caller holds the repository's lock."""
    folder = branch.folder
    notes = [name for name in folder.names("") if name.startswith(NOTE) and folder.kind(name) == stat.S_IFREG]
    if not notes:
        return PruneResult()
    # The history cannot be walked through these, and would be left in them for good.
    if unusable := branch.packs.unusable():
        return PruneResult(damaged_packs=unusable)
    # They record the history that we were asked to cut.
    is_head = (folder.read("HEAD", 4096) or b"").split()[-1:] == [branch.ref.encode()]
    own_logs = [f"logs/{branch.ref}", *(["logs/HEAD"] if is_head else [])]
    ours = _reachable(branch, filter(None, [read_ref(folder, branch.ref)]), set())
    kept, unfinished = _reachable(branch, _in_use(folder, own_logs), ours), set()
    dropped: set[ObjectID] = set()
    for note in notes:
        if not (listed := _ids_in(folder, note)):
            # Written out before anything is deleted, because a half-pruned history cannot be walked.
            listed = _reachable(branch, map(ObjectID, _ID.findall(note.encode(errors="replace"))), ours) - ours
            folder.write(note, b"\n".join(listed))
        dropped |= listed - kept
        # It is freed by the first cut after those refs are gone.
        unfinished |= {note} if listed & kept - ours else set()
    if abandoned := _abandoned_lines(branch, dropped, kept):
        dropped |= _reachable(branch, abandoned, kept | dropped) - kept
        folder.write(notes[0], b"\n".join(dropped | _ids_in(folder, notes[0])))
    if dropped:
        # These would name commits that are gone. Git rebuilds its indexes.
        for path in [*own_logs, "objects/info/commit-graph", *folder.files_below("objects/info/commit-graphs")]:
            folder.remove(path)
    holding = {name for name, contents in branch.packs.contents().items() if contents & dropped}
    protected = {name for name in holding if folder.kind(f"{PACKS}/{name}.keep")}
    damaged = [name for name in holding - protected if not _thin_out(branch, name, dropped)]
    for identity in dropped:
        branch.remove_loose(identity)
    for note in set(notes) - unfinished if not (protected or damaged) else ():
        folder.remove(note)
    return PruneResult(bool(dropped), bool(unfinished or protected), damaged)


def _abandoned_lines(branch: FolderObjects, dropped: set[ObjectID], kept: set[ObjectID]) -> set[ObjectID]:
    """Our commits that went on from the dropped ones. A backup that was copied over the folder leaves them behind."""
    children: dict[ObjectID, list[ObjectID]] = {}
    packed = [ids for name, ids in branch.packs.contents().items() if name.startswith(OURS)]
    for identity in branch.loose_ids().union(*packed) - dropped - kept:
        with suppress(KeyError, MalformedError):
            kind, data = branch.load(identity, _LARGEST_COMMIT)
            if kind == COMMIT and (commit := parse_commit(data)).author == AUTHOR and commit.parents:
                children.setdefault(commit.parents[0], []).append(identity)
    found = [child for parent in children.keys() & dropped for child in children[parent]]
    for commit_id in found:  # Grows as it goes.
        found += children.get(commit_id, [])
    return set(found)


def _in_use(folder: ConfinedDir, own_logs: list[str]) -> Iterator[ObjectID]:
    """All that git itself would keep: refs, reflogs, and the heads and indexes of work trees."""
    yield from all_refs(folder).values()
    heads = [name for name in folder.names("") if name.endswith("HEAD") or name == "index"]
    for path in [*heads, *folder.files_below("logs"), *folder.files_below("worktrees")]:
        if folder.kind(path) != stat.S_IFREG or path in own_logs:
            continue
        if path.rpartition("/")[2].startswith(("index", "sharedindex.")):
            try:
                with folder.open(path) as index:
                    yield from [entry.sha for entry in read_index(index)]
            except Exception as error:  # dulwich raises all kinds on an index that it does not know.
                raise CorruptError(f"{path} cannot be read, so nothing was deleted") from error
        else:
            yield from _ids_in(folder, path)


def _ids_in(folder: ConfinedDir, path: str) -> set[ObjectID]:
    return set(_ID.findall(folder.read(path) or b""))


def _reachable(branch: FolderObjects, roots: Iterable[ObjectID], known: set[ObjectID]) -> set[ObjectID]:
    seen, pending = set(known), list(roots)
    while pending:
        if (identity := pending.pop()) in seen:
            continue
        seen.add(identity)
        # What is missing or damaged leads nowhere, and must not keep the rest from being freed.
        with suppress(KeyError, MalformedError):
            kind, data = branch.load(identity)
            if kind == COMMIT:
                commit = parse_commit(data)
                pending += [commit.tree, *commit.parents]
            elif kind == TAG:
                pending += _ID.findall(data)[:1]
            elif kind == TREE:
                entries = read_entries(branch, identity).values()
                pending += [each for mode, each in entries if stat.S_ISDIR(mode)]
                seen.update(each for mode, each in entries if not stat.S_ISDIR(mode))
    return seen


def _thin_out(branch: FolderObjects, pack: str, dropped: set[ObjectID]) -> bool:
    with suppress(KeyError, MalformedError):
        drop_from_pack(branch, pack, dropped)
        return True
    return False
