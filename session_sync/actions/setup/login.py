"""Carries out `login`, which saves an HTTPS token so that the companion and the timer can sign in too."""

from collections.abc import Callable

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.git.address import check_branch_name, parse_address
from session_sync.git.branch import Branch
from session_sync.i18n.messages import Text, tr
from session_sync.local.tokens import save_token
from session_sync.machine.machine import Machine
from session_sync.repo.connection import Connection


class SavedLogin(Struct, frozen=True):
    remote: str
    is_set_up: bool
    """Whether this machine syncs through that remote already."""
    may_push: bool
    overridden_by: Text
    """The name of the variable or setting that takes precedence over the saved token, or an empty string."""


def log_in(machine: Machine, remote: str | None, ask_for_token: Callable[[], str]) -> SavedLogin:
    """Ask for a token for `remote`, or for this machine's remote, and save it once the git server has accepted it."""
    settings = machine.settings
    remote = _remote_address(machine, remote)
    connection = Connection(remote, check_branch_name(settings.branch), settings.timeout, settings.token_command)
    with connection.open(machine.folders, machine.progress) as branch:
        if branch.address.scheme != "http":
            message = tr("Only an https:// remote takes a token.")
            raise UsageError(Code.BAD_REMOTE, message, tr("SSH uses your SSH keys, and a folder needs no login."))
    if not (token := ask_for_token().strip()):
        raise UsageError(Code.SIGN_IN_FAILED, tr("No token was given."), tr("Type it when asked, or pipe it in."))
    with connection.open(machine.folders, machine.progress, token) as branch:
        branch.tips()  # Listing the branches raises if the git server does not let this token read.
        may_push = _may_push(branch)
    save_token(machine.folders, remote, token)
    # `token_setting` names the variable or setting, if any, whose token is used in preference to the saved one.
    return SavedLogin(
        remote, is_set_up=remote == settings.remote, may_push=may_push, overridden_by=connection.token_setting()
    )


def _may_push(branch: Branch) -> bool:
    """Return True if the token that `branch` was opened with may push, and False if it is valid but can only read.

    Raise the error of the write check if nothing shows that the token is valid.
    """
    try:
        branch.check_write_access()
    except UserError as error:
        # The caller has read the repository with this token. If the push is refused, the token is thus read-only,
        # unless the repository is public: anybody can read that, even with a wrong token.
        if not error.code.is_push_refusal or branch.is_public():
            raise
        return False
    return True


def forget_login(machine: Machine, remote: str | None) -> bool:
    """Delete the saved token, and tell whether there was one."""
    return save_token(machine.folders, _remote_address(machine, remote), None)  # Saving None deletes the token.


def _remote_address(machine: Machine, remote: str | None) -> str:
    """Return the normalized address of `remote`, or of this machine's remote if that is None."""
    if remote is None:
        machine.require_remote()
        remote = machine.settings.remote
    return parse_address(remote).text
