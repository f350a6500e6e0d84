"""One session's share of the next commit. It is kept apart, so a session that fails halfway leaves no trace."""

from session_sync.git.tree import Changes
from session_sync.harness.format.history import Attachment
from session_sync.harness.logs.log import Log
from session_sync.model.records import Record
from session_sync.repo.documents import (
    AllowedFindings,
    CheckoutInfo,
    CopyNote,
    HeldTurns,
    Transfer,
    encode,
    with_transfer,
)
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.layout import SessionPaths
from session_sync.repo.log_writer import write_log
from session_sync.repo.snapshot import Snapshot


class Draft:
    def __init__(self, snapshot: Snapshot, place: SessionPaths) -> None:
        self._logs, self._store, self._place = snapshot.logs, snapshot.logs.store, place
        self.id = place.id
        self.files: Changes = {}
        self.record: Record | None = None
        self.workspace_name = ""
        self.origin: str | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.record) and self.origin is None

    def apply_to(self, repo_index: RepositoryIndex) -> None:
        if self.record:
            repo_index.records[self.id] = self.record
        if self.workspace_name:
            repo_index.names.setdefault(self._place.key, self.workspace_name)
        if self.origin is not None:
            repo_index.origins[self._place.key] = self.origin

    def add_turns(self, log: Log, stop: int, *, extend: bool, copy: str) -> None:
        slot = self._place.of_copy(copy).slot(log.summary.header.id)
        self.files |= write_log(self._logs, slot, self._place.key, log, stop, extend=extend)

    def add_attachment(self, attachment: Attachment, data: bytes) -> None:
        self._stage(f"{self._place.attachments}/{attachment.sha256}", data)

    def add_transfer(self, transfer: Transfer) -> None:
        self._stage(self._place.transfers, with_transfer(self._store, self._place.transfers, transfer))

    def begin_copy(self, copy: str, host: str) -> None:
        self._stage(self._place.of_copy(copy).note, encode(CopyNote(1, host)))

    def drop_copy(self, copy: SessionPaths) -> None:
        self.files |= {copy.slot(copy.id).artifact: None, copy.folder: None}

    def allow(self, fingerprints: frozenset[str]) -> None:
        self._stage(self._place.allowed, encode(AllowedFindings(1, sorted(fingerprints))))

    def note_withheld(self, note: HeldTurns) -> None:
        self._stage(self._place.withheld, encode(note))

    def note_checkout_info(self, checkout_info: CheckoutInfo) -> None:
        self._stage(self._place.checkout_info, encode(checkout_info))

    def _stage(self, path: str, data: bytes) -> None:
        self.files[path] = self._store.stage(path, data)
