"""Defines the failures that a user can act on. Any other exception that escapes a command is a bug."""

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
    """A UserError ends a command. It says what went wrong and what to do, under a code that scripts can rely on."""

    exit_code = ExitCode.FAILED

    def __init__(self, code: Code, message: str, remedy: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remedy = remedy


class Diagnostic(Struct, frozen=True):
    """A Diagnostic is an error or warning that is reported to the user without ending the command."""

    code: Code
    message: str
    remedy: str

    @classmethod
    def of(cls, error: UserError) -> "Diagnostic":
        """Return a diagnostic with the code, message and remedy of `error`."""
        return cls(error.code, error.message, error.remedy)


class UsageError(UserError):
    """The command line is wrong or incomplete."""

    exit_code = ExitCode.USAGE


class BusyError(UserError):
    """Another run holds a lock that this command needs."""

    exit_code = ExitCode.BUSY


class RecoverableError(Exception):
    """A RecoverableError is a failure that callers can often handle.

    If no caller does, `as_user_errors` turns it into a `UserError`, with the exception's text in the `{}` of `wording`.
    """

    code: Code
    wording: str
    remedy = "Try again."


class CannotWriteHereError(RecoverableError):
    """A session is valid, but cannot be written on this machine."""

    wording = "The session cannot be written here: {}."


class UnusableNameError(CannotWriteHereError):
    """The id of the session, or the name of one of its attachments, cannot be a file name on this system."""

    code = Code.UNUSABLE_NAME
    remedy = "Use a fork of it, which has another id."


class LocksNotVisibleError(CannotWriteHereError):
    """This process cannot see the harness's locks, so it cannot tell whether the session is open."""

    code = Code.LOCKS_UNSEEN
    remedy = "Run this on the desktop where the harness runs, or stop that harness."


class MalformedError(RecoverableError):
    """Stored data, such as a log's rows, does not follow its format."""

    code = Code.DAMAGED
    wording = "The session cannot be read: {}."
    remedy = "See: session-sync status"


class DamagedLogError(MalformedError):
    """A log in this machine's harness home is malformed."""


class CorruptError(MalformedError):
    """Git's own objects or refs are malformed."""

    code = Code.REPOSITORY_DAMAGED
    wording = "The repository cannot be read: {}."
    remedy = "Restore it, or fill a new one from your machines. On each: session-sync init REMOTE --refill"


class TooLargeError(CorruptError):
    """Data exceeds one of the documented size limits."""


@contextmanager
def as_user_errors() -> Iterator[None]:
    """Turn the expected failures of the block into `UserError`. Any other exception passes through, as a bug."""
    try:
        yield
    except OSError as error:
        raise from_os_error(error) from None
    except RecoverableError as error:
        # `wording` is the error class's message template, with `{}` in the place of the exception's text.
        raise UserError(error.code, error.wording.format(error), error.remedy) from None
    except UnicodeEncodeError:
        # Python reads the invalid bytes of a file name as surrogate characters, which later fail to encode as UTF-8.
        message = "A name is not valid UTF-8, so neither session-sync nor the harness can store it."
        raise UserError(Code.BAD_PATH, message, "Rename it, or use a link to it.") from None


@contextmanager
def catching_bugs() -> Iterator[None]:
    """Turn every failure of the block into a `UserError`, even a bug.

    This is for unattended work, where a bug must not stop the work that follows.
    """
    try:
        with as_user_errors():
            yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            Code.BUG, f"This run failed on {describe_bug(error)}.", "Nothing is lost. Please report it."
        ) from error


def describe_bug(error: Exception) -> str:
    """Describe an unexpected exception by its type and the line that raised it.

    The exception's text is left out, because it could quote a session.
    """
    import traceback

    *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, MemoryError):
        return "a lack of memory"
    return f"a bug in session-sync ({type(error).__name__} in {frame.f_globals['__name__']}, line {line_number})"


def from_os_error(error: OSError) -> UserError:
    """Return a `UserError` that explains a failed file operation and suggests a remedy."""
    file_note = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return UserError(Code.DISK_FULL, f"The disk is full{file_note}.", "Free some space, then try again.")
    remedy = "Check that it exists, that you may read and write it, and that no program has it open."
    if sys.platform == "darwin" and error.errno == errno.EPERM:
        remedy = f"macOS keeps programs out of some folders. {FULL_DISK_ACCESS}"
    return UserError(Code.FILE_ERROR, f"A file could not be used: {error.strerror or error}{file_note}.", remedy)
