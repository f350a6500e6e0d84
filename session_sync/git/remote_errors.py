"""This module defines the errors of talking to a remote, with their messages and remedies."""

import os
import re

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import RecoverableError, UserError
from session_sync.i18n.commands import other_command

_WEB_PAGE = re.compile(r"(https?://[^/]+/[^/]+/.+?)/(-|src|tree|blob|commits?|branches|settings)(/.*)?")


class StaleBranchError(RecoverableError):
    """The branch moved, or the cache lost part of it. The caller should fetch, and plan again."""

    code, wording = Code.REMOTE_CHANGED, "The branch changed while it was being read."


class OfflineError(UserError):
    """The remote could not be reached, for a reason that may go away by itself."""

    def __init__(self, remote_name: str, cause: str) -> None:
        super().__init__(
            Code.REMOTE_UNREACHABLE, f"Could not reach {remote_name}: {cause}.", "Try again once it is online."
        )
        self.cause = cause


class UploadFailedError(OfflineError):
    """The git server was reachable, but the push failed repeatedly while its data was being uploaded.

    The push may be too large: some servers refuse a push only by breaking the connection.
    """


class PushRejectedError(UserError):
    """The remote would not take a push."""

    def __init__(self, remote_name: str, cause: str) -> None:
        remedy = "Check that this login may write to the branch, and the repository's rules and hooks."
        super().__init__(Code.PUSH_REJECTED, f"{remote_name} rejected the push: {cause}.", remedy)
        self.cause = cause


def stalled(remote_name: str, seconds: float) -> UserError:
    """Return the error for a remote that stopped answering."""
    return UserError(
        Code.REMOTE_STALLED,
        f"{remote_name} stopped answering for {round(seconds, 1):g} seconds.",
        "Try again later. For a slow server: session-sync config set timeout SECONDS",
    )


def damaged_pack(path: str) -> UserError:
    """Return the error for a pack of a folder remote that cannot be used.

    A git pack is two files: the pack at `path`, and its index. The remedy is to restore both files, to rebuild the
    index, or to send all sessions to a new repository.
    """
    reindex_command = other_command("git", "index-pack", path)
    remedy = (
        f"Restore both from a backup, or run: {reindex_command}    If neither works, have "
        "your machines fill a new repository. On each: session-sync init NEW-FOLDER --create --refill"
    )
    return UserError(Code.REPOSITORY_DAMAGED, f"{path} or its index is missing or damaged.", remedy)


def missing(address: str) -> UserError:
    """Return the error for an address that has no repository, with a remedy that fits the kind of address."""
    if os.path.isabs(address):
        remedy = "Check the address. `init` and `share create` make one there with --create."
    elif page := _WEB_PAGE.fullmatch(address):
        # The address seems to be a page of the repository's web site. Group 1 is the repository's own address.
        remedy = f"That looks like the address of one of its pages. Try {page[1]}"
    else:
        remedy = "Check the address. The repository must exist."
    return UserError(
        Code.REMOTE_MISSING, f"There is no git repository at {address}, or this login may not see it.", remedy
    )


def sign_in_failed(remote_name: str, cause: str, remedy: str) -> UserError:
    return UserError(Code.SIGN_IN_FAILED, f"Could not sign in to {remote_name}: {cause}.", remedy)


def unsupported(address: str, reason: str) -> UserError:
    """Return the error for a repository that we cannot use. `reason` completes "The repository at ADDRESS ..."."""
    return UserError(
        Code.REMOTE_UNSUPPORTED, f"The repository at {address} {reason}.", "Use a bare SHA-1 git repository."
    )


def bad_response(remote_name: str, cause: str) -> UserError:
    """Return the error for a server whose answer was not what git's protocol expects."""
    return UserError(
        Code.REMOTE_ERROR,
        f"{remote_name} did not answer as a git server should: {cause}.",
        "Check the address, or try again later.",
    )
