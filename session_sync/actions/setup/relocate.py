"""Carries out `init --move` and `init --refill`, which take a repository to an empty one at another address."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from session_sync.actions.setup.encryption import key_to_use, open_for_init, warn_of_damage
from session_sync.engine.public_remote import refuse_public, refuse_relay
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr
from session_sync.local.key import Key
from session_sync.local.keyring import PLAIN
from session_sync.local.selection import Selection
from session_sync.machine.machine import Machine
from session_sync.repo.index import RepositoryIndex, address_digest
from session_sync.repo.opening import Storage
from session_sync.repo.repository import Repository


def relocate(machine: Machine, *, copies: bool, encrypt: bool | None, ask_for_key: Callable[[], str] | None) -> str:
    """Move the repository that this machine used last to the remote in `machine`'s settings. Return the old remote.

    The new remote gets the repository's id and key, so that it counts as the same repository. With `copies` (`init
    --move`) it gets all files too. Without (`init --refill`) it starts empty, and later syncs send the sessions again.
    """
    former, repository_id = _former_machine(machine)
    with ExitStack() as stack:

        def open_repository(configured: Machine) -> Repository:
            """Open the repository that `configured`'s settings name. It stays open until the move ends."""
            branch = stack.enter_context(configured.connection.open(configured.folders, configured.progress))
            return configured.repository_on(branch)

        stack.enter_context(machine.folders.run_lock(wait=30))
        state = former.load_state()
        source = open_repository(former).fetch() if copies else None
        if source:
            repository_id = reconcile_and_save(former, state, source).id or repository_id
        key = former.keyring().find(former.keyring().expected_key_id)
        # `state.last_write` is set only for an encrypted repository, so it shows encryption even if the keys are lost.
        was_encrypted = former.keyring().expected_key_id or (state.last_write and state.remote == former.target)
        if was_encrypted:
            if encrypt is False:
                message = tr("The old repository is encrypted, so the new one must be encrypted too.")
                raise UserError(Code.CANNOT_MOVE, message, tr("Leave --no-encrypt out."))
            encrypt = True
        repository = open_repository(machine)
        # With `--refill` nothing was fetched, so the new remote gets an empty snapshot.
        source = source or repository.empty()
        source.repo_index.id = repository_id
        # Machines that have never seen the repository's id recognise the repository by this digest of its old address.
        source.repo_index.moved_from = [*source.repo_index.moved_from, address_digest(former.target)]
        refuse_relay(repository.branch.tips())
        open_for_init(repository, encrypt=encrypt, ask_for_key=ask_for_key)
        with machine.selections.editing() as selections:
            selections.get_or_create(former.target).id = repository_id
        if _needs_replacing(machine, repository, source.repo_index):
            key = key or _choose_key(machine, former, repository, encrypt)
            damaged_paths = repository.replace_with(source, key)
            warn_of_damage(machine, damaged_paths)
        with machine.selections.editing() as selections:
            # If a purge is unfinished, the old remote's git history still holds the purged sessions. The selection will
            # move to the new address, so an extra selection stays at the old address to keep warning the user.
            if selections.get_or_create(former.target).purge is not None:
                selections.repositories.insert(0, Selection(former.target, purge=""))
    return former.settings.remote


def _needs_replacing(machine: Machine, repository: Repository, source: RepositoryIndex) -> bool:
    """Return whether the new remote (`repository`) has to be overwritten with the old repository, indexed by `source`.

    Return False if the new remote is the same repository and already has every other machine's last write, as when
    another machine has done the move. Raise `UserError` if overwriting would lose sessions or turns that only the new
    remote has.
    """
    if repository.storage() == Storage.UNUSED:
        return True
    # `for_reencryption` fetches the repository even if it is unexpectedly plain, or uses a key that was replaced.
    existing = repository.for_reencryption().repo_index
    is_same_repository = existing.id == source.id
    if is_same_repository and existing.has_the_writes_of(source, apart_from=machine.id):
        return False
    # Overwriting is safe if the new remote has no records, or is only an older copy of the old repository.
    if existing.records and not (is_same_repository and source.has_the_writes_of(existing, apart_from=machine.id)):
        message = tr("The new remote holds sessions or turns that the old one lacks. Nothing was changed.")
        raise UserError(Code.CANNOT_MOVE, message, tr("Use an empty repository, or a branch of its own with --branch."))
    return True


def _choose_key(machine: Machine, former: Machine, repository: Repository, encrypt: bool | None) -> Key | None:
    """Return the key for the new remote of a repository that has no key yet, or None if it stays plain text.

    Plain text is refused on a public remote, and is otherwise recorded in the keyring as the user's choice.
    """
    keyring = repository.keyring
    # A remote that is a folder is saved as an absolute path.
    moves_from_folder_to_server = repository.branch.is_on_a_server and os.path.isabs(former.settings.remote)
    is_encryption_wanted = encrypt or keyring.environment_key or keyring.expected_key_id
    # Sessions that go to a git server for the first time are encrypted, unless the user has chosen plain text.
    if is_encryption_wanted or (moves_from_folder_to_server and repository.needs_encryption_choice):
        return key_to_use(keyring)
    refuse_public(machine, repository.branch)
    keyring.expect(PLAIN)
    return None


def _former_machine(machine: Machine) -> tuple[Machine, str]:
    """Return a `Machine` whose settings point at the repository that was used last, and that repository's id.

    Selections are saved in order of use, each with its `remote#branch` address. A repository without an id gets a new
    random id. Raise `UserError` if this machine has used no repository other than its current target.
    """
    for selection in reversed(machine.selections.load().repositories):
        # A selection with an id or with records shows that its repository was really used.
        if selection.address != machine.target and (selection.id or selection.records):
            remote, _, branch = selection.address.rpartition("#")
            former = Machine(machine.folders, machine.progress, replace(machine.settings, remote=remote, branch=branch))
            # `target` normalises the address, which may turn out to be the current one written in another way.
            if former.target != machine.target:
                return former, selection.id or os.urandom(16).hex()
    message = tr("This machine knows no other repository that could be moved here.")
    remedy = tr("Run this on a machine that has synced with the old remote, and give the address of the new one.")
    raise UserError(Code.CANNOT_MOVE, message, remedy)
