"""Encrypting a repository, changing its key, and getting the key onto a machine."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from session_sync.engine.idle import clear_idle_cache
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UsageError, UserError
from session_sync.git.branch import retry_races
from session_sync.git.remote_errors import PushRejectedError
from session_sync.local.key import Key
from session_sync.local.keyring import PLAIN, Keyring
from session_sync.machine.machine import Machine
from session_sync.repo.opening import KeyNeededError, Storage
from session_sync.repo.repository import Repository
from session_sync.text import formatting


class EncryptionResult(Struct, frozen=True):
    key: str
    is_new: bool
    """Other machines need it."""
    is_on_a_server: bool
    warnings: list[Diagnostic]


def open_for_init(repository: Repository, *, encrypt: bool | None, ask_for_key: Callable[[], str] | None) -> None:
    """Before a branch that is in use is read. It saves a key that is given or typed, if that is the right one."""
    keyring, storage = repository.keyring, repository.storage()
    if encrypt is False:
        if keyring.given:
            raise UsageError(Code.OVERRIDDEN, "SESSION_SYNC_KEY asks for encryption.", "Unset it first.")
        if storage == Storage.SEALED:
            raise UserError(
                Code.ENCRYPTED, "The repository is encrypted.", "Leave --no-encrypt out, or use an empty one."
            )
        keyring.expect(PLAIN)
    elif encrypt and storage == Storage.PLAIN and repository.for_reencryption().repo_index.stored_ids():
        remedy = "Run init without --encrypt, then: session-sync encrypt"
        raise UserError(Code.NOT_ENCRYPTED, "The repository holds sessions as plain text already.", remedy)
    elif storage == Storage.SEALED:
        try:
            repository.open()
        except KeyNeededError as needed:
            key = Key.parse(ask_for_key(), "That key") if ask_for_key else keyring.given
            if not key or key.id not in (needed.key_id, keyring.awaited):
                raise KeyNeededError(needed.key_id, has_another=True) if key else needed from None
            keyring.keep(key)
            keyring.expect(key.id)
        if keyring.given and keyring.given.id == keyring.expected:
            keyring.keep(keyring.given)


def begin_encrypted(repository: Repository, *, encrypt: bool | None) -> None:
    """Choose a key for a branch that has no session yet, unless it is meant to be plain."""
    keyring, storage = repository.keyring, repository.storage()
    if storage == Storage.PLAIN and (encrypt or keyring.given):
        if not (source := repository.for_reencryption()).repo_index.stored_ids():
            repository.replace_with(source, key_to_use(keyring))
    elif storage == Storage.UNUSED and (encrypt or keyring.given or keyring.expected or repository.needs_a_choice):
        keyring.keep(key := key_to_use(keyring))
        keyring.expect(key.id)
    elif storage == Storage.UNUSED and (repository.branch.is_on_a_server or keyring.count):
        keyring.expect(PLAIN)


def key_to_use(keyring: Keyring) -> Key:
    if keyring.given and keyring.is_retired(keyring.given.id):
        raise UserError(
            Code.KEY_WRONG, "That key has been replaced.", "Unset SESSION_SYNC_KEY, or set it to the new one."
        )
    in_force = None if keyring.awaited or keyring.is_retired(keyring.expected) else keyring.find(keyring.expected)
    return keyring.given or in_force or keyring.make_key()


def warn_of_damage(machine: Machine, paths: list[str]) -> None:
    if paths:
        message = f"These files could not be read, and were left out: {formatting.listed(paths)}."
        machine.warn(
            Diagnostic(Code.REPOSITORY_DAMAGED, message, "A machine that has those sessions sends them again.")
        )


def note_key_shown(machine: Machine) -> None:
    with machine.folders.run_lock(wait=30):
        machine.keyring().note_shown()


def reencrypt(machine: Machine, *, rotates: bool) -> EncryptionResult | None:
    """None if `encrypt` finds nothing to do."""
    machine.settings.require_enabled()
    with machine.repository(wait=30) as repository:
        keyring, storage = repository.keyring, repository.storage()
        if rotates and storage != Storage.SEALED:
            raise UserError(Code.NOT_ENCRYPTED, "The repository is not encrypted.", "Run: session-sync encrypt")
        if storage == Storage.SEALED and not rotates:
            repository.open()
            if damage := repository.branch.free_what_was_dropped().damage:
                raise damage
            return None
        # Plain text that the host has put back goes under the key that the machines have already.
        key, before, state = Key.new() if rotates else key_to_use(keyring), keyring.expected, machine.load_state()

        def attempt(_: int) -> list[str]:
            reconcile_and_save(machine, state, source := repository.for_reencryption(), may_be_plain=True)
            return repository.replace_with(source, key)

        clear_idle_cache(machine.folders)
        try:
            warn_of_damage(machine, retry_races(repository.branch, attempt))
        except PushRejectedError as refusal:
            remedy = "This replaces the branch's history in one push. Allow force pushes, and a push of that size."
            raise UserError(refusal.code, f"Nothing was changed. {refusal.message}", remedy) from None
        except UserError as problem:
            if problem.code not in (Code.REMOTE_STALLED, Code.REMOTE_UNREACHABLE, Code.REMOTE_ERROR):
                raise
            doubt = "If the change got through all the same, the key is shown by: session-sync key show"
            raise UserError(problem.code, problem.message, f"{problem.remedy}    {doubt}") from None
        reconcile_and_save(machine, state, repository.at(repository.branch.known_tip()))
        keyring.note_shown()
        if damage := repository.branch.free_what_was_dropped().damage:
            message = f"The old files may still be there. {damage.message} See: session-sync cleanup"
            machine.warn(Diagnostic(damage.code, message, damage.remedy))
        return EncryptionResult(
            key.text, key.id != before, repository.branch.is_on_a_server, list(machine.warnings.values())
        )


def current_key(machine: Machine) -> Key:
    if machine.keyring().count > 1 or not machine.keyring().expected:
        # A rotation may have been killed just after its push, or the address be a new one.
        with suppress(UserError), machine.repository() as repository:
            repository.fetch()
    keyring = machine.keyring()
    if key := keyring.find(keyring.expected) if keyring.expected else keyring.given:
        if keyring.awaited:
            machine.warn(Diagnostic(Code.KEY_WRONG, "The repository was last seen with another key than this one.", ""))
        return key
    if keyring.expected:
        raise KeyNeededError(keyring.expected, has_another=bool(keyring.count))
    raise UserError(
        Code.NOT_ENCRYPTED,
        "This machine knows its repository as not encrypted.",
        "To change that: session-sync encrypt",
    )
