"""What the planner is told, and what it answers. Plain values, with no way to reach a disk."""

from msgspec import Struct, field

from session_sync.engine.plan.actions import Inbound, NoteOrigin, Outbound, Publish, Send, SendFiles
from session_sync.engine.report import SyncEvent
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import described_bug
from session_sync.harness.format.capabilities import Capabilities
from session_sync.harness.format.history import Attachment, Finding, Summary
from session_sync.local.selection import Selection, UserDecisions
from session_sync.local.state import FolderLink, SyncBase
from session_sync.machine.workspaces import Workspaces
from session_sync.model.records import Title
from session_sync.model.sync_state import ConflictSide, SyncState
from session_sync.repo.documents import HeldTurns
from session_sync.repo.index import RepositoryIndex


class SessionStatus(Struct, frozen=True):
    state: SyncState
    code: Code = Code.NONE
    detail: str = ""
    finding: str = ""


class SessionSkippedError(Exception):
    """One session cannot go on; the others can."""

    def __init__(self, state: SyncState, code: Code, detail: str) -> None:
        self.status = SessionStatus(state, code, detail)


class LogPair(Struct):
    """One log, the session's own or a subagent's, on both sides."""

    id: str
    parent: str | None
    here: Summary | None = None
    stamp: str = ""
    """Of the local file, when it was read."""
    there: Summary | None = None
    shared: int = 0
    """How many rows of history the two sides have in common."""
    is_converted: bool = False
    """The two are in different formats, and the newer one says all that the older one does."""
    is_rewritten: bool = False
    """The rows differ, and yet the turns are the same ones, as after a repair in place."""
    is_only_marked: bool = False
    """All that was rewritten is that the repository's log marks some events as ignorable."""
    unread: bool = False
    """It is only in the repository, and will be checked as it is imported."""
    copy: Summary | None = None
    """As this machine's conflict copy has it."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def has_parted(self) -> bool:
        """Whether the repository has turns that cannot simply follow this machine's."""
        if not (self.here and self.there) or self.here.header.version != self.there.header.version:
            return False
        went_on_here = self.here.end.events > self.shared or self.here.tail.open_turn
        return went_on_here and self.there.end.events > self.shared


class SessionObservation(Struct):
    id: str
    logs: list[LogPair] = field(default_factory=list)
    """Parents before their children. Empty if there is a `fault`."""
    fault: SessionStatus | None = None
    folder: str = ""
    locked: bool = False
    allowed: frozenset[str] = frozenset()
    files_here: frozenset[Attachment] = frozenset()
    files_there: frozenset[str] = frozenset()
    copy_name: str = ""
    copies: tuple[str, ...] = ()
    lone_copies: dict[str, str] = field(default_factory=dict)
    """The version and host of each conflict copy that has turns which neither of the two logs has."""
    sides: tuple[ConflictSide, ...] = ()
    withheld: HeldTurns | None = None
    is_withheld_here: bool = False
    damaged_log: str = ""
    has_all_pushes: bool = False
    """With a `fault`: by the repository's records, nothing was pushed that the log here lacks."""
    version: str = ""
    watched: dict[str, str] = field(default_factory=dict)

    @property
    def logs_here(self) -> list[str]:
        """Children first."""
        return [pair.id for pair in reversed(self.logs) if pair.here]


class PlannerInput(Struct, frozen=True):
    repo_index: RepositoryIndex
    observations: list[SessionObservation]
    """The sessions that may have changed."""
    sync_base: dict[str, SyncBase]
    links: dict[str, FolderLink]
    selection: Selection
    workspaces: Workspaces
    capabilities: Capabilities
    host: str
    is_encrypted: bool = False


class SessionPlan(Struct):
    observation: SessionObservation
    sync_base: SyncBase | None
    """The session as it stands before the actions. None once it is no concern of ours."""
    inbound: list[Inbound] = field(default_factory=list)
    outbound: list[Outbound] = field(default_factory=list)
    key: str = ""
    title: Title = Title()
    """The newest title that is known without reading the artifact."""
    answers: UserDecisions = UserDecisions()
    """Those of the user's answers that are still needed."""
    notice: SyncEvent | None = None
    """Set if it was removed or archived on another machine's word."""
    is_repair: bool = False
    """It puts back what the repository once had."""

    @property
    def id(self) -> str:
        return self.observation.id

    @property
    def waits_for_the_lock(self) -> bool:
        sync_base = self.sync_base
        return bool(
            self.observation.locked
            and sync_base
            and (sync_base.state == SyncState.BLOCKED or sync_base.code == Code.IN_USE)
        )

    @property
    def has_actions(self) -> bool:
        return bool(self.inbound or self.outbound)

    @property
    def discloses(self) -> bool:
        records = [action.record for action in self.outbound if isinstance(action, Publish)]
        has_content = any(isinstance(action, Send | SendFiles | NoteOrigin) for action in self.outbound)
        return has_content or any(record.state.is_stored for record in records)

    @property
    def is_leaving(self) -> bool:
        return any(isinstance(action, Publish) and not action.record.state.is_stored for action in self.outbound)


class Plan(Struct, frozen=True):
    sessions: list[SessionPlan]
    links: dict[str, FolderLink]
    renames: dict[str, str]
    """Workspace keys, and the new name of each."""


def status_for_bug(error: Exception) -> SessionStatus:
    return SessionStatus(SyncState.HELD, Code.BUG, f"it failed on {described_bug(error)}")
