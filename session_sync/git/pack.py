"""Pack entries: how objects cross the wire, and how the cache stores them.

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
from session_sync.system.native import disk

LONGEST_ENTRY_HEADER = 32
_PACK_HEADER_BYTES = 12
_CHUNK_BYTES = 256 << 10
# It makes a log a quarter smaller than the fastest level does.
_LEVEL_FOR_THE_WIRE = 2


class EntryHeader(Struct, frozen=True):
    kind: int
    size: int
    length: int
    base: ObjectID | int | None = None
    """For a delta, its base: an id, or the distance back to it."""


class PackedObject(Struct, frozen=True):
    header: EntryHeader
    offset: int
    end: int
    identity: ObjectID | None
    """Unknown for a delta."""


def make_entry(kind: int, data: bytes, base: ObjectID | None = None) -> bytes:
    return entry_header(kind, len(data), base) + deflate([data], _LEVEL_FOR_THE_WIRE)


def entry_header(kind: int, size: int, base: ObjectID | int | None) -> bytes:
    raw_base = bytes.fromhex(base.decode()) if isinstance(base, bytes) else base
    return bytes(pack_object_header(kind, raw_base, size, DEFAULT_OBJECT_FORMAT))


def open_entry(entry: bytes, limit: int | None = None) -> tuple[int, bytes]:
    header = parse_entry_header(entry)
    return header.kind, inflate(memoryview(entry)[header.length :], header.size, limit=limit)


def parse_entry_header(data: bytes) -> EntryHeader:
    try:
        kind, size, at = data[0] >> 4 & 7, data[0] & 15, 1
        if data[0] & 0x80:
            high, at = read_varint(data, 1)
            size |= high << 4
        if kind == REF_DELTA:
            return EntryHeader(kind, size, at + 20, ObjectID(data[at : at + 20].hex().encode()))
        if kind == OFS_DELTA:
            distance = data[at] & 0x7F
            while data[at] & 0x80:
                at += 1
                distance = (distance + 1) << 7 | data[at] & 0x7F
            return EntryHeader(kind, size, at + 1, distance)
    except IndexError:
        raise CorruptError("a pack entry is cut short") from None
    if kind not in TYPE_NAMES:
        raise CorruptError("a pack entry is of no known kind")
    return EntryHeader(kind, size, at)


def size_after(delta: bytes) -> int:
    return read_varint(delta, read_varint(delta, 0)[1])[0]


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if not byte & 0x80:
            return value, at + place + 1
    raise CorruptError("a pack entry has an impossible size")


def objects_in(descriptor: int, most_bytes: int | None) -> Iterator[PackedObject]:
    """Measures and hashes each entry of a pack file, in constant memory."""
    start = disk.read_at(descriptor, _PACK_HEADER_BYTES, 0)
    if not start.startswith(b"PACK"):
        raise CorruptError("it sent no pack")
    offset, total = _PACK_HEADER_BYTES, 0
    for _ in range(int.from_bytes(start[8:], "big")):
        header = parse_entry_header(disk.read_at(descriptor, LONGEST_ENTRY_HEADER, offset))
        total += header.size
        check_total(total, most_bytes)
        end, identity = _measure(descriptor, offset + header.length, header)
        yield PackedObject(header, offset, end, identity)
        offset = end


def check_total(size: int, most_bytes: int | None) -> None:
    if most_bytes and size > most_bytes:
        raise TooLargeError(f"the branch holds more than {most_bytes >> 20} MiB")


def _measure(descriptor: int, position: int, header: EntryHeader) -> tuple[int, ObjectID | None]:
    is_whole = header.base is None
    digest = hashlib.sha1(loose_header(header.kind, header.size) if is_whole else b"")
    stream = zlib_ng.decompressobj()
    produced = 0
    while not stream.eof:
        data = stream.unconsumed_tail
        if not data:
            data = disk.read_at(descriptor, min(header.size + 128, _CHUNK_BYTES), position)
            position += len(data)
        try:
            output = stream.decompress(data, 4 * _CHUNK_BYTES)
        except CorruptStream as error:
            raise CorruptError("a pack entry is corrupt") from error
        produced += len(output)
        if produced > header.size or not (data or output or stream.eof):
            raise CorruptError("a pack entry is not as long as it says")
        digest.update(output)
    return position - len(stream.unused_data), ObjectID(digest.hexdigest().encode()) if is_whole else None
