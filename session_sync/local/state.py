"""Defines `state.json`, which holds what this machine last agreed with the repository and last saw locally."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.local.saved import SavedFile
from session_sync.model.checkout import Brought, CheckoutDifference, CheckoutState
from session_sync.model.records import MachineRecord
from session_sync.model.sync_state import ConflictSide, MachineDifferences, PendingRemoval, SyncState
from session_sync.model.work import RunningElsewhere, Split, TakenOver
from session_sync.system.files import changed_paths


class SyncBase(Struct, omit_defaults=True, gc=False):
    """The state of one session at the last sync. Losing this data costs only time."""

    state: SyncState
    code: Code = Code.NONE
    """Why the session is in that state, where there can be several reasons."""
    detail: Text = ""
    title: str = ""
    workspace: str = ""
    key: str = ""
    """The key of the session's workspace. It is set once the repository lists the session."""
    folder: str = ""
    created_at: int | None = None
    turns_here: int = 0
    turns_there: int = 0
    copies: tuple[str, ...] = ()
    """The host names of the machines whose conflict copies the repository holds."""
    leaving: PendingRemoval = PendingRemoval.NO
    """The removal, if any, that waits until this machine has all that the repository has of the session."""
    finding: str = ""
    """The fingerprint of the one finding that `detail` describes."""
    missing_files: int = 0
    sides: tuple[ConflictSide, ...] = ()
    """The sides of a conflict, of which this machine has the first. It is empty without a conflict."""
    running: RunningElsewhere | None = None
    is_at_work: bool = False
    """Whether a turn, a subagent or a job of the session was under way on this machine."""
    taken_over: TakenOver | None = None
    """Set from when another machine has taken the session over until this machine's work has been split off."""
    split: Split | None = None
    """The last time that a side of this session became a session of its own."""
    arrived: MachineDifferences | None = None
    checkouts: tuple[CheckoutDifference, ...] = ()
    """What the session's checkout lacked of other machines' checkouts, when they were last compared."""
    brought: Brought | None = None
    trailing: int = 0
    """The digest of the artifact's trailing rows when they were last imported."""
    version: str = ""
    """A digest of the session's files in the repository."""
    watched: dict[str, str] = {}
    """The session's local files and their file stamps. While these and `version` are unchanged, nothing is read."""

    @property
    def arrival(self) -> MachineDifferences | None:
        """Return how this machine differed from the sending machine when it last received turns of the session.

        The differences matter only until the user continues the session here. So the result is None if the local log's
        number of turns has changed since, or if no differences were noted.
        """
        # `arrived` holds the differences, with the log's number of turns at that time. `turns_here` is the number now.
        return self.arrived if self.arrived and self.arrived.turns == self.turns_here else None

    def is_untouched(self) -> bool:
        """Return whether none of the session's local files has changed since the last sync."""
        stamps_by_path = self.watched
        return not changed_paths(stamps_by_path)


class FolderLink(Struct, frozen=True):
    """A permanent link from a local folder to a workspace key, whatever either is called later."""

    key: str
    title_seen: str = ""


class RegistrySnapshot(Struct, frozen=True):
    """The harness's workspace list as it was last read, kept to notice when that list is replaced or restored."""

    updates: dict[str, str]
    modified: int
    is_missing: bool = False
    archived: frozenset[str] = frozenset()


class PushRefusal(Struct, frozen=True):
    """A note that the git server refuses this session's pushes, although it takes others."""

    cause: Text
    since: float
    until: float
    """When the push is tried again."""


class KnownCheckouts(Struct):
    """This is what the last sync knew about the checkouts of this machine and of the others."""

    states: dict[str, CheckoutState] = {}
    versions: dict[str, str] = {}
    """For each of the `states`, the version of its file in the repository."""
    vanished: dict[str, CheckoutState] = {}
    """The states that have left the repository since this machine last sent its own."""
    described: dict[str, str] = {}
    """Maps the root of each checkout whose changes the others should hear of to its stamp when it was last sent."""
    compared: dict[str, str] = {}
    """Maps the root of each checkout that differs from another machine's to its stamp when it was last compared."""
    carried: set[str] = set()
    """The projects that were carried when the states were last sent."""

    @property
    def stamps(self) -> list[tuple[str, str]]:
        """Return each watched checkout's root and stamp. If a stamp is out of date, a sync has work to do."""
        return sorted({*self.described.items(), *self.compared.items()})


class State(Struct):
    """The content of `state.json`."""

    version: Literal[1, 2] = 2
    remote: str = ""
    repository: str = ""
    """The id of the repository that the sessions, links and machines below are about."""
    machines: dict[str, MachineRecord] = {}
    home: str = ""
    had_home: bool = False
    sessions_root: str = ""
    root_inode: int = 0
    """The inode of `sessions_root`. It is 0 until that folder has had a session."""
    home_settings: tuple[str, str] | None = None
    """The settings `harness_home` and `sessions_root`, as they were saved when the folders above were recorded."""
    registry: RegistrySnapshot | None = None
    sessions: dict[str, SyncBase] = {}
    links: dict[str, FolderLink] = {}
    shown_folders: set[str] = set()
    """Added folders that have been workspaces in the harness. One that the user deletes there stays deleted."""
    unrecorded: dict[str, int] = {}
    """The number of events pulled for each session whose pull is not yet written down in the repository."""
    pulled_at: dict[str, str] = {}
    """When each session in `unrecorded` was pulled."""
    last_write: tuple[str, int] | None = None
    """The newest write that was seen in an encrypted repository. Every later seal has to include it."""
    refusals: dict[str, PushRefusal] = {}
    last_cleanup: datetime | None = None
    checkouts: KnownCheckouts = field(default_factory=KnownCheckouts)
    to_lower: set[str] = set()
    """The sessions that release 0.1 may have imported with another machine's permissions."""

    def __post_init__(self) -> None:
        """Upgrade a state that release 0.1 saved, which has version 1.

        That release may have received sessions with another machine's permissions. All sessions are therefore listed in
        `to_lower`, so that a later sync limits their permissions.
        """
        if self.version == 1:
            self.version = 2
            self.to_lower = set(self.sessions)


def state_file(folders: Folders) -> SavedFile[State]:
    """Return the file that holds this machine's `State`, for loading or saving.

    `remedy` is the advice shown if the file cannot be read. A file with a format version above `newest_version` is
    refused, with the advice to upgrade session-sync.
    """
    remedy = tr("Delete the file; the next sync rebuilds it, and no session is affected.")
    return SavedFile(folders.state_file, State, Code.STATE_UNREADABLE, remedy, newest_version=2)
