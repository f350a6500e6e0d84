"""The list of versions that pushes have replaced, which says when packing them pays."""

import re

from session_sync.git.objects import ObjectID
from session_sync.system.confined_dir import ConfinedDir

PACKS = "objects/pack"
OURS = "pack-session-sync-"
"""How the names of the packs that we write begin."""
_FILE = "session-sync.superseded"
_LINE = re.compile(rb"(?m)^([0-9a-f]{40}) ([0-9a-f]{40}) (\d{1,12})$")
_ALLOWANCE_BYTES = 2 << 20
_BLOCK_BYTES = 4096
_MOST_VERSIONS = 2000


class SupersededList:
    def __init__(self, folder: ConfinedDir) -> None:
        self._folder = folder
        self._lines = _LINE.findall(folder.read(_FILE, 16 << 20) or b"")

    def add(self, versions: list[tuple[ObjectID, ObjectID, int]]) -> None:
        """Each has the old object, the new one, and its size. A commit is given as both."""
        self._lines += [(old, new, b"%d" % max(size, _BLOCK_BYTES)) for old, new, size in versions]
        self._folder.write(_FILE, b"\n".join(map(b" ".join, self._lines)), durable=False)

    @property
    def packed_bytes(self) -> int:
        return sum(self._folder.size(f"{PACKS}/{name}") for name in self._folder.names(PACKS) if name.startswith(OURS))

    def is_worth_packing(self) -> bool:
        """Packing copies the pack, so it waits until it frees as much as that."""
        wasted = sum(int(size) for *_, size in self._lines)
        return (wasted > _ALLOWANCE_BYTES and wasted > self.packed_bytes) or len(self._lines) > _MOST_VERSIONS

    def successors(self) -> dict[ObjectID, ObjectID | None]:
        """Content can come back, so whatever was written last is whole."""
        found: dict[ObjectID, ObjectID | None] = {}
        for old, new, _ in self._lines:
            found |= {old: new, new: None}
        return found

    def clear(self) -> None:
        self._folder.remove(_FILE)
