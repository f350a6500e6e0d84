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


class Cut(Struct, frozen=True, array_like=True, gc=False):
    """A place where history may end: after a turn, or after a fork's inherited rows."""

    events: int
    turns: int
    time: int
    digest: int
    """Covers every row before the cut."""


START = Cut(0, 0, 0, 0)


class Facts(Struct, frozen=True, gc=False):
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


class Whereabouts(Struct, frozen=True):
    """Where the session worked from this row on, by what the model was told. A path that is not known is empty.

    Only messages count. The rows that set the directory are rewritten by each machine that receives them.
    """

    seq: int = -1
    workspace: str = ""
    directory: str = ""
    changed_at: int = -1
    """The last row that changed the directory. Until there is one, the directory is the workspace."""

    def after_harness_named(self, seq: int, directory: str) -> "Whereabouts":
        workspace = directory if self.changed_at < 0 else self.workspace
        return Whereabouts(seq, workspace, directory, self.changed_at)

    def after_arrival(self, seq: int, workspace: str) -> "Whereabouts":
        directory = workspace if self.changed_at < 0 else self.directory
        return Whereabouts(seq, workspace, directory, self.changed_at)


class Mentions(Struct):
    """Things that rows refer to, each with the seq of the row."""

    children: list[tuple[int, str]] = field(default_factory=list)
    attachments: list[tuple[int, Attachment]] = field(default_factory=list)
    titles: list[tuple[int, str]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    deletions: list[Deletion] = field(default_factory=list)
    folders: list[Whereabouts] = field(default_factory=list)
    edits: list[tuple[int, str]] = field(default_factory=list)
    """Each file that a tool wrote, once."""
    rewrites: list[Rewrite] = field(default_factory=list)

    def among(self, seqs: range) -> "Mentions":
        return Mentions(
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
    cuts: list[Cut] = field(default_factory=list)
    facts: Facts = Facts()
    mentions: Mentions = field(default_factory=Mentions)

    @property
    def end(self) -> Cut:
        return self.cuts[-1] if self.cuts else START

    @property
    def inherited_turns(self) -> int:
        return self.cut_at_or_before(self.facts.inherited + 1).turns if self.facts.inherited else 0

    def cut_before(self, seq: int) -> Cut:
        """The last cut that leaves row `seq` out. Nothing may be cut from a fork's inherited rows."""
        cut = self.cut_at_or_before(seq)
        return START if self.facts.inherited and cut.events <= self.facts.inherited else cut

    def cut_at_or_before(self, seq: int) -> Cut:
        count = bisect_left(self.cuts, seq + 1, key=lambda cut: cut.events)
        return self.cuts[count - 1] if count else START

    def cut_after(self, seq: int) -> Cut:
        """Return the end of the closed turn that has this row."""
        return self.cuts[bisect_left(self.cuts, seq + 1, key=lambda cut: cut.events)]

    def may_leave(self, findings: list[Finding], allowed: Container[str], start: int) -> tuple[Cut, list[Finding]]:
        """How far, given that `start` rows already have; and the findings that stand in the way."""
        held = [each for each in findings if each.seq >= start and each.credential.fingerprint not in allowed]
        return self.cut_before(held[0].seq) if held else self.end, held

    def turn_of(self, seq: int) -> int:
        return self.cut_at_or_before(seq).turns + 1

    def children(self, stop: Cut) -> list[str]:
        """The subagents that this session started. Those in inherited rows belong to its source."""
        own = range(self.facts.inherited, stop.events)
        return list(dict.fromkeys(child for seq, child in self.mentions.children if seq in own))

    def attachments(self, stop: Cut) -> set[Attachment]:
        return {attachment for seq, attachment in self.mentions.attachments if seq < stop.events}

    def continues(self, other: "History") -> bool:
        return self.identical_cuts(other) == len(other.cuts)

    def identical_cuts(self, other: "History") -> int:
        """How many leading cuts the two have in common, byte for byte but for the values of settings."""
        places = range(min(len(self.cuts), len(other.cuts)))
        return bisect_left(places, True, key=lambda place: self.cuts[place] != other.cuts[place])


class Act(Struct, frozen=True, array_like=True, gc=False):
    """Something that the user did after the last turn, such as compacting, or choosing a model."""

    seq: int
    identity: int
    """Stays the same when the row is written again further down."""


class Tail(Struct, frozen=True):
    facts: Facts = Facts()
    """As they stand after the last row."""
    rows: int = 0
    digest: int = 0
    open_turn: bool = False
    mentions: Mentions = field(default_factory=Mentions)
    acts: tuple[Act, ...] = ()

    def lacks_acts_of(self, other: "Tail") -> bool:
        return not {each.identity for each in other.acts} <= {each.identity for each in self.acts}

    def may_leave(self, allowed: Container[str]) -> "Tail":
        """With only the acts before any finding or attachment."""
        stops = [each.seq for each in self.mentions.findings if each.credential.fingerprint not in allowed]
        stops += [seq for seq, _ in self.mentions.attachments]
        return replace(self, acts=tuple(act for act in self.acts if all(act.seq < stop for stop in stops)))

    def children(self) -> list[str]:
        """Converting a log to format 4 lists its subagents after the last turn."""
        seqs = {act.seq for act in self.acts}
        return [child for seq, child in self.mentions.children if seq in seqs]


class Summary(Struct, frozen=True):
    header: Header
    history: History = field(default_factory=History)
    tail: Tail = field(default_factory=Tail)
    later_types: frozenset[str] = frozenset()
    """The event types in the log that not every harness knows, and that a harness may not skip."""

    @property
    def end(self) -> Cut:
        return self.history.end

    @property
    def title(self) -> Title:
        return Title(self.tail.facts.title_time, self.tail.facts.title)

    def children(self, *, inherited: bool = False) -> list[str]:
        """List its subagents. With `inherited`, a fork also lists those that its source had started."""
        earlier = [child for _, child in self.history.mentions.children] if inherited else []
        return list(dict.fromkeys([*earlier, *self.history.children(self.end), *self.tail.children()]))

    def deleted_rows(self, elsewhere: Iterable[int] = ()) -> frozenset[int]:
        """Return the deleted rows, and those that repeat them. `elsewhere` were deleted in a related session."""
        deletions = [*self.history.mentions.deletions, *self.tail.mentions.deletions]
        deleted = {*elsewhere, *(seq for each in deletions for seq in _rows_in(each.spans))}
        rewrites = [*self.history.mentions.rewrites, *self.tail.mentions.rewrites] if deleted else []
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
