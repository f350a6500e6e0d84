"""Titles and folders of the sessions in a home, read without checking their rows."""

import os
from pathlib import Path

from msgspec import Struct

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.rows import Data, Header, decode_events
from session_sync.harness.home.home import Home, LogFile
from session_sync.harness.logs.log import Cursor, Position, open_log
from session_sync.system import cache
from session_sync.system.files import file_stamp, file_stamp_of
from session_sync.system.native import disk


class LogListing(Struct, frozen=True):
    id: str
    file: LogFile
    size: int
    modified: float


class LogDescription(Struct, frozen=True):
    file_stamp: str
    header: Header | None = None
    """None if the log cannot be read."""
    cwd: str = ""
    title: str = ""
    position: Position | None = None

    @property
    def is_subagent(self) -> bool:
        return bool(self.header and self.header.is_subagent)


class Catalog:
    def __init__(self, home: Home, cache_file: Path) -> None:
        self._home = home
        self._cache_file = cache_file
        self._known = cache.load(cache_file, dict[str, LogDescription]) or {}
        self._changed = False

    def __enter__(self) -> "Catalog":
        return self

    def __exit__(self, *_: object) -> None:
        if self._changed:
            cache.save(self._cache_file, self._known)

    def newest_first(self) -> list[LogListing]:
        listings = []
        for session_id, file in self._home.logs():
            status = os.stat(disk.long_path(file.path))
            listings.append(LogListing(session_id, file, status.st_size, status.st_mtime))
        return sorted(listings, key=lambda listing: (-listing.modified, listing.id))

    def describe(self, file: LogFile) -> LogDescription:
        known = self._known.get(file.path)
        if not known or known.file_stamp != file_stamp(file.path):
            try:
                known = _describe(file, known)
            except (MalformedError, OSError):
                known = LogDescription(file_stamp(file.path))
            self._known[file.path] = known
            self._changed = True
        return known


def _describe(file: LogFile, known: LogDescription | None) -> LogDescription:
    with open_log(file) as source:
        cursor = Cursor(source, file, known.position if known else None)
        title = known.title if known and cursor.is_resumed else ""
        for rows in cursor.rows():
            for event in decode_events([row for row in rows if b'"session/title"' in row]):
                if event.type == "session/title" and isinstance(event.data, Data):
                    title = str(event.data.title)
        return LogDescription(file_stamp_of(source.status), cursor.header, cursor.cwd, title, cursor.position)
