"""What the headers of this machine's logs say about where each session began. Each is read once."""

from contextlib import suppress

from msgspec import Struct

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.logs.log import open_log, read_header
from session_sync.machine.machine import Machine
from session_sync.system import cache


class CachedHeader(Struct, frozen=True, array_like=True):
    cwd: str
    parent: str
    is_subagent: bool
    created_at: int


class HeaderCache:
    def __init__(self, machine: Machine) -> None:
        self._home = machine.home
        self._record = machine.folders.cache / "births"
        self.known = cache.load(self._record, dict[str, CachedHeader]) or {}
        self._saved = len(self.known)

    def of(self, session_id: str) -> CachedHeader | None:
        if session_id not in self.known and is_usable_id(session_id):
            with suppress(MalformedError, OSError):
                if file := self._home.find(session_id):
                    with open_log(file) as source:
                        header, cwd, _ = read_header(source, file)
                    parent = str(header.parent_session or "")
                    self.known[session_id] = CachedHeader(cwd, parent, header.is_subagent, header.created_at)
        return self.known.get(session_id)

    def stems_from(self, session_id: str, others: set[str]) -> bool:
        """Whether it is one of them, or has the rows of one through any number of forks."""
        line = set()
        while session_id and session_id not in line:
            line.add(session_id)
            session_id = birth.parent if (birth := self.of(session_id)) else ""
        return not line.isdisjoint(others)

    def save(self) -> None:
        if len(self.known) != self._saved:
            cache.save(self._record, self.known)

    def forget(self) -> None:
        self._record.unlink(missing_ok=True)
