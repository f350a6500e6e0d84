"""This module reads and writes pack entries, the form in which objects cross the network and lie in the cache.

Packs are read here because dulwich's reader holds each object in memory, whatever its size.
"""

import hashlib
from collections.abc import Iterator

from dulwich.object_format import DEFAULT_OBJECT_FORMAT
from dulwich.pack import OFS_DELTA, REF_DELTA, pack_object_header
from msgspec import Struct
from zlib_ng import zlib_ng

from session_sync.errors.exceptions import CorruptError, TooLargeError
from session_sync.git.objects import TYPE_NAMES, CorruptStream, ObjectID, deflate, inflate, loose_header
from session_sync.i18n.messages import tr
from session_sync.system.native import disk

LONGEST_ENTRY_HEADER = 32
_PACK_HEADER_BYTES = 12
_READ_BYTES = 256 << 10
# This compression level makes a log a quarter smaller than the fastest level does.
_LEVEL_FOR_THE_WIRE = 2


class EntryHeader(Struct, frozen=True):
    """The header of a pack entry, which comes before its compressed content."""

    kind: int
    size: int
    """The size of the content when it is decompressed."""
    length: int
    """The length of the header itself, in bytes."""
    base: ObjectID | int | None = None
    """The base of a delta, as an id or as the distance back to it in the pack. It is None for a whole object."""


class PackedObject(Struct, frozen=True):
    """One entry of a pack file, which lies between the positions `offset` and `end`."""

    header: EntryHeader
    offset: int
    end: int
    oid: ObjectID | None
    """The object's id. It is None for a delta, whose id is not known until the delta is applied."""


def make_entry(kind: int, data: bytes, base: ObjectID | None = None) -> bytes:
    """Return a pack entry, which is a header and the compressed data. For a delta, `base` is the id of its base."""
    return entry_header(kind, len(data), base) + deflate([data], _LEVEL_FOR_THE_WIRE)


def entry_header(kind: int, size: int, base: ObjectID | int | None) -> bytes:
    """Return the header of an entry in a git pack, for content that has `size` bytes before compression.

    For a delta, `base` names the object that the delta applies to, either by its id or by its distance back in the
    pack. For a whole object, `base` is None.
    """
    raw_base = bytes.fromhex(base.decode()) if isinstance(base, bytes) else base
    return bytes(pack_object_header(kind, raw_base, size, DEFAULT_OBJECT_FORMAT))


def open_entry(entry: bytes, limit: int | None = None) -> tuple[int, bytes]:
    """Return the (kind, decompressed content) of a pack entry. A delta is returned as it is, and not applied."""
    header = parse_entry_header(entry)
    # `header.length` is the header's own length, and `header.size` is the size of the decompressed content.
    return header.kind, inflate(memoryview(entry)[header.length :], header.size, limit=limit)


def parse_entry_header(data: bytes) -> EntryHeader:
    """Parse the header at the start of an entry in a git pack, or raise `CorruptError`. See gitformat-pack(5)."""
    try:
        # The first byte has a flag for "more size bytes follow", 3 bits of kind, and the size's lowest 4 bits.
        kind = data[0] >> 4 & 7
        size = data[0] & 15
        position = 1
        if data[0] & 0x80:
            high_bits, position = read_varint(data, 1)
            size |= high_bits << 4
        if kind == REF_DELTA:  # The delta names its base object by a 20-byte id.
            return EntryHeader(kind, size, position + 20, ObjectID(data[position : position + 20].hex().encode()))
        if kind == OFS_DELTA:  # The delta names its base object by the distance back to it, in 7 bits per byte.
            distance = data[position] & 0x7F
            while data[position] & 0x80:
                position += 1
                distance = (distance + 1) << 7 | data[position] & 0x7F
            return EntryHeader(kind, size, position + 1, distance)
    except IndexError:
        raise CorruptError(tr("an entry in a git pack is incomplete")) from None
    if kind not in TYPE_NAMES:
        raise CorruptError(tr("an entry in a git pack is of an unknown kind"))
    return EntryHeader(kind, size, position)


def delta_result_size(delta: bytes) -> int:
    """Return the size of the object that a git delta produces, which is the second number in the delta's header."""
    _base_size, position = read_varint(delta, 0)
    result_size, _ = read_varint(delta, position)
    return result_size


def read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Decode git's variable-length number at `start`, and return (its value, the position after it).

    Each byte holds seven bits, lowest bits first. A byte's top bit says that another byte follows.
    """
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if not byte & 0x80:
            return value, start + index + 1
    raise CorruptError(tr("an entry in a git pack has an impossible size"))


def scan_pack(descriptor: int, max_bytes: int | None) -> Iterator[PackedObject]:
    """Yield the position and the id of each entry of an open pack file, in constant memory.

    Raise `TooLargeError` once the decompressed sizes add up to more than `max_bytes`.
    """
    pack_header = disk.read_at(descriptor, _PACK_HEADER_BYTES, 0)
    if not pack_header.startswith(b"PACK"):
        raise CorruptError(tr("the server sent no git pack"))
    offset = _PACK_HEADER_BYTES
    total_size = 0
    # The last four bytes of the pack's header are the number of entries.
    for _ in range(int.from_bytes(pack_header[8:], "big")):
        header = parse_entry_header(disk.read_at(descriptor, LONGEST_ENTRY_HEADER, offset))
        total_size += header.size
        check_total(total_size, max_bytes)
        end, oid = _scan_entry(descriptor, offset + header.length, header)
        yield PackedObject(header, offset, end, oid)
        offset = end


def check_total(size: int, max_bytes: int | None) -> None:
    """Raise `TooLargeError` if a fetch has brought more than `max_bytes`. None means that there is no limit."""
    if max_bytes and size > max_bytes:
        raise TooLargeError(tr("the branch holds more than {limit} MiB", limit=max_bytes >> 20))


def _scan_entry(descriptor: int, position: int, header: EntryHeader) -> tuple[int, ObjectID | None]:
    """Find the end of the pack entry whose content starts at `position`. Return (that end, the object's id).

    A pack does not record compressed lengths, so the content has to be decompressed. It is hashed a little at a time
    and then discarded. The id is None for a delta, because the id depends on the delta's base object.
    """
    is_whole = header.base is None
    digest = hashlib.sha1(loose_header(header.kind, header.size) if is_whole else b"")
    stream = zlib_ng.decompressobj()
    produced = 0
    while not stream.eof:
        data = stream.unconsumed_tail
        if not data:
            # The extra 128 bytes cover the overhead of compression, so that one read is enough for a small object.
            data = disk.read_at(descriptor, min(header.size + 128, _READ_BYTES), position)
            position += len(data)
        try:
            output = stream.decompress(data, 4 * _READ_BYTES)
        except CorruptStream as error:
            raise CorruptError(tr("an entry in a git pack is corrupt")) from error
        produced += len(output)
        is_cut_short = not (data or output or stream.eof)
        if produced > header.size or is_cut_short:
            raise CorruptError(tr("an entry in a git pack does not have its stated length"))
        digest.update(output)
    end = position - len(stream.unused_data)
    oid = ObjectID(digest.hexdigest().encode()) if is_whole else None
    return end, oid
