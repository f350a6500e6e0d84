"""What can go wrong between here and a remote."""

from session_sync.errors import Code, Fault, Problem


class Stale(Fault):
    """The branch moved, or the cache lost part of it. Fetch, and plan again."""

    code, wording = Code.REMOTE_CHANGED, "The branch changed while it was being read."


class Offline(Problem):
    """A fault that may pass by itself."""


class PushRejected(Problem):
    """The remote would not take a push."""


def offline(place: str, cause: str) -> Offline:
    return Offline(Code.REMOTE_UNREACHABLE, f"Could not reach {place}: {cause}.", "Try again once it is online.")


def stalled(place: str, seconds: float) -> Problem:
    return Problem(
        Code.REMOTE_STALLED,
        f"{place} stopped answering for {seconds:g} seconds.",
        "Try again later. For a slow server: session-sync config set timeout SECONDS",
    )


def missing(address: str) -> Problem:
    return Problem(
        Code.REMOTE_MISSING,
        f"There is no git repository at {address}, or this login may not see it.",
        "Check the address. "
        + (
            "`init` and `share create` make one there with --create."
            if address.startswith("/")
            else "The repository must exist."
        ),
    )


def sign_in_failed(place: str, cause: str, remedy: str) -> Problem:
    return Problem(Code.SIGN_IN_FAILED, f"Could not sign in to {place}: {cause}.", remedy)


def rejected(place: str, cause: str) -> Problem:
    return PushRejected(
        Code.PUSH_REJECTED,
        f"{place} rejected the push: {cause}.",
        "Check that this login may write to the branch, and the repository's rules and hooks.",
    )


def unsupported(address: str, fault: str) -> Problem:
    return Problem(Code.REMOTE_UNSUPPORTED, f"The repository at {address} {fault}.", "Use a bare SHA-1 git repository.")


def garbled(place: str, cause: str) -> Problem:
    return Problem(
        Code.REMOTE_ERROR,
        f"{place} did not answer as a git server should: {cause}.",
        "Check the address, or try again later.",
    )
