"""Finds how much history two logs share."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from session_sync.engine.plan.model import LogPair
from session_sync.harness.format.history import History
from session_sync.harness.format.messages import conversation_hashes
from session_sync.harness.format.rows import Rows, parse
from session_sync.harness.format.settings_rows import are_same_event

Reader = Callable[[int, int], Iterator[Rows]]
"""A reader yields batches of a log's rows, from a start seq up to but not including a stop seq."""


def shared_rows(ours: History, theirs: History, read_ours: Reader, read_theirs: Reader) -> int:
    """Return how many leading rows two histories share, rounded down to a turn boundary.

    Turn boundaries carry a hash of the rows before them, so identical turns are skipped without reading. The rows after
    those are read and compared as events, because the same event can be written with different bytes. A boundary's
    `events` is the number of rows before it.
    """
    identical_count = ours.count_common_boundaries(theirs)
    start = ours.boundaries[identical_count - 1].events if identical_count else 0
    stop = min(ours.end.events, theirs.end.events)
    pairs = zip(chain.from_iterable(read_ours(start, stop)), chain.from_iterable(read_theirs(start, stop)), strict=True)
    first_difference = next(
        (seq for seq, (our_row, their_row) in enumerate(pairs, start) if not are_same_event(our_row, their_row)), stop
    )
    # The result is the last boundary up to the first difference. The search starts at the last identical boundary.
    candidates = ours.boundaries[max(identical_count - 1, 0) :]
    return max((boundary.events for boundary in candidates if boundary.events <= first_difference), default=0)


def detect_rewrite(pair: LogPair, read_ours: Reader, read_theirs: Reader) -> None:
    """Note in `pair` whether two logs that differ after their shared rows still hold the same conversation.

    If they do, one log was edited in place (`is_rewritten`), and there is no conflict. The user normally has to choose
    which log to keep. One edit is harmless, though: adding the field `ignorable` to a row, which lets the harness skip
    that row. If the stored log differs only in that way, `only_adds_ignorable_flags` is set, and the planner replaces
    the local log without asking.
    """
    assert pair.here and pair.there
    # `pair.shared` is the number of rows that the logs have in common, and `end.events` is the length of a history.
    our_rows = partial(read_ours, pair.shared, pair.here.end.events)
    their_rows = partial(read_theirs, pair.shared, pair.there.end.events)
    # One log may have further turns, so the comparison ends with the shorter log.
    hash_pairs = list(zip(conversation_hashes(our_rows()), conversation_hashes(their_rows()), strict=False))
    pair.is_rewritten = bool(hash_pairs) and all(ours == theirs for ours, theirs in hash_pairs)
    # Replacing the local log is safe only if the stored log is at least as long and every local turn has ended.
    if pair.is_rewritten and pair.here.end.events <= pair.there.end.events and not pair.here.tail.open_turn:
        row_pairs = zip(chain.from_iterable(our_rows()), chain.from_iterable(their_rows()), strict=False)
        pair.only_adds_ignorable_flags = all(
            are_same_event(ours, theirs) or parse(ours) | {"ignorable": True} == parse(theirs)
            for ours, theirs in row_pairs
        )


def is_open_turn_stored(pair: LogPair, read_ours: Reader, read_theirs: Reader) -> bool:
    """Tell whether the local log's open turn is only the beginning of a turn that the stored log has in full.

    That is so if the local log was restored from a backup that was taken during the turn.
    """
    assert pair.here and pair.there
    start = pair.here.end.events
    stop = start + pair.here.tail.rows
    if not (pair.here.tail.open_turn and pair.shared == start and stop <= pair.there.end.events):
        return False
    row_pairs = zip(
        chain.from_iterable(read_ours(start, stop)), chain.from_iterable(read_theirs(start, stop)), strict=True
    )
    return all(are_same_event(ours, theirs) for ours, theirs in row_pairs)
