"""Encrypts a repository, changes its key, and gets the key onto a machine."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from session_sync.engine.idle import clear_idle_cache
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UsageError, UserError
from session_sync.git.branch import retry_races
from session_sync.git.remote_errors import PushRejectedError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import sentences, tr
from session_sync.local.key import Key
from session_sync.local.keyring import PLAIN, Keyring
from session_sync.machine.machine import Machine
from session_sync.repo.opening import KeyNeededError, Storage
from session_sync.repo.repository import Repository
from session_sync.text import formatting
from session_sync.text.printable import line_by_line


class EncryptionResult(Struct, frozen=True):
    key: str
    is_new: bool
    """Whether the key differs from the one before, so that the other machines need to be given it."""
    is_on_a_server: bool
    warnings: list[Diagnostic]


def open_for_init(repository: Repository, *, encrypt: bool | None, ask_for_key: Callable[[], str] | None) -> None:
    """Prepare the keyring so that `init` can read the branch, asking for the key if the branch is encrypted.

    `encrypt` is the user's choice, or None if none was made. Raise an error if it contradicts how the branch is stored.
    """
    keyring = repository.keyring
    storage = repository.storage()
    if encrypt is False:
        if keyring.environment_key:
            message = tr("SESSION_SYNC_KEY is set, which asks for encryption.")
            raise UsageError(Code.OVERRIDDEN, message, tr("Unset that variable first."))
        if storage == Storage.SEALED:
            remedy = tr("Leave --no-encrypt out, or use an empty repository.")
            raise UserError(Code.ENCRYPTED, tr("The repository is encrypted."), remedy)
        keyring.expect(PLAIN)  # This records that the user has chosen plain text.
    # `init` encrypts only a repository that has no sessions yet. `for_reencryption` is used to look for sessions,
    # because it reads a plain repository even if this machine expects an encrypted one.
    elif encrypt and storage == Storage.PLAIN and repository.for_reencryption().repo_index.stored_ids():
        remedy = tr("Run the same command without --encrypt, and then run: {command}", command=own_command("encrypt"))
        raise UserError(Code.NOT_ENCRYPTED, tr("The repository holds sessions as plain text already."), remedy)
    elif storage == Storage.SEALED:
        _obtain_key(repository, ask_for_key)


def _obtain_key(repository: Repository, ask_for_key: Callable[[], str] | None) -> None:
    """Make sure that the key of an encrypted repository is saved, taking it from the user or the environment.

    Raise `KeyNeededError` if there is no key, or only a wrong one.
    """
    keyring = repository.keyring
    try:
        repository.check_encryption()
    except KeyNeededError as error:
        key = Key.parse(ask_for_key(), tr("That key")) if ask_for_key else keyring.environment_key
        if not key:
            raise error from None
        # Accept the key that the repository uses now (`error.key_id`), or the awaited key, which it was seen to use
        # earlier. `has_another` makes the error say that the given key is a different one.
        if key.id not in (error.key_id, keyring.awaited_key_id):
            raise KeyNeededError(error.key_id, has_another=True) from None
        keyring.save_key(key)
        keyring.expect(key.id)  # From now on, the repository has to be encrypted with this key.
    # The timer and the companion do not see this shell's variables, so a right key in SESSION_SYNC_KEY is saved too.
    if keyring.environment_key and keyring.environment_key.id == keyring.expected_key_id:
        keyring.save_key(keyring.environment_key)


def begin_encrypted(repository: Repository, *, encrypt: bool | None) -> None:
    """Decide whether a branch without sessions will be encrypted, and record the key or the choice of plain text.

    `encrypt` is the user's choice, or None if none was made. A plain repository that has no sessions is replaced by an
    encrypted one if the user asks for encryption. A branch with sessions is left alone.
    """
    keyring = repository.keyring
    storage = repository.storage()
    # Setting SESSION_SYNC_KEY (`environment_key`) counts as asking for encryption.
    if storage == Storage.PLAIN and (encrypt or keyring.environment_key):
        # This reads the plain repository even if this machine expects an encrypted one.
        source = repository.for_reencryption()
        if not source.repo_index.stored_ids():
            repository.replace_with(source, key_to_use(keyring))
    elif storage == Storage.UNUSED:
        is_encryption_wanted = encrypt or keyring.environment_key or keyring.expected_key_id
        # Encryption is the default on a git server, and on a machine that has saved keys (`keyring.count`).
        # `needs_encryption_choice` says that this default applies and that the user has not chosen plain text.
        if is_encryption_wanted or repository.needs_encryption_choice:
            key = key_to_use(keyring)
            keyring.save_key(key)
            keyring.expect(key.id)
        elif repository.branch.is_on_a_server or keyring.count:
            keyring.expect(PLAIN)  # The user has declined that default, and later runs need to know.


def key_to_use(keyring: Keyring) -> Key:
    """Return the key to encrypt with: the key in SESSION_SYNC_KEY, else the repository's current key, else a new key.

    A new key is also saved. Raise `UserError` if the key in SESSION_SYNC_KEY has been replaced by a newer key.
    """
    if keyring.environment_key and keyring.is_retired(keyring.environment_key.id):
        message = tr("The key in SESSION_SYNC_KEY has been replaced by a newer key.")
        raise UserError(Code.KEY_WRONG, message, tr("Unset that variable, or set it to the new key."))
    # The saved key is outdated if the repository was since seen to use another (awaited) key, or if it was replaced.
    is_saved_key_outdated = keyring.awaited_key_id or keyring.is_retired(keyring.expected_key_id)
    saved_key = None if is_saved_key_outdated else keyring.find(keyring.expected_key_id)
    return keyring.environment_key or saved_key or keyring.make_key()


def warn_of_damage(machine: Machine, paths: list[str]) -> None:
    """Warn that the files at `paths`, if there are any, were left out when the repository was rewritten."""
    if paths:
        message = tr("These files could not be read, and were left out: {files}.", files=formatting.listed(paths))
        remedy = tr("A machine that has those sessions sends them again.")
        machine.warn(Diagnostic(Code.REPOSITORY_DAMAGED, message, remedy))


def note_key_shown(machine: Machine) -> None:
    """Record that the user has seen the repository's new key, so that a later `init` does not print it again."""
    with machine.folders.run_lock(wait=30):
        machine.keyring().note_shown()


def reencrypt(machine: Machine, *, rotates: bool) -> EncryptionResult | None:
    """Rewrite the repository encrypted, in a new git history. With `rotates`, replace its key by a new one.

    Return None if the repository is encrypted already and `rotates` is not set.
    """
    machine.settings.require_enabled()
    with machine.repository(wait=30) as repository:
        keyring = repository.keyring
        storage = repository.storage()
        if rotates and storage != Storage.SEALED:
            message = tr("The repository is not encrypted.")
            raise UserError(Code.NOT_ENCRYPTED, message, tr("Run: {command}", command=own_command("encrypt")))
        if storage == Storage.SEALED and not rotates:
            repository.check_encryption()
            # An earlier run may have been killed before it deleted the old git history's objects, so finish that.
            if damage := repository.branch.prune_dropped().damage:
                raise damage
            return None
        # An encrypted repository can be plain again, if the git server was restored from a backup. Unless the user asks
        # for a new key, the existing key is reused then, so that the other machines need no new key.
        key = Key.new() if rotates else key_to_use(keyring)
        previous_key_id = keyring.expected_key_id
        state = machine.load_state()

        def rewrite_branch(_: int) -> list[str]:
            """Replace the branch with an encrypted copy. Return the paths of files left out as unreadable."""
            source = repository.for_reencryption()
            reconcile_and_save(machine, state, source, may_be_plain=True)
            return repository.replace_with(source, key)

        clear_idle_cache(machine.folders)
        try:
            damaged_paths = retry_races(repository.branch, rewrite_branch)
            warn_of_damage(machine, damaged_paths)
        except PushRejectedError as refusal:
            remedy = tr("This replaces the branch's history in one push. Allow force pushes, and a push of that size.")
            raise UserError(refusal.code, sentences(tr("Nothing was changed."), refusal.message), remedy) from None
        except UserError as error:
            # After these connection errors the push may still have arrived, so the user is told how to get the key.
            if error.code not in (Code.REMOTE_STALLED, Code.REMOTE_UNREACHABLE, Code.REMOTE_ERROR):
                raise
            key_hint = tr(
                "The change may still have reached the server. If so, get the key with: {command}",
                command=own_command("key", "show"),
            )
            raise UserError(error.code, error.message, line_by_line(filter(None, [error.remedy, key_hint]))) from None
        reconcile_and_save(machine, state, repository.at(repository.branch.known_tip()))
        keyring.note_shown()  # The caller prints the key.
        # Delete the objects of the old git history. `damage` is the error that kept some of them from being deleted.
        if damage := repository.branch.prune_dropped().damage:
            warning = sentences(tr("The old files may still be in the repository."), damage.message)
            cleanup_hint = tr("See: {command}", command=own_command("cleanup"))
            machine.warn(Diagnostic(damage.code, warning, line_by_line(filter(None, [damage.remedy, cleanup_hint]))))
        return EncryptionResult(
            key=key.text,
            is_new=key.id != previous_key_id,
            is_on_a_server=repository.branch.is_on_a_server,
            warnings=list(machine.warnings.values()),
        )


def current_key(machine: Machine) -> Key:
    """Return the repository's key. Raise an error if this machine lacks the key or the repository is not encrypted."""
    # Fetching the repository tells the keyring which key is in use, so fetch when that is in doubt. With several saved
    # keys (`count`), a key change may have been killed just after its push. With an empty `expected_key_id`, the
    # remote's address may be new. If the fetch fails, the saved keyring is used as it is.
    if machine.keyring().count > 1 or not machine.keyring().expected_key_id:
        with suppress(UserError), machine.repository() as repository:
            repository.fetch()
    keyring = machine.keyring()
    # If the repository's key is still unknown, use the key in SESSION_SYNC_KEY (`environment_key`), because an empty
    # repository would be encrypted with that key.
    key = keyring.find(keyring.expected_key_id) if keyring.expected_key_id else keyring.environment_key
    if key:
        if keyring.awaited_key_id:  # The repository was seen to use a key that this machine lacks.
            message = tr("The repository was last seen with another key than this one.")
            machine.warn(Diagnostic(Code.KEY_WRONG, message, ""))
        return key
    if keyring.expected_key_id:
        # The repository is encrypted, and its key is missing here. `has_another` says that other keys are saved.
        raise KeyNeededError(keyring.expected_key_id, has_another=bool(keyring.count))
    raise UserError(
        Code.NOT_ENCRYPTED,
        tr("As far as this machine knows, the repository is not encrypted."),
        tr("To encrypt the repository, run: {command}", command=own_command("encrypt")),
    )
