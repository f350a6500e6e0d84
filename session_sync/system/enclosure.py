"""A folder that other people can write to. No path in it is followed out of it.

Each step of a path is opened without following links, so a link that is swapped in at any moment leads nowhere.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from session_sync.errors import Code, Problem
from session_sync.system.files import name_the_file
from session_sync.system.locks import take_lock

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
# Opening a named pipe would otherwise wait for a writer.
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK


class Foreign(Problem):
    """In a folder remote, something stands where git keeps an ordinary file or folder."""

    def __init__(self, place: str, path: str) -> None:
        super().__init__(
            Code.REMOTE_UNSUPPORTED,
            f"In the repository at {place}, {path} leads to a link or a special file, which is never followed.",
            "Delete that, and find out who made it.",
        )


class Enclosure:
    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self, folder: str) -> list[str]:
        """Of its ordinary files and folders. A folder that is missing, or is a link, has none."""
        with suppress(FileNotFoundError, Foreign), self._folder(folder) as opened, os.scandir(opened) as found:
            return [each.name for each in found if not each.is_symlink()]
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
        with suppress(FileNotFoundError, Foreign), self._beside(path) as (folder, name):
            return os.lstat(name, dir_fd=folder)
        return None

    def open(self, path: str, flags: int = os.O_RDONLY) -> BinaryIO:
        with self._beside(path, make=bool(flags & os.O_CREAT)) as (folder, name):
            descriptor, shared = self._step(name, flags | _FILE, folder, path), os.fstat(folder).st_mode
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise Foreign(str(self.root), path)
        if flags & os.O_CREAT and os.fstat(descriptor).st_nlink == 1:
            # Whoever may use its folder may use it, whatever our umask. File systems on USB sticks have no modes.
            with suppress(PermissionError):
                os.fchmod(descriptor, shared & 0o666)
        return open(descriptor, "wb" if flags & os.O_WRONLY else "rb")

    def read(self, path: str, limit: int = -1) -> bytes | None:
        with suppress(FileNotFoundError), self.open(path) as file:
            return file.read(limit)
        return None

    @contextmanager
    def replacing(self, path: str, temporary: str, *, durable: bool = True) -> Iterator[BinaryIO]:
        """Raises FileExistsError if `temporary`, which lies beside `path`, is there: git's way to lock a file."""
        file = self.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        try:
            with file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            with self._beside(path) as (folder, name):
                os.replace(os.path.basename(temporary), name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException as error:
            name_the_file(error, self.root / path)
            self.remove(temporary)
            raise

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        """For the holder of the lock. Never in place, where a hard link would carry it to another file."""
        self.remove(f"{path}.new")
        with self.replacing(path, f"{path}.new", durable=durable) as file:
            file.write(data)

    def copy_in(self, source: Path, path: str, temporary: str) -> None:
        self.remove(temporary)
        with self.replacing(path, temporary) as file, source.open("rb") as content:
            shutil.copyfileobj(content, file, 1 << 20)
            with suppress(PermissionError):
                os.fchmod(file.fileno(), os.fstat(file.fileno()).st_mode & 0o444)

    def rename(self, path: str, new_name: str) -> None:
        with self._beside(path) as (folder, name):
            os.replace(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError, Foreign), self._beside(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def flush(self, folder: str) -> None:
        with self._folder(folder) as opened:
            os.fsync(opened)

    @contextmanager
    def locked(self, path: str, wait: float) -> Iterator[None]:
        with self.open(path, os.O_RDWR | os.O_CREAT) as file:
            take_lock(file.fileno(), self.root / path, wait)
            yield

    @contextmanager
    def _beside(self, path: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        folder, _, name = path.rpartition("/")
        with self._folder(folder, make=make) as opened:
            yield opened, name

    @contextmanager
    def _folder(self, path: str, *, make: bool = False) -> Iterator[int]:
        with ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self.root, _FOLDER))
            for name in filter(None, path.split("/")):
                parent, is_new = folder, False
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=parent)
                        is_new = True
                stack.callback(os.close, folder := self._step(name, _FOLDER | os.O_NOFOLLOW, parent, path))
                if is_new:
                    # Like git, let whoever shares the repository write to its new folders.
                    with suppress(PermissionError):
                        os.fchmod(folder, stat.S_IMODE(os.fstat(parent).st_mode))
            yield folder

    def _step(self, name: str, flags: int, folder: int, path: str) -> int:
        if name == "..":
            raise Foreign(str(self.root), path)
        try:
            return os.open(name, flags, 0o666, dir_fd=folder)
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENXIO, errno.EMLINK):
                raise Foreign(str(self.root), path) from None
            error.filename = str(self.root / path)
            raise
