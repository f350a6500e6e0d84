"""The one way in which our own files are loaded and saved."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.system.files import read_if_present, write_file

T = TypeVar("T")


class _Release(Struct):
    version: int = 1


class SavedFile(Struct, Generic[T], frozen=True):
    """JSON, unless it is given another way to read and write."""

    path: Path
    kind: type[T]
    code: Code
    remedy: str
    """What to do when the file cannot be read."""
    parse: Callable[[bytes], T] | None = None
    spell: Callable[[T], bytes] = lambda value: msgspec.json.encode(value) + b"\n"
    is_durable: bool = True
    newest_version: int = 1

    def load(self) -> T | None:
        data = read_if_present(self.path)
        return None if data is None else self._parsed(data, "cannot be read", self.remedy)

    def save(self, value: T) -> None:
        if (data := self.spell(value)) != read_if_present(self.path):
            self._parsed(data, "was not saved, because it could not be read back", "Nothing in it was changed.")
            write_file(self.path, data, durable=self.is_durable)

    def _parsed(self, data: bytes, verdict: str, remedy: str) -> T:
        try:
            return self.parse(data) if self.parse else msgspec.json.decode(as_utf8(data), type=self.kind)
        except (ValueError, RecursionError) as error:
            with suppress(ValueError, RecursionError):
                if version_of(data) > self.newest_version:
                    message = f"{self.path} is from a newer release of session-sync."
                    raise UserError(Code.FILE_TOO_NEW, message, f"Upgrade session-sync, or else: {remedy}") from None
            raise UserError(self.code, f"{self.path} {verdict}: {error}.", remedy) from None


def version_of(data: bytes) -> int:
    return msgspec.json.decode(as_utf8(data), type=_Release).version


def as_utf8(data: bytes) -> bytes:
    """Editors add a byte order mark, or save UTF-16."""
    if data.startswith(b'{"'):
        return data
    import json

    return data.decode(json.detect_encoding(data)).encode()
