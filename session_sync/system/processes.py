"""This module starts, finds and ends other processes."""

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
    """Return the full path of a program on `path`, which is PATH by default, or None if it is not found.

    The working directory is never searched, because it could hold a stranger's program of the same name. For that
    reason we avoid `shutil.which`, which searches the working directory first on Windows.
    """
    search_path = os.environ.get("PATH", os.defpath) if path is None else path
    folders = filter(os.path.isabs, search_path.split(os.pathsep))
    # `PROGRAM_SUFFIXES` has endings such as ".exe" on Windows, and only "" elsewhere.
    files = (os.path.join(folder, name + suffix) for folder in folders for suffix in shell.PROGRAM_SUFFIXES)
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def run_captured(
    command: str | list[str], timeout: float, text: str | bytes = "", **variables: str | None
) -> subprocess.CompletedProcess[bytes] | None:
    """Run a command with `text` as its input, and return its result. Return None if it times out and is killed.

    A string command is run by the system's shell. `variables` are added to the environment, or taken out of it
    if they are None. The command has no terminal, so it cannot prompt the user.
    """
    environment = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
    started = time.monotonic()
    child = subprocess.Popen(
        command,
        shell=isinstance(command, str),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
        **shell.NO_WINDOW,
    )
    # On Windows, the timeout of `communicate` does not apply while it writes the input. A child that never reads its
    # input could block us for ever, so a separate thread kills the child when the time is up.
    killer = threading.Timer(timeout, shell.kill_with_children, [child])
    killer.start()
    try:
        input_bytes = text.encode() if isinstance(text, str) else text
        stdout, stderr = child.communicate(input_bytes, timeout + _EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        return None
    finally:
        killer.cancel()
        shell.kill_with_children(child)
    is_late = time.monotonic() - started >= timeout
    return None if is_late else subprocess.CompletedProcess(command, child.returncode, stdout, stderr)


def start_detached(arguments: list[str]) -> subprocess.Popen[bytes]:
    """Start a process that has no terminal, and that keeps running after this one ends."""
    devnull = subprocess.DEVNULL
    return subprocess.Popen(arguments, stdin=devnull, stdout=devnull, stderr=devnull, **shell.NO_WINDOW)


class PipedProcess:
    """A `PipedProcess` runs a child process, such as ssh, so that we can write its input and read its output.

    The child has no terminal. Any thread may call `abort`.
    """

    def __init__(self, arguments: list[str], **variables: str) -> None:
        import tempfile

        # Send stderr to a file. Nobody reads stderr while the child runs, so a pipe could fill up and block the child.
        # A file also still has the child's last messages after the connection has broken.
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._pipes = shell.ChildPipes(arguments, self._stderr_file, os.environ | variables)
        self._unsent = bytearray()
        self.has_output_within = self._pipes.has_output_within

    def read(self, length: int) -> bytes:
        """Send any buffered input, and then read up to `length` bytes of the child's output."""
        self._flush()
        return self._pipes.read(length)

    def write(self, data: bytes) -> int:
        """Buffer data for the child. It is sent when the buffer is full, or before the next read."""
        self._unsent += data
        if len(self._unsent) >= _WRITE_BYTES:
            self._flush()
        return len(data)

    def shut(self) -> None:
        """Send any buffered input and end the child's input, without waiting for the child to exit."""
        self._flush()
        self._pipes.shut()

    def error_output(self) -> str:
        """End the child's input, wait briefly for it to exit, and return what it wrote to stderr."""
        self._pipes.shut()
        with suppress(subprocess.TimeoutExpired):
            self._pipes.child.wait(_EXIT_SECONDS)
        self._stderr_file.seek(0)
        return self._stderr_file.read(1 << 16).decode(errors="replace")

    def abort(self) -> None:
        """Kill the child and its own children, and shut the connection to it."""
        shell.kill_with_children(self._pipes.child)
        self._pipes.shut()

    def discard(self) -> None:
        """Kill the child, wait for it to exit, and close all of its files."""
        self.abort()
        self._pipes.child.wait()
        self._pipes.close()
        self._stderr_file.close()

    def _flush(self) -> None:
        """Send the buffered input to the child."""
        # A write fails if the child has exited. Ignore that failure, so that the caller goes on to read the child's
        # output, which may say why the child exited.
        with suppress(OSError, ValueError):
            if self._unsent:
                self._pipes.send(self._unsent)
        self._unsent.clear()


def this_users_processes(pids: list[int] | None = None) -> Iterator["psutil.Process"]:
    """Yield the processes that belong to this user, among `pids` or else among all processes."""
    import psutil

    for pid in psutil.pids() if pids is None else pids:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if shell.is_this_users(process):
                yield process
