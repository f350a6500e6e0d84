"""What a timer runs. A scheduler gives a job almost no environment, so the job brings its own."""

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
_INTERVALS = [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, *(60 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24))]
_TOOL_SECONDS = 30
_ARGUMENTS = ("sync", "--quiet")


class Job(Struct, frozen=True):
    name: str
    program: list[str]
    environment: dict[str, str]
    minutes: int

    @property
    def command(self) -> list[str]:
        return [*self.program, *_ARGUMENTS]

    def command_with(self, variables_file: Path) -> list[str]:
        """Return the command for a scheduler that cannot hold the variables, which are then in a file."""
        return [*self.program, "--variables", disk.path_for_others(variables_file), *_ARGUMENTS]


def launch_in(command: list[str], environment: dict[str, str]) -> Launch | None:
    """Return the program and variables of an installed job, or None if its command is not one of ours."""
    if "sync" not in command[1:]:
        return None
    return Launch(command[: command.index("sync", 1)], environment)


class Scheduler(ABC):
    def __init__(self, name: str) -> None:
        self.name = name

    @staticmethod
    @abstractmethod
    def is_available() -> bool: ...

    @abstractmethod
    def files(self, job: Job) -> dict[str, str]:
        """What installing writes, by where it goes."""

    @abstractmethod
    def install(self, job: Job) -> None: ...

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def installed_launch(self) -> Launch | None:
        """Read back how the installed timer starts us, with any edits that the user has made."""

    @abstractmethod
    def fault(self) -> str | None:
        """Why an installed timer will not fire, if it will not."""

    def closed_folders(self, paths: Iterable[str]) -> list[str]:
        """Return the folders that hold some of these paths, and that the system keeps this scheduler's jobs out of."""
        return []


def job_name() -> str:
    """Each SESSION_SYNC_HOME has a timer of its own."""
    chosen = os.environ.get("SESSION_SYNC_HOME", "").strip()
    return f"session-sync-{fingerprint(absolute(chosen))[:6]}" if chosen else "session-sync"


def parse_interval(text: str) -> int:
    """Timers go by the clock, which lets them catch up after sleep, so the interval must divide it evenly."""
    match = re.fullmatch(r"(\d{1,5})\s*(m|h|d)?(?:in|inutes?|ours?|ays?)?", text.strip().lower())
    minutes = int(match[1]) * _MINUTES_PER_UNIT[match[2] or "m"] if match else 0
    if minutes not in _INTERVALS:
        raise UsageError(
            Code.BAD_INTERVAL,
            f'"{text}" is not an interval that a timer can keep.',
            "Use minutes that divide an hour, or hours that divide a day: 1m, 5m, 15m, 1h, 6h, 24h.",
        )
    return minutes


def make_job(minutes: int, user_commands: list[str]) -> Job:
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


def call(*command: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        finished, cause = run_captured(list(command), _TOOL_SECONDS, stdin, LC_ALL="C"), "it did not finish"
    except OSError as error:
        finished, cause = None, str(error)
    return finished or subprocess.CompletedProcess(command, 127, b"", cause.encode())


def must(finished: subprocess.CompletedProcess[bytes]) -> None:
    if finished.returncode:
        said = " ".join(finished.stderr.decode(shell.TOOL_ENCODING, "replace").split())
        raise UserError(
            Code.SCHEDULER_FAILED,
            f"{shlex.join(finished.args)} failed: {said}",
            "Put that right, or choose another scheduler: session-sync schedule install --with NAME",
        )
