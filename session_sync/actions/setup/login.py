"""`login`: keeps an HTTPS token, so that the companion and the timer can sign in too."""

from collections.abc import Callable

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.git.address import check_branch_name, parse_address
from session_sync.git.branch import Branch
from session_sync.local.tokens import save_token
from session_sync.machine.machine import Machine
from session_sync.repo.connection import Connection


class SavedLogin(Struct, frozen=True):
    remote: str
    is_set_up: bool
    """Whether this machine syncs through that remote already."""
    may_push: bool
    overridden_by: str


def log_in(machine: Machine, remote: str | None, ask_for_token: Callable[[], str]) -> SavedLogin:
    """Save a token, once the server has accepted it."""
    settings, remote = machine.settings, _address(machine, remote)
    connection = Connection(remote, check_branch_name(settings.branch), settings.timeout, settings.token_command)
    with connection.open(machine.folders, machine.progress) as branch:
        if branch.address.scheme != "http":
            message = "Only an https:// remote takes a token."
            raise UsageError(Code.BAD_REMOTE, message, "SSH uses your keys, and a folder needs no login.")
    if not (token := ask_for_token().strip()):
        raise UsageError(Code.SIGN_IN_FAILED, "No token was given.", "Type it when asked, or pipe it in.")
    with connection.open(machine.folders, machine.progress, token) as branch:
        branch.tips()
        may_push = _may_push(branch)
    save_token(machine.folders, remote, token)
    return SavedLogin(remote, remote == settings.remote, may_push, connection.token_setting())


def _may_push(branch: Branch) -> bool:
    try:
        branch.check_write_access()
    except UserError as problem:
        # Reading a public repository proves nothing about the token.
        if not problem.code.is_a_refusal or branch.is_public():
            raise
        return False
    return True


def forget_login(machine: Machine, remote: str | None) -> bool:
    """Delete the saved token, and tell whether there was one."""
    return save_token(machine.folders, _address(machine, remote), None)


def _address(machine: Machine, remote: str | None) -> str:
    if remote is None:
        machine.require_remote()
    return parse_address(machine.settings.remote if remote is None else remote).text
