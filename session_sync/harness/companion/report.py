"""Reads what the harness has said about itself. The companion writes that down whenever the harness starts."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from session_sync.harness.companion.hosts import FOLDER_NAME
from session_sync.harness.home.profiles import Start


class HarnessReport(Struct, frozen=True, rename="camel"):
    release: str
    format: int
    event_types: frozenset[str]


def report_from(home: Path, start: Start) -> HarnessReport | None:
    """Return the report of that start. An older report may be from another release, so it does not count."""
    path = home / FOLDER_NAME / "reports" / f"{start.profile.name}.json"
    with suppress(OSError, ValueError):
        if path.stat().st_mtime >= start.time:
            return msgspec.json.decode(path.read_bytes(), type=HarnessReport)
    return None
