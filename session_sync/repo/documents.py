"""The repository's JSON files: one compact line each."""

from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.harness.format.rows import Count, Header, decode
from session_sync.repo.store import Store

T = TypeVar("T")
Text = Annotated[str, Meta(min_length=1, max_length=4096)]

_TRANSFERS_KEPT = 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class CamelCase(Struct, frozen=True, gc=False, rename="camel"):
    pass


class RepositoryFile(CamelCase, frozen=True, omit_defaults=True):
    version: Literal[1]
    id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    moved_from: list[Text] = []


class Project(CamelCase, frozen=True, omit_defaults=True):
    name: Text
    origin: str | None = None
    """Its git remote, if that is known. It is empty for a project that is known to have none."""


class AllowedFindings(CamelCase, frozen=True):
    version: Literal[1]
    fingerprints: list[Text]


class HeldTurns(CamelCase, frozen=True):
    """A machine has turns that it may not send. That holds while the session is `after` turns long here."""

    version: Literal[1]
    host: Text
    after: Count
    turns: Count
    machine: str = ""


class CheckoutInfo(CamelCase, frozen=True, omit_defaults=True):
    """How the project stood on the machine that sent the last turn."""

    version: Literal[1]
    host: Text
    branch: str = ""
    commit: str = ""
    shell: str = "bash"
    reminders: Count = 0
    files: dict[str, str] = {}
    """Those that the session edited, by their paths inside the workspace, with a short hash. Empty if deleted."""


class CopyNote(CamelCase, frozen=True):
    version: Literal[1]
    host: Text


class Transfer(CamelCase, frozen=True, omit_defaults=True):
    host: Text
    at: Text
    direction: Literal["push", "pull"]
    events: Count
    result: Literal["ok", "conflict"]
    machine: str = ""
    """Tells apart machines that share a host name."""


class TransferList(CamelCase, frozen=True):
    version: Literal[2]
    records: list[Transfer]


class ArtifactHeader(CamelCase, frozen=True):
    type: Literal["dsh-session-sync"]
    version: int
    workspace: str
    inherited_event_count: Count
    session: Header


class PartHeader(CamelCase, frozen=True):
    type: Literal["session-sync-part"]
    version: int
    first_seq: Count
    after: str
    """The SHA-256 of the row before."""


class EncryptionMarker(CamelCase, frozen=True):
    """In place of an encrypted repository's `sync.json`, so that whatever reads format 2 finds a newer version."""

    type: Literal["session-sync-sealed"]
    version: Literal[3]
    key: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]


class Versioned(Struct):
    version: int


def encode(document: object, kind: Any = None) -> bytes:
    """One machine must not write what would stop all the others from reading."""
    data = msgspec.json.encode(document) + b"\n"
    decode(data, kind or type(document))
    return data


def load(store: Store, path: str, kind: type[T]) -> T | None:
    data = store.read(path)
    return None if data is None else decode(data.removeprefix(_BYTE_ORDER_MARK), kind)


def load_if_readable(store: Store, path: str, kind: type[T]) -> T | None:
    with suppress(MalformedError):
        return load(store, path, kind)
    return None


def load_listing(store: Store, path: str, kind: type[T], version: int = 1) -> T | None:
    """Load one of the files that say which sessions there are. Nothing can be synced without them."""
    try:
        return load(store, path, kind)
    except MalformedError:
        found = load_if_readable(store, path, Versioned)
        if found and found.version > version:
            message = f"The repository's {path} has format version {found.version}, and this release does not know it."
            raise UserError(Code.REPOSITORY_TOO_NEW, message, "Upgrade session-sync on this machine.") from None
        raise UnreadableIndexError(path, "cannot be read") from None


class UnreadableIndexError(UserError):
    """`init` can rebuild it from the sessions that are stored."""

    def __init__(self, path: str, fault: str) -> None:
        super().__init__(
            Code.ROSTER_UNREADABLE,
            f"The repository's {path} {fault}.",
            "Restore it from the git history, or rebuild it from the stored sessions: session-sync init",
        )


def read_transfers(store: Store, path: str) -> list[Transfer]:
    document = load_if_readable(store, path, TransferList)
    return document.records if document else []


def with_transfer(store: Store, path: str, transfer: Transfer) -> bytes:
    unique = {(each.host, each.at, each.direction): each for each in [*read_transfers(store, path), transfer]}
    return encode(TransferList(2, sorted(unique.values(), key=lambda each: each.at)[-_TRANSFERS_KEPT:]))


def sender_of(events: int, transfers: list[Transfer]) -> str:
    """The host whose push took a log to that length, if the transfers reach back so far."""
    pushes = [each for each in transfers if each.result == "ok" and each.direction == "push"]
    if len(transfers) >= _TRANSFERS_KEPT and not any(each.events < events for each in pushes):
        return ""
    later = [each for each in pushes if each.events >= events]
    return min(later, key=lambda each: (each.events, each.at)).host if later else ""
