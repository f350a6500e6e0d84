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
    """An old tail saves what the user did after a log's last turn, when new turns are written in place of that tail.

    Send the new rows through `pass_through` first. Then `rows_to_repeat` returns the old rows to write again after the
    new rows, such as a choice of model or the deletion of a message. `displaced_rows` returns what else the user did,
    which cannot stay in the log.
    """

    def __init__(self, rows: Rows, leading_row_count: int) -> None:
        """`rows` are the old tail. The first `leading_row_count` rows of the log stay in front of the new rows."""
        events = decode_events(rows)
        self.has_notice = any(_source_of(event) == NOTICE_SOURCE for event in events)
        """Whether the old tail has a message that session-sync added for the model, such as "Machine switched"."""
        self._rows_to_save = {
            event.seq: (event, row) for event, row in zip(events, rows, strict=True) if _is_worth_saving(event, row)
        }
        """Maps seqs to the old (event, row) pairs that are worth saving and that no new row has superseded."""
        self._old_event_hashes = set(map(identity_of, events))
        """A hash of each old event that leaves out its seq, by which the event is recognised among the new rows."""
        self._leading_row_count = leading_row_count
        self._clashing_seqs: set[int] = set()
        """The seqs of the old rows that the harness would refuse if they were written after the new rows."""

    def pass_through(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Yield the new rows unchanged, while recording which old rows they supersede or clash with.

        A superseded row is no longer needed, and is forgotten. A clashing row is one that the harness would refuse
        after the new rows. A new row that was already in the old tail is exempt from the clash test, because the
        harness has accepted it together with the old rows before.
        """
        for rows in batches:
            if self._rows_to_save:
                for new in decode_events(rows):
                    for old, _ in list(self._rows_to_save.values()):
                        if _is_superseded_by(old, new):
                            del self._rows_to_save[old.seq]
                        elif identity_of(new) not in self._old_event_hashes and _clashes(old, new):
                            self._clashing_seqs.add(old.seq)
            yield rows

    def rows_to_repeat(self, first_seq: int) -> Rows:
        """Return the old rows to write again after the new ones, renumbered from `first_seq`."""
        rows = [row for event, row in self._rows_to_save.values() if self._can_be_repeated(event)]
        return [encode_line(parse(row) | {"seq": seq}) for seq, row in enumerate(rows, first_seq)]

    def displaced_rows(self) -> Rows:
        """Return the old rows that hold something that the user did, but cannot be written again after the new rows."""
        return [row for event, row in self._rows_to_save.values() if not self._can_be_repeated(event)]

    def _can_be_repeated(self, event: Event) -> bool:
        """Return whether an old event is still valid after the new rows.

        Three kinds of event stay valid, unless a new row clashes with them: a choice (of model, plan mode or goal), the
        listing of a subagent, and a deletion of messages that all lie before the new rows. A deletion names messages by
        seq, and only the first `_leading_row_count` rows are sure to keep their seqs.
        """
        if event.seq in self._clashing_seqs:
            return False
        # A deletion is logged as a message that replaces other rows. So is a compaction, which is not repeated.
        if event.type == "user/message" and _source_of(event) != COMPACTION:
            deleted_spans = replaced_rows(event)
            return bool(deleted_spans) and all(span.stop <= self._leading_row_count for span in deleted_spans)
        return event.type in CHOICE_TYPES or event.type == "subagent/catalog"


def _is_worth_saving(event: Event, row: bytes) -> bool:
    """Return whether a row of the old tail holds something that the user did or typed, and not mere bookkeeping."""
    if event.type == "agent/inbox/spliced":
        # This row changes the queue of input. The harness also queues messages of its own, so the row matters only
        # if it adds a prompt from the user. An entry of an unknown shape may be a prompt, so it counts too.
        return any(
            not isinstance(message, dict) or message.get("source", {}).get("kind") == "user"
            for message in parse(row)["data"]["inserted"]
        )
    is_disposable = event.type.startswith(_DISPOSABLE_TYPE_PREFIXES) or _source_of(event) in _DISPOSABLE_SOURCES
    # An `ignorable` event is one that the harness may skip when it loads the log.
    return not (is_disposable or event.ignorable)


def _is_superseded_by(old: Event, new: Event) -> bool:
    """Return whether `new` makes `old` unnecessary: it is the same event, the same deletion, or a later choice.

    A choice is that of a model, the plan mode or a goal. Only the latest choice of each type matters.
    """
    if old.type != new.type:
        return False
    is_same_event = identity_of(old) == identity_of(new)
    # The `surface_op` of a deletion names the messages that it removes.
    is_same_deletion = isinstance(old.surface_op, Replacement) and old.surface_op == new.surface_op
    is_later_choice = old.type in CHOICE_TYPES and new.time >= old.time
    return is_same_event or is_same_deletion or is_later_choice


def _clashes(old: Event, new: Event) -> bool:
    """Return whether the harness would refuse a log in which `old` is written after `new`.

    The harness refuses a log in which two rows replace the same message. It also refuses a change to the session's goal
    (an objective that the model works on in rounds) that does not follow from the previous change.
    """
    # A message from the source "goal" starts a round of work, and that changes the goal too.
    new_changes_goal = new.type == "goal/change" or _source_of(new) == "goal"
    if old.type == "goal/change" and new_changes_goal:
        return True
    span_pairs = product(replaced_rows(old), replaced_rows(new))
    return any(old_span.start < new_span.stop and new_span.start < old_span.stop for old_span, new_span in span_pairs)


def _source_of(event: Event) -> object:
    """Return who sent the event's message, under the name that session format 4 uses, or None if nobody is named."""
    source = event.data.source if isinstance(event.data, Data) else None
    return source_kind(source.kind, source.plugin) if isinstance(source, Source) else None
