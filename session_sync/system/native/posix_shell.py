"""This module handles processes and terminals on Linux and macOS. `windows_shell` has the same public names."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import psutil

assert sys.platform != "win32"

HARNESS_SHELL = "bash"
"""The shell that the harness offers to its model."""
NO_WINDOW: dict[str, Any] = {"start_new_session": True}
"""The arguments for `Popen` that start a child with no terminal."""
PROGRAM_SUFFIXES = [""]
WINDOWLESS_PYTHON = sys.executable
BASE_PATH = ["/usr/local/bin", "/usr/bin", "/bin"]
PROBLEM_COMMAND_EXAMPLE = 'notify-send session-sync "$SESSION_SYNC_MESSAGE"'
TOOL_ENCODING = "utf-8"
"""The encoding in which the system's own programs print their messages."""


def display_languages() -> list[str]:
    """Return the languages that the user chose in the system's settings. Only macOS keeps them outside the locale."""
    if sys.platform == "darwin":
        import plistlib

        path = os.path.expanduser("~/Library/Preferences/.GlobalPreferences.plist")
        with suppress(OSError, ValueError), open(path, "rb") as file:
            return list(plistlib.load(file).get("AppleLanguages", []))
    return []


def as_git_runs_it(command: str) -> list[str]:
    """Return the arguments that run a configured command through the shell, as git does.

    Arguments that are appended to the list reach the command unchanged.
    """
    return ["/bin/sh", "-c", f'{command} "$@"', "sh"]


def sanitize_for_variable(text: str) -> str:
    """Return text that is safe to pass to a shell command in an environment variable.

    The text is unchanged here. Unlike cmd on Windows, a POSIX shell does not run commands in a variable's value.
    """
    return text


def login_variables() -> dict[str, str]:
    """Return the environment variables that a scheduler gives to every job, for a trial run of the timer's job."""
    return {"HOME": os.path.expanduser("~")}


def prepare_process() -> None:
    """Do nothing. Only on Windows do this process's streams and arguments need adjusting."""


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty()


def kill_with_children(child: subprocess.Popen[bytes]) -> None:
    """Kill a child that is still running, along with the processes that it started.

    The child must have been started with the `NO_WINDOW` arguments, which give it a process group of its own.
    """
    with suppress(ProcessLookupError, PermissionError):
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)


def is_running(pid: int) -> bool:
    with suppress(OSError, OverflowError):
        os.kill(pid, 0)  # Signal 0 sends nothing. It fails if the process is gone or is another user's.
        return True
    return False


def is_this_users(process: "psutil.Process") -> bool:
    return process.uids().real == os.getuid()


def processes_whose_locks_we_cannot_see() -> list[int] | None:
    """Return an empty list, because on POSIX we can see the session locks of every process.

    The Windows version returns the ids of processes whose locks are invisible, or None if all locks are invisible.
    """
    return []


class ChildPipes:
    """`ChildPipes` starts a child process, such as ssh, and connects us to its input and output.

    It uses a socket pair instead of pipes. ssh can hand its end to a background process that stays alive, and a read
    from a pipe would then block even after ssh was killed. Shutting a socket always ends such a read.
    """

    def __init__(self, arguments: list[str], errors: IO[bytes], environment: dict[str, str]) -> None:
        """Start the child with the file `errors` as its stderr. The `NO_WINDOW` arguments give it no terminal."""
        import socket

        self._socket, child_socket = socket.socketpair()
        with child_socket:
            child_end = child_socket.fileno()
            self.child = subprocess.Popen(
                arguments, stdin=child_end, stdout=child_end, stderr=errors, env=environment, **NO_WINDOW
            )
        self._reader = self._socket.makefile("rb")
        self.read = self._reader.read
        self.send = self._socket.sendall

    def has_output_within(self, seconds: float) -> bool:
        """Wait up to `seconds` for the child to write something, and tell whether it did. The output stays unread."""
        import select
        import socket

        with suppress(OSError):
            readable, _, _ = select.select([self._socket], [], [], seconds)
            return bool(readable and self._socket.recv(1, socket.MSG_PEEK))
        return False

    def shut(self) -> None:
        """Shut the socket in both directions, so that the child's input ends and a blocked read returns."""
        import socket

        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
