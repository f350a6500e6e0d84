"""How a selected session stands."""

from enum import StrEnum, auto

from msgspec import Struct


class Standing(StrEnum):
    SYNCED = auto()
    AHEAD = auto()
    BEHIND = auto()
    WAITING = auto()
    PENDING = auto()
    BLOCKED = auto()
    CONFLICT = auto()
    HELD = auto()
    DAMAGED = auto()
    ARCHIVED = auto()

    @property
    def needs_user(self) -> bool:
        return self in (Standing.BLOCKED, Standing.CONFLICT, Standing.HELD, Standing.DAMAGED)


class Leaving(StrEnum):
    NO = ""
    REMOVED = auto()
    ARCHIVED = auto()


class Side(StrEnum):
    MINE = auto()
    THEIRS = auto()


class Branching(Struct, frozen=True):
    """One side of a conflict."""

    host: str
    turns: int
    time: int
    prompt: str
    after: int
    """The last turn that both sides have."""
