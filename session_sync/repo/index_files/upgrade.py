"""Reads the lists that releases 0.1 and 0.2 kept in a repository, and replaces them."""

from contextlib import AbstractContextManager, suppress
from typing import Literal

from msgspec import UNSET
from msgspec.structs import replace

from session_sync.errors.exceptions import MalformedError
from session_sync.model.records import BY_RULE, NO_MACHINE, UNKNOWN_MACHINE, Choice, Record, RecordState, Time, Title
from session_sync.repo.documents import CamelCase, Versioned, encode, load_if_readable, load_listing
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.index_files.plugin import EntryList, PluginFiles
from session_sync.repo.log_reader import StoredLogs
from session_sync.repo.store import Store
from session_sync.system import clock

_ENTRIES, _REMOVALS = "extras/sync.json", "extras/removed.json"
_PICKS, _ORIGINS = "extras/picked.json", "extras/projects.json"


class Removal(CamelCase, frozen=True):
    id: str
    added_at: str
    archived: bool = False
    created_at: Time | None = None
    at: str = ""
    purged: bool = False

    def record(self, key: str, machine: str = UNKNOWN_MACHINE) -> Record:
        time = max(clock.milliseconds(self.at), max(clock.milliseconds(self.added_at), BY_RULE) + 1)
        state = RecordState.FREED if self.archived else RecordState.PURGED if self.purged else RecordState.REMOVED
        return Record(Choice((time, machine), state, self.created_at or 0, key))


class _EarlierList(CamelCase, frozen=True):
    """Each of the three files has one of these fields."""

    version: Literal[1]
    removed: list[Removal] = []
    picked: dict[str, str] = {}
    origins: dict[str, str] = {}


def earlier_pick(added_at: str, key: str, *, is_vouched: bool = True) -> Record:
    stamp = max(clock.milliseconds(added_at), BY_RULE), UNKNOWN_MACHINE if is_vouched else NO_MACHINE
    return Record(Choice(stamp, RecordState.SELECTED, key=key))


def read_earlier_lists(
    logs: StoredLogs, plugin: PluginFiles, repo_index: RepositoryIndex, reading: AbstractContextManager[None]
) -> None:
    store, empty = logs.store, _EarlierList(1)
    entries, picked = dict(plugin.entries or {}), (load_if_readable(store, _PICKS, _EarlierList) or empty).picked
    repo_index.origins |= (load_if_readable(store, _ORIGINS, _EarlierList) or empty).origins
    if plugin.entries is not None:  # A pick that its list lacks is one that the plugin has removed or archived.
        repo_index.records |= {
            each: earlier_pick(added_at, plugin.marks.get(each, "")) for each, added_at in picked.items()
        }
    with reading:
        if others := load_listing(store, _ENTRIES, EntryList, version=2):
            entries |= {entry.id: entry for entry in others.entries}
            picked |= {entry.id: entry.added_at for entry in others.entries}
    for entry in entries.values():
        record = entry.record(UNKNOWN_MACHINE if entry.id in picked else NO_MACHINE)
        if entry.title_seq is not UNSET:
            with suppress(MalformedError):
                if logs.exists(slot := repo_index.place(entry.id, entry.key).slot(entry.id)):
                    facts = logs.read(slot).summary.tail.facts
                    if facts.title_seq < entry.title_seq:
                        record = replace(record, title=Title(facts.title_time + 1, entry.title))
        repo_index.records[entry.id] = record
        repo_index.names.setdefault(entry.key, entry.workspace_name)
    with reading:
        for note in (load_listing(store, _REMOVALS, _EarlierList) or empty).removed:
            repo_index.records[note.id] = note.record(plugin.marks.get(note.id, ""))


def replace_earlier_lists(store: Store) -> None:
    """Both releases read the list of removals before they do anything, and stop at a version that they do not know."""
    store.apply(dict.fromkeys((_ENTRIES, _PICKS, _ORIGINS)))
    store.write(_REMOVALS, encode(Versioned(2)))
