"""Locks that die with their process."""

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
    """The file is never removed."""
    make_private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        take_lock(descriptor, path, wait)
        yield
    finally:
        os.close(descriptor)


def take_lock(descriptor: int, path: Path, wait: Wait) -> None:
    """The lock on an open file. Closing the file lets go of it."""
    started = time.monotonic()
    while not disk.try_lock(descriptor):
        if not (wait() if callable(wait) else time.monotonic() - started < wait):
            raise LockHeldError(path)
        time.sleep(_LOCK_POLL_SECONDS)


@contextmanager
def locked_as_the_harness_does(path: Path, *aliases: Path) -> Iterator[None]:
    make_private_folder(path.parent)
    with disk.try_harness_lock(path, *aliases) as is_ours:
        if not is_ours:
            raise LockHeldError(path)
        yield


@contextmanager
def exclusive_lock(path: Path, busy: UserError, *, wait: Wait = 0) -> Iterator[None]:
    """Raises `busy` for this lock, and not for one that the block fails to take."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(path, wait=wait))
        except LockHeldError:
            raise busy from None
        yield


class Heartbeat:
    """A signal between processes, which lasts only while its sender keeps repeating it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def beat(self) -> None:
        with suppress(OSError):
            self._path.touch(0o600)

    def stop(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def is_beating(self) -> bool:
        with suppress(OSError):
            return abs(time.time() - self._path.stat().st_mtime) < _HEARTBEAT_SECONDS
        return False
