"""All that a plan can ask for. `apply/receive.py` and `apply/send.py` each match every kind of theirs."""

from msgspec import Struct

from session_sync.harness.format.history import Attachment, TurnBoundary
from session_sync.model.records import Record, Title
from session_sync.repo.documents import HeldTurns


class Send(Struct, frozen=True):
    log: str
    stop: TurnBoundary
    extend: bool
    copy: str = ""
    trailing: int = 0
    """How many rows after `stop` go too."""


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
    title: Title


class Publish(Struct, frozen=True):
    record: Record


class Allow(Struct, frozen=True):
    fingerprints: frozenset[str]


class NoteHeldTurns(Struct, frozen=True):
    note: HeldTurns


class NoteOrigin(Struct, frozen=True):
    origin: str


class DropCopy(Struct, frozen=True):
    session: str
    copy: str
    version: str


Inbound = Receive | ReceiveFiles | Retitle
"""Changes this machine."""
Outbound = Send | SendFiles | Publish | Allow | NoteHeldTurns | NoteOrigin | DropCopy
"""Changes the repository."""
