"""What a run of rows amounts to, so that two logs can be compared without reading either again.

A log is *history*, through its last closed turn, plus a *tail*. History travels, and the tail only as far
as the user did something in it.
"""

from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.harness.format.rows import Header
from session_sync.model.records import Title
from session_sync.security.credentials import Credential


class TurnBoundary(Struct, frozen=True, array_like=True, gc=False):
    """A place where history may end: after a turn, or after a fork's inherited rows."""

    events: int
    turns: int
    time: int
    digest: int
    """Covers every row before the cut."""


START = TurnBoundary(0, 0, 0, 0)


class SessionFacts(Struct, frozen=True, gc=False):
    """What the rows so far mean to a harness that resumes them."""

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
    """When the title was given, but later than every title before it, whatever the clocks said."""
    inherited: int = 0
    model: str | None = None
    """The DeepSeek model that was last asked."""
    provider: str | None = None
    """The provider that was last asked or chosen."""
    is_pruning: bool = False
    """The harness has announced that the next row shortens a tool's output."""


class Attachment(Struct, frozen=True):
    sha256: str
    name: str | None
    """The name of an attached file; an image has none."""


class Finding(Struct, frozen=True):
    seq: int
    credential: Credential


class Deletion(Struct, frozen=True):
    """A row by which the user took messages out of the conversation."""

    seq: int
    spans: list[tuple[int, int]]


class Rewrite(Struct, frozen=True):
    """A row by which the harness saved room: a summary of other rows, or a tool's output in a shorter form."""

    seq: int
    spans: list[tuple[int, int]]
    is_summary: bool


class WorkingLocation(Struct, frozen=True):
    """Where the session worked from this row on, by what the model was told. A path that is not known is empty.

    Only messages count. The rows that set the directory are rewritten by each machine that receives them.
    """

    seq: int = -1
    workspace: str = ""
    directory: str = ""
    changed_at: int = -1
    """The last row that changed the directory. Until there is one, the directory is the workspace."""

    def after_harness_named(self, seq: int, directory: str) -> "WorkingLocation":
        workspace = directory if self.changed_at < 0 else self.workspace
        return WorkingLocation(seq, workspace, directory, self.changed_at)

    def after_arrival(self, seq: int, workspace: str) -> "WorkingLocation":
        directory = workspace if self.changed_at < 0 else self.directory
        return WorkingLocation(seq, workspace, directory, self.changed_at)


class References(Struct):
    """Things that rows refer to, each with the seq of the row."""

    children: list[tuple[int, str]] = field(default_factory=list)
    attachments: list[tuple[int, Attachment]] = field(default_factory=list)
    titles: list[tuple[int, str]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    deletions: list[Deletion] = field(default_factory=list)
    folders: list[WorkingLocation] = field(default_factory=list)
    edits: list[tuple[int, str]] = field(default_factory=list)
    """Each file that a tool wrote, once."""
    rewrites: list[Rewrite] = field(default_factory=list)

    def among(self, seqs: range) -> "References":
        return References(
            [item for item in self.children if item[0] in seqs],
            [item for item in self.attachments if item[0] in seqs],
            [item for item in self.titles if item[0] in seqs],
            [each for each in self.findings if each.seq in seqs],
            [each for each in self.deletions if each.seq in seqs],
            [each for each in self.folders if each.seq in seqs],
            [item for item in self.edits if item[0] in seqs],
            [each for each in self.rewrites if each.seq in seqs],
        )


class History(Struct, frozen=True):
    boundaries: list[TurnBoundary] = field(default_factory=list)
    facts: SessionFacts = SessionFacts()
    references: References = field(default_factory=References)

    @property
    def end(self) -> TurnBoundary:
        return self.boundaries[-1] if self.boundaries else START

    @property
    def inherited_turns(self) -> int:
        return self.boundary_at_or_before(self.facts.inherited + 1).turns if self.facts.inherited else 0

    def boundary_before(self, seq: int) -> TurnBoundary:
        """The last cut that leaves row `seq` out. Nothing may be cut from a fork's inherited rows."""
        boundary = self.boundary_at_or_before(seq)
        return START if self.facts.inherited and boundary.events <= self.facts.inherited else boundary

    def boundary_at_or_before(self, seq: int) -> TurnBoundary:
        count = bisect_left(self.boundaries, seq + 1, key=lambda boundary: boundary.events)
        return self.boundaries[count - 1] if count else START

    def boundary_after(self, seq: int) -> TurnBoundary:
        """Return the end of the closed turn that has this row."""
        return self.boundaries[bisect_left(self.boundaries, seq + 1, key=lambda boundary: boundary.events)]

    def may_leave(
        self, findings: list[Finding], allowed: Container[str], start: int
    ) -> tuple[TurnBoundary, list[Finding]]:
        """How far, given that `start` rows already have; and the findings that stand in the way."""
        held = [each for each in findings if each.seq >= start and each.credential.fingerprint not in allowed]
        return self.boundary_before(held[0].seq) if held else self.end, held

    def turn_of(self, seq: int) -> int:
        return self.boundary_at_or_before(seq).turns + 1

    def children(self, stop: TurnBoundary) -> list[str]:
        """The subagents that this session started. Those in inherited rows belong to its source."""
        own = range(self.facts.inherited, stop.events)
        return list(dict.fromkeys(child for seq, child in self.references.children if seq in own))

    def attachments(self, stop: TurnBoundary) -> set[Attachment]:
        return {attachment for seq, attachment in self.references.attachments if seq < stop.events}

    def continues(self, other: "History") -> bool:
        return self.identical_boundaries(other) == len(other.boundaries)

    def identical_boundaries(self, other: "History") -> int:
        """How many leading cuts the two have in common, byte for byte but for the values of settings."""
        places = range(min(len(self.boundaries), len(other.boundaries)))
        return bisect_left(places, True, key=lambda place: self.boundaries[place] != other.boundaries[place])


class UserAction(Struct, frozen=True, array_like=True, gc=False):
    """Something that the user did after the last turn, such as compacting, or choosing a model."""

    seq: int
    identity: int
    """Stays the same when the row is written again further down."""


class Tail(Struct, frozen=True):
    facts: SessionFacts = SessionFacts()
    """As they stand after the last row."""
    rows: int = 0
    digest: int = 0
    open_turn: bool = False
    references: References = field(default_factory=References)
    user_actions: tuple[UserAction, ...] = ()

    def lacks_actions_of(self, other: "Tail") -> bool:
        return not {each.identity for each in other.user_actions} <= {each.identity for each in self.user_actions}

    def may_leave(self, allowed: Container[str]) -> "Tail":
        """With only the acts before any finding or attachment."""
        stops = [each.seq for each in self.references.findings if each.credential.fingerprint not in allowed]
        stops += [seq for seq, _ in self.references.attachments]
        return replace(
            self, user_actions=tuple(act for act in self.user_actions if all(act.seq < stop for stop in stops))
        )

    def children(self) -> list[str]:
        """Converting a log to format 4 lists its subagents after the last turn."""
        seqs = {act.seq for act in self.user_actions}
        return [child for seq, child in self.references.children if seq in seqs]


class Summary(Struct, frozen=True):
    header: Header
    history: History = field(default_factory=History)
    tail: Tail = field(default_factory=Tail)
    later_types: frozenset[str] = frozenset()
    """The event types in the log that not every harness knows, and that a harness may not skip."""

    @property
    def end(self) -> TurnBoundary:
        return self.history.end

    @property
    def title(self) -> Title:
        return Title(self.tail.facts.title_time, self.tail.facts.title)

    def children(self, *, inherited: bool = False) -> list[str]:
        """List its subagents. With `inherited`, a fork also lists those that its source had started."""
        earlier = [child for _, child in self.history.references.children] if inherited else []
        return list(dict.fromkeys([*earlier, *self.history.children(self.end), *self.tail.children()]))

    def deleted_rows(self, elsewhere: Iterable[int] = ()) -> frozenset[int]:
        """Return the deleted rows, and those that repeat them. `elsewhere` were deleted in a related session."""
        deletions = [*self.history.references.deletions, *self.tail.references.deletions]
        deleted = {*elsewhere, *(seq for each in deletions for seq in _rows_in(each.spans))}
        rewrites = [*self.history.references.rewrites, *self.tail.references.rewrites] if deleted else []
        for rewrite in reversed(rewrites):
            if rewrite.seq in deleted and not rewrite.is_summary:
                deleted.update(_rows_in(rewrite.spans))
        for rewrite in rewrites:
            if rewrite.seq in deleted or not deleted.isdisjoint(_rows_in(rewrite.spans)):
                # The row before a summary's message holds the same text.
                deleted.update([rewrite.seq - 1, rewrite.seq] if rewrite.is_summary else [rewrite.seq])
        return frozenset(deleted)


def _rows_in(spans: list[tuple[int, int]]) -> Iterator[int]:
    return (seq for span in spans for seq in range(*span))
