"""The way to a relay. Idle runs take it, so nothing heavy is imported here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.address import Address, parse_address
from session_sync.git.branch import Branch, RemoteOptions
from session_sync.git.remote import open_branch
from session_sync.local.environment import token_source
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings

# What viewers may have put on a branch before the owner stops fetching it, and replaces it instead.
_ROOM_FOR_VIEWERS = 64 << 20
_OUT_OF_REACH = {
    *(Code.REMOTE_CHANGED, Code.REMOTE_ERROR, Code.REMOTE_MISSING, Code.REMOTE_STALLED, Code.REMOTE_UNREACHABLE),
    *(Code.REMOTE_UNSUPPORTED, Code.HOST_KEY_CHANGED, Code.HOST_KEY_UNKNOWN, Code.CERTIFICATE_UNTRUSTED),
    *(Code.REMOTE_MOVED, Code.PROXY_REFUSED, Code.RATE_LIMITED),
}


def branch_name(share_id: str) -> str:
    return f"share/{share_id}"


def open_relay(
    folders: Folders,
    relay: str,
    share_id: str,
    *,
    role: str,
    timeout: float,
    most_bytes: int,
    token_command: str = "",
    branch: str = "",
) -> Branch:
    address = parse_address(relay)
    variable = _token_variable(address)
    advice = f"Put a token that may read and write the relay in {variable}."
    access = RemoteOptions(timeout, token_source(variable, token_command, timeout), advice, most_bytes=most_bytes)
    return open_branch(address, branch or branch_name(share_id), folders.share_cache / f"{role}-{share_id}", access)


def owners_branch(
    folders: Folders,
    settings: Settings,
    relay: str,
    share_id: str = "check",
    published_bytes: int = 0,
    branch: str = "",
) -> Branch:
    return open_relay(
        folders,
        relay,
        share_id,
        role="owner",
        timeout=settings.timeout,
        most_bytes=published_bytes + _ROOM_FOR_VIEWERS,
        token_command=settings.relay_token_command,
        branch=branch,
    )


def _token_variable(address: Address) -> str:
    """A name that only this host and port have, so that a link cannot send the token anywhere else."""
    # No label begins or ends with a dash, so a run of underscores has only one reading.
    is_plain = re.fullmatch(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*", address.host)
    host = address.host.replace("-", "__").replace(".", "_") if is_plain else f"_{address.host.encode().hex()}"
    port = address.port or (443 if address.text.lower().startswith("https:") else 80)
    return f"SESSION_SYNC_TOKEN_{host}{'' if port == 443 else f'___{port}'}".upper()


@contextmanager
def relay_errors() -> Iterator[None]:
    try:
        yield
    except UserError as problem:
        if problem.code == Code.SIGN_IN_FAILED:
            raise UserError(Code.RELAY_SIGN_IN_FAILED, problem.message, problem.remedy) from None
        if problem.code in _OUT_OF_REACH:
            raise UserError(Code.RELAY_UNREACHABLE, problem.message, problem.remedy) from None
        raise
