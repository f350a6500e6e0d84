"""Defines the values that describe the sync state of a selected session."""

from enum import StrEnum, auto

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.i18n.messages import Text, is_in_catalogue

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
    subagent: str = ""
    """The id of the subagent whose turns are described, if the session's own logs have not diverged."""


class MachineDifferences(Struct, frozen=True, omit_defaults=True):
    """MachineDifferences says how this machine differs from the one that ran a session's last turn.

    It is valid until the next turn on this machine. The commits and files that it names are only those which no
    `CheckoutDifference` covers.
    """

    turns: int
    host: str = ""
    there: str = ""
    here: str = ""
    """This machine's checkout as `branch@commit`. `there` is the other machine's. Both are empty if they match."""
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    unreadable: tuple[str, ...] = ()
    expected: dict[str, str] = {}
    """The other machine's hash of each file that is `changed`, `missing` or `unreadable` here."""
    is_unseen: bool = False
    """Whether the other machine could not ask git what had changed."""
    shell: str = ""
    """This machine's shell, or empty if the other machine had the same one."""
    reminders: int = 0
    preset: str = ""
    provider: str = ""
    told: str = ""
    """A hash of the differences that the model was last told of, or empty if it was told of none."""


def is_detail_outdated(code: Code, detail: Text) -> bool:
    """Tell whether a session's saved detail came from another release, and cannot be worded in the reader's language.

    That is so for a message that has been reworded since, and for the English sentence that an earlier release saved.
    """
    if isinstance(detail, str):
        return bool(detail) and code not in _CODES_WITH_A_FACT
    return not is_in_catalogue(detail)
