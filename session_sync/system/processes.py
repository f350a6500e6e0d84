"""Starting, finding and ending other processes."""

import os
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from session_sync.system.native import shell

if TYPE_CHECKING:
    import psutil

_EXIT_SECONDS = 2
_WRITE_BYTES = 64 << 10
# -P keeps the working directory, which may be anybody's, off the import path.
OWN_COMMAND = [shell.WINDOWLESS_PYTHON, "-P", "-m", "session_sync"]


def find_program(name: str, path: str | None = None) -> str | None:
    """Never in the working directory, which may be anybody's, and where `shutil.which` looks first on Windows."""
    folders = filter(os.path.isabs, (os.environ.get("PATH", os.defpath) if path is None else path).split(os.pathsep))
    files = (os.path.join(folder, name + suffix) for folder in folders for suffix in shell.PROGRAM_SUFFIXES)
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def run_captured(
    command: str | list[str], timeout: float, text: str | bytes = "", **variables: str
) -> subprocess.CompletedProcess[bytes] | None:
    """With no terminal to prompt on. A string is for the system's shell. None if it did not finish in time."""
    pipe, environment, started = subprocess.PIPE, os.environ | variables, time.monotonic()
    child = subprocess.Popen(
        command,
        shell=isinstance(command, str),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environment,
        **shell.NO_WINDOW,
    )
    # On Windows, `communicate` does not count the time that a child leaves its input unread.
    (killer := threading.Timer(timeout, shell.kill_with_children, [child])).start()
    try:
        out, errors = child.communicate(text.encode() if isinstance(text, str) else text, timeout + _EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    finally:
        killer.cancel()
        shell.kill_with_children(child)
    is_late = time.monotonic() - started >= timeout
    return None if is_late else subprocess.CompletedProcess(command, child.returncode, out, errors)


def start_detached(arguments: list[str]) -> subprocess.Popen[bytes]:
    """It has no terminal, and outlives us."""
    nothing = subprocess.DEVNULL
    return subprocess.Popen(arguments, stdin=nothing, stdout=nothing, stderr=nothing, **shell.NO_WINDOW)


class PipedProcess:
    """A child with no terminal, to write to and read from. Any thread may `abort` it."""

    def __init__(self, arguments: list[str], **variables: str) -> None:
        import tempfile

        # A file cannot fill up and block the child, and still has its last words after a broken pipe.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._line = shell.ChildPipes(arguments, self._errors, os.environ | variables)
        self._unsent = bytearray()
        self.speaks_within = self._line.speaks_within

    def read(self, length: int) -> bytes:
        self._flush()
        return self._line.read(length)

    def write(self, data: bytes) -> int:
        self._unsent += data
        if len(self._unsent) >= _WRITE_BYTES:
            self._flush()
        return len(data)

    def shut(self) -> None:
        self._flush()
        self._line.shut()

    def complaints(self) -> str:
        self._line.shut()
        with suppress(subprocess.TimeoutExpired):
            self._line.child.wait(_EXIT_SECONDS)
        self._errors.seek(0)
        return self._errors.read(1 << 16).decode(errors="replace")

    def abort(self) -> None:
        shell.kill_with_children(self._line.child)
        self._line.shut()

    def discard(self) -> None:
        self.abort()
        self._line.child.wait()
        self._line.close()
        self._errors.close()

    def _flush(self) -> None:
        # A child that has stopped listening may have said why, and that is still to be read.
        with suppress(OSError, ValueError):
            if self._unsent:
                self._line.send(self._unsent)
        self._unsent.clear()


def this_users_processes(pids: list[int] | None = None) -> Iterator["psutil.Process"]:
    import psutil

    for pid in psutil.pids() if pids is None else pids:
        with suppress(psutil.Error, OSError):
            if shell.is_this_users(process := psutil.Process(pid)):
                yield process
