"""Reads the cause of a failure out of what ssh and the server said."""

import re

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.system.native import shell

_UNREACHABLE = re.compile(
    r"Could not resolve|Connection (refused|timed out|reset|closed)|Operation timed out|No route to host"
    r"|unreachable|Broken pipe|kex_exchange_identification|closed by remote host"
)
# Whatever follows is the system's own wording, which on Windows is "Unknown error" or "Permission denied".
_NOT_CONNECTED = re.compile(r"connect to host \S+ port \d+: |FATAL ERROR: Network error|Unable to open connection")
_NO_PROGRAM = re.compile(
    r"(?m)(?:^|: )([^\s:]+): (?:command )?not found\s*$|command not found: (\S+)"
    r"|(?:posix_spawnp?|CreateProcessW).*(?:No such|error:2)"
)
_NO_REPOSITORY = re.compile(
    r"(?i)not appear to be a git repo|cannot find repository|(repository|project).*(not (be )?found|not exist)"
)
_READ_ONLY = re.compile(r"(?i)permission.* denied|read.only|not (allowed|authorized)|write access")
_UNVERIFIED = "Host key verification failed"


def is_unknown_host_key(said: str) -> bool:
    """The server itself. A jump host is reached by another ssh, which takes none of our options."""
    return _UNVERIFIED in said and not re.search("HAS CHANGED|REVOKED|kex_exchange|UNKNOWN port", said)


def ssh_problem(address: Address, said: str, cause: str, jump_host: str) -> UserError:
    place = address.place
    if (missing := _NO_PROGRAM.search(said)) and "git-" not in missing[0] and not _NO_REPOSITORY.search(said):
        message = f"The program {missing[1] or missing[2] or 'for the proxy'}, which ssh needs, was not found."
        return UserError(
            Code.SSH_MISSING, message, "Install it, or name it by its full path in your ssh configuration."
        )
    if _NOT_CONNECTED.search(said):
        return remote_errors.OfflineError(place, cause)
    if "host key is not cached" in said:
        message = f"PuTTY does not know the host key of {place}."
        return UserError(Code.HOST_KEY_UNKNOWN, message, "Connect once with plink or PuTTY, and accept it.")
    if changed := re.search(r"(?:Host|host) key for (\S+) (?:has changed|is marked as revoked)", said):
        file = re.search(r"Offending .* in (.+):\d+", said)
        removal = shell.quote_command(["ssh-keygen", *(["-f", file[1]] if file else []), "-R", changed[1]])
        message = f"{changed[1]} did not show the host key that this machine knows it by."
        return UserError(Code.HOST_KEY_CHANGED, message, f"If the server really changed its key, run: {removal}")
    if is_unknown_host_key(said):
        message = f"This machine does not know the host key of {place}, and your ssh configuration accepts no new one."
        return UserError(Code.HOST_KEY_UNKNOWN, message, "Add the key to your known_hosts file.")
    login = f"{address.user}@{address.host}" if address.user else address.host
    trial = shell.quote_command(["ssh", "-T", *(["-p", str(address.port)] if address.port else []), login])
    if _UNVERIFIED in said:
        message = f"This machine does not know the host key of {jump_host or 'the jump host'}, on the way to {place}."
        return UserError(Code.HOST_KEY_UNKNOWN, message, f"Connect once by hand, and accept it: {trial}")
    if refusal := re.search(r"(\S+: )?Permission denied \([\w,-]*\)|Too many authentication failures", said):
        remedy = f"Load your key with ssh-add, and check that this works: {trial}"
        return remote_errors.sign_in_failed(place, refusal[0], remedy)
    if _NO_REPOSITORY.search(said):
        return remote_errors.missing(address.text)
    if _READ_ONLY.search(said):
        return remote_errors.PushRejectedError(place, cause)
    return (
        remote_errors.OfflineError if _UNREACHABLE.search(said) or not said.strip() else remote_errors.bad_response
    )(place, cause)
