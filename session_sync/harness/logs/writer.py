"""This module writes a log as one temporary file and one rename, because a torn append could invent a turn."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from session_sync.harness.format import frames
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import BATCH_BYTES, Header, Rows
from session_sync.harness.home.home import LogFile
from session_sync.harness.logs.log import Checkpoint, Log, Logs, Position, open_log
from session_sync.harness.logs.title_record import drop_cached_title, write_cached_title
from session_sync.system.files import replacing
from session_sync.system.native import disk
from session_sync.system.threads import in_parallel


class LogWriter:
    """A log writer writes a new version of a log to a stream. Call `begin` or `keep` first, then `append`.

    It also collects *checkpoints*, the places at which a later read can start. Each is the byte offset of a frame, with
    the seq of that frame's first row.
    """

    def __init__(self, file: LogFile, cwd: str, stream: BinaryIO) -> None:
        self._encode = partial(frames.encode, compressed=file.compressed)
        self._stream = stream
        self.cwd = cwd
        self.checkpoints: list[Checkpoint] = []
        self.summary: Summary | None = None
        """The summary of the written history. A caller that knows it sets it, which saves reading the log back."""

    def begin(self, header: Header) -> None:
        """Start the log with this header and no rows."""
        self._stream.write(self._encode(header.line(self.cwd)))
        self.checkpoints = [Checkpoint(self._stream.tell(), 0)]

    def keep(self, log: Log, events: int) -> None:
        """Start the new log with the header and the first `events` rows of the existing `log`.

        Up to the last checkpoint before that row, the bytes are copied without being decompressed. Only the rows after
        the checkpoint are encoded again.
        """
        last = log.checkpoint_before(events)
        with log.reopen() as source:
            for offset in range(0, last.offset, BATCH_BYTES):
                self._stream.write(source.read(offset, min(BATCH_BYTES, last.offset - offset)))
        self.checkpoints = [checkpoint for checkpoint in log.checkpoints if checkpoint.offset <= last.offset]
        self.append(log.rows(last.seq, events))

    def append(self, batches: Iterable[Rows]) -> None:
        """Write each batch of rows that is not empty as one frame, and add a checkpoint after it."""
        for count, frame in in_parallel(self._encode_batch, filter(None, batches)):
            self._stream.write(frame)
            self.checkpoints.append(Checkpoint(self._stream.tell(), self.checkpoints[-1].seq + count))

    def _encode_batch(self, rows: Rows) -> tuple[int, bytes]:
        """Return the number of rows in the batch, and the frame that holds them."""
        return len(rows), self._encode(b"".join(rows))


def append_to_tail(logs: Logs, log: Log, make_row: Callable[[int], bytes]) -> None:
    """Add the row that `make_row` returns for the next seq to the end of a log. The caller must hold the lock."""
    history_rows = log.summary.end.events
    with writing(logs, log.file, log.cwd, log) as writer:
        writer.keep(log, history_rows)
        writer.append([*log.rows(history_rows, None), [make_row(history_rows + log.summary.tail.rows)]])
        # The history is unchanged. Giving the writer its summary saves reading the log back.
        writer.summary = log.summary
        drop_cached_title(logs.home, log.summary.header.id)
    write_cached_title(logs.home, logs.read(log.file))


@contextmanager
def writing(logs: Logs, file: LogFile, cwd: str, replaced: Log | None = None) -> Iterator[LogWriter]:
    """Yield a writer whose output replaces `file` if the `with` block ends normally, then update the cache in `logs`.

    The caller must hold the session's lock. `replaced` is the log as it was before, or None for a new session.
    """
    # `locked=True` says that the session's lock keeps other writers away from this file.
    with replacing(Path(file.path), locked=True) as stream:
        writer = LogWriter(file, cwd, stream)
        yield writer
    written = None
    # If the caller gave the writer a summary, the cache starts from it, so the whole log need not be scanned again.
    if writer.summary:
        # This is the time at which the last turn ended, converted from milliseconds.
        last_activity = writer.summary.end.time / 1000
        # Session lists show the file's time as the last activity. A new file therefore gets the time of its last turn,
        # provided that this time is known (above 0) and lies in the past.
        if not replaced and 0 < last_activity < time.time():
            os.utime(disk.long_path(file.path), (last_activity, last_activity))
        with open_log(file) as source:
            position = Position.at(source, writer.checkpoints[-1].offset)
        # `has_ranges` says that some row abbreviates a list of seqs as [first, last]. Rows that were kept from the old
        # log may still do so.
        has_ranges = bool(replaced and replaced.has_ranges)
        written = Log(file, cwd, writer.summary, writer.checkpoints, position, has_ranges=has_ranges)
    logs.continue_from(written, file)
