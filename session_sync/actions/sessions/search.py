"""Finds text in this machine's sessions, and in turns that wait in the repository."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.capabilities import refuse_unknown_format
from session_sync.harness.format.messages import is_title_deleted
from session_sync.harness.home.home import LogFile
from session_sync.harness.logs.catalog import LogListing
from session_sync.harness.logs.log import Cursor, Position, open_log
from session_sync.local.state import SyncBase
from session_sync.machine.lookup import find_workspace, fold_text
from session_sync.machine.machine import Machine
from session_sync.security.credentials import mask_secrets
from session_sync.system import cache
from session_sync.system.files import file_stamp, file_stamp_of, names_in, real_path
from session_sync.system.threads import in_parallel
from session_sync.transcript.index import Hit, IndexedTexts, Query
from session_sync.transcript.reader import TALK, TOOLS, Reader

if TYPE_CHECKING:
    from session_sync.repo.snapshot import Snapshot

# Tool output is most of a log, so it is read only once somebody searches it.
_PARTS = {"talk": TALK, "tools": TOOLS}


class SearchIndex(Struct, frozen=True):
    version: str = ""
    texts: IndexedTexts = IndexedTexts()
    title: str = ""
    cwd: str = ""
    turn: int = 0
    position: Position | None = None


class SessionHits(Struct, frozen=True):
    id: str
    title: str
    hits: list[Hit]
    is_here: bool = True


class Search:
    def __init__(self, machine: Machine, text: str, *, tools: bool, workspace: str | None, since: int) -> None:
        """`since` is in milliseconds since the epoch."""
        self._machine = machine
        self._query = Query(text)
        self._parts = list(_PARTS) if tools else ["talk"]
        self._since = since
        self._waiting = {
            session_id: sync_base
            for session_id, sync_base in machine.load_state().sessions.items()
            if sync_base.turns_there > _turns_in_common(sync_base)
        }
        self._folder: str | None = None
        self.unread: dict[str, str] = {}
        """The sessions that could not be searched, and why."""
        with machine.catalog() as catalog:
            self._listings = catalog.newest_first()
        self._forget_the_gone()
        if workspace is not None:
            self._narrow_to(workspace)

    def sessions(self) -> Iterator[SessionHits]:
        """Those that wait, then this machine's, newest first."""
        try:
            yield from [each for each in self._in_the_repository() if each.hits]
        except UserError as problem:
            self.unread |= dict.fromkeys(self._waiting, problem.message)
        listings = [each for each in self._listings if each.modified * 1000 >= self._since]
        for done, found in enumerate(in_parallel(self._here, listings)):
            self._machine.progress("Searching", done, len(listings))
            yield from [found] if found and found.hits else []

    def _narrow_to(self, workspace: str) -> None:
        named = {key for key, each in self._waiting.items() if fold_text(each.workspace) == fold_text(workspace)}
        try:
            self._folder = find_workspace(self._machine, workspace)
        except UserError as problem:
            if not named or problem.code != Code.UNKNOWN_WORKSPACE:
                raise
            self._listings = []
        self._waiting = {
            key: each for key, each in self._waiting.items() if key in named or each.folder == self._folder
        }

    def _here(self, listing: LogListing) -> SessionHits | None:
        try:
            parts = [self._of_log(listing.file, part) for part in self._parts]
        except (MalformedError, OSError, UserError) as fault:
            self.unread[listing.id] = fault.message if isinstance(fault, UserError) else f"{fault}."
            return None
        if self._folder is not None and real_path(parts[0].cwd) != self._folder:
            return None
        return SessionHits(listing.id, mask_secrets(parts[0].title), self._hits(parts))

    def _of_log(self, file: LogFile, part: str) -> SearchIndex:
        refuse_unknown_format(file.format)
        known = cache.load(path := self._cache_file(file.path, part), SearchIndex) or SearchIndex()
        if known.version != file_stamp(file.path):
            known, has_replacements = _read_on(file, part, known, ())
            if has_replacements and (deleted := (log := self._machine.logs.read(file)).summary.deleted_rows()):
                known, _ = _read_on(file, part, SearchIndex(), deleted)
                known = (
                    replace(known, title="") if is_title_deleted(log.summary, log.rows, known.title, deleted) else known
                )
                for other in _PARTS.keys() - self._parts:
                    self._cache_file(file.path, other).unlink(missing_ok=True)
            cache.save(path, known)
        return known

    def _in_the_repository(self) -> Iterator[SessionHits]:
        if not self._waiting:
            return
        with self._machine.repository() as repository:
            snapshot = repository.at(repository.branch.known_tip() or repository.branch.fetch())
            for session_id, sync_base in self._waiting.items():
                try:
                    parts = [self._of_stored(snapshot, session_id, part) for part in self._parts]
                except MalformedError as fault:
                    self.unread[session_id] = f"{fault}."
                    continue
                hits = [hit for hit in self._hits(parts) if hit.origin.turn > _turns_in_common(sync_base)]
                yield SessionHits(session_id, sync_base.title, hits, is_here=False)

    def _of_stored(self, snapshot: "Snapshot", session_id: str, part: str) -> SearchIndex:
        place = snapshot.repo_index.place_of(session_id)
        if not (place and snapshot.logs.exists(place.slot(session_id))):
            return SearchIndex()
        known = cache.load(path := self._cache_file(session_id, part), SearchIndex)
        if not known or known.version != snapshot.version_of(place):
            stored = snapshot.logs.read(place.slot(session_id))
            reader = Reader(_PARTS[part], deleted=stored.summary.deleted_rows())
            known = SearchIndex(
                snapshot.version_of(place), IndexedTexts().plus(reader.items(snapshot.logs.rows(stored, 0, None)))
            )
            cache.save(path, known)
        return known

    def _hits(self, parts: list[SearchIndex]) -> list[Hit]:
        hits = [hit for each in parts for hit in self._query.hits_in(each.texts) if hit.origin.time >= self._since]
        return sorted(hits, key=lambda hit: (hit.origin.turn, hit.origin.time))

    def _cache_file(self, source: str, part: str) -> Path:
        return self._machine.folders.search_cache / f"{cache.fingerprint(source)}.{part}"

    def _forget_the_gone(self) -> None:
        folder = self._machine.folders.search_cache
        wanted = {*map(cache.fingerprint, [*self._waiting, *(each.file.path for each in self._listings)])}
        for name in names_in(folder):
            if name.rpartition(".")[2] in _PARTS and name.partition(".")[0] not in wanted:
                (folder / name).unlink(missing_ok=True)


def _turns_in_common(sync_base: SyncBase) -> int:
    return sync_base.sides[0].after if sync_base.sides else sync_base.turns_here


def _read_on(file: LogFile, part: str, known: SearchIndex, deleted: Container[int]) -> tuple[SearchIndex, bool]:
    """And whether any new row replaces others."""
    with open_log(file) as source:
        cursor = Cursor(source, file, known.position)
        known = known if cursor.is_resumed else SearchIndex()
        reader = Reader(_PARTS[part], turn=known.turn, deleted=deleted)
        # A subagent's task and answer are in its parent.
        texts = known.texts.plus(reader.items(() if cursor.header.is_subagent else cursor.rows()))
        title, position = reader.title or known.title, None if reader.awaits_a_result else cursor.position
        indexed = SearchIndex(file_stamp_of(source.status), texts, title, cursor.cwd, reader.turn, position)
        return indexed, reader.saw_replacement
