"""Caches what the header of each local log says about where its session began, so that it is read only once."""

from contextlib import suppress

from msgspec import Struct

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.logs.log import open_log, read_header
from session_sync.machine.machine import Machine
from session_sync.system import cache


class CachedHeader(Struct, frozen=True, array_like=True):
    """The facts from a log's header that say where, when and from which parent a session began."""

    cwd: str
    parent: str
    """The id of the session that this one is a fork or a subagent of, or an empty string."""
    is_subagent: bool
    created_at: int


class HeaderCache:
    """Remembers the header of each local log across runs, so that checking many sessions does not open every log.

    `known` maps session ids to the headers read so far.
    """

    def __init__(self, machine: Machine) -> None:
        self._home = machine.home
        self._cache_file = machine.folders.cache / "births"
        self.known = cache.load(self._cache_file, dict[str, CachedHeader]) or {}
        self._saved_count = len(self.known)

    def get(self, session_id: str) -> CachedHeader | None:
        """Return a session's header, from the cache or its log, or None if the log is missing or unreadable."""
        if session_id not in self.known and is_usable_id(session_id):
            with suppress(MalformedError, OSError):
                if file := self._home.find(session_id):
                    with open_log(file) as source:
                        header, cwd, _ = read_header(source, file)
                    parent = str(header.parent_session or "")
                    self.known[session_id] = CachedHeader(cwd, parent, header.is_subagent, header.created_at)
        return self.known.get(session_id)

    def stems_from(self, session_id: str, others: set[str]) -> bool:
        """Return whether the session is among the ids `others`, or is a fork or subagent of one, at any depth."""
        lineage = set()
        while session_id and session_id not in lineage:
            lineage.add(session_id)
            header = self.get(session_id)
            session_id = header.parent if header else ""
        return not lineage.isdisjoint(others)

    def save(self) -> None:
        """Write the cache file if headers have been added since it was loaded."""
        if len(self.known) != self._saved_count:
            cache.save(self._cache_file, self.known)

    def forget(self) -> None:
        """Delete the cache file, so that later runs read every header again."""
        self._cache_file.unlink(missing_ok=True)
