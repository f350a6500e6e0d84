"""What can go wrong between here and a remote."""

import os
import re

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import RecoverableError, UserError
from session_sync.system.native import shell

_WEB_PAGE = re.compile(r"(https?://[^/]+/[^/]+/.+?)/(-|src|tree|blob|commits?|branches|settings)(/.*)?")


class StaleBranchError(RecoverableError):
    """The branch moved, or the cache lost part of it. Fetch, and plan again."""

    code, wording = Code.REMOTE_CHANGED, "The branch changed while it was being read."


class OfflineError(UserError):
    """A fault that may pass by itself."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(Code.REMOTE_UNREACHABLE, f"Could not reach {place}: {cause}.", "Try again once it is online.")
        self.cause = cause


class UploadFailedError(OfflineError):
    """The server answered, and then failed on what it was sent. Some refuse a push in no other way."""


class PushRejectedError(UserError):
    """The remote would not take a push."""

    def __init__(self, place: str, cause: str) -> None:
        remedy = "Check that this login may write to the branch, and the repository's rules and hooks."
        super().__init__(Code.PUSH_REJECTED, f"{place} rejected the push: {cause}.", remedy)
        self.cause = cause


def stalled(place: str, seconds: float) -> UserError:
    return UserError(
        Code.REMOTE_STALLED,
        f"{place} stopped answering for {round(seconds, 1):g} seconds.",
        "Try again later. For a slow server: session-sync config set timeout SECONDS",
    )


def damaged_pack(path: str) -> UserError:
    remedy = (
        f"Restore both from a backup, or run: {shell.quote_command(['git', 'index-pack', path])}    If neither works, have "
        "your machines fill a new repository. On each: session-sync init NEW-FOLDER --create --refill"
    )
    return UserError(Code.REPOSITORY_DAMAGED, f"{path} or its index is missing or damaged.", remedy)


def missing(address: str) -> UserError:
    if os.path.isabs(address):
        remedy = "Check the address. `init` and `share create` make one there with --create."
    elif page := _WEB_PAGE.fullmatch(address):
        remedy = f"That looks like the address of one of its pages. Try {page[1]}"
    else:
        remedy = "Check the address. The repository must exist."
    return UserError(
        Code.REMOTE_MISSING, f"There is no git repository at {address}, or this login may not see it.", remedy
    )


def sign_in_failed(place: str, cause: str, remedy: str) -> UserError:
    return UserError(Code.SIGN_IN_FAILED, f"Could not sign in to {place}: {cause}.", remedy)


def unsupported(address: str, fault: str) -> UserError:
    return UserError(
        Code.REMOTE_UNSUPPORTED, f"The repository at {address} {fault}.", "Use a bare SHA-1 git repository."
    )


def bad_response(place: str, cause: str) -> UserError:
    return UserError(
        Code.REMOTE_ERROR,
        f"{place} did not answer as a git server should: {cause}.",
        "Check the address, or try again later.",
    )
