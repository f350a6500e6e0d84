"""Compresses and decompresses with zstd. A context is costly to set up, so each is used again."""

from collections.abc import Iterator
from contextlib import contextmanager

import zstandard

_idle_compressors: list[zstandard.ZstdCompressor] = []
_idle_decompressors: list[zstandard.ZstdDecompressor] = []


def compress(data: bytes | memoryview) -> bytes:
    """Return the data as one frame, with its size and a checksum, at the fastest level."""
    try:
        compressor = _idle_compressors.pop()
    except IndexError:
        compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    frame = compressor.compress(data)
    _idle_compressors.append(compressor)
    return frame


def decompress(frame: bytes) -> bytes:
    with decompressor() as context:
        return context.decompress(frame)


@contextmanager
def decompressor() -> Iterator[zstandard.ZstdDecompressor]:
    """Lend a decompressor that nobody else uses meanwhile."""
    try:
        context = _idle_decompressors.pop()
    except IndexError:
        context = zstandard.ZstdDecompressor()
    yield context
    _idle_decompressors.append(context)
