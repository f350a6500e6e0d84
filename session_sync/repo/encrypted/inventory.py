"""Lists an encrypted store's files and their buckets.

With that cached, a run decrypts only the buckets that changed.
"""

from collections.abc import Callable, Iterator

import xxhash
from msgspec import Struct


class Inventory(Struct):
    """An inventory is the directory tree of an encrypted store, with the bucket that holds each file."""

    buckets: dict[str, bytes] = {}
    """The git id that each bucket had when it was read, by bucket name."""
    bucket_of: dict[str, str] = {}
    """The name of each file's bucket, by path."""
    folders: dict[str, dict[str, bytes]] = {}
    """For each folder, the id of each name in it. A folder's id is the XOR of a hash of each file below it."""

    def catch_up(self, buckets: dict[str, bytes], read: Callable[[str], dict[str, bytes]]) -> bool:
        """Update the inventory to these bucket ids, and return whether any bucket has changed.

        `read` returns the file ids in one bucket, by path. It is called only for the buckets that changed.
        """
        changed = {name for name, _ in buckets.items() ^ self.buckets.items()}
        if changed:
            stale_paths = [path for path, bucket in self.bucket_of.items() if bucket in changed]
            for path in stale_paths:
                self.remove(path)
        for bucket in changed & buckets.keys():
            for path, file_id in read(bucket).items():
                self.put(path, file_id, bucket)
        self.buckets = buckets
        return bool(changed)

    def id_of(self, path: str) -> bytes | None:
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, {}).get(name)

    def files_at(self, path: str) -> Iterator[str]:
        """Yield `path` if it is a file, or the paths of all files below it if it is a folder."""
        if path in self.bucket_of:
            yield path
        for name in self.folders.get(path, ()):
            yield from self.files_at(f"{path}/{name}")

    def put(self, path: str, file_id: bytes, bucket: str) -> None:
        if path in self.bucket_of:
            self.remove(path)
        folder, _, name = path.rpartition("/")
        self.folders.setdefault(folder, {})[name] = file_id
        self.bucket_of[path] = bucket
        self._update_folder_ids(path, file_id)

    def remove(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        del self.bucket_of[path]
        self._update_folder_ids(path, self.folders[folder].pop(name))

    def _update_folder_ids(self, path: str, file_id: bytes) -> None:
        """XOR the file's hash into the id of every folder above it, and drop the folders that have become empty.

        XOR is its own inverse, so this serves both for adding a file and for removing it.
        """
        file_hash = xxhash.xxh3_128_intdigest(path.encode() + file_id)
        folder = path.rpartition("/")[0]
        while folder:
            parent, _, name = folder.rpartition("/")
            siblings = self.folders.setdefault(parent, {})
            if self.folders[folder]:
                siblings[name] = b"%032x" % (int(siblings.get(name, b"0"), 16) ^ file_hash)
            else:
                del self.folders[folder], siblings[name]
            folder = parent
