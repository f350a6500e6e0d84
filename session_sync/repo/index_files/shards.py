"""Stores a dictionary in many small files, so that changing one entry costs the same however many there are."""

import hashlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Generic, TypeVar

from session_sync.repo.documents import encode, load_index_file
from session_sync.repo.store import Store
from session_sync.system import cache

T = TypeVar("T")


class Shards(Generic[T]):
    """This stores a dictionary in many small JSON files, the *shards*, so that a change rewrites only one small file.

    A key's shard is named after the first two hex digits of the key's hash. `entries` is the whole dictionary.
    """

    def __init__(
        self,
        store: Store,
        folder: str,
        value_type: type[T],
        cache_folder: Path,
        on_unreadable: AbstractContextManager[None],
    ) -> None:
        """Read all shards in `folder`, taking the unchanged ones from the cache.

        `on_unreadable` is a context that may suppress the error of a damaged shard, which the next write then replaces.
        """
        self._store = store
        self._folder = folder
        self._cache_file = cache_folder / folder.replace("/", "-")
        self._kind: Any = dict[str, value_type]  # type: ignore[valid-type]
        cached = cache.load(self._cache_file, dict[str, tuple[bytes, self._kind]]) or {}  # type: ignore[name-defined]
        self._shards: dict[str, tuple[bytes, dict[str, T]]] = {}
        """Maps the file name of each readable shard to its file id and content. The cache has the same form."""
        file_ids = store.ids_in(folder)
        self._unreadable = set(file_ids)
        for name, file_id in file_ids.items():
            with on_unreadable:
                cached_id, entries = cached.get(name, (None, None))
                if cached_id != file_id:
                    entries = load_index_file(store, f"{folder}/{name}", self._kind)
                self._shards[name] = file_id, entries or {}
                self._unreadable.remove(name)
        if self._shards != cached:
            cache.save(self._cache_file, self._shards)
        self.entries = {key: value for _, entries in self._shards.values() for key, value in entries.items()}

    def write(self, entries: dict[str, T]) -> set[str]:
        """Make the store hold exactly `entries`, and return the keys that were added, changed or deleted.

        Only the shards with such a key are rewritten, and any shards that could not be read. An empty shard is deleted.
        """
        old = self.entries
        # Most values are the very objects that were read, so `is not` saves comparing them.
        changed = {key for key, entry in entries.items() if entry is not old.get(key) and entry != old.get(key)}
        changed |= old.keys() - entries.keys()
        keys_by_shard: dict[str, set[str]] = {name: set() for name in self._unreadable}
        for key in changed:
            # The first two hex digits of a key's hash choose its shard, which spreads the keys evenly over 256 files.
            name = f"{hashlib.sha256(key.encode()).hexdigest()[:2]}.json"
            keys_by_shard.setdefault(name, set()).add(key)
        for name, keys in keys_by_shard.items():
            _, old_content = self._shards.pop(name, (b"", {}))
            keys.update(old_content)
            path = f"{self._folder}/{name}"
            content = {key: entries[key] for key in sorted(keys) if key in entries}
            file_id = self._store.stage(path, encode(content, self._kind)) if content else None
            self._store.apply({path: file_id})
            if file_id:
                self._shards[name] = file_id, content
        if keys_by_shard:
            cache.save(self._cache_file, self._shards)
        self.entries = dict(entries)
        self._unreadable = set()
        return changed
