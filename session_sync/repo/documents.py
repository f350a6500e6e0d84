"""Defines, reads and writes the repository's JSON files, each of which is one compact line."""

from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.rows import Count, Header, decode
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.repo.store import Store

T = TypeVar("T")
ShortString = Annotated[str, Meta(min_length=1, max_length=4096)]

_TRANSFERS_KEPT = 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class CamelCase(Struct, frozen=True, gc=False, rename="camel"):
    """This is the base of the documents whose JSON keys are in camel case."""


class RepositoryFile(CamelCase, frozen=True, omit_defaults=True):
    """This file holds the repository's id, and the digests of its former addresses."""

    version: Literal[1]
    id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    moved_from: list[ShortString] = []


class Project(CamelCase, frozen=True, omit_defaults=True):
    """A project is a workspace's entry in the repository index."""

    name: ShortString
    origin: str | None = None
    """The project's git remote. It is None if that is unknown, and empty if the project is known to have none."""
    aliases: tuple[ShortString, ...] = ()
    """Other spellings of the origin, and the origin of the project that this one was forked from."""


class AllowedFindings(CamelCase, frozen=True):
    """This file lists the findings in a session that the user allows to be sent."""

    version: Literal[1]
    fingerprints: list[ShortString]


class HeldTurns(CamelCase, frozen=True):
    """This file says that a machine has `turns` turns of a session that it may not send.

    It applies only while the stored log is `after` turns long.
    """

    version: Literal[1]
    host: ShortString
    after: Count
    turns: Count
    machine: str = ""


class CheckoutInfo(CamelCase, frozen=True, omit_defaults=True):
    """This file describes the project's checkout on the machine that sent the session's last turn."""

    version: Literal[1]
    host: ShortString
    branch: str = ""
    commit: str = ""
    shell: str = "bash"
    reminders: Count = 0
    files: dict[str, str] = {}
    """A short hash of each file that the session edited, by its path in the workspace. It is empty if deleted.

    If the repository has the checkout's state, only the files that git ignores are listed.
    """
    is_worktree: bool = False
    """Whether the checkout is a linked worktree, and not the project's main one."""
    is_unseen: bool = False
    """Whether the folder is a checkout about which git could not be asked, so that other files may have changed."""


class CopyNote(CamelCase, frozen=True):
    """This file names the machine that a conflict copy came from."""

    version: Literal[1]
    host: ShortString


class Transfer(CamelCase, frozen=True, omit_defaults=True):
    """A transfer notes that one machine sent ("push") or received ("pull") turns of a session."""

    host: ShortString
    at: ShortString
    direction: Literal["push", "pull"]
    events: Count
    """For a push, the log's length in rows afterwards. For a pull, the number of rows that it brought."""
    result: Literal["ok", "conflict"]
    machine: str = ""
    """The machine's id, which tells apart machines that share a host name."""


class TransferList(CamelCase, frozen=True):
    """This is a session's transfers file, which lists its most recent transfers."""

    version: Literal[2]
    records: list[Transfer]


class ArtifactHeader(CamelCase, frozen=True):
    """This is the first line of a stored log's artifact."""

    type: Literal["dsh-session-sync"]
    version: int
    workspace: str
    inherited_event_count: Count
    session: Header


class PartHeader(CamelCase, frozen=True):
    """This is the first line of a stored log's part, which links the part to the rows before it."""

    type: Literal["session-sync-part"]
    version: int
    first_seq: Count
    after: str
    """The SHA-256 of the last row before this part."""


class EncryptionMarker(CamelCase, frozen=True):
    """This is the `sync.json` of an encrypted repository. Its version stops any program that reads only format 2."""

    type: Literal["session-sync-sealed"]
    version: Literal[3]
    key: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]


class Versioned(Struct):
    """This reads only the version of a document, whatever else the document holds."""

    version: int


def encode(document: object, kind: Any = None) -> bytes:
    """Return the document as one line of JSON, after checking that it decodes as `kind` (by default, its own type).

    Without the check, one machine could write an invalid file, which all the other machines would then fail to read.
    """
    data = msgspec.json.encode(document) + b"\n"
    decode(data, kind or type(document))
    return data


def load(store: Store, path: str, kind: type[T]) -> T | None:
    """Return the decoded file, or None if it does not exist. Raise MalformedError if it is invalid."""
    data = store.read(path)
    if data is None:
        return None
    return decode(data.removeprefix(_BYTE_ORDER_MARK), kind)


def load_if_readable(store: Store, path: str, kind: type[T]) -> T | None:
    """Return the decoded file, or None if it is missing or invalid."""
    with suppress(MalformedError):
        return load(store, path, kind)
    return None


def load_index_file(store: Store, path: str, kind: type[T], version: int = 1) -> T | None:
    """Return a decoded file of the repository index, or None if it does not exist.

    Nothing can be synced without the index, so a file that is invalid or newer than `version` raises UserError.
    """
    try:
        return load(store, path, kind)
    except MalformedError:
        versioned = load_if_readable(store, path, Versioned)
        if versioned and versioned.version > version:
            message = tr(
                "The repository's {path} has format version {version}, and this release does not know it.",
                path=path,
                version=versioned.version,
            )
            raise UserError(Code.REPOSITORY_TOO_NEW, message, tr("Upgrade session-sync on this machine.")) from None
        raise UnreadableIndexError(tr("The repository's {path} cannot be read.", path=path)) from None


class UnreadableIndexError(UserError):
    """A file of the repository index is missing or damaged. `init` can rebuild it from the stored sessions."""

    def __init__(self, message: Text) -> None:
        remedy = tr(
            "Restore it from the git history, or rebuild it from the stored sessions: {command}",
            command=own_command("init"),
        )
        super().__init__(Code.ROSTER_UNREADABLE, message, remedy)


def read_transfers(store: Store, path: str) -> list[Transfer]:
    """Return the notes of which machines sent or received a session, or none if their file is missing or invalid."""
    document = load_if_readable(store, path, TransferList)
    return document.records if document else []


def with_transfer(store: Store, path: str, transfer: Transfer) -> bytes:
    """Return the new content of a session's transfers file, which notes who sent or received the session and when.

    `transfer` is added to the notes at `path`. Duplicates are dropped, and so are the oldest notes beyond the limit.
    """
    transfers = [*read_transfers(store, path), transfer]
    unique = {(entry.host, entry.at, entry.direction): entry for entry in transfers}
    oldest_first = sorted(unique.values(), key=lambda entry: entry.at)
    return encode(TransferList(2, oldest_first[-_TRANSFERS_KEPT:]))


def sender_of(events: int, transfers: list[Transfer]) -> str:
    """Return the host name of the machine that first sent enough rows to make the stored log `events` rows long.

    `transfers` are the session's notes of sends ("push") and receives. Each send notes the log's resulting length in
    its field `events`. The result is empty if the sender is unknown.
    """
    pushes = [transfer for transfer in transfers if transfer.result == "ok" and transfer.direction == "push"]
    # A full list may have lost its oldest notes. Unless a remaining push left the log shorter than `events`, the push
    # that we are looking for may be among the lost notes, and a later sender would be named by mistake.
    may_have_lost_notes = len(transfers) >= _TRANSFERS_KEPT
    if may_have_lost_notes and not any(push.events < events for push in pushes):
        return ""
    long_enough = [push for push in pushes if push.events >= events]
    return min(long_enough, key=lambda push: (push.events, push.at)).host if long_enough else ""
