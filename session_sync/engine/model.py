"""What the planner is told, and what it answers. Plain values, with no way to reach a disk."""

from msgspec import Struct, field

from session_sync.engine.decisions import Decision
from session_sync.harness.history import Attachment, Cut, Finding, Summary
from session_sync.local.selection import Edit
from session_sync.local.state import Leaving, Link, SessionState, Tracked
from session_sync.repo.documents import Entry, Removal
from session_sync.repo.roster import Roster


class Verdict(Struct, frozen=True):
    state: SessionState
    code: str = ""
    detail: str = ""
    finding: str = ""


class Refused(Exception):
    """One session cannot go on; the others can."""

    def __init__(self, state: SessionState, code: str, detail: str) -> None:
        self.verdict = Verdict(state, code, detail)


class Pair(Struct):
    """One log, the session's own or a subagent's, on both sides."""

    id: str
    parent: str | None
    here: Summary | None = None
    there: Summary | None = None
    shared: int = 0
    """How many rows of history the two sides have in common."""
    is_converted: bool = False
    """The two are in different formats, and the newer one says all that the older one does."""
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


class Sighting(Struct):
    id: str
    logs: list[Pair] = field(default_factory=list)
    """Parents before their children. Empty if there is a `fault`."""
    fault: Verdict | None = None
    is_here: bool = False
    folder: str = ""
    locked: bool = False
    archived: bool = False
    allowed: frozenset[str] = frozenset()
    files_here: frozenset[Attachment] = frozenset()
    files_there: frozenset[str] = frozenset()
    copy_name: str = ""
    copies: tuple[str, ...] = ()
    lone_copies: dict[str, str] = field(default_factory=dict)
    """The version and host of each conflict copy that has turns which neither of the two logs has."""
    damaged_log: str = ""
    has_all_pushes: bool = False
    """With a `fault`: by the repository's records, nothing was pushed that the log here lacks."""
    version: str = ""
    watched: dict[str, str] = field(default_factory=dict)


class Workspaces(Struct, frozen=True):
    by_name: dict[str, list[str]]
    """The local folders that answer to each name."""
    titles: dict[str, str]
    """What each folder is called, where that is not simply its last component."""
    registered: dict[str, str]
    """The titles in the harness's registry, which are the ones that users rename."""
    absent: frozenset[str] = frozenset()


class World(Struct, frozen=True):
    roster: Roster
    sightings: list[Sighting]
    """The sessions that may have changed."""
    tracked: dict[str, Tracked]
    links: dict[str, Link]
    edits: dict[str, Edit]
    recalled: dict[str, Decision]
    """Decisions that this machine has seen and the repository lacks."""
    target: str
    allowed: dict[str, list[str]]
    workspaces: Workspaces
    home_format: int
    extra_event_types: frozenset[str]
    host: str
    now: str


class Send(Struct, frozen=True):
    log: str
    stop: Cut
    extend: bool
    copy: str = ""


class Receive(Struct, frozen=True):
    log: str
    folder: str
    keep: int
    """How many local rows stay in front of the new ones."""


class SendFiles(Struct, frozen=True):
    files: frozenset[Attachment]


class ReceiveFiles(Struct, frozen=True):
    files: frozenset[Attachment]


class Retitle(Struct, frozen=True):
    title: str


class SetArchived(Struct, frozen=True):
    archived: bool


class List(Struct, frozen=True):
    entry: Entry


class Unlist(Struct, frozen=True):
    removal: Removal
    key: str


class Unmark(Struct, frozen=True):
    pass


class Allow(Struct, frozen=True):
    fingerprints: frozenset[str]


class DropCopy(Struct, frozen=True):
    session: str
    copy: str
    version: str


Action = Send | Receive | SendFiles | ReceiveFiles | Retitle | SetArchived | List | Unlist | Unmark | Allow | DropCopy
CHANGES_THIS_MACHINE = (Receive, ReceiveFiles, Retitle, SetArchived)


class SessionPlan(Struct):
    sighting: Sighting
    tracked: Tracked | None
    """The session as it stands before the actions. None once it is no concern of ours."""
    actions: list[Action] = field(default_factory=list)
    key: str = ""
    title: str | None = None
    """The title that an import should leave it with; None if that takes reading the artifact."""
    edit_is_done: bool = False
    was_dropped: bool = False
    is_repair: bool = False
    """It puts back what the repository once had."""

    @property
    def id(self) -> str:
        return self.sighting.id

    @property
    def leaves_as(self) -> Leaving:
        notes = [action.removal for action in self.actions if isinstance(action, Unlist)]
        return "" if not notes else "archived" if notes[0].archived else "removed"

    @property
    def discloses(self) -> bool:
        return any(isinstance(action, Send | SendFiles | List) for action in self.actions)


class Plan(Struct, frozen=True):
    sessions: list[SessionPlan]
    links: dict[str, Link]
    renames: dict[str, str]
    """Workspace keys, and the new name of each."""

    @property
    def actions(self) -> list[Action]:
        return [action for session in self.sessions for action in session.actions]
