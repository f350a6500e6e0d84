"""Reads the roster out of a store and writes it back, sweeping out the files of sessions that have left."""

import os
import re
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Malformed, Problem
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
from session_sync.repo.documents import Project, RepositoryFile, UnreadableRoster, encode, load_listing
from session_sync.repo.index import Roster
from session_sync.repo.index_files.plugin import PluginFiles
from session_sync.repo.index_files.shards import Shards
from session_sync.repo.index_files.upgrade import read_earlier_lists, replace_earlier_lists
from session_sync.repo.layout import Place
from session_sync.repo.log_reader import Artifacts, read_artifact_header
from session_sync.repo.store import Store

HARMLESS = re.compile(r"(?i)(readme|licen[cs]e|copying)([.-].*)?|\.gitignore|\.gitattributes|\.gitkeep")
"""What a host may put into a new repository."""
PLAIN_NAMES = {"sync.json", "workspaces", "conflicts", "extras"}


class RosterFiles:
    def __init__(self, logs: Artifacts, *, rebuilds: bool = False) -> None:
        """With `rebuilds`, files that cannot be read are passed over, and every stored session gets a record."""
        self._store = store = logs.store
        reading = suppress(UnreadableRoster) if rebuilds else nullcontext()
        if not store.id_of(layout.REPOSITORY):
            refuse_other_projects(store)
        self.roster = roster = Roster(stored_under=_artifacts_in_workspaces(store))
        with reading:
            if file := load_listing(store, layout.REPOSITORY, RepositoryFile):
                roster.id, roster.moved_from, roster.exists = file.id, file.moved_from, True
        self._written = roster.id, roster.moved_from
        self._records = Shards(store, layout.RECORDS, Record, logs.cache_folder, reading)
        self._projects = Shards(store, layout.PROJECTS, Project, logs.cache_folder, reading)
        self._machines = Shards(store, layout.MACHINES, MachineRecord, logs.cache_folder, suppress(UnreadableRoster))
        roster.records, roster.machines = dict(self._records.rows), dict(self._machines.rows)
        roster.names = {key: project.name for key, project in self._projects.rows.items()}
        roster.origins = {key: each.origin for key, each in self._projects.rows.items() if each.origin is not None}
        self._plugin = PluginFiles(store, reading) if not store.seal or store.id_of(layout.SELECTION) else None
        if self._plugin:
            if not (roster.id or roster.records):
                read_earlier_lists(logs, self._plugin, roster, reading)
            self._plugin.read_edits(roster)
        roster.is_outdated |= not roster.id or bool(_left_behind(roster))
        if rebuilds:
            self._record_what_is_stored(roster)

    def write(self, roster: Roster, host: str) -> None:
        """Stage that roster in place of the one that was read. It is brought up to date with what was written."""
        store = self._store
        roster.id = roster.id or os.urandom(16).hex()
        if self._written != (roster.id, roster.moved_from):
            self._written = roster.id, roster.moved_from
            store.write(layout.REPOSITORY, encode(RepositoryFile(1, *self._written)))
            replace_earlier_lists(store)
        for session_id, record in roster.records.items() if roster.is_outdated else ():
            if record.choice.stamp[1] == NO_MACHINE and record.state.is_stored:
                stamp = record.choice.stamp[0], UNKNOWN_MACHINE
                roster.records[session_id] = replace(record, choice=replace(record.choice, stamp=stamp))
        changed, old = self._records.write(roster.records), self.roster
        is_renamed = (roster.names, roster.origins) != (old.names, old.origins)
        if has_changed := bool(changed or is_renamed or roster.is_outdated or (self._plugin and store.seal)):
            _sweep(store, roster, (changed - (stored := roster.stored_ids())) | _left_behind(roster), stored)
            roster.names = roster.workspaces()
            roster.origins = {key: origin for key, origin in roster.origins.items() if key in roster.names}
            self._projects.write(
                {key: Project(name or "?", roster.origins.get(key)) for key, name in roster.names.items()}
            )
        self._machines.write(roster.machines)
        if self._plugin and store.seal:
            self._plugin.erase()
        elif self._plugin:
            self._plugin.write(roster, host, has_changed=has_changed)
        self.roster, roster.exists, roster.is_outdated = roster, True, False

    def _record_what_is_stored(self, roster: Roster) -> None:
        ids = {*roster.stored_under, *map(unescape, self._store.names(layout.EXTRA_SESSIONS))}
        for session_id in ids - roster.records.keys():
            place = roster.place(session_id, "")
            with suppress(Malformed):
                key = (
                    place.key
                    or read_artifact_header(self._store.read(place.slot(session_id).artifact) or b"").workspace
                )
                roster.records[session_id] = Record(Choice((BY_RULE, UNKNOWN_MACHINE), RecordState.SELECTED, key=key))
        roster.exists = roster.is_outdated = True


def refuse_other_projects(store: Store) -> None:
    """Raise unless the branch is empty or has a list of sessions, so that nobody's project is written to."""
    names = store.names("")
    foreign = sorted(name for name in names if name not in PLAIN_NAMES and not HARMLESS.fullmatch(name))
    with suppress(UnreadableRoster):
        if not foreign or PluginFiles(store, nullcontext()).entries is not None:
            return
    if "pinned.json" in names:
        raise Problem(
            Code.REPOSITORY_TOO_OLD,
            "This branch holds the plugin's format v1, which nothing reads any more.",
            "Use a new repository or branch, and add the sessions again.",
        )
    raise Problem(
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
            sizes = {key: _size(store, Place(session_id, key, is_in_workspace=True)) for key in keys}
            keys.sort(key=sizes.__getitem__, reverse=True)
    return found


def _size(store: Store, place: Place) -> int:
    with suppress(Malformed):
        return len(store.read(place.slot(place.id).artifact) or b"")
    return 0


def _left_behind(roster: Roster) -> set[str]:
    """Return the ids that have left and still have an artifact. One without any record stays."""
    return (
        ids_in(roster.records, RecordState.FREED, RecordState.REMOVED, RecordState.PURGED) & roster.stored_under.keys()
    )


def _sweep(store: Store, roster: Roster, ended: set[str], stored: set[str]) -> None:
    for session_id in ended:
        store.apply({Place(session_id, "").extras: None})
        for key in roster.stored_under.pop(session_id, ()):
            place = Place(session_id, key, is_in_workspace=True)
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
        with suppress(Malformed):
            owners = {read_artifact_header(store.read(path) or b"").session.id}
    return bool(owners & ended) and not owners & stored
