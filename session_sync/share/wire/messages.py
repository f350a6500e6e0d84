"""What owner and viewers say to each other. Each message is a whole state, so none depends on order."""

from enum import StrEnum, auto
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from session_sync.errors.codes import Code
from session_sync.harness.format.rows import MAX_ROW_BYTES, Count, Header

SOURCE = "source"
MAX_NAME = 64
MAX_PROMPT = 32_000
MAX_ATTACHMENT_BYTES = 5 << 20
MAX_MAILBOX_BYTES = 12 << 20
MAX_REQUESTS = 16

_Word = Annotated[str, Meta(max_length=100)]


class Admission(StrEnum):
    WAITING = auto()
    ADMITTED = auto()
    REFUSED = auto()
    REVOKED = auto()


class ShareHeader(Struct, frozen=True):
    """For anyone who has the link."""

    serial: int
    """When the owner last served, in epoch milliseconds. It only grows."""
    expires_at: int | None
    is_recorded: bool = False
    """Whether the machine that wrote it keeps the serial. Releases before 0.3 did not."""


class Upload(Struct, frozen=True):
    name: Annotated[str, Meta(max_length=255)]
    data: bytes


class Request(Struct, frozen=True):
    number: Count
    """Grows with each request of a viewer, and the owner takes each number once."""
    kind: Literal["fork", "ask", "cancel"]
    operation: _Word = ""
    turn: Count = 0
    target: _Word = ""
    text: Annotated[str, Meta(max_length=MAX_PROMPT)] = ""
    uploads: Annotated[list[Upload], Meta(max_length=4)] = field(default_factory=list)


class Mailbox(Struct, frozen=True):
    """From a viewer to the owner."""

    secret: bytes
    """From the link, which the relay and other writers do not have."""
    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
    requests: Annotated[list[Request], Meta(max_length=MAX_REQUESTS)]


class Outcome(Struct):
    number: int
    kind: str
    code: Code
    target: str = ""
    turn: int = 0
    """The turn that a fork starts after, or the turn that answered a prompt."""
    ran_as: int = 0
    """Which of the share's turns it was."""

    @property
    def is_open(self) -> bool:
        return self.code in (Code.QUEUED, Code.OWNER_BUSY, Code.RUNNING)


class Payload(Struct, frozen=True, array_like=True):
    """An encrypted file. Each has a key of its own, so knowing one opens nothing published later."""

    digest: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    key: bytes
    size: Annotated[int, Meta(ge=0, le=2 * MAX_ROW_BYTES)]


class Chunk(Struct, frozen=True, array_like=True):
    first_seq: Count
    rows: Count
    turns_before: Count
    payload: Payload


class Stream(Struct, frozen=True):
    """The closed turns of the shared session, or of a fork."""

    header: Header
    base: Count = 0
    """A fork's first rows are the shared session's, and are not published twice."""
    base_turns: Count = 0
    chunks: list[Chunk] = field(default_factory=list)
    attachments: dict[str, Payload] = field(default_factory=dict)
    turns: Count = 0
    running: bool = False
    held: bool = False

    @property
    def payloads(self) -> list[Payload]:
        return [*(chunk.payload for chunk in self.chunks), *self.attachments.values()]


class ViewerState(Struct, frozen=True):
    """From the owner to one viewer."""

    admission: Admission
    handled: int
    serial: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    title: str = ""
    mode: str = ""
    allow_fork: bool = False
    drive: bool = False
    source: Stream | None = None
    forks: dict[str, Stream] = field(default_factory=dict)
    allow_import: bool = False

    @property
    def streams(self) -> list[Stream]:
        return [*filter(None, [self.source]), *self.forks.values()]


def default_target(*, drive: bool, allow_fork: bool) -> str:
    """Of a prompt that names none. Empty means the viewer's newest fork, if that is current."""
    return SOURCE if drive and not allow_fork else ""


def current_fork(forked_after: dict[str, int], turns_read: int) -> str | None:
    """The newest fork, if it has all the turns that the asker has read."""
    return next((child for child, turn in list(forked_after.items())[-1:] if turn >= turns_read), None)
