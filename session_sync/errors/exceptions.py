"""Defines the failures that a user can act on. Any other exception that escapes a command is a bug."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.os_reasons import os_reason
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Message, Text, reason_of, sentences, tr

FULL_DISK_ACCESS = tr(
    "Give the Python that runs session-sync Full Disk Access, in System Settings > Privacy & Security."
)


class ExitCode(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    NEEDS_USER = 3
    BUSY = 4


class UserError(Exception):
    """A UserError ends a command. It says what went wrong and what to do, under a code that scripts can rely on."""

    exit_code = ExitCode.FAILED

    def __init__(self, code: Code, message: Text, remedy: Text = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remedy = remedy


class Diagnostic(Struct, frozen=True):
    """A Diagnostic is an error or warning that is reported to the user without ending the command."""

    code: Code
    message: Text
    remedy: Text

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

    It is raised with a clause that gives the cause, such as "its header is cut short". If no caller handles it,
    `as_user_errors` turns it into a `UserError`, with the sentence that `describe` makes of that clause.
    """

    code: Code
    remedy: Text = tr("Try again.")

    def describe(self) -> Text:
        """Return a whole sentence that says what went wrong."""
        return reason_of(self)


class CannotWriteHereError(RecoverableError):
    """A session is valid, but cannot be written on this machine."""

    def describe(self) -> Text:
        return tr("The session cannot be written here: {cause}.", cause=self)


class UnusableNameError(CannotWriteHereError):
    """The id of the session, or the name of one of its attachments, cannot be a file name on this system."""

    code = Code.UNUSABLE_NAME
    remedy = tr("Use a fork of it, which has another id.")


class LocksNotVisibleError(CannotWriteHereError):
    """This process cannot see the harness's locks, so it cannot tell whether the session is open."""

    code = Code.LOCKS_UNSEEN
    remedy = tr("Run this on the desktop where the harness runs, or stop that harness.")


class MalformedError(RecoverableError):
    """Stored data, such as a log's rows, does not follow its format."""

    code = Code.DAMAGED
    remedy = tr("See: {command}", command=own_command("status"))

    def describe(self) -> Text:
        return tr("The session cannot be read: {cause}.", cause=self)


class DamagedLogError(MalformedError):
    """A log in this machine's harness home is malformed."""


class CorruptError(MalformedError):
    """Git's own objects or refs are malformed."""

    code = Code.REPOSITORY_DAMAGED
    remedy = tr(
        "Restore it from a backup, or fill a new repository by running this on each machine: {command}",
        command=own_command("init", "REMOTE", "--refill"),
    )

    def describe(self) -> Text:
        return tr("The repository cannot be read: {cause}.", cause=self)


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
        raise UserError(error.code, error.describe(), error.remedy) from None
    except UnicodeEncodeError:
        # Python reads the invalid bytes of a file name as surrogate characters, which later fail to encode as UTF-8.
        message = tr("A name is not valid UTF-8, so neither session-sync nor the harness can store it.")
        raise UserError(Code.BAD_PATH, message, tr("Rename it, or use a link to it.")) from None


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
        message = tr("This run failed because of {cause}.", cause=describe_bug(error))
        raise UserError(Code.BUG, message, tr("Nothing is lost. Please report it.")) from error


def describe_bug(error: Exception) -> Message:
    """Describe an unexpected exception by its type and the line that raised it.

    The exception's text is left out, because it could quote a session.
    """
    import traceback

    *_, (frame, line_number) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, MemoryError):
        return tr("a lack of memory")
    return tr(
        "a bug in session-sync ({error_type} in {module}, line {line})",
        error_type=type(error).__name__,
        module=frame.f_globals["__name__"],
        line=line_number,
    )


def from_os_error(error: OSError) -> UserError:
    """Return a `UserError` that explains a failed file operation and suggests a remedy."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = tr("The disk is full ({file}).", file=error.filename) if error.filename else tr("The disk is full.")
        return UserError(Code.DISK_FULL, message, tr("Free some space, then try again."))
    remedy: Text = tr("Check that it exists, that you may read and write it, and that no program has it open.")
    if sys.platform == "darwin" and error.errno == errno.EPERM:
        remedy = sentences(tr("macOS keeps programs out of some folders."), FULL_DISK_ACCESS)
    cause = os_reason(error)
    if error.filename:
        message = tr("A file could not be used: {cause} ({file}).", cause=cause, file=error.filename)
    else:
        message = tr("A file could not be used: {cause}.", cause=cause)
    return UserError(Code.FILE_ERROR, message, remedy)
