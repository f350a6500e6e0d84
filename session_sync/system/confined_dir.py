"""A folder that other people can write to. No path in it is followed out of it.

Each step of a path is opened by itself, as an `OpenFolder`.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.system.files import name_the_file
from session_sync.system.locks import take_lock
from session_sync.system.native import disk

_NOT_WHAT_GIT_KEEPS = (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENXIO, errno.EMLINK)


class UnsafePathError(UserError):
    """In a folder remote, something stands where git keeps an ordinary file or folder."""

    def __init__(self, place: str, path: str) -> None:
        super().__init__(
            Code.REMOTE_UNSUPPORTED,
            f"In the repository at {place}, {path} leads to a link or a special file, which is never followed.",
            "Delete that, and find out who made it.",
        )


class ConfinedDir:
    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self, folder: str) -> list[str]:
        """Of its ordinary files and folders. A folder that is missing, or is a link, has none."""
        with suppress(FileNotFoundError, UnsafePathError), self._folder(folder) as opened:
            return opened.names()
        return []

    def files_below(self, folder: str) -> Iterator[str]:
        pending = [folder]
        while pending:
            parent = pending.pop()
            for path in [f"{parent}/{name}" for name in self.names(parent)]:
                if (kind := self.kind(path)) == stat.S_IFDIR:
                    pending.append(path)
                elif kind == stat.S_IFREG:
                    yield path

    def kind(self, path: str) -> int | None:
        return stat.S_IFMT(status.st_mode) if (status := self._status(path)) else None

    def size(self, path: str) -> int:
        return status.st_size if (status := self._status(path)) else 0

    def _status(self, path: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, UnsafePathError), self._beside(path) as (folder, name):
            return folder.status(name)
        return None

    def open(self, path: str, flags: int = os.O_RDONLY, mode: int = 0o666) -> BinaryIO:
        with self._beside(path, make=bool(flags & os.O_CREAT)) as (folder, name):
            descriptor = folder.open(name, flags, mode)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise UnsafePathError(str(self.root), path)
        return open(descriptor, "wb" if flags & os.O_WRONLY else "rb")

    def read(self, path: str, limit: int = -1) -> bytes | None:
        with suppress(FileNotFoundError), self.open(path) as file:
            return file.read(limit)
        return None

    @contextmanager
    def replacing(self, path: str, temporary: str, *, durable: bool = True, mode: int = 0o666) -> Iterator[BinaryIO]:
        """Raises FileExistsError if `temporary`, which lies beside `path`, is there: git's way to lock a file."""
        file = self.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with file:
                yield file
                if durable:
                    file.flush()
                    disk.flush_file(file.fileno())
            self.rename(temporary, path.rpartition("/")[2])
        except BaseException as error:
            name_the_file(error, self.root / path)
            self.remove(temporary)
            raise

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        """For the holder of the lock. Never in place, where a hard link would carry it to another file."""
        self.remove(f"{path}.new")
        with self.replacing(path, f"{path}.new", durable=durable) as file:
            file.write(data)

    def rename(self, path: str, new_name: str) -> None:
        with self._beside(path) as (folder, name):
            folder.replace(name, new_name)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError, UnsafePathError), self._beside(path) as (folder, name):
            folder.remove(name)

    def flush(self, folder: str) -> None:
        with self._folder(folder) as opened:
            opened.flush()

    @contextmanager
    def locked(self, path: str, wait: float) -> Iterator[None]:
        with self.open(path, os.O_RDWR | os.O_CREAT) as file:
            take_lock(file.fileno(), self.root / path, wait)
            yield

    @contextmanager
    def _beside(self, path: str, *, make: bool = False) -> Iterator[tuple[disk.OpenFolder, str]]:
        folder, _, name = path.rpartition("/")
        with self._folder(folder, make=make) as opened, self._naming(path):
            yield opened, name

    @contextmanager
    def _folder(self, path: str, *, make: bool = False) -> Iterator[disk.OpenFolder]:
        with ExitStack() as stack:
            with self._naming(path):
                folder = stack.enter_context(disk.OpenFolder.at(self.root))
                for name in filter(None, path.split("/")):
                    folder = stack.enter_context(folder.below(name, make=make))
            yield folder

    @contextmanager
    def _naming(self, path: str) -> Iterator[None]:
        if ".." in path.split("/"):
            raise UnsafePathError(str(self.root), path)
        try:
            yield
        except OSError as error:
            if error.errno in _NOT_WHAT_GIT_KEEPS:
                raise UnsafePathError(str(self.root), path) from None
            error.filename = str(self.root / path)
            raise
