"""Writes and reads a share file, which is an exported session.

The file has a first line, the payloads, their encrypted table of contents, and that table's length in eight bytes.
"""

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
from session_sync.i18n.messages import Text, tr
from session_sync.local.key import Key
from session_sync.security import encryption
from session_sync.security.encryption import VerificationError
from session_sync.share.wire.messages import Payload, Stream
from session_sync.share.wire.relay import decrypt_payload
from session_sync.system.native import disk
from session_sync.text import formatting

_MAGIC = b"session-sync share file "
_FIRST_LINE = _MAGIC + b"1\n"
_LENGTH_BYTES = 8
_LARGEST_FILE = 1 << 30
_LARGEST_UNPACKED = 4 << 30
_LARGEST_CONTENTS = 32 << 20


class FileKey(Key, frozen=True):
    """The key that opens one share file."""

    PREFIX: ClassVar = "ssf1"
    COPY_AGAIN: ClassVar[Text] = tr("Copy the whole key again from the message that it came in.")


class ShareFileContents(Struct, frozen=True):
    """The table of contents of a share file."""

    title: str
    streams: Annotated[list[Stream], Meta(min_length=1)]
    """The session, then its subagents, parents first."""
    places: dict[str, tuple[Count, Count]]
    """Maps each payload's digest to the payload's offset and length in the file."""
    digest: bytes
    """The SHA-256 of all bytes of the file before the table of contents."""


class ShareFileWriter:
    """Writes a share file. Call `add` for each payload, and then `finish`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._digest = hashlib.sha256(_FIRST_LINE)
        self._offset_and_length_by_digest: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()
        file.write(_FIRST_LINE)

    def add(self, digest: str, encrypted: bytes) -> None:
        """Append an encrypted payload to the file. Several threads may call this at once."""
        with self._lock:
            self._offset_and_length_by_digest[digest] = self._file.tell(), len(encrypted)
            self._digest.update(encrypted)
            self._file.write(encrypted)

    def finish(self, key: FileKey, title: str, streams: list[Stream]) -> None:
        """Append the encrypted table of contents. Raise `UserError` if the file is too large for a reader to accept."""
        contents = msgspec.msgpack.encode(
            ShareFileContents(title, streams, self._offset_and_length_by_digest, self._digest.digest())
        )
        # The table is encrypted under a subkey of `key`. Its length ends the file, so that a reader can find the table.
        sealed = encryption.encrypt(key.derived("share file"), contents)
        self._file.write(sealed + len(sealed).to_bytes(_LENGTH_BYTES))
        _refuse_if_too_large(self._file.tell(), streams)


class ShareFileReader:
    """Reads a share file. The whole file is verified before any of it is used."""

    def __init__(self, file: BinaryIO, key: FileKey) -> None:
        """Decrypt the table of contents and check the file against it. Raise `VerificationError` if either fails.

        The file has a first line, the payloads, the encrypted table of contents, and finally the length of that table.
        """
        self._descriptor = file.fileno()
        size = file.seek(0, os.SEEK_END)
        _refuse_if_too_large(size, streams=[])
        contents_length = int.from_bytes(self._read(max(size - _LENGTH_BYTES, 0), _LENGTH_BYTES))
        contents_start = size - _LENGTH_BYTES - contents_length
        # The length is still unverified. An impossible value means damage, and must not cause a huge read.
        if contents_length > _LARGEST_CONTENTS or contents_start < 0:
            raise VerificationError
        decrypted = encryption.decrypt(key.derived("share file"), self._read(contents_start, contents_length))
        try:
            self.contents = msgspec.msgpack.decode(decrypted, type=ShareFileContents)
        except (ValueError, RecursionError):
            raise VerificationError from None
        _refuse_if_too_large(size, self.contents.streams)
        digest = hashlib.sha256()
        for start in range(0, contents_start, BATCH_BYTES):
            digest.update(self._read(start, min(BATCH_BYTES, contents_start - start)))
        if digest.digest() != self.contents.digest:
            raise VerificationError
        # `places` has each payload's position in the file. No payload may reach beyond the bytes just verified.
        if any(offset + length > contents_start for offset, length in self.contents.places.values()):
            raise VerificationError

    def open_payload(self, payload: Payload) -> bytes:
        """Return the payload's decrypted content. A payload that the file lacks fails verification."""
        # `places` maps each payload's digest to its position in the file. An unknown payload is read as no bytes.
        offset, length = self.contents.places.get(payload.digest, (0, 0))
        return decrypt_payload(self._read(offset, length), payload)

    def _read(self, start: int, length: int) -> bytes:
        return disk.read_at(self._descriptor, length, start)


def is_share_file(path: Path) -> bool:
    """Tell whether the file begins like a share file of any format version."""
    return _first_line(path).startswith(_MAGIC)


@contextmanager
def open_share_file(path: Path, key: FileKey) -> Iterator[ShareFileReader]:
    """Open and verify a share file. Damage that is found now or inside the block is raised as a `UserError`."""
    if (first_line := _first_line(path)) != _FIRST_LINE:
        # The format's version follows `_MAGIC`. Ours is 1, and an empty version means that the file was cut short.
        if first_line.startswith(_MAGIC) and first_line[len(_MAGIC) :].strip() not in (b"", b"1"):
            raise UserError(
                Code.BAD_SHARE_FILE, tr("{file} was made by a newer release.", file=path), tr("Upgrade session-sync.")
            )
        if os.path.isfile(path):
            message = tr("{file} is not a share file, or is incomplete.", file=path)
        else:
            message = tr("{file} is not a file.", file=path)
        raise UserError(Code.BAD_SHARE_FILE, message, tr("Check its name, or ask for it again."))
    try:
        with path.open("rb") as file:
            yield ShareFileReader(file, key)
    except VerificationError:
        message = tr(
            "{file} does not open with this key: the key is another file's, or the file is incomplete or was changed.",
            file=path,
        )
        remedy = tr("Each export has its own key. Ask for the file and its key again.")
        raise UserError(Code.BAD_SHARE_FILE, message, remedy) from None
    except MalformedError as error:
        message = tr("The session in {file} cannot be read: {cause}.", file=path, cause=error)
        raise UserError(Code.BAD_SHARE_FILE, message, tr("Ask for the file again.")) from None


def _first_line(path: Path) -> bytes:
    """Return the start of the file's first line, or no bytes if the path is not a regular file."""
    if not os.path.isfile(path):
        return b""
    with path.open("rb") as file:
        return file.readline(2 * len(_FIRST_LINE))


def _refuse_if_too_large(size: int, streams: list[Stream]) -> None:
    """Raise `UserError` if a share file of `size` bytes is too large, or if its streams are too large once unpacked."""
    unpacked_size = sum(payload.size for stream in streams for payload in stream.payloads)
    if size > _LARGEST_FILE or unpacked_size > _LARGEST_UNPACKED:
        message = tr(
            "A share file has at most {size}, or {unpacked_size} unpacked.",
            size=formatting.size(_LARGEST_FILE),
            unpacked_size=formatting.size(_LARGEST_UNPACKED),
        )
        raise UserError(Code.BAD_SHARE_FILE, message, tr("Share an earlier fork of the session."))
