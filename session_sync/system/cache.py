"""Files that only save time: one that is missing, unreadable or from another release is rebuilt."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from session_sync import __version__
from session_sync.system.files import write_file

T = TypeVar("T")
_DIGEST_BYTES = 8


def fingerprint(*values: object) -> str:
    """A short name for a set of values. Not for anything that an adversary could gain from."""
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def load(path: Path, kind: type[T]) -> T | None:
    with suppress(OSError, msgspec.DecodeError):
        data = path.read_bytes()
        if data[:_DIGEST_BYTES] == _seal(data[_DIGEST_BYTES:]):
            return msgspec.msgpack.decode(data[_DIGEST_BYTES:], type=kind)
    return None


def save(path: Path, value: object) -> None:
    with suppress(OSError, UnicodeEncodeError):
        data = msgspec.msgpack.encode(value)
        write_file(path, _seal(data) + data, durable=False)


def _seal(data: bytes) -> bytes:
    digest = xxhash.xxh3_64(__version__.encode())
    digest.update(data)
    return digest.digest()
