"""Opens a commit as a plain or an encrypted `Store`, and refuses one that the git server has altered or rolled back."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.git.branch import Branch
from session_sync.git.objects import ObjectID
from session_sync.git.tree import Tree
from session_sync.i18n.commands import Command, on_another_machine, own_command
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.local.key import Key
from session_sync.local.keyring import Keyring
from session_sync.repo import layout
from session_sync.repo.documents import EncryptionMarker, UnreadableIndexError, load_if_readable, load_index_file
from session_sync.repo.index_files.files import HARMLESS_NAME, PLAIN_NAMES, refuse_unrelated_content
from session_sync.repo.seal import Seal
from session_sync.repo.store import PlainStore, Store
from session_sync.text.printable import line_by_line

if TYPE_CHECKING:
    from session_sync.repo.encrypted.store import EncryptedStore, EncryptionContext

SEALED_NAMES = {layout.SYNC_JSON, layout.SEAL, layout.SEALED_DATA}
_LARGEST_SEAL = 1 << 20
_NOTHING_TRANSFERRED = tr("Nothing was taken from it or sent.")
_ENCRYPT_COMMAND = own_command("encrypt")


class Storage(Enum):
    """This says whether a branch holds no sessions yet, a plain repository, or an encrypted one."""

    UNUSED = auto()
    PLAIN = auto()
    SEALED = auto()


class KeyNeededError(UserError):
    """The user has to give the repository's key before anything can be synced."""

    def __init__(self, key_id: str, *, has_another: bool, doubt: Text = "") -> None:
        """Word the error about the key `key_id`.

        `has_another` says that this machine has a key, but not the needed key. `doubt` is given if this machine has the
        key that the repository uses, but does not trust the change to that key. It is a sentence that says why.
        """
        if doubt:
            code, message = Code.ENCRYPTION_UNDONE, sentences(doubt, _NOTHING_TRANSFERRED)
        elif has_another:
            code = Code.KEY_WRONG
            message = tr("The repository is encrypted with another key than the one here. It may have been rotated.")
        else:
            code = Code.KEY_MISSING
            message = tr("The repository is encrypted, and this machine does not have its key.")
        steps = [
            tr("On a machine that has the key, run: {command}", command=on_another_machine(own_command("key", "show"))),
            tr(
                "Then set SESSION_SYNC_KEY here, or enter the key when this asks for it: {command}",
                command=own_command("init"),
            ),
        ]
        super().__init__(code, message, line_by_line(steps))
        self.key_id = key_id


class StoreOpener:
    """A store opener opens the commits of one branch, and checks them against the keys that this machine has."""

    def __init__(self, branch: Branch, keyring: Keyring, writer: Callable[[], str], inventory_file: Path) -> None:
        """`writer` and `inventory_file` are needed only by encrypted stores.

        `writer` returns the name under which the seal notes this machine's writes. `inventory_file` caches the
        decrypted list of files.
        """
        self.keyring = keyring
        self._branch = branch
        self._writer = writer
        self._inventory_file = inventory_file
        self._contexts: dict[Key, EncryptionContext] = {}

    def open(self, tip: ObjectID | None, *, for_reencryption: bool = False) -> Store:
        """Return the store at `tip`, or raise UserError if it is not encrypted the way this machine expects.

        This machine expects encryption if it remembers a key for the branch, or if SESSION_SYNC_KEY is set. A branch
        that holds no sessions yet then opens as encrypted. With `for_reencryption`, the store may also be plain, or
        under a retired key (a key that has been replaced).
        """
        keyring = self.keyring
        raw_store = PlainStore(self._branch, tip)
        storage = storage_of(raw_store)
        if storage == Storage.SEALED:
            return self._open_encrypted(raw_store, takes_retired_key=for_reencryption)
        if for_reencryption or not (keyring.expected_key_id or keyring.environment_key):
            return raw_store
        if storage == Storage.UNUSED:
            # The branch is empty. Keep to the key that it had before, or use SESSION_SYNC_KEY if this is its first key.
            key = keyring.find(keyring.expected_key_id) if keyring.expected_key_id else keyring.environment_key
            # `awaited_key_id` means that the branch was last seen under a newer key, which this machine lacks. The old
            # key may have leaked, so an emptied branch must not be filled again under the old key.
            if not key or keyring.awaited_key_id or keyring.is_retired(key.id):
                raise KeyNeededError(keyring.expected_key_id, has_another=bool(key or keyring.environment_key))
            return self.sealed(raw_store, Seal(), key)
        if keyring.expected_key_id:
            raise no_longer_encrypted()
        message = tr("SESSION_SYNC_KEY is set, but the repository holds plain text.")
        remedy = tr(
            "Unset the variable. Or, if you trust what the repository holds, run: {command}", command=_ENCRYPT_COMMAND
        )
        raise UserError(Code.NOT_ENCRYPTED, sentences(message, _NOTHING_TRANSFERRED), remedy)

    def sealed(self, tree: Tree, seal: Seal, key: Key) -> "EncryptedStore":
        """Return an encrypted store on top of `tree`, without checking the seal or the key."""
        from session_sync.repo.encrypted.store import EncryptedStore

        return EncryptedStore(tree, seal, self._context(key))

    def _context(self, key: Key) -> "EncryptionContext":
        """Return the cipher and the staged chunks that all stores under this key share, creating them on first use."""
        from session_sync.repo.encrypted.cipher import Cipher
        from session_sync.repo.encrypted.store import EncryptionContext

        if key not in self._contexts:
            self._contexts[key] = EncryptionContext(Cipher(key), self._writer, self._inventory_file)
        return self._contexts[key]

    def _open_encrypted(self, raw_store: PlainStore, *, takes_retired_key: bool) -> Store:
        """Return the encrypted store, after checking that nobody without the key has altered the commit.

        The marker is the unencrypted file that names the key. The seal has to open with that key, and has to name the
        git id of the folder with all encrypted files. `takes_retired_key` skips the check that the key is the current
        one, so that a replaced key is accepted too.
        """
        keyring = self.keyring
        marker = load_if_readable(raw_store, layout.SYNC_JSON, EncryptionMarker)
        if not marker:
            with suppress(UnreadableIndexError):
                # This raises a more helpful error if a newer release wrote the marker.
                load_index_file(raw_store, layout.SYNC_JSON, EncryptionMarker, version=3)
            raise _tampered_error(tr("its {file} is missing or has been changed", file=layout.SYNC_JSON))
        if not (key := keyring.find(marker.key)):
            # This machine lacks the key that the marker names. Find out why, using the key that we would have used: the
            # expected key, or else the one in SESSION_SYNC_KEY.
            our_key = keyring.find(keyring.expected_key_id) or keyring.environment_key
            # If the seal opens with our key, then the key has not changed, and the marker was falsified.
            if our_key and self._read_seal(raw_store, our_key):
                raise _tampered_error(tr("its {file} names the wrong key", file=layout.SYNC_JSON))
            if keyring.is_retired(marker.key):
                raise _old_key_error(has_old_key=False)
            # Remember that the repository has a key that this machine lacks, so that nothing is sent under the old key.
            # `keyring.count` is the number of keys saved here.
            keyring.await_key(marker.key)
            raise KeyNeededError(marker.key, has_another=bool(our_key or keyring.count))
        if not (seal := self._read_seal(raw_store, key)):
            raise _tampered_error(tr("its {file} is missing or has been changed", file=layout.SEAL))
        if seal.data.encode() != (raw_store.id_of(layout.SEALED_DATA) or b""):
            raise _tampered_error(tr("files have been changed, swapped, added or dropped"))
        if stray := find_unexpected_name(raw_store, SEALED_NAMES):
            raise _tampered_error(tr('"{file}" has been added, and is not encrypted', file=stray))
        if not takes_retired_key:
            self._accept_key(key, seal)
        return self.sealed(raw_store, seal, key)

    def _accept_key(self, key: Key, seal: Seal) -> None:
        """Remember `key` as the repository's current key, or raise UserError if the change of key is suspect.

        Somebody with a leaked key could put the branch under that key, in order to read what we send next. A new key is
        therefore accepted only if its seal lists our expected key as replaced, or if the user gave it in
        SESSION_SYNC_KEY.
        """
        keyring = self.keyring
        if keyring.is_retired(key.id):
            raise _old_key_error(has_old_key=True)
        # A return to the old key is suspect, because that key may have been replaced after a leak.
        was_seen_under_newer_key = bool(keyring.awaited_key_id)
        if key.id == keyring.expected_key_id and was_seen_under_newer_key:
            raise KeyNeededError(
                key.id,
                has_another=True,
                doubt=tr("The repository had another key for a while, and now has the old one again."),
            )
        # An empty `expected_key_id` means that this is the first key that this machine sees here, so any key will do.
        follows_expected_key = keyring.expected_key_id in ("", key.id, *seal.replaces)
        if not follows_expected_key and key != keyring.environment_key:
            raise KeyNeededError(
                key.id,
                has_another=True,
                doubt=tr("The repository now uses another of your keys, with no record that it replaced the last one."),
            )
        keyring.expect(key.id, seal.replaces)

    def _read_seal(self, raw_store: PlainStore, key: Key) -> Seal | None:
        """Return the decrypted seal, or None if it is missing, damaged or under another key."""
        with suppress(MalformedError):
            return self._context(key).cipher.decrypt_seal(raw_store.read(layout.SEAL, _LARGEST_SEAL) or b"")
        return None


def storage_of(raw_store: PlainStore) -> Storage:
    """Return how the branch stores sessions. Raise UserError if it holds some other project."""
    names = set(raw_store.names(""))
    if names & {layout.SEAL, layout.SEALED_DATA}:
        return Storage.SEALED
    # An encrypted repository whose seal and data were deleted is still known by the marker in its sync.json. Only a
    # plain repository has a `workspaces` folder.
    if "workspaces" not in names and load_if_readable(raw_store, layout.SYNC_JSON, EncryptionMarker) is not None:
        return Storage.SEALED
    if names & PLAIN_NAMES:
        return Storage.PLAIN
    refuse_unrelated_content(raw_store)
    return Storage.UNUSED


def find_unexpected_name(raw_store: PlainStore, expected_names: set[str]) -> str | None:
    """Return a top-level name that is neither expected nor harmless (such as a README), or None if there is none."""
    return min(
        (name for name in raw_store.names("") if name not in expected_names and not HARMLESS_NAME.fullmatch(name)),
        default=None,
    )


def no_longer_encrypted(command: Command = _ENCRYPT_COMMAND) -> UserError:
    """Return the error for a repository that was encrypted and now is plain. `command` encrypts it again."""
    message = tr("The repository was encrypted, and now holds plain text.")
    choices = [
        tr("If you trust what it holds, run: {command}", command=command),
        tr("To continue without encryption, give `init` the option --no-encrypt."),
    ]
    return UserError(Code.ENCRYPTION_UNDONE, sentences(message, _NOTHING_TRANSFERRED), line_by_line(choices))


def _old_key_error(*, has_old_key: bool) -> UserError:
    """Return the error for a repository that is again encrypted with a key that had been replaced.

    `has_old_key` says whether this machine has the replaced key.
    """
    message = tr("The repository has gone back to a key that was replaced.")
    if has_old_key:
        remedy = tr(
            "Put the newer branch back. Or, if you trust what the repository holds, replace the key: {command}",
            command=own_command("key", "rotate"),
        )
    else:
        remedy = tr(
            "Put the newer branch back. Or replace the key on a machine that has the old one. "
            "Or delete the branch and run: {command}",
            command=own_command("init"),
        )
    return UserError(Code.ENCRYPTION_UNDONE, sentences(message, _NOTHING_TRANSFERRED), remedy)


def _tampered_error(how: Text) -> UserError:
    """Return the error for an encrypted repository that was altered or damaged. `how` says what is wrong with it."""
    message = tr("The encrypted repository was altered without its key, or is damaged: {cause}.", cause=how)
    remedy = tr(
        "Put the branch back to its last good commit. Or delete the branch, and fill it again: {command}",
        command=own_command("init"),
    )
    return UserError(Code.TAMPERED, sentences(message, _NOTHING_TRANSFERRED), remedy)
