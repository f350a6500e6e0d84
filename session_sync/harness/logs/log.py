"""This module reads local logs incrementally. An unchanged log costs one stat, and a grown one its new frames."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash
from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import DamagedLogError, MalformedError, RecoverableError
from session_sync.harness.format.frames import LogBytes
from session_sync.harness.format.history import Summary
from session_sync.harness.format.names import escape
from session_sync.harness.format.rows import Header, Rows, decode, expand_ranges, slice_rows
from session_sync.harness.format.scanner import Scanner
from session_sync.harness.home.home import Home, LogFile
from session_sync.i18n.messages import Text, reason_of, tr
from session_sync.system import cache
from session_sync.system.files import file_stamp, file_stamp_of
from session_sync.system.native import disk
from session_sync.system.threads import in_parallel

_POSITION_HASH_BYTES = 4096
_CHECKSUM_BLOCK_BYTES = 2 << 20


class LogChangedError(RecoverableError):
    """The log file was replaced or rewritten between the time it was summarised and the time its rows were read."""

    code = Code.IN_USE

    def describe(self) -> Text:
        return tr("The session changed while it was being read.")


class Checkpoint(Struct, frozen=True, array_like=True, gc=False):
    """A checkpoint is the byte offset of a frame and the seq of its first row. Reading can start at any checkpoint."""

    offset: int
    seq: int


class Position(Struct, frozen=True):
    """A position records how far a log file was read, with enough to tell whether that part is still the same."""

    inode: int
    offset: int
    proof: int
    """A hash of the last bytes before `offset`."""

    @classmethod
    def at(cls, source: LogBytes, offset: int) -> "Position":
        """Return the position at byte `offset` of an open log.

        The position includes a hash of the bytes just before `offset`, by which a later read detects a rewrite.
        """
        start = max(offset - _POSITION_HASH_BYTES, 0)
        inode = source.status.st_ino % 2**64  # On ReFS it has more bits than the cache can store.
        return cls(inode, offset, xxhash.xxh3_64_intdigest(source.read(start, offset - start)))

    def is_valid_in(self, source: LogBytes) -> bool:
        """Return whether `source` is still the same file, with the same bytes just before this position."""
        return self == Position.at(source, self.offset)


class Cursor:
    """A cursor reads the rows that a log has gained since an earlier read, for callers that need no summary.

    It resumes at the position `previous` if the file is the same up to that position, and otherwise starts at the first
    row. `is_resumed` says whether earlier rows are skipped. The rows are not checked.
    """

    def __init__(self, source: LogBytes, file: LogFile, previous: Position | None) -> None:
        self._source = source
        self.header, self.cwd, first_row_offset = read_header(source, file)
        self.offset = previous.offset if previous and previous.is_valid_in(source) else first_row_offset
        self.is_resumed = self.offset > first_row_offset

    def rows(self) -> Iterator[Rows]:
        """Yield the remaining rows of whole frames in batches, and advance the cursor past them."""
        while (end := self._source.span_end(self.offset)) > self.offset:
            yield from self._source.rows(self.offset, end)
            self.offset = end

    @property
    def position(self) -> Position:
        return Position.at(self._source, self.offset)


class Log(Struct, frozen=True):
    """A `Log` is a local log as it was last read: its summary, and what is needed to read its rows or to read on.

    `position` is where that read stopped. A *checkpoint* is a place in the file at which reading can start: the byte
    offset of a frame, with the seq of its first row.
    """

    file: LogFile
    cwd: str
    """The working directory in the log's header."""
    summary: Summary
    checkpoints: list[Checkpoint]
    position: Position
    """The end of the last whole frame that was read."""
    file_stamp: str = ""
    has_ranges: bool = False
    """Whether any row has a range in its `sourceEventSeqs`, which `rows` must then expand."""
    checksums: tuple[int, ...] = ()
    """The checksum of each block of the file, up to `position`."""

    def rows(self, start: int, stop: int | None) -> Iterator[Rows]:
        """Yield the rows with seqs from `start` up to `stop`, in the form in which the repository stores them.

        In that form, a row that refers to a range of earlier rows lists every seq of the range. If `stop` is None, the
        rows run through the tail as it was when the log was read.
        """
        with self.reopen() as source:
            checkpoint = self.checkpoint_before(start)
            file_rows = self._rows_in_file(source, checkpoint, with_unfinished_frame=stop is None)
            for rows in slice_rows(file_rows, checkpoint.seq, start, stop):
                yield expand_ranges(rows) if self.has_ranges else rows

    def checkpoint_before(self, seq: int) -> Checkpoint:
        """Return the last checkpoint at or before row `seq`."""
        return self.checkpoints[bisect_right(self.checkpoints, seq, key=lambda point: point.seq) - 1]

    @contextmanager
    def reopen(self) -> Iterator[LogBytes]:
        """Open the log's file again, or raise `LogChangedError` if it was replaced or rewritten since it was read."""
        with open_log(self.file) as source:
            if not self.position.is_valid_in(source):
                raise LogChangedError
            yield source

    def _rows_in_file(self, source: LogBytes, start: Checkpoint, *, with_unfinished_frame: bool) -> Iterator[Rows]:
        """Yield the file's rows from the checkpoint `start` up to where the log was read.

        With `with_unfinished_frame`, the rows of an unfinished last frame follow, provided that the file has not
        changed since.
        """
        yield from source.rows(start.offset, self.position.offset)
        if with_unfinished_frame and file_stamp_of(source.status) == self.file_stamp:
            yield from source.torn_rows(self.position.offset)


class Logs:
    """This class reads the logs of one harness home, and caches their summaries in memory and on disk."""

    def __init__(self, home: Home, cache_folder: Path) -> None:
        self.home = home
        self._cache_folder = cache_folder
        self._logs_by_path: dict[str, Log] = {}

    def find(self, session_id: str) -> Log | None:
        """Read the log of this session, or return None if the harness home has none."""
        file = self.home.find(session_id)
        return self.read(file) if file else None

    def read(self, file: LogFile) -> Log:
        """Return the log as it is now, scanning only the rows that the cache does not cover."""
        cached = self._logs_by_path.get(file.path) or cache.load(self._cache_file(file), Log)
        if cached and cached.file_stamp == file_stamp(file.path):
            self._logs_by_path[file.path] = cached
            return cached
        # If rows were only appended, the cached summary is still valid for the old rows. Any other change needs a scan
        # from the first row.
        if cached and _has_only_grown(cached):
            return self.continue_from(cached, file)
        return self.continue_from(None, file)

    def continue_from(self, previous: Log | None, file: LogFile) -> Log:
        """Scan the rows that `file` has gained since `previous` was read, then cache and return the log.

        The whole file is scanned if `previous` is None or no longer matches the file.
        """
        with open_log(file) as source:
            if not (previous and previous.position.is_valid_in(source)):
                header, cwd, offset = read_header(source, file)
                empty = Summary(header)
                # Start from a log with no rows, whose first row (seq 0) will be read at the byte `offset` after the
                # header.
                previous = Log(file, cwd, empty, [Checkpoint(offset, 0)], Position.at(source, offset))
            log = self._scan_new_rows(previous, source)
        self._logs_by_path[file.path] = log
        cache.save(self._cache_file(file), log)
        return log

    def _scan_new_rows(self, previous: Log, source: LogBytes) -> Log:
        """Return `previous` brought up to date, by scanning the file from its last turn boundary to the end.

        Reading can start only at a checkpoint, which is the byte offset of a frame and the seq of its first row. New
        checkpoints are added on the way. The file's blocks also get checksums, by which the next read can tell that the
        file has only grown.
        """
        scanner = Scanner(previous.summary, expand=True)
        start = previous.checkpoint_before(previous.summary.history.end.events)
        checkpoints = [checkpoint for checkpoint in previous.checkpoints if checkpoint.offset <= start.offset]
        offset, seq = start.offset, start.seq
        while (end := source.span_end(offset)) > offset:
            if offset > start.offset:  # The checkpoint at `start` is in the list already.
                checkpoints.append(Checkpoint(offset, seq))
            for rows in source.rows(offset, end):
                # The checkpoint may lie before the turn boundary. The rows in between are in the summary already, so
                # skip to `scanner.seq`, the seq that the scanner expects next.
                if new_rows := rows[scanner.seq - seq :]:
                    scanner.feed(new_rows)
                seq += len(rows)
            offset = end
        for rows in source.torn_rows(offset):
            # These rows are in an unfinished last frame. The harness may still be writing it, and takes it back if the
            # write fails, so the rows must not close a turn.
            scanner.feed(rows, may_close=False)
        # The last block may have grown, so its checksum is computed again.
        unchanged_checksums = previous.checksums[:-1]
        return Log(
            file=previous.file,
            cwd=previous.cwd,
            summary=scanner.summary(),
            checkpoints=checkpoints,
            position=Position.at(source, offset),
            file_stamp=file_stamp_of(source.status),
            has_ranges=previous.has_ranges or scanner.saw_ranges,
            checksums=unchanged_checksums + _checksums(source, len(unchanged_checksums), offset),
        )

    def _cache_file(self, file: LogFile) -> Path:
        return self._cache_folder / cache.fingerprint(file.path)


@contextmanager
def open_log(file: LogFile) -> Iterator[LogBytes]:
    """Open a log file for reading. A `MalformedError` inside the `with` block becomes a `DamagedLogError`."""
    with disk.retry_if_in_use(lambda: open(disk.long_path(file.path), "rb", buffering=0)) as stream:
        try:
            yield LogBytes(stream.fileno(), compressed=file.compressed)
        except MalformedError as error:
            raise DamagedLogError(reason_of(error)) from None


def _has_only_grown(cached: Log) -> bool:
    """Return whether the part of the file that was read before is unchanged.

    The harness only appends, so any other change is damage or an edit, and the whole log must be read again.

    `cached.position.offset` is the byte at which the earlier read stopped.
    """
    with open_log(cached.file) as source:
        return cached.checksums == _checksums(source, 0, cached.position.offset)


def _checksums(source: LogBytes, first_block: int, end: int) -> tuple[int, ...]:
    """Return a checksum for each block of the file, from block number `first_block` up to the byte offset `end`."""

    def checksum(start: int) -> int:
        return xxhash.xxh3_64_intdigest(source.read(start, min(_CHECKSUM_BLOCK_BYTES, end - start)))

    return tuple(in_parallel(checksum, range(first_block * _CHECKSUM_BLOCK_BYTES, end, _CHECKSUM_BLOCK_BYTES)))


class _HeaderCwd(Struct):
    cwd: str = ""


def read_header(source: LogBytes, file: LogFile) -> tuple[Header, str, int]:
    """Return a log's header, the working directory in that header, and the byte offset of the first row."""
    end = source.span_end(0, at_least=1)
    lines = next(source.rows(0, end), [])
    if len(lines) != 1:
        raise MalformedError(tr("it does not begin with a header"))
    header = decode(lines[0], Header)
    # The file's name gives the session format, and its folder is named after the session's id.
    if header.version != file.format or escape(header.id) != Path(file.folder).name:
        raise MalformedError(tr("its header does not match its file name"))
    return header, decode(lines[0], _HeaderCwd).cwd, end
