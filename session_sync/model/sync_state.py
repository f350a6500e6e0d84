"""Defines the values that describe the sync state of a selected session."""

import json
from enum import StrEnum, auto

from msgspec import Struct

from session_sync.text import formatting

_MAX_FILES_NAMED = 10


class SyncState(StrEnum):
    """A sync state says how a session here compares with its stored copy. `docs/reference/commands.md` lists them."""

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
        """Tell whether a session in this state needs the user's attention before it can sync."""
        return self in (SyncState.BLOCKED, SyncState.CONFLICT, SyncState.HELD, SyncState.DAMAGED)


class PendingRemoval(StrEnum):
    """A PendingRemoval says whether a removed session still waits to leave the repository. `NO` is falsy."""

    NO = ""
    REMOVED = auto()


class KeptSide(StrEnum):
    """A KeptSide names the side of a conflict that the user prefers: this machine's, or the repository's."""

    MINE = auto()
    THEIRS = auto()


class ConflictSide(Struct, frozen=True):
    """A ConflictSide summarises the turns that one machine added after the two sides of a conflict diverged."""

    host: str
    turns: int
    time: int
    prompt: str
    after: int
    """The number of the last turn that both sides have."""


class MachineDifferences(Struct, frozen=True, omit_defaults=True):
    """MachineDifferences says how this machine differs from the one that ran a session's last turn.

    It is valid until the next turn on this machine.
    """

    turns: int
    host: str = ""
    there: str = ""
    here: str = ""
    """This machine's checkout as `branch@commit`. `there` is the other machine's. Both are empty if they match."""
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    shell: str = ""
    """This machine's shell, or empty if the other machine had the same one."""
    reminders: int = 0
    preset: str = ""
    provider: str = ""

    @property
    def differences(self) -> list[str]:
        """Return sentences for the user on how this machine differs from the machine that ran the last turn.

        `host` is the other machine's name, and `there` and `here` are the two git checkouts, as `branch@commit`. A
        field is empty if the machines do not differ in that respect.
        """
        lines = []
        if self.there:
            lines.append(f"{self.host} was on {self.there}, and this checkout is on {self.here or 'no commit'}.")
        # `changed` and `missing` list the files that the session edited, and that differ or do not exist here.
        for adjective, paths in (("different", self.changed), ("missing", self.missing)):
            if not paths:
                continue
            names = [json.dumps(path, ensure_ascii=False) for path in paths[:_MAX_FILES_NAMED]]
            if len(paths) > _MAX_FILES_NAMED:
                names.append(f"{len(paths) - _MAX_FILES_NAMED} more")
            file_list = formatting.listed(names)
            lines.append(f"Of the files that the session edited, these are {adjective} here: {file_list}.")
        if self.shell:
            lines.append(f"The shell is {self.shell} here, and was another there.")
        # `reminders` counts the reminders that the session scheduled on the other machine, which are not synced.
        if self.reminders:
            lines.append(f"Scheduled reminders stay on {self.host} ({self.reminders}).")
        return lines
