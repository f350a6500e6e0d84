"""Defines how machines tell each other of work under way in a session, and of how a conflict was settled."""

from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct

from session_sync.system import clock

Milliseconds = Annotated[int, Meta(ge=0, le=10**14)]


class Waiting(StrEnum):
    """Waiting names what a session's work waits for, while the agent itself is not running."""

    APPROVAL = auto()
    ANSWER = auto()
    SUBAGENT = auto()
    JOB = auto()


class Work(Struct, frozen=True):
    """Work is a turn, a subagent or a background job that is under way in a session on this machine."""

    since: Milliseconds
    """When the turn began or, if it waits, when the wait began."""
    waiting: Waiting | None = None


class Announcement(Struct, frozen=True):
    """An announcement, in a machine's record, tells the other machines of work that they should not type over."""

    work: Work
    after: int
    """The number of stored turns on top of which the work runs."""
    started: Milliseconds
    """When this work was first seen to run. It identifies the work, and stays the same when `work` changes."""


class Takeover(Struct, frozen=True):
    """A takeover is the user's decision to go on with a session although another machine has announced work in it."""

    machine: str
    """The id of the machine whose work is overtaken. `after` and `started` are those of its announcement."""
    after: int
    started: Milliseconds

    @classmethod
    def of(cls, machine: str, announcement: Announcement) -> "Takeover":
        """Return the takeover of the work that the machine with the id `machine` has announced."""
        return cls(machine, announcement.after, announcement.started)


class RunningElsewhere(Struct, frozen=True):
    """This is another machine's announcement, as `status` and the web page show it. The times are in ISO 8601."""

    host: str
    since: str
    waiting: Waiting | None
    last_heard: str
    """When that machine last wrote to the repository. It may have been asleep or offline since."""
    takeover: Takeover
    """The decision to record if the user goes on here all the same."""

    @classmethod
    def of(cls, machine: str, host: str, written: int, announcement: Announcement) -> "RunningElsewhere":
        """Describe an announcement of the machine with the id `machine`, whose last write was at `written`."""
        work = announcement.work
        since, last_heard = clock.iso(work.since / 1000), clock.iso(written / 1000)
        return cls(host, since, work.waiting, last_heard, Takeover.of(machine, announcement))


class TakenOver(Struct, frozen=True):
    """This says that the user went on with a session on the machine `host`, while this machine was at work in it."""

    host: str
    after: int
    """The number of turns that both machines had."""


class SplitReason(StrEnum):
    """A reason says why one side of a session became a session of its own."""

    RESOLVED = auto()
    """The user resolved a conflict."""
    TAKEOVER = auto()
    """The user went on at one machine while the other was at work."""
    INTERRUPTED = auto()
    """A turn was cut off, and the session went on elsewhere without it."""


class Split(Struct, frozen=True, omit_defaults=True):
    """A split records that one side of the session `original` became the session `new`."""

    original: str
    new: str
    side: str
    """A hash of that side's first own rows, by which the machine that ran them knows that they are settled."""
    reason: SplitReason
    moved_host: str
    """The host name of the machine whose turns are in the new session."""
    other_host: str
    """The host name of the machine whose turns are in the original session."""
    by: str
    """The id of the machine that made the split."""
    at: Milliseconds
    number: int = 0
    """The number of splits that the original session had before this one. Unlike `at`, it depends on no clock."""
    turns: int = 0
    """The number of turns that the new session began with."""
    goes_on: str = ""
    """The id of the session that the conversation goes on in, or empty if the user kept both alike."""
