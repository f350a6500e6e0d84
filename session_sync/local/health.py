"""Whether syncing works: the last success, the run of failures since, and what was already said."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from session_sync.files import read_if_present, write_file


class Failure(Struct, frozen=True):
    since: str
    runs: int
    code: str
    message: str
    remedy: str


class Health(Struct):
    last_success: str | None = None
    failure: Failure | None = None
    reported: list[str] = field(default_factory=list)
    """The standing problems that the user has been told of."""

    @classmethod
    def load(cls, path: Path) -> "Health":
        with suppress(ValueError):
            return msgspec.json.decode(read_if_present(path) or b"{}", type=cls)
        return cls()

    def save(self, path: Path) -> None:
        write_file(path, msgspec.json.encode(self) + b"\n", durable=False)
