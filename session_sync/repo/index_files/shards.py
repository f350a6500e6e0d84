"""A dictionary that is stored in many small files, so that changing one row costs the same however many there are."""

import hashlib
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Generic, TypeVar

from session_sync.repo.documents import encode, load_listing
from session_sync.repo.store import Store
from session_sync.system import cache

T = TypeVar("T")


class Shards(Generic[T]):
    def __init__(
        self, store: Store, folder: str, row: type[T], cache_folder: Path, reading: AbstractContextManager[None]
    ) -> None:
        """Each shard is read within `reading`, which decides whether one that cannot be read is passed over."""
        self._store, self._folder, self._cache_file = store, folder, cache_folder / folder.replace("/", "-")
        self._kind: Any = dict[str, row]  # type: ignore[valid-type]
        known = cache.load(self._cache_file, dict[str, tuple[bytes, self._kind]]) or {}  # type: ignore[name-defined]
        self._shards: dict[str, tuple[bytes, dict[str, T]]] = {}
        self._unreadable = set(ids := store.ids_in(folder))
        for name, file_id in ids.items():
            with reading:
                is_known = name in known and known[name][0] == file_id
                rows = known[name][1] if is_known else load_listing(store, f"{folder}/{name}", self._kind)
                self._shards[name] = file_id, rows or {}
                self._unreadable.remove(name)
        if self._shards != known:
            cache.save(self._cache_file, self._shards)
        self.rows = {key: each for _, rows in self._shards.values() for key, each in rows.items()}

    def write(self, rows: dict[str, T]) -> set[str]:
        """Make the table hold exactly these rows, and return the keys of those that were different."""
        old = self.rows
        changed = {key for key, row in rows.items() if row is not old.get(key) and row != old.get(key)}
        changed |= old.keys() - rows.keys()
        members: dict[str, set[str]] = {name: set() for name in self._unreadable}
        for key in changed:
            members.setdefault(f"{hashlib.sha256(key.encode()).hexdigest()[:2]}.json", set()).add(key)
        for name, keys in members.items():
            keys.update(self._shards.pop(name, (b"", {}))[1])
            path, content = f"{self._folder}/{name}", {key: rows[key] for key in sorted(keys) if key in rows}
            file_id = self._store.stage(path, encode(content, self._kind)) if content else None
            self._store.apply({path: file_id})
            self._shards |= {name: (file_id, content)} if file_id else {}
        if members:
            cache.save(self._cache_file, self._shards)
        self.rows, self._unreadable = dict(rows), set()
        return changed
