"""Files and locks on Windows."""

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
# A folder's limit is 248, and a name is still to be added to some of these paths.
_LONGEST_PLAIN_PATH = 200
_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.6)
_LOCK_VIOLATION, _STANDS_FOR_ANOTHER_NAME = 33, 0x20000000
_LIST_DIRECTORY, _SHARE_READ_WRITE, _OPEN_EXISTING, _A_FOLDER_AND_NOT_ITS_TARGET = 1, 3, 3, 0x02200000

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateSemaphoreW.restype = _kernel.CreateFileW.restype = wintypes.HANDLE
_kernel.WaitForSingleObject.restype = wintypes.DWORD
_seeking = threading.Lock()


def read_at(descriptor: int, length: int, offset: int) -> bytes:
    with _seeking:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, length)


def long_path(path: str | Path) -> str | Path:
    """Spelled so that the limit of 260 characters does not apply. Never for the harness's lock."""
    if len(text := str(path)) < _LONGEST_PLAIN_PATH or text.startswith("\\\\?\\"):
        return path
    text = os.path.abspath(text)
    return f"\\\\?\\UNC{text[1:]}" if text.startswith("\\\\") else f"\\\\?\\{text}"


def path_for_others(path: str | Path) -> str:
    """Python from the Microsoft Store keeps what it writes under AppData elsewhere, and only realpath shows where."""
    return os.path.realpath(path)


def is_hidden_from_others(folder: Path) -> bool:
    is_from_the_store = "windowsapps" in sys.base_prefix.lower()
    redirected = filter(None, map(os.environ.get, ("APPDATA", "LOCALAPPDATA")))
    return is_from_the_store and any(folder.is_relative_to(each) for each in redirected)


flush_file = os.fsync


def retry_if_in_use(work: Callable[[], T]) -> T:
    """A file that a virus scanner has open for a moment cannot be replaced, or at times opened."""
    for pause in _PAUSES:
        try:
            return work()
        except PermissionError:
            time.sleep(pause)
    return work()


def replace(source: str | Path, target: str | Path) -> None:
    _even_if_read_only(target, lambda: os.replace(long_path(source), long_path(target)))


def remove(path: str | Path) -> None:
    _even_if_read_only(path, lambda: os.unlink(long_path(path)))


def _even_if_read_only(path: str | Path, work: Callable[[], None]) -> None:
    try:
        work()
    except PermissionError:
        with suppress(OSError):
            os.chmod(long_path(path), stat.S_IWRITE)
        retry_if_in_use(work)


def is_reserved(name: str) -> bool:
    """As a file's name, it would mean a device, another drive, a stream or another file."""
    return bool(_RESERVED.fullmatch(name))


def flush_folder(path: Path) -> None:
    """A folder cannot be flushed here. The harness flushes none either."""


def try_lock(descriptor: int) -> bool:
    if _kernel.LockFile(wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), 0, 0, 1, 0):
        return True
    if (error := ctypes.get_last_error()) != _LOCK_VIOLATION:
        raise ctypes.WinError(error)
    return False


@contextmanager
def try_harness_lock(path: Path, *aliases: Path) -> Iterator[bool]:
    """A semaphore, named after the path as the harness spells it."""
    # It may have been given the home through a link or not.
    # Neither casefold nor normcase agrees with JavaScript's lower case.
    linkless = os.path.join(os.path.realpath(path.parents[2]), *path.parts[-3:])
    spellings = {os.path.abspath(each).lower() for each in (path, Path(linkless), *aliases)}
    with ExitStack() as stack:
        yield all(stack.enter_context(_try_semaphore(each)) for each in sorted(spellings))


@contextmanager
def _try_semaphore(spelling: str) -> Iterator[bool]:
    name = f"Local\\dsh-session-lock-{hashlib.sha256(spelling.encode()).hexdigest()}"
    if not (handle := wintypes.HANDLE(_kernel.CreateSemaphoreW(None, 1, 1, name))):
        # An elevated harness's is closed to us.
        if isinstance(error := ctypes.WinError(ctypes.get_last_error()), PermissionError):
            yield False
            return
        raise error
    is_ours = _kernel.WaitForSingleObject(handle, 0) == 0
    try:
        yield is_ours
    finally:
        if is_ours:
            _kernel.ReleaseSemaphore(handle, 1, None)
        # A killed holder never gives its count back, so any handle that stays open keeps the session locked.
        _kernel.CloseHandle(handle)


def lies_on_another_system(path: Path) -> bool:
    return bool(re.match(r"(?i)\\\\wsl(\$|\.localhost)\\", os.path.realpath(path)))


def folder_for_sockets() -> Path | None:
    """Windows's OpenSSH cannot share a connection."""
    return None


class OpenFolder:
    """Nothing in it is followed if it is a link or a junction. While it is open, nobody can put one in its place."""

    def __init__(self, path: Path) -> None:
        self._path = path
        arguments = (_LIST_DIRECTORY, _SHARE_READ_WRITE, None, _OPEN_EXISTING, _A_FOLDER_AND_NOT_ITS_TARGET, None)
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
        with suppress(FileExistsError):
            if make:
                os.mkdir(self._entry(name))
        with ExitStack() as stack:
            folder = stack.enter_context(OpenFolder(Path(self._entry(name))))
            if not stat.S_ISDIR(self.status(name).st_mode):
                raise OSError(errno.ENOTDIR, "It is no folder")
            stack.pop_all()
        return folder

    def open(self, name: str, flags: int, mode: int) -> int:
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(self.status(name).st_mode):
                raise OSError(errno.EISDIR, "It is no file")
        return retry_if_in_use(lambda: os.open(self._entry(name), flags | BINARY))

    def names(self) -> list[str]:
        with os.scandir(long_path(self._path)) as found:
            return [each.name for each in found if not _is_link(each.stat(follow_symlinks=False))]

    def status(self, name: str) -> os.stat_result:
        if _is_link(status := os.lstat(self._entry(name))):
            raise OSError(errno.ELOOP, "It is a link")
        return status

    def replace(self, name: str, new_name: str) -> None:
        replace(self._entry(name), self._entry(new_name))

    def remove(self, name: str) -> None:
        remove(self._entry(name))

    def flush(self) -> None:
        flush_folder(self._path)

    def _entry(self, name: str) -> str | Path:
        if is_reserved(name):
            raise OSError(errno.ELOOP, "The name leads elsewhere")
        return long_path(self._path / name)


def _is_link(status: os.stat_result) -> bool:
    """OneDrive's files are reparse points too, but of another kind."""
    return bool(status.st_reparse_tag & _STANDS_FOR_ANOTHER_NAME)
