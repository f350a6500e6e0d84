"""The one way in which our own files are loaded and saved."""

from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from session_sync.errors import Code, Problem
from session_sync.system.files import read_if_present, write_file

T = TypeVar("T")


class SavedFile(Struct, Generic[T], frozen=True):
    """JSON, unless it is given another way to read and write."""

    path: Path
    kind: type[T]
    code: Code
    remedy: str
    """What to do when the file cannot be read."""
    parse: Callable[[bytes], T] | None = None
    """Raises ValueError, in words that quote nothing."""
    spell: Callable[[T], bytes] = lambda value: msgspec.json.encode(value) + b"\n"
    is_durable: bool = True

    def load(self) -> T | None:
        data = read_if_present(self.path)
        return None if data is None else self._parsed(data, "cannot be read", self.remedy)

    def save(self, value: T) -> None:
        if (data := self.spell(value)) != read_if_present(self.path):
            self._parsed(data, "was not saved, because it could not be read back", "Nothing in it was changed.")
            write_file(self.path, data, durable=self.is_durable)

    def _parsed(self, data: bytes, verdict: str, remedy: str) -> T:
        try:
            return self.parse(data) if self.parse else msgspec.json.decode(data.removeprefix(BOM_UTF8), type=self.kind)
        except (ValueError, RecursionError) as error:
            fault = f": {error}" if self.parse else ""
            raise Problem(self.code, f"{self.path} {verdict}{fault}.", remedy) from None
