"""What a run of rows amounts to, so that two logs can be compared without reading either again.

A log is *history*, through its last closed turn, plus a *tail*. History travels, and the tail only as far
as the user did something in it.
"""

from bisect import bisect_left
from collections.abc import Container

from msgspec import Struct, field
from msgspec.structs import replace

from session_sync.credentials import Credential
from session_sync.harness.format.rows import Header
from session_sync.records import Title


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


class Whereabouts(Struct, frozen=True):
    """From this row on, the session worked in this folder."""

    seq: int
    folder: str
    is_workspace: bool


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

    def among(self, seqs: range) -> "Mentions":
        return Mentions(
            [item for item in self.children if item[0] in seqs],
            [item for item in self.attachments if item[0] in seqs],
            [item for item in self.titles if item[0] in seqs],
            [each for each in self.findings if each.seq in seqs],
            [each for each in self.deletions if each.seq in seqs],
            [each for each in self.folders if each.seq in seqs],
            [item for item in self.edits if item[0] in seqs],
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

    def may_leave(self, findings: list[Finding], allowed: Container[str], start: int = 0) -> tuple[Cut, list[Finding]]:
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

    def children(self) -> list[str]:
        return list(dict.fromkeys([*self.history.children(self.end), *self.tail.children()]))

    def deleted_rows(self) -> frozenset[int]:
        deletions = [*self.history.mentions.deletions, *self.tail.mentions.deletions]
        return frozenset(seq for each in deletions for span in each.spans for seq in range(*span))
