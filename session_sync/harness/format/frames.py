"""This module reads and encodes the bytes of a log: independent zstd frames, or plain lines if compression is off."""

import os
from collections.abc import Iterator
from contextlib import suppress

import zstandard

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.rows import MAX_ROW_BYTES, Rows, batches
from session_sync.i18n.messages import tr
from session_sync.system import zstd
from session_sync.system.native import disk

SPAN_BYTES = 256 << 10
_MAGIC = b"\x28\xb5\x2f\xfd"
_LONGEST_FRAME_HEADER = 18
_RUN_LENGTH_BLOCK = 1


def encode(data: bytes, *, compressed: bool) -> bytes:
    """Return `data` as one zstd frame, or unchanged for a log that is not compressed."""
    return zstd.compress(data) if compressed else data


class LogBytes:
    """This class reads the bytes and rows of an open log file, whether or not the file is compressed.

    It reads only up to the size that the file had when it was opened, since the harness may append meanwhile. A *span*
    is a run of whole zstd frames, or of whole lines if the log is not compressed. `status` is the result of `os.fstat`
    from the time of opening.
    """

    def __init__(self, descriptor: int, *, compressed: bool) -> None:
        """Read the log in the open file. `compressed` is false for a log that is stored without zstd frames."""
        self.descriptor = descriptor
        self.status = os.fstat(descriptor)
        self._compressed = compressed

    def span_end(self, start: int, at_least: int = SPAN_BYTES) -> int:
        """Return the offset at which a span of whole frames (or plain lines) that begins at `start` ends.

        The span is at least `at_least` bytes long if the file has that many in whole frames. The result is `start`
        itself if no frame there is whole.
        """
        return self._frames_end(start, at_least) if self._compressed else self._lines_end(start, at_least)

    def rows(self, start: int, end: int) -> Iterator[Rows]:
        """Yield the rows that are stored between the byte offsets `start` and `end`, in batches."""
        source = _RangeReader(self.descriptor, start, end)
        if not self._compressed:
            yield from batches(source.read)
            return
        try:
            # This reader raises no error if the last frame is unfinished. Callers that need whole frames therefore take
            # `end` from `span_end`.
            with zstd.decompressor() as context:
                reader = context.stream_reader(source, read_across_frames=True)  # type: ignore[arg-type]
                yield from batches(reader.read)
        except zstandard.ZstdError as error:
            raise MalformedError(tr("the compressed data after byte {offset} is corrupt", offset=start)) from error

    def torn_rows(self, start: int) -> Iterator[Rows]:
        """Yield the whole rows in the half-written last frame, which begins at offset `start`.

        The harness keeps these rows when it loads such a log, so they count as part of the log.
        """
        with suppress(MalformedError):
            yield from self.rows(start, self.status.st_size)

    def readable_rows(self) -> Iterator[bytes]:
        """Yield the rows of every intact frame or line of a damaged log, skipping the damage between them."""
        separator = _MAGIC if self._compressed else b"\n"
        start = 0
        data = self.read(0, self.status.st_size)
        while 0 <= start < len(data):
            with suppress(MalformedError):
                # Asking for at least one byte gives exactly one frame or line.
                end = self.span_end(start, at_least=1)
                if end > start:
                    # The list is built first, so that a corrupt frame yields none of its rows.
                    yield from [row for rows in self.rows(start, end) for row in rows]
                    start = end
                    continue
            # Nothing intact begins at `start`, so skip to the next place where a frame or a line may begin.
            start = data.find(separator, start + 1)

    def read(self, start: int, length: int) -> bytes:
        """Return up to `length` raw bytes from offset `start`, but none that were appended since the log was opened."""
        return disk.read_at(self.descriptor, max(min(length, self.status.st_size - start), 0), start)

    def _lines_end(self, start: int, at_least: int) -> int:
        """Return the offset after the first newline that makes the span from `start` at least `at_least` bytes long.

        If the file has no such newline, return the end of its last whole line, or `start` if no line is whole.
        """
        position = min(start + at_least, self.status.st_size) - 1
        while start <= position < self.status.st_size and position - start <= MAX_ROW_BYTES:
            if (newline := self.read(position, SPAN_BYTES).find(b"\n")) >= 0:
                return position + newline + 1
            position += SPAN_BYTES
        # If the search stopped before the end of the file, it gave up because the line is too long.
        if position < self.status.st_size and position > start:
            raise MalformedError(tr("a row is longer than the limit of {limit} MiB", limit=MAX_ROW_BYTES >> 20))
        return start + self.read(start, at_least).rfind(b"\n") + 1

    def _frames_end(self, start: int, at_least: int) -> int:
        """Return the offset at which whole frames from `start` cover `at_least` bytes, or at which they run out."""
        data = self.read(start, at_least + _LONGEST_FRAME_HEADER)
        # Logs have thousands of tiny frames, and stepping over each is slow. Every frame begins with the same magic
        # number, so first try to jump to the last magic number within `at_least` bytes. Those bytes could also occur by
        # chance inside a frame. The jump is therefore trusted only if a whole frame begins there, and is followed by
        # another magic number or the end of the file. Otherwise all frames are stepped over.
        with suppress(MalformedError):
            last_magic = max(data.rfind(_MAGIC, 0, at_least), 0)
            end = self._walk_frames(data, start, first_frame=last_magic, at_least=last_magic + 1)
            is_whole = end > start + last_magic
            if is_whole and self.read(end, len(_MAGIC)) in (_MAGIC, b"") and data.startswith(_MAGIC):
                return end
        return self._walk_frames(data, start, first_frame=0, at_least=at_least)

    def _walk_frames(self, data: bytes, start: int, first_frame: int, at_least: int) -> int:
        """Step over zstd frames by their headers, and return the file offset after the last whole one.

        `data` holds the file's bytes from offset `start` on, and `first_frame` and `at_least` are offsets in `data`.
        The walk begins at `first_frame`, and stops once it has reached `at_least` or meets an unfinished frame.
        """
        size = self.status.st_size - start
        end = first_frame
        while end < at_least and end + len(_MAGIC) < size:
            if not data.startswith(_MAGIC, end):
                raise MalformedError(tr("there is no zstd frame at byte {offset}", offset=start + end))
            flags = data[end + 4]
            single_segment = flags >> 5 & 1
            dictionary_id_bytes = (0, 1, 2, 4)[flags & 3]
            content_size_bytes = (single_segment, 2, 4, 8)[flags >> 6]
            # The magic number, the flags and the window size take 6 bytes. A single segment has no window size.
            position = end + 6 - single_segment + dictionary_id_bytes + content_size_bytes
            # In a block's header, bit 0 marks the last block, bits 1 and 2 are its type, and the others its size.
            block_header = 0
            while not block_header & 1:
                header_bytes = data[position : position + 3]
                if len(header_bytes) < 3:
                    # The 3-byte header reaches beyond `data`, so it is read from the file.
                    header_bytes = self.read(start + position, 3)
                    if len(header_bytes) < 3:  # The file ends here, so the frame is unfinished.
                        return start + end
                block_header = int.from_bytes(header_bytes, "little")
                # A run-length block stores a single byte, and its size says how often that byte is repeated.
                content_bytes = 1 if block_header >> 1 & 3 == _RUN_LENGTH_BLOCK else block_header >> 3
                position += 3 + content_bytes
            position += flags & 4  # The checksum flag's value is also the checksum's length.
            if position > size:  # The frame is unfinished.
                break
            end = position
        return start + end


class _RangeReader:
    """A range reader presents the bytes of an open file from offset `start` up to `end` as a stream.

    The zstd decompressor reads a stream to its end, so this is how it is confined to a part of a log.
    """

    def __init__(self, descriptor: int, start: int, end: int) -> None:
        self._descriptor = descriptor
        self._position = start
        self._end = end

    def read(self, length: int) -> bytes:
        data = disk.read_at(self._descriptor, min(length, self._end - self._position), self._position)
        self._position += len(data)
        return data
