"""Reads what the harness has said about itself. The companion writes that down whenever the harness starts."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from session_sync.harness.companion.hosts import FOLDER_NAME, listening_hosts
from session_sync.harness.home.profiles import ProfileStart


class HarnessReport(Struct, frozen=True, rename="camel"):
    """What a harness says about itself when it starts."""

    release: str
    """The harness's version, or an empty string if it names none."""
    format: int
    """The version of the log format that the harness writes."""
    event_types: frozenset[str]
    """The types of event that the harness and its plugins can read."""


def report_from(home: Path, start: ProfileStart) -> HarnessReport | None:
    """Return the release and abilities that the harness reported at its last start, or None if they are unknown.

    The companion writes the report when the harness starts. A report that is older than `start` may come from a release
    that has been replaced since, so it is trusted only while a web host with the companion is running.

    `start` has the profile and the time of the harness's last start.
    """
    path = home / FOLDER_NAME / "reports" / f"{start.profile.name}.json"
    with suppress(OSError, ValueError):
        if path.stat().st_mtime >= start.time or listening_hosts(home):
            return msgspec.json.decode(path.read_bytes(), type=HarnessReport)
    return None
