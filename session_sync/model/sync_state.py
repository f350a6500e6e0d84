"""How a selected session stands."""

import json
from enum import StrEnum, auto

from msgspec import Struct

from session_sync.text import formatting

_FILES_NAMED = 10


class SyncState(StrEnum):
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
        return self in (SyncState.BLOCKED, SyncState.CONFLICT, SyncState.HELD, SyncState.DAMAGED)


class PendingRemoval(StrEnum):
    NO = ""
    REMOVED = auto()


class KeptSide(StrEnum):
    MINE = auto()
    THEIRS = auto()


class ConflictSide(Struct, frozen=True):
    """One side of a conflict."""

    host: str
    turns: int
    time: int
    prompt: str
    after: int
    """The last turn that both sides have."""


class MachineDifferences(Struct, frozen=True, omit_defaults=True):
    """How this machine differs from the one that ran a session's last turn. It holds until the next turn here."""

    turns: int
    host: str = ""
    there: str = ""
    here: str = ""
    """The two checkouts, if they differ, as `branch@commit`."""
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    shell: str = ""
    """This machine's, if the other had another."""
    reminders: int = 0
    preset: str = ""
    provider: str = ""

    @property
    def differences(self) -> list[str]:
        checkouts = f"{self.host} was on {self.there}, and this checkout is on {self.here or 'no commit'}."
        lines = [checkouts] if self.there else []
        for what, paths in (("different", self.changed), ("missing", self.missing)):
            more = [f"{len(paths) - _FILES_NAMED} more"] if len(paths) > _FILES_NAMED else []
            named = formatting.listed([*(json.dumps(path, ensure_ascii=False) for path in paths[:_FILES_NAMED]), *more])
            lines += [f"Of the files that the session edited, these are {what} here: {named}."] if paths else []
        lines += [f"The shell is {self.shell} here, and was another there."] if self.shell else []
        return lines + ([f"Scheduled reminders stay on {self.host} ({self.reminders})."] if self.reminders else [])
