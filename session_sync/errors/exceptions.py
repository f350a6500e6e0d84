"""Failures that a user can act on. Anything else that escapes a command is a bug."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from msgspec import Struct

from session_sync.errors.codes import Code

FULL_DISK_ACCESS = "Give the Python that runs session-sync Full Disk Access, in System Settings > Privacy & Security."


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    NEEDS_USER = 3
    BUSY = 4


class UserError(Exception):
    """What went wrong and what to do about it, under a code that scripts can rely on."""

    exit_code = ExitCode.FAILED

    def __init__(self, code: Code, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remedy = remedy


class Diagnostic(Struct, frozen=True):
    """A problem that is reported, and stops nothing."""

    code: Code
    message: str
    remedy: str

    @classmethod
    def of(cls, problem: UserError) -> "Diagnostic":
        return cls(problem.code, problem.message, problem.remedy)


class UsageError(UserError):
    exit_code = ExitCode.USAGE


class BusyError(UserError):
    exit_code = ExitCode.BUSY


class RecoverableError(Exception):
    """Callers often have a way on. Where none has, `explained` words it."""

    code: Code
    wording: str
    remedy = "Try again."


class CannotWriteHereError(RecoverableError):
    """A session is sound, and yet cannot be written here."""

    wording = "The session cannot be written here: {}."


class UnusableNameError(CannotWriteHereError):
    code, remedy = Code.UNUSABLE_NAME, "Use a fork of it, which has another id."


class LocksNotVisibleError(CannotWriteHereError):
    code, remedy = Code.LOCKS_UNSEEN, "Run this on the desktop where the harness runs, or stop that harness."


class MalformedError(RecoverableError):
    """Rows break their format."""

    code, wording, remedy = Code.DAMAGED, "The session cannot be read: {}.", "See: session-sync status"


class DamagedLogError(MalformedError):
    """In this machine's home."""


class CorruptError(MalformedError):
    """In git's own objects or refs."""

    code, wording = Code.REPOSITORY_DAMAGED, "The repository cannot be read: {}."
    remedy = "Restore it, or fill a new one from your machines. On each: session-sync init REMOTE --refill"


class TooLargeError(CorruptError):
    """Past one of the stated limits."""


@contextmanager
def as_user_errors() -> Iterator[None]:
    """Lets only a `UserError` out, or a bug."""
    try:
        yield
    except OSError as error:
        raise from_os_error(error) from None
    except RecoverableError as fault:
        raise UserError(fault.code, fault.wording.format(fault), fault.remedy) from None
    except UnicodeEncodeError:
        message = "A name is not valid UTF-8, so neither session-sync nor the harness can store it."
        raise UserError(Code.BAD_PATH, message, "Rename it, or use a link to it.") from None


@contextmanager
def catching_bugs() -> Iterator[None]:
    """For work that nobody watches, and that other work follows: even a bug comes out as a `UserError`."""
    try:
        with as_user_errors():
            yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            Code.BUG, f"This run failed on {described_bug(error)}.", "Nothing is lost. Please report it."
        ) from error


def described_bug(error: Exception) -> str:
    """By its kind and place. Its text could quote a session."""
    import traceback

    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, MemoryError):
        return "a lack of memory"
    return f"a bug in session-sync ({type(error).__name__} in {frame.f_globals['__name__']}, line {line})"


def from_os_error(error: OSError) -> UserError:
    where = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return UserError(Code.DISK_FULL, f"The disk is full{where}.", "Free some space, then try again.")
    remedy = "Check that it exists, that you may read and write it, and that no program has it open."
    if sys.platform == "darwin" and error.errno == errno.EPERM:
        remedy = f"macOS keeps programs out of some folders. {FULL_DISK_ACCESS}"
    return UserError(Code.FILE_ERROR, f"A file could not be used: {error.strerror or error}{where}.", remedy)
