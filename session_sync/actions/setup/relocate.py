"""`init --move` and `init --refill`: takes a repository to an empty one at another address."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from session_sync.actions.setup.encryption import key_to_use, open_for_init, warn_of_damage
from session_sync.codes import Code
from session_sync.engine.exposure import refuse_public, refuse_relay
from session_sync.engine.meeting import meet_and_save
from session_sync.errors import Problem
from session_sync.local.keyring import PLAIN
from session_sync.machine.machine import Machine
from session_sync.repo.opening import Storage


def relocate(machine: Machine, *, copies: bool, encrypt: bool | None, ask_for_key: Callable[[], str] | None) -> str:
    """Give the machine's new remote the id and the key of the former one, and with `copies` all its files too.

    Return the former remote.
    """
    former, repository_id = _former(machine)
    with ExitStack() as stack:
        stack.enter_context(machine.folders.one_run(wait=30))
        source = None
        if copies:
            source = former.repository_on(
                stack.enter_context(former.connection.open(machine.folders, machine.progress))
            ).fetch()
            source.roster.id = meet_and_save(former, former.load_state(), source).id or repository_id
        key = former.keyring().find(former.keyring().expected)
        if former.keyring().expected and (encrypt is False or not key):
            message = "The old repository is encrypted, so the new one needs the same key."
            raise Problem(Code.CANNOT_MOVE, message, "Leave --no-encrypt out, on a machine that has the key.")
        branch = stack.enter_context(machine.connection.open(machine.folders, machine.progress))
        repository = machine.repository_on(branch)
        source = source or repository.empty(repository_id)
        refuse_relay(branch.tips())
        open_for_init(repository, encrypt=encrypt, ask_for_key=ask_for_key)
        found = None if repository.storage() == Storage.UNUSED else repository.to_seal_again().roster
        if found and found.id != source.roster.id and found.records:
            message = "The new remote holds another repository's sessions. Nothing was changed."
            raise Problem(Code.CANNOT_MOVE, message, "Use an empty repository, or a branch of its own with --branch.")
        if not (found and found.id == source.roster.id):
            leaves_the_machine = branch.is_on_a_server and os.path.isabs(former.settings.remote)
            if not key and (encrypt or (leaves_the_machine and repository.needs_a_choice)):
                key = key_to_use(repository.keyring)
            if not key:
                refuse_public(machine, branch)
                repository.keyring.expect(PLAIN)
            warn_of_damage(machine, repository.replace_with(source, key))
        with machine.selections.editing() as known:
            known.at(former.target).id = source.roster.id
    return former.settings.remote


def _former(machine: Machine) -> tuple[Machine, str]:
    """Return this machine as it was set up for the repository that it used last, and that repository's id."""
    for selection in reversed(machine.selections.load().repositories):
        if selection.address != machine.target and (selection.id or selection.records):
            remote, _, branch = selection.address.rpartition("#")
            former = Machine(machine.folders, machine.progress, replace(machine.settings, remote=remote, branch=branch))
            if former.target != machine.target:
                return former, selection.id or os.urandom(16).hex()
    message = "This machine knows no other repository that could be moved here."
    raise Problem(Code.CANNOT_MOVE, message, "Name the new remote, on a machine that has synced with the old one.")
