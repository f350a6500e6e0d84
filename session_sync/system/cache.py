"""This module reads and writes cache files, which only save time.

A file that is missing, damaged or from another release counts as absent, and the caller rebuilds it.
"""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from session_sync import __version__
from session_sync.system.files import overwrite

T = TypeVar("T")
_DIGEST_BYTES = 8


def fingerprint(*values: object) -> str:
    """Return a short hash of the values, for use as a file name or a cache key. It is not cryptographically secure."""
    return xxhash.xxh3_128_hexdigest(ascii(values).encode())


def load(path: Path, kind: type[T]) -> T | None:
    """Return the value of type `kind` in a cache file.

    Return None if the file is missing, damaged or from another release.
    """
    with suppress(OSError, msgspec.DecodeError):
        data = path.read_bytes()
        if data[:_DIGEST_BYTES] == _checksum(data[_DIGEST_BYTES:]):
            return msgspec.msgpack.decode(data[_DIGEST_BYTES:], type=kind)
    return None


def save(path: Path, value: object) -> None:
    """Write a value to a cache file. A failure to write it is ignored.

    The file starts with a checksum, by which `load` detects a write that was cut off or mixed with another. So the file
    is written in place, and is not flushed to the disk.
    """
    with suppress(OSError, UnicodeEncodeError):
        data = msgspec.msgpack.encode(value)
        overwrite(path, _checksum(data) + data)


def _checksum(data: bytes) -> bytes:
    """Return a checksum of the data and our version number, so that another release's files do not match."""
    digest = xxhash.xxh3_64(__version__.encode())
    digest.update(data)
    return digest.digest()
