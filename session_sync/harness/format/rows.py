"""The lines of a session log: one header, then one event per row.

Rows are carried as the bytes they came in. They are decoded only to be checked and understood.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from session_sync.errors.exceptions import MalformedError

T = TypeVar("T")
Rows = list[bytes]
"""Whole lines, each with its newline."""

FORMATS = (3, 4)
BATCH_BYTES = 1 << 20
MAX_ROW_BYTES = 48 << 20

Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]


class Header(Struct, frozen=True, kw_only=True, rename="camel"):
    """What a log's first line says, apart from the folder, which differs on every machine."""

    version: Count
    id: str
    created_at: Count
    parent_session: str | UnsetType = UNSET
    is_seeded: bool = False
    origin: Literal["subagent"] | UnsetType = UNSET
    delegation_depth: Count = 0
    agent_preset: str | UnsetType = UNSET

    @property
    def is_subagent(self) -> bool:
        return self.origin == "subagent"

    def line(self, cwd: str) -> bytes:
        """The harness never puts the folder last, which is how its own sessions are told from those we wrote."""
        return encode_line({"type": "session", **msgspec.to_builtins(self), "cwd": cwd})


class Source(Struct, gc=False):
    kind: Any = None
    plugin: Any = None
    provider: Any = None


class Replacement(Struct, gc=False, rename="camel"):
    start_seq: Any = None
    end_seq: Any = None


# Any event type may use any key for any value, so every field below admits all of JSON.
_NotAnObject = list[Raw] | str | float | bool | None


class Message(Struct, gc=False):
    id: Any = None
    role: Any = None
    source: Source | _NotAnObject = None
    content: Source | _NotAnObject = None


class FileNote(Struct, gc=False):
    path: Any = None
    diffs: list[Raw] | Source | str | float | bool | None = None

    def edited_paths(self) -> list[str]:
        """The files that a tool changed. `apply_patch` changes several, and names them only in its diffs."""
        if not isinstance(self.diffs, list):
            return []
        if isinstance(self.path, str):
            return [self.path]
        diffs = [parse(b'{"diff":%s}' % bytes(each))["diff"] for each in self.diffs]
        return [each["path"] for each in diffs if isinstance(each, dict) and isinstance(each.get("path"), str)]


class Data(Message, gc=False, rename="camel"):
    """The keys of an event's `data` that syncing depends on."""

    message: Message | _NotAnObject = None
    inserted: Source | _NotAnObject = None
    target: Any = None
    start: Any = None
    removed_count: Any = 0
    title: Any = None
    cwd: Any = None
    preset: Any = None
    mode: Any = None
    policy: Any = None
    inherited: Any = None
    child_id: Any = None
    provider: Any = None
    model: Any = None
    meta: FileNote | _NotAnObject = None


class Event(Struct, gc=False, rename="camel", forbid_unknown_fields=True):
    type: str
    seq: int
    time: Annotated[int, Meta(ge=1 - 2**53, le=2**53 - 1)]
    data: Data | _NotAnObject
    surface_op: Replacement | str = ""
    source_event_seqs: list[int | tuple[int, int]] | None = None
    ignorable: bool = False


_EVENT = msgspec.json.Decoder(Event)
_SURROGATES = rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)"


def decode_events(rows: Rows) -> list[Event]:
    try:
        return list(map(_EVENT.decode, rows))
    except (ValueError, RecursionError):
        return [decode(row, Event) for row in rows]


def decode(line: bytes, kind: type[T]) -> T:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(line, type=kind)
    try:
        return msgspec.json.decode(without_lone_surrogates(line), type=kind)
    except (ValueError, RecursionError) as error:
        # A validation error may quote the value, and that could be a secret.
        raise MalformedError("a line is not valid JSON of the expected shape") from error


def parse(row: bytes) -> dict[str, Any]:
    return decode(row, dict[str, Any])


def without_lone_surrogates(text: bytes) -> bytes:
    """JavaScript cuts strings in mid-emoji and stores the half, which Python's parsers refuse."""
    return re.sub(_SURROGATES, lambda match: b"\\ufffd" if match[1] else match[0], text)


def encode_line(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"


def event_row(kind: str, seq: int, time: int, data: object, **more: object) -> bytes:
    return encode_line({"type": kind, "seq": seq, "time": time, "data": data, **more})


def expand_ranges(rows: Rows) -> Rows:
    """Spell `sourceEventSeqs` out, as the repository does; a log stores runs as [first, last]."""
    return [_expanded(row) if b'"sourceEventSeqs"' in row else row for row in rows]


def has_ranges(event: Event) -> bool:
    return any(isinstance(item, tuple) for item in event.source_event_seqs or ())


def check_ranges(event: Event) -> None:
    ranges = cited_rows(event)
    if not all(0 <= each.start < each.stop <= event.seq for each in ranges) or sum(map(len, ranges)) > event.seq:
        raise MalformedError(f"row {event.seq} refers to rows that do not precede it")


def replaced_rows(event: Event) -> list[range]:
    """The rows whose place this one takes in the conversation."""
    if not isinstance(span := event.surface_op, Replacement):
        return []
    # The span follows the conversation's order, which after a compaction is not that of the rows.
    is_run = type(span.start_seq) is type(span.end_seq) is int and 0 <= span.start_seq <= span.end_seq < event.seq
    return [*cited_rows(event), *([range(span.start_seq, span.end_seq + 1)] if is_run else [])]


def cited_rows(event: Event) -> list[range]:
    bounds = [item if isinstance(item, tuple) else (item, item) for item in event.source_event_seqs or ()]
    return [range(first, last + 1) for first, last in bounds]


def _expanded(row: bytes) -> bytes:
    [event] = decode_events([row])
    if not has_ranges(event):
        return row
    seqs = [seq for each in cited_rows(event) for seq in each]
    return encode_line({**json.loads(row.decode(errors="replace")), "sourceEventSeqs": seqs})


def batches(read: Callable[[int], bytes]) -> Iterator[Rows]:
    """Cut a stream into rows, about a megabyte at a time. Only the byte 0x0A ends a row."""
    unfinished = bytearray()
    while chunk := read(BATCH_BYTES):
        rows = BytesIO(chunk).readlines()
        rest = b"" if chunk.endswith(b"\n") else rows.pop()
        if len(unfinished) + len(rows[0] if rows else rest) > MAX_ROW_BYTES:
            raise MalformedError(f"a row is longer than the limit of {MAX_ROW_BYTES >> 20} MiB")
        if rows:
            rows[0] = bytes(unfinished) + rows[0]
            unfinished.clear()
            yield rows
        unfinished += rest
    if unfinished:
        raise MalformedError("it ends in the middle of a row")


def slice_rows(source: Iterator[Rows], first_seq: int, start: int, stop: int | None) -> Iterator[Rows]:
    """The rows from `start` up to `stop`, out of a stream that begins at `first_seq`."""
    seq = first_seq
    if stop is not None and stop <= start:
        return
    for rows in source:
        if wanted := rows[max(start - seq, 0) : None if stop is None else stop - seq]:
            yield wanted
        seq += len(rows)
        if stop is not None and seq >= stop:
            return
    if stop is not None:
        raise MalformedError("it is shorter than it was a moment ago")
