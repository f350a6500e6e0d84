"""Reads the lists that releases 0.1 and 0.2 kept in a repository, and replaces them."""

from contextlib import AbstractContextManager, suppress
from typing import Literal

from msgspec import UNSET
from msgspec.structs import replace

from session_sync.errors.exceptions import MalformedError
from session_sync.model.records import BY_RULE, NO_MACHINE, UNKNOWN_MACHINE, Choice, Record, RecordState, Time, Title
from session_sync.repo.documents import CamelCase, Versioned, encode, load_if_readable, load_index_file
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.index_files.plugin import Entry, EntryList, PluginFiles
from session_sync.repo.log_reader import StoredLogs
from session_sync.repo.store import Store
from session_sync.system import clock

_ENTRIES, _REMOVALS = "extras/sync.json", "extras/removed.json"
_PICKS, _ORIGINS = "extras/picked.json", "extras/projects.json"


class Removal(CamelCase, frozen=True):
    """A removal is an earlier release's note that a session was removed, archived or purged."""

    id: str
    added_at: str
    archived: bool = False
    created_at: Time | None = None
    at: str = ""
    purged: bool = False

    def record(self, key: str, machine: str = UNKNOWN_MACHINE) -> Record:
        """Convert the removal to a record with the workspace key `key`, and with `machine` in its timestamp.

        The timestamp is always later than the time at which the session was added, so that the removal wins a merge.
        `BY_RULE` is the earliest time at which a session can count as added.
        """
        added_time = max(clock.iso_to_ms(self.added_at), BY_RULE)
        time = max(clock.iso_to_ms(self.at), added_time + 1)
        if self.archived:
            state = RecordState.FREED  # Earlier releases deleted an archived session's logs, which FREED stands for.
        elif self.purged:
            state = RecordState.PURGED
        else:
            state = RecordState.REMOVED
        return Record(Choice((time, machine), state, self.created_at or 0, key))


class _EarlierList(CamelCase, frozen=True):
    """This reads any of the three earlier list files, each of which has one of these fields."""

    version: Literal[1]
    removed: list[Removal] = []
    picked: dict[str, str] = {}
    origins: dict[str, str] = {}


def record_from_earlier_release(added_at: str, key: str, *, is_vouched: bool = True) -> Record:
    """Return the record of a session that an earlier release selected at `added_at`, in the workspace `key`.

    `is_vouched` says that the earlier release wrote the decision down, though not which machine made it. Otherwise the
    record counts as only inferred from the repository's files.
    """
    machine = UNKNOWN_MACHINE if is_vouched else NO_MACHINE
    added_time = max(clock.iso_to_ms(added_at), BY_RULE)  # No session is selected earlier than BY_RULE.
    stamp = added_time, machine
    return Record(Choice(stamp, RecordState.SELECTED, key=key))


def read_lists_of_earlier_releases(
    logs: StoredLogs, plugin: PluginFiles, repo_index: RepositoryIndex, on_unreadable: AbstractContextManager[None]
) -> None:
    """Fill `repo_index` with records, names and origins from the lists of earlier releases and of the old plugin.

    `on_unreadable` is a context that may suppress the error of a damaged list. `plugin.entries` has the sessions that
    the old plugin lists as selected, and `plugin.marks` maps the id of each archived session to its workspace key.
    """
    store = logs.store
    empty = _EarlierList(1)
    entries = dict(plugin.entries or {})
    # `picked` has the sessions that an earlier release of ours selected, with the time at which each was added.
    picked = (load_if_readable(store, _PICKS, _EarlierList) or empty).picked
    repo_index.origins |= (load_if_readable(store, _ORIGINS, _EarlierList) or empty).origins
    if plugin.entries is not None:
        # Each picked session gets a record, even if the old plugin no longer lists it. `PluginFiles.read_edits` later
        # sees that difference, and concludes that the old plugin has removed or archived the session.
        repo_index.records |= {
            session_id: record_from_earlier_release(added_at, plugin.marks.get(session_id, ""))
            for session_id, added_at in picked.items()
        }
    with on_unreadable:
        if extra_list := load_index_file(store, _ENTRIES, EntryList, version=2):
            entries |= {entry.id: entry for entry in extra_list.entries}
            picked |= {entry.id: entry.added_at for entry in extra_list.entries}
    for entry in entries.values():
        # UNKNOWN_MACHINE stands for a decision that we wrote down, and NO_MACHINE for one that is only inferred.
        record = entry.record(UNKNOWN_MACHINE if entry.id in picked else NO_MACHINE)
        if title := _title_missing_from_log(logs, repo_index, entry):
            record = replace(record, title=title)
        repo_index.records[entry.id] = record
        repo_index.names.setdefault(entry.key, entry.workspace_name)
    with on_unreadable:
        for removal in (load_index_file(store, _REMOVALS, _EarlierList) or empty).removed:
            repo_index.records[removal.id] = removal.record(plugin.marks.get(removal.id, ""))


def _title_missing_from_log(logs: StoredLogs, repo_index: RepositoryIndex, entry: Entry) -> Title | None:
    """Return the title in an earlier release's list entry if it is newer than the stored log's title, or else None.

    `entry.title_seq` is how long the log was when the entry's title was given. The entry has no time for its title, so
    the result gets a time just after that of the log's title, in order to win a merge.
    """
    if entry.title_seq is UNSET:
        return None
    with suppress(MalformedError):
        log_paths = repo_index.paths_for(entry.id, entry.key).log_paths(entry.id)
        if logs.exists(log_paths):
            facts = logs.read(log_paths).summary.tail.facts
            if facts.title_seq < entry.title_seq:
                return Title(facts.title_time + 1, entry.title)
    return None


def replace_earlier_lists(store: Store) -> None:
    """Delete the session lists of releases 0.1 and 0.2, and keep those releases from using the repository.

    Both releases read the list of removals before they do anything, and stop if they do not know its version. That list
    is therefore replaced by a file with a newer version.
    """
    store.apply(dict.fromkeys((_ENTRIES, _PICKS, _ORIGINS)))
    store.write(_REMOVALS, encode(Versioned(2)))
