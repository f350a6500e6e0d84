"""This module sets a last-resort time limit for a whole run, without using signals."""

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
    """Limit the block to `seconds`. After that time, `check_time_limits` raises `failure`.

    If the block is still running two minutes later, the process prints the failure's message and exits.
    """

    def give_up() -> None:
        # Nothing else can end a system call on a dead mount. Every write is ordered so that a kill is safe.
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
    """Raise the error of any enclosing `time_limit` whose time is up. Code that waits calls this regularly."""
    for deadline, failure in _limits.get():
        if time.monotonic() > deadline:
            raise failure
