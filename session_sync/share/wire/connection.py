"""Opens a share's branch on a relay. Idle runs use this module, so nothing heavy is imported here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.address import Address, parse_address
from session_sync.git.branch import Branch, RemoteOptions
from session_sync.git.remote import open_branch
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.local.environment import token_source
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.local.tokens import saved_token
from session_sync.text.printable import line_by_line

# If viewers add more bytes than this to a branch, the owner stops fetching the branch and replaces it instead.
_ROOM_FOR_VIEWERS = 64 << 20
_UNREACHABLE_CODES = {
    *(Code.REMOTE_CHANGED, Code.REMOTE_ERROR, Code.REMOTE_MISSING, Code.REMOTE_STALLED, Code.REMOTE_UNREACHABLE),
    *(Code.REMOTE_UNSUPPORTED, Code.HOST_KEY_CHANGED, Code.HOST_KEY_UNKNOWN, Code.CERTIFICATE_UNTRUSTED),
    *(Code.REMOTE_MOVED, Code.PROXY_REFUSED, Code.RATE_LIMITED),
}


def branch_name(share_id: str) -> str:
    """Return the name of the share's branch on the relay."""
    return f"share/{share_id}"


def open_relay(
    folders: Folders,
    relay: str,
    share_id: str,
    *,
    role: str,
    timeout: float,
    max_bytes: int,
    token_command: str = "",
    branch: str = "",
) -> Branch:
    """Open the share's branch on the relay, or the branch named `branch` if one is given.

    `role` is "owner" or "viewer", and each role has its own cache folder. `max_bytes` limits the size of a fetch.
    """
    address = parse_address(relay)
    variable = _token_variable(address)
    from_settings = token_source(variable, token_command, timeout)
    advice: Text = tr("Put a token that may read and write the relay in {variable}.", variable=variable)
    if role == "owner":
        advice = line_by_line([advice, tr("Or save one: {command}", command=own_command("login", relay))])

    def find_token() -> str | None:
        # A viewer's relay is named by somebody else's link, which should not be able to use a saved token.
        return from_settings() or (saved_token(folders, relay) if role == "owner" else None)

    options = RemoteOptions(timeout, find_token, advice, max_bytes=max_bytes)
    return open_branch(address, branch or branch_name(share_id), folders.share_cache / f"{role}-{share_id}", options)


def owners_branch(
    folders: Folders,
    settings: Settings,
    relay: str,
    share_id: str = "check",
    published_bytes: int = 0,
    branch: str = "",
) -> Branch:
    """Open a branch on the relay as the owner, with a limit on the size of a fetch.

    The limit is `published_bytes`, which the owner has put on the branch, plus room for viewers' mailboxes. The default
    `share_id` is for callers that only look at the relay, and have no particular share in mind.
    """
    return open_relay(
        folders,
        relay,
        share_id,
        role="owner",
        timeout=settings.timeout,
        max_bytes=published_bytes + _ROOM_FOR_VIEWERS,
        token_command=settings.relay_token_command,
        branch=branch,
    )


def _token_variable(address: Address) -> str:
    """Return the name of the environment variable that holds the access token for a relay.

    A link can name any relay. Each host and port therefore gets a variable name of its own, so that a link cannot make
    us send one server's token to another server.
    """
    # A dot becomes one underscore, and a dash becomes two. In an ordinary host name no dot is next to a dash, so two
    # such names never give the same result. Any other host is written in hexadecimal.
    is_ordinary_host_name = re.fullmatch(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*", address.host)
    host = (
        address.host.replace("-", "__").replace(".", "_")
        if is_ordinary_host_name
        else f"_{address.host.encode().hex()}"
    )
    default_port = 443 if address.text.lower().startswith("https:") else 80
    port = address.port or default_port
    # The usual HTTPS port is left out to keep the name short. Plain HTTP on port 80 thus gets a different name.
    port_suffix = "" if port == 443 else f"___{port}"
    return f"SESSION_SYNC_TOKEN_{host}{port_suffix}".upper()


@contextmanager
def relay_errors() -> Iterator[None]:
    """Raise the block's sign-in and connection errors again, with codes that name the relay.

    The user could otherwise mistake a failure of the relay for a failure of the repository that they sync with.
    """
    try:
        yield
    except UserError as error:
        if error.code == Code.SIGN_IN_FAILED:
            raise UserError(Code.RELAY_SIGN_IN_FAILED, error.message, error.remedy) from None
        if error.code in _UNREACHABLE_CODES:
            raise UserError(Code.RELAY_UNREACHABLE, error.message, error.remedy) from None
        raise
