"""This module deletes from a folder remote the objects that our own truncations dropped, unless they are still used."""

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
from session_sync.git.folder.superseded import OUR_PACK_PREFIX, PACK_FOLDER
from session_sync.git.objects import COMMIT, TAG, TREE, ObjectID
from session_sync.git.tree import read_entries
from session_sync.i18n.messages import tr
from session_sync.system.confined_dir import ConfinedDir

DROPPED_FILE_PREFIX = "session-sync.dropped-"
"""The start of the name of a drop file, which asks for pruning. The id of a dropped tip follows it.

The file is empty, or lists the objects that were dropped with that tip.
"""
_LARGEST_COMMIT = 1 << 20
_ID = re.compile(rb"\b[0-9a-f]{40}\b")


class PruneResult(Struct, frozen=True):
    has_freed: bool = False
    """Whether any objects were found to delete."""
    is_kept_by_others: bool = False
    """Whether another ref, or a pack's `.keep` file, keeps some of the dropped objects."""
    damaged_packs: list[str] = []
    """The names of the damaged packs, which may still hold some of the dropped objects."""


def prune(branch: FolderObjects) -> PruneResult:
    """Delete the git objects that we have dropped from a folder remote, unless something still uses them.

    A *drop file* in the repository names the objects that a truncation, a deleted branch or a failed push left behind.
    The drop file is removed once its objects are gone. Until then, each later prune tries again. The caller holds the
    repository's write lock.
    """
    folder = branch.folder
    drop_files = _list_drop_files(folder)
    if not drop_files:
        return PruneResult()
    # If a pack is unreadable, we cannot follow the dropped commits in it to their files and parents. We would miss
    # those objects and still remove the drop file, so they would never be deleted. Therefore delete nothing yet.
    if unusable := branch.packs.unusable():
        return PruneResult(damaged_packs=unusable)
    own_reflogs = _own_reflogs(branch)
    on_our_branch = _reachable(branch, filter(None, [read_ref(folder, branch.ref)]), set())
    in_use = _reachable(branch, _ids_in_use(folder, own_reflogs), on_our_branch)
    dropped: set[ObjectID] = set()
    unfinished_files = set()
    for drop_file in drop_files:
        listed = _expand_drop_file(branch, drop_file, on_our_branch)
        dropped |= listed - in_use
        if listed & (in_use - on_our_branch):
            # Other refs use some of these objects. The first prune after those refs are gone will free them.
            unfinished_files.add(drop_file)
    # Also delete our own unused commits that descend from a dropped commit, because they may hold the same data.
    if abandoned := _abandoned_commits(branch, dropped, in_use):
        dropped |= _reachable(branch, abandoned, in_use | dropped) - in_use
        # Save the longer list before deleting anything, so that the next prune can finish the work after a kill.
        folder.write(drop_files[0], b"\n".join(dropped | _ids_in_file(folder, drop_files[0])))
    protected_packs, damaged_packs = _delete_objects(branch, dropped, own_reflogs)
    # A protected or damaged pack still holds dropped objects, so all drop files then stay for the next prune.
    if not (protected_packs or damaged_packs):
        for drop_file in set(drop_files) - unfinished_files:
            folder.remove(drop_file)
    return PruneResult(
        has_freed=bool(dropped),
        is_kept_by_others=bool(unfinished_files or protected_packs),
        damaged_packs=damaged_packs,
    )


def _list_drop_files(folder: ConfinedDir) -> list[str]:
    """Return the names of the drop files, each of which names git objects that are waiting to be deleted."""
    names = folder.names("")
    return [name for name in names if name.startswith(DROPPED_FILE_PREFIX) and folder.kind(name) == stat.S_IFREG]


def _own_reflogs(branch: FolderObjects) -> list[str]:
    """Return the paths of git's reflogs for this branch, including HEAD's reflog if HEAD points at the branch.

    A reflog lists a ref's earlier commits, and pruning normally spares those commits. These reflogs list the very git
    history that the user asked us to truncate, so pruning ignores and deletes them.
    """
    reflogs = [f"logs/{branch.ref}"]
    head = branch.folder.read("HEAD", 4096) or b""
    if head.split()[-1:] == [branch.ref.encode()]:
        reflogs.append("logs/HEAD")
    return reflogs


def _expand_drop_file(branch: FolderObjects, drop_file: str, on_our_branch: set[ObjectID]) -> set[ObjectID]:
    """Return the ids of the git objects that a drop file, which is a request for pruning, asks to delete.

    An empty drop file stands for the commit in its file name, and for everything reachable from that commit that is not
    in `on_our_branch`. Those ids are written into the file now. Otherwise a prune that was killed halfway could not
    find the remaining objects again, because the commits that lead to them would be gone.
    """
    if listed := _ids_in_file(branch.folder, drop_file):
        return listed
    tips = map(ObjectID, _ID.findall(drop_file.encode(errors="replace")))
    listed = _reachable(branch, tips, on_our_branch) - on_our_branch
    branch.folder.write(drop_file, b"\n".join(listed))
    return listed


def _delete_objects(
    branch: FolderObjects, dropped: set[ObjectID], own_reflogs: list[str]
) -> tuple[set[str], list[str]]:
    """Delete the `dropped` git objects from packs and loose files, along with `own_reflogs` and git's commit graphs.

    Return the names of the packs that still hold dropped objects, in two groups: (packs that a `.keep` file forbids us
    to rewrite, packs that are too damaged to rewrite).
    """
    folder = branch.folder
    if dropped:
        # Reflogs and commit graphs list commit ids, and git reports errors if those commits are gone. So delete these
        # files too. A commit graph is only a cache, which git can rebuild.
        for path in [*own_reflogs, "objects/info/commit-graph", *folder.files_below("objects/info/commit-graphs")]:
            folder.remove(path)
    affected_packs = {name for name, contents in branch.packs.contents().items() if contents & dropped}
    protected_packs = {name for name in affected_packs if folder.kind(f"{PACK_FOLDER}/{name}.keep")}
    damaged_packs = []
    for name in affected_packs - protected_packs:
        if not _try_dropping_from_pack(branch, name, dropped):
            damaged_packs.append(name)
    for oid in dropped:
        branch.remove_loose(oid)
    return protected_packs, damaged_packs


def _abandoned_commits(branch: FolderObjects, dropped: set[ObjectID], in_use: set[ObjectID]) -> set[ObjectID]:
    """Return the ids of the commits by session-sync that descend from a `dropped` commit, and are not `in_use`.

    Such commits appear when a backup is copied over the folder: the branch moves back, and the newer commits stay on
    the disk with no ref. They may hold the same data as the dropped commits, so they have to be deleted too.
    """
    # `children` maps each commit to the unused commits by session-sync that have it as their first parent.
    children: dict[ObjectID, list[ObjectID]] = {}
    packed = [ids for name, ids in branch.packs.contents().items() if name.startswith(OUR_PACK_PREFIX)]
    for oid in branch.loose_ids().union(*packed) - dropped - in_use:
        with suppress(KeyError, MalformedError):
            # Only commits matter here, so an object that is too large to be one is skipped, like an unreadable one.
            kind, data = branch.load(oid, _LARGEST_COMMIT)
            if kind == COMMIT and (commit := parse_commit(data)).author == AUTHOR and commit.parents:
                children.setdefault(commit.parents[0], []).append(oid)
    descendants = [child for parent in children.keys() & dropped for child in children[parent]]
    for commit_id in descendants:  # The list grows while the loop runs.
        descendants += children.get(commit_id, [])
    return set(descendants)


def _ids_in_use(folder: ConfinedDir, own_reflogs: list[str]) -> Iterator[ObjectID]:
    """Yield the ids that git itself would keep: those in refs, in reflogs, and in work trees' heads and indexes.

    The files in `own_reflogs` are skipped.
    """
    yield from all_refs(folder).values()
    # Files such as HEAD and FETCH_HEAD hold ids as text. An "index" is git's binary list of staged files.
    heads = [name for name in folder.names("") if name.endswith("HEAD") or name == "index"]
    for path in [*heads, *folder.files_below("logs"), *folder.files_below("worktrees")]:
        if folder.kind(path) != stat.S_IFREG or path in own_reflogs:
            continue
        if path.rpartition("/")[2].startswith(("index", "sharedindex.")):
            try:
                with folder.open(path) as index:
                    yield from [entry.sha for entry in read_index(index)]
            except Exception as error:  # dulwich raises many kinds of error on an unknown index format.
                raise CorruptError(tr("{path} cannot be read, so nothing was deleted", path=path)) from error
        else:
            yield from _ids_in_file(folder, path)


def _ids_in_file(folder: ConfinedDir, path: str) -> set[ObjectID]:
    """Return all object ids that appear in the text of a file. A missing file has none."""
    return set(_ID.findall(folder.read(path) or b""))


def _reachable(branch: FolderObjects, roots: Iterable[ObjectID], already_visited: set[ObjectID]) -> set[ObjectID]:
    """Return `already_visited`, plus the ids of all git objects that can be reached from the objects `roots`.

    The walk follows tags, parents and trees, and stops at any object in `already_visited`.
    """
    visited = set(already_visited)
    pending = list(roots)
    while pending:
        oid = pending.pop()
        if oid in visited:
            continue
        visited.add(oid)
        # Skip a missing or damaged object. Otherwise one bad object would prevent all pruning.
        with suppress(KeyError, MalformedError):
            kind, data = branch.load(oid)
            if kind == COMMIT:
                commit = parse_commit(data)
                pending += [commit.tree, *commit.parents]
            elif kind == TAG:
                # The first id in a tag is the object that the tag points at.
                pending += _ID.findall(data)[:1]
            elif kind == TREE:
                entries = read_entries(branch, oid).values()
                pending += [child_id for mode, child_id in entries if stat.S_ISDIR(mode)]
                # A file refers to no other object, so it counts as visited without being read.
                visited.update(child_id for mode, child_id in entries if not stat.S_ISDIR(mode))
    return visited


def _try_dropping_from_pack(branch: FolderObjects, pack: str, dropped: set[ObjectID]) -> bool:
    """Rewrite a pack without the dropped objects, and tell whether that worked. It fails for a damaged pack."""
    with suppress(KeyError, MalformedError):
        drop_from_pack(branch, pack, dropped)
        return True
    return False
