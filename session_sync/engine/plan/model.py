"""Defines the planner's input and output. They are plain values, with no way to reach a disk."""

from msgspec import Struct, field

from session_sync.engine.plan.actions import Inbound, NoteOrigin, Outbound, Publish, Send, SendFiles
from session_sync.engine.report import SyncEvent
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import describe_bug
from session_sync.harness.format.capabilities import Capabilities
from session_sync.harness.format.history import Attachment, Finding, References, Summary
from session_sync.i18n.messages import Text, tr
from session_sync.local.selection import Selection, UserDecisions
from session_sync.local.state import FolderLink, SyncBase
from session_sync.machine.workspaces import Workspaces
from session_sync.model.records import MachineWork, Title
from session_sync.model.sync_state import ConflictSide, KeptSide, SyncState
from session_sync.model.work import Announcement, Split, SplitReason, Takeover, Work
from session_sync.repo.documents import CheckoutInfo, HeldTurns
from session_sync.repo.index import RepositoryIndex


class SessionStatus(Struct, frozen=True):
    """A session's status is its sync state, with a code and a detail that give the reason."""

    state: SyncState
    code: Code = Code.NONE
    detail: Text = ""
    """Depending on `code`, a fact such as a host name or a folder, or else a cause clause without a full stop."""
    finding: str = ""
    """The fingerprint of the secret that `detail` describes, if any."""


class SessionSkippedError(Exception):
    """This error says that one session cannot be synced now, while the others can."""

    def __init__(self, state: SyncState, code: Code, detail: Text) -> None:
        self.status = SessionStatus(state, code, detail)


class LogPair(Struct):
    """A log pair is one log, a session's own or a subagent's, as this machine and the repository have it."""

    id: str
    parent: str | None
    """The id of a subagent's parent, or None for the session's own log."""
    here: Summary | None = None
    """The summary of the local log, or None if there is none."""
    stamp: str = ""
    """The file stamp of the local log when it was read."""
    there: Summary | None = None
    """The summary of the stored log, or None if there is none or it is `is_stored_but_unread`."""
    shared: int = 0
    """The number of rows of history that the two sides have in common."""
    is_converted: bool = False
    """Whether the two logs are in different session formats, and the newer one says all that the older one does."""
    is_rewritten: bool = False
    """Whether the rows differ although the turns are the same, as after a repair in place."""
    only_adds_ignorable_flags: bool = False
    """Whether the only rewriting is that the stored log flags some events as ignorable."""
    is_stored_but_unread: bool = False
    """Whether the log is only in the repository, and will be checked as it is imported."""
    is_open_turn_stored: bool = False
    """Whether the local log's open turn is only the beginning of a turn that the stored log has in full."""
    copy: Summary | None = None
    """The summary of this log in this machine's conflict copy, if there is one."""
    findings: list[Finding] = field(default_factory=list)

    @property
    def has_own_turns(self) -> bool:
        """Return whether the local log has turns that the stored log lacks. A turn that is still open counts.

        `header.version` is the session format. Rows can be compared only within one format, so logs in different
        formats give False, and so does a log that is not stored.
        """
        if not (self.here and self.there) or self.here.header.version != self.there.header.version:
            return False
        return self.here.end.events > self.shared or (self.here.tail.open_turn and not self.is_open_turn_stored)

    @property
    def has_diverged(self) -> bool:
        """Return whether the logs are in conflict: each has new turns after the `shared` rows that both have."""
        return self.has_own_turns and bool(self.there and self.there.end.events > self.shared)

    @property
    def shared_turns(self) -> int:
        """Return the number of turns that the two sides have in common."""
        return self.here.history.boundary_at_or_before(self.shared).turns if self.here else 0


class SessionObservation(Struct):
    """A session observation is all that was read about one session and its subagents, on both sides."""

    id: str
    logs: list[LogPair] = field(default_factory=list)
    """The session's own log and then its subagents', parents before children. It is empty if there is a `failure`."""
    failure: SessionStatus | None = None
    """The session's status if reading it failed."""
    folder: str = ""
    sender: CheckoutInfo | None = None
    """The checkout that the last turn came from. It is read only for a session that is not on this machine yet."""
    locked: bool = False
    allowed: frozenset[str] = frozenset()
    """The fingerprints of the findings that the repository lists as allowed to be sent."""
    files_here: frozenset[Attachment] = frozenset()
    files_there: frozenset[str] = frozenset()
    """The SHA-256 of each attachment in the repository."""
    copy_name: str = ""
    """The name of this machine's conflict copy, if there is a conflict."""
    copies: tuple[str, ...] = ()
    """The host names of the machines whose conflict copies the repository holds."""
    lone_copies: dict[str, str] = field(default_factory=dict)
    """Maps the version of each conflict copy with turns that the local and the stored log lack to its host name."""
    sides: tuple[ConflictSide, ...] = ()
    """The sides of the session's conflict: the local one if it diverged, the stored one, and those in other copies."""
    side_hash: str = ""
    """The hash that identifies this machine's side of a conflict."""
    splits: list[Split] = field(default_factory=list)
    work: Work | None = None
    """What the harness on this machine is doing in the session."""
    is_work_young: bool = False
    """Whether the turn has only just begun, and the companion will start a sync if it lasts."""
    was_interrupted: bool = False
    """Whether the only turn that the stored log lacks is one in which the harness was killed."""
    held_turns_note: HeldTurns | None = None
    """The repository's note that some machine has turns which it may not send."""
    is_note_by_this_machine: bool = False
    """Whether this machine wrote the `held_turns_note`."""
    damaged_log: str = ""
    """The id of the local log that cannot be read, if any."""
    has_every_sent_turn_here: bool = False
    """Whether the list of transfers shows no push that the local log lacks. It is set only with a `failure`."""
    version: str = ""
    watched: dict[str, str] = field(default_factory=dict)

    @property
    def stored_side(self) -> ConflictSide | None:
        """Return the side of the session's conflict that reached the repository first, or None."""
        return next((side for side in reversed(self.sides) if not side.copy), None)

    @property
    def logs_here(self) -> list[str]:
        """Return the ids of the logs that exist on this machine, children before their parents."""
        return [pair.id for pair in reversed(self.logs) if pair.here]


class PlannerInput(Struct, frozen=True):
    """The planner's input is everything that it may know about this machine and the repository."""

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
    machine_id: str = ""


class AutomaticSplit(Struct, frozen=True):
    """This says that this machine's side of a session is to become a session of its own, without asking the user."""

    reason: SplitReason
    other_host: str
    """The host name of the machine on which the session was continued too."""
    keep: KeptSide | None
    """The side in which the conversation goes on."""


class SessionPlan(Struct):
    """A session plan lists the actions for one session: `inbound` on this machine, `outbound` in the repository."""

    observation: SessionObservation
    sync_base: SyncBase | None
    """The session's state before the actions, or None if the session is no longer tracked."""
    inbound: list[Inbound] = field(default_factory=list)
    outbound: list[Outbound] = field(default_factory=list)
    key: str = ""
    """The key of the session's workspace in the repository."""
    title: Title = Title()
    """The newest title that is known without reading the artifact."""
    answers: UserDecisions = UserDecisions()
    """The user's decisions about this session that a later sync still needs."""
    departure_event: SyncEvent | None = None
    """The event to report if another machine removed or archived the session."""
    split_event: SyncEvent | None = None
    """The event to report if a side of the session has become a session of its own since the last sync."""
    split: AutomaticSplit | None = None
    """The split to make before anything is transferred. It is set once no work is under way in the session."""
    announcement: Announcement | None = None
    """What this machine's record should say about work in the session. The same goes for `takeover`."""
    takeover: Takeover | None = None
    is_repair: bool = False
    """Whether the plan restores something that the repository once had."""

    @property
    def id(self) -> str:
        return self.observation.id

    @property
    def waits_for_the_lock(self) -> bool:
        """Return whether the harness's lock on the session keeps a change from being written.

        A blocked session has turns to receive. The code `IN_USE` says that a smaller change, such as a title, is
        waiting.
        """
        if self.split:
            return True  # The split rewrites the log, even if the stored log has nothing new.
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
    def stored_references(self) -> list[References]:
        """Return what the local logs mention in the rows that the repository has, or gets. Held turns are left out."""
        stops = {send.log: send.stop.events for send in self.outbound if isinstance(send, Send)}
        return [
            pair.here.history.references.among(range(stops.get(pair.id, pair.shared)))
            for pair in self.observation.logs
            if pair.here
        ]

    @property
    def sends_content(self) -> bool:
        """Return whether the plan sends anything private: turns, attachments, a project's git remote or a title.

        A record counts if its session stays in the repository (`is_stored`), because only such a record has a title.
        """
        records = [action.record for action in self.outbound if isinstance(action, Publish)]
        has_content = any(isinstance(action, Send | SendFiles | NoteOrigin) for action in self.outbound)
        return has_content or any(record.state.is_stored for record in records)

    @property
    def is_leaving(self) -> bool:
        """Return whether the plan takes the session out of the repository."""
        return any(isinstance(action, Publish) and not action.record.state.is_stored for action in self.outbound)


class Plan(Struct, frozen=True):
    """A plan has the actions for all observed sessions, and the resulting links from folders to workspace keys."""

    sessions: list[SessionPlan]
    links: dict[str, FolderLink]
    renames: dict[str, str]
    """Maps the key of each renamed workspace to its new name."""
    work: MachineWork = MachineWork()
    """What this machine's record should say about work under way, in all sessions."""


def status_for_bug(error: Exception) -> SessionStatus:
    """Return the status that holds a session back after an unexpected exception."""
    return SessionStatus(SyncState.HELD, Code.BUG, tr("it failed because of {cause}", cause=describe_bug(error)))
