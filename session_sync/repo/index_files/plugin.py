"""The adapter for the dsh-session-sync plugin, which can share a plain repository with us.

Its files are derived from the records. Where they differ from the records, the plugin has edited them.
"""

from contextlib import AbstractContextManager
from typing import Literal

from msgspec import UNSET, UnsetType

from session_sync.harness.format.rows import Count
from session_sync.model.records import BY_RULE, NO_MACHINE, Choice, Record, RecordState, Title, ids_in
from session_sync.repo.documents import CamelCase, Text, UnreadableIndexError, encode, load_if_readable, load_listing
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.layout import SELECTION, SessionPaths, is_generated, is_key
from session_sync.repo.store import Store
from session_sync.system import clock


class Entry(CamelCase, frozen=True):
    id: Text
    key: Text
    workspace_name: Text
    title: str
    added_at: Text
    added_by: Text
    title_seq: Count | UnsetType = UNSET
    """Earlier releases noted here how long the log was when a title was given that the log does not hold."""

    def record(self, machine: str) -> Record:
        stamp = max(clock.milliseconds(self.added_at), BY_RULE), machine
        return Record(Choice(stamp, RecordState.SELECTED, key=self.key), Title(0, self.title))


class EntryList(CamelCase, frozen=True):
    version: Literal[2]
    updated_at: Text
    host: Text
    entries: list[Entry]


class Manifest(CamelCase, frozen=True):
    version: Literal[2]
    key: Text
    name: Text
    updated_at: Text


class ArchiveMarks(CamelCase, frozen=True):
    version: Literal[1]
    session_ids: list[Text]


class PluginFiles:
    def __init__(self, store: Store, reading: AbstractContextManager[None]) -> None:
        self._store = store
        self._names: dict[str, str] = {}
        self.marks: dict[str, str] = {}
        """Ids, and the key under which each is marked as archived."""
        self.entries: dict[str, Entry] | None = None
        with reading:
            self.entries = _read_entries(store)
        for key in sorted(filter(is_key, store.names("workspaces"))):
            if (manifest := load_if_readable(store, _manifest(key), Manifest)) and manifest.key == key:
                self._names[key] = manifest.name
            if marks := load_if_readable(store, _marks(key), ArchiveMarks):
                self.marks |= dict.fromkeys(filter(is_generated, marks.session_ids), key)

    def read_edits(self, repo_index: RepositoryIndex) -> None:
        """Turn what the plugin has done into records."""
        repo_index.names |= self._names
        repo_index.exists |= self.entries is not None
        selected, entries = repo_index.selected_ids(), self.entries or {}
        unlisted = selected - entries.keys() if self.entries is not None else set()
        marked = (self.marks.keys() - repo_index.records.keys()) | (self.marks.keys() & selected)
        for session_id in filter(is_generated, unlisted | marked | (entries.keys() - selected)):
            if entry := entries.get(session_id):
                repo_index.names.setdefault(entry.key, entry.workspace_name)
            repo_index.records[session_id] = self._edited(session_id, entry, repo_index)
            repo_index.is_outdated = True

    def _edited(self, session_id: str, entry: Entry | None, repo_index: RepositoryIndex) -> Record:
        record, is_marked = repo_index.records.get(session_id), session_id in self.marks
        if not record:
            if not entry and self._store.id_of(SessionPaths(session_id, "").slot(session_id).artifact):
                # We have archived it, and its record is lost.
                return Record(Choice((BY_RULE, NO_MACHINE), RecordState.ARCHIVED, key=self.marks[session_id]))
            if not entry:  # The plugin also marks sessions that nobody picked.
                return Record(Choice((BY_RULE, NO_MACHINE), RecordState.FREED))
            record = entry.record(NO_MACHINE)
        if record.state is RecordState.SELECTED and is_marked:
            # The plugin has deleted the artifact. It is sent again, unless that was how archiving worked back then.
            return record.decided(RecordState.ARCHIVED if repo_index.id else RecordState.FREED, NO_MACHINE)
        if record.state is RecordState.SELECTED and not entry:
            return record.decided(RecordState.REMOVED, NO_MACHINE)
        # The plugin lists again by mistake what another machine has removed, so it may undo only its own removals.
        if entry and not is_marked and record.state is RecordState.REMOVED and record.choice.stamp[1] == NO_MACHINE:
            stamp = record.decided(RecordState.SELECTED, NO_MACHINE).choice.stamp
            return Record(Choice(stamp, RecordState.SELECTED, key=entry.key), Title(0, entry.title))
        return record

    def write(self, repo_index: RepositoryIndex, host: str, *, has_changed: bool) -> None:
        """`has_changed` tells whether any record or name is new."""
        # The plugin reads only its workspace folders, and deletes from them what is archived.
        for session_id in filter(is_generated, repo_index.records.keys() - repo_index.stored_under.keys()):
            if repo_index.records[session_id].state is RecordState.SELECTED:
                self._move(repo_index, session_id, into_workspace=True)
        if has_changed or self.entries is None:
            for session_id in ids_in(repo_index.records, RecordState.ARCHIVED) & repo_index.stored_under.keys():
                self._move(repo_index, session_id, into_workspace=False)
            self._write_entries(repo_index, sorted(filter(is_generated, selected := repo_index.selected_ids())), host)
            self._write_marks(repo_index, selected)
        self._write_manifests(repo_index)

    def erase(self) -> None:
        """For an encrypted repository, which the plugin cannot use."""
        paths = [path(key) for key in self._store.names("workspaces") for path in (_manifest, _marks)]
        self._store.apply(dict.fromkeys([SELECTION, *paths]))

    def _move(self, repo_index: RepositoryIndex, session_id: str, *, into_workspace: bool) -> None:
        """Leave the session's longest artifact, and its transfers, in the one place where they belong."""
        store, key = self._store, repo_index.key_of(session_id)
        places = [
            SessionPaths(session_id, each, is_in_workspace=True) for each in repo_index.stored_under.get(session_id, ())
        ]
        found = {
            place: path
            for place in [*places, SessionPaths(session_id, key)]
            if store.id_of(path := place.slot(session_id).artifact)
        }
        if not (found and is_key(key)):
            return
        source = max(found, key=lambda place: len(store.read(found[place]) or b"") if len(found) > 1 else 0)
        target = SessionPaths(session_id, key, is_in_workspace=into_workspace)
        moved = {
            target.slot(session_id).artifact: store.id_of(found[source]),
            target.transfers: store.id_of(source.transfers),
        }
        store.apply(dict.fromkeys([*found.values(), *(place.transfers for place in found)]) | moved)
        if into_workspace:
            repo_index.stored_under[session_id] = [key]
        else:
            del repo_index.stored_under[session_id]

    def _write_entries(self, repo_index: RepositoryIndex, ids: list[str], host: str) -> None:
        now, before, entries = clock.now(), self.entries or {}, {}
        for session_id in ids:
            key, old = repo_index.key_of(session_id) or "?", before.get(session_id)
            added = (old.added_at, old.added_by) if old else (now, host)
            entries[session_id] = Entry(
                session_id, key, repo_index.name_of(key), repo_index.records[session_id].title.text, *added
            )
        if entries != self.entries:
            self._store.write(SELECTION, encode(EntryList(2, now, host, list(entries.values()))))
        self.entries = entries

    def _write_marks(self, repo_index: RepositoryIndex, selected: set[str]) -> None:
        archived = filter(is_generated, ids_in(repo_index.records, RecordState.ARCHIVED, RecordState.FREED))
        marks = {each: key for each in archived if is_key(key := repo_index.records[each].choice.key)} | self.marks
        marks = {each: key for each, key in marks.items() if each not in selected}
        for key in {*marks.values(), *self._store.names("workspaces")} if marks != self.marks else ():
            ids = sorted(each for each, its in marks.items() if its == key)
            self._store.apply(
                {_marks(key): self._store.stage(_marks(key), encode(ArchiveMarks(1, ids))) if ids else None}
            )
        self.marks = marks

    def _write_manifests(self, repo_index: RepositoryIndex) -> None:
        in_use = set(filter(is_key, {*(entry.key for entry in (self.entries or {}).values()), *self.marks.values()}))
        for key in in_use:
            if self._names.get(key) != (name := repo_index.names.get(key) or self._names.get(key, key)):
                self._store.write(_manifest(key), encode(Manifest(2, key, name, clock.now())))
                self._names[key] = name
        for key in self._names.keys() - in_use:
            if self._store.names(f"workspaces/{key}") == ["manifest.json"]:
                self._store.apply({_manifest(key): None})
                del self._names[key]


def _read_entries(store: Store) -> dict[str, Entry] | None:
    if not (document := load_listing(store, SELECTION, EntryList, version=2)):
        if store.names("workspaces"):
            raise UnreadableIndexError(SELECTION, "is missing")
        return None
    entries = {entry.id: entry for entry in document.entries}
    if len(entries) < len(document.entries):
        raise UnreadableIndexError(SELECTION, "lists a session twice")
    if not all(map(is_generated, entries)):
        raise UnreadableIndexError(SELECTION, "lists an id that does not belong there")
    return entries


def _manifest(key: str) -> str:
    return f"workspaces/{key}/manifest.json"


def _marks(key: str) -> str:
    return f"workspaces/{key}/archived.json"
