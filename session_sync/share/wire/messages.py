"""Defines the messages between owner and viewers. Each is a whole state, so their order does not matter."""

from enum import StrEnum, auto
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from session_sync.errors.codes import Code
from session_sync.harness.format.rows import MAX_ROW_BYTES, Count, Header

SOURCE = "source"
"""The target of a prompt that goes to the shared session itself, and not to a fork."""
MAX_NAME = 64
MAX_PROMPT = 32_000
MAX_ATTACHMENT_BYTES = 5 << 20
MAX_MAILBOX_BYTES = 12 << 20
MAX_REQUESTS = 16

_Word = Annotated[str, Meta(max_length=100)]


class Admission(StrEnum):
    """The owner's decision on a viewer's request to join."""

    WAITING = auto()
    ADMITTED = auto()
    REFUSED = auto()
    REVOKED = auto()


class ShareHeader(Struct, frozen=True):
    """The part of a share that anyone with the link can read."""

    serial: int
    """When the owner last served, in epoch milliseconds. It only grows."""
    expires_at: int | None
    is_recorded: bool = False
    """Whether the machine that wrote this header keeps the serial. Releases before 0.3 did not."""


class Upload(Struct, frozen=True):
    """A file that a viewer attaches to a prompt."""

    name: Annotated[str, Meta(max_length=255)]
    data: bytes


class Request(Struct, frozen=True):
    """A viewer's request to fork the session, to run a prompt, or to cancel their prompts."""

    number: Count
    """A number that grows with each request of a viewer. The owner takes each number once."""
    kind: Literal["fork", "ask", "cancel"]
    operation: _Word = ""
    """The id of a fork request. Repeating an id gives the same fork again."""
    turn: Count = 0
    """The turn to fork after. For a prompt, this is the number of turns that the viewer has read."""
    target: _Word = ""
    """Where a prompt goes: `SOURCE`, a fork's id, or empty to leave the choice to the owner's machine."""
    text: Annotated[str, Meta(max_length=MAX_PROMPT)] = ""
    uploads: Annotated[list[Upload], Meta(max_length=4)] = field(default_factory=list)


class Mailbox(Struct, frozen=True):
    """A viewer's message to the owner: their name, and the requests that the owner has yet to acknowledge."""

    secret: bytes
    """The link's secret. It proves that the sender has the link, which the relay and its other writers do not."""
    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
    requests: Annotated[list[Request], Meta(max_length=MAX_REQUESTS)]


class Outcome(Struct):
    """What has become of one request of a viewer so far."""

    number: int
    kind: str
    code: Code
    target: str = ""
    turn: int = 0
    """The turn that a fork starts after, or the turn that answered a prompt."""
    ran_as: int = 0
    """The prompt's position among all turns that the share has run, counted from 1. It is 0 until it runs."""

    @property
    def is_open(self) -> bool:
        """Whether the request is a prompt that is still waiting or running."""
        return self.code in (Code.QUEUED, Code.OWNER_BUSY, Code.RUNNING)


class Payload(Struct, frozen=True, array_like=True):
    """A reference to an encrypted file that holds rows or an attachment.

    Each payload has a key of its own, so a viewer who has one key cannot open anything that is published later.
    """

    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    """The SHA-256 of the encrypted bytes."""
    key: bytes
    size: Annotated[int, Meta(ge=0, le=2 * MAX_ROW_BYTES)]
    """The size of the content once it is decrypted and decompressed."""


class RowBatch(Struct, frozen=True, array_like=True):
    """A row batch is a run of consecutive rows of a log, stored as one payload."""

    first_seq: Count
    rows: Count
    turns_before: Count
    payload: Payload


class Stream(Struct, frozen=True):
    """A log as viewers get it: the closed turns of the shared session, of a fork or of a subagent."""

    header: Header
    base: Count = 0
    """The number of a fork's first rows that are the shared session's, and are not published twice."""
    base_turns: Count = 0
    """The number of turns that the log took over from the session that it was forked from."""
    row_batches: list[RowBatch] = field(default_factory=list, name="chunks")
    """The log's own rows. The stored name of this field is part of the format of relays and share files."""
    attachments: dict[str, Payload] = field(default_factory=dict)
    turns: Count = 0
    running: bool = False
    """Whether a turn is running in the log."""
    held: bool = False
    """Whether later turns are held back on the owner's machine."""

    @property
    def payloads(self) -> list[Payload]:
        """All payloads that this log needs: those of its row batches, and then those of its attachments."""
        return [*(row_batch.payload for row_batch in self.row_batches), *self.attachments.values()]


class ViewerState(Struct, frozen=True):
    """The owner's message to one viewer: their admission, their requests' outcomes, and what they may read."""

    admission: Admission
    handled: int
    """The highest number among this viewer's requests that the owner has taken."""
    serial: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    title: str = ""
    mode: str = ""
    allow_fork: bool = False
    drive: bool = False
    source: Stream | None = None
    """The shared session, or None if the viewer may not read it or it could not be published."""
    forks: dict[str, Stream] = field(default_factory=dict)
    allow_import: bool = False

    @property
    def streams(self) -> list[Stream]:
        """The streams that this viewer may read: the shared session, if it is published, and the viewer's forks."""
        return [*filter(None, [self.source]), *self.forks.values()]


def default_target(*, drive: bool, allow_fork: bool) -> str:
    """Return where a prompt runs if the viewer names no target.

    `drive` and `allow_fork` say whether the share takes prompts for the shared session itself, and for forks. If only
    the shared session takes prompts, the target is `SOURCE`, which stands for that session. Otherwise the target is
    empty, which means the viewer's newest fork, or a new fork if the newest lacks turns that the viewer has read.
    """
    return SOURCE if drive and not allow_fork else ""


def current_fork(forked_after: dict[str, int], turns_read: int) -> str | None:
    """Return the id of the viewer's newest fork, or None if that fork lacks turns that the viewer has read.

    A prompt without a target continues this fork. `forked_after` maps each fork's id to the turn that the fork starts
    after, oldest fork first. `turns_read` counts the turns of the shared session that the viewer has read.
    """
    if not forked_after:
        return None
    newest = list(forked_after)[-1]
    return newest if forked_after[newest] >= turns_read else None
