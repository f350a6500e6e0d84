"""Keeps `keys.json`, which holds this machine's keys and how each repository was last known to be stored."""

import os
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
from session_sync.local.environment import KEY_VARIABLE, key_from_environment
from session_sync.local.folders import Folders
from session_sync.local.key import Key
from session_sync.local.saved import SavedFile

PLAIN = "plain"


class _RepositoryKey(Struct):
    """What this machine knows about the encryption of one repository."""

    key: str = ""
    """The id of the repository's key, or `PLAIN` if plain text was chosen while the repository was empty."""
    awaited: str = ""
    """The id of a key that the repository was later seen to use, and that this machine lacks. It is not verified."""


class _KeysFile(Struct):
    """The content of `keys.json`."""

    version: Literal[1] = 1
    keys: list[str] = []
    retired: set[str] = set()
    """The ids of keys that were replaced, in any repository."""
    unshown: set[str] = set()
    """The ids of keys that `init` has made and not printed yet, because it was interrupted."""
    repositories: dict[str, _RepositoryKey] = {}
    """Maps each remote and branch to its entry. The repository's id is not used, because reading it needs the key."""
    encrypted: set[str] = set()
    """The ids of the repositories that were seen encrypted, at any address."""


class Keyring:
    """This machine's keys, and which of them one remote and branch has to use.

    A caller that changes the keyring must hold the run lock.
    """

    def __init__(self, folders: Folders, target: str, legacy_target: str) -> None:
        """Load this machine's keys, and its note of which key the remote and branch `target` has to use.

        Release 0.2 wrote the same address differently, as `legacy_target`. If `target` has no note yet, it starts with
        a copy of the note under that address.
        """
        remedy = tr(
            "Restore the file. Or delete it, and enter the key again by running: {command}", command=own_command("init")
        )
        self._file = SavedFile(folders.keys_file, _KeysFile, Code.KEY_UNREADABLE, remedy)
        self._content = self._file.load() or _KeysFile()
        entries = self._content.repositories
        legacy_entry = entries.get(legacy_target, _RepositoryKey())
        self._entry = entries.setdefault(target, replace(legacy_entry))

    @property
    def environment_key(self) -> Key | None:
        """Return the key in SESSION_SYNC_KEY, or None if that variable is not set."""
        text = key_from_environment()
        return Key.parse(text, tr("The key in {variable}", variable=KEY_VARIABLE)) if text else None

    @property
    def expected_key_id(self) -> str:
        """Return the id of the key that the repository has to use, or an empty string if no key is expected."""
        # The saved entry has `PLAIN` in the place of a key id if the user chose not to encrypt the repository.
        return "" if self._entry.key == PLAIN else self._entry.key

    @property
    def awaited_key_id(self) -> str:
        """Return the id of a key that the repository was seen to use and this machine lacks, or an empty string."""
        return self._entry.awaited

    @property
    def may_be_plain(self) -> bool:
        """Return whether the user has chosen not to encrypt, either with `init` or with SESSION_SYNC_ENCRYPT."""
        # `init` saves that choice as `PLAIN`, in the place of the id of the repository's key.
        if self._entry.key == PLAIN:
            return True
        return os.environ.get("SESSION_SYNC_ENCRYPT", "").strip().lower() in ("false", "0", "no", "off")

    @property
    def count(self) -> int:
        """Return how many keys are saved on this machine, for all repositories."""
        return len(self._content.keys)

    def find(self, key_id: str) -> Key | None:
        """Return the key with that id, from the environment or the saved keys, or None if this machine lacks it."""
        source = tr("A key in {file}", file=self._file.path)
        saved = [Key.parse(text, source) for text in self._content.keys]
        return next((key for key in [self.environment_key, *saved] if key and key.id == key_id), None)

    def is_retired(self, key_id: str) -> bool:
        """Return whether the key with that id has been replaced by a newer key."""
        return key_id in self._content.retired

    def expect(self, key_id: str, replaced: Iterable[str] = ()) -> None:
        """Record that the repository has to use the key `key_id` from now on, or no key if that is `PLAIN`.

        `replaced` has the ids of its former keys. They are saved as retired, so that a return to one of them is
        refused. Any note that this machine is waiting for a key (`awaited`) is cleared.
        """
        retired = self._content.retired.union(replaced) - {key_id}
        if self._entry != _RepositoryKey(key_id) or self._content.retired != retired:
            self._entry.key = key_id
            self._entry.awaited = ""
            self._content.retired = retired
            self._file.save(self._content)

    def was_encrypted(self, repository_id: str) -> bool:
        """Return whether this machine has seen the repository with that id encrypted, at any address."""
        return repository_id in self._content.encrypted

    def note_encrypted(self, repository_id: str, is_encrypted: bool) -> None:
        """Record whether the repository with that id is encrypted. An empty id is ignored."""
        if repository_id and self.was_encrypted(repository_id) != is_encrypted:
            self._content.encrypted ^= {repository_id}  # This adds the id if it is absent, and otherwise removes it.
            self._file.save(self._content)

    def await_key(self, key_id: str) -> None:
        """Record that the repository now uses the key `key_id`, which this machine lacks.

        Until the user gives a key, nothing is written to the repository under its former key.
        """
        if not self.find(self.expected_key_id):
            # This machine has no former key for the repository, so the new key simply becomes the expected key.
            self.expect(key_id)
        elif self._entry.awaited != key_id:
            # The new key cannot be verified without having it, so the former key stays the expected key for now.
            self._entry.awaited = key_id
            self._file.save(self._content)

    def make_key(self) -> Key:
        """Create and save a new key, and remember that the user has not been shown it yet."""
        key = Key.new()
        self._content.unshown.add(key.id)
        self.save_key(key)
        return key

    def unshown_key(self) -> Key | None:
        """Return the repository's key if it was made here and the user has not seen it yet, and otherwise None."""
        return self.find(self.expected_key_id) if self.expected_key_id in self._content.unshown else None

    def note_shown(self) -> None:
        """Record that the user has been shown the repository's key."""
        self._content.unshown.discard(self.expected_key_id)
        self._file.save(self._content)

    def save_key(self, key: Key) -> None:
        """Add `key` to the saved keys, unless it is among them already."""
        self._content.keys = list(dict.fromkeys([*self._content.keys, key.text]))
        self._file.save(self._content)
