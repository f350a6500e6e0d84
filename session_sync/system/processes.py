"""Starting, finding and ending other processes."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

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


def start_apart(
    arguments: list[str], streams: int = subprocess.DEVNULL, errors: IO[bytes] | int = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    """It has no terminal, and outlives us."""
    return subprocess.Popen(arguments, bufsize=0, stdin=streams, stdout=streams, stderr=errors, start_new_session=True)


def kill_with_its_children(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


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
