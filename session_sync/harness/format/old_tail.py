"""What becomes of a log's tail when rows from elsewhere take its place."""

from collections.abc import Iterable, Iterator
from itertools import product

from session_sync.harness.format.event_types import CHOICES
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
from session_sync.harness.format.sources import NOTICE_SOURCE

# A new tail restates these, or they are the harness's own bookkeeping.
_OF_NO_CONSEQUENCE = ("session/", "session-log-deepseek/", "command/", "hook/", "job/", "llm/", "request/", *SETTINGS)
_HARNESS_SOURCES = (NOTICE_SOURCE, "runtime-context", "working-directory")


class OldTail:
    """The user's choices and deletions are made again after the new rows. What else they did makes way."""

    def __init__(self, rows: Rows, kept: int) -> None:
        """`kept` is how many rows stay in front of the new ones."""
        events = decode_events(rows)
        self.has_notice = any(_source_of(event) == NOTICE_SOURCE for event in events)
        self._left = {event.seq: (event, row) for event, row in zip(events, rows, strict=True) if _matters(event, row)}
        self._known = set(map(identity_of, events))
        self._kept = kept
        self._overtaken: set[int] = set()

    def pass_through(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Passes the new rows through."""
        for rows in batches:
            for new in decode_events(rows) if self._left else ():
                for old, _ in list(self._left.values()):
                    if _is_settled_by(old, new):
                        del self._left[old.seq]
                    elif identity_of(new) not in self._known and _clashes(old, new):
                        self._overtaken.add(old.seq)
            yield rows

    def repeated(self, first_seq: int) -> Rows:
        rows = [row for event, row in self._left.values() if self._can_be_repeated(event)]
        return [encode_line(parse(row) | {"seq": seq}) for seq, row in enumerate(rows, first_seq)]

    def displaced(self) -> Rows:
        return [row for event, row in self._left.values() if not self._can_be_repeated(event)]

    def _can_be_repeated(self, event: Event) -> bool:
        if event.seq in self._overtaken:
            return False
        if event.type == "user/message" and _source_of(event) != "compact-checkpoint":
            return bool(spans := replaced_rows(event)) and all(span.stop <= self._kept for span in spans)
        return event.type in CHOICES or event.type == "subagent/catalog"


def _matters(event: Event, row: bytes) -> bool:
    if event.type == "agent/inbox/spliced":  # The harness also queues notices of its own.
        return any(
            not isinstance(each, dict) or each.get("source", {}).get("kind") == "user"
            for each in parse(row)["data"]["inserted"]
        )
    is_idle = event.type.startswith(_OF_NO_CONSEQUENCE) or _source_of(event) in _HARNESS_SOURCES
    return not (is_idle or event.ignorable)


def _is_settled_by(old: Event, new: Event) -> bool:
    """It has come back with the new rows, or they have a later choice, or the same deletion."""
    if old.type != new.type:
        return False
    is_same_deletion = isinstance(old.surface_op, Replacement) and old.surface_op == new.surface_op
    return identity_of(old) == identity_of(new) or is_same_deletion or (old.type in CHOICES and new.time >= old.time)


def _clashes(old: Event, new: Event) -> bool:
    """The harness refuses a log that replaces a message twice, or whose goals do not follow from each other."""
    spans = product(replaced_rows(old), replaced_rows(new))
    moves_the_goal = new.type == "goal/change" or _source_of(new) == "goal"  # Each round counts.
    return (old.type == "goal/change" and moves_the_goal) or any(
        a.start < b.stop and b.start < a.stop for a, b in spans
    )


def _source_of(event: Event) -> object:
    source = event.data.source if isinstance(event.data, Data) else None
    return source.kind if isinstance(source, Source) else None
