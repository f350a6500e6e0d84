"""This module handles git objects as bytes: it computes their ids, compresses them, and makes deltas."""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from zlib_ng import zlib_ng

from session_sync.errors.exceptions import CorruptError, TooLargeError
from session_sync.i18n.messages import tr

# An idle run on a folder needs nothing of dulwich, whose import would make the run an eighth slower.
if TYPE_CHECKING:
    from dulwich.objects import ObjectID as ObjectID
else:
    ObjectID = bytes

COMMIT, TREE, BLOB, TAG = 1, 2, 3, 4
TYPE_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", TAG: b"tag"}
MAX_OBJECT_BYTES = 128 << 20
CorruptStream = cast(type[Exception], zlib_ng.error)

_SMALL_BYTES = 32 << 10
_SAMPLE_BYTES = 256
_DIFFERENT_BYTES_IF_RANDOM = 145
_LONGEST_COPY = 0xFFFFFF
_LONGEST_INSERT = 127


def loose_header(kind: int, size: int) -> bytes:
    """Return the header that git puts before an object's content, both to hash it and to store it as a loose file."""
    return b"%s %d\0" % (TYPE_NAMES[kind], size)


def object_id(kind: int, data: bytes | memoryview) -> ObjectID:
    digest = hashlib.sha1(loose_header(kind, len(data)))
    digest.update(data)
    return ObjectID(digest.hexdigest().encode())


def deflate(parts: Sequence[bytes], level: int = 1) -> bytes:
    """Compress the concatenation of `parts` into one zlib stream.

    The compression `level` is used only for large data. Small data gets zlib's default level, which is slower but cheap
    at that size. Data that looks random, such as an image or anything encrypted, is not compressed at all.
    """
    sample = parts[-1][-_SAMPLE_BYTES:]
    # Random bytes have about 160 different values in such a sample. Text has far fewer, and so has a git tree.
    if len(set(sample)) > _DIFFERENT_BYTES_IF_RANDOM:
        level = 0
    elif sum(map(len, parts)) < _SMALL_BYTES:
        level = zlib_ng.Z_DEFAULT_COMPRESSION
    compressor = zlib_ng.compressobj(level)
    return b"".join([*map(compressor.compress, parts), compressor.flush()])


def inflate(data: bytes | memoryview, size: int, *, skip: int = 0, limit: int | None = None) -> bytes:
    """Decompress a git object whose content should have `size` bytes, and drop a header of `skip` bytes before it.

    Raise `TooLargeError` if `size` is over `limit`. Decompression stops one byte after the expected end, so a stream
    that lies about its size cannot fill the memory.
    """
    check_size(size, limit)
    try:
        return zlib_ng.decompressobj().decompress(data, skip + size + 1)[skip:]
    except CorruptStream as error:
        raise CorruptError(tr("a git object is corrupt")) from error


def check_size(size: int, limit: int | None = None) -> None:
    """Raise `TooLargeError` if an object's size is over `limit`, which is `MAX_OBJECT_BYTES` by default."""
    limit = limit or MAX_OBJECT_BYTES
    if size > limit:
        raise TooLargeError(tr("a file is larger than the limit of {limit} MiB", limit=limit >> 20))


def make_delta(old: bytes, new: bytes) -> bytes:
    """Return a git delta, which is a list of instructions that turns `old` into `new`.

    The delta copies the common prefix, inserts the middle of `new`, and copies the common suffix. This simple method
    suits a log that has grown, and a tree with one changed entry.
    """
    prefix_length, suffix_length = _common_prefix_and_suffix(old, new)
    middle = new[prefix_length : len(new) - suffix_length]
    inserts = (middle[start : start + _LONGEST_INSERT] for start in range(0, len(middle), _LONGEST_INSERT))
    return b"".join(
        [
            _varint(len(old)),
            _varint(len(new)),
            _copy_instructions(0, prefix_length),
            *(bytes([len(insert)]) + insert for insert in inserts),
            _copy_instructions(len(old) - suffix_length, suffix_length),
        ]
    )


def _common_prefix_and_suffix(old: bytes, new: bytes) -> tuple[int, int]:
    """Return how many bytes `old` and `new` have in common (at their start, at their end). No byte counts twice."""
    shortest = min(len(old), len(new))
    old_view = memoryview(old)
    prefix_length = len(old)
    # Each binary search counts the lengths 1, 2, 3, ... that come before the first length at which the bytes differ.
    if not new.startswith(old):
        prefix_length = bisect_left(range(1, shortest + 1), True, key=lambda n: not new.startswith(old_view[:n]))
    suffix_length = bisect_left(
        range(1, shortest - prefix_length + 1), True, key=lambda n: not new.endswith(old_view[-n:])
    )
    return prefix_length, suffix_length


def _copy_instructions(offset: int, length: int) -> bytes:
    """Return the instructions of a git delta that copy `length` bytes of the old object, starting at `offset`.

    Each instruction is the byte 0xff, a 4-byte offset and a 3-byte length. A long copy needs several instructions.
    """
    end = offset + length
    return b"".join(
        b"\xff" + start.to_bytes(4, "little") + min(end - start, _LONGEST_COPY).to_bytes(3, "little")
        for start in range(offset, end, _LONGEST_COPY)
    )


def _varint(value: int) -> bytes:
    """Encode a size as a delta's header does: seven bits to a byte, lowest bits first."""
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
