"""Reads stored logs out of the repository. Every row is validated, and a cache keeps that from being done twice."""

import hashlib
import re
from collections.abc import Generator, Iterator
from io import BytesIO
from pathlib import Path

from msgspec import Struct

from session_sync.errors.exceptions import MalformedError
from session_sync.git.objects import ObjectID
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import FORMATS, Rows, batches, decode, decode_events, slice_rows
from session_sync.harness.format.scanner import Scanner
from session_sync.i18n.messages import tr
from session_sync.repo.documents import ArtifactHeader, PartHeader, Versioned
from session_sync.repo.layout import LogPaths
from session_sync.repo.store import Store, begins_with
from session_sync.system import cache
from session_sync.system.threads import in_parallel

ARTIFACT_VERSION = 2
PART_VERSION = 1
_SHORTEST_ROW = len(b'{"type":"","seq":0,"time":0,"data":0}')
_PART_NAME = re.compile(r"([1-9]\d{0,15})\.jsonl")


class UnknownVersionError(MalformedError):
    """The stored log is in a format version that this release does not know. It may be perfectly valid."""


class LogPart(Struct, frozen=True, array_like=True):
    """A log part describes one file of a stored log: the artifact, or one of the parts after it."""

    blob: bytes
    size: int
    first_seq: int
    rows: int


class StoredLog(Struct, frozen=True):
    """A stored log is a validated log in the repository, with its summary and its files in order."""

    summary: Summary
    parts: list[LogPart]
    overwritten: bool = False
    """Whether the old plugin, which knows no parts, has added turns to the artifact over the parts' rows."""


class StoredLogs:
    """This reads and validates the stored logs in one store.

    Validation reads every row, so each result (a `StoredLog`) is cached in memory, and on disk for later runs.
    """

    def __init__(self, store: Store, cache_folder: Path) -> None:
        self.store = store
        self.cache_folder = cache_folder
        self._logs_by_parts_folder: dict[str, StoredLog] = {}
        """The logs read so far. The key is the parts folder, which stays the same when an artifact is moved."""

    def exists(self, log_paths: LogPaths) -> bool:
        return self.store.file_id(log_paths.artifact) is not None

    def was_read(self, log_paths: LogPaths) -> bool:
        """Return whether this run or an earlier one has validated some version of the log."""
        return self._cached(log_paths) is not None

    def read(self, log_paths: LogPaths) -> StoredLog:
        """Return the stored log, after validating any rows that are not cached.

        Raise MalformedError if it is invalid.
        """
        # `_validate` is a generator. Running it to its end puts the result into `_logs_by_parts_folder`.
        for _ in self._validate(log_paths, self._cached(log_paths)):
            pass
        return self._logs_by_parts_folder[log_paths.parts]

    def check_and_stream(self, log_paths: LogPaths) -> Iterator[Rows]:
        """Yield all rows of the log in batches, validating each batch before it is yielded.

        The result of the validation is cached at the end, so a later `read` of this log need not read the rows again.
        """
        return self._validate(log_paths, cached=None)

    def header(self, log_paths: LogPaths) -> ArtifactHeader:
        """Return the decoded first line of the log's artifact, without validating any rows."""
        return read_artifact_header(self.store.read(log_paths.artifact) or b"")

    def rows(self, stored: StoredLog, start: int, stop: int | None) -> Iterator[Rows]:
        """Return batches of the log's rows from seq `start` up to but not including `stop`, or to the end if None."""

        def load(part: LogPart) -> list[Rows]:
            """Return the file's validated rows. An artifact may have further rows, which the old plugin added."""
            return list(slice_rows(rows_of(self.content(part)), first_seq=0, start=0, stop=part.rows))

        parts_in_range = [
            part
            for part in stored.parts
            if part.first_seq + part.rows > start and (stop is None or part.first_seq < stop)
        ]
        stream = (rows for loaded in in_parallel(load, parts_in_range) for rows in loaded)
        first_loaded_seq = parts_in_range[0].first_seq if parts_in_range else start
        return slice_rows(stream, first_loaded_seq, start, stop)

    def content(self, part: LogPart) -> bytes:
        """Return the bytes of one file of a stored log. `part.blob` is the file's id."""
        return self.store.content(ObjectID(part.blob))

    def remember(self, log_paths: LogPaths, stored: StoredLog) -> None:
        """Cache a validated log, in memory and on disk."""
        self._logs_by_parts_folder[log_paths.parts] = stored
        cache.save(self._cache_file(log_paths), stored)

    def _cached(self, log_paths: LogPaths) -> StoredLog | None:
        """Return the log as it was last validated, which may be out of date, or None."""
        return self._logs_by_parts_folder.get(log_paths.parts) or cache.load(self._cache_file(log_paths), StoredLog)

    def _cache_file(self, log_paths: LogPaths) -> Path:
        """Return the log's cache file. It is named after the parts folder, whose path stays if the artifact moves."""
        return self.cache_folder / f"{cache.fingerprint(log_paths.session)}.{cache.fingerprint(log_paths.parts)}"

    def _list_files(self, log_paths: LogPaths) -> list[tuple[int, ObjectID]]:
        """Return the first seq and the file id of the artifact and of each part, in order.

        A part's file is named after its first seq, such as "120.jsonl". The artifact begins at seq 0.
        """
        matches = [_PART_NAME.fullmatch(name) for name in self.store.names(log_paths.parts)]
        if not all(matches):
            raise MalformedError(tr("one of its parts has a name that is not a row number"))
        paths = {0: log_paths.artifact} | {int(match[1]): f"{log_paths.parts}/{match[0]}" for match in matches if match}
        return [(seq, blob) for seq in sorted(paths) if (blob := self.store.file_id(paths[seq]))]

    def _validate(self, log_paths: LogPaths, cached: StoredLog | None) -> Iterator[Rows]:
        """Validate and yield the rows that are new since `cached`, an earlier result for this log.

        If the log has changed other than by growing, or if `cached` is None, all rows are validated. The new result is
        cached at the end.
        """
        files = self._list_files(log_paths)
        # The files are the same as last time, so the cached result still holds.
        if cached and [(part.first_seq, part.blob) for part in cached.parts] == files:
            self._logs_by_parts_folder[log_paths.parts] = cached
            return
        if cached and not self._has_only_grown(cached, files):
            cached = None
        stored = yield from self._scan(files, cached)
        self.remember(log_paths, stored)

    def _scan(self, files: list[tuple[int, ObjectID]], prefix: StoredLog | None) -> Generator[Rows, None, StoredLog]:
        """Validate and yield the rows that come after the already validated `prefix`, and return the whole log.

        `files` has the first seq and the file id of the artifact, which begins at seq 0, and of each part. The log is
        *overwritten* if the old plugin, which knows no parts, has added turns to the artifact. The parts are then
        ignored, because their rows have the same seqs as those turns.
        """
        parts = prefix.parts[:-1] if prefix else []  # The prefix's last file may have grown, so it is read again.
        scanner = Scanner(prefix.summary) if prefix else None
        inherited_count = None
        last_row = None
        overwritten = False
        unread = files[len(parts) :]
        contents = in_parallel(lambda file: self.store.content(file[1]), unread)
        for (first_seq, blob), data in zip(unread, contents, strict=True):
            row_batches = list(rows_of(data))
            is_artifact = first_seq == 0
            if is_artifact:
                header = read_artifact_header(data)
                inherited_count = header.inherited_event_count
                scanner = scanner or Scanner(Summary(header.session))
                if len(files) > 1:
                    row_batches, overwritten = _up_to_first_part(row_batches, part_seq=files[1][0])
            assert scanner
            # Check that this part continues the file before it. `last_row` is None for the first file that is read,
            # whose link was checked with the prefix.
            if not is_artifact and last_row is not None:
                _check_link(data, first_seq, scanner.seq, last_row)
            # `scanner.seq` is the seq of the next row to validate, so the rows of the prefix are skipped.
            for rows in slice_rows(iter(row_batches), first_seq, start=scanner.seq, stop=None):
                scanner.feed(rows)
                yield rows
            last_row = row_batches[-1][-1] if row_batches else b""
            parts.append(LogPart(blob, len(data), first_seq, scanner.seq - first_seq))
            if overwritten:
                break
        assert scanner
        summary = scanner.summary()
        _check_summary(summary, inherited_count)
        return StoredLog(summary, parts, overwritten)

    def _has_only_grown(self, cached: StoredLog, files: list[tuple[int, ObjectID]]) -> bool:
        """Return whether `files` only add rows to the cached log, so that validation can resume where it stopped.

        `files` has the first seq and the file id of each of the log's current files.
        """
        *earlier_parts, last = cached.parts
        # Validation resumes at the end of the history, and rereads only the last cached file. So the history has to
        # reach that file. An overwritten log, whose parts the old plugin has superseded, is always validated anew.
        history_end = cached.summary.end.events
        if history_end < last.first_seq or cached.overwritten or len(files) < len(cached.parts):
            return False
        if [(part.first_seq, part.blob) for part in earlier_parts] != files[: len(earlier_parts)]:
            return False
        first_seq, blob = files[len(earlier_parts)]
        if first_seq != last.first_seq:
            return False
        return blob == last.blob or begins_with(self.store.content(blob), last.blob, last.size)


def read_artifact_header(data: bytes) -> ArtifactHeader:
    """Decode an artifact's first line. Raise UnknownVersionError if this release does not know its format."""
    line = first_line(data)
    if (version := decode(line, Versioned).version) != ARTIFACT_VERSION:
        raise UnknownVersionError(tr("it is stored in version {version} of the repository format", version=version))
    if (version := decode(line, _SessionVersion).session.version) not in FORMATS:
        raise UnknownVersionError(tr("it is in session format {version}", version=version))
    return decode(line, ArtifactHeader)


def first_line(data: bytes) -> bytes:
    """Return the first line with its newline, or nothing if there is no newline."""
    return data[: data.find(b"\n") + 1]


def rows_of(data: bytes) -> Iterator[Rows]:
    """Yield batches of the rows after a file's first line, without the empty lines that the format allows."""
    stream = BytesIO(data)
    stream.readline()
    for rows in batches(stream.read):
        if min(map(len, rows)) < _SHORTEST_ROW:
            rows = [row for row in rows if row.strip()]
            # A crafted file of very short lines would take many times its size in memory, because each line becomes
            # an object. Such lines are therefore refused here, before a caller collects them.
            if any(len(row) < _SHORTEST_ROW for row in rows):
                raise MalformedError(tr("a line is too short to be a row"))
        if rows:
            yield rows


def row_hash(row: bytes) -> str:
    """Return the hash by which a part's header names the last row of the preceding file."""
    return hashlib.sha256(row).hexdigest()


class _SessionVersion(Struct):
    """This reads only the session format from an artifact's header, whatever else the header holds."""

    session: Versioned


def _up_to_first_part(row_batches: list[Rows], part_seq: int) -> tuple[list[Rows], bool]:
    """Return the artifact's rows that belong to the log, and whether those rows supersede the log's parts.

    The first part begins at `part_seq`, so the artifact should end there. But the old plugin knows no parts, and may
    have appended rows to the artifact. If the appended rows hold a turn, they are returned too and supersede the parts.
    Otherwise they are dropped.
    """
    appended = slice_rows(iter(row_batches), first_seq=0, start=part_seq, stop=None)
    if any(event.type == "turn/start" for rows in appended for event in decode_events(rows)):
        return row_batches, True
    row_count = sum(map(len, row_batches))
    return list(slice_rows(iter(row_batches), first_seq=0, start=0, stop=min(part_seq, row_count))), False


def _check_summary(summary: Summary, inherited_count: int | None) -> None:
    """Raise MalformedError if the log ends inside a turn, or if its header miscounts the rows that a fork inherited.

    `inherited_count` is the count in the artifact's header. It is None if validation resumed after the artifact, so
    that the header was not read.
    """
    if summary.tail.open_turn:
        raise MalformedError(tr("it ends in the middle of a turn"))
    if inherited_count not in (None, summary.tail.facts.inherited):
        raise MalformedError(tr("its count of inherited rows is wrong"))


def _check_link(part: bytes, named_seq: int, next_seq: int, last_row: bytes) -> None:
    """Raise MalformedError unless the file `part` directly continues the rows that were read before it.

    `last_row` is the last of those rows, and `next_seq` is the seq that has to follow. `named_seq` is the seq in the
    part's file name.
    """
    if (version := decode(first_line(part), Versioned).version) != PART_VERSION:
        raise UnknownVersionError(tr("its parts are stored in version {version} of their format", version=version))
    header = decode(first_line(part), PartHeader)
    if not header.first_seq == named_seq == next_seq:
        raise MalformedError(tr("the part that should begin with row {row} is missing", row=next_seq))
    if header.after != row_hash(last_row):
        raise MalformedError(tr("the part from row {row} does not follow the row before it", row=named_seq))
