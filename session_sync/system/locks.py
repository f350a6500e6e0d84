"""This module provides locks between processes, which are released when their process dies."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import RecoverableError, UserError
from session_sync.system.files import make_private_folder
from session_sync.system.native import disk

_LOCK_POLL_SECONDS = 0.02
_HEARTBEAT_SECONDS = 1

Wait = float | Callable[[], bool]
"""How long to wait for a lock: a number of seconds, or a function that tells whether to go on waiting."""


class LockHeldError(RecoverableError):
    """Another process has the lock."""

    code, wording = Code.BUSY, "Another process holds {}."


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
    """Hold the same lock that the harness takes on a session, or raise `LockHeldError` at once if it is taken.

    `aliases` are other paths by which a harness may know the same lock file.
    """
    make_private_folder(path.parent)
    with disk.try_harness_lock(path, *aliases) as is_acquired:
        if not is_acquired:
            raise LockHeldError(path)
        yield


@contextmanager
def exclusive_lock(path: Path, busy: UserError, *, wait: Wait = 0) -> Iterator[None]:
    """Hold a lock as `locked` does, but raise the error `busy` if another process has it.

    A `LockHeldError` from inside the block, which is about another lock, passes unchanged.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(path, wait=wait))
        except LockHeldError:
            raise busy from None
        yield


class Heartbeat:
    """A heartbeat is a signal between processes: a file that counts only while its sender keeps touching it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def beat(self) -> None:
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
