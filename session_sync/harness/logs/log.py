"""Reads a local log incrementally: an unchanged one costs a stat, a grown one its new frames."""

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
from session_sync.system import cache
from session_sync.system.files import file_stamp, file_stamp_of
from session_sync.system.native import disk
from session_sync.system.threads import in_parallel

_PROOF_BYTES = 4096
_BLOCK_BYTES = 2 << 20


class LogChangedError(RecoverableError):
    """The file was replaced or rewritten between the look at it and its use."""

    code, wording = Code.IN_USE, "The session changed while it was being read."


class Checkpoint(Struct, frozen=True, array_like=True, gc=False):
    """A frame boundary, from which reading can start."""

    offset: int
    seq: int


class Position(Struct, frozen=True):
    """How far a file was read, with enough to tell whether that part is still the same."""

    inode: int
    offset: int
    proof: int

    @classmethod
    def at(cls, source: LogBytes, offset: int) -> "Position":
        start = max(offset - _PROOF_BYTES, 0)
        inode = source.status.st_ino % 2**64  # On ReFS it has more bits than the cache can store.
        return cls(inode, offset, xxhash.xxh3_64_intdigest(source.read(start, offset - start)))

    def holds_in(self, source: LogBytes) -> bool:
        return self == Position.at(source, self.offset)


class Cursor:
    """Reads on from where an earlier one stopped, if the file is the same so far. Rows are not checked."""

    def __init__(self, source: LogBytes, file: LogFile, known: Position | None) -> None:
        self._source = source
        self.header, self.cwd, first = read_header(source, file)
        self.offset = known.offset if known and known.holds_in(source) else first
        self.is_resumed = self.offset > first

    def rows(self) -> Iterator[Rows]:
        while (end := self._source.span_end(self.offset)) > self.offset:
            yield from self._source.rows(self.offset, end)
            self.offset = end

    @property
    def position(self) -> Position:
        return Position.at(self._source, self.offset)


class Log(Struct, frozen=True):
    file: LogFile
    cwd: str
    summary: Summary
    checkpoints: list[Checkpoint]
    position: Position
    file_stamp: str = ""
    has_ranges: bool = False
    checksums: tuple[int, ...] = ()
    """Of each block of the file, as far as it was read."""

    def rows(self, start: int, stop: int | None) -> Iterator[Rows]:
        """Rows as they travel. Without `stop`, through the tail as it was when the log was read."""
        with self.reopen() as source:
            checkpoint = self.checkpoint_before(start)
            stored = self._stored_rows(source, checkpoint, with_torn=stop is None)
            for rows in slice_rows(stored, checkpoint.seq, start, stop):
                yield expand_ranges(rows) if self.has_ranges else rows

    def checkpoint_before(self, seq: int) -> Checkpoint:
        return self.checkpoints[bisect_right(self.checkpoints, seq, key=lambda point: point.seq) - 1]

    @contextmanager
    def reopen(self) -> Iterator[LogBytes]:
        with open_log(self.file) as source:
            if not self.position.holds_in(source):
                raise LogChangedError
            yield source

    def _stored_rows(self, source: LogBytes, start: Checkpoint, *, with_torn: bool) -> Iterator[Rows]:
        yield from source.rows(start.offset, self.position.offset)
        if with_torn and file_stamp_of(source.status) == self.file_stamp:
            yield from source.torn_rows(self.position.offset)


class Logs:
    """The logs of one home, with what earlier runs learned about each."""

    def __init__(self, home: Home, cache_folder: Path) -> None:
        self.home = home
        self._folder = cache_folder
        self._known: dict[str, Log] = {}

    def find(self, session_id: str) -> Log | None:
        file = self.home.find(session_id)
        return self.read(file) if file else None

    def read(self, file: LogFile) -> Log:
        known = self._known.get(file.path) or cache.load(self._cache_file(file), Log)
        if known and known.file_stamp == file_stamp(file.path):
            self._known[file.path] = known
            return known
        return self.continue_from(known if known and _has_only_grown(known) else None, file)

    def continue_from(self, known: Log | None, file: LogFile) -> Log:
        with open_log(file) as source:
            if not (known and known.position.holds_in(source)):
                header, cwd, offset = read_header(source, file)
                empty = Summary(header)
                known = Log(file, cwd, empty, [Checkpoint(offset, 0)], Position.at(source, offset))
            log = self._read_on(known, source)
        self._known[file.path] = log
        cache.save(self._cache_file(file), log)
        return log

    def _read_on(self, known: Log, source: LogBytes) -> Log:
        history = known.summary.history
        scanner = Scanner(known.summary, expand=True)
        start = known.checkpoint_before(history.end.events)
        checkpoints = [point for point in known.checkpoints if point.offset <= start.offset]
        offset, seq = start.offset, start.seq
        while (end := source.span_end(offset)) > offset:
            if offset > start.offset:
                checkpoints.append(Checkpoint(offset, seq))
            for rows in source.rows(offset, end):
                if unseen := rows[scanner.seq - seq :]:
                    scanner.feed(unseen)
                seq += len(rows)
            offset = end
        for rows in source.torn_rows(offset):
            # The harness may still be writing this frame, and takes it back if the write fails.
            scanner.feed(rows, may_close=False)
        return Log(
            known.file,
            known.cwd,
            scanner.summary(),
            checkpoints,
            Position.at(source, offset),
            file_stamp_of(source.status),
            known.has_ranges or scanner.saw_ranges,
            (*known.checksums[:-1], *_checksums(source, len(known.checksums[:-1]), offset)),
        )

    def _cache_file(self, file: LogFile) -> Path:
        return self._folder / cache.fingerprint(file.path)


@contextmanager
def open_log(file: LogFile) -> Iterator[LogBytes]:
    with disk.retry_if_in_use(lambda: open(disk.long_path(file.path), "rb", buffering=0)) as stream:
        try:
            yield LogBytes(stream.fileno(), compressed=file.compressed)
        except MalformedError as fault:
            raise DamagedLogError(fault) from None


def _has_only_grown(known: Log) -> bool:
    """The harness only appends, so any other change is damage or an edit, and the whole log is read again."""
    with open_log(known.file) as source:
        return known.checksums == _checksums(source, 0, known.position.offset)


def _checksums(source: LogBytes, first_block: int, end: int) -> tuple[int, ...]:
    def checksum(start: int) -> int:
        return xxhash.xxh3_64_intdigest(source.read(start, min(_BLOCK_BYTES, end - start)))

    return tuple(in_parallel(checksum, range(first_block * _BLOCK_BYTES, end, _BLOCK_BYTES)))


class _Folder(Struct):
    cwd: str = ""


def read_header(source: LogBytes, file: LogFile) -> tuple[Header, str, int]:
    """The header, the session's folder, and the offset of the first event."""
    end = source.span_end(0, at_least=1)
    lines = next(source.rows(0, end), [])
    if len(lines) != 1:
        raise MalformedError("it does not begin with a header")
    header = decode(lines[0], Header)
    if header.version != file.format or escape(header.id) != Path(file.folder).name:
        raise MalformedError("its header does not match its file name")
    return header, decode(lines[0], _Folder).cwd, end
