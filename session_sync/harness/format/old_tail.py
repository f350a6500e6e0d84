"""This module decides what becomes of a log's tail when rows from another machine replace it."""

from collections.abc import Iterable, Iterator
from itertools import product

from session_sync.harness.format.event_types import CHOICE_TYPES
from session_sync.harness.format.rows import (
    Data,
    Event,
    Replacement,
    Rows,
    Source,
    decode_events,
    encode_line,
    parse,
    replaced_rows,
)
from session_sync.harness.format.scanner import identity_of
from session_sync.harness.format.settings_rows import SETTINGS
from session_sync.harness.format.sources import COMPACTION, NOTICE_SOURCE, RUNTIME_CONTEXT, source_kind

# Rows of these types and sources can be dropped: a new tail states them again, or they are the harness's bookkeeping.
_DISPOSABLE_TYPE_PREFIXES = (
    "session/",
    "session-log-deepseek/",
    "command/",
    "hook/",
    "job/",
    "llm/",
    "request/",
    *SETTINGS,
)
_DISPOSABLE_SOURCES = (NOTICE_SOURCE, RUNTIME_CONTEXT, "working-directory")


class OldTail:
    """An old tail holds the rows that stood after a log's last turn, while new rows are written in their place.

    Send the new rows through `pass_through` first. Then `repeated` returns the user's choices and deletions, to be
    written again after the new rows, and `displaced` returns what else the user did, which leaves the log.
    """

    def __init__(self, rows: Rows, kept: int) -> None:
        """`rows` are the old tail, and `kept` is how many rows of the log stay in front of the new ones."""
        events = decode_events(rows)
        self.has_notice = any(_source_of(event) == NOTICE_SOURCE for event in events)
        self._pending = {
            event.seq: (event, row) for event, row in zip(events, rows, strict=True) if _is_worth_keeping(event, row)
        }
        """The old rows that are worth keeping and that no new row has superseded, by seq."""
        self._old_identities = set(map(identity_of, events))
        self._kept = kept
        self._clashing_seqs: set[int] = set()

    def pass_through(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Yield the new rows unchanged, while recording which old rows they supersede or clash with."""
        for rows in batches:
            if self._pending:
                for new in decode_events(rows):
                    for old, _ in list(self._pending.values()):
                        if _is_superseded_by(old, new):
                            del self._pending[old.seq]
                        elif identity_of(new) not in self._old_identities and _clashes(old, new):
                            self._clashing_seqs.add(old.seq)
            yield rows

    def rows_to_repeat(self, first_seq: int) -> Rows:
        """Return the old rows to write again after the new ones, renumbered from `first_seq`."""
        rows = [row for event, row in self._pending.values() if self._can_be_repeated(event)]
        return [encode_line(parse(row) | {"seq": seq}) for seq, row in enumerate(rows, first_seq)]

    def displaced_rows(self) -> Rows:
        """Return the old rows that are worth keeping but cannot be written again after the new ones."""
        return [row for event, row in self._pending.values() if not self._can_be_repeated(event)]

    def _can_be_repeated(self, event: Event) -> bool:
        """Return whether an old event is still valid after the new rows.

        That holds for a choice, a subagent's listing and a deletion of kept rows, unless a new row clashes with it.
        """
        if event.seq in self._clashing_seqs:
            return False
        if event.type == "user/message" and _source_of(event) != COMPACTION:
            deleted_spans = replaced_rows(event)
            return bool(deleted_spans) and all(span.stop <= self._kept for span in deleted_spans)
        return event.type in CHOICE_TYPES or event.type == "subagent/catalog"


def _is_worth_keeping(event: Event, row: bytes) -> bool:
    """Return whether a row of the old tail holds something that the user did or typed, and not mere bookkeeping."""
    if event.type == "agent/inbox/spliced":  # The harness also queues notices of its own.
        return any(
            not isinstance(message, dict) or message.get("source", {}).get("kind") == "user"
            for message in parse(row)["data"]["inserted"]
        )
    is_disposable = event.type.startswith(_DISPOSABLE_TYPE_PREFIXES) or _source_of(event) in _DISPOSABLE_SOURCES
    return not (is_disposable or event.ignorable)


def _is_superseded_by(old: Event, new: Event) -> bool:
    """Return whether `new` makes `old` unnecessary: it is the same event, the same deletion, or a later choice."""
    if old.type != new.type:
        return False
    is_same_deletion = isinstance(old.surface_op, Replacement) and old.surface_op == new.surface_op
    is_later_choice = old.type in CHOICE_TYPES and new.time >= old.time
    return identity_of(old) == identity_of(new) or is_same_deletion or is_later_choice


def _clashes(old: Event, new: Event) -> bool:
    """Return whether the harness would refuse a log in which `old` is written after `new`.

    It refuses a log that replaces a message twice, or whose goals do not follow from each other.
    """
    # Each round of work on a goal also changes the goal.
    new_changes_goal = new.type == "goal/change" or _source_of(new) == "goal"
    if old.type == "goal/change" and new_changes_goal:
        return True
    span_pairs = product(replaced_rows(old), replaced_rows(new))
    return any(old_span.start < new_span.stop and new_span.start < old_span.stop for old_span, new_span in span_pairs)


def _source_of(event: Event) -> object:
    """Return the kind of the message's source as format 4 names it, or None if the event has no source."""
    source = event.data.source if isinstance(event.data, Data) else None
    return source_kind(source.kind, source.plugin) if isinstance(source, Source) else None
