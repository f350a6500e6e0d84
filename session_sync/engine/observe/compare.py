"""Finds how much history two logs share."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from session_sync.engine.plan.model import LogPair
from session_sync.harness.format.history import History
from session_sync.harness.format.messages import conversation_hashes
from session_sync.harness.format.rows import Rows, parse
from session_sync.harness.format.settings_rows import are_alike

Reader = Callable[[int, int], Iterator[Rows]]


def shared_rows(ours: History, theirs: History, read_ours: Reader, read_theirs: Reader) -> int:
    """Digests settle it, unless they differ. Then rows are parsed, up to the first real difference."""
    identical = ours.identical_boundaries(theirs)
    start = ours.boundaries[identical - 1].events if identical else 0
    stop = min(ours.end.events, theirs.end.events)
    pairs = zip(chain.from_iterable(read_ours(start, stop)), chain.from_iterable(read_theirs(start, stop)), strict=True)
    different = next((seq for seq, (a, b) in enumerate(pairs, start) if not are_alike(a, b)), stop)
    return max(
        (boundary.events for boundary in ours.boundaries[max(identical - 1, 0) :] if boundary.events <= different),
        default=0,
    )


def note_rewriting(pair: LogPair, read_ours: Reader, read_theirs: Reader) -> None:
    """For two logs whose rows differ."""
    assert pair.here and pair.there
    ours, theirs = (
        partial(read_ours, pair.shared, pair.here.end.events),
        partial(read_theirs, pair.shared, pair.there.end.events),
    )
    said = list(zip(conversation_hashes(ours()), conversation_hashes(theirs()), strict=False))
    pair.is_rewritten = bool(said) and all(mine == other for mine, other in said)
    if pair.is_rewritten and pair.here.end.events <= pair.there.end.events and not pair.here.tail.open_turn:
        rows = zip(chain.from_iterable(ours()), chain.from_iterable(theirs()), strict=False)
        pair.is_only_marked = all(are_alike(a, b) or parse(a) | {"ignorable": True} == parse(b) for a, b in rows)
