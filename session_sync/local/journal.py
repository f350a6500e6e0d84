"""One line for every cycle, or for a series of equal failures, kept for three days."""

from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from session_sync.system.files import append_line, names_in, read_if_present, write_file

_DAYS_KEPT = 3


class JournalEntry(Struct, frozen=True, omit_defaults=True):
    time: str
    kind: Literal["success", "failure"]
    duration_ms: int
    events: dict[str, list[str]] = {}
    """What happened, and to which sessions."""
    error: str = ""
    repeats: int = 0
    """How many runs just before this one failed in the same way. They have no lines of their own."""


def append(folder: Path, line: JournalEntry) -> None:
    path = folder / _name(date.today())
    if not (line.error and _merge_with_last(path, line)):
        append_line(path, msgspec.json.encode(line))
    for name in set(names_in(folder)) - set(_kept(folder)):
        (folder / name).unlink()


def _merge_with_last(path: Path, line: JournalEntry) -> bool:
    """Count a failure on the line of the one before it, so that being offline does not make the file grow."""
    *earlier, last = (read_if_present(path) or b"").splitlines(keepends=True) or [b""]
    with suppress(ValueError):
        previous = msgspec.json.decode(last, type=JournalEntry)
        if previous.error == line.error and not (previous.events or line.events):
            merged = msgspec.json.encode(replace(line, repeats=previous.repeats + 1))
            write_file(path, b"".join([*earlier, merged, b"\n"]), durable=False)
            return True
    return False


def newest(folder: Path, limit: int) -> list[JournalEntry]:
    lines: list[JournalEntry] = []
    for name in reversed(_kept(folder)):
        for text in reversed((folder / name).read_bytes().splitlines()):
            if len(lines) == limit:
                return lines
            # A killed run can leave half a line.
            with suppress(ValueError):
                lines.append(msgspec.json.decode(text, type=JournalEntry))
    return lines


def _kept(folder: Path) -> list[str]:
    oldest = _name(date.today() - timedelta(days=_DAYS_KEPT - 1))
    return sorted(name for name in names_in(folder) if name >= oldest)


def _name(day: date) -> str:
    return f"sync-{day.isoformat()}.jsonl"
