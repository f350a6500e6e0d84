"""Reads what the harness has said about itself. The companion writes that down whenever the harness starts."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from session_sync.harness.companion.hosts import FOLDER_NAME, listening_hosts
from session_sync.harness.home.profiles import ProfileStart


class HarnessReport(Struct, frozen=True, rename="camel"):
    release: str
    format: int
    event_types: frozenset[str]


def report_from(home: Path, start: ProfileStart) -> HarnessReport | None:
    """Return the report of that start. An older one counts only while a host runs, as it may be another release's."""
    path = home / FOLDER_NAME / "reports" / f"{start.profile.name}.json"
    with suppress(OSError, ValueError):
        if path.stat().st_mtime >= start.time or listening_hosts(home):
            return msgspec.json.decode(path.read_bytes(), type=HarnessReport)
    return None
