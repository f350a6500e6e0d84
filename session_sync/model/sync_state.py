"""Defines the values that describe the sync state of a selected session."""

import json
from enum import StrEnum, auto

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.i18n.messages import Message, Text, is_in_catalogue, tr
from session_sync.text import formatting

_MAX_FILES_NAMED = 10
# With these codes, a session's detail is a fact: host names, folders, a git remote, event types or a plugin's name.
_CODES_WITH_A_FACT = (
    Code.COPIES,
    Code.HELD_ELSEWHERE,
    Code.SEVERAL_WORKSPACES,
    Code.FOLDER_MISSING,
    Code.SAME_NAME,
    Code.OTHER_PROJECT,
    Code.NO_WORKSPACE,
    Code.UNKNOWN_EVENT,
    Code.PRESET_MISSING,
    Code.PROVIDER_MISSING,
)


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
    last_prompt: str = ""
    """The side's newest prompt. `prompt` is its first."""
    copy: str = ""
    """The name of the conflict copy that holds the side, if it is neither the local nor the stored log."""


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
    def differences(self) -> list[Text]:
        """Return sentences for the user on how this machine differs from the machine that ran the last turn.

        `host` is the other machine's name, and `there` and `here` are the two git checkouts, as `branch@commit`. A
        field is empty if the machines do not differ in that respect.
        """
        lines: list[Text] = []
        if self.there:
            lines.append(self._checkout_difference())
        # `changed` and `missing` list the files that the session edited, and that differ or do not exist here.
        if self.changed:
            files = _file_list(self.changed)
            lines.append(tr("Of the files that the session edited, these are different here: {files}.", files=files))
        if self.missing:
            files = _file_list(self.missing)
            lines.append(tr("Of the files that the session edited, these are missing here: {files}.", files=files))
        if self.shell:
            lines.append(tr("The shell is {shell} here, and was another there.", shell=self.shell))
        # `reminders` counts the reminders that the session scheduled on the other machine, which are not synced.
        if self.reminders:
            lines.append(tr("Scheduled reminders stay on {host} ({number}).", host=self.host, number=self.reminders))
        return lines

    def _checkout_difference(self) -> Message:
        """Return the sentence that names the two machines' git checkouts."""
        if not self.here:
            return tr("{host} was on {there}, and this checkout is on no commit.", host=self.host, there=self.there)
        return tr(
            "{host} was on {there}, and this checkout is on {here}.", host=self.host, there=self.there, here=self.here
        )


def is_detail_outdated(code: Code, detail: Text) -> bool:
    """Tell whether a session's saved detail came from another release, and cannot be worded in the reader's language.

    That is so for a message that has been reworded since, and for the English sentence that an earlier release saved.
    """
    if isinstance(detail, str):
        return bool(detail) and code not in _CODES_WITH_A_FACT
    return not is_in_catalogue(detail)


def _file_list(paths: tuple[str, ...]) -> Text:
    """List the first few paths in quotes, and count the others."""
    names = [json.dumps(path, ensure_ascii=False) for path in paths[:_MAX_FILES_NAMED]]
    if len(paths) <= _MAX_FILES_NAMED:
        return formatting.listed(names)
    return tr(
        "{files} and {number} more", files=formatting.comma_separated(names), number=len(paths) - _MAX_FILES_NAMED
    )
