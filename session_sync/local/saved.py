"""Provides `SavedFile`, through which all of session-sync's own files are loaded and saved."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import Text, tr
from session_sync.system.files import read_if_present, write_file

T = TypeVar("T")


class _Versioned(Struct):
    """The one field that is read to learn the format version of any saved file."""

    version: int = 1


class SavedFile(Struct, Generic[T], frozen=True):
    """A file that holds one value of the type `kind`, as JSON unless `parse` and `serialize` are given."""

    path: Path
    kind: type[T]
    code: Code
    """The code of the error that is raised when the file cannot be read."""
    remedy: Text
    """What the user should do when the file cannot be read."""
    parse: Callable[[bytes], T] | None = None
    serialize: Callable[[T], bytes] = lambda value: msgspec.json.encode(value) + b"\n"
    """The function that serializes a value to the file's bytes."""
    is_durable: bool = True
    """Whether each write is flushed to disk, so that it survives a power failure."""
    newest_version: int = 1
    """The highest format version that this release can read."""

    def load(self) -> T | None:
        """Return the file's value, or None if the file does not exist. Raise `UserError` if it cannot be parsed."""
        if (data := read_if_present(self.path)) is None:
            return None
        try:
            return self._decode(data)
        except (ValueError, RecursionError) as error:
            self._refuse_newer_version(data)
            message = tr("{file} cannot be read: {cause}.", file=self.path, cause=error)
            raise UserError(self.code, message, self.remedy) from None

    def save(self, value: T) -> None:
        """Write `value` if it differs from the file's content, after checking that it can be read back."""
        if (data := self.serialize(value)) == read_if_present(self.path):
            return
        try:
            self._decode(data)
        except (ValueError, RecursionError) as error:
            message = tr(
                "{file} was not saved, because it could not be read back: {cause}.", file=self.path, cause=error
            )
            raise UserError(self.code, message, tr("Nothing in the file was changed.")) from None
        # A durable write is flushed to disk, so that it survives a power failure.
        write_file(self.path, data, durable=self.is_durable)

    def _decode(self, data: bytes) -> T:
        return self.parse(data) if self.parse else msgspec.json.decode(as_utf8(data), type=self.kind)

    def _refuse_newer_version(self, data: bytes) -> None:
        """Raise `UserError`, with the advice to upgrade, if the data has a format version that is too new."""
        with suppress(ValueError, RecursionError):
            if version_of(data) > self.newest_version:
                message = tr("{file} is from a newer release of session-sync.", file=self.path)
                remedy = tr("Upgrade session-sync, or else: {remedy}", remedy=self.remedy)
                raise UserError(Code.FILE_TOO_NEW, message, remedy) from None


def version_of(data: bytes) -> int:
    """Return the `version` field of a JSON document, or 1 if it has none."""
    return msgspec.json.decode(as_utf8(data), type=_Versioned).version


def as_utf8(data: bytes) -> bytes:
    """Convert JSON to plain UTF-8, because editors may add a byte order mark or save UTF-16."""
    if data.startswith(b'{"'):  # This is plain UTF-8 already, so the import of `json` is saved.
        return data
    import json

    return data.decode(json.detect_encoding(data)).encode()
