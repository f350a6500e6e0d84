"""`keys.json`: this machine's keys, and how each repository was last known to be stored."""

import os
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.local.environment import KEY_VARIABLE, given_key
from session_sync.local.folders import Folders
from session_sync.local.key import Key
from session_sync.local.saved import SavedFile

PLAIN = "plain"


class _RepositoryKey(Struct):
    key: str = ""
    """The id of its key; or `PLAIN`, if that was chosen for it while it was empty."""
    awaited: str = ""
    """The id of a key that it was since seen to have, and that this machine lacks. Nothing vouches for that."""


class _KeysFile(Struct):
    version: Literal[1] = 1
    keys: list[str] = []
    retired: set[str] = set()
    """The ids of keys that were replaced, in any repository."""
    unshown: set[str] = set()
    """The ids of keys that `init` has made and not printed yet, because it was interrupted."""
    repositories: dict[str, _RepositoryKey] = {}
    """By remote and branch, because a repository's id can be read only with its key."""
    encrypted: set[str] = set()
    """The ids of the repositories that were seen encrypted, at any address."""


class Keyring:
    """As it concerns one remote and branch. Whoever changes it holds the run's lock."""

    def __init__(self, folders: Folders, place: str, earlier_place: str) -> None:
        """`earlier_place` is the name under which release 0.2 filed the same address."""
        remedy = "Restore it, or delete it and give the key to: session-sync init"
        self._file = SavedFile(folders.keys_file, _KeysFile, Code.KEY_UNREADABLE, remedy)
        self._ring = self._file.load() or _KeysFile()
        places = self._ring.repositories
        self._known = places.setdefault(place, replace(places.get(earlier_place, _RepositoryKey())))

    @property
    def given(self) -> Key | None:
        return Key.parse(text, f"The key in {KEY_VARIABLE}") if (text := given_key()) else None

    @property
    def expected(self) -> str:
        """The id of the key that the repository has to have, if any."""
        return "" if self._known.key == PLAIN else self._known.key

    @property
    def awaited(self) -> str:
        return self._known.awaited

    @property
    def may_be_plain(self) -> bool:
        return self._known.key == PLAIN or os.environ.get("SESSION_SYNC_ENCRYPT", "").strip().lower() in (
            "false",
            "0",
            "no",
            "off",
        )

    @property
    def count(self) -> int:
        return len(self._ring.keys)

    def find(self, key_id: str) -> Key | None:
        saved = [Key.parse(text, f"A key in {self._file.path}") for text in self._ring.keys]
        return next((key for key in [self.given, *saved] if key and key.id == key_id), None)

    def is_retired(self, key_id: str) -> bool:
        return key_id in self._ring.retired

    def expect(self, key_id: str, replaced: Iterable[str] = ()) -> None:
        """From now on nothing else is written there."""
        retired = self._ring.retired.union(replaced) - {key_id}
        if (self._known, self._ring.retired) != (_RepositoryKey(key_id), retired):
            self._known.key, self._known.awaited, self._ring.retired = key_id, "", retired
            self._file.save(self._ring)

    def was_encrypted(self, repository_id: str) -> bool:
        return repository_id in self._ring.encrypted

    def note_encrypted(self, repository_id: str, is_encrypted: bool) -> None:
        if repository_id and self.was_encrypted(repository_id) != is_encrypted:
            self._ring.encrypted ^= {repository_id}
            self._file.save(self._ring)

    def await_key(self, key_id: str) -> None:
        """Until the user gives a key, nothing is written there under the one that it had."""
        if not self.find(self.expected):
            self.expect(key_id)
        elif self._known.awaited != key_id:
            self._known.awaited = key_id
            self._file.save(self._ring)

    def make_key(self) -> Key:
        key = Key.new()
        self._ring.unshown.add(key.id)
        self.keep(key)
        return key

    def unshown_key(self) -> Key | None:
        return self.find(self.expected) if self.expected in self._ring.unshown else None

    def note_shown(self) -> None:
        self._ring.unshown.discard(self.expected)
        self._file.save(self._ring)

    def keep(self, key: Key) -> None:
        self._ring.keys = list(dict.fromkeys([*self._ring.keys, key.text]))
        self._file.save(self._ring)
