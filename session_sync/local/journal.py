"""Keeps the journal of sync runs, in one file a day for three days.

Each sync cycle has one line, and so has each series of equal failures.
"""

from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from session_sync.i18n.messages import Text
from session_sync.system.files import append_line, names_in, read_if_present, write_file

_DAYS_KEPT = 3


class JournalEntry(Struct, frozen=True, omit_defaults=True):
    """An entry is one line of the journal, and describes one sync."""

    time: str
    kind: Literal["success", "failure"]
    duration_ms: int
    events: dict[str, list[str]] = {}
    """A map from each kind of event to the sessions that it happened to."""
    error: Text = ""
    repeats: int = 0
    """How many runs just before this one failed in the same way. They have no lines of their own."""


def append(folder: Path, entry: JournalEntry) -> None:
    """Add an entry to today's journal file in `folder`, and delete the files that have expired."""
    path = folder / _file_name(date.today())
    # A failure that repeats the previous entry is counted in that entry, and gets no line of its own.
    if not (entry.error and _merge_with_last(path, entry)):
        append_line(path, msgspec.json.encode(entry))
    for name in set(names_in(folder)) - set(_unexpired_file_names(folder)):
        (folder / name).unlink()


def _merge_with_last(path: Path, entry: JournalEntry) -> bool:
    """Count a failed sync as a repeat of the file's last entry if it has the same error, and return whether it did.

    This keeps the file from growing while the machine is offline. An entry with `events`, such as a sent session, is
    never merged, because the events would be lost.
    """
    content = read_if_present(path) or b""
    *earlier_lines, last_line = content.splitlines(keepends=True) or [b""]
    with suppress(ValueError):
        previous = msgspec.json.decode(last_line, type=JournalEntry)
        if previous.error == entry.error and not (previous.events or entry.events):
            merged = msgspec.json.encode(replace(entry, repeats=previous.repeats + 1))
            # The file is not flushed to disk, because losing a journal entry does no harm.
            write_file(path, b"".join([*earlier_lines, merged, b"\n"]), durable=False)
            return True
    return False


def newest(folder: Path, limit: int) -> list[JournalEntry]:
    """Return up to `limit` journal entries, newest first."""
    entries: list[JournalEntry] = []
    for name in reversed(_unexpired_file_names(folder)):
        for line in reversed((folder / name).read_bytes().splitlines()):
            if len(entries) == limit:
                return entries
            # A killed run can leave half a line.
            with suppress(ValueError):
                entries.append(msgspec.json.decode(line, type=JournalEntry))
    return entries


def _unexpired_file_names(folder: Path) -> list[str]:
    """Return the names of the journal files that are recent enough to keep, oldest first."""
    oldest = _file_name(date.today() - timedelta(days=_DAYS_KEPT - 1))
    return sorted(name for name in names_in(folder) if name >= oldest)


def _file_name(day: date) -> str:
    return f"sync-{day.isoformat()}.jsonl"
