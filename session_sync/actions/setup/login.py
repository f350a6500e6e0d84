"""`login`: keeps an HTTPS token, so that the companion and the timer can sign in too."""

from collections.abc import Callable

from msgspec import Struct

from session_sync.codes import Code
from session_sync.errors import UsageProblem
from session_sync.git.address import check_branch_name, parse_address
from session_sync.local.tokens import save_token, saved_token
from session_sync.machine.machine import Machine
from session_sync.repo.connection import Connection


class SavedLogin(Struct, frozen=True):
    remote: str
    is_set_up: bool
    """Whether this machine syncs through that remote already."""


def log_in(machine: Machine, remote: str | None, ask_for_token: Callable[[], str]) -> SavedLogin:
    """Save a token, once the server has accepted it."""
    settings, remote = machine.settings, _address(machine, remote)
    connection = Connection(remote, check_branch_name(settings.branch), settings.timeout, "")
    with connection.open(machine.folders, machine.progress) as branch:
        if branch.address.scheme != "http":
            message = "Only an https:// remote takes a token."
            raise UsageProblem(Code.BAD_REMOTE, message, "SSH uses your keys, and a folder needs no login.")
    if not (token := ask_for_token().strip()):
        raise UsageProblem(Code.SIGN_IN_FAILED, "No token was given.", "Type it when asked, or pipe it in.")
    with connection.open(machine.folders, machine.progress, token) as branch:
        branch.tips()
    save_token(machine.folders, remote, token)
    return SavedLogin(remote, remote == settings.remote)


def forget_login(machine: Machine, remote: str | None) -> bool:
    """Delete the saved token, and tell whether there was one."""
    remote = _address(machine, remote)
    was_saved = bool(saved_token(machine.folders, remote))
    save_token(machine.folders, remote, None)
    return was_saved


def _address(machine: Machine, remote: str | None) -> str:
    if remote is None:
        machine.require_remote()
    return parse_address(machine.settings.remote if remote is None else remote).text
