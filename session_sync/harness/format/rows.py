"""This module decodes and encodes the lines of a log: one header, then one event per row.

Rows are passed around as their original bytes. They are decoded only to be checked and understood.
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
from session_sync.i18n.messages import tr

T = TypeVar("T")
Rows = list[bytes]
"""A batch of rows is a list of whole lines, each with its newline."""

FORMATS = (3, 4)
"""The session format versions that session-sync can read, oldest first."""
BATCH_BYTES = 1 << 20
MAX_ROW_BYTES = 48 << 20

Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]


class Header(Struct, frozen=True, kw_only=True, rename="camel"):
    """A header is the first line of a log, without the working directory, which differs on every machine."""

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
        """Encode the header as a log's first line, with `cwd` as the session's working directory.

        We write `cwd` as the last key, and the harness never does. The order of the keys therefore shows later whether
        the harness or session-sync wrote a log.
        """
        return encode_line({"type": "session", **msgspec.to_builtins(self), "cwd": cwd})


class Source(Struct, gc=False):
    """A source is the `source` object of a message, which says who sent the message.

    Other fields also use this type to accept a JSON object whose content does not matter.
    """

    kind: Any = None
    plugin: Any = None
    provider: Any = None


class Replacement(Struct, gc=False, rename="camel"):
    """A replacement is a `surfaceOp` by which a row takes the place of the messages from one seq through another."""

    start_seq: Any = None
    end_seq: Any = None


# Any event type may use any key for any value, so every field below admits all of JSON.
_NotAnObject = list[Raw] | str | float | bool | None


class Message(Struct, gc=False):
    """A message holds the keys of a chat message that the scanner checks."""

    id: Any = None
    role: Any = None
    source: Source | _NotAnObject = None
    content: Source | _NotAnObject = None


class ToolResultMeta(Struct, gc=False):
    """This is the `meta` object of a tool's result, which may name files that the tool changed."""

    path: Any = None
    diffs: list[Raw] | Source | str | float | bool | None = None

    def edited_paths(self) -> list[str]:
        """Return the files that the tool changed. `apply_patch` changes several, and names them only in its diffs."""
        # Only a result that has a list of diffs counts as an edit.
        if not isinstance(self.diffs, list):
            return []
        if isinstance(self.path, str):
            return [self.path]
        # `parse` accepts only objects, so each undecoded diff is wrapped in one.
        diffs = [parse(b'{"diff":%s}' % bytes(raw_diff))["diff"] for raw_diff in self.diffs]
        return [diff["path"] for diff in diffs if isinstance(diff, dict) and isinstance(diff.get("path"), str)]


class Data(Message, gc=False, rename="camel"):
    """This struct holds the keys of an event's `data` that syncing depends on."""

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
    meta: ToolResultMeta | _NotAnObject = None


class Event(Struct, gc=False, rename="camel", forbid_unknown_fields=True):
    """An event is a decoded row."""

    type: str
    seq: int
    time: Annotated[int, Meta(ge=1 - 2**53, le=2**53 - 1)]
    data: Data | _NotAnObject
    surface_op: Replacement | str = ""
    """How a message enters the conversation: "append", or a replacement. It is empty for other events."""
    source_event_seqs: list[int | tuple[int, int]] | None = None
    """The seqs of the earlier rows that this row cites. A pair stands for a range, both ends included."""
    ignorable: bool = False
    """Whether a harness that does not know this event's type may skip the event."""


_EVENT_DECODER = msgspec.json.Decoder(Event)
# This matches an escaped backslash, a surrogate pair, or (as group 1) a lone surrogate.
_SURROGATES = rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)"


def decode_events(rows: Rows) -> list[Event]:
    """Decode each row into an event, or raise `MalformedError`.

    The fast decoder refuses a lone surrogate, which is half of an emoji that JavaScript has cut in two. If it fails,
    the rows are therefore decoded again in a slower way that tolerates those.
    """
    try:
        return list(map(_EVENT_DECODER.decode, rows))
    except (ValueError, RecursionError):
        return [decode(row, Event) for row in rows]


def decode(line: bytes, kind: type[T]) -> T:
    """Decode JSON into the type `kind`, or raise `MalformedError`.

    The decoder refuses lone surrogates (halves of an emoji), which the harness may write. After a failure, they are
    therefore replaced and the line is decoded once more.
    """
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(line, type=kind)
    try:
        return msgspec.json.decode(without_lone_surrogates(line), type=kind)
    except (ValueError, RecursionError) as error:
        # The decoder's own message may quote a value, which could be a secret, so a fixed message is used.
        raise MalformedError(tr("a line is not valid JSON of the expected shape")) from error


def parse(row: bytes) -> dict[str, Any]:
    """Decode a row into a plain dict with all of its keys."""
    return decode(row, dict[str, Any])


def without_lone_surrogates(text: bytes) -> bytes:
    """Return the JSON text with each escaped lone surrogate replaced by U+FFFD.

    JavaScript can cut a string in the middle of an emoji and store the half, which Python's parsers refuse.
    """
    return re.sub(_SURROGATES, lambda match: b"\\ufffd" if match[1] else match[0], text)


def encode_line(value: object) -> bytes:
    """Encode a value as one line of compact JSON, with its newline."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"


def event_row(kind: str, seq: int, time: int, data: object, **more: object) -> bytes:
    """Encode a new row whose event type is `kind`. `more` holds additional top-level keys."""
    return encode_line({"type": kind, "seq": seq, "time": time, "data": data, **more})


def expand_ranges(rows: Rows) -> Rows:
    """Return the rows with each range in `sourceEventSeqs` written out as single seqs.

    That field lists the earlier rows that a row refers to. A local log shortens consecutive seqs in it to [first,
    last], while the repository lists every seq.
    """
    return [_with_ranges_expanded(row) if b'"sourceEventSeqs"' in row else row for row in rows]


def has_ranges(event: Event) -> bool:
    """Return whether the event's list of the earlier rows that it refers to contains a [first, last] range."""
    return any(isinstance(item, tuple) for item in event.source_event_seqs or ())


def check_ranges(event: Event) -> None:
    """Raise `MalformedError` unless the event refers only to earlier rows, and to no more rows than precede it.

    Without this check, a short row could list ranges that take a huge amount of memory when they are written out.
    """
    ranges = cited_rows(event)
    cites_earlier_rows = all(0 <= seqs.start < seqs.stop <= event.seq for seqs in ranges)
    if not cites_earlier_rows or sum(map(len, ranges)) > event.seq:
        raise MalformedError(tr("row {row} refers to rows that do not precede it", row=event.seq))


def replaced_rows(event: Event) -> list[range]:
    """Return the seqs of the rows that this event replaces in the conversation, as ranges that may overlap.

    A deletion, a compaction's summary and a shortened tool output each replace earlier messages. Such an event names
    them twice: as a list of cited rows, and as a span from a first to a last message in its `surface_op`. The result
    has both. It is empty for any other event.
    """
    span = event.surface_op
    if not isinstance(span, Replacement):
        return []
    replaced = cited_rows(event)
    # The span follows the conversation's order, which differs from the order of the rows after a compaction. The span
    # is therefore used only if it is a valid range of earlier seqs.
    has_integer_ends = type(span.start_seq) is int and type(span.end_seq) is int
    if has_integer_ends and 0 <= span.start_seq <= span.end_seq < event.seq:
        replaced.append(range(span.start_seq, span.end_seq + 1))
    return replaced


def cited_rows(event: Event) -> list[range]:
    """Return the seqs of the earlier rows that the event refers to, as one range for each entry of its list.

    An entry is either one seq or a (first, last) pair.
    """
    bounds = [item if isinstance(item, tuple) else (item, item) for item in event.source_event_seqs or ()]
    return [range(first, last + 1) for first, last in bounds]


def _with_ranges_expanded(row: bytes) -> bytes:
    """Return the row with each [first, last] range in its list of cited rows written out as single seqs."""
    [event] = decode_events([row])
    if not has_ranges(event):
        return row
    seqs = [seq for cited in cited_rows(event) for seq in cited]
    return encode_line({**json.loads(row.decode(errors="replace")), "sourceEventSeqs": seqs})


def batches(read: Callable[[int], bytes]) -> Iterator[Rows]:
    """Split a stream into rows, and yield them about a megabyte at a time. Only the byte 0x0A ends a row."""
    unfinished = bytearray()  # This holds the beginning of a row whose end has not been read yet.
    while block := read(BATCH_BYTES):
        rows = BytesIO(block).readlines()
        partial_row = b"" if block.endswith(b"\n") else rows.pop()
        rest_of_unfinished = rows[0] if rows else partial_row
        # The limit keeps a damaged stream without newlines from filling the memory.
        if len(unfinished) + len(rest_of_unfinished) > MAX_ROW_BYTES:
            raise MalformedError(tr("a row is longer than the limit of {limit} MiB", limit=MAX_ROW_BYTES >> 20))
        if rows:
            rows[0] = bytes(unfinished) + rows[0]
            unfinished.clear()
            yield rows
        unfinished += partial_row
    if unfinished:
        raise MalformedError(tr("it ends in the middle of a row"))


def slice_rows(source: Iterator[Rows], first_seq: int, start: int, stop: int | None) -> Iterator[Rows]:
    """Yield the rows with seqs from `start` up to `stop`, out of batches whose first row has `first_seq`.

    A `stop` of None means the end of `source`. Raise `MalformedError` if `source` ends before `stop`, which means that
    the log has become shorter since the caller measured it.
    """
    seq = first_seq
    if stop is not None and stop <= start:
        return
    for rows in source:
        start_index = max(start - seq, 0)
        stop_index = None if stop is None else stop - seq
        if wanted := rows[start_index:stop_index]:
            yield wanted
        seq += len(rows)
        if stop is not None and seq >= stop:
            return
    if stop is not None:
        raise MalformedError(tr("it is shorter than it was a moment ago"))
