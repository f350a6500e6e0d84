"""The repository's JSON files: one compact line each, with fields in the plugin's order."""

from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from session_sync.errors import Malformed
from session_sync.harness.format.rows import Count, Header, decode
from session_sync.repo.store import Store

T = TypeVar("T")
Text = Annotated[str, Meta(min_length=1, max_length=4096)]

_RECORDS_KEPT = 20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class _CamelCase(Struct, frozen=True, gc=False, rename="camel"):
    pass


class Entry(_CamelCase, frozen=True):
    id: Text
    key: Text
    workspace_name: Text
    title: str
    added_at: Text
    added_by: Text
    title_seq: Count | UnsetType = UNSET
    """Set while the title is newer than the log's own: how long the log was when it was given."""


class EntryList(_CamelCase, frozen=True):
    version: Literal[2]
    updated_at: Text
    host: Text
    entries: list[Entry]


class Removal(_CamelCase, frozen=True, omit_defaults=True):
    id: Text
    added_at: str
    archived: bool = False
    """Unarchiving selects it again."""
    created_at: Count | None = None
    at: str = ""
    """Later than every decision about the session that its maker knew of, whatever the clocks say."""
    purged: bool = False
    """The history was to be erased. If the branch goes back to before that, it is erased again."""


class Vouchers(_CamelCase, frozen=True):
    """The plugin removes a session by leaving it out of the selection. This shows that it was once in it."""

    version: Literal[1]
    picked: dict[str, str]
    """Ids, and when each was added."""


class Removals(_CamelCase, frozen=True):
    version: Literal[1]
    removed: list[Removal]


class Manifest(_CamelCase, frozen=True):
    version: Literal[2]
    key: Text
    name: Text
    updated_at: Text


class ArchiveMarks(_CamelCase, frozen=True):
    version: Literal[1]
    session_ids: list[Text]


class Allowed(_CamelCase, frozen=True):
    version: Literal[1]
    fingerprints: list[Text]


class Withheld(_CamelCase, frozen=True):
    """A machine has turns that it may not send. That holds while the session is `after` turns long here."""

    version: Literal[1]
    host: Text
    after: Count
    turns: Count
    machine: str = ""


class Surroundings(_CamelCase, frozen=True, omit_defaults=True):
    """How the project stood on the machine that sent the last turn."""

    version: Literal[1]
    host: Text
    branch: str = ""
    commit: str = ""
    shell: str = "bash"
    reminders: Count = 0
    files: dict[str, str] = {}
    """Those that the session edited, by their paths inside the workspace, with a short hash. Empty if deleted."""


class Origins(_CamelCase, frozen=True):
    version: Literal[1]
    origins: dict[str, str]
    """Workspace keys, and the git remote of each. Empty for a project that is known to have none."""


class CopyNote(_CamelCase, frozen=True):
    version: Literal[1]
    host: Text


class Record(_CamelCase, frozen=True, omit_defaults=True):
    host: Text
    at: Text
    direction: Literal["push", "pull"]
    events: Count
    result: Literal["ok", "conflict"]
    machine: str = ""
    """Tells apart machines that share a host name."""


class Records(_CamelCase, frozen=True):
    version: Literal[2]
    records: list[Record]


class ArtifactHeader(_CamelCase, frozen=True):
    type: Literal["dsh-session-sync"]
    version: int
    workspace: str
    inherited_event_count: Count
    session: Header


class PartHeader(_CamelCase, frozen=True):
    type: Literal["session-sync-part"]
    version: int
    first_seq: Count
    after: str
    """The SHA-256 of the row before."""


class Marker(_CamelCase, frozen=True):
    """In place of an encrypted repository's `sync.json`, so that whatever reads format 2 finds a newer version."""

    type: Literal["session-sync-sealed"]
    version: Literal[3]
    key: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]


class Versioned(Struct):
    version: int


def encode(document: Struct) -> bytes:
    """One machine must not write what would stop all the others from reading."""
    data = msgspec.json.encode(document) + b"\n"
    decode(data, type(document))
    return data


def load(store: Store, path: str, kind: type[T]) -> T | None:
    data = store.read(path)
    return None if data is None else decode(data.removeprefix(_BYTE_ORDER_MARK), kind)


def load_if_readable(store: Store, path: str, kind: type[T]) -> T | None:
    with suppress(Malformed):
        return load(store, path, kind)
    return None


def read_records(store: Store, path: str) -> list[Record]:
    document = load_if_readable(store, path, Records)
    return document.records if document else []


def with_record(store: Store, path: str, record: Record) -> bytes:
    unique = {(each.host, each.at, each.direction): each for each in [*read_records(store, path), record]}
    return encode(Records(2, sorted(unique.values(), key=lambda each: each.at)[-_RECORDS_KEPT:]))


def sender_of(events: int, records: list[Record]) -> str:
    """The host whose push took a log to that length, if the records reach back so far."""
    sound = [each for each in records if each.result == "ok"]
    if len(records) >= _RECORDS_KEPT and not any(each.direction == "push" and each.events < events for each in sound):
        return ""
    pushes = [each for each in sound if each.direction == "push" and each.events >= events]
    return min(pushes, key=lambda each: (each.events, each.at)).host if pushes else ""
