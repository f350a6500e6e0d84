"""What the repository and each machine record about a session or a machine, and the one rule that merges it.

Each part of a session's record carries a stamp, and of two versions the one with the higher stamp holds.
"""

from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct

LATEST_TIME = 2 * 10**14
Time = Annotated[int, Meta(ge=0, le=LATEST_TIME)]
Stamp = tuple[Time, str]
"""A hybrid logical clock in milliseconds, and the id of the machine that took it."""

NO_MACHINE = ""
"""In the stamp of a decision that was only inferred from the repository's files."""
UNKNOWN_MACHINE = "0"
"""In the stamp of a decision that is written down, and that no user of this release has made."""
KEPT_OUT: Stamp = (0, NO_MACHINE)
"""The stamp of a removal that only keeps this machine's rules away. Any pick outranks it."""
BY_RULE = 1
"""The time of a pick that did not name the session. Any removal outranks it."""


def time_after(earlier: int, now: int = 0) -> int:
    """Return `now`, unless a wrong clock would put a change before the one that it replaces."""
    return min(max(now, earlier + 1), LATEST_TIME)


class RecordState(StrEnum):
    SELECTED = auto()
    ARCHIVED = auto()
    FREED = auto()
    """Archived, and no longer stored in the repository."""
    REMOVED = auto()
    PURGED = auto()

    @property
    def is_stored(self) -> bool:
        return self in STORED

    @property
    def is_archived(self) -> bool:
        return self in (RecordState.ARCHIVED, RecordState.FREED)


STORED = (RecordState.SELECTED, RecordState.ARCHIVED)


class _Part(Struct, frozen=True, order=True, array_like=True, gc=False):
    """Parts compare by their stamps first, and then by their values, so that no two different ones are tied."""


class Choice(_Part, frozen=True):
    stamp: Stamp
    state: RecordState
    created_at: Time = 0
    """With the id, this tells which session is meant. It is 0 where that is not known."""
    key: str = ""
    """The key of the session's workspace. It is set once the repository has had the session."""


class Title(_Part, frozen=True):
    time: Time = 0
    text: str = ""


class Pin(_Part, frozen=True):
    time: Time = 0
    is_pinned: bool = False


class Record(Struct, frozen=True, array_like=True, gc=False):
    choice: Choice
    title: Title = Title()
    pin: Pin = Pin()

    @property
    def state(self) -> RecordState:
        return self.choice.state

    def merged(self, other: "Record") -> "Record":
        return Record(max(self.choice, other.choice), max(self.title, other.title), max(self.pin, other.pin))

    def trimmed(self) -> "Record":
        """Nothing but the decision is kept of a session that has left the repository."""
        return self if self.state.is_stored else Record(self.choice)

    def is_ahead_of(self, other: "Record") -> bool:
        has_newer_parts = self.title > other.title or self.pin > other.pin
        return self.choice.stamp > other.choice.stamp or (has_newer_parts and other.state.is_stored)

    def is_owed_to(self, listed: "Record | None") -> bool:
        """Tell whether a repository with that record lacks this one, and may hear of it.

        It never hears of a session that was removed or archived before it was sent.
        """
        if listed and not self.is_ahead_of(listed):
            return False
        is_known_there = bool(listed and (listed.state.is_stored or not self.state.is_stored))
        return is_known_there or bool(self.choice.key) or self.state is RecordState.SELECTED

    def decided(self, state: RecordState, machine: str, now: int = 0, created_at: int = 0) -> "Record":
        """Return the record after a new decision. Without `now`, it outranks only what this record says."""
        old = self.choice
        is_sent_anew = state.is_stored and not old.state.is_stored
        stamp = time_after(old.stamp[0], now), machine
        choice = Choice(stamp, state, created_at or old.created_at, "" if is_sent_anew else old.key)
        return Record(choice, self.title, self.pin).trimmed()


UNPICKED = Record(Choice(KEPT_OUT, RecordState.REMOVED))


def newest(mine: Record | None, listed: Record | None) -> Record | None:
    """Merge this machine's record of a session with the repository's."""
    if mine and listed:
        return mine.merged(listed).trimmed() if mine.is_ahead_of(listed) else listed
    return mine or listed


def ids_in(records: dict[str, Record], *states: RecordState) -> set[str]:
    return {session_id for session_id, record in records.items() if record.choice.state in states}


class MachineRecord(Struct, frozen=True):
    host: str
    release: str
    written: Time
    """When it last wrote, by a clock that never goes back."""
    key: str = ""
    """The id of the key that it wrote with."""
