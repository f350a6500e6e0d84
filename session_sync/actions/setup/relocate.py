"""`init --move` and `init --refill`: takes a repository to an empty one at another address."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from session_sync.actions.setup.encryption import key_to_use, open_for_init, warn_of_damage
from session_sync.engine.public_remote import refuse_public, refuse_relay
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.key import Key
from session_sync.local.keyring import PLAIN
from session_sync.local.selection import Selection
from session_sync.machine.machine import Machine
from session_sync.repo.index import RepositoryIndex, address_digest
from session_sync.repo.opening import Storage
from session_sync.repo.repository import Repository


def relocate(machine: Machine, *, copies: bool, encrypt: bool | None, ask_for_key: Callable[[], str] | None) -> str:
    """Give the machine's new remote the id and the key of the former one, and with `copies` all its files too.

    Return the former remote.
    """
    former, repository_id = _former(machine)
    with ExitStack() as stack:

        def opened(each: Machine) -> Repository:
            return each.repository_on(stack.enter_context(each.connection.open(each.folders, each.progress)))

        stack.enter_context(machine.folders.run_lock(wait=30))
        state, source = former.load_state(), opened(former).fetch() if copies else None
        if source:
            repository_id = reconcile_and_save(former, state, source).id or repository_id
        key = former.keyring().find(former.keyring().expected)
        if former.keyring().expected or (state.last_write and state.remote == former.target):
            if encrypt is False:
                raise UserError(
                    Code.CANNOT_MOVE, "The old repository is encrypted, and stays so.", "Leave --no-encrypt out."
                )
            encrypt = True
        repository = opened(machine)
        source = source or repository.empty()
        source.repo_index.id = repository_id
        source.repo_index.moved_from = [*source.repo_index.moved_from, address_digest(former.target)]
        refuse_relay(repository.branch.tips())
        open_for_init(repository, encrypt=encrypt, ask_for_key=ask_for_key)
        with machine.selections.editing() as known:
            known.at(former.target).id = repository_id
        if _may_replace(machine, repository, source.repo_index):
            warn_of_damage(
                machine, repository.replace_with(source, key or _new_key(machine, former, repository, encrypt))
            )
        with machine.selections.editing() as known:
            if known.at(former.target).purge is not None:  # The old history stays as it is, which the user has to hear.
                known.repositories.insert(0, Selection(former.target, purge=""))
    return former.settings.remote


def _may_replace(machine: Machine, repository: Repository, source: RepositoryIndex) -> bool:
    """Return false if the new remote has everything already, and raise if it has anything else."""
    found = None if repository.storage() == Storage.UNUSED else repository.for_reencryption().repo_index
    if found and found.id == source.id and found.has_the_writes_of(source, apart_from=machine.id):
        return False
    if (
        found
        and found.records
        and not (found.id == source.id and source.has_the_writes_of(found, apart_from=machine.id))
    ):
        message = "The new remote holds sessions or turns that the old one lacks. Nothing was changed."
        raise UserError(Code.CANNOT_MOVE, message, "Use an empty repository, or a branch of its own with --branch.")
    return True


def _new_key(machine: Machine, former: Machine, repository: Repository, encrypt: bool | None) -> Key | None:
    """Choose how a repository without a key is stored at its new place."""
    keyring = repository.keyring
    leaves_the_machine = repository.branch.is_on_a_server and os.path.isabs(former.settings.remote)
    if encrypt or keyring.given or keyring.expected or (leaves_the_machine and repository.needs_a_choice):
        return key_to_use(keyring)
    refuse_public(machine, repository.branch)
    keyring.expect(PLAIN)
    return None


def _former(machine: Machine) -> tuple[Machine, str]:
    """Return this machine as it was set up for the repository that it used last, and that repository's id."""
    for selection in reversed(machine.selections.load().repositories):
        if selection.address != machine.target and (selection.id or selection.records):
            remote, _, branch = selection.address.rpartition("#")
            former = Machine(machine.folders, machine.progress, replace(machine.settings, remote=remote, branch=branch))
            if former.target != machine.target:
                return former, selection.id or os.urandom(16).hex()
    message = "This machine knows no other repository that could be moved here."
    raise UserError(Code.CANNOT_MOVE, message, "Name the new remote, on a machine that has synced with the old one.")
