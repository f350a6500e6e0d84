"""Defines the options of a run and its report. Idle runs build these too, so nothing heavy is imported here."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum, auto

from msgspec import Struct, field

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, ExitCode
from session_sync.i18n.messages import Text
from session_sync.model.checkout import Brought, CheckoutDifference
from session_sync.model.sync_state import ConflictSide, PendingRemoval, SyncState
from session_sync.model.work import RunningElsewhere, Split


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
    SPLIT = auto()


class SyncEvent(Struct, frozen=True, omit_defaults=True):
    """A sync event is one thing that a run did to a session, or noticed about it."""

    kind: EventKind
    id: str
    title: str = ""
    label: str = ""
    turns: int | None = None
    """The number of turns moved. For a session that left the selection, it counts the turns that were never sent."""
    total: int | None = None
    files: int = 0
    host: str = ""
    path: str = ""
    running: bool = False
    sides: tuple[ConflictSide, ...] = ()
    holders: tuple[str, ...] = ()
    """For a session that left the repository, the host names of the machines that have it."""
    behind: tuple[str, ...] = ()
    """The host names among `holders` that never got the session's last turns."""
    differences: tuple[Text, ...] = ()
    """The ways in which the project here differs from the one on the sending machine."""
    again: bool = False
    """Whether this restores something that the repository once had and then lost."""
    unasked: bool = False
    """Whether the session left the selection with no sign that anybody removed it."""
    split: Split | None = None
    new_label: str = ""
    """For a split, the short id of the new session."""

    @property
    def must_be_reported(self) -> bool:
        """Return whether the user has to hear of the event even if the run is quiet, or if nobody reads its output."""
        return self.is_warning or self.again or self.kind == EventKind.SPLIT

    @property
    def is_warning(self) -> bool:
        """Return whether the event may mean a loss for the user, so that even a quiet run must report it.

        That is so if rows were displaced, if a session left the repository before every machine had all its turns, or
        if a session left the selection although nobody removed it (`unasked`).
        """
        # `behind` names the machines that never got the last turns of a removed session. `again` says that the removal
        # is only being repeated, because the repository lost it.
        has_machines_behind = self.behind and not self.again
        has_unsent_turns = self.kind in (EventKind.DROPPED, EventKind.ARCHIVED) and self.turns
        return bool(self.kind == EventKind.DISPLACED or has_machines_behind or has_unsent_turns or self.unasked)


class SessionView(Struct, frozen=True):
    """A session view is one session's sync state, as reports, `status` and the companion show it."""

    id: str
    label: str
    title: str
    workspace: str
    state: SyncState
    code: Code
    detail: Text
    """Depending on `code`, a fact such as a host name or a folder, or else a clause that gives the cause."""
    turns_here: int
    turns_there: int
    copies: tuple[str, ...]
    missing_files: int
    leaving: PendingRemoval
    sides: tuple[ConflictSide, ...]
    project: str
    """The key of the session's workspace."""
    differences: list[Text]
    problem: str
    """The name of the obstacle that the user should hear of, or empty if there is none."""
    remedies: tuple[str, ...]
    running: RunningElsewhere | None = None
    """The work that another machine has announced in the session."""
    taken_over_by: str = ""
    """The host name of the machine that has gone on with the session, without the work that is under way here."""
    folder: str = ""
    checkouts: tuple[CheckoutDifference, ...] = ()
    """What the session's checkout lacks of other machines' checkouts. `differences` has this in words."""
    brought: Brought | None = None
    """Set from when `continue` has brought files until the second turn after that."""
    finding: str = ""
    """The fingerprint of the suspected secret that holds the session back."""
    is_change_unsent: bool = False
    """Whether a decision about the session, such as adding it, is recorded here and not yet in the repository."""

    @property
    def needs_user(self) -> bool:
        """Return whether the user has to act, because of the state or because a removal is waiting (`leaving`)."""
        return self.state.needs_user or bool(self.leaving)

    @property
    def unsent_turns(self) -> int:
        """Return how many turns this machine still has to send. That is 0 if the session is being removed."""
        return 0 if self.leaving else max(self.turns_here - self.turns_there, 0)


class SyncReport(Struct):
    """A sync report says what a run did, and which sessions are still not in sync."""

    selected: int = 0
    events: list[SyncEvent] = field(default_factory=list)
    unsettled: list[SessionView] = field(default_factory=list)
    """Every selected session that is not simply in sync."""
    warnings: list[Diagnostic] = field(default_factory=list)
    error: Diagnostic | None = None
    cleaned_up: bool = False
    disabled: bool = False
    is_news: bool = True
    """Whether there is anything new to say. It is False if every lasting problem has been reported before."""
    has_unsent_announcement: bool = False
    """Whether this machine has yet to tell the others that work here has begun, has ended, or has taken over."""
    newly_unsettled: list[str] = field(default_factory=list)
    """The ids of the sessions whose problem has not been reported before."""

    @property
    def exit_code(self) -> ExitCode:
        """Return the command's exit code: failed, needs the user for a session that is not in sync, or done."""
        if self.error:
            return ExitCode.FAILED
        return ExitCode.NEEDS_USER if any(view.needs_user for view in self.unsettled) else ExitCode.DONE


class SyncOptions(Struct, frozen=True):
    """The sync options say how one sync should run, as its command or hook asks."""

    dry_run: bool = False
    pull_only: bool = False
    only: tuple[str, ...] = ()
    """Titles or ids of sessions. If any are given, no other session is transferred or mentioned."""
    is_unread: bool = False
    """Whether nobody will see the report. If so, warnings that are given only once are kept for the next run."""
    queues: bool = False
    """Whether to wait for a run that is in progress, unless another run is waiting already."""
    is_hook: bool = False
    """Whether the companion has started the sync, because of a turn or a prompt."""
    around_split: Callable[[str, str], AbstractContextManager[None]] = lambda *_: nullcontext()
    """Returns the context in which a session is split, so that its shares can follow.

    The arguments are the session's id, and the id under which the other machine's side goes on, if it does.
    """

    @property
    def may_push(self) -> bool:
        return not (self.pull_only or self.dry_run)

    @property
    def checks_all_checkouts(self) -> bool:
        """Tell whether git is asked about every watched checkout, and not only about those of transferred sessions."""
        return not (self.is_hook or self.only)
