"""This module gives safe access to a folder that other people can write to, by never following a path out of it.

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
from session_sync.i18n.messages import tr
from session_sync.system.files import add_filename_to_error
from session_sync.system.locks import take_lock
from session_sync.system.native import disk

_UNSAFE_PATH_ERRNOS = (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENXIO, errno.EMLINK)


class UnsafePathError(UserError):
    """A folder remote has a link or a special file where git keeps an ordinary file or folder."""

    def __init__(self, root: str, path: str) -> None:
        super().__init__(
            Code.REMOTE_UNSUPPORTED,
            tr(
                "In the repository at {root}, {path} leads to a link or a special file, which is never followed.",
                root=root,
                path=path,
            ),
            tr("Delete that link or file, and find out who made it."),
        )


class ConfinedDir:
    """A `ConfinedDir` gives safe access to a folder that other people can write to, such as a folder remote.

    Somebody could put a link there that leads to our private files, so no operation follows a link. Paths are relative
    to `root`, and use slashes.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self, folder: str) -> list[str]:
        """Return the names in a folder, without those of links. A folder that is missing, or is a link, has none."""
        with suppress(FileNotFoundError, UnsafePathError), self._open_folder(folder) as opened:
            return opened.names()
        return []

    def files_below(self, folder: str) -> Iterator[str]:
        """Yield the path of every ordinary file in a folder and its subfolders."""
        pending = [folder]
        while pending:
            parent = pending.pop()
            for path in [f"{parent}/{name}" for name in self.names(parent)]:
                if (kind := self.kind(path)) == stat.S_IFDIR:
                    pending.append(path)
                elif kind == stat.S_IFREG:
                    yield path

    def kind(self, path: str) -> int | None:
        """Return the type of the file at `path`, such as `stat.S_IFREG`, or None if it is missing or behind a link."""
        status = self._status(path)
        return stat.S_IFMT(status.st_mode) if status else None

    def size(self, path: str) -> int:
        """Return the size of a file in bytes, or 0 if it is missing or behind a link."""
        status = self._status(path)
        return status.st_size if status else 0

    def _status(self, path: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, UnsafePathError), self._open_parent(path) as (folder, name):
            return folder.status(name)
        return None

    def open(self, path: str, flags: int = os.O_RDONLY, mode: int = 0o666) -> BinaryIO:
        """Open an ordinary file, and raise `UnsafePathError` for anything else. `O_CREAT` also creates its folders."""
        with self._open_parent(path, make=bool(flags & os.O_CREAT)) as (folder, name):
            descriptor = folder.open(name, flags, mode)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise UnsafePathError(str(self.root), path)
        return open(descriptor, "wb" if flags & os.O_WRONLY else "rb")

    def read(self, path: str, limit: int = -1) -> bytes | None:
        """Return a file's content, or at most `limit` bytes of it. Return None if the file is missing."""
        with suppress(FileNotFoundError), self.open(path) as file:
            return file.read(limit)
        return None

    @contextmanager
    def replacing(self, path: str, temporary: str, *, durable: bool = True, mode: int = 0o666) -> Iterator[BinaryIO]:
        """Yield a new file at `temporary`, which is in the folder of `path`, and rename it to `path` on success.

        Raise FileExistsError if `temporary` already exists. So a `temporary` of `<path>.lock` follows git's own locking
        protocol. With `durable`, the data is flushed to the disk before the rename.
        """
        file = self.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            with file:
                yield file
                if durable:
                    file.flush()
                    disk.flush_file(file.fileno())
            self.rename(temporary, path.rpartition("/")[2])
        except BaseException as error:
            add_filename_to_error(error, self.root / path)
            self.remove(temporary)
            raise

    def write(self, path: str, data: bytes, *, durable: bool = True) -> None:
        """Replace a file's content atomically. The caller holds the repository's lock.

        A new file is always created. The old file could be a hard link to one of our private files, and writing into it
        would overwrite that private file. With `durable`, the data is flushed to the disk.
        """
        self.remove(f"{path}.new")
        with self.replacing(path, f"{path}.new", durable=durable) as file:
            file.write(data)

    def rename(self, path: str, new_name: str) -> None:
        """Rename a file within its folder, replacing any file that has the new name."""
        with self._open_parent(path) as (folder, name):
            folder.replace(name, new_name)

    def remove(self, path: str) -> None:
        """Delete a file. Do nothing if it is missing or behind a link."""
        with suppress(FileNotFoundError, UnsafePathError), self._open_parent(path) as (folder, name):
            folder.remove(name)

    def flush(self, folder: str) -> None:
        """Make the renames in a folder survive a power cut."""
        with self._open_folder(folder) as opened:
            opened.flush()

    @contextmanager
    def locked(self, path: str, wait: float) -> Iterator[None]:
        """Hold a lock on the file at `path`. Raise `LockHeldError` if it is not free within `wait` seconds."""
        with self.open(path, os.O_RDWR | os.O_CREAT) as file:
            take_lock(file.fileno(), self.root / path, wait)
            yield

    @contextmanager
    def _open_parent(self, path: str, *, make: bool = False) -> Iterator[tuple[disk.OpenFolder, str]]:
        """Yield (the open folder that holds `path`, the last name of `path`). `make` creates missing folders."""
        folder, _, name = path.rpartition("/")
        with self._open_folder(folder, make=make) as opened, self._guard_path(path):
            yield opened, name

    @contextmanager
    def _open_folder(self, path: str, *, make: bool = False) -> Iterator[disk.OpenFolder]:
        """Open a folder one step at a time from the root, and yield it. `make` creates missing folders."""
        with ExitStack() as stack:
            with self._guard_path(path):
                folder = stack.enter_context(disk.OpenFolder.at(self.root))
                for name in filter(None, path.split("/")):
                    folder = stack.enter_context(folder.below(name, make=make))
            yield folder

    @contextmanager
    def _guard_path(self, path: str) -> Iterator[None]:
        """Raise `UnsafePathError` if `path` has "..", or if the block meets a link or a special file.

        Any other `OSError` from the block is given the full path as its file name.
        """
        if ".." in path.split("/"):
            raise UnsafePathError(str(self.root), path)
        try:
            yield
        except OSError as error:
            if error.errno in _UNSAFE_PATH_ERRNOS:
                raise UnsafePathError(str(self.root), path) from None
            error.filename = str(self.root / path)
            raise
