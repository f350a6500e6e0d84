"""Defines what the repository and each machine record about a session or a machine, and how records merge.

Each part of a session's record carries a timestamp. Of two versions of a part, the one with the later timestamp wins.
"""

from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct

from session_sync.model.work import Announcement, Takeover

LATEST_TIME = 2 * 10**14
Time = Annotated[int, Meta(ge=0, le=LATEST_TIME)]
Timestamp = tuple[Time, str]
"""A timestamp: the reading of a hybrid logical clock in milliseconds, and the id of the machine that took it."""

NO_MACHINE = ""
"""The machine id in the timestamp of a decision that was only inferred from the repository's files."""
UNKNOWN_MACHINE = "0"
"""The machine id in the timestamp of a decision that is written down, but was made by no user of this release."""
KEPT_OUT: Timestamp = (0, NO_MACHINE)
"""The timestamp of a removal that only stops this machine's rules from adding the session. Any pick outranks it."""
BY_RULE = 1
"""The time of a pick that did not name the session, such as a rule's. Any removal outranks it."""


def time_after(earlier: int, now: int = 0) -> int:
    """Return the time, in milliseconds, for a change that replaces a change made at the time `earlier`.

    The later change wins a merge, so the result has to be after `earlier`. The result is `now`, or `earlier + 1` if
    `now` is omitted or a wrong clock makes it too early. It never exceeds the largest time that a record can store.
    """
    return min(max(now, earlier + 1), LATEST_TIME)


class RecordState(StrEnum):
    """A record's state says whether its session is selected, archived, or taken out of the repository."""

    SELECTED = auto()
    ARCHIVED = auto()
    FREED = auto()
    """The session is archived, and no longer stored in the repository."""
    REMOVED = auto()
    PURGED = auto()

    @property
    def is_stored(self) -> bool:
        """Tell whether the repository keeps the logs of a session in this state."""
        return self in STORED

    @property
    def is_archived(self) -> bool:
        """Tell whether the session is archived, with its logs still in the repository or already deleted (FREED)."""
        return self in (RecordState.ARCHIVED, RecordState.FREED)


STORED = (RecordState.SELECTED, RecordState.ARCHIVED)


class _Part(Struct, frozen=True, order=True, array_like=True, gc=False):
    """A part of a record is merged on its own, by taking the greater of two versions.

    Parts compare by their timestamps first, and then by their values, so that no two different ones are tied.
    """


class Choice(_Part, frozen=True):
    """A Choice is the latest decision about a session: to select, archive, free, remove or purge it."""

    stamp: Timestamp
    state: RecordState
    created_at: Time = 0
    """The session's creation time, or 0 if it is unknown. Together with the id, it identifies the session."""
    key: str = ""
    """The key of the session's workspace. It is set once the repository has had the session."""


class Title(_Part, frozen=True):
    """A Title is a session's title, with the time at which it was set."""

    time: Time = 0
    text: str = ""


class Pin(_Part, frozen=True):
    """A Pin says whether a session is pinned, and when that was last changed."""

    time: Time = 0
    is_pinned: bool = False


class Record(Struct, frozen=True, array_like=True, gc=False):
    """A Record is a session's entry in the selection: the decision about it, its title and its pin."""

    choice: Choice
    title: Title = Title()
    pin: Pin = Pin()

    @property
    def state(self) -> RecordState:
        return self.choice.state

    def merged(self, other: "Record") -> "Record":
        """Return a record with the newer decision (`choice`), the newer title and the newer pin of the two records.

        Each part compares by its timestamp first, so `max` picks the newer version.
        """
        return Record(max(self.choice, other.choice), max(self.title, other.title), max(self.pin, other.pin))

    def trimmed(self) -> "Record":
        """Return the record without its title and pin if the session has left the repository, or else unchanged."""
        # `is_stored` says that the repository keeps the session's logs. `choice` is the decision about the session.
        return self if self.state.is_stored else Record(self.choice)

    def is_ahead_of(self, other: "Record") -> bool:
        """Tell whether this record has a newer decision (`choice`), title or pin than `other`.

        If `other` says that the session has left the repository, only a newer decision counts, because the record of
        such a session keeps no title or pin.
        """
        # Titles and pins compare by their timestamps first, so the greater value is the newer one.
        has_newer_parts = self.title > other.title or self.pin > other.pin
        return self.choice.stamp > other.choice.stamp or (has_newer_parts and other.state.is_stored)

    def must_be_sent_to(self, listed: "Record | None") -> bool:
        """Tell whether this machine has to send this record to the repository.

        `listed` is the repository's record of the same session, or None if the repository has no record.
        """
        if listed and not self.is_ahead_of(listed):
            return False
        # A state `is_stored` if the repository keeps the logs of a session in that state.
        is_new_to_repository = not listed or (self.state.is_stored and not listed.state.is_stored)
        if not is_new_to_repository:
            return True
        # The repository has no record of the session, or this record would bring a removed session back. Send the
        # record only if the session is selected or was sent before. One that the user removed or archived before its
        # first send stays private.
        was_sent = bool(self.choice.key)  # The workspace key is set once the repository has had the session.
        return was_sent or self.state is RecordState.SELECTED

    def with_decision(self, state: RecordState, machine: str, now: int = 0, created_at: int = 0) -> "Record":
        """Return a copy of the record with a new decision: the machine with the id `machine` has chosen `state`.

        `now` is the time of the decision. Without `now`, the new timestamp is only just later than the old timestamp,
        so a decision that a user has made since then still wins a merge. `created_at` is the session's creation time,
        and 0 keeps the creation time that the record already has.
        """
        previous = self.choice
        # A workspace key in the decision means that the session has been sent. If a session returns to the repository
        # after its logs were taken out, the key is cleared, so that the session counts as unsent.
        must_be_sent_again = state.is_stored and not previous.state.is_stored
        choice = Choice(
            stamp=(time_after(previous.stamp[0], now), machine),
            state=state,
            created_at=created_at or previous.created_at,
            key="" if must_be_sent_again else previous.key,
        )
        return Record(choice, self.title, self.pin).trimmed()


UNSELECTED = Record(Choice(KEPT_OUT, RecordState.REMOVED))
"""The record of a session that nobody has selected."""


def merge_records(mine: Record | None, listed: Record | None) -> Record | None:
    """Merge this machine's record of a session (`mine`) with the repository's (`listed`). Either may be None."""
    if mine and listed:
        # `trimmed` drops the title and the pin if the session has left the repository. If `mine` has nothing newer, the
        # repository's record is the result as it is.
        return mine.merged(listed).trimmed() if mine.is_ahead_of(listed) else listed
    return mine or listed


def ids_in(records: dict[str, Record], *states: RecordState) -> set[str]:
    """Return the ids of the sessions whose record has one of the given states."""
    return {session_id for session_id, record in records.items() if record.choice.state in states}


class MachineRecord(Struct, frozen=True, omit_defaults=True):
    """A MachineRecord is what the repository index says about one machine that writes to it."""

    host: str
    release: str
    written: Time
    """The time of the machine's last write, by a clock that never goes back."""
    key: str = ""
    """The id of the repository key that the machine last wrote with."""
    running: dict[str, Announcement] = {}
    """The work that is under way on the machine, by session id."""
    takeovers: dict[str, Takeover] = {}
    """By session id, the other machine's work that this machine has gone on without. It stays until that work ends."""


class MachineWork(Struct, frozen=True):
    """This is the part of a machine's record that is about work under way. The fields are those of `MachineRecord`."""

    running: dict[str, Announcement] = {}
    takeovers: dict[str, Takeover] = {}

    @classmethod
    def of(cls, record: MachineRecord | None) -> "MachineWork":
        return cls(record.running, record.takeovers) if record else cls()

    @property
    def session_ids(self) -> set[str]:
        return self.running.keys() | self.takeovers.keys()
