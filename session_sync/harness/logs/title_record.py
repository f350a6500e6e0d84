"""This module updates the harness's projection cache, from which its sidebar takes a session's title."""

import re
from contextlib import suppress
from pathlib import Path

from session_sync.harness.format.rows import encode_line
from session_sync.harness.home.home import Home
from session_sync.harness.logs.log import Log
from session_sync.system.files import file_stamp, write_file
from session_sync.system.native import disk


def drop_cached_title(home: Home, session_id: str) -> None:
    """Delete the file in which the harness caches the session's title. Call this before rows are replaced.

    The harness judges by seq alone whether that file is up to date. It would not notice that other rows now have the
    same seqs, and would keep showing the title from the replaced rows.
    """
    # Deleting a file that is not there waits for the disk, which would slow a first sync down.
    if (path := _cache_path(home, session_id)) and file_stamp(path):
        with suppress(FileNotFoundError):
            disk.remove(path)


def write_cached_title(home: Home, log: Log) -> None:
    """Write the log's title to the harness's cache, so that the sidebar shows it before the session is opened.

    The file's layout and version numbers are the harness's own.
    """
    header, facts = log.summary.header, log.summary.tail.facts
    path = _cache_path(home, header.id)
    if not (path and facts.title):
        return
    # These fields tell the harness which log the cached title belongs to.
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
    # The file is not flushed to disk (`durable=False`), because the harness can rebuild it from the log.
    write_file(path, encode_line(record), durable=False)


def _cache_path(home: Home, session_id: str) -> Path | None:
    """Return the file in which the harness caches the session's title, or None if the id is no plain file name."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", session_id):
        return None
    return home.stores.storages / f"session_projcache/sessions/{session_id}.json"
