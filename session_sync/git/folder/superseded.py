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
_DISK_BLOCK_BYTES = 4096
_MOST_VERSIONS = 2000


class SupersededList:
    """This list tracks the old versions of files in a folder remote, to tell when packing them would save space.

    A push usually stores each new version of a file whole. Packing later reduces the old versions to deltas. The list
    is a file in the repository, with a line "old id, new id, size" for each git object that a push has replaced.
    """

    def __init__(self, folder: ConfinedDir) -> None:
        self._folder = folder
        self._replacements = _LINE.findall(folder.read(_LIST_FILE, 16 << 20) or b"")

    def add(self, versions: list[tuple[ObjectID, ObjectID, int]]) -> None:
        """Add (old id, new id, size in bytes) entries, and save the list.

        A commit replaces nothing but should be packed too, so its id is given as both the old and the new id. A size
        counts as at least one disk block, because no file takes less space.
        """
        self._replacements += [(old, new, b"%d" % max(size, _DISK_BLOCK_BYTES)) for old, new, size in versions]
        # The file is not flushed to the disk, because losing it only leaves some old versions unpacked.
        self._folder.write(_LIST_FILE, b"\n".join(map(b" ".join, self._replacements)), durable=False)

    @property
    def packed_bytes(self) -> int:
        """Return the total size of the git packs that session-sync wrote into the repository, with their indexes."""
        return sum(
            self._folder.size(f"{PACK_FOLDER}/{name}")
            for name in self._folder.names(PACK_FOLDER)
            if name.startswith(OUR_PACK_PREFIX)
        )

    def is_worth_packing(self) -> bool:
        """Tell whether the replaced versions are large or numerous enough to be packed now.

        Packing has to copy all of our existing packs. So the size of the replaced versions counts only once it exceeds
        both the size of those packs and a fixed minimum.
        """
        wasted = sum(int(size) for *_, size in self._replacements)
        return (wasted > _ALLOWANCE_BYTES and wasted > self.packed_bytes) or len(self._replacements) > _MOST_VERSIONS

    def successors(self) -> dict[ObjectID, ObjectID | None]:
        """Map the id of each listed object to the id of the version that replaced it, or to None for a newest version.

        Packing stores an object as a delta against its successor. A file can return to earlier content (A, B, A), which
        would make a cycle of deltas. To prevent that, each new version's successor is reset to None.
        """
        successors: dict[ObjectID, ObjectID | None] = {}
        for old, new, _ in self._replacements:
            successors[old] = new
            successors[new] = None
        return successors

    def clear(self) -> None:
        self._folder.remove(_LIST_FILE)
