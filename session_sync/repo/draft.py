"""One session's share of the next commit. It is kept apart, so a session that fails halfway leaves no trace."""

from collections.abc import Callable

from session_sync.git.tree import Changes
from session_sync.harness.format.history import Attachment
from session_sync.harness.logs.log import Log
from session_sync.repo.documents import (
    Allowed,
    CopyNote,
    Entry,
    Record,
    Removal,
    Surroundings,
    Withheld,
    encode,
    with_record,
)
from session_sync.repo.export import export
from session_sync.repo.layout import Place
from session_sync.repo.roster import Roster
from session_sync.repo.snapshot import Snapshot


class Draft:
    def __init__(self, snapshot: Snapshot, place: Place) -> None:
        self._logs, self._store, self._place = snapshot.logs, snapshot.logs.store, place
        self.id = place.id
        self.is_first = place.id not in snapshot.roster.stored_under
        self.files: Changes = {}
        self.roster_edits: list[Callable[[Roster], object]] = []

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.roster_edits)

    def add_turns(self, log: Log, stop: int, *, extend: bool, copy: str) -> None:
        slot = self._place.of_copy(copy).slot(log.summary.header.id)
        self.files |= export(self._logs, slot, self._place.key, log, stop, extend=extend)

    def add_attachment(self, attachment: Attachment, data: bytes) -> None:
        self._stage(f"{self._place.attachments}/{attachment.sha256}", data)

    def add_record(self, record: Record) -> None:
        self._stage(self._place.records, with_record(self._store, self._place.records, record))

    def begin_copy(self, copy: str, host: str) -> None:
        self._stage(self._place.of_copy(copy).note, encode(CopyNote(1, host)))

    def drop_copy(self, copy: Place) -> None:
        self.files |= {copy.slot(copy.id).artifact: None, copy.folder: None}

    def allow(self, fingerprints: frozenset[str]) -> None:
        self._stage(self._place.allowed, encode(Allowed(1, sorted(fingerprints))))

    def note_withheld(self, note: Withheld) -> None:
        self._stage(self._place.withheld, encode(note))

    def note_surroundings(self, surroundings: Surroundings) -> None:
        self._stage(self._place.surroundings, encode(surroundings))

    def note_origin(self, origin: str) -> None:
        self.roster_edits.append(lambda roster: roster.origins.update({self._place.key: origin}))

    def name_workspace(self, key: str, name: str) -> None:
        self.roster_edits.append(lambda roster: roster.names.setdefault(key, name))

    def enlist(self, entry: Entry) -> None:
        encode(entry)
        self.name_workspace(self._place.key or entry.key, entry.workspace_name)
        self.unmark()
        self.roster_edits.append(lambda roster: roster.enter(entry))

    def unlist(self, removal: Removal, key: str) -> None:
        self.roster_edits.append(lambda roster: roster.remove(removal, key))

    def unmark(self) -> None:
        self.roster_edits.append(lambda roster: roster.archived.pop(self._place.id, None))

    def _stage(self, path: str, data: bytes) -> None:
        self.files[path] = self._store.stage(path, data)
