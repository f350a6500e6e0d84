"""This module runs work in threads, which pays off because compression and hashing release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")

# Each worker holds a few megabytes, and the work that needs the GIL limits what more would gain.
# There are more workers than cores on a small machine, because they also wait for the disk.
WORKERS = 4


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `work(item)` for each item, in order, using several threads and reading only a few items ahead.

    No threads are started for fewer than two items, which would gain nothing. A call from another
    thread also does the work itself, so that nested calls keep the number of threads small.
    """
    remaining = iter(items)
    first_items = list(islice(remaining, 2))
    if len(first_items) < 2 or threading.current_thread() is not threading.main_thread():
        yield from map(work, chain(first_items, remaining))
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(WORKERS) as pool:
        running: deque[Future[R]] = deque()
        # `pop` removes each item from the list, so that a large item can be freed once its work is done.
        while first_items:
            running.append(pool.submit(work, first_items.pop(0)))
        for item in remaining:
            running.append(pool.submit(work, item))
            # Queue just enough items to keep every worker busy, which limits the memory in use.
            if len(running) > WORKERS + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def in_the_background(work: Callable[[], R]) -> "Future[R]":
    """Start `work` now in a daemon thread, which does not keep the process alive, and return its future."""
    from concurrent.futures import Future

    outcome = Future[R]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
