"""This module defines the job that a timer runs.

A scheduler gives a job almost no environment, so the job brings its own.
"""

import os
import re
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.i18n.messages import tr
from session_sync.local.launch import Launch, absolute, is_proxy_with_login, own_program, variables_to_carry
from session_sync.system.cache import fingerprint
from session_sync.system.native import disk

_MINUTES_PER_UNIT = {"m": 1, "h": 60, "d": 1440}
_VALID_MINUTES = [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, *(60 * hours for hours in (1, 2, 3, 4, 6, 8, 12, 24))]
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
        """Return the sync command with an option that makes it load its environment variables from `variables_file`.

        This is for a scheduler that cannot set the variables itself. `path_for_others` gives the file's real location,
        in case Windows has redirected our write.
        """
        return [*self.program, "--variables", disk.path_for_others(variables_file), *_SYNC_ARGUMENTS]


def parse_launch(command: list[str], environment: dict[str, str]) -> Launch | None:
    """Return the program and variables of an installed job, or None if its command does not run a sync.

    The program is all of the command before the word "sync".
    """
    if "sync" not in command[1:]:
        return None
    return Launch(command[: command.index("sync", 1)], environment)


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
            tr('"{interval}" is not an interval that a timer can keep.', interval=text),
            tr("Use minutes that divide an hour, or hours that divide a day: 1m, 5m, 15m, 1h, 6h, 24h."),
        )
    return minutes


def make_job(minutes: int, user_commands: list[str]) -> Job:
    """Return the job that syncs every `minutes`, with the variables of this shell that a run needs.

    `user_commands` are the configured commands that a run has to find. Raise `UserError` if a proxy variable holds a
    login, or if a value has a control character.
    """
    environment = variables_to_carry(user_commands)
    for name, value in os.environ.items():
        if is_proxy_with_login(name, value):
            raise UserError(
                Code.PROXY_LOGIN,
                tr("{variable} holds a login, which would be written into the timer's files.", variable=name),
                tr("Unset it for this command, and put the proxy in git's own http.proxy setting."),
            )
    # `own_program` returns the command that starts this installation of session-sync.
    job = Job(job_name(), own_program(), environment, minutes)
    # These values are written into the scheduler's files, where a character such as a newline would break the entry.
    if not all(value.isprintable() for value in [*job.program, *environment.values()]):
        message = tr("A path or variable that the timer needs has a control character.")
        raise UserError(Code.BAD_PATH, message, tr("Rename it."))
    return job
