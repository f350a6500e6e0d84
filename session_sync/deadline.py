"""Time limits that hold whatever the process is blocked on. Neither ssh nor dulwich has one."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SOONEST = 0.001


class TimedOut(BaseException):
    """Not an `Exception`, so that no handler in a library takes it for an error of its own."""

    def __init__(self, limit: "_Limit") -> None:
        self.limit = limit


class _Limit:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.ends = time.monotonic() + seconds

    def renew(self) -> None:
        self.ends = time.monotonic() + self._seconds


_limits: list[_Limit] = []


@contextmanager
def time_limit(seconds: float, failure: Exception) -> Iterator[Callable[[], None]]:
    """Raise `failure` out of the block after `seconds`. Calling the result starts the time afresh."""
    limit = _Limit(seconds)
    signal.signal(signal.SIGALRM, _ring)
    _limits.append(limit)
    try:
        _arm()
        yield limit.renew
    except TimedOut as timeout:
        if timeout.limit is limit:
            raise failure from None
        raise
    finally:
        _limits.remove(limit)
        _arm()


def _ring(*_: object) -> None:
    for limit in _limits:
        if limit.ends <= time.monotonic():
            raise TimedOut(limit)
    _arm()


def _arm() -> None:
    waits = [max(limit.ends - time.monotonic(), _SOONEST) for limit in _limits]
    signal.setitimer(signal.ITIMER_REAL, min(waits, default=0))
