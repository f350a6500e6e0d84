"""Spreads work on many sessions over processes. Threads would mostly wait for Python's global lock.

The workers are forks, so they start at once and have all that the run has loaded. That is safe only on Linux, and other
systems use threads. A worker never uses the network.
"""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr
from session_sync.system.threads import in_parallel

if TYPE_CHECKING:
    from concurrent.futures import Future, ProcessPoolExecutor

T = TypeVar("T")
R = TypeVar("R")
Table = dict[Any, Any]

MANY = 32
"""From this many sessions on, reading or transferring all of each takes much longer than starting workers."""
VERY_MANY = 500
"""From this many sessions on, even a little work on each is worth spreading."""
_MOST_WORKERS = 6
_BATCHES_PER_WORKER = 12
_LARGEST_BATCH = 64


class _Job:
    """A job is the work of one call of `in_workers`. Each worker gets its own copy by being forked."""

    current: "_Job | None" = None

    def __init__(self, work: Callable[[Any], Any], items: Sequence[Any], tables: Sequence[Table]) -> None:
        self.work = work
        self.items = items
        self.tables = tables
        self.reported = [dict(table) for table in tables]


def can_use_workers() -> bool:
    is_top_level = threading.current_thread() is threading.main_thread() and not _Job.current
    return sys.platform == "linux" and is_top_level and _count_cores() > 1


def in_workers(work: Callable[[T], R], items: Sequence[T], tables: Sequence[Table] = ()) -> Iterator[R]:
    """Yield `work(item)` for each item, in order. The results must be fit for pickle.

    What `work` changes in memory is lost, apart from what it puts into `tables`. If it raises an exception, it is
    called again in this process, which then gets the exception with all its context.
    """
    # There is one more worker than there are cores, because each also waits for the disk.
    count = min(_count_cores() + 1, _MOST_WORKERS)
    if not (can_use_workers() and (pool := _make_pool(count))):
        yield from in_parallel(work, items)
        return
    size = min(len(items) // (count * _BATCHES_PER_WORKER) + 1, _LARGEST_BATCH)
    batches = [range(len(items))[start : start + size] for start in range(0, len(items), size)]
    _Job.current = _Job(work, items, tables)
    try:
        for batch, (results, additions) in zip(batches, _outcomes(pool, batches, ahead=3 * count), strict=True):
            for table, added in zip(tables, additions, strict=True):
                table.update(added)
            yield from results
            yield from (work(items[index]) for index in batch[len(results) :])
    finally:
        pool.shutdown(cancel_futures=True)
        _Job.current = None


def _count_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return 1


def _make_pool(count: int) -> "ProcessPoolExecutor | None":
    """Return a pool of workers, or None on a system without semaphores, such as some containers."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    with suppress(OSError, NotImplementedError):
        return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), initializer=_end_with_the_parent)
    return None


def _outcomes(pool: "ProcessPoolExecutor", batches: list[range], ahead: int) -> Iterator[tuple[list[Any], list[Table]]]:
    """Yield each batch's outcome in order. Only a few batches are started ahead, because the caller may stop early."""
    from concurrent.futures import BrokenExecutor

    running: deque[Future[tuple[list[Any], list[Table]]]] = deque()
    try:
        for batch in batches:
            running.append(pool.submit(_work_on, batch))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except BrokenExecutor:
        message = tr("One of session-sync's processes was killed, perhaps because the memory ran out.")
        raise UserError(Code.WORKER_KILLED, message, tr("Nothing is lost. Run the command again.")) from None


def _work_on(batch: range) -> tuple[list[Any], list[Table]]:
    """Return the results of a batch up to its first exception, and the tables' new entries. This runs in a worker."""
    job = _Job.current
    assert job
    results = []
    with suppress(Exception):
        for index in batch:
            results.append(job.work(job.items[index]))
    additions = []
    for table, reported in zip(job.tables, job.reported, strict=True):
        additions.append({key: value for key, value in table.items() if reported.get(key, reported) is not value})
        reported.update(additions[-1])
    return results, additions


def _end_with_the_parent() -> None:
    """Make a worker end as soon as the run does, however that ends. It would otherwise keep the run's locks."""
    import multiprocessing

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The run itself reacts to Ctrl+C.
    threading.Thread(target=watch, daemon=True).start()
