"""This module reads the files of one commit, a folder at a time, and turns edits of them into the next commit."""

import stat
from collections.abc import Iterator, Mapping

from dulwich.errors import ObjectFormatException
from dulwich.objects import parse_tree, serialize_tree, sorted_tree_items

from session_sync.errors.exceptions import CorruptError
from session_sync.git.branch import Branch
from session_sync.git.objects import BLOB, TREE, ObjectID
from session_sync.i18n.messages import tr

Entry = tuple[int, ObjectID]
"""The (mode, object id) of a file or folder."""
Entries = dict[str, Entry]
"""Maps each name in one folder to its entry."""
Changes = dict[str, ObjectID | None]
"""A map from paths to the ids of their new content. None deletes a file or a whole folder."""

_FILE_MODE = 0o100644
_MAX_PATCHED_ENTRIES = 50


class Tree:
    """A `Tree` lets callers read and edit the files of one commit by path, and then push the edits as a new commit.

    Folders are loaded on first use, and edited in memory. The root folder's path is "". An *entry* is the pair (mode,
    git object id) of a file or subfolder. To *stage* a git object is to store it locally until the push.
    """

    def __init__(self, branch: Branch, tip: ObjectID | None, *, replacing: ObjectID | None = None) -> None:
        """Open the files of the commit `tip`, or start with no files if `tip` is None.

        To overwrite a branch, pass None as `tip` and the branch's current tip as `replacing`. The first push then
        replaces the whole git history with one new commit.
        """
        self._tip_to_replace = replacing
        self.branch = branch
        self.tip = tip
        self._root_id = branch.commit(tip).tree if tip else None
        self._loaded_folders: dict[str, Entries] = {"": read_entries(branch, self._root_id) if self._root_id else {}}
        """Maps the path of each loaded folder to its entries, with any edits. The root's path is empty."""
        self._edited_folders: set[str] = set()
        self._unpushed: list[ObjectID] = []
        """The ids of the staged objects that the next push has to send."""
        self._entry_changes: dict[str, list[tuple[str, Entry | None, Entry | None]]] = {}
        """The changes in each edited folder, as (name, old entry, new entry). None stands for no entry."""

    @property
    def is_edited(self) -> bool:
        return bool(self._edited_folders)

    def entries(self, folder: str) -> Entries:
        """Map each name in a folder to its entry. The result is empty if there is no such folder."""
        if folder not in self._loaded_folders:
            entry = self._entry(folder)
            if not (entry and stat.S_ISDIR(entry[0])):
                return {}
            self._loaded_folders[folder] = read_entries(self.branch, entry[1])
        return self._loaded_folders[folder]

    def id_of(self, path: str) -> ObjectID | None:
        """Return the id of the file or folder at `path`, or None if there is none."""
        entry = self._entry(path)
        return entry[1] if entry else None

    def has_file(self, path: str, oid: bytes) -> bool:
        """Tell whether `path` is an ordinary file whose content has this id."""
        return self._entry(path) == (_FILE_MODE, oid)

    def file_id(self, path: str) -> ObjectID | None:
        """Return the id of the file at `path`, or None if there is none. Raise `CorruptError` for a link or folder."""
        entry = self._entry(path)
        if entry and not stat.S_ISREG(entry[0]):
            raise CorruptError(tr("{path} is a link or a folder, not a file", path=path))
        return entry[1] if entry else None

    def read(self, path: str, limit: int | None = None) -> bytes | None:
        """Return the content of the file at `path`, or None if there is none. `limit` is the largest size allowed."""
        oid = self.file_id(path)
        return self.branch.read(oid, BLOB, limit) if oid else None

    def stage(self, path: str, data: bytes) -> ObjectID:
        """Stage new content for `path`, and return its id. The file changes only once that id is given to `apply`."""
        entry = self._entry(path)
        # Name the file's current version as the base, so that only the difference has to be sent.
        base = entry[1] if entry and stat.S_ISREG(entry[0]) else None
        return self.branch.stage(BLOB, data, base)

    def write(self, path: str, data: bytes) -> None:
        """Set the content of the file at `path`. The remote changes only with the next `push`."""
        self.apply({path: self.stage(path, data)})

    def apply(self, changes: Changes) -> None:
        """Set each path in `changes` to the staged content with the given id, or delete the path if the id is None.

        The remote changes only with the next `push`.
        """
        for path, oid in changes.items():
            entry = (_FILE_MODE, oid) if oid else None
            if self._is_unchanged_by(path, entry):
                continue
            # The path was a folder until now, so drop what is held in memory about its content.
            if path in self._loaded_folders:
                self._forget_below(path)
            folder, _, name = path.rpartition("/")
            self._mark_edited(folder)
            self._set_entry(folder, name, entry)

    def push(self) -> None:
        """Commit and push the edits, if they change anything. Raise `StaleBranchError` if the branch has moved."""
        self.stage_folders()
        root = self._root_id
        if self._edited_folders:
            self._queue_staged_entries("")
            root = self._stage_folder("", self._root_id)
            self._unpushed.append(root)
        # `root` is the id of the top folder, which changes whenever any file does.
        if root and root != self._root_id:
            commit = self.branch.stage_commit(root, self.tip)
            # `_tip_to_replace` is set if this push overwrites the branch. The commit then has no parent.
            drops_history = bool(self._tip_to_replace and not self.tip)
            self.branch.push(
                self.tip or self._tip_to_replace, commit, [commit, *self._unpushed], drops_history=drops_history
            )
            self.tip, self._root_id = commit, root
        self._edited_folders.clear()
        self._entry_changes.clear()
        self._unpushed.clear()

    def stage_folders(self) -> None:
        """Stage the git tree object of each edited folder except the root, so that `id_of` gives the folder's new id.

        An encrypted repository needs such an id before the push, to put it into the seal. Between this call and the
        push, callers may edit only files that lie directly in the root folder.
        """
        # The longest paths come first, so that every folder is written before its parent.
        for folder in sorted(self._edited_folders - {""}, key=len, reverse=True):
            self._queue_staged_entries(folder)
            self._write_into_parent(folder)
        self._edited_folders &= {""}  # Only the root folder is still to be staged.

    def start_new_history(self) -> None:
        """Make the next push a commit without a parent, which replaces the branch's whole git history."""
        self._tip_to_replace, self.tip = self.tip, None

    def _is_unchanged_by(self, path: str, new_entry: Entry | None) -> bool:
        """Tell whether setting `path` to `new_entry`, or deleting `path` if that is None, would change nothing."""
        if self._entry(path) != new_entry:
            return False
        # A new folder exists only in memory at first, without an entry in its parent. Deleting that folder is a
        # change, although the old and the new entry are both None.
        deletes_new_folder = new_entry is None and path in self._loaded_folders
        return not deletes_new_folder

    def _queue_staged_entries(self, folder: str) -> None:
        """Add the new files and subfolders of `folder` to `_unpushed`, the objects that the next push sends.

        A changed entry whose object is not staged is skipped, because the remote already has that object.
        """
        changed_names = [name for name, _, _ in self._entry_changes.get(folder, ())]
        entries = [self._loaded_folders[folder].get(name) for name in changed_names]
        self._unpushed += [entry[1] for entry in entries if entry and self.branch.is_staged(entry[1])]

    def _entry(self, path: str) -> Entry | None:
        folder, _, name = path.rpartition("/")
        return self.entries(folder).get(name)

    def _mark_edited(self, folder: str) -> None:
        """Load `folder` and all folders above it, creating those that are missing, and mark them as edited."""
        if folder not in self._edited_folders:
            self._loaded_folders[folder] = self.entries(folder)
            self._edited_folders.add(folder)
            self._mark_edited(folder.rpartition("/")[0])

    def _forget_below(self, path: str) -> None:
        """Discard the loaded entries and the edits of the folder at `path`, and of all folders below it."""
        for folder in [loaded for loaded in self._loaded_folders if f"{loaded}/".startswith(f"{path}/")]:
            del self._loaded_folders[folder]
            self._edited_folders.discard(folder)
            self._entry_changes.pop(folder, None)

    def _write_into_parent(self, folder: str) -> None:
        """Stage an edited folder and update its entry in its parent. An empty folder is removed from the parent."""
        parent, _, name = folder.rpartition("/")
        old_mode, old_id = self._loaded_folders[parent].get(name, (0, None))
        if not self._loaded_folders[folder]:
            self._set_entry(parent, name, None)
            return
        base = old_id if stat.S_ISDIR(old_mode) else None
        new_id = self._stage_folder(folder, base)
        self._set_entry(parent, name, (stat.S_IFDIR, new_id))

    def _set_entry(self, folder: str, name: str, entry: Entry | None) -> None:
        """Replace one entry of a loaded folder, or delete it if `entry` is None, and record the change."""
        old_entry = self._loaded_folders[folder].pop(name, None)
        self._entry_changes.setdefault(folder, []).append((name, old_entry, entry))
        if entry:
            self._loaded_folders[folder][name] = entry

    def _stage_folder(self, folder: str, old_id: ObjectID | None) -> ObjectID:
        """Stage the git tree object of a folder, and return its id. `old_id` is the version that it replaces."""
        changes = self._entry_changes.get(folder, [])
        has_few_changes = 0 < len(changes) < _MAX_PATCHED_ENTRIES
        # Each change is (name, old entry, new entry). Check that no entry was added, removed or given another mode.
        only_ids_changed = all(before and after and before[0] == after[0] for _, before, after in changes)
        if not (old_id and has_few_changes and only_ids_changed):
            return self.branch.stage(TREE, _serialize(self._loaded_folders[folder]), old_id)
        # A folder can have 20,000 entries, and a turn changes only two of them. So replace just the changed entries in
        # the old object's bytes, which is faster than sorting and serialising all entries again.
        data = self.branch.read(old_id, TREE)
        for name, before, after in changes:
            assert before and after
            data = data.replace(_serialize({name: before}), _serialize({name: after}))
        return self.branch.stage(TREE, data, old_id)


def read_entries(branch: Branch, tree: ObjectID) -> Entries:
    """Read a git tree object, and map each name in it to its (mode, object id).

    Raise `CorruptError` if the object is not well formed.
    """
    try:
        # Each id in the object is a SHA-1 hash of 20 bytes.
        parsed = parse_tree(branch.read(tree, TREE), 20)
        entries = {name.decode(errors="surrogateescape"): (mode, ObjectID(oid)) for name, mode, oid in parsed}
    except (ObjectFormatException, ValueError) as error:
        raise CorruptError(tr("a folder listing is not well formed")) from error
    if "" in entries or "/" in "".join(entries):
        raise CorruptError(tr("a folder listing has a name that git does not allow"))
    return entries


def walk_tree(branch: Branch, tree: ObjectID, visited: set[ObjectID]) -> Iterator[ObjectID]:
    """Add the ids of `tree` and of every object under it to `visited`, and yield those that were not in it yet."""
    pending = [(stat.S_IFDIR, tree)]
    while pending:
        mode, oid = pending.pop()
        if oid not in visited:
            visited.add(oid)
            yield oid
            if stat.S_ISDIR(mode):
                pending += read_entries(branch, oid).values()


def _serialize(entries: Mapping[str, Entry]) -> bytes:
    """Return the content of the git tree object that has these entries."""
    by_encoded_name = {name.encode(errors="surrogateescape"): entry for name, entry in entries.items()}
    return b"".join(serialize_tree(sorted_tree_items(by_encoded_name, name_order=False)))
