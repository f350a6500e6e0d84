"""Processes and terminals on Linux and macOS."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import psutil

assert sys.platform != "win32"

HARNESS_SHELL = "bash"
"""The one that the harness offers its model."""
NO_WINDOW: dict[str, Any] = {"start_new_session": True}
"""Starts a child with no terminal."""
PROGRAM_SUFFIXES = [""]
WINDOWLESS_PYTHON = sys.executable
BASE_PATH = ["/usr/local/bin", "/usr/bin", "/bin"]
PROBLEM_COMMAND_EXAMPLE = 'notify-send session-sync "$SESSION_SYNC_MESSAGE"'
TOOL_ENCODING = "utf-8"
"""The encoding in which the system's own programs print their messages."""

quote_command = shlex.join


def one_after_another(first: str, second: str) -> str:
    return f"{first} && {second}"


def as_git_runs_it(command: str) -> list[str]:
    """Further arguments go to the command as they are."""
    return ["/bin/sh", "-c", f'{command} "$@"', "sh"]


def harmless_in_a_variable(text: str) -> str:
    return text


def login_variables() -> dict[str, str]:
    """What a scheduler gives every job."""
    return {"HOME": os.path.expanduser("~")}


def prepare_process() -> None:
    """Its streams and arguments are fine as they are."""


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty()


def kill_with_children(child: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)


def is_running(pid: int) -> bool:
    with suppress(OSError, OverflowError):
        os.kill(pid, 0)
        return True
    return False


def is_this_users(process: "psutil.Process") -> bool:
    return process.uids().real == os.getuid()


def processes_whose_locks_we_cannot_see() -> list[int] | None:
    """None if we can see nobody's."""
    return []


class ChildPipes:
    """Unlike a pipe, it can be shut while another process has its end, as ssh's shared connection does."""

    def __init__(self, arguments: list[str], errors: IO[bytes], environment: dict[str, str]) -> None:
        import socket

        self._socket, theirs = socket.socketpair()
        with theirs:
            end = theirs.fileno()
            self.child = subprocess.Popen(arguments, stdin=end, stdout=end, stderr=errors, env=environment, **NO_WINDOW)
        self._reader = self._socket.makefile("rb")
        self.read, self.send = self._reader.read, self._socket.sendall

    def speaks_within(self, seconds: float) -> bool:
        import select
        import socket

        with suppress(OSError):
            return bool(select.select([self._socket], [], [], seconds)[0] and self._socket.recv(1, socket.MSG_PEEK))
        return False

    def shut(self) -> None:
        import socket

        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
