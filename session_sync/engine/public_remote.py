"""Keeps sessions that are stored as plain text out of repositories that other people can read."""

import re
from collections.abc import Iterable

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.branch import Branch
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine

_SHARE_BRANCH = re.compile(r"share/[0-9a-f]{16}")


def is_unexpectedly_public(machine: Machine, branch: Branch) -> bool:
    """Return whether anybody can read the remote, and the user has not accepted that with `init --public`.

    The git server is asked anew before each push, since a repository can be made public at any time.
    """
    # `public_remote` is the address for which the user has accepted that.
    return machine.settings.public_remote != branch.address.text and branch.is_public()


def refuse_public(machine: Machine, branch: Branch) -> None:
    """Raise UserError if anybody can read the remote, and the user has not accepted that."""
    if is_unexpectedly_public(machine, branch):
        raise UserError(
            Code.PUBLIC_REPOSITORY,
            tr(
                "Anybody can read {remote} without a login, and sessions are stored as plain text.",
                remote=branch.address.text,
            ),
            tr("Make the repository private, or encrypt it. To publish to everybody, run init with --public."),
        )


def refuse_relay(branches: Iterable[str]) -> None:
    """Raise UserError if the sync repository, which has these branches, is also the relay of a share.

    A share's viewers can read its relay, so they could read every synced session. A relay is recognised by its share
    branches, because one repository can be reached under many addresses.
    """
    if any(map(_SHARE_BRANCH.fullmatch, branches)):
        raise UserError(
            Code.RELAY_IS_SYNC_REMOTE,
            tr(
                "This repository is the relay of a share, so its viewers could read every session in it. "
                "Nothing was sent."
            ),
            tr("Sync through a repository of its own: {command}", command=own_command("init", "REMOTE")),
        )
