"""This module sets a last-resort time limit for a whole run, without using signals."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.i18n.reader import localized

_STUCK_AFTER_SECONDS = 120
_limits: ContextVar[tuple[tuple[float, UserError], ...]] = ContextVar("limits", default=())


@contextmanager
def time_limit(seconds: float, failure: UserError) -> Iterator[None]:
    """Limit the block to `seconds`. After that time, any call of `check_time_limits` in the block raises `failure`.

    The block may be stuck and never make that call. So if the block is still running two minutes after its limit, the
    process prints the failure's message and exits.
    """

    def give_up() -> None:
        # A system call that hangs, for example on a dead network drive, cannot be interrupted, so end the whole
        # process. That is safe, because session-sync orders its writes so that it can be killed at any moment.
        os.write(2, f"{localized(failure.message)}\n".encode())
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
