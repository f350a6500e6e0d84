"""Failures that a user can act on. Anything else that escapes a command is a bug."""

import errno
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    NEEDS_USER = 3
    BUSY = 4


class Problem(Exception):
    """What went wrong and what to do about it, under a code that scripts can rely on."""

    exit_code = Exit.FAILED

    def __init__(self, code: str, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remedy = remedy


class UsageProblem(Problem):
    exit_code = Exit.USAGE


class Busy(Problem):
    exit_code = Exit.BUSY


class Malformed(Exception):
    """A log or stored object breaks its format. The caller knows whose it is, and says so."""


class TooLarge(Malformed):
    """Past one of the stated limits."""


def from_os_error(error: OSError) -> Problem:
    where = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Problem("disk-full", f"The disk is full{where}.", "Free some space, then try again.")
    return Problem(
        "file-error",
        f"A file could not be used: {error.strerror or error}{where}.",
        "Check that it exists and that you may read and write it, then try again.",
    )
