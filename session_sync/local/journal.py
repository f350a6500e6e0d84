"""One line for every cycle, kept for three days."""

from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from session_sync.system.files import append_line, names_in

_DAYS_KEPT = 3


class Line(Struct, frozen=True, omit_defaults=True):
    time: str
    kind: Literal["success", "failure"]
    duration_ms: int
    events: dict[str, list[str]] = {}
    """What happened, and to which sessions."""
    error: str = ""


def append(folder: Path, line: Line) -> None:
    append_line(folder / _name(date.today()), msgspec.json.encode(line))
    for name in set(names_in(folder)) - set(_kept(folder)):
        (folder / name).unlink()


def newest(folder: Path, limit: int) -> list[Line]:
    lines: list[Line] = []
    for name in reversed(_kept(folder)):
        for text in reversed((folder / name).read_bytes().splitlines()):
            if len(lines) == limit:
                return lines
            # A killed run can leave half a line.
            with suppress(ValueError):
                lines.append(msgspec.json.decode(text, type=Line))
    return lines


def _kept(folder: Path) -> list[str]:
    oldest = _name(date.today() - timedelta(days=_DAYS_KEPT - 1))
    return sorted(name for name in names_in(folder) if name >= oldest)


def _name(day: date) -> str:
    return f"sync-{day.isoformat()}.jsonl"
