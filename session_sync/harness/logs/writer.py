"""Writes a log as one temporary file and one rename. A torn append could invent a turn."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from session_sync.harness.format import frames
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import BATCH_BYTES, Header, Rows
from session_sync.harness.home.home import LogFile
from session_sync.harness.logs.log import Checkpoint, Log, Logs, Position, open_log
from session_sync.system.files import replacing
from session_sync.system.native import disk
from session_sync.system.threads import in_parallel


class LogWriter:
    def __init__(self, file: LogFile, cwd: str, stream: BinaryIO) -> None:
        self._encode = partial(frames.encode, compressed=file.compressed)
        self._stream = stream
        self.cwd = cwd
        self.checkpoints: list[Checkpoint] = []
        self.summary: Summary | None = None
        """What the written history amounts to, if the caller knows: it saves reading it back."""

    def begin(self, header: Header) -> None:
        self._stream.write(self._encode(header.line(self.cwd)))
        self.checkpoints = [Checkpoint(self._stream.tell(), 0)]

    def keep(self, log: Log, events: int) -> None:
        """Begin with the header and first `events` rows of `log`, copying whole frames as they are."""
        last = log.checkpoint_before(events)
        with log.reopen() as source:
            for offset in range(0, last.offset, BATCH_BYTES):
                self._stream.write(source.read(offset, min(BATCH_BYTES, last.offset - offset)))
        self.checkpoints = [point for point in log.checkpoints if point.offset <= last.offset]
        self.append(log.rows(last.seq, events))

    def append(self, batches: Iterable[Rows]) -> None:
        for count, frame in in_parallel(self._frame, filter(None, batches)):
            self._stream.write(frame)
            self.checkpoints.append(Checkpoint(self._stream.tell(), self.checkpoints[-1].seq + count))

    def _frame(self, rows: Rows) -> tuple[int, bytes]:
        return len(rows), self._encode(b"".join(rows))


@contextmanager
def writing(logs: Logs, file: LogFile, cwd: str, replaced: Log | None = None) -> Iterator[LogWriter]:
    """The caller holds the session's lock. The log changes only if the block ends normally."""
    with replacing(Path(file.path), locked=True) as stream:
        writer = LogWriter(file, cwd, stream)
        yield writer
    known = None
    if writer.summary:
        if not replaced and 0 < (active := writer.summary.end.time / 1000) < time.time():
            os.utime(disk.long_path(file.path), (active, active))  # Lists show this as the session's last activity.
        with open_log(file) as source:
            position = Position.at(source, writer.checkpoints[-1].offset)
        has_ranges = bool(replaced and replaced.has_ranges)
        known = Log(file, cwd, writer.summary, writer.checkpoints, position, has_ranges=has_ranges)
    logs.continue_from(known, file)
