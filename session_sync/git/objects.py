"""Git objects as bytes: their ids, their compressed forms, and deltas between them."""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from zlib_ng import zlib_ng

from session_sync.errors.exceptions import CorruptError, TooLargeError

# An idle run on a folder needs nothing of dulwich, whose import would add an eighth to it.
if TYPE_CHECKING:
    from dulwich.objects import ObjectID as ObjectID
else:
    ObjectID = bytes

COMMIT, TREE, BLOB, TAG = 1, 2, 3, 4
TYPE_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", TAG: b"tag"}
MAX_OBJECT_BYTES = 128 << 20
CorruptStream = cast(type[Exception], zlib_ng.error)

_SMALL_BYTES = 32 << 10
_SAMPLE_BYTES = 8 << 10
_LONGEST_COPY = 0xFFFFFF
_LONGEST_INSERT = 127


def loose_header(kind: int, size: int) -> bytes:
    return b"%s %d\0" % (TYPE_NAMES[kind], size)


def object_id(kind: int, data: bytes | memoryview) -> ObjectID:
    digest = hashlib.sha1(loose_header(kind, len(data)))
    digest.update(data)
    return ObjectID(digest.hexdigest().encode())


def deflate(chunks: Sequence[bytes], level: int = 1) -> bytes:
    """Compress a large object at that level. A small one, such as a turn's delta, gets a high one at little cost."""
    if sum(map(len, chunks)) < _SMALL_BYTES:
        level = zlib_ng.Z_DEFAULT_COMPRESSION
    elif len(zlib_ng.compress(chunks[-1][:_SAMPLE_BYTES], 1)) > _SAMPLE_BYTES:
        level = 0  # An image, or something sealed.
    compressor = zlib_ng.compressobj(level)
    return b"".join([*map(compressor.compress, chunks), compressor.flush()])


def inflate(data: bytes | memoryview, size: int, *, skip: int = 0, limit: int | None = None) -> bytes:
    """The `size` bytes that follow the first `skip`. Never yields more, whatever the stream holds."""
    check_size(size, limit)
    try:
        return zlib_ng.decompressobj().decompress(data, skip + size + 1)[skip:]
    except CorruptStream as error:
        raise CorruptError("a git object is corrupt") from error


def check_size(size: int, limit: int | None = None) -> None:
    if size > (limit := limit or MAX_OBJECT_BYTES):
        raise TooLargeError(f"a file is larger than the limit of {limit >> 20} MiB")


def make_delta(old: bytes, new: bytes) -> bytes:
    """Copies what the two share at both ends, which suits a grown log and a tree with a changed entry."""
    shortest = min(len(old), len(new))
    view = memoryview(old)
    head = len(old)
    if not new.startswith(old):
        head = bisect_left(range(1, shortest + 1), True, key=lambda n: not new.startswith(view[:n]))
    tail = bisect_left(range(1, shortest - head + 1), True, key=lambda n: not new.endswith(view[-n:]))
    middle = new[head : len(new) - tail]
    inserts = (middle[at : at + _LONGEST_INSERT] for at in range(0, len(middle), _LONGEST_INSERT))
    return b"".join(
        [
            _varint(len(old)),
            _varint(len(new)),
            _copy(0, head),
            *(bytes([len(insert)]) + insert for insert in inserts),
            _copy(len(old) - tail, tail),
        ]
    )


def _copy(offset: int, length: int) -> bytes:
    end = offset + length
    return b"".join(
        b"\xff" + start.to_bytes(4, "little") + min(end - start, _LONGEST_COPY).to_bytes(3, "little")
        for start in range(offset, end, _LONGEST_COPY)
    )


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
