"""This module provides locks between processes, which are released when their process dies."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import RecoverableError, UserError
from session_sync.i18n.messages import Text, tr
from session_sync.system.files import make_private_folder
from session_sync.system.native import disk

_LOCK_POLL_SECONDS = 0.02
_HEARTBEAT_SECONDS = 1

Wait = float | Callable[[], bool]
"""How long to wait for a lock: a number of seconds, or a function that tells whether to go on waiting."""


class LockHeldError(RecoverableError):
    """Another process has the lock."""

    code = Code.BUSY

    def describe(self) -> Text:
        return tr("Another process holds the lock {file}.", file=self)


@contextmanager
def locked(path: Path, *, wait: Wait = 0) -> Iterator[None]:
    """Hold an exclusive lock on the file at `path`, or raise `LockHeldError` once `wait` is over.

    The file is created if it is missing, and is never removed.
    """
    make_private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        take_lock(descriptor, path, wait)
        yield
    finally:
        os.close(descriptor)


def take_lock(descriptor: int, path: Path, wait: Wait) -> None:
    """Lock an open file, or raise `LockHeldError` once `wait` is over. Closing the file releases the lock."""
    started = time.monotonic()
    while not disk.try_lock(descriptor):
        keep_waiting = wait() if callable(wait) else time.monotonic() - started < wait
        if not keep_waiting:
            raise LockHeldError(path)
        time.sleep(_LOCK_POLL_SECONDS)


@contextmanager
def harness_lock(path: Path, *aliases: Path) -> Iterator[None]:
    """Hold a session's lock, as the harness does, or raise `LockHeldError` at once if another process has it.

    `aliases` are other paths by which a harness may know the lock file at `path`. They matter only on Windows, where
    the lock is identified by the text of the path.
    """
    make_private_folder(path.parent)
    with disk.try_harness_lock(path, *aliases) as is_acquired:
        if not is_acquired:
            raise LockHeldError(path)
        yield


@contextmanager
def exclusive_lock(path: Path, busy: UserError, *, wait: Wait = 0) -> Iterator[None]:
    """Hold a lock as `locked` does, but raise the error `busy` if another process has the lock.

    Only taking the lock is inside the `try`. So if the caller's block fails to take some other lock, that
    `LockHeldError` is not mistaken for `busy`.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(path, wait=wait))
        except LockHeldError:
            raise busy from None
        yield


class Heartbeat:
    """A heartbeat lets one process tell other processes that something is still true, such as "I am waiting".

    The sender keeps touching a file, and the signal counts only while the file's time is recent. So the signal ends by
    itself if the sender is killed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def beat(self) -> None:
        """Turn the signal on for the next second. The sender has to call this repeatedly."""
        with suppress(OSError):
            self._path.touch(0o600)

    def stop(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def is_beating(self) -> bool:
        """Tell whether the sender has touched the file within the last second."""
        with suppress(OSError):
            return abs(time.time() - self._path.stat().st_mtime) < _HEARTBEAT_SECONDS
        return False
