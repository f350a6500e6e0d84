"""This module handles files and locks on Windows. `posix_disk` has the same public names."""

import ctypes
import errno
import hashlib
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import wintypes
from pathlib import Path
from typing import TypeVar

assert sys.platform == "win32"

import msvcrt

T = TypeVar("T")
IGNORES_CASE = True
BINARY = os.O_BINARY

_RESERVED = re.compile(
    r'(?is)(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\..*)?|.*[<>:"/\\|?*\0-\x1f].*|.*[. ]'
)
# A folder's path may have 248 characters, and a file name is still to be added to some of these paths.
_LONGEST_PLAIN_PATH = 200
_RETRY_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.6)
_LOCK_VIOLATION = 33
_NAME_SURROGATE_BIT = 0x20000000  # A reparse point with this bit stands for another path.
_LIST_DIRECTORY = 1
_SHARE_READ_WRITE = 3
_OPEN_EXISTING = 3
_OPEN_FOLDER_NO_FOLLOW = 0x02200000  # FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateSemaphoreW.restype = _kernel.CreateFileW.restype = wintypes.HANDLE
_kernel.WaitForSingleObject.restype = wintypes.DWORD
_seek_lock = threading.Lock()


def read_at(descriptor: int, length: int, offset: int) -> bytes:
    """Read bytes at an offset of an open file. Several threads may read one file at once."""
    with _seek_lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)


def long_path(path: str | Path) -> str | Path:
    """Return the path in a form that Windows accepts even beyond its limit of 260 characters.

    A short path is returned unchanged. Never use the result for a session's lock: the harness derives the lock's name
    from the ordinary path, so the long form would name a different lock.
    """
    text = str(path)
    if len(text) < _LONGEST_PLAIN_PATH or text.startswith("\\\\?\\"):
        return path
    text = os.path.abspath(text)
    return f"\\\\?\\UNC{text[1:]}" if text.startswith("\\\\") else f"\\\\?\\{text}"


def path_for_others(path: str | Path) -> str:
    """Return the path by which other programs find one of our files.

    If Python comes from the Microsoft Store, Windows redirects its writes under AppData to a private folder. Other
    programs do not see that redirection, so they need the real location.
    """
    return os.path.realpath(path)


def is_hidden_from_others(folder: Path) -> bool:
    """Tell whether the files that we make in the folder would be invisible to other programs.

    That is so under AppData, if this Python comes from the Microsoft Store.
    """
    is_from_the_store = "windowsapps" in sys.base_prefix.lower()
    redirected_folders = filter(None, map(os.environ.get, ("APPDATA", "LOCALAPPDATA")))
    return is_from_the_store and any(folder.is_relative_to(app_data) for app_data in redirected_folders)


flush_file = os.fsync


def retry_if_in_use(work: Callable[[], T]) -> T:
    """Return the result of `work`, and retry for about two seconds while it raises `PermissionError`.

    A file that a virus scanner has open for a moment cannot be replaced, and sometimes cannot be opened.
    """
    for pause in _RETRY_PAUSES:
        try:
            return work()
        except PermissionError:
            time.sleep(pause)
    return work()


def replace(source: str | Path, target: str | Path) -> None:
    _run_even_if_read_only(target, lambda: os.replace(long_path(source), long_path(target)))


def remove(path: str | Path) -> None:
    _run_even_if_read_only(path, lambda: os.unlink(long_path(path)))


def _run_even_if_read_only(path: str | Path, work: Callable[[], None]) -> None:
    """Run `work`, which replaces or deletes `path`. If that is denied, make the file writable and retry."""
    try:
        work()
    except PermissionError:
        with suppress(OSError):
            os.chmod(long_path(path), stat.S_IWRITE)
        retry_if_in_use(work)


def is_reserved(name: str) -> bool:
    """Tell whether Windows would take this file name for a device, another drive, a stream or another file."""
    return bool(_RESERVED.fullmatch(name))


def flush_folder(path: Path) -> None:
    """Do nothing, because Windows cannot flush a folder. The harness does not flush folders either."""


def try_lock(descriptor: int) -> bool:
    """Try to lock an open file without waiting, and tell whether that worked. Closing the file releases the lock."""
    # Lock the file's first byte. The error `_LOCK_VIOLATION` means that somebody else has locked it.
    if _kernel.LockFile(wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), 0, 0, 1, 0):
        return True
    if (error := ctypes.get_last_error()) != _LOCK_VIOLATION:
        raise ctypes.WinError(error)
    return False


@contextmanager
def try_harness_lock(path: Path, *aliases: Path) -> Iterator[bool]:
    """Try to take a session's lock as the harness does, for the length of the block. Yield whether that worked.

    On Windows the lock is a semaphore whose name is derived from the text of the lock file's path. We cannot know how
    the harness spells that path, so we take a semaphore for each likely spelling, including `aliases`.
    """
    # The harness may know its home with the links resolved, so build that spelling too. The lock file lies three levels
    # below the folder that is resolved here.
    in_resolved_home = os.path.join(os.path.realpath(path.parents[2]), *path.parts[-3:])
    # The harness lower-cases the path in JavaScript. Only `lower` gives the same text, unlike `casefold` or `normcase`.
    lock_paths = {os.path.abspath(variant).lower() for variant in (path, Path(in_resolved_home), *aliases)}
    with ExitStack() as stack:
        yield all(stack.enter_context(_try_semaphore(lock_path)) for lock_path in sorted(lock_paths))


@contextmanager
def _try_semaphore(lock_path: str) -> Iterator[bool]:
    """Try to take the harness's semaphore for one form of a lock's path, and yield whether that worked."""
    name = f"Local\\dsh-session-lock-{hashlib.sha256(lock_path.encode()).hexdigest()}"
    # Open or create a semaphore that allows one holder. Waiting for it for 0 ms returns 0 if we got it.
    handle = wintypes.HANDLE(_kernel.CreateSemaphoreW(None, 1, 1, name))
    if not handle:
        error = ctypes.WinError(ctypes.get_last_error())
        # Access is denied if a harness that runs as administrator created the semaphore, so the lock counts as taken.
        if isinstance(error, PermissionError):
            yield False
            return
        raise error
    is_acquired = _kernel.WaitForSingleObject(handle, 0) == 0
    try:
        yield is_acquired
    finally:
        if is_acquired:
            _kernel.ReleaseSemaphore(handle, 1, None)
        # A killed harness never releases its semaphore. Windows resets the semaphore only when the last handle to it is
        # closed, so a handle that we left open would keep the session locked.
        _kernel.CloseHandle(handle)


def lies_on_another_system(path: Path) -> bool:
    """Tell whether the path is inside the Windows Subsystem for Linux."""
    return bool(re.match(r"(?i)\\\\wsl(\$|\.localhost)\\", os.path.realpath(path)))


def folder_for_sockets() -> Path | None:
    """Return None, because Windows's OpenSSH cannot share a connection and so needs no control sockets."""
    return None


class OpenFolder:
    """An `OpenFolder` lets `ConfinedDir` use the entries of one folder without ever following a link or a junction.

    It holds a handle that forbids renaming or deleting the folder, so nobody can put a link in the folder's place.
    """

    def __init__(self, path: Path) -> None:
        """Open a handle to the folder without following a link, or raise `OSError`.

        The handle lets others read and write, but not rename or delete. Windows reports a failure as the handle -1.
        """
        self._path = path
        arguments = (_LIST_DIRECTORY, _SHARE_READ_WRITE, None, _OPEN_EXISTING, _OPEN_FOLDER_NO_FOLLOW, None)
        self._handle = wintypes.HANDLE(_kernel.CreateFileW(str(long_path(path)), *arguments))
        if self._handle.value == wintypes.HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())

    @classmethod
    def at(cls, root: Path) -> "OpenFolder":
        return cls(root)

    def __enter__(self) -> "OpenFolder":
        return self

    def __exit__(self, *_: object) -> None:
        _kernel.CloseHandle(self._handle)

    def below(self, name: str, *, make: bool) -> "OpenFolder":
        """Open the subfolder `name`. With `make`, create it if it is missing."""
        with suppress(FileExistsError):
            if make:
                os.mkdir(self._entry_path(name))
        with ExitStack() as stack:
            folder = stack.enter_context(OpenFolder(Path(self._entry_path(name))))
            if not stat.S_ISDIR(self.status(name).st_mode):
                raise OSError(errno.ENOTDIR, "It is no folder")
            # The check passed, so leave the subfolder open for the caller.
            stack.pop_all()
        return folder

    def open(self, name: str, flags: int, mode: int) -> int:
        """Open the ordinary file `name`, and return its descriptor. `mode` has no effect on Windows."""
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(self.status(name).st_mode):
                raise OSError(errno.EISDIR, "It is no file")
        return retry_if_in_use(lambda: os.open(self._entry_path(name), flags | BINARY))

    def names(self) -> list[str]:
        """Return the names in the folder, without those of links."""
        with os.scandir(long_path(self._path)) as entries:
            return [entry.name for entry in entries if not _is_link(entry.stat(follow_symlinks=False))]

    def status(self, name: str) -> os.stat_result:
        """Return the `lstat` result of an entry. Raise `OSError` if the entry is a link."""
        status = os.lstat(self._entry_path(name))
        if _is_link(status):
            raise OSError(errno.ELOOP, "It is a link")
        return status

    def replace(self, name: str, new_name: str) -> None:
        replace(self._entry_path(name), self._entry_path(new_name))

    def remove(self, name: str) -> None:
        remove(self._entry_path(name))

    def flush(self) -> None:
        flush_folder(self._path)

    def _entry_path(self, name: str) -> str | Path:
        """Return the full path of an entry in this folder.

        Raise `OSError` for a name such as NUL or C:x, which Windows would take for a device or a path outside the
        folder.
        """
        if is_reserved(name):
            raise OSError(errno.ELOOP, "The name leads elsewhere")
        return long_path(self._path / name)


def _is_link(status: os.stat_result) -> bool:
    """Tell whether a file is a link or a junction.

    Windows implements both as "reparse points", but OneDrive's ordinary files are reparse points too. So test the bit
    that marks a reparse point as standing for another path.
    """
    return bool(status.st_reparse_tag & _NAME_SURROGATE_BIT)
