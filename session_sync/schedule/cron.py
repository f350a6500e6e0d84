"""Two marked lines in the user's crontab. Every other line stays byte for byte."""

import json
import os
import shlex
import sys
from itertools import takewhile
from pathlib import Path

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.local.launch import Launch
from session_sync.schedule.job import Job, Scheduler, call, launch_in, must
from session_sync.system.files import write_file
from session_sync.system.processes import find_program

_LONGEST_COMMAND = 990
_DAEMONS = {"cron", "crond", "cronie", "fcron"}


class Cron(Scheduler):
    @staticmethod
    def is_available() -> bool:
        return bool(find_program("crontab"))

    def files(self, job: Job) -> dict[str, str]:
        files = {}
        words = ["/usr/bin/env", *(f"{name}={value}" for name, value in job.environment.items()), *job.command]
        if not self._fits(words):
            files[str(Folders().timer_variables_file)] = json.dumps(job.environment)
            words = ["/usr/bin/env", *job.command_with(Folders().timer_variables_file)]
        if not self._fits(words) or "=" in job.program[0]:
            raise UserError(
                Code.NOT_FOR_CRON,
                "Cron cannot run this job: its paths are too long, or have a backslash or an equals sign.",
                "Move them, or use: session-sync schedule install --with systemd",
            )
        hours = job.minutes // 60
        times = "0 0" if hours == 24 else f"0 */{hours}" if hours else f"*/{job.minutes} *"
        command = self._spelled(words)
        return {"crontab": f"{times} * * * {command}\n@reboot sleep 30; {command}\n"} | files

    def install(self, job: Job) -> None:
        files = self.files(job)
        lines = files.pop("crontab")
        for path, text in files.items():
            write_file(Path(path), text.encode())
        self._rewrite(lines.encode())

    def remove(self) -> None:
        self._rewrite(b"")

    def is_installed(self) -> bool:
        return bool(self._our_lines())

    def installed_launch(self) -> Launch | None:
        line = os.fsdecode(self._our_lines()[0]).removesuffix(self._marker).replace("\\%", "%")
        words = shlex.split(line.partition("/usr/bin/env ")[2])
        settings = list(takewhile(lambda word: "=" in word, words))
        return launch_in(words[len(settings) :], dict(word.split("=", 1) for word in settings))

    def fault(self) -> str | None:
        import psutil

        names = {process.info["name"] for process in psutil.process_iter(["name"])}
        # macOS starts cron on demand.
        return None if names & _DAEMONS or sys.platform == "darwin" else "no cron daemon is running"

    @property
    def _marker(self) -> str:
        return f" # {self.name}"

    def _spelled(self, words: list[str]) -> str:
        """Cron turns a bare % into a line break."""
        return shlex.join(words).replace("%", "\\%") + self._marker

    def _fits(self, words: list[str]) -> bool:
        """Crons disagree on what a backslash means, and cut long lines off."""
        return "\\" not in "".join(words) and len(self._spelled(words).encode()) <= _LONGEST_COMMAND

    def _our_lines(self) -> list[bytes]:
        return list(filter(self._is_ours, call("crontab", "-l").stdout.split(b"\n")))

    def _is_ours(self, line: bytes) -> bool:
        return line.endswith(self._marker.encode()) and not line.lstrip().startswith(b"#")

    def _rewrite(self, ours: bytes) -> None:
        listing = call("crontab", "-l")
        # After any other failure, writing would wipe out a crontab that we could not read.
        if b"no crontab" not in listing.stderr:
            must(listing)
        lines = listing.stdout.removesuffix(b"\n").split(b"\n") if listing.stdout else []
        must(call("crontab", "-", stdin=b"".join(line + b"\n" for line in lines if not self._is_ours(line)) + ours))
