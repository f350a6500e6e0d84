"""Collects one session's changes for the next commit.

They are kept apart, so a session that fails halfway leaves no trace.
"""

from session_sync.git.tree import Changes
from session_sync.harness.format.history import Attachment
from session_sync.harness.logs.log import Log
from session_sync.model.records import Record
from session_sync.model.work import Split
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
from session_sync.repo.layout import SessionPaths, folder_name
from session_sync.repo.log_writer import write_log
from session_sync.repo.snapshot import Snapshot


class Draft:
    """A draft holds one session's staged files and index changes, until `Repository.commit` applies them."""

    def __init__(self, snapshot: Snapshot, paths: SessionPaths) -> None:
        """Start an empty draft for the session at `paths`, on top of `snapshot`."""
        self._logs = snapshot.logs
        self._store = snapshot.logs.store
        self._paths = paths
        self.id = paths.id
        self.files: Changes = {}
        self.record: Record | None = None
        self.workspace_name = ""
        self.origin: str | None = None
        """The git remote of the session's project, or None to leave the index's value as it is."""
        self.aliases: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, object]:
        """Leave the store behind when a worker hands the draft over. Nothing is staged after that."""
        return {name: value for name, value in vars(self).items() if name not in ("_logs", "_store")}

    @property
    def is_empty(self) -> bool:
        """Return whether the draft changes no file, no record and no project's git remote (`origin`)."""
        return not (self.files or self.record) and self.origin is None

    def apply_to(self, repo_index: RepositoryIndex) -> None:
        """Put the draft's record, workspace name and origin into the repository index.

        A workspace that has a name already keeps it. An origin of None leaves the index's origin as it is.
        """
        if self.record:
            repo_index.records[self.id] = self.record
        if self.workspace_name:
            repo_index.names.setdefault(self._paths.key, self.workspace_name)
        if self.origin is not None:
            repo_index.origins[self._paths.key] = self.origin
        if self.aliases:
            repo_index.aliases[self._paths.key] = self.aliases

    def add_turns(self, log: Log, stop: int, *, extend: bool, copy: str) -> None:
        """Stage the log's first `stop` rows, in the conflict copy `copy` or, if that is empty, in the session itself.

        With `extend` they continue the stored log. Otherwise they replace it.
        """
        log_paths = self._paths.of_copy(copy).log_paths(log.summary.header.id)
        self.files |= write_log(self._logs, log_paths, self._paths.key, log, stop, extend=extend)

    def add_attachment(self, attachment: Attachment, data: bytes) -> None:
        """Stage an attachment's content, in a file that is named after its SHA-256."""
        self._stage(f"{self._paths.attachments}/{attachment.sha256}", data)

    def add_transfer(self, transfer: Transfer) -> None:
        """Stage a note that a machine has sent or received this session, adding to the session's earlier notes."""
        self._stage(self._paths.transfers, with_transfer(self._store, self._paths.transfers, transfer))

    def begin_copy(self, copy: str, host: str) -> None:
        """Stage the file that says which machine a new conflict copy comes from."""
        self._stage(self._paths.of_copy(copy).note, encode(CopyNote(1, host)))

    def drop_copy(self, copy: SessionPaths) -> None:
        """Stage the deletion of all files of a conflict copy.

        The copy's artifact lies outside its folder, so both are named. None in place of a file id deletes a path.
        """
        self.files |= {copy.log_paths(copy.id).artifact: None, copy.folder: None}

    def note_split(self, original: SessionPaths, split: Split) -> None:
        """Stage the note that a side of the session at `original` has become this draft's session."""
        self._stage(f"{original.splits}/{folder_name(split.new)}.json", encode(split))

    def allow(self, fingerprints: frozenset[str]) -> None:
        """Stage the full list of the findings that the user allows to be sent."""
        self._stage(self._paths.allowed, encode(AllowedFindings(1, sorted(fingerprints))))

    def note_held_turns(self, note: HeldTurns) -> None:
        """Stage the note that this machine has turns which it may not send."""
        self._stage(self._paths.withheld, encode(note))

    def note_checkout_info(self, checkout_info: CheckoutInfo) -> None:
        """Stage the description of this machine's checkout of the project, for receivers to compare with theirs."""
        self._stage(self._paths.checkout_info, encode(checkout_info))

    def _stage(self, path: str, data: bytes) -> None:
        self.files[path] = self._store.stage(path, data)
