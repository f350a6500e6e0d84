"""This module reads the objects of a folder remote, whether they are loose, packed or staged for a push."""

import os
import re
import stat
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from zlib_ng import zlib_ng

from session_sync.git.address import Address
from session_sync.git.branch import Branch, RemoteOptions
from session_sync.git.folder.staging import Staging
from session_sync.git.objects import TYPE_NAMES, CorruptStream, ObjectID, inflate
from session_sync.system.confined_dir import ConfinedDir

if TYPE_CHECKING:
    from session_sync.git.folder.packed import Packs

_KIND_BY_NAME = {name: kind for kind, name in TYPE_NAMES.items()}
_LONGEST_LOOSE_HEADER = 32


class FolderObjects(Branch):
    """This base class of `FolderBranch` reads and deletes the git objects of a repository in a folder.

    An object is *loose* (in a file of its own), *packed* (in a git pack) or *staged* (waiting for a push). The class is
    separate so that the code for packing and pruning can use it without importing `FolderBranch`.
    """

    def __init__(self, address: Address, name: str, cache_folder: Path, options: RemoteOptions) -> None:
        super().__init__(address, name, cache_folder, options)
        self.folder = ConfinedDir(Path(address.path))
        self.ref = f"refs/heads/{name}"
        self._staging = Staging(cache_folder)

    @cached_property
    def packs(self) -> "Packs":
        """Return the reader of the repository's git packs. It is made on first use, because it imports dulwich."""
        from session_sync.git.folder.packed import Packs

        return Packs(self.folder)

    def has_loose(self, oid: ObjectID) -> bool:
        return self.folder.kind(loose_path(oid)) == stat.S_IFREG

    def loose_ids(self) -> set[ObjectID]:
        """Return the ids of all loose objects in the repository."""
        # Git stores the object with the id abcdef... in the file objects/ab/cdef...
        prefixes = [name for name in self.folder.names("objects") if len(name) == 2]
        names = (os.fsencode(prefix + name) for prefix in prefixes for name in self.folder.names(f"objects/{prefix}"))
        return {ObjectID(name) for name in names if re.fullmatch(rb"[0-9a-f]{40}", name)}

    def remove_loose(self, oid: ObjectID) -> None:
        """Delete an object's loose file, and any temporary file that was left from writing it."""
        for path in (loose_path(oid), loose_path(oid, temporary=True)):
            self.folder.remove(path)

    def load(self, oid: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        """Return the (kind, content) of a staged, loose or packed object. Raise KeyError if it is missing."""
        if self.is_staged(oid):
            return self._staging.load(oid, limit)
        # Looking for a loose file that is not there takes longer than reading from a pack.
        if "packs" in vars(self) and (packed := self.packs.read_from_open_pack(oid, limit)):
            return packed
        if (compressed := self.folder.read(loose_path(oid))) is None:
            return self.packs.read(oid, limit)
        try:
            # The decompressed file is the header "<kind> <size>", a zero byte, and then the content.
            start = zlib_ng.decompressobj().decompress(compressed[:4096], _LONGEST_LOOSE_HEADER)
            header = start[: start.index(b"\0")]
            type_name, size = header.split()
            return _KIND_BY_NAME[type_name], inflate(compressed, int(size), skip=len(header) + 1, limit=limit)
        except (CorruptStream, ValueError):
            raise KeyError(oid) from None


def loose_path(oid: ObjectID, *, temporary: bool = False) -> str:
    """Return the path of an object's loose file in the repository, or of the temporary file that it is written to."""
    name = oid.decode()
    return f"objects/{name[:2]}/{'tmp_obj_' if temporary else ''}{name[2:]}"
