"""Reads and writes the files of the old plugin (dsh-session-sync), which can share a plain repository with us.

We derive its files from the records. So where they differ from the records, the old plugin has edited them.
"""

from contextlib import AbstractContextManager
from typing import Literal

from msgspec import UNSET, UnsetType

from session_sync.harness.format.rows import Count
from session_sync.i18n.messages import tr
from session_sync.model.records import BY_RULE, NO_MACHINE, Choice, Record, RecordState, Title, ids_in
from session_sync.repo.documents import (
    CamelCase,
    ShortString,
    UnreadableIndexError,
    encode,
    load_if_readable,
    load_index_file,
)
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.layout import SYNC_JSON, SessionPaths, is_generated_id, is_key
from session_sync.repo.store import Store
from session_sync.system import clock


class Entry(CamelCase, frozen=True):
    """An entry is one selected session in the old plugin's `sync.json`."""

    id: ShortString
    key: ShortString
    workspace_name: ShortString
    title: str
    added_at: ShortString
    added_by: ShortString
    title_seq: Count | UnsetType = UNSET
    """Earlier releases noted here how long the log was when a title was given that the log does not hold."""

    def record(self, machine: str) -> Record:
        """Convert the entry to a record that selects the session. `machine` is the machine id for its timestamp."""
        added_time = max(clock.iso_to_ms(self.added_at), BY_RULE)  # No session is selected earlier than BY_RULE.
        stamp = added_time, machine
        return Record(Choice(stamp, RecordState.SELECTED, key=self.key), Title(0, self.title))


class EntryList(CamelCase, frozen=True):
    """This is the old plugin's `sync.json`, which lists the selected sessions."""

    version: Literal[2]
    updated_at: ShortString
    host: ShortString
    entries: list[Entry]


class Manifest(CamelCase, frozen=True):
    """This is the old plugin's file that gives a workspace's name."""

    version: Literal[2]
    key: ShortString
    name: ShortString
    updated_at: ShortString


class ArchiveMarks(CamelCase, frozen=True):
    """This is the old plugin's file that lists a workspace's archived sessions."""

    version: Literal[1]
    session_ids: list[ShortString]


class PluginFiles:
    """This keeps the old plugin's files and the repository index in step, so that both can use one repository.

    The old plugin lists the selected sessions (`entries`) in `sync.json`. Each folder `workspaces/<key>/` has a
    *manifest* with the workspace's name, a list of archived sessions (`marks`), and the artifacts. The old plugin knows
    only sessions with a *generated* id, which is the form of id that the web interface makes.
    """

    def __init__(self, store: Store, on_unreadable: AbstractContextManager[None]) -> None:
        """Read the files. `on_unreadable` is a context that may suppress the error of a damaged `sync.json`."""
        self._store = store
        self._names: dict[str, str] = {}
        self.marks: dict[str, str] = {}
        """Maps the id of each archived session to its workspace key."""
        self.entries: dict[str, Entry] | None = None
        """Maps each session id in `sync.json` to its entry. It is None if that file is missing or damaged."""
        with on_unreadable:
            self.entries = _read_entries(store)
        for key in sorted(filter(is_key, store.names("workspaces"))):
            manifest = load_if_readable(store, _manifest_path(key), Manifest)
            if manifest and manifest.key == key:
                self._names[key] = manifest.name
            if marks := load_if_readable(store, _marks_path(key), ArchiveMarks):
                self.marks |= dict.fromkeys(filter(is_generated_id, marks.session_ids), key)

    def read_edits(self, repo_index: RepositoryIndex) -> None:
        """Update the index's records and names with what the old plugin has added, removed, archived or renamed.

        We write the old plugin's files to match the index, so any difference between them is an edit by the old plugin.
        """
        repo_index.names |= self._names
        selected = repo_index.selected_ids()
        entries = self.entries or {}
        added = entries.keys() - selected
        removed: set[str] = set()
        # Only a readable list can show that the old plugin has removed a session.
        if self.entries is not None:
            repo_index.exists = True
            removed = selected - entries.keys()
        # An archive mark is news if the index has no record of the session, or still has it as selected.
        archived = (self.marks.keys() - repo_index.records.keys()) | (self.marks.keys() & selected)
        for session_id in filter(is_generated_id, removed | archived | added):
            if entry := entries.get(session_id):
                repo_index.names.setdefault(entry.key, entry.workspace_name)
            repo_index.records[session_id] = self._record_after_edit(session_id, entry, repo_index)
            repo_index.is_outdated = True  # The next commit has to write the changed record.

    def _record_after_edit(self, session_id: str, entry: Entry | None, repo_index: RepositoryIndex) -> Record:
        """Return the record that a session should have, given that the old plugin's files disagree with the index.

        `entry` is None if the old plugin does not list the session.

        NO_MACHINE in a timestamp says that a decision was inferred from the old plugin's files. The state FREED means
        archived and no longer stored.
        """
        record = repo_index.records.get(session_id)
        is_marked_archived = session_id in self.marks
        # The time BY_RULE is so early that an explicit add or removal wins over the records made with it here.
        if not record:
            if not entry and self._store.id_of(SessionPaths(session_id, "").log_paths(session_id).artifact):
                # Only we keep an archived session's artifact outside `workspaces/`. So we archived this session,
                # and its record has been lost.
                return Record(Choice((BY_RULE, NO_MACHINE), RecordState.ARCHIVED, key=self.marks[session_id]))
            if not entry:  # The old plugin also marks sessions that nobody selected, of which nothing is stored.
                return Record(Choice((BY_RULE, NO_MACHINE), RecordState.FREED))
            record = entry.record(NO_MACHINE)
        if record.state is RecordState.SELECTED and is_marked_archived:
            # The old plugin deletes the artifact of a session that it archives. The state ARCHIVED makes us send the
            # artifact again. A repository without an id is from a release in which archiving meant deleting, so there
            # the session stays deleted.
            return record.with_decision(RecordState.ARCHIVED if repo_index.id else RecordState.FREED, NO_MACHINE)
        if record.state is RecordState.SELECTED and not entry:
            return record.with_decision(RecordState.REMOVED, NO_MACHINE)
        # The old plugin wrongly lists a session again after another machine has removed it. Its entry therefore selects
        # a removed session again only if the removal came from the old plugin too.
        _, deciding_machine = record.choice.stamp
        was_removed_by_old_plugin = record.state is RecordState.REMOVED and deciding_machine == NO_MACHINE
        if entry and not is_marked_archived and was_removed_by_old_plugin:
            stamp = record.with_decision(RecordState.SELECTED, NO_MACHINE).choice.stamp
            return Record(Choice(stamp, RecordState.SELECTED, key=entry.key), Title(0, entry.title))
        return record

    def write(self, repo_index: RepositoryIndex, host: str, *, has_changed: bool) -> None:
        """Bring the old plugin's files in line with the index, and move artifacts into or out of its folders.

        `has_changed` says whether any record or workspace name is new.
        """
        # The old plugin reads only the workspace folders, so the artifacts of selected sessions move into them.
        # (`stored_under` has the sessions that are there already.) The old plugin also deletes archived sessions from
        # those folders, so the artifacts of archived sessions move out.
        for session_id in filter(is_generated_id, repo_index.records.keys() - repo_index.stored_under.keys()):
            if repo_index.records[session_id].state is RecordState.SELECTED:
                self._move_artifact(repo_index, session_id, into_workspace=True)
        # `entries` is None if the old plugin's `sync.json` is missing or damaged, so it has to be written anew.
        if has_changed or self.entries is None:
            for session_id in ids_in(repo_index.records, RecordState.ARCHIVED) & repo_index.stored_under.keys():
                self._move_artifact(repo_index, session_id, into_workspace=False)
            selected = repo_index.selected_ids()
            self._write_entries(repo_index, sorted(filter(is_generated_id, selected)), host)
            self._write_marks(repo_index, selected)
        self._write_manifests(repo_index)

    def erase(self) -> None:
        """Delete the old plugin's lists. This is for an encrypted repository, which that plugin cannot use.

        `dict.fromkeys` gives each path the id None, which deletes the file.
        """
        paths = [path_for(key) for key in self._store.names("workspaces") for path_for in (_manifest_path, _marks_path)]
        self._store.apply(dict.fromkeys([SYNC_JSON, *paths]))

    def _move_artifact(self, repo_index: RepositoryIndex, session_id: str, *, into_workspace: bool) -> None:
        """Move the session's artifact and its transfers file to another folder of the repository.

        The session may have artifacts in several folders. The longest one is moved, and the others are deleted.

        With `into_workspace`, the artifact goes into `workspaces/<key>/`, where the old plugin reads it.
        Otherwise it goes into the session's `extras` folder, which the old plugin ignores.
        """
        store = self._store
        key = repo_index.key_of(session_id)
        locations = [
            SessionPaths(session_id, stored_key, is_in_workspace=True)
            for stored_key in repo_index.stored_under.get(session_id, ())
        ]
        locations.append(SessionPaths(session_id, key))
        artifacts = {}
        for location in locations:
            path = location.log_paths(session_id).artifact
            if store.id_of(path):
                artifacts[location] = path
        # A move needs an artifact, and a valid workspace key to build the new path from.
        if not (artifacts and is_key(key)):
            return
        if len(artifacts) == 1:
            [source] = artifacts
        else:
            source = max(artifacts, key=lambda location: len(store.read(artifacts[location]) or b""))
        target = SessionPaths(session_id, key, is_in_workspace=into_workspace)
        additions = {
            target.log_paths(session_id).artifact: store.id_of(artifacts[source]),
            target.transfers: store.id_of(source.transfers),
        }
        deletions = dict.fromkeys([*artifacts.values(), *(location.transfers for location in artifacts)])
        store.apply(deletions | additions)
        # `stored_under` lists the workspace folders that hold each session's artifact.
        if into_workspace:
            repo_index.stored_under[session_id] = [key]
        else:
            del repo_index.stored_under[session_id]

    def _write_entries(self, repo_index: RepositoryIndex, ids: list[str], host: str) -> None:
        """Make `sync.json` list exactly these sessions, keeping when and by whom each was first added.

        `host` is this machine's host name, which is noted for the newly added sessions. An entry must have a workspace
        key, so "?" stands in for an unknown one.
        """
        now = clock.now()
        old_entries = self.entries or {}
        entries = {}
        for session_id in ids:
            key = repo_index.key_of(session_id) or "?"
            old = old_entries.get(session_id)
            added_at, added_by = (old.added_at, old.added_by) if old else (now, host)
            title = repo_index.records[session_id].title.text
            entries[session_id] = Entry(session_id, key, repo_index.name_of(key), title, added_at, added_by)
        if entries != self.entries:
            self._store.write(SYNC_JSON, encode(EntryList(2, now, host, list(entries.values()))))
        self.entries = entries

    def _write_marks(self, repo_index: RepositoryIndex, selected: set[str]) -> None:
        """Update each workspace's list of archived sessions: add the archived sessions, and take out the `selected`.

        `marks` maps the id of each archived session to its workspace key. A list that becomes empty is deleted.
        """
        # A FREED session is archived too, although the repository no longer stores it.
        archived = filter(is_generated_id, ids_in(repo_index.records, RecordState.ARCHIVED, RecordState.FREED))
        keys_by_id = {session_id: repo_index.records[session_id].choice.key for session_id in archived}
        marks = {session_id: key for session_id, key in keys_by_id.items() if is_key(key)} | self.marks
        marks = {session_id: key for session_id, key in marks.items() if session_id not in selected}
        # Visit every workspace folder, because a folder that has lost its last mark needs its list deleted.
        if marks != self.marks:
            for key in {*marks.values(), *self._store.names("workspaces")}:
                ids = sorted(session_id for session_id, marked_key in marks.items() if marked_key == key)
                path = _marks_path(key)
                file_id = self._store.stage(path, encode(ArchiveMarks(1, ids))) if ids else None
                self._store.apply({path: file_id})
        self.marks = marks

    def _write_manifests(self, repo_index: RepositoryIndex) -> None:
        """Write the name of each workspace in use, and delete the manifests of workspaces that have no other files.

        A workspace is in use if it has a selected or an archived session. `_names` maps each workspace key to the name
        that its manifest has now.
        """
        entry_keys = [entry.key for entry in (self.entries or {}).values()]
        in_use = set(filter(is_key, {*entry_keys, *self.marks.values()}))
        for key in in_use:
            # Prefer the name in the index, then the manifest's current name. A nameless workspace is called by its key.
            name = repo_index.names.get(key) or self._names.get(key, key)
            if self._names.get(key) != name:
                self._store.write(_manifest_path(key), encode(Manifest(2, key, name, clock.now())))
                self._names[key] = name
        for key in self._names.keys() - in_use:
            if self._store.names(f"workspaces/{key}") == ["manifest.json"]:
                self._store.apply({_manifest_path(key): None})
                del self._names[key]


def _read_entries(store: Store) -> dict[str, Entry] | None:
    """Map each session id in the old plugin's `sync.json` to its entry.

    Return None if the branch has neither that file nor any workspace folder. Raise UnreadableIndexError if the file is
    invalid, is missing although there are workspace folders, or lists an id that the web interface cannot have made.
    """
    if not (document := load_index_file(store, SYNC_JSON, EntryList, version=2)):
        if store.names("workspaces"):
            raise UnreadableIndexError(tr("The repository's {path} is missing.", path=SYNC_JSON))
        return None
    entries = {entry.id: entry for entry in document.entries}
    if len(entries) < len(document.entries):
        raise UnreadableIndexError(tr("The repository's {path} lists a session twice.", path=SYNC_JSON))
    if not all(map(is_generated_id, entries)):
        raise UnreadableIndexError(
            tr("The repository's {path} lists an id that does not belong there.", path=SYNC_JSON)
        )
    return entries


def _manifest_path(key: str) -> str:
    """Return the path of the old plugin's file that gives the workspace's name."""
    return f"workspaces/{key}/manifest.json"


def _marks_path(key: str) -> str:
    """Return the path of the old plugin's file that lists the workspace's archived sessions."""
    return f"workspaces/{key}/archived.json"
