"""Defines the actions that a plan can ask for.

`apply/receive.py` carries out every inbound kind, and `apply/send.py` every outbound kind.
"""

from msgspec import Struct

from session_sync.harness.format.history import Attachment, TurnBoundary
from session_sync.model.records import Record, Title
from session_sync.model.work import Split
from session_sync.repo.documents import HeldTurns


class Send(Struct, frozen=True):
    """Send the log with the id `log` to the repository, up to the turn boundary `stop`."""

    log: str
    stop: TurnBoundary
    extend: bool
    """Whether to append to the stored log instead of replacing it."""
    copy: str = ""
    """The name of the conflict copy to write to, or empty for the session's own stored log."""
    trailing: int = 0
    """The number of rows after `stop` that are sent too."""


class Receive(Struct, frozen=True):
    """Import the stored log with the id `log`. If it is new here, it gets `folder` as its working folder."""

    log: str
    folder: str
    keep: int
    """The number of local rows that stay in front of the new ones."""


class SendFiles(Struct, frozen=True):
    files: frozenset[Attachment]


class ReceiveFiles(Struct, frozen=True):
    files: frozenset[Attachment]


class Retitle(Struct, frozen=True):
    """Give the local log a new title."""

    title: Title


class Publish(Struct, frozen=True):
    """Write the session's record to the repository index."""

    record: Record


class Allow(Struct, frozen=True):
    """Store the fingerprints of the findings that the user allows to be sent."""

    fingerprints: frozenset[str]


class NoteHeldTurns(Struct, frozen=True):
    """Tell the other machines that this one has turns which it may not send."""

    note: HeldTurns


class NoteOrigin(Struct, frozen=True):
    """Store the git remote of the session's project. An empty one says that the project has none."""

    origin: str
    aliases: tuple[str, ...] = ()


class DropCopy(Struct, frozen=True):
    """Delete a resolved conflict copy from the repository, if it still has this version."""

    session: str
    copy: str
    version: str


class NoteSplit(Struct, frozen=True):
    """Tell the other machines that this session was made from one side of another."""

    split: Split


Inbound = Receive | ReceiveFiles | Retitle
"""An inbound action changes this machine."""
Outbound = Send | SendFiles | Publish | Allow | NoteHeldTurns | NoteOrigin | DropCopy | NoteSplit
"""An outbound action changes the repository."""
