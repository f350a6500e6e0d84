"""This module lists the sessions of a harness home with their titles and folders, without checking their rows."""

import os
from collections.abc import Container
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
    """A listing is what the file system tells about a session's log, without opening the log."""

    id: str
    file: LogFile
    size: int
    modified: float


class LogDescription(Struct, frozen=True):
    """A description holds a log's header, folder and title, as they were when the file had `file_stamp`."""

    file_stamp: str
    header: Header | None = None
    """The log's header, or None if the log cannot be read."""
    cwd: str = ""
    title: str = ""
    position: Position | None = None

    @property
    def is_subagent(self) -> bool:
        return bool(self.header and self.header.is_subagent)


class Catalog:
    """A catalog gives the title and folder of each log in a harness home, more cheaply than a full scan would.

    Use it in a `with` block, whose end saves what was read to `cache_file`.
    """

    def __init__(self, home: Home, cache_file: Path) -> None:
        self._home = home
        self._cache_file = cache_file
        self._descriptions = cache.load(cache_file, dict[str, LogDescription]) or {}
        self._changed = False

    def __enter__(self) -> "Catalog":
        return self

    def __exit__(self, *_: object) -> None:
        if self._changed:
            cache.save(self._cache_file, self._descriptions)

    def newest_first(self) -> list[LogListing]:
        """Return a listing of every log, with the most recently modified first."""
        listings = []
        for session_id, file in self._home.logs():
            status = os.stat(disk.long_path(file.path))
            listings.append(LogListing(session_id, file, status.st_size, status.st_mtime))
        return sorted(listings, key=lambda listing: (-listing.modified, listing.id))

    def keep_only(self, paths: Container[str]) -> None:
        """Forget the logs that are not at one of these paths."""
        kept = {path: description for path, description in self._descriptions.items() if path in paths}
        self._changed |= len(kept) != len(self._descriptions)
        self._descriptions = kept

    def describe(self, file: LogFile) -> LogDescription:
        """Return the log's header, folder and title, from the cache if the file is unchanged.

        For a log that cannot be read, the description has no header, and an empty folder and title.
        """
        description = self._descriptions.get(file.path)
        if not description or description.file_stamp != file_stamp(file.path):
            try:
                description = _read_description(file, description)
            except (MalformedError, OSError):
                description = LogDescription(file_stamp(file.path))
            self._descriptions[file.path] = description
            self._changed = True
        return description


def _read_description(file: LogFile, previous: LogDescription | None) -> LogDescription:
    """Read a log's header and latest title, skipping the rows that the description `previous` already covers."""
    with open_log(file) as source:
        # The cursor resumes where the previous read stopped. If the file was rewritten, it starts at the first row
        # instead, and `is_resumed` is false.
        cursor = Cursor(source, file, previous.position if previous else None)
        title = previous.title if previous and cursor.is_resumed else ""
        for rows in cursor.rows():
            # Searching the bytes first saves decoding most rows.
            for event in decode_events([row for row in rows if b'"session/title"' in row]):
                if event.type == "session/title" and isinstance(event.data, Data):
                    title = str(event.data.title)
        return LogDescription(file_stamp_of(source.status), cursor.header, cursor.cwd, title, cursor.position)
