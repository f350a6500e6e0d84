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
        """Return the seq of the next row to be added. The first of `lines` is the header, which is not a row."""
        return self.first_seq + len(self.lines) - 1


def write_log(
    stored_logs: StoredLogs, log_paths: LogPaths, workspace_key: str, log: Log, stop: int, *, extend: bool
) -> Changes:
    """Stage the local log's first `stop` rows as a stored log, and return the changes to apply to the store.

    With `extend`, only the rows after the stored history are added. Otherwise the whole stored log is replaced.
    """
    store = stored_logs.store
    stored = stored_logs.read(log_paths) if extend else None
    # All existing parts are marked for deletion. The return statement puts back the parts that are still needed.
    changes: Changes = {f"{log_paths.parts}/{name}": None for name in store.names(log_paths.parts)}
    stored_tail: Rows = []
    if stored:
        start = stored.summary.end.events
        parts, open_part = _reopen(stored_logs, log_paths, stored, stop)
        # The new rows replace the stored tail. If the tail holds something that the user did after the last turn, such
        # as deleting a message, then its rows are read now, so that they can be repeated after the new rows.
        if stored.summary.tail.user_actions:
            stored_tail = [row for rows in stored_logs.rows(stored, start, None) for row in rows]
        if stored.overwritten:  # The old plugin has added turns to the artifact, which supersede the parts.
            changes |= _set_parts_aside(stored_logs, log_paths)
    else:
        start = 0
        parts = []
        # `inherited` is the number of rows that a fork has copied from its source.
        inherited = log.summary.history.facts.inherited
        header = encode(
            ArtifactHeader("dsh-session-sync", ARTIFACT_VERSION, workspace_key, inherited, log.summary.header)
        )
        open_part = _OpenPart(0, [header], len(header))

    def stage(open_part: _OpenPart) -> LogPart:
        """Stage a finished file of the log, and return its description."""
        blob = store.stage(_file_path(log_paths, open_part.first_seq), b"".join(open_part.lines))
        return LogPart(blob, open_part.size, open_part.first_seq, len(open_part.lines) - 1)

    boundaries = {boundary.events for boundary in log.summary.history.boundaries}
    old_tail = OldTail(stored_tail, start)

    def new_rows() -> Iterator[Rows]:
        """Yield the local log's new rows, and then the user's actions from the stored tail that still apply."""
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
    """Prepare to extend a stored log up to row `stop`. Return its files that stay unchanged, and the file to fill.

    The file to fill is normally the file in which the history ends, with the tail cut off. If there is no tail to cut
    off and the store does not want that file to grow, it is a new part instead.
    """
    history_end = stored.summary.end.events
    # The artifact, which begins at seq 0, is included even if the history is empty.
    *closed_parts, last = [part for part in stored.parts if part.first_seq < max(history_end, 1)]
    data = stored_logs.content(last)
    history_rows = slice_rows(rows_of(data), last.first_seq, start=last.first_seq, stop=history_end)
    lines = [first_line(data), *(row for rows in history_rows for row in rows)]
    open_part = _OpenPart(last.first_seq, lines, sum(map(len, lines)))
    # A new part is possible only if the history ends exactly where this file ends, has rows, and is about to grow.
    only_appends = history_end == last.first_seq + last.rows and 0 < history_end < stop
    if only_appends and not stored_logs.store.can_append_to(_file_path(log_paths, last.first_seq)):
        return [*closed_parts, last], _part_after(open_part)
    return closed_parts, open_part


def _fill_parts(open_part: _OpenPart, batches: Iterator[Rows], boundaries: set[int]) -> Iterator[_OpenPart]:
    """Spread the rows over files of limited size, beginning with `open_part`, and yield each finished file.

    `boundaries` has the seqs of the log's turn boundaries, at which the artifact preferably ends.
    """
    for rows in batches:
        size = sum(map(len, rows))
        is_artifact = open_part.first_seq == 0
        if is_artifact and open_part.size + size < ARTIFACT_BYTES:  # The whole batch fits, so no row needs a check.
            open_part.lines += rows
            open_part.size += size
            continue
        for row in rows:
            # Every file may grow to `PART_BYTES`. From that size on, `_is_full` decides where the file ends.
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
    """Return whether a file of a stored log, which has reached PART_BYTES, should end before the next row.

    A part always ends at that size. The artifact may be larger: it ends at the first of the turn `boundaries` after
    ARTIFACT_BYTES, or at a hard limit if the turn goes on for too long.
    """
    is_artifact = open_part.first_seq == 0
    if not is_artifact or open_part.size >= _LARGEST_ARTIFACT_BYTES:
        return True
    return open_part.size >= ARTIFACT_BYTES and open_part.next_seq in boundaries


def _file_path(log_paths: LogPaths, first_seq: int) -> str:
    """Return the path of the log's file that begins at `first_seq`: the artifact for seq 0, and otherwise a part."""
    return f"{log_paths.parts}/{first_seq}.jsonl" if first_seq else log_paths.artifact


def _set_parts_aside(stored_logs: StoredLogs, log_paths: LogPaths) -> Changes:
    """Return the changes that copy the log's parts to a backup folder.

    The old plugin knows no parts. When it adds turns to the artifact, those turns supersede the parts, which are then
    deleted. The machine that sent the parts may never sync again, so without a backup their turns could be lost.
    """
    store = stored_logs.store
    short_id = (store.id_of(log_paths.parts) or b"")[:8].decode()
    folder = f"{log_paths.parts}-overwritten-{short_id}"
    return {f"{folder}/{name}": store.id_of(f"{log_paths.parts}/{name}") for name in store.names(log_paths.parts)}
