"""Decides which `Store` a tip is, and refuses one that the host has changed or put back."""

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
from session_sync.local.key import Key
from session_sync.local.keyring import Keyring
from session_sync.repo import layout
from session_sync.repo.documents import EncryptionMarker, UnreadableIndexError, load_if_readable, load_listing
from session_sync.repo.index_files.files import HARMLESS, PLAIN_NAMES, refuse_other_projects
from session_sync.repo.seal import Seal
from session_sync.repo.store import PlainStore, Store

if TYPE_CHECKING:
    from session_sync.repo.encrypted.store import EncryptedStore, EncryptionContext

SEALED_NAMES = {layout.SELECTION, layout.SEAL, layout.SEALED_DATA}
_LARGEST_SEAL = 1 << 20
_UNTOUCHED = "Nothing was taken from it or sent."
_GIVE_THE_KEY = (
    "On a machine that has the key, run `session-sync key show`. "
    "Then run `session-sync init` here, which asks for it, or set SESSION_SYNC_KEY."
)


class Storage(Enum):
    UNUSED = auto()
    PLAIN = auto()
    SEALED = auto()


class KeyNeededError(UserError):
    def __init__(self, key_id: str, *, has_another: bool, doubt: str = "") -> None:
        if doubt:
            code, message = Code.ENCRYPTION_UNDONE, f"{doubt} {_UNTOUCHED}"
        elif has_another:
            code, message = (
                Code.KEY_WRONG,
                "The repository is encrypted with another key than the one here. It may have been rotated.",
            )
        else:
            code, message = Code.KEY_MISSING, "The repository is encrypted, and this machine does not have its key."
        super().__init__(code, message, _GIVE_THE_KEY)
        self.key_id = key_id


class StoreOpener:
    def __init__(self, branch: Branch, keyring: Keyring, writer: Callable[[], str], inventory_file: Path) -> None:
        self.keyring = keyring
        self._branch, self._writer, self._inventory_file = branch, writer, inventory_file
        self._contexts: dict[Key, EncryptionContext] = {}

    def open(self, tip: ObjectID | None, *, for_reencryption: bool = False) -> Store:
        """With `for_reencryption`, it may be plain, or under a retired key."""
        outer, keyring = PlainStore(self._branch, tip), self.keyring
        if (storage := storage_of(outer)) == Storage.SEALED:
            return self._open_sealed(outer, takes_retired_key=for_reencryption)
        if for_reencryption or not (keyring.expected or keyring.given):
            return outer
        if storage == Storage.UNUSED:
            key = keyring.find(keyring.expected) if keyring.expected else keyring.given
            if not key or keyring.awaited or keyring.is_retired(key.id):
                raise KeyNeededError(keyring.expected, has_another=bool(key or keyring.given))
            return self.sealed(outer, Seal(), key)
        if keyring.expected:
            raise no_longer_encrypted()
        message = f"SESSION_SYNC_KEY is set, but the repository holds plain text. {_UNTOUCHED}"
        raise UserError(
            Code.NOT_ENCRYPTED,
            message,
            "If you trust what it holds, run `session-sync encrypt`. Or unset the variable.",
        )

    def sealed(self, tree: Tree, seal: Seal, key: Key) -> "EncryptedStore":
        from session_sync.repo.encrypted.store import EncryptedStore

        return EncryptedStore(tree, seal, self._context(key))

    def _context(self, key: Key) -> "EncryptionContext":
        from session_sync.repo.encrypted.cipher import Cipher
        from session_sync.repo.encrypted.store import EncryptionContext

        if key not in self._contexts:
            self._contexts[key] = EncryptionContext(Cipher(key), self._writer, self._inventory_file)
        return self._contexts[key]

    def _open_sealed(self, outer: PlainStore, *, takes_retired_key: bool) -> Store:
        keyring, marker = self.keyring, load_if_readable(outer, layout.SELECTION, EncryptionMarker)
        if not marker:
            with suppress(UnreadableIndexError):
                load_listing(outer, layout.SELECTION, EncryptionMarker, version=3)  # This raises for a newer release's.
            raise _tampered(f"its {layout.SELECTION} is missing or has been changed")
        if not (key := keyring.find(marker.key)):
            ours = keyring.find(keyring.expected) or keyring.given
            if ours and self._seal_of(outer, ours):
                raise _tampered(f"its {layout.SELECTION} names the wrong key")
            if keyring.is_retired(marker.key):
                raise _back_to_an_old_key(has_it=False)
            keyring.await_key(marker.key)
            raise KeyNeededError(marker.key, has_another=bool(ours or keyring.count))
        if not (seal := self._seal_of(outer, key)):
            raise _tampered("its seal is missing or has been changed")
        if seal.data.encode() != (outer.id_of(layout.SEALED_DATA) or b""):
            raise _tampered("files have been changed, swapped, added or dropped")
        if stray := stray_in(outer, SEALED_NAMES):
            raise _tampered(f'"{stray}" has been added, and is not encrypted')
        if not takes_retired_key:
            self._accept(key, seal)
        return self.sealed(outer, seal, key)

    def _accept(self, key: Key, seal: Seal) -> None:
        """Only a seal, or the user, can move a repository on to another key."""
        keyring = self.keyring
        if keyring.is_retired(key.id):
            raise _back_to_an_old_key(has_it=True)
        if key.id == keyring.expected and keyring.awaited:
            raise KeyNeededError(
                key.id,
                has_another=True,
                doubt="The repository had another key for a while, and now has the old one again.",
            )
        if keyring.expected not in ("", key.id, *seal.replaces) and key != keyring.given:
            raise KeyNeededError(
                key.id,
                has_another=True,
                doubt="The repository now has a key of yours that does not follow on its last one.",
            )
        keyring.expect(key.id, seal.replaces)

    def _seal_of(self, outer: PlainStore, key: Key) -> Seal | None:
        with suppress(MalformedError):
            return self._context(key).cipher.open_seal(outer.read(layout.SEAL, _LARGEST_SEAL) or b"")
        return None


def storage_of(outer: PlainStore) -> Storage:
    """Raises if it is somebody's project."""
    names = set(outer.names(""))
    if names & {layout.SEAL, layout.SEALED_DATA}:
        return Storage.SEALED
    if "workspaces" not in names and load_if_readable(outer, layout.SELECTION, EncryptionMarker) is not None:
        return Storage.SEALED
    if names & PLAIN_NAMES:
        return Storage.PLAIN
    refuse_other_projects(outer)
    return Storage.UNUSED


def stray_in(outer: PlainStore, ours: set[str]) -> str | None:
    return min((name for name in outer.names("") if name not in ours and not HARMLESS.fullmatch(name)), default=None)


def no_longer_encrypted(command: str = "session-sync encrypt") -> UserError:
    message = f"The repository was encrypted, and now holds plain text. {_UNTOUCHED}"
    remedy = f"If you trust what it holds, run: {command}    To go on without, give `init` the option --no-encrypt."
    return UserError(Code.ENCRYPTION_UNDONE, message, remedy)


def _back_to_an_old_key(*, has_it: bool) -> UserError:
    message = f"The repository has gone back to a key that was replaced. {_UNTOUCHED}"
    if has_it:
        remedy = "Or, if you trust what it holds: session-sync key rotate"
    else:
        remedy = "Or replace the key on a machine that has the old one. Or delete the branch and run: session-sync init"
    return UserError(Code.ENCRYPTION_UNDONE, message, f"Put the newer branch back. {remedy}")


def _tampered(how: str) -> UserError:
    return UserError(
        Code.TAMPERED,
        f"The encrypted repository was altered without its key, or is damaged: {how}. {_UNTOUCHED}",
        "Put the branch back to its last good commit. Or delete the branch, and fill it again: session-sync init",
    )
