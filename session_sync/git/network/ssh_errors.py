"""This module turns the output of ssh and of the git server into an error that tells the user the cause."""

import re

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.i18n.commands import Command, other_command
from session_sync.i18n.messages import Text, tr

_UNREACHABLE = re.compile(
    r"Could not resolve|Connection (refused|timed out|reset|closed)|Operation timed out|No route to host"
    r"|unreachable|Broken pipe|kex_exchange_identification|closed by remote host"
)
# These phrases are followed by the system's own wording, which on Windows is "Unknown error" or "Permission denied".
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


def is_unknown_host_key(output: str) -> bool:
    """Tell whether ssh failed because it does not know the git server's host key yet.

    ssh prints the same failure for a changed or revoked key, and for the key of a jump host, so the pattern excludes
    those cases. Our option to accept a new key would not help with a jump host, which a separate ssh process reaches.
    """
    return _UNVERIFIED in output and not re.search("HAS CHANGED|REVOKED|kex_exchange|UNKNOWN port", output)


def ssh_error(address: Address, output: str, cause: Text, jump_host: str) -> UserError:
    """Return the error that fits the `output` of a failed ssh.

    `cause` is an excerpt of the output that is safe to show. `jump_host` is the user's ProxyJump setting, or "".
    """
    server = address.display_name
    if error := _missing_program_error(output):
        return error
    # Check this early, because Windows may word a failed connection as "Permission denied", like a refused login.
    if _NOT_CONNECTED.search(output):
        return remote_errors.OfflineError(server, cause)
    if error := _host_key_error(address, output, jump_host):
        return error
    if refusal := re.search(r"(\S+: )?Permission denied \([\w,-]*\)|Too many authentication failures", output):
        remedy = tr(
            "Load your SSH key with ssh-add, and check that this works: {command}", command=_login_test_command(address)
        )
        return remote_errors.sign_in_failed(server, refusal[0], remedy)
    if _NO_REPOSITORY.search(output):
        return remote_errors.missing(address.text)
    if _READ_ONLY.search(output):
        return remote_errors.PushRejectedError(server, cause)
    # If ssh ended without a message, assume that the connection broke.
    if _UNREACHABLE.search(output) or not output.strip():
        return remote_errors.OfflineError(server, cause)
    return remote_errors.bad_response(server, cause)


def _missing_program_error(output: str) -> UserError | None:
    """Return the error for a missing program that ssh needs, such as a proxy command, or None if none is missing."""
    match = _NO_PROGRAM.search(output)
    # A missing "git-..." program or a missing repository is a problem on the server, and not on this machine.
    if not match or "git-" in match[0] or _NO_REPOSITORY.search(output):
        return None
    # Group 1 or 2 has the program's name, depending on the shell. ssh's own message about a proxy omits the name.
    if program := match[1] or match[2]:
        message = tr("The program {program}, which ssh needs, was not found.", program=program)
    else:
        message = tr("The program for the proxy, which ssh needs, was not found.")
    remedy = tr("Install it, or name it by its full path in your ssh configuration.")
    return UserError(Code.SSH_MISSING, message, remedy)


def _host_key_error(address: Address, output: str, jump_host: str) -> UserError | None:
    """Return the error for an unknown or changed host key, or None if ssh's output is not about a host key."""
    server = address.display_name
    if "host key is not cached" in output:
        message = tr("PuTTY does not know the host key of {server}.", server=server)
        return UserError(Code.HOST_KEY_UNKNOWN, message, tr("Connect once with plink or PuTTY, and accept it."))
    if changed := re.search(r"(?:Host|host) key for (\S+) (?:has changed|is marked as revoked)", output):
        keygen = ["ssh-keygen"]
        if known_hosts_file := re.search(r"Offending .* in (.+):\d+", output):
            keygen += ["-f", known_hosts_file[1]]
        removal = other_command(*keygen, "-R", changed[1])
        message = tr("{server} did not show the host key that this machine knows it by.", server=changed[1])
        remedy = tr("If the server really changed its host key, run: {command}", command=removal)
        return UserError(Code.HOST_KEY_CHANGED, message, remedy)
    if is_unknown_host_key(output):
        message = tr(
            "This machine does not know the host key of {server}, and your ssh configuration accepts no new one.",
            server=server,
        )
        return UserError(Code.HOST_KEY_UNKNOWN, message, tr("Add the host key to your known_hosts file."))
    # The git server's own key was handled above, so the unverified key belongs to a jump host.
    if _UNVERIFIED in output:
        if jump_host:
            message = tr(
                "This machine does not know the host key of {jump_host}, on the way to {server}.",
                jump_host=jump_host,
                server=server,
            )
        else:
            message = tr(
                "This machine does not know the host key of the jump host, on the way to {server}.", server=server
            )
        remedy = tr("Connect once by hand, and accept it: {command}", command=_login_test_command(address))
        return UserError(Code.HOST_KEY_UNKNOWN, message, remedy)
    return None


def _login_test_command(address: Address) -> Command:
    """Return the ssh command with which the user can try the login by hand."""
    command = ["ssh", "-T"]
    if address.port:
        command += ["-p", str(address.port)]
    command.append(f"{address.user}@{address.host}" if address.user else address.host)
    return other_command(*command)
