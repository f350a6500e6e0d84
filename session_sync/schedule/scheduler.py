"""Defines what each kind of scheduler has to offer, and runs the command-line tools that schedulers come with."""

import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterable

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.errors.os_reasons import os_reason
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.local.launch import Launch
from session_sync.schedule.job import Job
from session_sync.system.native import shell
from session_sync.system.processes import run_captured

_TOOL_SECONDS = 30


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
        """Map the path of each file that `install` would write to its text. Cron's lines have the key "crontab"."""

    @abstractmethod
    def install(self, job: Job) -> None:
        """Install and start the timer, replacing an earlier one of the same name."""

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def is_installed(self) -> bool: ...

    @abstractmethod
    def installed_launch(self) -> Launch | None:
        """Return the program and variables with which the installed timer starts session-sync.

        They are read from the timer's files, so they include any edits by the user. The result is None if the timer
        runs something other than a sync.
        """

    @abstractmethod
    def why_not_running(self) -> Text | None:
        """Return the reason why the installed timer will not fire, or None if it will."""

    def inaccessible_folders(self, paths: Iterable[str]) -> list[str]:
        """Return the folders that hold some of these paths, and that the system keeps this scheduler's jobs out of."""
        return []


class _UnfinishedTool(subprocess.CompletedProcess[bytes]):
    """The result of a tool that could not start or did not finish, and so gave no message of its own."""

    def __init__(self, command: tuple[str, ...], cause: Text) -> None:
        super().__init__(command, 127, b"", b"")
        self.cause = cause


def run_tool(*command: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run a scheduler's command-line tool in the C locale, and return its result.

    If the tool cannot start or does not finish, the result has exit code 127, and `check_succeeded` gives the reason.
    """
    try:
        finished = run_captured(list(command), _TOOL_SECONDS, stdin, LC_ALL="C")
    except OSError as error:
        return _UnfinishedTool(command, os_reason(error))
    return finished or _UnfinishedTool(command, tr("it did not finish"))


def check_succeeded(finished: subprocess.CompletedProcess[bytes]) -> None:
    """Raise `UserError`, with the tool's own message, if a scheduler's tool failed."""
    if not finished.returncode:
        return
    if isinstance(finished, _UnfinishedTool):
        cause = finished.cause
    else:
        cause = " ".join(finished.stderr.decode(shell.TOOL_ENCODING, "replace").split())
    # The tool's command is a plain string here, because the user is not meant to run it.
    message = tr("{tool} failed: {cause}", tool=shlex.join(finished.args), cause=cause)
    other_scheduler = own_command("schedule", "install", "--with", "NAME")
    remedy = tr("Put that right, or choose another scheduler: {command}", command=other_scheduler)
    raise UserError(Code.SCHEDULER_FAILED, message, remedy)
