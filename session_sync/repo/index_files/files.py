"""Reads the repository index out of a store and writes it back, deleting the files of sessions that have left."""

import os
import re
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.names import unescape
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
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
from session_sync.repo.checkouts import forget_sessions
from session_sync.repo.documents import Project, RepositoryFile, UnreadableIndexError, encode, load_index_file
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.index_files.plugin import PluginFiles
from session_sync.repo.index_files.shards import Shards
from session_sync.repo.index_files.upgrade import read_lists_of_earlier_releases, replace_earlier_lists
from session_sync.repo.layout import SessionPaths
from session_sync.repo.log_reader import StoredLogs, read_artifact_header
from session_sync.repo.store import Store

HARMLESS_NAME = re.compile(r"(?i)(readme|licen[cs]e|copying)([.-].*)?|\.gitignore|\.gitattributes|\.gitkeep")
"""This matches the names of the files that a git server may put into a new repository."""
PLAIN_NAMES = {"sync.json", "workspaces", "conflicts", "extras"}


class IndexFiles:
    """This reads the repository index (`repo_index`) from its many files in one store, and writes it back.

    The records, the workspaces ("projects") and the machines are each a dictionary that is spread over small files,
    called *shards*. In a plain repository, the old plugin's files are read and kept up to date too.
    """

    def __init__(self, logs: StoredLogs, *, rebuilds: bool = False) -> None:
        """Read the index from its files, and add what the old plugin and earlier releases have written elsewhere.

        With `rebuilds`, damaged files are passed over, and every stored session gets a record.
        """
        self._store = store = logs.store
        on_unreadable = suppress(UnreadableIndexError) if rebuilds else nullcontext()
        # Every repository of ours has this file. A branch that lacks it may belong to another project.
        if not store.id_of(layout.REPOSITORY):
            refuse_unrelated_content(store)
        # `stored_under` maps the id of each session to the workspace folders that hold its artifact.
        self.repo_index = repo_index = RepositoryIndex(stored_under=_artifacts_in_workspaces(store))
        with on_unreadable:
            if file := load_index_file(store, layout.REPOSITORY, RepositoryFile):
                repo_index.id, repo_index.moved_from = file.id, file.moved_from
                repo_index.exists = True
        self._stored_id_and_moves = repo_index.id, repo_index.moved_from
        """The id and the former addresses as they are stored, so that `write` can tell whether they have changed."""
        self._records = Shards(store, layout.RECORDS, Record, logs.cache_folder, on_unreadable)
        self._projects = Shards(store, layout.PROJECTS, Project, logs.cache_folder, on_unreadable)
        # Syncing does not depend on the list of machines, so a damaged shard of that list is always passed over.
        self._machines = Shards(
            store, layout.MACHINES, MachineRecord, logs.cache_folder, suppress(UnreadableIndexError)
        )
        repo_index.records, repo_index.machines = dict(self._records.entries), dict(self._machines.entries)
        repo_index.names = {key: project.name for key, project in self._projects.entries.items()}
        repo_index.origins = {
            key: project.origin for key, project in self._projects.entries.items() if project.origin is not None
        }
        repo_index.aliases = {
            key: project.aliases for key, project in self._projects.entries.items() if project.aliases
        }
        self._plugin: PluginFiles | None = None
        # Look for the old plugin's files in a plain store, which has no seal. An encrypted store has those files only
        # if it was just copied from a plain repository.
        if not store.seal or store.id_of(layout.SYNC_JSON):
            self._plugin = PluginFiles(store, on_unreadable)
            # An empty index may mean that an earlier release wrote the repository, with its lists in other files.
            if not (repo_index.id or repo_index.records):
                read_lists_of_earlier_releases(logs, self._plugin, repo_index, on_unreadable)
            self._plugin.read_edits(repo_index)
        # The next commit has to give the repository an id, or delete the artifacts that removed sessions left behind.
        if not repo_index.id or _removed_ids_with_artifact(repo_index):
            repo_index.is_outdated = True
        if rebuilds:
            self._add_missing_records(repo_index)

    def write(self, repo_index: RepositoryIndex, host: str) -> None:
        """Stage `repo_index` in place of the index that was read, and update it to match what was staged.

        `host` is this machine's host name, which the old plugin's files note as their writer.
        """
        store = self._store
        repo_index.id = repo_index.id or os.urandom(16).hex()
        # The file with the repository's id and former addresses is written only if it is new or has changed.
        if self._stored_id_and_moves != (repo_index.id, repo_index.moved_from):
            self._stored_id_and_moves = repo_index.id, repo_index.moved_from
            store.write(layout.REPOSITORY, encode(RepositoryFile(1, repo_index.id, repo_index.moved_from)))
            # Delete the session lists of releases 0.1 and 0.2, which the index replaces.
            replace_earlier_lists(store)
        if repo_index.is_outdated:
            _confirm_inferred_records(repo_index)
        changed_ids = self._records.write(repo_index.records)
        old_index = self.repo_index
        have_workspaces_changed = repo_index.projects() != old_index.projects()
        # The old plugin cannot use an encrypted repository, so any of its files that were copied there are erased.
        erases_plugin_files = bool(self._plugin and store.seal)
        # `is_outdated` says that some of the index was inferred from other files, and is not written down yet.
        has_changed = bool(changed_ids or have_workspaces_changed or repo_index.is_outdated or erases_plugin_files)
        if has_changed:
            stored_ids = repo_index.stored_ids()
            removed_ids = (changed_ids - stored_ids) | _removed_ids_with_artifact(repo_index)
            _delete_session_files(store, repo_index, removed_ids, stored_ids)
            self._write_projects(repo_index)
        self._machines.write(repo_index.machines)
        if self._plugin and store.seal:
            self._plugin.erase()
        elif self._plugin:
            self._plugin.write(repo_index, host, has_changed=has_changed)
        repo_index.exists = True
        repo_index.is_outdated = False
        self.repo_index = repo_index

    def _write_projects(self, repo_index: RepositoryIndex) -> None:
        """Stage the name and origin of each workspace that has stored sessions, and drop the other workspaces."""
        repo_index.names = repo_index.workspaces()
        repo_index.origins = {key: origin for key, origin in repo_index.origins.items() if key in repo_index.names}
        repo_index.aliases = {key: names for key, names in repo_index.aliases.items() if key in repo_index.names}
        self._projects.write(repo_index.projects())

    def _add_missing_records(self, repo_index: RepositoryIndex) -> None:
        """Select every session that has files in the repository and no record, as part of rebuilding the index."""
        # A session has files either in a workspace's folder (`stored_under`) or in a folder of its own.
        ids = {*repo_index.stored_under, *map(unescape, self._store.names(layout.EXTRA_SESSIONS))}
        for session_id in ids - repo_index.records.keys():
            paths = repo_index.paths_for(session_id, "")
            with suppress(MalformedError):
                key = paths.key
                if not key:  # The artifact is not in a workspace's folder, so only its header names the workspace.
                    artifact = self._store.read(paths.log_paths(session_id).artifact)
                    key = read_artifact_header(artifact or b"").workspace
                # `BY_RULE` is a very early time, so any real decision about the session wins a merge.
                repo_index.records[session_id] = Record(
                    Choice((BY_RULE, UNKNOWN_MACHINE), RecordState.SELECTED, key=key)
                )
        repo_index.exists = repo_index.is_outdated = True


def refuse_unrelated_content(store: Store) -> None:
    """Raise UserError unless the branch is empty or holds sessions, so that no other project is written to."""
    names = store.names("")
    foreign = sorted(name for name in names if name not in PLAIN_NAMES and not HARMLESS_NAME.fullmatch(name))
    with suppress(UnreadableIndexError):
        # `foreign` has the files that belong to something else. They are tolerated if the branch also has the old
        # plugin's valid list of sessions.
        if not foreign or PluginFiles(store, nullcontext()).entries is not None:
            return
    # This file shows that the old plugin wrote the branch in its first format.
    if "pinned.json" in names:
        raise UserError(
            Code.REPOSITORY_TOO_OLD,
            tr("This branch holds the old plugin's format v1, which nothing reads any more."),
            tr("Use a new repository or branch, and add the sessions again."),
        )
    raise UserError(
        Code.FOREIGN_REPOSITORY,
        tr(
            'Branch {branch} holds another project ("{file}", for one), so it is left alone.',
            branch=store.branch.name,
            file=foreign[0],
        ),
        tr(
            "Use an empty repository, or give the sessions a branch of their own: {command}",
            command=own_command("init", "REMOTE", "--branch", "sessions"),
        ),
    )


def _confirm_inferred_records(repo_index: RepositoryIndex) -> None:
    """Turn the stored sessions' inferred records into ordinary records, before they are saved in the index.

    A record that was inferred from the old plugin's files has NO_MACHINE in its timestamp. The record has to stay valid
    after those files have changed, so it gets UNKNOWN_MACHINE instead, and keeps its time.
    """
    for session_id, record in repo_index.records.items():
        time, machine = record.choice.stamp
        if machine == NO_MACHINE and record.state.is_stored:
            stamp = time, UNKNOWN_MACHINE
            repo_index.records[session_id] = replace(record, choice=replace(record.choice, stamp=stamp))


def _artifacts_in_workspaces(store: Store) -> dict[str, list[str]]:
    """Return, for each session id, the keys of the workspace folders that hold its artifact, longest artifact first."""
    keys_by_id: dict[str, list[str]] = {}
    for key in sorted(filter(layout.is_key, store.names("workspaces"))):
        for name in store.names(f"workspaces/{key}"):
            if name[-6:] == ".jsonl" and name[:8] == "session-":
                keys_by_id.setdefault(name[:-6], []).append(key)
    for session_id, keys in keys_by_id.items():
        if len(keys) > 1:
            # The session has artifacts in several folders. The longest artifact is the current one, so it comes first.
            sizes = {key: _artifact_size(store, SessionPaths(session_id, key, is_in_workspace=True)) for key in keys}
            keys.sort(key=sizes.__getitem__, reverse=True)
    return keys_by_id


def _artifact_size(store: Store, paths: SessionPaths) -> int:
    """Return the size of the session's artifact in bytes, or 0 if it is missing or unreadable."""
    with suppress(MalformedError):
        return len(store.read(paths.log_paths(paths.id).artifact) or b"")
    return 0


def _removed_ids_with_artifact(repo_index: RepositoryIndex) -> set[str]:
    """Return the ids of the sessions that have left the repository, yet still have an artifact in a workspace folder.

    A session without any record is not among them, so its artifact stays.
    """
    removed_ids = ids_in(repo_index.records, RecordState.FREED, RecordState.REMOVED, RecordState.PURGED)
    return removed_ids & repo_index.stored_under.keys()


def _delete_session_files(
    store: Store, repo_index: RepositoryIndex, removed_ids: set[str], stored_ids: set[str]
) -> None:
    """Delete all files of the sessions in `removed_ids`, including their conflict copies.

    `stored_ids` are the sessions that stay. They are needed because the file name of a conflict copy can fit two
    sessions.
    """
    for session_id in removed_ids:
        # Delete the session's `extras` folder, and then its files in each workspace folder that holds its artifact.
        store.apply({SessionPaths(session_id, "").extras: None})
        for key in repo_index.stored_under.pop(session_id, ()):
            paths = SessionPaths(session_id, key, is_in_workspace=True)
            store.apply({paths.log_paths(session_id).artifact: None, paths.transfers: None})
    if not removed_ids:
        return
    forget_sessions(store, removed_ids)
    for key in store.names("conflicts"):
        for name in store.names(f"conflicts/{key}"):
            path = f"conflicts/{key}/{name}"
            if name.endswith(".jsonl") and _is_copy_of_removed_session(removed_ids, stored_ids, store, path):
                store.apply({path: None})


def _is_copy_of_removed_session(removed_ids: set[str], stored_ids: set[str], store: Store, path: str) -> bool:
    """Return whether the conflict copy's artifact at `path` belongs to a removed session, and to no stored session.

    The file name usually tells. If the name fits both a removed and a stored session, the id is read from the
    artifact's header.
    """
    name = path.rpartition("/")[2]
    # The name is `<id>-<host>.jsonl`, and both the id and the host may have dashes. So the id may end at any dash.
    possible_ids = {unescape(name[:position]) for position, character in enumerate(name) if character == "-"}
    if possible_ids & stored_ids and possible_ids & removed_ids:
        with suppress(MalformedError):
            possible_ids = {read_artifact_header(store.read(path) or b"").session.id}
    return bool(possible_ids & removed_ids) and not possible_ids & stored_ids
