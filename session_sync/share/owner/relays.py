"""Checks that a relay is usable and is not a sync repository, and builds a share's link."""

import shutil

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UsageError, UserError
from session_sync.git.address import parse_address
from session_sync.git.tree import Tree
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.repo.layout import SYNC_JSON
from session_sync.share.authority import Share
from session_sync.share.wire import crypto
from session_sync.share.wire.connection import owners_branch, relay_errors
from session_sync.share.wire.link import Link

_BRANCHES_LOOKED_AT = 10


def link_of(machine: Machine, share: Share) -> Link:
    """Return the link that invites viewers to the share."""
    return Link(share.id, crypto.Identity(machine.folders).public, share.secret, share.relay)


def check_relay(machine: Machine, relay: str | None) -> str:
    """Check the given relay, or else the one in the settings, and return its normalized address.

    Raise `UserError` unless the relay answers, would take a push, and is nobody's sync repository.
    """
    if not (relay := relay or machine.settings.relay):
        remedy = tr(
            "Use --relay to name a repository that your viewers can write to, or save one as a setting: {command}",
            command=own_command("config", "set", "relay", "URL"),
        )
        raise UsageError(Code.NO_RELAY, tr("No relay is set."), remedy)
    relay = parse_address(relay).text
    refuse_sync_remote(machine, relay)
    with relay_errors(), owners_branch(machine.folders, machine.settings, relay) as branch:
        tips = branch.tips()
        branch.check_write_access()
    # Comparing addresses is not enough: one repository has many addresses, and the relay may be the sync repository of
    # another machine. So look for sessions in the relay's branches too, starting with the branch name that we sync to.
    other_branches = sorted(
        (name for name in tips if not name.startswith("share/")), key=lambda name: name != machine.settings.branch
    )
    if any(_holds_sessions(machine, relay, name) for name in other_branches[:_BRANCHES_LOOKED_AT]):
        raise _sync_remote_error()
    return relay


def refuse_sync_remote(machine: Machine, relay: str) -> None:
    """Raise `UserError` if the relay's address is that of this machine's sync repository."""
    # `identity` is an address's host and path, which are usually the same for the SSH and the HTTPS address.
    if machine.settings.remote and parse_address(relay).identity == parse_address(machine.settings.remote).identity:
        raise _sync_remote_error()


def _holds_sessions(machine: Machine, relay: str, branch_name: str) -> bool:
    """Tell whether sessions are synced through this branch of the relay, which shows in the file `sync.json`."""
    try:
        with relay_errors(), owners_branch(machine.folders, machine.settings, relay, branch=branch_name) as branch:
            return bool(Tree(branch, branch.fetch()).id_of(SYNC_JSON))
    except MalformedError:
        # The branch is too large to fetch. Assume that it holds sessions if it has the name that we sync to.
        return branch_name == machine.settings.branch
    finally:
        # Delete the cache folder that this fetch has filled.
        shutil.rmtree(machine.folders.share_cache / "owner-check", ignore_errors=True)


def _sync_remote_error() -> UserError:
    """Return the error for a relay that is also a repository through which somebody syncs their sessions."""
    return UserError(
        Code.RELAY_IS_SYNC_REMOTE,
        tr("The relay is your sync repository, or somebody's, so viewers could read every session in it."),
        tr("Use a separate repository."),
    )
