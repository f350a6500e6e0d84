"""Use of a second core, which pays off because compression and hashing release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each worker holds a few megabytes, and the work that needs the GIL limits what more would gain.
WORKERS = min(os.cpu_count() or 1, 3)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, in order, with only a few items taken ahead of the results."""
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2 or WORKERS < 2:
        yield from map(work, chain(first, remaining))
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(WORKERS) as pool:
        running: deque[Future[R]] = deque()
        while first:
            running.append(pool.submit(work, first.pop(0)))
        for item in remaining:
            running.append(pool.submit(work, item))
            if len(running) > 2 * WORKERS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
