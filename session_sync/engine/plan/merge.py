"""The three-way merge of titles and archive marks."""

from typing import Generic, TypeVar

from msgspec import UNSET, Struct

from session_sync.harness.format.history import Summary
from session_sync.repo.documents import Entry

T = TypeVar("T")
Titles = list[tuple[int, str]]


class Merged(Struct, Generic[T], frozen=True):
    value: T
    seen: T | None
    incoming: T | None


def merge(here: T, there: T, seen: T | None, incoming: T | None) -> Merged[T]:
    if here == there:
        return Merged(here, here, None)
    # A change since we last looked is the user's, unless it is the one that we asked for.
    # It stays a change, and `seen` stays as it is, until the repository has it.
    if seen is not None and here not in (seen, incoming):
        return Merged(here, seen, None)
    return Merged(there, here, there)


def titles_in(log: Summary | None) -> Titles:
    if not log:
        return []
    return [*log.history.mentions.titles, *log.tail.mentions.titles]


def listed_title(entry: Entry, titles: Titles) -> str:
    """The entry's title, unless the log has a newer one. The plugin never refreshes an entry."""
    if not titles:
        return entry.title
    seq, newest = titles[-1]
    if entry.title_seq is not UNSET:
        return newest if seq >= entry.title_seq else entry.title
    return newest if not entry.title or any(entry.title == title for _, title in titles) else entry.title
