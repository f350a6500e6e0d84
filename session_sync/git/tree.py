"""The files of one commit, loaded a folder at a time, and edits that become the next commit."""

import stat
from collections.abc import Iterator, Mapping

from dulwich.errors import ObjectFormatException
from dulwich.objects import parse_tree, serialize_tree, sorted_tree_items

from session_sync.errors.exceptions import CorruptError
from session_sync.git.branch import Branch
from session_sync.git.objects import BLOB, TREE, ObjectID

Entries = dict[str, tuple[int, ObjectID]]
Changes = dict[str, ObjectID | None]
"""Paths and their new content. None deletes a file or a whole folder."""

_FILE_MODE = 0o100644
_FEW = 50


class Tree:
    def __init__(self, branch: Branch, tip: ObjectID | None, *, replacing: ObjectID | None = None) -> None:
        """With `replacing`, the first push starts a new history in place of that tip."""
        self._replacing = replacing
        self.branch = branch
        self.tip = tip
        self._root = branch.commit(tip).tree if tip else None
        self._folders: dict[str, Entries] = {"": read_entries(branch, self._root) if self._root else {}}
        self._edited: set[str] = set()
        self._unpushed: list[ObjectID] = []
        self._swaps: dict[str, list[tuple[str, tuple[int, ObjectID] | None, tuple[int, ObjectID] | None]]] = {}
        """In each edited folder: names, with their old and new entries."""

    @property
    def is_edited(self) -> bool:
        return bool(self._edited)

    def entries(self, folder: str) -> Entries:
        """A folder's entries; none if there is no such folder."""
        if folder not in self._folders:
            entry = self._entry(folder)
            if not (entry and stat.S_ISDIR(entry[0])):
                return {}
            self._folders[folder] = read_entries(self.branch, entry[1])
        return self._folders[folder]

    def id_of(self, path: str) -> ObjectID | None:
        entry = self._entry(path)
        return entry[1] if entry else None

    def has_file(self, path: str, identity: bytes) -> bool:
        return self._entry(path) == (_FILE_MODE, identity)

    def file_id(self, path: str) -> ObjectID | None:
        entry = self._entry(path)
        if entry and not stat.S_ISREG(entry[0]):
            raise CorruptError(f"{path} is a link or a folder, not a file")
        return entry[1] if entry else None

    def read(self, path: str, limit: int | None = None) -> bytes | None:
        identity = self.file_id(path)
        return self.branch.read(identity, BLOB, limit) if identity else None

    def stage(self, path: str, data: bytes) -> ObjectID:
        """Prepare content for `path`. The tree itself changes only through `apply`."""
        entry = self._entry(path)
        return self.branch.stage(BLOB, data, entry[1] if entry and stat.S_ISREG(entry[0]) else None)

    def write(self, path: str, data: bytes) -> None:
        self.apply({path: self.stage(path, data)})

    def apply(self, changes: Changes) -> None:
        for path, identity in changes.items():
            entry = (_FILE_MODE, identity) if identity else None
            if self._entry(path) == entry and (entry or path not in self._folders):
                continue
            if path in self._folders:
                self._forget_below(path)
            folder, _, name = path.rpartition("/")
            self._open_for_edit(folder)
            self._set(folder, name, entry)

    def push(self) -> None:
        """Publish the edits, if they amount to any, or raise `StaleBranchError` because the branch has moved."""
        self.write_folders()
        root = self._root
        if self._edited:
            self._collect("")
            self._unpushed.append(root := self._stage_folder("", self._root))
        if root and root != self._root:
            commit = self.branch.stage_commit(root, self.tip)
            drops_history = bool(self._replacing and not self.tip)
            self.branch.push(
                self.tip or self._replacing, commit, [commit, *self._unpushed], drops_history=drops_history
            )
            self.tip, self._root = commit, root
        self._edited.clear()
        self._swaps.clear()
        self._unpushed.clear()

    def write_folders(self) -> None:
        """Gives each edited folder its new id. After that, only files at the top may change before the push."""
        # The longest paths come first, so that every folder is written before its parent.
        for folder in sorted(self._edited - {""}, key=len, reverse=True):
            self._collect(folder)
            self._write_into_parent(folder)
        self._edited &= {""}

    def begin_anew(self) -> None:
        """The next push starts a new history."""
        self._replacing, self.tip = self.tip, None

    def _collect(self, folder: str) -> None:
        entries = [self._folders[folder].get(name) for name, _, _ in self._swaps.get(folder, ())]
        self._unpushed += [entry[1] for entry in entries if entry and self.branch.is_staged(entry[1])]

    def _entry(self, path: str) -> tuple[int, ObjectID] | None:
        folder, _, name = path.rpartition("/")
        return self.entries(folder).get(name)

    def _open_for_edit(self, folder: str) -> None:
        if folder not in self._edited:
            self._folders[folder] = self.entries(folder)
            self._edited.add(folder)
            self._open_for_edit(folder.rpartition("/")[0])

    def _forget_below(self, path: str) -> None:
        for folder in [known for known in self._folders if f"{known}/".startswith(f"{path}/")]:
            del self._folders[folder]
            self._edited.discard(folder)
            self._swaps.pop(folder, None)

    def _write_into_parent(self, folder: str) -> None:
        parent, _, name = folder.rpartition("/")
        mode, old = self._folders[parent].get(name, (0, None))
        new = self._stage_folder(folder, old if stat.S_ISDIR(mode) else None) if self._folders[folder] else None
        self._set(parent, name, (stat.S_IFDIR, new) if new else None)

    def _set(self, folder: str, name: str, entry: tuple[int, ObjectID] | None) -> None:
        self._swaps.setdefault(folder, []).append((name, self._folders[folder].pop(name, None), entry))
        if entry:
            self._folders[folder][name] = entry

    def _stage_folder(self, folder: str, old: ObjectID | None) -> ObjectID:
        swaps = self._swaps.get(folder, [])
        if not (old and 0 < len(swaps) < _FEW and all(a and b and a[0] == b[0] for _, a, b in swaps)):
            return self.branch.stage(TREE, _serialize(self._folders[folder]), old)
        # A turn changes two of what may be 20,000 entries, and leaves their order as it is.
        data = self.branch.read(old, TREE)
        for name, before, after in swaps:
            assert before and after
            data = data.replace(_serialize({name: before}), _serialize({name: after}))
        return self.branch.stage(TREE, data, old)


def read_entries(branch: Branch, tree: ObjectID) -> Entries:
    try:
        parsed = parse_tree(branch.read(tree, TREE), 20)
        entries = {name.decode(errors="surrogateescape"): (mode, ObjectID(identity)) for name, mode, identity in parsed}
    except (ObjectFormatException, ValueError) as error:
        raise CorruptError("a folder listing is not well formed") from error
    if "" in entries or "/" in "".join(entries):
        raise CorruptError("a folder listing has a name that git does not allow")
    return entries


def walk_tree(branch: Branch, tree: ObjectID, seen: set[ObjectID]) -> Iterator[ObjectID]:
    """Adds every object under `tree` to `seen`, and yields those that were not in it."""
    pending = [(stat.S_IFDIR, tree)]
    while pending:
        mode, identity = pending.pop()
        if identity not in seen:
            seen.add(identity)
            yield identity
            if stat.S_ISDIR(mode):
                pending += read_entries(branch, identity).values()


def _serialize(entries: Mapping[str, tuple[int, ObjectID]]) -> bytes:
    named = {name.encode(errors="surrogateescape"): entry for name, entry in entries.items()}
    return b"".join(serialize_tree(sorted_tree_items(named, name_order=False)))
