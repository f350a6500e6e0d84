"""This module installs the timer as two marked lines in the user's crontab. All other lines stay byte for byte."""

import json
import os
import shlex
import sys
from itertools import takewhile
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.local.folders import Folders
from session_sync.local.launch import Launch
from session_sync.schedule.job import Job, parse_launch
from session_sync.schedule.scheduler import Scheduler, check_succeeded, run_tool
from session_sync.system.files import write_file
from session_sync.system.processes import find_program

_LONGEST_COMMAND = 990
_DAEMONS = {"cron", "crond", "cronie", "fcron"}


class Cron(Scheduler):
    """This scheduler runs the job from two lines in the user's crontab: one at intervals, and one after a reboot."""

    @staticmethod
    def is_available() -> bool:
        return bool(find_program("crontab"))

    def files(self, job: Job) -> dict[str, str]:
        """Map "crontab" to our two crontab lines.

        If the job's environment variables do not fit into a line, the command loads them from a JSON file. The result
        then also maps that file's path to its text.
        """
        files = {}
        words = ["/usr/bin/env", *(f"{name}={value}" for name, value in job.environment.items()), *job.command]
        if not self._fits_in_crontab(words):
            files[str(Folders().timer_variables_file)] = json.dumps(job.environment)
            words = ["/usr/bin/env", *job.command_with(Folders().timer_variables_file)]
        # `env` would take a program path with an equals sign for a variable assignment.
        if not self._fits_in_crontab(words) or "=" in job.program[0]:
            raise UserError(
                Code.NOT_FOR_CRON,
                tr("Cron cannot run this job: its paths are too long, or have a backslash or an equals sign."),
                tr("Move them, or use: {command}", command=own_command("schedule", "install", "--with", "systemd")),
            )
        hours = job.minutes // 60
        # `times` holds cron's minute and hour fields. The hours end at 23, so a daily job is set to midnight.
        if hours == 24:
            times = "0 0"
        elif hours:
            times = f"0 */{hours}"
        else:
            times = f"*/{job.minutes} *"
        command = self._format_command(words)
        # The second line catches up after a reboot. It waits 30 seconds, to give the network time to come up.
        return {"crontab": f"{times} * * * {command}\n@reboot sleep 30; {command}\n"} | files

    def install(self, job: Job) -> None:
        """Put the job's lines into the crontab, after writing the file of variables if the job needs that file."""
        files = self.files(job)
        lines = files.pop("crontab")
        for path, text in files.items():
            write_file(Path(path), text.encode())
        self._replace_our_lines(lines.encode())

    def remove(self) -> None:
        self._replace_our_lines(b"")

    def is_installed(self) -> bool:
        return bool(self._our_lines())

    def installed_launch(self) -> Launch | None:
        """Read the program and the variables back from our first crontab line. Return None if it runs no sync.

        The line has the form `<times> /usr/bin/env NAME=value ... <command> # <marker>`.
        """
        line = os.fsdecode(self._our_lines()[0]).removesuffix(self._marker).replace("\\%", "%")
        words = shlex.split(line.partition("/usr/bin/env ")[2])
        assignments = list(takewhile(lambda word: "=" in word, words))
        return parse_launch(words[len(assignments) :], dict(word.split("=", 1) for word in assignments))

    def why_not_running(self) -> Text | None:
        import psutil

        process_names = {process.info["name"] for process in psutil.process_iter(["name"])}
        # macOS starts cron only on demand, so a missing daemon is no problem there.
        return None if process_names & _DAEMONS or sys.platform == "darwin" else tr("no cron daemon is running")

    @property
    def _marker(self) -> str:
        """Return the comment that ends each of our lines, by which we recognise them."""
        return f" # {self.name}"

    def _format_command(self, words: list[str]) -> str:
        """Return the command for a crontab line, with our marker. % is escaped, because cron makes it a line break."""
        return shlex.join(words).replace("%", "\\%") + self._marker

    def _fits_in_crontab(self, words: list[str]) -> bool:
        """Return whether the command can safely stand in a crontab line.

        It has to be short, because some versions of cron cut off long lines. It must have no backslash, because the
        versions treat backslashes differently.
        """
        return "\\" not in "".join(words) and len(self._format_command(words).encode()) <= _LONGEST_COMMAND

    def _our_lines(self) -> list[bytes]:
        """Return the lines of the user's crontab that run our timer."""
        return list(filter(self._is_ours, run_tool("crontab", "-l").stdout.split(b"\n")))

    def _is_ours(self, line: bytes) -> bool:
        """Return whether a crontab line ends with our marker comment, and has not been commented out."""
        return line.endswith(self._marker.encode()) and not line.lstrip().startswith(b"#")

    def _replace_our_lines(self, new_lines: bytes) -> None:
        """Rewrite the user's crontab with `new_lines` in place of our current lines."""
        listing = run_tool("crontab", "-l")
        # Listing fails harmlessly if the user has no crontab yet. After any other failure we must stop, because writing
        # would wipe out the lines that we could not read.
        if b"no crontab" not in listing.stderr:
            check_succeeded(listing)
        lines = listing.stdout.removesuffix(b"\n").split(b"\n") if listing.stdout else []
        other_lines = b"".join(line + b"\n" for line in lines if not self._is_ours(line))
        check_succeeded(run_tool("crontab", "-", stdin=other_lines + new_lines))
