"""How rows lie in a log file: independent zstd frames, or plain lines when compression is off."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress

import zstandard

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.rows import MAX_ROW_BYTES, Rows, batches
from session_sync.system.native import disk

SPAN_BYTES = 256 << 10
_MAGIC = b"\x28\xb5\x2f\xfd"
_LONGEST_FRAME_HEADER = 18
_RUN_LENGTH_BLOCK = 1

# A zstd context is costly to set up, and must not be shared between threads.
_contexts = threading.local()


def encode(data: bytes, *, compressed: bool) -> bytes:
    if not compressed:
        return data
    if not hasattr(_contexts, "compressor"):
        _contexts.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    frame: bytes = _contexts.compressor.compress(data)
    return frame


class LogBytes:
    """An open log, as long as it was when opened; the harness may append meanwhile."""

    def __init__(self, descriptor: int, *, compressed: bool) -> None:
        self.descriptor = descriptor
        self.status = os.fstat(descriptor)
        self._compressed = compressed

    def span_end(self, start: int, at_least: int = SPAN_BYTES) -> int:
        """Where a run of whole frames that begins at `start` ends; `start` itself if none is whole."""
        return self._frames_end(start, at_least) if self._compressed else self._lines_end(start, at_least)

    def rows(self, start: int, end: int) -> Iterator[Rows]:
        source = _Range(self.descriptor, start, end)
        if not self._compressed:
            yield from batches(source.read)
            return
        try:
            # This reader is silent about a torn frame, which is why spans are measured first.
            reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)  # type: ignore[arg-type]
            yield from batches(reader.read)
        except zstandard.ZstdError as error:
            raise MalformedError(f"the compressed data after byte {start} is corrupt") from error

    def torn_rows(self, start: int) -> Iterator[Rows]:
        """The whole lines in an unfinished last frame, which the harness would recover."""
        with suppress(MalformedError):
            yield from self.rows(start, self.status.st_size)

    def readable_rows(self) -> Iterator[bytes]:
        """Of a damaged log: the rows of every frame or line that is whole."""
        mark, start = _MAGIC if self._compressed else b"\n", 0
        data = self.read(0, self.status.st_size)
        while 0 <= start < len(data):
            with suppress(MalformedError):
                if (end := self.span_end(start, 1)) > start:
                    yield from [row for rows in self.rows(start, end) for row in rows]
                    start = end
                    continue
            start = data.find(mark, start + 1)

    def read(self, start: int, length: int) -> bytes:
        return disk.read_at(self.descriptor, max(min(length, self.status.st_size - start), 0), start)

    def _lines_end(self, start: int, at_least: int) -> int:
        position = min(start + at_least, self.status.st_size) - 1
        while start <= position < self.status.st_size and position - start <= MAX_ROW_BYTES:
            if (found := self.read(position, SPAN_BYTES).find(b"\n")) >= 0:
                return position + found + 1
            position += SPAN_BYTES
        if position < self.status.st_size and position > start:
            raise MalformedError(f"a row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB")
        return start + self.read(start, at_least).rfind(b"\n") + 1

    def _frames_end(self, start: int, at_least: int) -> int:
        data = self.read(start, at_least + _LONGEST_FRAME_HEADER)
        # Logs have thousands of tiny frames. The last magic number in reach begins one if walking
        # that frame ends on the next magic number or the end of the file; otherwise all are walked.
        with suppress(MalformedError):
            last = max(data.rfind(_MAGIC, 0, at_least), 0)
            end = self._walk(data, start, last, last + 1)
            if end > start + last and self.read(end, len(_MAGIC)) in (_MAGIC, b"") and data.startswith(_MAGIC):
                return end
        return self._walk(data, start, 0, at_least)

    def _walk(self, data: bytes, start: int, end: int, at_least: int) -> int:
        """`data` is the file from `start` on, and `end` and `at_least` count from there."""
        size = self.status.st_size - start
        while end < at_least and end + len(_MAGIC) < size:
            if not data.startswith(_MAGIC, end):
                raise MalformedError(f"there is no zstd frame at byte {start + end}")
            flags = data[end + 4]
            single_segment = flags >> 5 & 1
            position = end + 6 - single_segment + (0, 1, 2, 4)[flags & 3]
            position += (single_segment, 2, 4, 8)[flags >> 6]
            block = 0
            while not block & 1:
                header = data[position : position + 3]
                if len(header) < 3 and len(header := self.read(start + position, 3)) < 3:
                    return start + end
                block = int.from_bytes(header, "little")
                position += 3 + (1 if block >> 1 & 3 == _RUN_LENGTH_BLOCK else block >> 3)
            position += flags & 4  # The checksum flag's value is also the checksum's length.
            if position > size:
                break
            end = position
        return start + end


class _Range:
    def __init__(self, descriptor: int, start: int, end: int) -> None:
        self._descriptor = descriptor
        self._position = start
        self._end = end

    def read(self, length: int) -> bytes:
        data = disk.read_at(self._descriptor, min(length, self._end - self._position), self._position)
        self._position += len(data)
        return data
