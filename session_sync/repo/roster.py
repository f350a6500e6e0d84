"""Which sessions the repository lists, and under which workspaces."""

import re

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.cache import fingerprint
from session_sync.codes import Code
from session_sync.errors import Malformed, Problem
from session_sync.harness.format.names import unescape
from session_sync.repo import layout
from session_sync.repo.documents import (
    ArchiveMarks,
    Entry,
    EntryList,
    Manifest,
    Origins,
    Removal,
    Removals,
    Versioned,
    Vouchers,
    load,
    load_if_readable,
)
from session_sync.repo.layout import Place
from session_sync.repo.store import Store

HARMLESS = re.compile(r"(?i)(readme|licen[cs]e|copying)([.-].*)?|\.gitignore|\.gitattributes|\.gitkeep")
"""What a host may put into a new repository."""
PLAIN_NAMES = {"sync.json", "workspaces", "conflicts", "extras"}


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
    version: str = ""
    """Changes with any pick or removal."""
    origins: dict[str, str] = field(default_factory=dict)
    """Workspace keys, and the git remote of each, as far as that is known."""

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

    def place_of(self, session_id: str) -> Place | None:
        entry = self.selected(session_id)
        return self.place(entry) if entry else None

    def workspaces(self) -> dict[str, str]:
        """The keys under which sessions are selected, and the name of each."""
        entries = {self.place(each).key: each for each in map(self.entries.__getitem__, self.selected_ids())}
        return {key: self.workspace_name(entry) for key, entry in entries.items()}

    def workspace_name(self, entry: Entry) -> str:
        return self.names.get(self.place(entry).key, entry.workspace_name)

    def enter(self, entry: Entry) -> None:
        self.entries[entry.id] = entry
        self.removed.pop(entry.id, None)

    def remove(self, removal: Removal, key: str) -> None:
        self.entries.pop(removal.id, None)
        self.removed[removal.id] = removal
        if removal.archived and (key or not layout.is_plugin_id(removal.id)):
            self.archived[removal.id] = key

    def rename(self, names: dict[str, str]) -> None:
        self.names |= names
        for entry in [entry for entry in self.entries.values() if entry.key in names]:
            self.entries[entry.id] = replace(entry, workspace_name=names[entry.key])

    def copy(self) -> "Roster":
        lists = ("entries", "removed", "archived", "names", "origins")
        return replace(self, **{name: dict(getattr(self, name)) for name in lists})


class UnreadableRoster(Problem):
    """`init` can rebuild it from the sessions that are stored."""

    def __init__(self, path: str, fault: str) -> None:
        super().__init__(
            Code.ROSTER_UNREADABLE,
            f"The repository's {path} {fault}.",
            "Restore it from the git history, or rebuild it from the stored sessions: session-sync init",
        )


def read_roster(store: Store) -> Roster:
    roster = read_folders(store)
    try:
        listed = _read_entries(store, layout.SELECTION)
    except UnreadableRoster:
        _refuse_other_projects(store)
        raise
    if listed is None:
        _refuse_other_projects(store)
    roster.exists = listed is not None
    lists = (layout.SELECTION, layout.EXTRA_SELECTION, layout.REMOVED, layout.VOUCHERS)
    roster.version = fingerprint([store.id_of(path) for path in lists], roster.archived)
    extra = _read_entries(store, layout.EXTRA_SELECTION)
    roster.entries = {entry.id: entry for entry in [*(listed or []), *(extra or [])]}
    roster.removed = read_removals(store)
    if vouchers := load_if_readable(store, layout.VOUCHERS, Vouchers):
        roster.vouchers = vouchers.picked
    if origins := load_if_readable(store, layout.ORIGINS, Origins):
        roster.origins = origins.origins
    if listed is None and roster.stored_under:
        raise UnreadableRoster(layout.SELECTION, "is missing")
    if extra is None and extra_ids(store, "log.jsonl", skip=roster.entries.keys() | roster.removed.keys()):
        raise UnreadableRoster(layout.EXTRA_SELECTION, "is missing")
    marked = [note for note in roster.removed if not layout.is_plugin_id(note)]
    roster.archived |= {note: "" for note in marked if store.id_of(Place(note, "").archive_mark)}
    return roster


def read_folders(store: Store) -> Roster:
    """What the workspace folders themselves tell."""
    roster = Roster()
    for key in sorted(filter(layout.is_key, store.names("workspaces"))):
        manifest = load_if_readable(store, layout.manifest_path(key), Manifest)
        if manifest and manifest.key == key:
            roster.names[key] = manifest.name
        if marks := load_if_readable(store, f"workspaces/{key}/archived.json", ArchiveMarks):
            roster.archived |= dict.fromkeys(filter(layout.is_plugin_id, marks.session_ids), key)
        names = store.names(f"workspaces/{key}")
        found = {name[:-6]: [key] for name in names if name[-6:] == ".jsonl" and name[:8] == "session-"}
        found |= {each: [*roster.stored_under[each], key] for each in found.keys() & roster.stored_under.keys()}
        roster.stored_under |= found
    for session_id, keys in roster.stored_under.items():
        if len(keys) > 1:
            # The plugin can store one session under two keys. The longer log is the live one.
            sizes = {key: _size(store, Place(session_id, key)) for key in keys}
            keys.sort(key=sizes.__getitem__, reverse=True)
    return roster


def read_removals(store: Store) -> dict[str, Removal]:
    try:
        document = load(store, layout.REMOVED, Removals)
    except Malformed:
        raise _unreadable(store, layout.REMOVED, newest_version=1) from None
    return {note.id: note for note in document.removed} if document else {}


def extra_ids(store: Store, file_name: str, skip: set[str]) -> list[str]:
    """The sessions whose folder under `extras/` has this file."""
    ids = [unescape(name) for name in store.names(layout.EXTRA_SESSIONS) if name not in skip]
    return [each for each in ids if each not in skip and store.id_of(f"{Place(each, '').extras}/{file_name}")]


def _read_entries(store: Store, path: str) -> list[Entry] | None:
    try:
        document = load(store, path, EntryList)
    except Malformed:
        raise _unreadable(store, path, newest_version=2) from None
    if document is None:
        return None
    ids = {entry.id for entry in document.entries}
    if len(ids) < len(document.entries):
        raise UnreadableRoster(path, "lists a session twice")
    if layout.count_plugin_ids(ids) != (len(ids) if path == layout.SELECTION else 0):
        raise UnreadableRoster(path, "lists an id that does not belong there")
    return document.entries


def _unreadable(store: Store, path: str, newest_version: int) -> Problem:
    found = load_if_readable(store, path, Versioned)
    if found and found.version > newest_version:
        return Problem(
            Code.REPOSITORY_TOO_NEW,
            f"The repository's {path} has format version {found.version}, and this release does not know it.",
            "Upgrade session-sync on this machine.",
        )
    return UnreadableRoster(path, "cannot be read")


def _refuse_other_projects(store: Store) -> None:
    names = store.names("")
    if "pinned.json" in names:
        raise Problem(
            Code.REPOSITORY_TOO_OLD,
            "This branch holds the plugin's format v1, which nothing reads any more.",
            "Use a new repository or branch, and add the sessions again.",
        )
    if foreign := sorted(name for name in names if name not in PLAIN_NAMES and not HARMLESS.fullmatch(name)):
        raise Problem(
            Code.FOREIGN_REPOSITORY,
            f'Branch {store.branch.name} holds another project ("{foreign[0]}", for one), so it is left alone.',
            "Use an empty repository, or a branch of its own: session-sync init REMOTE --branch sessions",
        )


def _size(store: Store, place: Place) -> int:
    try:
        return len(store.read(place.slot(place.id).artifact) or b"")
    except Malformed:
        return 0
