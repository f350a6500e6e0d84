"""Reads the roster out of a store and writes it back, sweeping out the files of sessions that have left."""

import os
import re
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.names import unescape
from session_sync.model.records import (
    BY_RULE,
    NO_MACHINE,
    UNKNOWN_MACHINE,
    Choice,
    MachineRecord,
    Record,
    RecordState,
    ids_in,
)
from session_sync.repo import layout
from session_sync.repo.documents import Project, RepositoryFile, UnreadableIndexError, encode, load_listing
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.index_files.plugin import PluginFiles
from session_sync.repo.index_files.shards import Shards
from session_sync.repo.index_files.upgrade import read_earlier_lists, replace_earlier_lists
from session_sync.repo.layout import SessionPaths
from session_sync.repo.log_reader import StoredLogs, read_artifact_header
from session_sync.repo.store import Store

HARMLESS = re.compile(r"(?i)(readme|licen[cs]e|copying)([.-].*)?|\.gitignore|\.gitattributes|\.gitkeep")
"""What a host may put into a new repository."""
PLAIN_NAMES = {"sync.json", "workspaces", "conflicts", "extras"}


class IndexFiles:
    def __init__(self, logs: StoredLogs, *, rebuilds: bool = False) -> None:
        """With `rebuilds`, files that cannot be read are passed over, and every stored session gets a record."""
        self._store = store = logs.store
        reading = suppress(UnreadableIndexError) if rebuilds else nullcontext()
        if not store.id_of(layout.REPOSITORY):
            refuse_other_projects(store)
        self.repo_index = repo_index = RepositoryIndex(stored_under=_artifacts_in_workspaces(store))
        with reading:
            if file := load_listing(store, layout.REPOSITORY, RepositoryFile):
                repo_index.id, repo_index.moved_from, repo_index.exists = file.id, file.moved_from, True
        self._written = repo_index.id, repo_index.moved_from
        self._records = Shards(store, layout.RECORDS, Record, logs.cache_folder, reading)
        self._projects = Shards(store, layout.PROJECTS, Project, logs.cache_folder, reading)
        self._machines = Shards(
            store, layout.MACHINES, MachineRecord, logs.cache_folder, suppress(UnreadableIndexError)
        )
        repo_index.records, repo_index.machines = dict(self._records.rows), dict(self._machines.rows)
        repo_index.names = {key: project.name for key, project in self._projects.rows.items()}
        repo_index.origins = {key: each.origin for key, each in self._projects.rows.items() if each.origin is not None}
        self._plugin = PluginFiles(store, reading) if not store.seal or store.id_of(layout.SELECTION) else None
        if self._plugin:
            if not (repo_index.id or repo_index.records):
                read_earlier_lists(logs, self._plugin, repo_index, reading)
            self._plugin.read_edits(repo_index)
        repo_index.is_outdated |= not repo_index.id or bool(_left_behind(repo_index))
        if rebuilds:
            self._record_what_is_stored(repo_index)

    def write(self, repo_index: RepositoryIndex, host: str) -> None:
        """Stage that roster in place of the one that was read. It is brought up to date with what was written."""
        store = self._store
        repo_index.id = repo_index.id or os.urandom(16).hex()
        if self._written != (repo_index.id, repo_index.moved_from):
            self._written = repo_index.id, repo_index.moved_from
            store.write(layout.REPOSITORY, encode(RepositoryFile(1, *self._written)))
            replace_earlier_lists(store)
        for session_id, record in repo_index.records.items() if repo_index.is_outdated else ():
            if record.choice.stamp[1] == NO_MACHINE and record.state.is_stored:
                stamp = record.choice.stamp[0], UNKNOWN_MACHINE
                repo_index.records[session_id] = replace(record, choice=replace(record.choice, stamp=stamp))
        changed, old = self._records.write(repo_index.records), self.repo_index
        is_renamed = (repo_index.names, repo_index.origins) != (old.names, old.origins)
        if has_changed := bool(changed or is_renamed or repo_index.is_outdated or (self._plugin and store.seal)):
            _sweep(
                store, repo_index, (changed - (stored := repo_index.stored_ids())) | _left_behind(repo_index), stored
            )
            repo_index.names = repo_index.workspaces()
            repo_index.origins = {key: origin for key, origin in repo_index.origins.items() if key in repo_index.names}
            self._projects.write(
                {key: Project(name or "?", repo_index.origins.get(key)) for key, name in repo_index.names.items()}
            )
        self._machines.write(repo_index.machines)
        if self._plugin and store.seal:
            self._plugin.erase()
        elif self._plugin:
            self._plugin.write(repo_index, host, has_changed=has_changed)
        self.repo_index, repo_index.exists, repo_index.is_outdated = repo_index, True, False

    def _record_what_is_stored(self, repo_index: RepositoryIndex) -> None:
        ids = {*repo_index.stored_under, *map(unescape, self._store.names(layout.EXTRA_SESSIONS))}
        for session_id in ids - repo_index.records.keys():
            place = repo_index.place(session_id, "")
            with suppress(MalformedError):
                key = (
                    place.key
                    or read_artifact_header(self._store.read(place.slot(session_id).artifact) or b"").workspace
                )
                repo_index.records[session_id] = Record(
                    Choice((BY_RULE, UNKNOWN_MACHINE), RecordState.SELECTED, key=key)
                )
        repo_index.exists = repo_index.is_outdated = True


def refuse_other_projects(store: Store) -> None:
    """Raise unless the branch is empty or has a list of sessions, so that nobody's project is written to."""
    names = store.names("")
    foreign = sorted(name for name in names if name not in PLAIN_NAMES and not HARMLESS.fullmatch(name))
    with suppress(UnreadableIndexError):
        if not foreign or PluginFiles(store, nullcontext()).entries is not None:
            return
    if "pinned.json" in names:
        raise UserError(
            Code.REPOSITORY_TOO_OLD,
            "This branch holds the plugin's format v1, which nothing reads any more.",
            "Use a new repository or branch, and add the sessions again.",
        )
    raise UserError(
        Code.FOREIGN_REPOSITORY,
        f'Branch {store.branch.name} holds another project ("{foreign[0]}", for one), so it is left alone.',
        "Use an empty repository, or a branch of its own: session-sync init REMOTE --branch sessions",
    )


def _artifacts_in_workspaces(store: Store) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for key in sorted(filter(layout.is_key, store.names("workspaces"))):
        for name in store.names(f"workspaces/{key}"):
            if name[-6:] == ".jsonl" and name[:8] == "session-":
                found.setdefault(name[:-6], []).append(key)
    for session_id, keys in found.items():
        if len(keys) > 1:
            # One session can lie under two keys. The longer log is the live one.
            sizes = {key: _size(store, SessionPaths(session_id, key, is_in_workspace=True)) for key in keys}
            keys.sort(key=sizes.__getitem__, reverse=True)
    return found


def _size(store: Store, place: SessionPaths) -> int:
    with suppress(MalformedError):
        return len(store.read(place.slot(place.id).artifact) or b"")
    return 0


def _left_behind(repo_index: RepositoryIndex) -> set[str]:
    """Return the ids that have left and still have an artifact. One without any record stays."""
    return (
        ids_in(repo_index.records, RecordState.FREED, RecordState.REMOVED, RecordState.PURGED)
        & repo_index.stored_under.keys()
    )


def _sweep(store: Store, repo_index: RepositoryIndex, ended: set[str], stored: set[str]) -> None:
    for session_id in ended:
        store.apply({SessionPaths(session_id, "").extras: None})
        for key in repo_index.stored_under.pop(session_id, ()):
            place = SessionPaths(session_id, key, is_in_workspace=True)
            store.apply({place.slot(session_id).artifact: None, place.transfers: None})
    for key in store.names("conflicts") if ended else ():
        for name in store.names(f"conflicts/{key}"):
            path = f"conflicts/{key}/{name}"
            if name.endswith(".jsonl") and _is_copy_of_one_of(ended, stored, store, path):
                store.apply({path: None})


def _is_copy_of_one_of(ended: set[str], stored: set[str], store: Store, path: str) -> bool:
    name = path.rpartition("/")[2]
    # Both the id and the host in `<id>-<host>.jsonl` may have dashes.
    owners = {unescape(name[:at]) for at, character in enumerate(name) if character == "-"}
    if owners & stored and owners & ended:
        with suppress(MalformedError):
            owners = {read_artifact_header(store.read(path) or b"").session.id}
    return bool(owners & ended) and not owners & stored
