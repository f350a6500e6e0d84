"""Writes a log into the repository, in files small enough that sending a turn costs the same at any log size."""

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
# At this size an artifact ends even in the middle of a turn, to stay under the git servers' limits.
_LARGEST_ARTIFACT_BYTES = 40 << 20


class _OpenPart(Struct):
    """An open part is an artifact or part that is still being filled with rows."""

    first_seq: int
    lines: list[bytes]
    """The file's header line, followed by its rows."""
    size: int

    @property
    def next_seq(self) -> int:
        return self.first_seq + len(self.lines) - 1


def write_log(stored_logs: StoredLogs, log_paths: LogPaths, key: str, log: Log, stop: int, *, extend: bool) -> Changes:
    """Stage the log's first `stop` rows, and return the changes to apply to the store.

    With `extend`, the rows continue the stored history. Otherwise they replace the stored log. `key` is the key of the
    session's workspace.
    """
    store = stored_logs.store
    stored = stored_logs.read(log_paths) if extend else None
    changes: Changes = {f"{log_paths.parts}/{name}": None for name in store.names(log_paths.parts)}
    stored_tail: Rows = []
    if stored:
        start = stored.summary.end.events
        parts, open_part = _reopen(stored_logs, log_paths, stored, stop)
        if stored.summary.tail.user_actions:
            stored_tail = [row for rows in stored_logs.rows(stored, start, None) for row in rows]
        if stored.overwritten:
            changes |= _set_parts_aside(stored_logs, log_paths)
    else:
        start = 0
        parts = []
        inherited = log.summary.history.facts.inherited
        header = encode(ArtifactHeader("dsh-session-sync", ARTIFACT_VERSION, key, inherited, log.summary.header))
        open_part = _OpenPart(0, [header], len(header))

    def stage(open_part: _OpenPart) -> LogPart:
        blob = store.stage(_file_path(log_paths, open_part.first_seq), b"".join(open_part.lines))
        return LogPart(blob, open_part.size, open_part.first_seq, len(open_part.lines) - 1)

    boundaries = {boundary.events for boundary in log.summary.history.boundaries}
    old_tail = OldTail(stored_tail, start)

    def new_rows() -> Iterator[Rows]:
        """Yield the new rows, then repeat what another machine did after the last turn, such as deleting a message."""
        yield from old_tail.pass_through(log.rows(start, stop))
        yield old_tail.rows_to_repeat(stop)

    parts += in_parallel(stage, _fill_parts(open_part, new_rows(), boundaries))
    if stop == log.summary.end.events and not old_tail.rows_to_repeat(stop):
        # The stored log is now exactly the local history, so it need not be read back and validated.
        exported = replace(log.summary, tail=Tail(log.summary.history.facts))
        stored_logs.remember(log_paths, StoredLog(exported, parts))
    return changes | {_file_path(log_paths, part.first_seq): ObjectID(part.blob) for part in parts}


def _reopen(
    stored_logs: StoredLogs, log_paths: LogPaths, stored: StoredLog, stop: int
) -> tuple[list[LogPart], _OpenPart]:
    """Return the stored log's files that stay as they are, and the open part in which to go on up to row `stop`.

    The open part is the history's last file without the tail, or a new part if the store takes no more in that file.
    """
    history_end = stored.summary.end.events
    *closed_parts, last = [part for part in stored.parts if part.first_seq < max(history_end, 1)]
    data = stored_logs.content(last)
    kept_rows = slice_rows(rows_of(data), last.first_seq, last.first_seq, history_end)
    lines = [first_line(data), *(row for rows in kept_rows for row in rows)]
    open_part = _OpenPart(last.first_seq, lines, sum(map(len, lines)))
    only_appends = history_end == last.first_seq + last.rows and 0 < history_end < stop
    if only_appends and not stored_logs.store.can_append_to(_file_path(log_paths, last.first_seq)):
        return [*closed_parts, last], _part_after(open_part)
    return closed_parts, open_part


def _fill_parts(open_part: _OpenPart, batches: Iterator[Rows], boundaries: set[int]) -> Iterator[_OpenPart]:
    """Add the rows to `open_part` and to new parts after it.

    Yield each part when it is full, and the last at the end.
    """
    for rows in batches:
        size = sum(map(len, rows))
        if open_part.first_seq == 0 and open_part.size + size < ARTIFACT_BYTES:
            open_part.lines += rows
            open_part.size += size
            continue
        for row in rows:
            if open_part.size >= PART_BYTES and _is_full(open_part, boundaries):
                yield open_part
                open_part = _part_after(open_part)
            open_part.lines.append(row)
            open_part.size += len(row)
    yield open_part


def _part_after(part: _OpenPart) -> _OpenPart:
    """Return an empty part whose header links it to the last row of `part`."""
    header = encode(PartHeader("session-sync-part", PART_VERSION, part.next_seq, row_hash(part.lines[-1])))
    return _OpenPart(part.next_seq, [header], len(header))


def _is_full(open_part: _OpenPart, boundaries: set[int]) -> bool:
    """Return whether a file that has reached PART_BYTES should end here.

    A part always should. The artifact goes on to the first turn boundary after ARTIFACT_BYTES, within a hard limit.
    """
    if open_part.first_seq or open_part.size >= _LARGEST_ARTIFACT_BYTES:
        return True
    return open_part.size >= ARTIFACT_BYTES and open_part.next_seq in boundaries


def _file_path(log_paths: LogPaths, first_seq: int) -> str:
    return f"{log_paths.parts}/{first_seq}.jsonl" if first_seq else log_paths.artifact


def _set_parts_aside(stored_logs: StoredLogs, log_paths: LogPaths) -> Changes:
    """Return the changes that copy the log's parts to a backup folder.

    Parts that the old plugin wrote over may hold turns whose machine never syncs again.
    """
    store = stored_logs.store
    short_id = (store.id_of(log_paths.parts) or b"")[:8].decode()
    folder = f"{log_paths.parts}-overwritten-{short_id}"
    return {f"{folder}/{name}": store.id_of(f"{log_paths.parts}/{name}") for name in store.names(log_paths.parts)}
