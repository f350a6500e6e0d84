"""Which files a sealed store has, and on which shelf. With it cached, a run opens only changed shelves."""

from collections.abc import Callable, Iterator

import xxhash
from msgspec import Struct


class Inventory(Struct):
    buckets: dict[str, bytes] = {}
    """The git id that each had when it was read."""
    bucket_of: dict[str, str] = {}
    folders: dict[str, dict[str, bytes]] = {}
    """The names in each, with their ids. That of a folder is the XOR of a hash of each file below it."""

    def catch_up(self, buckets: dict[str, bytes], read: Callable[[str], dict[str, bytes]]) -> bool:
        """Tells whether anything has changed."""
        changed = {name for name, _ in buckets.items() ^ self.buckets.items()}
        for path in [path for path, bucket in self.bucket_of.items() if bucket in changed] if changed else ():
            self.remove(path)
        for bucket in changed & buckets.keys():
            for path, identity in read(bucket).items():
                self.put(path, identity, bucket)
        self.buckets = buckets
        return bool(changed)

    def id_of(self, path: str) -> bytes | None:
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, {}).get(name)

    def files_at(self, path: str) -> Iterator[str]:
        """That file, or all below that folder."""
        if path in self.bucket_of:
            yield path
        for name in self.folders.get(path, ()):
            yield from self.files_at(f"{path}/{name}")

    def put(self, path: str, identity: bytes, bucket: str) -> None:
        if path in self.bucket_of:
            self.remove(path)
        folder, _, name = path.rpartition("/")
        self.folders.setdefault(folder, {})[name], self.bucket_of[path] = identity, bucket
        self._fold_upwards(path, identity)

    def remove(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        del self.bucket_of[path]
        self._fold_upwards(path, self.folders[folder].pop(name))

    def _fold_upwards(self, path: str, identity: bytes) -> None:
        share, folder = xxhash.xxh3_128_intdigest(path.encode() + identity), path.rpartition("/")[0]
        while folder:
            parent, _, name = folder.rpartition("/")
            siblings = self.folders.setdefault(parent, {})
            if self.folders[folder]:
                siblings[name] = b"%032x" % (int(siblings.get(name, b"0"), 16) ^ share)
            else:
                del self.folders[folder], siblings[name]
            folder = parent
