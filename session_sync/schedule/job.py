"""This module defines the job that a timer runs, and the interface that every scheduler implements.

A scheduler gives a job almost no environment, so the job brings its own.
"""

import os
import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.local.launch import Launch, absolute, holds_a_login, own_program, variables_to_carry
from session_sync.system.cache import fingerprint
from session_sync.system.native import disk, shell
from session_sync.system.processes import run_captured

_MINUTES_PER_UNIT = {"m": 1, "h": 60, "d": 1440}
_VALID_MINUTES = [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, *(60 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24))]
_TOOL_SECONDS = 30
_SYNC_ARGUMENTS = ("sync", "--quiet")


class Job(Struct, frozen=True):
    """A job is what a timer runs: our program, its environment variables, and the minutes between runs."""

    name: str
    program: list[str]
    environment: dict[str, str]
    minutes: int

    @property
    def command(self) -> list[str]:
        return [*self.program, *_SYNC_ARGUMENTS]

    def command_with(self, variables_file: Path) -> list[str]:
        """Return the command for a scheduler that cannot hold the variables, which are then in a file."""
        return [*self.program, "--variables", disk.path_for_others(variables_file), *_SYNC_ARGUMENTS]


def parse_launch(command: list[str], environment: dict[str, str]) -> Launch | None:
    """Return the program and variables of an installed job, or None if its command is not one of ours."""
    if "sync" not in command[1:]:
        return None
    return Launch(command[: command.index("sync", 1)], environment)


class Scheduler(ABC):
    """A scheduler is one of the system's ways to run a job regularly. An instance manages the timer called `name`."""

    def __init__(self, name: str) -> None:
        self.name = name

    @staticmethod
    @abstractmethod
    def is_available() -> bool:
        """Tell whether this user can use the scheduler on this machine."""

    @abstractmethod
    def files(self, job: Job) -> dict[str, str]:
        """Return the text of each file that `install` would write, by its path. Cron's lines are under "crontab"."""

    @abstractmethod
    def install(self, job: Job) -> None:
        """Install and start the timer, replacing an earlier one of the same name."""

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def installed_launch(self) -> Launch | None:
        """Return how the installed timer starts us, with any edits by the user, or None if it runs something else."""

    @abstractmethod
    def why_not_running(self) -> str | None:
        """Return the reason why the installed timer will not fire, or None if it will."""

    def closed_folders(self, paths: Iterable[str]) -> list[str]:
        """Return the folders that hold some of these paths, and that the system keeps this scheduler's jobs out of."""
        return []


def job_name() -> str:
    """Return the timer's name. Each SESSION_SYNC_HOME gets a name of its own, and so a timer of its own."""
    custom_home = os.environ.get("SESSION_SYNC_HOME", "").strip()
    return f"session-sync-{fingerprint(absolute(custom_home))[:6]}" if custom_home else "session-sync"


def parse_interval(text: str) -> int:
    """Convert an interval such as "15m" or "2h" to minutes, or raise `UsageError`.

    Timers go by the clock, which lets them catch up after sleep, so the interval must evenly divide an hour or a day.
    """
    match = re.fullmatch(r"(\d{1,5})\s*(m|h|d)?(?:in|inutes?|ours?|ays?)?", text.strip().lower())
    minutes = int(match[1]) * _MINUTES_PER_UNIT[match[2] or "m"] if match else 0
    if minutes not in _VALID_MINUTES:
        raise UsageError(
            Code.BAD_INTERVAL,
            f'"{text}" is not an interval that a timer can keep.',
            "Use minutes that divide an hour, or hours that divide a day: 1m, 5m, 15m, 1h, 6h, 24h.",
        )
    return minutes


def make_job(minutes: int, user_commands: list[str]) -> Job:
    """Return the job that syncs every `minutes`, with the variables of this shell that a run needs.

    `user_commands` are the configured commands that a run has to find. Raise `UserError` if a proxy variable holds a
    login, or if a value has a control character.
    """
    environment = variables_to_carry(user_commands)
    for name, value in os.environ.items():
        if holds_a_login(name, value):
            raise UserError(
                Code.PROXY_LOGIN,
                f"{name} holds a login, which would be written into the timer's files.",
                "Unset it for this command, and put the proxy in git's own http.proxy setting.",
            )
    job = Job(job_name(), own_program(), environment, minutes)
    if not all(value.isprintable() for value in [*job.program, *environment.values()]):
        raise UserError(Code.BAD_PATH, "A path or variable that the timer needs has a control character.", "Rename it.")
    return job


def run_tool(*command: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run a scheduler's command-line tool in the C locale, and return its result.

    If the tool cannot start or does not finish, the result has exit code 127, and the reason in its stderr.
    """
    try:
        if finished := run_captured(list(command), _TOOL_SECONDS, stdin, LC_ALL="C"):
            return finished
        cause = "it did not finish"
    except OSError as error:
        cause = str(error)
    return subprocess.CompletedProcess(command, 127, b"", cause.encode())


def check_succeeded(finished: subprocess.CompletedProcess[bytes]) -> None:
    """Raise `UserError`, with the tool's own message, if a scheduler's tool failed."""
    if finished.returncode:
        stderr = " ".join(finished.stderr.decode(shell.TOOL_ENCODING, "replace").split())
        raise UserError(
            Code.SCHEDULER_FAILED,
            f"{shlex.join(finished.args)} failed: {stderr}",
            "Put that right, or choose another scheduler: session-sync schedule install --with NAME",
        )
