"""Reads a log out of the repository. Nothing in it is trusted, and nothing is checked twice."""

import hashlib
import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from msgspec import Struct

from session_sync.errors.exceptions import MalformedError
from session_sync.git.objects import ObjectID
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import FORMATS, Rows, batches, decode, decode_events, slice_rows
from session_sync.harness.format.scanner import Scanner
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
    """Written by a release that this one does not know. It may be perfectly sound."""


class LogPart(Struct, frozen=True, array_like=True):
    """The artifact or one of its parts."""

    blob: bytes
    size: int
    first_seq: int
    rows: int


class StoredLog(Struct, frozen=True):
    summary: Summary
    pieces: list[LogPart]
    overwritten: bool = False
    """The plugin, which knows no parts, has continued the artifact over them."""


class StoredLogs:
    """The logs in one store, with what earlier runs learned about each."""

    def __init__(self, store: Store, cache_folder: Path) -> None:
        self.store = store
        self.cache_folder = cache_folder
        self._known: dict[str, StoredLog] = {}
        """By the folder of each log's parts, which stays the same when its artifact is moved."""

    def exists(self, slot: LogPaths) -> bool:
        return self.store.file_id(slot.artifact) is not None

    def was_read(self, slot: LogPaths) -> bool:
        return self._recall(slot) is not None

    def read(self, slot: LogPaths) -> StoredLog:
        for _ in self._check(slot, self._recall(slot)):
            pass
        return self._known[slot.parts]

    def check_and_stream(self, slot: LogPaths) -> Iterator[Rows]:
        """All rows, each checked before it is yielded. Afterwards `read` costs nothing."""
        return self._check(slot, None)

    def header(self, slot: LogPaths) -> ArtifactHeader:
        return read_artifact_header(self.store.read(slot.artifact) or b"")

    def rows(self, stored: StoredLog, start: int, stop: int | None) -> Iterator[Rows]:
        def load(piece: LogPart) -> list[Rows]:
            return list(slice_rows(rows_of(self.content(piece)), 0, 0, piece.rows))

        pieces = [
            piece
            for piece in stored.pieces
            if piece.first_seq + piece.rows > start and (stop is None or piece.first_seq < stop)
        ]
        stream = (rows for loaded in in_parallel(load, pieces) for rows in loaded)
        return slice_rows(stream, pieces[0].first_seq if pieces else start, start, stop)

    def content(self, piece: LogPart) -> bytes:
        return self.store.content(ObjectID(piece.blob))

    def remember(self, slot: LogPaths, stored: StoredLog) -> None:
        self._known[slot.parts] = stored
        cache.save(self._cache_file(slot), stored)

    def _recall(self, slot: LogPaths) -> StoredLog | None:
        return self._known.get(slot.parts) or cache.load(self._cache_file(slot), StoredLog)

    def _cache_file(self, slot: LogPaths) -> Path:
        return self.cache_folder / cache.fingerprint(slot.parts)

    def _files(self, slot: LogPaths) -> list[tuple[int, ObjectID]]:
        names = [_PART_NAME.fullmatch(name) for name in self.store.names(slot.parts)]
        if not all(names):
            raise MalformedError("one of its parts has a name that is not a row number")
        paths = {0: slot.artifact} | {int(name[1]): f"{slot.parts}/{name[0]}" for name in names if name}
        return [(seq, blob) for seq in sorted(paths) if (blob := self.store.file_id(paths[seq]))]

    def _check(self, slot: LogPaths, known: StoredLog | None) -> Iterator[Rows]:
        files = self._files(slot)
        if known and [(piece.first_seq, piece.blob) for piece in known.pieces] == files:
            self._known[slot.parts] = known
            return
        if known and not self._has_only_grown(known, files):
            known = None
        pieces = known.pieces[:-1] if known else []
        scanner = Scanner(known.summary) if known else None
        inherited, last_row, overwritten = None, None, False
        unread = files[len(pieces) :]
        contents = in_parallel(lambda file: self.store.content(file[1]), unread)
        for (first_seq, blob), data in zip(unread, contents, strict=True):
            loaded = list(rows_of(data))
            if first_seq == 0:
                header = read_artifact_header(data)
                inherited = header.inherited_event_count
                scanner = scanner or Scanner(Summary(header.session))
                if len(files) > 1:
                    loaded, overwritten = _up_to_first_part(loaded, files[1][0])
            assert scanner
            if first_seq and last_row is not None:
                _check_link(data, first_seq, scanner.seq, last_row)
            for rows in slice_rows(iter(loaded), first_seq, scanner.seq, None):
                scanner.feed(rows)
                yield rows
            last_row = loaded[-1][-1] if loaded else b""
            pieces.append(LogPart(blob, len(data), first_seq, scanner.seq - first_seq))
            if overwritten:
                break
        assert scanner
        summary = scanner.summary()
        if summary.tail.open_turn:
            raise MalformedError("it ends in the middle of a turn")
        if inherited not in (None, summary.tail.facts.inherited):
            raise MalformedError("its count of inherited rows is wrong")
        self.remember(slot, StoredLog(summary, pieces, overwritten))

    def _has_only_grown(self, known: StoredLog, files: list[tuple[int, ObjectID]]) -> bool:
        *closed, last = known.pieces
        if known.summary.end.events < last.first_seq or known.overwritten or len(files) < len(known.pieces):
            return False
        if [(piece.first_seq, piece.blob) for piece in closed] != files[: len(closed)]:
            return False
        first_seq, blob = files[len(closed)]
        if first_seq != last.first_seq or blob == last.blob:
            return first_seq == last.first_seq
        return begins_with(self.store.content(blob), last.blob, last.size)


def read_artifact_header(data: bytes) -> ArtifactHeader:
    line = first_line(data)
    if (version := decode(line, Versioned).version) != ARTIFACT_VERSION:
        raise UnknownVersionError(f"it is stored in version {version} of the repository format")
    if (version := decode(line, _SessionVersion).session.version) not in FORMATS:
        raise UnknownVersionError(f"it is in session format {version}")
    return decode(line, ArtifactHeader)


def first_line(data: bytes) -> bytes:
    return data[: data.find(b"\n") + 1]


def rows_of(data: bytes) -> Iterator[Rows]:
    """The rows after a file's first line, without the empty lines that the format allows."""
    stream = BytesIO(data)
    stream.readline()
    for rows in batches(stream.read):
        if min(map(len, rows)) < _SHORTEST_ROW:
            rows = [row for row in rows if row.strip()]
            # Refused here, since such lines take many times their size in memory.
            if any(len(row) < _SHORTEST_ROW for row in rows):
                raise MalformedError("a line is too short to be a row")
        if rows:
            yield rows


def row_hash(row: bytes) -> str:
    return hashlib.sha256(row).hexdigest()


class _SessionVersion(Struct):
    session: Versioned


def _up_to_first_part(loaded: list[Rows], part_seq: int) -> tuple[list[Rows], bool]:
    """Rows that the plugin added past the first part are dropped, unless they hold a turn."""
    beyond = slice_rows(iter(loaded), 0, part_seq, None)
    if any(event.type == "turn/start" for rows in beyond for event in decode_events(rows)):
        return loaded, True
    return list(slice_rows(iter(loaded), 0, 0, min(part_seq, sum(map(len, loaded))))), False


def _check_link(part: bytes, named_seq: int, next_seq: int, last_row: bytes) -> None:
    if (version := decode(first_line(part), Versioned).version) != PART_VERSION:
        raise UnknownVersionError(f"its parts are stored in version {version} of their format")
    header = decode(first_line(part), PartHeader)
    if not header.first_seq == named_seq == next_seq:
        raise MalformedError(f"the part that should begin with row {next_seq} is missing")
    if header.after != row_hash(last_row):
        raise MalformedError(f"the part from row {named_seq} does not follow the row before it")
