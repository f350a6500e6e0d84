"""Private files that are replaced whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from session_sync.system.native import disk


def file_stamp(path: str | Path) -> str:
    """A value that changes whenever the file does; empty while there is no such file."""
    try:
        return file_stamp_of(os.stat(disk.long_path(path)))
    except OSError:
        return ""


def changed_among(stamps: dict[str, str]) -> set[str]:
    # Asking after a missing file is three times as fast without an exception.
    return {
        path
        for path, seen in stamps.items()
        if (file_stamp(path) != seen if seen else os.access(disk.long_path(path), os.F_OK))
    }


def file_stamp_of(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(disk.long_path(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_if_present(path: Path) -> bytes | None:
    try:
        return disk.retry_if_in_use(Path(disk.long_path(path)).read_bytes)
    except FileNotFoundError:
        return None


def make_private_folder(folder: Path) -> None:
    if not os.path.isdir(disk.long_path(folder)):
        if folder.parent != folder:  # A drive that is not there.
            make_private_folder(folder.parent)
        Path(disk.long_path(folder)).mkdir(mode=0o700, exist_ok=True)


@contextmanager
def replacing(path: Path, *, durable: bool = True, mode: int = 0o600, locked: bool = False) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only if the block ends normally.

    A caller that has `path` locked gets a fixed temporary name, so a killed run's leftover is
    overwritten by the next one.
    """
    make_private_folder(path.parent)
    temporary = path.with_name(f".session-sync{'' if locked else os.urandom(6).hex()}.tmp")
    try:
        with open(
            os.open(disk.long_path(temporary), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | disk.BINARY, mode), "wb"
        ) as file:
            yield file
            if durable:
                file.flush()
                disk.flush_file(file.fileno())
        disk.replace(temporary, path)
    except BaseException as error:
        if isinstance(error, OSError) and error.filename2:
            error.filename = str(path)
        name_the_file(error, path)
        with suppress(OSError):
            disk.remove(temporary)
        raise


def name_the_file(error: BaseException, path: Path) -> None:
    """A failed write does not say which disk is full."""
    if isinstance(error, OSError) and error.errno and not error.filename:
        error.filename = str(path)


def write_file(path: Path, data: bytes, *, durable: bool = True, mode: int = 0o600) -> None:
    with replacing(path, durable=durable, mode=mode) as file:
        file.write(data)


def append_line(path: Path, line: bytes) -> None:
    make_private_folder(path.parent)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | disk.BINARY, 0o600), "wb") as file:
        file.write(line + b"\n")


def real_path(path: str | Path) -> str:
    """Without links, unless they lead to a name that is not UTF-8, which neither we nor the harness can store."""
    real = os.path.realpath(path)
    return real if real.encode(errors="replace").decode() == real else os.path.abspath(path)
