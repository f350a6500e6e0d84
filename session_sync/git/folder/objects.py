"""Reads the objects of a bare repository in a folder, whether they are loose, packed or waiting for a push."""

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

_KINDS = {name: kind for kind, name in TYPE_NAMES.items()}
_LONGEST_LOOSE_HEADER = 32


class FolderObjects(Branch):
    def __init__(self, address: Address, name: str, folder: Path, access: RemoteOptions) -> None:
        super().__init__(address, name, folder, access)
        self.folder = ConfinedDir(Path(address.path))
        self.ref = f"refs/heads/{name}"
        self._staging = Staging(folder)

    @cached_property
    def packs(self) -> "Packs":
        from session_sync.git.folder.packed import Packs

        return Packs(self.folder)

    def has_loose(self, identity: ObjectID) -> bool:
        return self.folder.kind(loose_path(identity)) == stat.S_IFREG

    def loose_ids(self) -> set[ObjectID]:
        folders = [name for name in self.folder.names("objects") if len(name) == 2]
        names = (os.fsencode(each + name) for each in folders for name in self.folder.names(f"objects/{each}"))
        return {ObjectID(name) for name in names if re.fullmatch(rb"[0-9a-f]{40}", name)}

    def remove_loose(self, identity: ObjectID) -> None:
        for path in (loose_path(identity), loose_path(identity, arriving=True)):
            self.folder.remove(path)

    def load(self, identity: ObjectID, limit: int | None = None) -> tuple[int, bytes]:
        if self.is_staged(identity):
            return self._staging.load(identity, limit)
        if (stored := self.folder.read(loose_path(identity))) is None:
            return self.packs.read(identity, limit)
        try:
            start = zlib_ng.decompressobj().decompress(stored[:4096], _LONGEST_LOOSE_HEADER)
            header = start[: start.index(b"\0")]
            name, size = header.split()
            return _KINDS[name], inflate(stored, int(size), skip=len(header) + 1, limit=limit)
        except (CorruptStream, ValueError):
            raise KeyError(identity) from None


def loose_path(identity: ObjectID, *, arriving: bool = False) -> str:
    name = identity.decode()
    return f"objects/{name[:2]}/{'tmp_obj_' if arriving else ''}{name[2:]}"
