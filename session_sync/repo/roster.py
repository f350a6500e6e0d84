"""Which sessions the repository lists, and under which workspaces."""

import re

from msgspec import Struct, field

from session_sync.errors import Malformed, Problem
from session_sync.git.objects import BLOB
from session_sync.git.tree import Tree
from session_sync.harness.names import unescape
from session_sync.repo import layout
from session_sync.repo.documents import (
    ArchiveMarks,
    Entry,
    Manifest,
    Removal,
    Removals,
    Selection,
    Versioned,
    Vouchers,
    load,
    load_if_readable,
)
from session_sync.repo.layout import Place

_HARMLESS = re.compile(
    r"(?i)(readme|licen[cs]e|copying)([.-].*)?|\.gitignore|\.gitattributes|\.gitkeep"
    r"|sync\.json|workspaces|conflicts|extras"
)


class Roster(Struct):
    entries: dict[str, Entry] = field(default_factory=dict)
    removed: dict[str, Removal] = field(default_factory=dict)
    archived: dict[str, str] = field(default_factory=dict)
    """Ids, and the key under which each is marked."""
    names: dict[str, str] = field(default_factory=dict)
    """Workspace keys, and the name in each manifest."""
    stored_under: dict[str, list[str]] = field(default_factory=dict)
    """Ids, and the keys that hold an artifact of each."""
    exists: bool = False
    vouchers: dict[str, str] = field(default_factory=dict)

    def selected(self, session_id: str) -> Entry | None:
        """A plugin peer may list a session again that was removed or archived; that does not count."""
        if session_id in self.removed or session_id in self.archived:
            return None
        return self.entries.get(session_id)

    def selected_ids(self) -> set[str]:
        return self.entries.keys() - self.removed.keys() - self.archived.keys()

    def generation(self, session_id: str) -> str:
        """Changes each time the session is added anew."""
        listing = self.removed.get(session_id) or self.entries.get(session_id)
        return listing.added_at if listing else ""

    def place(self, entry: Entry) -> Place:
        return Place(entry.id, self.stored_under.get(entry.id, [entry.key])[0])

    def workspace_name(self, entry: Entry) -> str:
        return self.names.get(self.place(entry).key, entry.workspace_name)

    def copy(self) -> "Roster":
        return Roster(dict(self.entries), dict(self.removed), dict(self.archived), dict(self.names), self.stored_under)


class UnreadableRoster(Problem):
    """`init` can rebuild it from the sessions that are stored."""

    def __init__(self, path: str, fault: str) -> None:
        super().__init__(
            "selection-unreadable",
            f"The repository's {path} {fault}.",
            "Restore it from the git history, or rebuild it from the stored sessions: session-sync init",
        )


def read_roster(tree: Tree) -> Roster:
    roster = read_folders(tree)
    try:
        listed = _read_entries(tree, layout.SELECTION)
    except UnreadableRoster:
        _refuse_other_projects(tree)
        raise
    if listed is None:
        _refuse_other_projects(tree)
    roster.exists = listed is not None
    extra = _read_entries(tree, layout.EXTRA_SELECTION)
    roster.entries = {entry.id: entry for entry in [*(listed or []), *(extra or [])]}
    roster.removed = read_removals(tree)
    if vouchers := load_if_readable(tree, layout.VOUCHERS, Vouchers):
        roster.vouchers = vouchers.picked
    if listed is None and roster.stored_under:
        raise UnreadableRoster(layout.SELECTION, "is missing")
    if extra is None and extra_ids(tree, "log.jsonl", skip=roster.entries.keys() | roster.removed.keys()):
        raise UnreadableRoster(layout.EXTRA_SELECTION, "is missing")
    marked = [note for note in roster.removed if not layout.is_plugin_id(note)]
    roster.archived |= {note: "" for note in marked if tree.id_of(Place(note, "").archive_mark)}
    return roster


def read_folders(tree: Tree) -> Roster:
    """What the workspace folders themselves tell."""
    roster = Roster()
    for key in sorted(filter(layout.is_key, tree.entries("workspaces"))):
        manifest = load_if_readable(tree, layout.manifest_path(key), Manifest)
        if manifest and manifest.key == key:
            roster.names[key] = manifest.name
        if marks := load_if_readable(tree, f"workspaces/{key}/archived.json", ArchiveMarks):
            roster.archived |= dict.fromkeys(filter(layout.is_plugin_id, marks.session_ids), key)
        for name in tree.entries(f"workspaces/{key}"):
            if name.endswith(".jsonl") and name.startswith("session-"):
                roster.stored_under.setdefault(name.removesuffix(".jsonl"), []).append(key)
    for session_id, keys in roster.stored_under.items():
        if len(keys) > 1:
            # The plugin can store one session under two keys. The longer log is the live one.
            sizes = {key: _size(tree, Place(session_id, key)) for key in keys}
            keys.sort(key=sizes.__getitem__, reverse=True)
    return roster


def read_removals(tree: Tree) -> dict[str, Removal]:
    try:
        document = load(tree, layout.REMOVED, Removals)
    except Malformed:
        raise _unreadable(tree, layout.REMOVED, newest_version=1) from None
    return {note.id: note for note in document.removed} if document else {}


def extra_ids(tree: Tree, file_name: str, skip: set[str]) -> list[str]:
    """The sessions whose folder under `extras/` has this file."""
    ids = [unescape(name) for name in tree.entries(layout.EXTRA_SESSIONS)]
    return [each for each in ids if each not in skip and tree.id_of(f"{Place(each, '').extras}/{file_name}")]


def _read_entries(tree: Tree, path: str) -> list[Entry] | None:
    try:
        document = load(tree, path, Selection)
    except Malformed:
        raise _unreadable(tree, path, newest_version=2) from None
    if document is None:
        return None
    ids = {entry.id for entry in document.entries}
    if len(ids) < len(document.entries):
        raise UnreadableRoster(path, "lists a session twice")
    if any(layout.is_plugin_id(each) != (path == layout.SELECTION) for each in ids):
        raise UnreadableRoster(path, "lists an id that does not belong there")
    return document.entries


def _unreadable(tree: Tree, path: str, newest_version: int) -> Problem:
    found = load_if_readable(tree, path, Versioned)
    if found and found.version > newest_version:
        return Problem(
            "repository-too-new",
            f"The repository's {path} has format version {found.version}; this release reads {newest_version}.",
            "Upgrade session-sync on this machine.",
        )
    return UnreadableRoster(path, "cannot be read")


def _refuse_other_projects(tree: Tree) -> None:
    names = tree.entries("")
    if "pinned.json" in names:
        raise Problem(
            "repository-too-old",
            "This branch holds the plugin's format v1, which nothing reads any more.",
            "Use a new repository or branch, and add the sessions again.",
        )
    if foreign := sorted(name for name in names if not _HARMLESS.fullmatch(name)):
        raise Problem(
            "foreign-repository",
            f'Branch {tree.branch.name} holds another project ("{foreign[0]}", for one), so it is left alone.',
            "Use an empty repository, or a branch of its own: session-sync init REMOTE --branch sessions",
        )


def _size(tree: Tree, place: Place) -> int:
    try:
        identity = tree.file_id(place.slot(place.id).artifact)
        return len(tree.branch.read(identity, BLOB)) if identity else 0
    except Malformed:
        return 0
