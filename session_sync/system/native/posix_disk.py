"""This module handles files and locks on Linux and macOS. `windows_disk` has the same public names."""

import fcntl
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

assert sys.platform != "win32"

T = TypeVar("T")
IGNORES_CASE = sys.platform == "darwin"
BINARY = 0
"""The flag that opens a file in binary mode, which only Windows needs."""
_OPEN_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY

read_at = os.pread
"""Read bytes at an offset of an open file. Several threads may read one file at once."""
replace = os.replace
remove = os.unlink


def long_path(path: str | Path) -> str | Path:
    """Return the path unchanged. Only Windows needs another form for long paths."""
    return path


def path_for_others(path: str | Path) -> str:
    """Return the path by which other programs find one of our files. It differs from `path` only on Windows."""
    return str(path)


def is_hidden_from_others(folder: Path) -> bool:
    """Return False. Only Windows can hide the files that we write in a folder from other programs."""
    return False


def flush_file(descriptor: int) -> None:
    """Make what was written survive a power cut."""
    if sys.platform == "darwin":
        # On macOS, `fsync` can leave the data in the drive's cache, so use the stronger F_FULLFSYNC. Network file
        # systems refuse F_FULLFSYNC, and then we fall back to `fsync`.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def retry_if_in_use(work: Callable[[], T]) -> T:
    """Call `work` once and return its result.

    The Windows version retries while another program has the file open. On POSIX, an open file blocks nobody.
    """
    return work()


def is_reserved(name: str) -> bool:
    """Tell whether the system gives this file name a special meaning, which only Windows does."""
    return False


def flush_folder(path: Path) -> None:
    """Make the renames in a folder survive a power cut."""
    with OpenFolder.at(path) as folder:
        folder.flush()


def try_lock(descriptor: int) -> bool:
    """Try to lock an open file without waiting, and tell whether that worked. Closing the file releases the lock."""
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def try_harness_lock(path: Path, *aliases: Path) -> Iterator[bool]:
    """Try to take a session's lock as the harness does, for the length of the block. Yield whether that worked.

    The lock is an exclusive flock(2) on the file at `path`, which is never removed. `aliases` are other paths to the
    same file. Only Windows needs them, because a flock applies to the file under any path.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield try_lock(descriptor)
    finally:
        os.close(descriptor)


def lies_on_another_system(path: Path) -> bool:
    """Tell whether we run in the Windows Subsystem for Linux, and the path is on a mounted Windows drive."""
    if "microsoft" not in os.uname().release.lower():
        return False
    import psutil

    mounts = [
        partition
        for partition in psutil.disk_partitions(all=True)
        if path.resolve().is_relative_to(partition.mountpoint)
    ]
    # The innermost mount holds the path. A Windows drive has the type drvfs, or a device like C: or \\server\share.
    mount = max(mounts, key=lambda partition: len(partition.mountpoint))
    return "drvfs" in f"{mount.fstype} {mount.opts}" or mount.device[1:2] == ":" or mount.device.startswith("\\\\")


def folder_for_sockets() -> Path | None:
    """Create and return a private folder for the sockets of shared ssh connections, or None if that is not possible.

    An existing folder is refused if another user owns it or may enter it. The path ignores TMPDIR for two reasons:
    syncs from the timer and from a shell must find the same sockets, and a socket's path has to be short.
    """
    with suppress(OSError):
        folder = Path(f"/tmp/session-sync-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return folder
    return None


class OpenFolder:
    """An `OpenFolder` lets `ConfinedDir` use the entries of one folder without ever following a symbolic link.

    Every operation is relative to the folder's open descriptor. So it stays safe even if somebody replaces the folder
    with a link in the meantime.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def at(cls, root: Path) -> "OpenFolder":
        return cls(os.open(root, _OPEN_FOLDER_FLAGS))

    def __enter__(self) -> "OpenFolder":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def below(self, name: str, *, make: bool) -> "OpenFolder":
        """Open the subfolder `name`. With `make`, create it if it is missing."""
        is_new = False
        with suppress(FileExistsError):
            if make:
                os.mkdir(name, dir_fd=self._descriptor)
                is_new = True
        descriptor = os.open(name, _OPEN_FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=self._descriptor)
        if is_new:
            self._inherit_permissions(descriptor, 0o7777)
        return OpenFolder(descriptor)

    def open(self, name: str, flags: int, mode: int) -> int:
        """Open the file `name`, and return its descriptor.

        A new file gets the folder's permissions, limited to `mode`.
        """
        # Without O_NONBLOCK, opening would hang if somebody had put a named pipe in the file's place.
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=self._descriptor)
        if flags & os.O_CREAT:
            status = os.fstat(descriptor)
            # A file with several hard links could be one of our private files, so its permissions must not change.
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                self._inherit_permissions(descriptor, mode)
        return descriptor

    def names(self) -> list[str]:
        """Return the names in the folder, without those of links."""
        with os.scandir(self._descriptor) as entries:
            return [entry.name for entry in entries if not entry.is_symlink()]

    def status(self, name: str) -> os.stat_result:
        return os.lstat(name, dir_fd=self._descriptor)

    def replace(self, name: str, new_name: str) -> None:
        os.replace(name, new_name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

    def remove(self, name: str) -> None:
        os.unlink(name, dir_fd=self._descriptor)

    def flush(self) -> None:
        flush_file(self._descriptor)

    def _inherit_permissions(self, descriptor: int, mode: int) -> None:
        """Give the new file or subfolder that is open as `descriptor` this folder's permissions, limited to `mode`.

        Otherwise our umask could lock out other users who share this folder.
        """
        with suppress(PermissionError):  # File systems on USB sticks have no modes.
            os.fchmod(descriptor, os.fstat(self._descriptor).st_mode & mode)
