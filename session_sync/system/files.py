"""This module reads files, tells whether they have changed, and writes private files by replacing them atomically."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from session_sync.system.native import disk


def file_stamp(path: str | Path) -> str:
    """Return the file stamp (inode, size and time), which changes whenever the file does, or "" if there is no file.

    `long_path` only lets Windows accept a very long path.
    """
    try:
        return file_stamp_of(os.stat(disk.long_path(path)))
    except OSError:
        return ""


def changed_paths(stamps: dict[str, str]) -> set[str]:
    """Return the paths whose current file stamp differs from the one in `stamps`, where "" means a missing file."""
    changed = set()
    for path, old_stamp in stamps.items():
        if old_stamp:
            if file_stamp(path) != old_stamp:
                changed.add(path)
        # The file was missing, so it has changed only if it exists now. `os.access` checks that three times as fast as
        # `os.stat`, which would raise an exception for a missing file.
        elif os.access(disk.long_path(path), os.F_OK):
            changed.add(path)
    return changed


def file_stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def names_in(folder: str | Path) -> list[str]:
    """Return the names in a folder, or an empty list if there is no such folder.

    `long_path` only lets Windows accept a very long path.
    """
    try:
        return os.listdir(disk.long_path(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_if_present(path: Path) -> bytes | None:
    """Return a file's content, or None if the file is missing.

    On Windows, this also handles very long paths, and retries while another program has the file open.
    """
    try:
        return disk.retry_if_in_use(Path(disk.long_path(path)).read_bytes)
    except FileNotFoundError:
        return None


def make_private_folder(folder: Path) -> None:
    """Create a folder and its missing parents, so that only this user can enter them.

    `long_path` only lets Windows accept a very long path.
    """
    if not os.path.isdir(disk.long_path(folder)):
        if folder.parent != folder:  # A missing drive is its own parent.
            make_private_folder(folder.parent)
        Path(disk.long_path(folder)).mkdir(mode=0o700, exist_ok=True)


@contextmanager
def replacing(path: Path, *, durable: bool = True, mode: int = 0o600, locked: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file to write to, which atomically replaces `path` if the block ends without an error.

    With `durable`, the data is flushed to the disk first. Set `locked` if you hold a lock that keeps other writers out
    of the folder. The temporary file then gets a fixed name instead of a random name, so that a file left by a killed
    process is overwritten by the next write.
    """
    make_private_folder(path.parent)
    unique_part = "" if locked else os.urandom(6).hex()
    temporary = path.with_name(f".session-sync{unique_part}.tmp")
    try:
        descriptor = os.open(disk.long_path(temporary), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | disk.BINARY, mode)
        with open(descriptor, "wb") as file:
            yield file
            if durable:
                file.flush()
                disk.flush_file(file.fileno())
        disk.replace(temporary, path)
    except BaseException as error:
        # Only a failed rename sets `filename2`. Its message would name the temporary file, so name `path` instead.
        if isinstance(error, OSError) and error.filename2:
            error.filename = str(path)
        add_filename_to_error(error, path)
        with suppress(OSError):
            disk.remove(temporary)
        raise


def add_filename_to_error(error: BaseException, path: Path) -> None:
    """Set `path` as the file name of an `OSError` that has none.

    Otherwise a failed write does not say which disk is full.
    """
    if isinstance(error, OSError) and error.errno and not error.filename:
        error.filename = str(path)


def write_file(path: Path, data: bytes, *, durable: bool = True, mode: int = 0o600) -> None:
    """Replace a file atomically, creating its folder if necessary. With `durable`, the data is flushed to the disk."""
    with replacing(path, durable=durable, mode=mode) as file:
        file.write(data)


def overwrite(path: Path, data: bytes) -> None:
    """Write a file that only this user can read, creating its folder if necessary. A reader may see half of it."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | disk.BINARY
    try:
        descriptor = os.open(disk.long_path(path), flags, 0o600)
    except FileNotFoundError:
        make_private_folder(path.parent)
        descriptor = os.open(disk.long_path(path), flags, 0o600)
    with open(descriptor, "wb") as file:
        file.write(data)


def append_line(path: Path, line: bytes) -> None:
    """Append a line to a file. A missing file or folder is created, so that only this user can read it."""
    make_private_folder(path.parent)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | disk.BINARY, 0o600), "wb") as file:
        file.write(line + b"\n")


def real_path(path: str | Path) -> str:
    """Return the absolute path with its links resolved.

    If the resolved path is not valid UTF-8, return the absolute path with its links unresolved. Paths are saved in
    UTF-8 files, so neither session-sync nor the harness could store the resolved path.
    """
    real = os.path.realpath(path)
    is_utf8 = real.encode(errors="replace").decode() == real
    return real if is_utf8 else os.path.abspath(path)
