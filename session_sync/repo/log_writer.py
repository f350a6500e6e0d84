"""Writes a log into the repository, in pieces small enough that a turn costs the same at any size."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from session_sync.git.objects import ObjectID
from session_sync.git.tree import Changes
from session_sync.harness.format.history import Tail
from session_sync.harness.format.old_tail import OldTail
from session_sync.harness.format.rows import Rows, slice_rows
from session_sync.harness.logs.log import Log
from session_sync.repo.documents import ArtifactHeader, PartHeader, encode
from session_sync.repo.layout import LogPaths
from session_sync.repo.log_reader import (
    ARTIFACT_VERSION,
    PART_VERSION,
    LogPart,
    StoredLog,
    StoredLogs,
    first_line,
    row_hash,
    rows_of,
)
from session_sync.system.threads import in_parallel

ARTIFACT_BYTES = 8 << 20
PART_BYTES = 1 << 20
# Where even the turn that passes the artifact's size is split, to stay under the hosts' limits.
_LARGEST_ARTIFACT_BYTES = 40 << 20


class _OpenPart(Struct):
    first_seq: int
    lines: list[bytes]
    """A header, then rows."""
    size: int

    @property
    def next_seq(self) -> int:
        return self.first_seq + len(self.lines) - 1


def write_log(stored_logs: StoredLogs, slot: LogPaths, key: str, log: Log, stop: int, *, extend: bool) -> Changes:
    """Stage the log's first `stop` rows: after the stored history with `extend`, otherwise in its place."""
    store = stored_logs.store
    stored = stored_logs.read(slot) if extend else None
    changes: Changes = {f"{slot.parts}/{name}": None for name in store.names(slot.parts)}
    trailing: Rows = []
    if stored:
        start = stored.summary.end.events
        *pieces, last = [piece for piece in stored.pieces if piece.first_seq < max(start, 1)]
        data = stored_logs.content(last)
        kept = slice_rows(rows_of(data), last.first_seq, last.first_seq, start)
        lines = [first_line(data), *(row for rows in kept for row in rows)]
        open_piece = _OpenPart(last.first_seq, lines, sum(map(len, lines)))
        if 0 < start == last.first_seq + last.rows < stop and not store.takes_more(_path(slot, last.first_seq)):
            pieces, open_piece = [*pieces, last], _part_after(open_piece)
        if stored.summary.tail.user_actions:
            trailing = [row for rows in stored_logs.rows(stored, start, None) for row in rows]
        if stored.overwritten:
            changes |= _set_parts_aside(stored_logs, slot)
    else:
        start, pieces = 0, []
        inherited = log.summary.history.facts.inherited
        header = encode(ArtifactHeader("dsh-session-sync", ARTIFACT_VERSION, key, inherited, log.summary.header))
        open_piece = _OpenPart(0, [header], len(header))

    def stage(open_piece: _OpenPart) -> LogPart:
        blob = store.stage(_path(slot, open_piece.first_seq), b"".join(open_piece.lines))
        return LogPart(blob, open_piece.size, open_piece.first_seq, len(open_piece.lines) - 1)

    boundaries = {boundary.events for boundary in log.summary.history.boundaries}
    old_tail = OldTail(trailing, start)

    def new_rows() -> Iterator[Rows]:
        """What another machine did after the last turn, such as deleting a message, is done again after ours."""
        yield from old_tail.pass_through(log.rows(start, stop))
        yield old_tail.repeated(stop)

    pieces += in_parallel(stage, _fill(open_piece, new_rows(), boundaries))
    if stop == log.summary.end.events and not old_tail.repeated(stop):
        exported = replace(log.summary, tail=Tail(log.summary.history.facts))
        stored_logs.remember(slot, StoredLog(exported, pieces))
    return changes | {_path(slot, piece.first_seq): ObjectID(piece.blob) for piece in pieces}


def _fill(open_piece: _OpenPart, batches: Iterator[Rows], boundaries: set[int]) -> Iterator[_OpenPart]:
    for rows in batches:
        size = sum(map(len, rows))
        if open_piece.first_seq == 0 and open_piece.size + size < ARTIFACT_BYTES:
            open_piece.lines += rows
            open_piece.size += size
            continue
        for row in rows:
            if open_piece.size >= PART_BYTES and _is_full(open_piece, boundaries):
                yield open_piece
                open_piece = _part_after(open_piece)
            open_piece.lines.append(row)
            open_piece.size += len(row)
    yield open_piece


def _part_after(piece: _OpenPart) -> _OpenPart:
    header = encode(PartHeader("session-sync-part", PART_VERSION, piece.next_seq, row_hash(piece.lines[-1])))
    return _OpenPart(piece.next_seq, [header], len(header))


def _is_full(open_piece: _OpenPart, boundaries: set[int]) -> bool:
    if open_piece.first_seq or open_piece.size >= _LARGEST_ARTIFACT_BYTES:
        return True
    return open_piece.size >= ARTIFACT_BYTES and open_piece.next_seq in boundaries


def _path(slot: LogPaths, first_seq: int) -> str:
    return f"{slot.parts}/{first_seq}.jsonl" if first_seq else slot.artifact


def _set_parts_aside(stored_logs: StoredLogs, slot: LogPaths) -> Changes:
    """Parts that the plugin wrote over may hold turns whose machine never syncs again."""
    folder = f"{slot.parts}-overwritten-{(stored_logs.store.id_of(slot.parts) or b'')[:8].decode()}"
    store = stored_logs.store
    return {f"{folder}/{name}": store.id_of(f"{slot.parts}/{name}") for name in store.names(slot.parts)}
