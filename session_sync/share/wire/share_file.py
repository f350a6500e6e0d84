"""A share as one file: a first line, parcels, their sealed table of contents, and its length in eight bytes."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, ClassVar

import msgspec
from msgspec import Meta, Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.rows import BATCH_BYTES, Count
from session_sync.local.key import Key
from session_sync.security import encryption
from session_sync.security.encryption import VerificationError
from session_sync.share.wire.messages import Payload, Stream
from session_sync.share.wire.relay import decrypt_payload
from session_sync.system.native import disk
from session_sync.text import formatting

_NAME = b"session-sync share file "
_FIRST_LINE = _NAME + b"1\n"
_LENGTH_BYTES = 8
_LARGEST_FILE, _LARGEST_UNPACKED, _LARGEST_CONTENTS = 1 << 30, 4 << 30, 32 << 20


class FileKey(Key, frozen=True):
    PREFIX: ClassVar = "ssf1"
    WHERE: ClassVar = "from the message that it came in."


class ShareFileContents(Struct, frozen=True):
    title: str
    streams: Annotated[list[Stream], Meta(min_length=1)]
    """The session, then its subagents, parents first."""
    places: dict[str, tuple[Count, Count]]
    """Each parcel's offset and length, by its digest."""
    digest: bytes
    """Of all that comes before."""


class ShareFileWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._digest = hashlib.sha256(_FIRST_LINE)
        self._places: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()
        file.write(_FIRST_LINE)

    def add(self, digest: str, encrypted: bytes) -> None:
        with self._lock:
            self._places[digest] = self._file.tell(), len(encrypted)
            self._digest.update(encrypted)
            self._file.write(encrypted)

    def finish(self, key: FileKey, title: str, streams: list[Stream]) -> None:
        contents = msgspec.msgpack.encode(ShareFileContents(title, streams, self._places, self._digest.digest()))
        sealed = encryption.encrypt(key.derived("share file"), contents)
        self._file.write(sealed + len(sealed).to_bytes(_LENGTH_BYTES))
        _refuse_if_too_large(self._file.tell(), streams)


class ShareFileReader:
    """All of it is checked before any of it is used."""

    def __init__(self, file: BinaryIO, key: FileKey) -> None:
        self._descriptor = file.fileno()
        _refuse_if_too_large(size := file.seek(0, 2), [])
        length = int.from_bytes(self._read(max(size - _LENGTH_BYTES, 0), _LENGTH_BYTES))
        if length > _LARGEST_CONTENTS or (end := size - _LENGTH_BYTES - length) < 0:
            raise VerificationError
        opened = encryption.decrypt(key.derived("share file"), self._read(end, length))
        try:
            self.contents = msgspec.msgpack.decode(opened, type=ShareFileContents)
        except (ValueError, RecursionError):
            raise VerificationError from None
        _refuse_if_too_large(size, self.contents.streams)
        digest = hashlib.sha256()
        for start in range(0, end, BATCH_BYTES):
            digest.update(self._read(start, min(BATCH_BYTES, end - start)))
        if digest.digest() != self.contents.digest or any(sum(each) > end for each in self.contents.places.values()):
            raise VerificationError

    def open_payload(self, payload: Payload) -> bytes:
        return decrypt_payload(self._read(*self.contents.places.get(payload.digest, (0, 0))), payload)

    def _read(self, start: int, length: int) -> bytes:
        return disk.read_at(self._descriptor, length, start)


def is_share_file(path: Path) -> bool:
    return _first_line(path).startswith(_NAME)


@contextmanager
def open_share_file(path: Path, key: FileKey) -> Iterator[ShareFileReader]:
    if (first := _first_line(path)) != _FIRST_LINE:
        if first.startswith(_NAME) and first[len(_NAME) :].strip() not in (b"", b"1"):
            raise UserError(Code.BAD_SHARE_FILE, f"{path} was made by a newer release.", "Upgrade session-sync.")
        fault = "is not a whole file from `share export`" if os.path.isfile(path) else "is not a file"
        raise UserError(Code.BAD_SHARE_FILE, f"{path} {fault}.", "Check its name, or ask for it again.")
    try:
        with path.open("rb") as file:
            yield ShareFileReader(file, key)
    except VerificationError:
        message = f"{path} does not open with this key: it is another file's, or the file was cut or changed."
        raise UserError(Code.BAD_SHARE_FILE, message, "Each export has its own key. Ask for both again.") from None
    except MalformedError as fault:
        raise UserError(
            Code.BAD_SHARE_FILE, f"The session in {path} cannot be read: {fault}.", "Ask for it again."
        ) from None


def _first_line(path: Path) -> bytes:
    if not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return file.readline(2 * len(_FIRST_LINE))


def _refuse_if_too_large(size: int, streams: list[Stream]) -> None:
    if size > _LARGEST_FILE or sum(payload.size for each in streams for payload in each.payloads) > _LARGEST_UNPACKED:
        limits = f"{formatting.size(_LARGEST_FILE)}, or {formatting.size(_LARGEST_UNPACKED)} unpacked"
        raise UserError(
            Code.BAD_SHARE_FILE, f"A share file has at most {limits}.", "Share an earlier fork of the session."
        )
