"""Lists an encrypted store's files and their buckets.

With that cached, a run decrypts only the buckets that changed.
"""

from collections.abc import Callable, Iterator

import xxhash
from msgspec import Struct


class Inventory(Struct):
    """An inventory lists the files and folders of an encrypted store, with the bucket that holds each file.

    Git sees only numbered buckets, so without the inventory, finding a path would mean decrypting every bucket's index.
    """

    buckets: dict[str, bytes] = {}
    """Maps the name of each bucket to the git id that the bucket had when it was read."""
    bucket_of: dict[str, str] = {}
    """Maps the path of each file to the name of its bucket."""
    folders: dict[str, dict[str, bytes]] = {}
    """For each folder, the id of each name in it. A folder's id is the XOR of a hash of each file below it."""

    def catch_up(self, buckets: dict[str, bytes], read: Callable[[str], dict[str, bytes]]) -> bool:
        """Bring the inventory up to date with a commit, and return whether any bucket has changed.

        `buckets` maps the name of each of the commit's buckets to its git id. `read` takes a bucket's name, and maps
        the path of each file in that bucket to the file's id. It is called only for the buckets whose git id differs
        from the remembered id.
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
        """Return the id of the file or folder at `path`, or None if there is none."""
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, {}).get(name)

    def files_at(self, path: str) -> Iterator[str]:
        """Yield `path` if it is a file, or the paths of all files below it if it is a folder."""
        if path in self.bucket_of:
            yield path
        for name in self.folders.get(path, ()):
            yield from self.files_at(f"{path}/{name}")

    def put(self, path: str, file_id: bytes, bucket: str) -> None:
        """List the file with its id and bucket, replacing any earlier entry for `path`."""
        if path in self.bucket_of:
            self.remove(path)
        folder, _, name = path.rpartition("/")
        self.folders.setdefault(folder, {})[name] = file_id
        self.bucket_of[path] = bucket
        self._update_folder_ids(path, file_id)

    def remove(self, path: str) -> None:
        """Take the file out of the inventory, and update the ids of the folders above it."""
        folder, _, name = path.rpartition("/")
        del self.bucket_of[path]
        self._update_folder_ids(path, self.folders[folder].pop(name))

    def _update_folder_ids(self, path: str, file_id: bytes) -> None:
        """Update the ids of all folders above a file that was just added or removed, and drop any empty folders.

        A folder's id has to change whenever a file below it does, so it is the XOR of a hash of each such file. XOR is
        its own inverse, so the same step serves for adding and for removing. A folder's id is stored in hexadecimal, in
        the listing of its parent.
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
