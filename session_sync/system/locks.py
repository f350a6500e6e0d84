"""Locks that die with their process."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from session_sync.codes import Code
from session_sync.errors import Fault, Problem
from session_sync.system.files import make_private_folder
from session_sync.system.native import disk

_LOCK_POLL_SECONDS = 0.02


class LockHeld(Fault):
    """Another process has the lock."""

    code, wording = Code.BUSY, "Another process holds {}."


@contextmanager
def locked(path: Path, *, wait: float = 0) -> Iterator[None]:
    """The file is never removed."""
    make_private_folder(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        take_lock(descriptor, path, wait)
        yield
    finally:
        os.close(descriptor)


def take_lock(descriptor: int, path: Path, wait: float) -> None:
    """The lock on an open file. Closing the file lets go of it."""
    deadline = time.monotonic() + wait
    while not disk.try_lock(descriptor):
        if time.monotonic() >= deadline:
            raise LockHeld(path)
        time.sleep(_LOCK_POLL_SECONDS)


@contextmanager
def locked_as_the_harness_does(path: Path, *aliases: Path) -> Iterator[None]:
    make_private_folder(path.parent)
    with disk.try_harness_lock(path, *aliases) as is_ours:
        if not is_ours:
            raise LockHeld(path)
        yield


@contextmanager
def alone(path: Path, busy: Problem, *, wait: float = 0) -> Iterator[None]:
    """Raises `busy` for this lock, and not for one that the block fails to take."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(path, wait=wait))
        except LockHeld:
            raise busy from None
        yield
