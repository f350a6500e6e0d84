"""Finds text in this machine's sessions, and in turns that wait in the repository."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError, from_os_error
from session_sync.harness.format.capabilities import refuse_unknown_format
from session_sync.harness.format.messages import is_title_deleted
from session_sync.harness.home.home import LogFile
from session_sync.harness.logs.catalog import LogListing
from session_sync.harness.logs.log import Cursor, Position, open_log
from session_sync.i18n.messages import Text, tr
from session_sync.local.state import SyncBase
from session_sync.machine.cache_cleaning import keep_only
from session_sync.machine.lookup import fold_text
from session_sync.machine.machine import Machine
from session_sync.machine.workspace_lookup import find_workspace
from session_sync.security.credentials import mask_secrets
from session_sync.system import cache
from session_sync.system.files import file_stamp, file_stamp_of, names_in, real_path
from session_sync.system.threads import in_parallel
from session_sync.system.workers import MANY, VERY_MANY, in_workers
from session_sync.transcript.index import IndexedTexts
from session_sync.transcript.query import Hit, Query
from session_sync.transcript.reader import CONVERSATION_TYPES, TOOLS, Reader

if TYPE_CHECKING:
    from session_sync.repo.snapshot import Snapshot

# Tool output is most of a log, so it is read only once somebody searches it.
_CATEGORIES = {"talk": CONVERSATION_TYPES, "tools": TOOLS}


class SearchIndex(Struct, frozen=True):
    """The cached, searchable text of one log, for one category of rows: the conversation or the tool output."""

    version: str = ""
    """The log's file stamp, or its version in the repository, when it was indexed."""
    texts: IndexedTexts = IndexedTexts()
    title: str = ""
    cwd: str = ""
    turn: int = 0
    position: Position | None = None
    """Where indexing can resume when the log has grown, or None if it has to start again."""


class SessionHits(Struct, frozen=True):
    id: str
    title: str
    hits: list[Hit]
    is_here: bool = True
    """Whether the hits are in the local log. If not, they are in turns that only the repository has."""


class Search:
    """One search for a text through all local sessions, and through turns that only the repository has.

    Each log's text is cached in a search index, one for each category of rows: the conversation (`talk`) and the tool
    output (`tools`). Sessions that cannot be searched are collected in `unread`, with the reason.
    """

    def __init__(self, machine: Machine, query: Query, *, tools: bool, workspace: str | None, since: int) -> None:
        """Prepare to search for `query`, also in tool output if `tools` is set, and only in `workspace` if it is given.

        Hits older than `since`, in milliseconds since the epoch, are left out. The cached indexes of sessions that are
        gone are deleted here.
        """
        self._machine = machine
        self._query = query
        # Each log has one index per category of rows: "talk" for the conversation, and "tools" for tool output.
        self._categories = list(_CATEGORIES) if tools else ["talk"]
        self._since = since
        # This maps the id of each session that has turns only in the repository to its `SyncBase`.
        self._with_unreceived_turns = {
            session_id: sync_base
            for session_id, sync_base in machine.load_state().sessions.items()
            if sync_base.turns_there > _turns_in_common(sync_base)
        }
        self._folder: str | None = None
        self.unread: dict[str, Text] = {}
        """Maps the id of each session that could not be searched to the reason."""
        with machine.catalog() as catalog:
            self._listings = catalog.newest_first()
        sources = [*self._with_unreceived_turns, *(listing.file.path for listing in self._listings)]
        keep_only(machine.folders.search_cache, set(map(cache.fingerprint, sources)))
        if workspace is not None:
            self._narrow_to(workspace)

    def sessions(self) -> Iterator[SessionHits]:
        """Yield the sessions with an exact hit, and then the others. The caller may stop as soon as it has enough."""
        inexact = []
        for session in self._newest_first():
            if session.hits[0].is_exact:
                yield session
            else:
                inexact.append(session)
        yield from inexact

    def _newest_first(self) -> Iterator[SessionHits]:
        """Yield the sessions with hits: those in turns that only the repository has, then local ones, newest first."""
        try:
            stored_results = [result for result in self._search_repository() if result.hits]
            yield from stored_results
        except UserError as error:
            # The repository cannot be read. Note which sessions that affects, and go on to the local logs.
            self.unread |= dict.fromkeys(self._with_unreceived_turns, error.message)
        # Skip the logs that were last changed before `--since`. `modified` is in seconds, `_since` in milliseconds.
        listings = [listing for listing in self._listings if listing.modified * 1000 >= self._since]
        for done, result in enumerate(self._search_local_logs(listings)):
            self._machine.progress(tr("Searching"), done, len(listings))
            if result and result.hits:
                yield result

    def _narrow_to(self, workspace: str) -> None:
        """Limit the local logs and the unreceived turns to be searched to the workspace with that name or path.

        The workspace may so far exist only in the repository. In that case no local log is searched.
        """
        matching_ids = {
            session_id
            for session_id, sync_base in self._with_unreceived_turns.items()
            if fold_text(sync_base.workspace) == fold_text(workspace)
        }
        try:
            self._folder = find_workspace(self._machine, workspace)
        except UserError as error:
            # A name that is unknown on this machine is still valid if the repository has a workspace of that name.
            if not matching_ids or error.code != Code.UNKNOWN_WORKSPACE:
                raise
            self._listings = []
        self._with_unreceived_turns = {
            session_id: sync_base
            for session_id, sync_base in self._with_unreceived_turns.items()
            if session_id in matching_ids or sync_base.folder == self._folder
        }

    def _search_local_logs(self, listings: list[LogListing]) -> Iterator[SessionHits | None]:
        """Search the logs in order, in worker processes if many have no index yet or there are very many."""
        indexed = sum(name.endswith(self._categories[-1]) for name in names_in(self._machine.folders.search_cache))
        if len(listings) - indexed >= MANY or len(listings) >= VERY_MANY:
            return in_workers(self._search_local_log, listings, [self.unread])
        return in_parallel(self._search_local_log, listings)

    def _search_local_log(self, listing: LogListing) -> SessionHits | None:
        """Return the hits in one local log, or None if the log is in another workspace or cannot be read.

        The reason why a log cannot be read is noted in `unread`. `_folder` is the workspace that the search is limited
        to.
        """
        try:
            indexes = [self._index_local_log(listing.file, category) for category in self._categories]
        except (MalformedError, OSError, UserError) as error:
            self.unread[listing.id] = _why_unread(error)
            return None
        # All indexes of one log have the same working directory and title, so the first index supplies both.
        if self._folder is not None and real_path(indexes[0].cwd) != self._folder:
            return None
        return SessionHits(listing.id, mask_secrets(indexes[0].title), self._find_hits(indexes, indexes[0].title))

    def _index_local_log(self, file: LogFile, category: str) -> SearchIndex:
        """Return the search index of a local log, updating the cached index if the log has changed."""
        refuse_unknown_format(file.format)
        cache_file = self._cache_file(file.path, category)
        index = cache.load(cache_file, SearchIndex) or SearchIndex()
        # An index's `version` is the file stamp that the log had when it was indexed.
        if index.version == file_stamp(file.path):
            return index
        index, may_have_deletions = _extend_index(file, category, index, deleted=())
        # A new row that replaces earlier rows may mean that the user has deleted a message.
        if may_have_deletions:
            log = self._machine.logs.read(file)
            if deleted := log.summary.deleted_rows():
                # Deleted text must not be found, so this index is rebuilt without the deleted rows. The log's indexes
                # that this search does not use may hold that text too, so they are deleted.
                index, _ = _extend_index(file, category, SearchIndex(), deleted)
                if is_title_deleted(log.summary, log.rows, index.title, deleted):
                    index = replace(index, title="")
                for other_category in _CATEGORIES.keys() - self._categories:
                    self._cache_file(file.path, other_category).unlink(missing_ok=True)
        cache.save(cache_file, index)
        return index

    def _search_repository(self) -> Iterator[SessionHits]:
        """Yield, for each session with turns that this machine has not received, the hits in those turns."""
        if not self._with_unreceived_turns:
            return
        with self._machine.repository() as repository:
            # Use the last fetched commit (`known_tip`), and connect to the remote only if there is none.
            snapshot = repository.at(repository.branch.known_tip() or repository.branch.fetch())
            for session_id, sync_base in self._with_unreceived_turns.items():
                try:
                    indexes = [self._index_stored_log(snapshot, session_id, category) for category in self._categories]
                except MalformedError as error:
                    self.unread[session_id] = _why_unread(error)
                    continue
                # The turns that both sides have are searched in the local log, so their hits are left out here.
                title = "" if sync_base.turns_here else sync_base.title
                hits = self._find_hits(indexes, title, after=_turns_in_common(sync_base))
                yield SessionHits(session_id, sync_base.title, hits, is_here=False)

    def _index_stored_log(self, snapshot: "Snapshot", session_id: str, category: str) -> SearchIndex:
        """Return the search index of a session's stored log, or an empty index if the repository has no such log.

        The index is cached, and is rebuilt when the session's files in the repository have changed.
        """
        paths = snapshot.repo_index.stored_paths(session_id)
        if not (paths and snapshot.logs.exists(paths.log_paths(session_id))):
            return SearchIndex()
        cache_file = self._cache_file(session_id, category)
        index = cache.load(cache_file, SearchIndex)
        # `version` is a hash of the session's record and files in the repository.
        if not index or index.version != snapshot.version_of(paths):
            stored = snapshot.logs.read(paths.log_paths(session_id))
            reader = Reader(_CATEGORIES[category], deleted=stored.summary.deleted_rows())
            items = reader.items(snapshot.logs.rows(stored, 0, None))
            index = SearchIndex(snapshot.version_of(paths), IndexedTexts().plus(items))
            cache.save(cache_file, index)
        return index

    def _find_hits(self, indexes: list[SearchIndex], title: str, *, after: int = 0) -> list[Hit]:
        """Return the hits in one session's turns after the number `after`: exact ones first, and then by turn.

        A title is usually made from the first prompt, so it counts only if no turn matches as well as it does.
        """
        found = self._query.hits_in(index.texts for index in indexes)
        hits = [hit for hit in found if hit.origin.time >= self._since and hit.origin.turn > after]
        newest = max((index.texts.origins[-1].time for index in indexes if index.texts.origins), default=0)
        if title and newest >= self._since:
            in_title = self._query.hit_in_title(title, newest)
            if in_title and not any(hit.is_exact >= in_title.is_exact for hit in hits):
                hits.append(in_title)
        return sorted(hits, key=lambda hit: (not hit.is_exact, hit.origin.turn, hit.origin.time))

    def _cache_file(self, source: str, category: str) -> Path:
        """Return the path of a cached index. `source` is the path of a local log, or the session id of a stored log."""
        return self._machine.folders.search_cache / f"{cache.fingerprint(source)}.{category}"


def _why_unread(error: MalformedError | OSError | UserError) -> Text:
    """Say why a session could not be searched, ending in a full stop."""
    if isinstance(error, OSError):
        return from_os_error(error).message
    return error.message if isinstance(error, UserError) else tr("{cause}.", cause=error)


def _turns_in_common(sync_base: SyncBase) -> int:
    """Return the number of the last turn that the local log shares with a stored log that is ahead or in conflict."""
    # In a conflict, each side knows after which turn the logs diverged.
    if sync_base.sides and not sync_base.sides[0].subagent:
        return sync_base.sides[0].after
    return sync_base.turns_here


def _extend_index(
    file: LogFile, category: str, index: SearchIndex, deleted: Container[int]
) -> tuple[SearchIndex, bool]:
    """Return the search index with the log's new rows added, and whether any row read replaces earlier rows.

    If reading cannot resume where `index` stopped, the whole log is indexed again. `category` says which rows to index:
    the conversation or the tool output. Rows whose seq is in `deleted` are left out.
    """
    with open_log(file) as source:
        cursor = Cursor(source, file, index.position)
        if not cursor.is_resumed:
            index = SearchIndex()
        reader = Reader(_CATEGORIES[category], turn=index.turn, deleted=deleted)
        # A subagent is not indexed, because its task and its answer are in its parent's log.
        rows = () if cursor.header.is_subagent else cursor.rows()
        texts = index.texts.plus(reader.items(rows))
        extended = SearchIndex(
            version=file_stamp_of(source.status),
            texts=texts,
            title=reader.title or index.title,
            cwd=cursor.cwd,
            turn=reader.turn,
            # Reading cannot resume between a tool call and its result, so the next update then starts again.
            position=None if reader.awaits_a_result else cursor.position,
        )
        return extended, reader.saw_replacement
