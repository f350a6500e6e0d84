"""Finds how much history two logs share."""

from collections.abc import Callable, Iterator
from itertools import chain

from session_sync.harness.format.history import History
from session_sync.harness.format.rows import Rows
from session_sync.harness.format.settings_rows import are_alike

Reader = Callable[[int, int], Iterator[Rows]]


def shared_rows(ours: History, theirs: History, read_ours: Reader, read_theirs: Reader) -> int:
    """Digests settle it, unless they differ. Then rows are parsed, up to the first real difference."""
    identical = ours.identical_cuts(theirs)
    start = ours.cuts[identical - 1].events if identical else 0
    stop = min(ours.end.events, theirs.end.events)
    pairs = zip(chain.from_iterable(read_ours(start, stop)), chain.from_iterable(read_theirs(start, stop)), strict=True)
    different = next((seq for seq, (a, b) in enumerate(pairs, start) if not are_alike(a, b)), stop)
    return max((cut.events for cut in ours.cuts[max(identical - 1, 0) :] if cut.events <= different), default=0)
