"""This module defines the summary of a log, by which two logs are compared without reading either again.

A log is its *history*, the rows through its last closed turn, plus a *tail*. The history is synced. The tail is synced
only as far as the user did something in it.
"""

from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.harness.format.rows import Header
from session_sync.model.records import Title
from session_sync.security.credentials import Credential


class TurnBoundary(Struct, frozen=True, array_like=True, gc=False):
    """A turn boundary is a point where history may end: after a turn, or after a fork's inherited rows.

    Its field `events` is the number of rows before it, and so also the seq of the row after it.
    """

    events: int
    """The number of rows before the boundary, which is also the seq of the next row."""
    turns: int
    """The number of closed turns before the boundary."""
    time: int
    """The time of the last row before the boundary, in milliseconds."""
    digest: int
    """A hash of every row before the boundary."""


START = TurnBoundary(0, 0, 0, 0)
"""The boundary before the first row."""


class SessionFacts(Struct, frozen=True, gc=False):
    """The facts are the state that a harness would resume a session in, after some number of its rows.

    `cwd`, `preset`, `sandbox` and `approval` are None until a row sets them.
    """

    cwd: str | None = None
    preset: str | None = None
    sandbox: str | None = None
    approval: str | None = None
    queued_turns: int = 0
    queued_steps: int = 0
    has_system_prompt: bool = False
    title: str = ""
    title_seq: int = -1
    title_time: int = 0
    """The time when the title was given, raised above that of every earlier title whatever the clocks said."""
    inherited: int = 0
    """The seq of the marker row that ends a fork's inherited rows, or 0 if the session is no fork."""
    model: str | None = None
    """The DeepSeek model that was last asked."""
    provider: str | None = None
    """The provider that was last asked or chosen."""
    is_pruning: bool = False
    """Whether the harness has announced that the next row shortens a tool's output."""


class Attachment(Struct, frozen=True):
    """An attachment is an image or a file that a message refers to by the hash of its content."""

    sha256: str
    name: str | None
    """The name of an attached file, or None for an image."""


class Finding(Struct, frozen=True):
    """A finding is a credential that was detected in the row `seq`, or in a file attached to that row."""

    seq: int
    credential: Credential


class Deletion(Struct, frozen=True):
    """A deletion is a row by which the user took messages out of the conversation."""

    seq: int
    spans: list[tuple[int, int]]
    """The seqs of the deleted rows, as (start, stop) pairs that exclude the stop."""


class Rewrite(Struct, frozen=True):
    """A rewrite is a row by which the harness saved room: a summary of other rows, or a shortened tool output."""

    seq: int
    spans: list[tuple[int, int]]
    """The seqs of the original rows, as (start, stop) pairs that exclude the stop."""
    is_summary: bool


class WorkingLocation(Struct, frozen=True):
    """A working location says in which folders a session worked from row `seq` on, as the model was told.

    `workspace` is the project's folder, and `directory` is the working directory. The two are the same until a row
    changes the working directory. `changed_at` is the seq of the last such row, or -1 if there is none.

    A path that is not known is empty. Paths are taken only from messages, because the rows that set the directory are
    rewritten by each machine that receives them.
    """

    seq: int = -1
    workspace: str = ""
    directory: str = ""
    changed_at: int = -1
    """The seq of the last row that changed the directory. While it is -1, the directory is the workspace."""

    def after_harness_named(self, seq: int, directory: str) -> "WorkingLocation":
        """Return the location after row `seq`, in which the harness told the model its working directory."""
        directory_is_workspace = self.changed_at < 0
        workspace = directory if directory_is_workspace else self.workspace
        return WorkingLocation(seq, workspace, directory, self.changed_at)

    def after_arrival(self, seq: int, workspace: str) -> "WorkingLocation":
        """Return the location after row `seq`, in which session-sync announced that the session has a new workspace."""
        directory_is_workspace = self.changed_at < 0
        directory = workspace if directory_is_workspace else self.directory
        return WorkingLocation(seq, workspace, directory, self.changed_at)


class References(Struct):
    """The references list what a log's rows mention or contain, each entry with the seq of its row."""

    children: list[tuple[int, str]] = field(default_factory=list)
    """The subagents that were started, as (seq, subagent id)."""
    attachments: list[tuple[int, Attachment]] = field(default_factory=list)
    titles: list[tuple[int, str]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    deletions: list[Deletion] = field(default_factory=list)
    folders: list[WorkingLocation] = field(default_factory=list)
    edits: list[tuple[int, str]] = field(default_factory=list)
    """The files that tools wrote, as (seq of the first edit, path)."""
    rewrites: list[Rewrite] = field(default_factory=list)

    def among(self, seqs: range) -> "References":
        """Return a copy with only the entries whose row is in `seqs`. An entry that is a tuple begins with its seq."""
        return References(
            children=[entry for entry in self.children if entry[0] in seqs],
            attachments=[entry for entry in self.attachments if entry[0] in seqs],
            titles=[entry for entry in self.titles if entry[0] in seqs],
            findings=[finding for finding in self.findings if finding.seq in seqs],
            deletions=[deletion for deletion in self.deletions if deletion.seq in seqs],
            folders=[location for location in self.folders if location.seq in seqs],
            edits=[entry for entry in self.edits if entry[0] in seqs],
            rewrites=[rewrite for rewrite in self.rewrites if rewrite.seq in seqs],
        )


class History(Struct, frozen=True):
    """A history summarises a log's rows through its last turn boundary.

    `boundaries` lists all turn boundaries in order, and a boundary's `events` is the number of rows before it. `facts`
    is the session's state at the last boundary, and `references` lists what the rows mention, such as attachments.
    """

    boundaries: list[TurnBoundary] = field(default_factory=list)
    facts: SessionFacts = SessionFacts()
    references: References = field(default_factory=References)

    @property
    def end(self) -> TurnBoundary:
        """Return the last turn boundary, or `START` if there is none."""
        return self.boundaries[-1] if self.boundaries else START

    @property
    def inherited_turns(self) -> int:
        """Return how many turns a fork inherited from its source, or 0 if the session is no fork."""
        marker_seq = self.facts.inherited  # A marker row ends a fork's inherited rows. Other sessions have 0 here.
        return self.boundary_at_or_before(marker_seq + 1).turns if marker_seq else 0

    def boundary_before(self, seq: int) -> TurnBoundary:
        """Return the last turn boundary at which the history can end without including row `seq`.

        A fork's inherited rows must stay together, so the result is `START` if that boundary lies among them.
        """
        boundary = self.boundary_at_or_before(seq)
        marker_seq = self.facts.inherited  # A marker row ends a fork's inherited rows. Other sessions have 0 here.
        if marker_seq and boundary.events <= marker_seq:
            return START
        return boundary

    def boundary_at_or_before(self, seq: int) -> TurnBoundary:
        """Return the last turn boundary that has at most `seq` rows before it, or `START` if there is none."""
        count = bisect_left(self.boundaries, seq + 1, key=lambda boundary: boundary.events)
        return self.boundaries[count - 1] if count else START

    def boundary_after(self, seq: int) -> TurnBoundary:
        """Return the boundary that ends the turn containing row `seq`. That turn must be closed."""
        return self.boundaries[bisect_left(self.boundaries, seq + 1, key=lambda boundary: boundary.events)]

    def sendable_boundary(
        self, findings: list[Finding], allowed: Container[str], start: int
    ) -> tuple[TurnBoundary, list[Finding]]:
        """Return the boundary up to which rows may be sent, and the findings that block the rows after it.

        A finding is a suspected secret, and blocks the sending of its turn and all later turns. There are two
        exceptions: the user has allowed the secret, so that its hash (`fingerprint`) is in `allowed`, or the finding
        lies in the first `start` rows, which have been sent already. `findings` must be in the order of their rows.
        """
        blocking = [
            finding for finding in findings if finding.seq >= start and finding.credential.fingerprint not in allowed
        ]
        stop = self.boundary_before(blocking[0].seq) if blocking else self.end
        return stop, blocking

    def rows_through_turn(self, turn: int) -> int:
        """Return the number of rows up to the last turn boundary that has at most `turn` turns before it."""
        return max((boundary.events for boundary in self.boundaries if boundary.turns <= turn), default=0)

    def turn_of(self, seq: int) -> int:
        """Return the number of the turn that contains row `seq`, counting from 1."""
        return self.boundary_at_or_before(seq).turns + 1

    def children(self, stop: TurnBoundary) -> list[str]:
        """Return the ids of the subagents that this session started before `stop`.

        Subagents in a fork's inherited rows are left out, because they belong to the fork's source.
        """
        # `facts.inherited` is the seq at which the inherited rows end, or 0 if the session is no fork.
        own_seqs = range(self.facts.inherited, stop.events)
        return list(dict.fromkeys(child for seq, child in self.references.children if seq in own_seqs))

    def attachments(self, stop: TurnBoundary) -> set[Attachment]:
        """Return the attachments of the rows before `stop`."""
        return {attachment for seq, attachment in self.references.attachments if seq < stop.events}

    def starts_with(self, other: "History") -> bool:
        """Return whether this history begins with all of `other`. It may be equal to `other`, or longer."""
        return self.count_common_boundaries(other) == len(other.boundaries)

    def count_common_boundaries(self, other: "History") -> int:
        """Return how many leading turn boundaries the two histories have in common.

        The rows before a common boundary are the same bytes in both logs, apart from the permissions and the working
        directory, which each machine rewrites.
        """
        indexes = range(min(len(self.boundaries), len(other.boundaries)))
        # A boundary holds a hash of all earlier rows. Once two boundaries differ, all later boundaries differ too, so a
        # binary search finds the first difference.
        return bisect_left(indexes, True, key=lambda index: self.boundaries[index] != other.boundaries[index])


class UserAction(Struct, frozen=True, array_like=True, gc=False):
    """A user action is a row for something that the user did after the last turn, such as choosing a model."""

    seq: int
    identity: int
    """A hash of the row that stays the same when the row is written again under another seq."""


class Tail(Struct, frozen=True):
    """A tail summarises the rows after a log's last turn boundary.

    `user_actions` lists the rows in which the user did something after the last turn, such as choosing a model or
    deleting a message. They are the part of a tail that is worth syncing.
    """

    facts: SessionFacts = SessionFacts()
    """The session's facts after the last row of the log."""
    rows: int = 0
    """The number of rows in the tail."""
    digest: int = 0
    open_turn: bool = False
    """Whether the tail holds a turn that has started and does not count as closed."""
    references: References = field(default_factory=References)
    user_actions: tuple[UserAction, ...] = ()

    def lacks_actions_of(self, other: "Tail") -> bool:
        """Return whether `other` has a user action that this tail does not have."""
        # The same action can have different seqs in two logs, so actions are compared by `identity`, a hash that leaves
        # out the seq.
        own_identities = {action.identity for action in self.user_actions}
        return any(action.identity not in own_identities for action in other.user_actions)

    def with_sendable_actions(self, allowed: Container[str]) -> "Tail":
        """Return a copy of the tail with only the user actions that may be sent.

        An action may be sent only if it comes before the tail's first attachment and before its first suspected secret.
        `allowed` holds the hashes (fingerprints) of the secrets that the user has agreed to send, which are ignored.
        """
        findings = self.references.findings
        blocking_seqs = [finding.seq for finding in findings if finding.credential.fingerprint not in allowed]
        blocking_seqs += [seq for seq, _ in self.references.attachments]
        sendable = tuple(action for action in self.user_actions if all(action.seq < seq for seq in blocking_seqs))
        return replace(self, user_actions=sendable)

    def children(self) -> list[str]:
        """Return the ids of the subagents that are listed in the tail, outside any open turn.

        A subagent is normally listed in the turn that starts it. But when the harness converts a log to format 4, it
        lists the subagents after the last turn, and those rows count as user actions.
        """
        action_seqs = {action.seq for action in self.user_actions}
        return [child for seq, child in self.references.children if seq in action_seqs]


class Summary(Struct, frozen=True):
    """A summary holds all that syncing needs to know about one log, without its rows."""

    header: Header
    history: History = field(default_factory=History)
    tail: Tail = field(default_factory=Tail)
    later_types: frozenset[str] = frozenset()
    """The event types in the log that not every harness knows, and that a harness may not skip."""

    @property
    def end(self) -> TurnBoundary:
        """Return the last turn boundary, where the history ends and the tail begins."""
        return self.history.end

    @property
    def title(self) -> Title:
        """Return the session's latest title, with the time at which that title was given."""
        # `tail.facts` is the state of the session after the last row of the log.
        return Title(self.tail.facts.title_time, self.tail.facts.title)

    def children(self, *, inherited: bool = False) -> list[str]:
        """Return the ids of the session's subagents.

        With `inherited`, a fork also lists the subagents that were started in the turns that it copied from its source.
        """
        earlier = [child for _, child in self.history.references.children] if inherited else []
        return list(dict.fromkeys([*earlier, *self.history.children(self.end), *self.tail.children()]))

    def deleted_rows(self, elsewhere: Iterable[int] = ()) -> frozenset[int]:
        """Return the seqs of the rows that the user deleted, and of the rows that repeat their content.

        Content is repeated by a *rewrite*: a row that the harness wrote to save room, which is either a summary of
        other rows or a shortened tool output. The `spans` of a deletion or a rewrite are the seqs of the rows that it
        replaces. `elsewhere` holds the seqs of further rows, which were deleted in a related session.
        """
        deleted = set(elsewhere)
        for deletion in [*self.history.references.deletions, *self.tail.references.deletions]:
            deleted.update(_seqs_in(deletion.spans))
        if not deleted:
            return frozenset()
        rewrites = [*self.history.references.rewrites, *self.tail.references.rewrites]
        # Deleting a shortened tool output also deletes its original.
        for rewrite in reversed(rewrites):
            if rewrite.seq in deleted and not rewrite.is_summary:
                deleted.update(_seqs_in(rewrite.spans))
        # A rewrite of a deleted row would still show that row's content, so the rewrite counts as deleted too.
        for rewrite in rewrites:
            if rewrite.seq in deleted or not deleted.isdisjoint(_seqs_in(rewrite.spans)):
                deleted.add(rewrite.seq)
                if rewrite.is_summary:
                    # The harness writes a summary's text in two consecutive rows, and `rewrite.seq` is the second.
                    deleted.add(rewrite.seq - 1)
        return frozenset(deleted)


def _seqs_in(spans: list[tuple[int, int]]) -> Iterator[int]:
    """Return every seq in these (start, stop) spans. A span excludes its stop."""
    return (seq for span in spans for seq in range(*span))
