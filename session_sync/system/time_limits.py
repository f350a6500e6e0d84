"""A last-resort time limit for a whole run, which needs no signal."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from session_sync.errors.exceptions import ExitCode, UserError

_STUCK_AFTER_SECONDS = 120
_limits: ContextVar[tuple[tuple[float, UserError], ...]] = ContextVar("limits", default=())


@contextmanager
def time_limit(seconds: float, failure: UserError) -> Iterator[None]:
    """After `seconds`, a wait inside the block raises `failure`. If there is none to do so, the process ends."""

    def give_up() -> None:
        # Nothing ends a call to a dead mount. Every write is ordered so that a kill is safe.
        os.write(2, f"{failure.message}\n".encode())
        os._exit(ExitCode.FAILED)

    watchdog = threading.Timer(seconds + _STUCK_AFTER_SECONDS, give_up)
    watchdog.daemon = True
    watchdog.start()
    token = _limits.set((*_limits.get(), (time.monotonic() + seconds, failure)))
    try:
        yield
    finally:
        _limits.reset(token)
        watchdog.cancel()


def check_time_limits() -> None:
    for deadline, failure in _limits.get():
        if time.monotonic() > deadline:
            raise failure
