"""`state.json`: what was last agreed with the repository, and last seen here."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.model.records import MachineRecord
from session_sync.model.sync_state import ConflictSide, MachineDifferences, PendingRemoval, SyncState
from session_sync.system.files import changed_among


class SyncBase(Struct, omit_defaults=True, gc=False):
    """How one session stood at the last sync. Losing it costs only time."""

    state: SyncState
    code: Code = Code.NONE
    """Why the session is in that state, where there can be several reasons."""
    detail: str = ""
    title: str = ""
    workspace: str = ""
    key: str = ""
    """Set once the repository lists the session."""
    folder: str = ""
    created_at: int | None = None
    turns_here: int = 0
    turns_there: int = 0
    copies: tuple[str, ...] = ()
    """The hosts whose conflict copies the repository holds."""
    leaving: PendingRemoval = PendingRemoval.NO
    """Set while a removal waits until this machine has all that the repository has of it."""
    finding: str = ""
    """The fingerprint of the one finding that `detail` describes."""
    missing_files: int = 0
    sides: tuple[ConflictSide, ...] = ()
    """Of a conflict: this machine's, then the repository's."""
    arrived: MachineDifferences | None = None
    trailing: int = 0
    """The digest of the artifact's trailing rows when they were last imported."""
    version: str = ""
    """Sums up the repository's files of the session."""
    watched: dict[str, str] = {}
    """Local files and their stamps. While these and `version` hold, nothing has to be read."""

    @property
    def arrival(self) -> MachineDifferences | None:
        return self.arrived if self.arrived and self.arrived.turns == self.turns_here else None

    def is_untouched(self) -> bool:
        return not changed_among(self.watched)


class FolderLink(Struct, frozen=True):
    """Ties a local folder to a workspace key for good, whatever either is called later."""

    key: str
    title_seen: str = ""


class RegistrySeen(Struct, frozen=True):
    updates: dict[str, str]
    modified: int
    is_missing: bool = False
    archived: frozenset[str] = frozenset()


class PushRefusal(Struct, frozen=True):
    """The server takes other pushes, and not this session's."""

    cause: str
    since: float
    until: float
    """When it is tried again."""


class State(Struct):
    version: Literal[1, 2] = 2
    remote: str = ""
    repository: str = ""
    """The id of the repository that the sessions, links and machines below are about."""
    machines: dict[str, MachineRecord] = {}
    home: str = ""
    had_home: bool = False
    sessions_root: str = ""
    root_inode: int = 0
    """Set once that folder has had a session."""
    home_settings: tuple[str, str] | None = None
    """The two settings that name those folders, as they were saved then."""
    registry: RegistrySeen | None = None
    sessions: dict[str, SyncBase] = {}
    links: dict[str, FolderLink] = {}
    shown_folders: set[str] = set()
    """Added folders that have been workspaces in the harness. One that the user deletes there stays deleted."""
    unrecorded: dict[str, int] = {}
    """Events that were pulled, where the repository has no record of it yet."""
    pulled_at: dict[str, str] = {}
    """When that was."""
    last_write: tuple[str, int] | None = None
    """The newest that was seen in an encrypted repository, which every later seal has to include."""
    refusals: dict[str, PushRefusal] = {}
    last_cleanup: datetime | None = None
    to_lower: set[str] = set()
    """The sessions that release 0.1 may have imported with another machine's permissions."""

    def __post_init__(self) -> None:
        if self.version == 1:
            self.version, self.to_lower = 2, set(self.sessions)


def state_file(folders: Folders) -> SavedFile[State]:
    remedy = "Delete the file; the next sync rebuilds it, and no session is affected."
    return SavedFile(folders.state_file, State, Code.STATE_UNREADABLE, remedy, newest_version=2)
