"""This module defines the errors of talking to a remote, with their messages and remedies."""

import os
import re

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import RecoverableError, UserError
from session_sync.i18n.commands import other_command, own_command
from session_sync.i18n.messages import Text, tr
from session_sync.text.printable import line_by_line

_WEB_PAGE = re.compile(r"(https?://[^/]+/[^/]+/.+?)/(-|src|tree|blob|commits?|branches|settings)(/.*)?")


class StaleBranchError(RecoverableError):
    """The branch moved, or the cache lost part of it. The caller should fetch, and plan again."""

    code = Code.REMOTE_CHANGED

    def describe(self) -> Text:
        return tr("The branch changed while it was being read.")


class OfflineError(UserError):
    """The remote could not be reached, for a reason that may go away by itself."""

    def __init__(self, remote_name: Text, cause: Text) -> None:
        message = tr("Could not reach {remote}: {cause}.", remote=remote_name, cause=cause)
        super().__init__(Code.REMOTE_UNREACHABLE, message, tr("Try again once it is online."))
        self.cause = cause


class UploadFailedError(OfflineError):
    """The git server was reachable, but the push failed repeatedly while its data was being uploaded.

    The push may be too large: some servers refuse a push only by breaking the connection.
    """


class PushRejectedError(UserError):
    """The remote would not take a push."""

    def __init__(self, remote_name: str, cause: Text) -> None:
        message = tr("{remote} rejected the push: {cause}.", remote=remote_name, cause=cause)
        remedy = tr("Check that this login may write to the branch, and check the repository's rules and hooks.")
        super().__init__(Code.PUSH_REJECTED, message, remedy)
        self.cause = cause


def stalled(remote_name: str, seconds: float) -> UserError:
    """Return the error for a remote that stopped answering."""
    return UserError(
        Code.REMOTE_STALLED,
        tr("{remote} stopped answering for {seconds} seconds.", remote=remote_name, seconds=f"{round(seconds, 1):g}"),
        tr(
            "Try again later. To wait longer for a slow server: {command}",
            command=own_command("config", "set", "timeout", "SECONDS"),
        ),
    )


def damaged_pack(path: str) -> UserError:
    """Return the error for a pack of a folder remote that cannot be used.

    A git pack is two files: the pack at `path`, and its index. The remedy is to restore both files, to rebuild the
    index, or to send all sessions to a new repository.
    """
    reindex_command = other_command("git", "index-pack", path)
    refill_command = own_command("init", "NEW-FOLDER", "--create", "--refill")
    message = tr("{path} or its index is missing or damaged.", path=path)
    repair = tr("Restore both from a backup, or run: {command}", command=reindex_command)
    refill = tr(
        "If neither works, fill a new repository by running this on each machine: {command}", command=refill_command
    )
    return UserError(Code.REPOSITORY_DAMAGED, message, line_by_line([repair, refill]))


def missing(address: str) -> UserError:
    """Return the error for an address that has no repository, with a remedy that fits the kind of address."""
    if os.path.isabs(address):
        remedy = tr(
            "Check the address, and that its disk is connected. "
            "To make a repository there, give `init` or `share create` the option --create."
        )
    elif page := _WEB_PAGE.fullmatch(address):
        # The address seems to be a page of the repository's web site. Group 1 is the repository's own address.
        remedy = tr("That looks like the address of one of the repository's web pages. Try {address}", address=page[1])
    else:
        remedy = tr("Check the address. The repository must exist.")
    message = tr("There is no git repository at {address}, or this login may not see it.", address=address)
    return UserError(Code.REMOTE_MISSING, message, remedy)


def sign_in_failed(remote_name: str, cause: Text, remedy: Text) -> UserError:
    message = tr("Could not sign in to {remote}: {cause}.", remote=remote_name, cause=cause)
    return UserError(Code.SIGN_IN_FAILED, message, remedy)


def unsupported(message: Text) -> UserError:
    """Return the error for a repository that we cannot use. `message` says what is wrong with it."""
    return UserError(Code.REMOTE_UNSUPPORTED, message, tr("Use a bare SHA-1 git repository."))


def unsupported_hash(address: str) -> UserError:
    """Return the error for a repository whose hash function is not SHA-1."""
    return unsupported(tr("The repository at {address} uses SHA-256.", address=address))


def bad_response(remote_name: str, cause: Text) -> UserError:
    """Return the error for a server whose answer was not what git's protocol expects."""
    return UserError(
        Code.REMOTE_ERROR,
        tr("{remote} did not answer as a git server should: {cause}.", remote=remote_name, cause=cause),
        tr("Check the address, or try again later."),
    )
