"""What a run is asked, and what it has to tell. Idle runs build these too, so nothing heavy is imported here."""

from enum import StrEnum, auto

from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, ExitCode
from session_sync.model.sync_state import ConflictSide, PendingRemoval, SyncState


class EventKind(StrEnum):
    SENT = auto()
    RECEIVED = auto()
    CONFLICT = auto()
    REMOVED = auto()
    DROPPED = auto()
    ARCHIVED = auto()
    UNARCHIVED = auto()
    RENAMED = auto()
    DISPLACED = auto()


class SyncEvent(Struct, frozen=True, omit_defaults=True):
    kind: EventKind
    id: str
    title: str = ""
    label: str = ""
    turns: int | None = None
    """Turns moved; for a session that left the selection, the turns that were never sent."""
    total: int | None = None
    files: int = 0
    host: str = ""
    path: str = ""
    running: bool = False
    sides: tuple[ConflictSide, ...] = ()
    holders: tuple[str, ...] = ()
    """Of a session that left the repository: the machines that have it."""
    behind: tuple[str, ...] = ()
    """Those of them that never got its last turns."""
    differences: tuple[str, ...] = ()
    """How the project differs from the sending machine's."""
    again: bool = False
    """The repository had this before, and had lost it."""
    unasked: bool = False
    """It left the selection, and there is no sign that anybody removed it."""

    @property
    def is_warning(self) -> bool:
        """Whether something was left behind, which even a quiet run must say."""
        is_missed = self.behind and not self.again
        has_unsent_turns = self.kind in (EventKind.DROPPED, EventKind.ARCHIVED) and self.turns
        return bool(self.kind == EventKind.DISPLACED or is_missed or has_unsent_turns or self.unasked)


class SessionView(Struct, frozen=True):
    id: str
    label: str
    title: str
    workspace: str
    state: SyncState
    code: Code
    detail: str
    turns_here: int
    turns_there: int
    copies: tuple[str, ...]
    missing_files: int
    leaving: PendingRemoval
    sides: tuple[ConflictSide, ...]
    project: str
    """The key of its workspace."""
    differences: list[str]
    problem: str
    """The name of what is in the way, if it is something that the user should hear of."""
    remedies: tuple[str, ...]

    @property
    def needs_user(self) -> bool:
        return self.state.needs_user or bool(self.leaving)

    @property
    def unsent_turns(self) -> int:
        return 0 if self.leaving else max(self.turns_here - self.turns_there, 0)


class SyncReport(Struct):
    selected: int = 0
    events: list[SyncEvent] = field(default_factory=list)
    unsettled: list[SessionView] = field(default_factory=list)
    """Every selected session that is not simply in sync."""
    warnings: list[Diagnostic] = field(default_factory=list)
    error: Diagnostic | None = None
    cleaned_up: bool = False
    disabled: bool = False
    is_news: bool = True
    """False when each standing problem has been reported before."""
    newly_unsettled: list[str] = field(default_factory=list)
    """The sessions whose problem has not."""

    @property
    def exit_code(self) -> ExitCode:
        if self.error:
            return ExitCode.FAILED
        return ExitCode.NEEDS_USER if any(view.needs_user for view in self.unsettled) else ExitCode.DONE


class SyncOptions(Struct, frozen=True):
    dry_run: bool = False
    pull_only: bool = False
    only: tuple[str, ...] = ()
    """If given, no other session is moved or mentioned."""
    is_unread: bool = False
    """Nobody gets to see the report, so what is said only once is kept for the next run."""
    queues: bool = False
    """It waits for a run that is at work, unless another is waiting already."""

    @property
    def may_push(self) -> bool:
        return not (self.pull_only or self.dry_run)
