"""A last-resort time limit for a whole run, which needs no signal."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from session_sync.errors import Exit, Problem

_STUCK_AFTER_SECONDS = 120


class _TimedOut(BaseException):
    """Not an `Exception`, so that no handler in a library takes it for an error of its own."""


class _Watchdog(threading.Thread):
    def __init__(self, seconds: float, failure: Problem) -> None:
        super().__init__(daemon=True)
        self._seconds, self._failure = seconds, failure
        self._watched = threading.get_ident()
        self._is_over, self._lock = threading.Event(), threading.Lock()
        self.has_fired = False

    def run(self) -> None:
        if self._is_over.wait(self._seconds):
            return
        with self._lock:
            if self._is_over.is_set():
                return
            self.has_fired = True
            _raise_in(self._watched, _TimedOut)
        if not self._is_over.wait(_STUCK_AFTER_SECONDS):
            # Nothing ends a call to a dead mount. Every write is ordered so that a kill is safe.
            os.write(2, f"{self._failure.message}\n".encode())
            os._exit(Exit.FAILED)

    def stop(self) -> None:
        with self._lock:
            self._is_over.set()
            if self.has_fired:
                _raise_in(self._watched, None)


@contextmanager
def time_limit(seconds: float, failure: Problem) -> Iterator[None]:
    """Raise `failure` out of the block after `seconds`."""
    watchdog = _Watchdog(seconds, failure)
    try:
        try:
            watchdog.start()
            yield
        finally:
            watchdog.stop()
    except (_TimedOut, Exception):
        if watchdog.has_fired:
            watchdog.stop()
            raise failure from None
        raise


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    """None takes back an error that has not been raised yet."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error and ctypes.py_object(error))
