"""This module lists the versions that pushes to a folder remote have replaced, to tell when packing them pays."""

import re

from session_sync.git.objects import ObjectID
from session_sync.system.confined_dir import ConfinedDir

PACK_FOLDER = "objects/pack"
OUR_PACK_PREFIX = "pack-session-sync-"
"""The start of the name of every pack that we write."""
_LIST_FILE = "session-sync.superseded"
_LINE = re.compile(rb"(?m)^([0-9a-f]{40}) ([0-9a-f]{40}) (\d{1,12})$")
_ALLOWANCE_BYTES = 2 << 20
_BLOCK_BYTES = 4096
_MOST_VERSIONS = 2000


class SupersededList:
    """This list is a file in the repository, with a line "old id, new id, size" for each replaced object."""

    def __init__(self, folder: ConfinedDir) -> None:
        self._folder = folder
        self._lines = _LINE.findall(folder.read(_LIST_FILE, 16 << 20) or b"")

    def add(self, versions: list[tuple[ObjectID, ObjectID, int]]) -> None:
        """Add (old id, new id, size) entries and save the list. A commit is given as both the old and the new id."""
        self._lines += [(old, new, b"%d" % max(size, _BLOCK_BYTES)) for old, new, size in versions]
        self._folder.write(_LIST_FILE, b"\n".join(map(b" ".join, self._lines)), durable=False)

    @property
    def packed_bytes(self) -> int:
        """Return the total size of the files of the packs that we wrote."""
        return sum(
            self._folder.size(f"{PACK_FOLDER}/{name}")
            for name in self._folder.names(PACK_FOLDER)
            if name.startswith(OUR_PACK_PREFIX)
        )

    def is_worth_packing(self) -> bool:
        """Tell whether the replaced versions are large or numerous enough to be packed now.

        Packing copies our existing packs, so it waits until it would free as much space as they take.
        """
        wasted = sum(int(size) for *_, size in self._lines)
        return (wasted > _ALLOWANCE_BYTES and wasted > self.packed_bytes) or len(self._lines) > _MOST_VERSIONS

    def successors(self) -> dict[ObjectID, ObjectID | None]:
        """Map each listed object to the version that replaced it, or to None if it is to be stored whole.

        Earlier content can come back, so the version that was written last always maps to None.
        """
        successors: dict[ObjectID, ObjectID | None] = {}
        for old, new, _ in self._lines:
            successors[old] = new
            successors[new] = None
        return successors

    def clear(self) -> None:
        self._folder.remove(_LIST_FILE)
