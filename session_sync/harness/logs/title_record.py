"""This module updates the harness's projection cache, from which its sidebar takes a session's title."""

import re
from contextlib import suppress
from pathlib import Path

from session_sync.harness.format.rows import encode_line
from session_sync.harness.home.home import Home
from session_sync.harness.logs.log import Log
from session_sync.system.files import write_file
from session_sync.system.native import disk


def drop_cached_title(home: Home, session_id: str) -> None:
    """Delete the session's file in the projection cache. Call this before rows are replaced.

    The harness matches that cache to a log by seq, so it would keep showing what the replaced rows said.
    """
    if path := _cache_path(home, session_id):
        with suppress(FileNotFoundError):
            disk.remove(path)


def write_cached_title(home: Home, log: Log) -> None:
    """Write the log's title to the projection cache, so that the sidebar shows it before the session is opened."""
    header, facts = log.summary.header, log.summary.tail.facts
    path = _cache_path(home, header.id)
    if not (path and facts.title):
        return
    identity = {
        "formatVersion": header.version,
        "createdAt": header.created_at,
        "cwd": log.cwd,
        "isSeeded": header.is_seeded,
        "inheritedEventCount": facts.inherited,
    }
    # With seq -1 the title is only a hint, which the harness recomputes on opening the session.
    rows = {"title": {"ver": 1, "seq": -1, "val": facts.title}}
    record = {"version": 7, "record": {"identity": identity, "rows": rows}}
    write_file(path, encode_line(record), durable=False)


def _cache_path(home: Home, session_id: str) -> Path | None:
    """Return the session's file in the projection cache, or None if its id is not a plain file name."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", session_id):
        return None
    return home.stores.storages / "session_projcache" / "sessions" / f"{session_id}.json"
