"""Files and locks on Linux and macOS."""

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
_FOLDER = os.O_RDONLY | os.O_DIRECTORY

read_at = os.pread
"""Several threads may read one file."""
replace = os.replace
remove = os.unlink


def long_path(path: str | Path) -> str | Path:
    return path


def path_for_others(path: str | Path) -> str:
    """Return the path by which other programs find one of our files."""
    return str(path)


def is_hidden_from_others(folder: Path) -> bool:
    """Tell whether the files that we make in the folder would be invisible to other programs."""
    return False


def flush_file(descriptor: int) -> None:
    """Make what was written survive a power cut."""
    if sys.platform == "darwin":
        # There fsync only hands the data to the drive. Network file systems refuse the stronger call.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def retry_if_in_use(work: Callable[[], T]) -> T:
    return work()


def is_reserved(name: str) -> bool:
    return False


def flush_folder(path: Path) -> None:
    """Make the renames in it survive a power cut."""
    with OpenFolder.at(path) as folder:
        folder.flush()


def try_lock(descriptor: int) -> bool:
    """Closing the file lets go of it."""
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def try_harness_lock(path: Path, *aliases: Path) -> Iterator[bool]:
    """An exclusive flock(2) on that file, which is never removed. It holds under any other name too."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield try_lock(descriptor)
    finally:
        os.close(descriptor)


def lies_on_another_system(path: Path) -> bool:
    """On a Windows drive, as the Windows Subsystem for Linux mounts them."""
    if "microsoft" not in os.uname().release.lower():
        return False
    import psutil

    mounts = [each for each in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(each.mountpoint)]
    mount = max(mounts, key=lambda each: len(each.mountpoint))
    return "drvfs" in f"{mount.fstype} {mount.opts}" or mount.device[1:2] == ":" or mount.device.startswith("\\\\")


def folder_for_sockets() -> Path | None:
    """The same for a timer and a shell, and short, as a socket's path has to be. None unless it is ours alone."""
    with suppress(OSError):
        (folder := Path(f"/tmp/session-sync-{os.getuid()}")).mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return folder
    return None


class OpenFolder:
    """Nothing in it is followed if it is a link, at whatever moment that is swapped in."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def at(cls, root: Path) -> "OpenFolder":
        return cls(os.open(root, _FOLDER))

    def __enter__(self) -> "OpenFolder":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def below(self, name: str, *, make: bool) -> "OpenFolder":
        is_new = False
        with suppress(FileExistsError):
            if make:
                os.mkdir(name, dir_fd=self._descriptor)
                is_new = True
        descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=self._descriptor)
        if is_new:
            self._share(descriptor, 0o7777)
        return OpenFolder(descriptor)

    def open(self, name: str, flags: int, mode: int) -> int:
        # Opening a named pipe would otherwise wait for a writer.
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=self._descriptor)
        if flags & os.O_CREAT and stat.S_ISREG((status := os.fstat(descriptor)).st_mode) and status.st_nlink == 1:
            self._share(descriptor, mode)
        return descriptor

    def names(self) -> list[str]:
        with os.scandir(self._descriptor) as found:
            return [each.name for each in found if not each.is_symlink()]

    def status(self, name: str) -> os.stat_result:
        return os.lstat(name, dir_fd=self._descriptor)

    def replace(self, name: str, new_name: str) -> None:
        os.replace(name, new_name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

    def remove(self, name: str) -> None:
        os.unlink(name, dir_fd=self._descriptor)

    def flush(self) -> None:
        flush_file(self._descriptor)

    def _share(self, descriptor: int, mode: int) -> None:
        """Whoever may use a folder may use what is new in it, whatever our umask."""
        with suppress(PermissionError):  # File systems on USB sticks have no modes.
            os.fchmod(descriptor, os.fstat(self._descriptor).st_mode & mode)
