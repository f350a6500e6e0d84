"""Starting, finding and ending other processes."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

SHELL = "bash"
"""The one that the harness offers its model."""
_EXIT_SECONDS = 2
_WRITE_BYTES = 64 << 10
# -P keeps the working directory, which may be anybody's, off the import path.
OURSELVES = [sys.executable, "-P", "-m", "session_sync"]


def run_shell_command(
    command: str, timeout: float, text: str = "", **variables: str
) -> subprocess.CompletedProcess[bytes] | None:
    """One of the user's, with no terminal to prompt on. None if it did not finish in time."""
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(
            command,
            shell=True,
            input=text.encode(),
            env=os.environ | variables,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,
        )
    return None


def through_the_shell(command: str) -> list[str]:
    """Further arguments go to the command as they are."""
    return ["/bin/sh", "-c", f'{command} "$@"', "sh"]


def start_apart(arguments: list[str]) -> subprocess.Popen[bytes]:
    """It has no terminal, and outlives us."""
    nothing = subprocess.DEVNULL
    return subprocess.Popen(arguments, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)


class Dialogue:
    """A child with no terminal, to write to and read from. Any thread may `abort` it."""

    def __init__(self, arguments: list[str], **variables: str) -> None:
        import socket
        import tempfile

        # A file cannot fill up and block the child, and still has its last words after a broken pipe.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # Unlike a pipe, this can be shut while another process has its end, as ssh's shared connection does.
        self._line, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                arguments,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
                env=os.environ | variables,
                start_new_session=True,
            )
        self._reader = self._line.makefile("rb")
        self._unsent = bytearray()

    def read(self, length: int) -> bytes:
        self._flush()
        return self._reader.read(length)

    def write(self, data: bytes) -> int:
        self._unsent += data
        if len(self._unsent) >= _WRITE_BYTES:
            self._flush()
        return len(data)

    def speaks_within(self, seconds: float) -> bool:
        import select
        import socket

        with suppress(OSError):
            return bool(select.select([self._line], [], [], seconds)[0] and self._line.recv(1, socket.MSG_PEEK))
        return False

    def shut(self) -> None:
        self._flush()
        self._shut()

    def complaints(self) -> str:
        self._shut()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_EXIT_SECONDS)
        self._errors.seek(0)
        return self._errors.read(1 << 16).decode(errors="replace")

    def abort(self) -> None:
        self._shut()
        with suppress(ProcessLookupError):
            if self._child.poll() is None:
                os.killpg(self._child.pid, signal.SIGKILL)

    def discard(self) -> None:
        self.abort()
        self._child.wait()
        for each in (self._reader, self._line, self._errors):
            each.close()

    def _flush(self) -> None:
        # A child that has stopped listening may have said why, and that is still to be read.
        with suppress(ConnectionError):
            if self._unsent:
                self._line.sendall(self._unsent)
        self._unsent.clear()

    def _shut(self) -> None:
        import socket

        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)


def is_running(pid: int) -> bool:
    with suppress(OSError, OverflowError):
        os.kill(pid, 0)
        return True
    return False


def this_users_processes() -> Iterator["psutil.Process"]:
    import psutil

    return (
        each for each in psutil.process_iter(["uids"]) if each.info["uids"] and each.info["uids"].real == os.getuid()
    )
