"""Two marked lines in the user's crontab. Every other line stays byte for byte."""

import shlex
import sys

from session_sync.codes import Code
from session_sync.errors import Problem
from session_sync.schedule.job import Job, Scheduler, call, must
from session_sync.system.processes import find_program

_LONGEST_COMMAND = 990
_DAEMONS = {"cron", "crond", "cronie", "fcron"}


class Cron(Scheduler):
    @staticmethod
    def is_available() -> bool:
        return bool(find_program("crontab"))

    def files(self, job: Job) -> dict[str, str]:
        words = ["/usr/bin/env", *(f"{name}={value}" for name, value in job.environment.items()), *job.command]
        # Cron turns a bare % into a line break, and crons disagree on what a backslash means.
        command = shlex.join(words).replace("%", "\\%") + self._marker
        if any("\\" in word for word in words) or "=" in job.program[0] or len(command.encode()) > _LONGEST_COMMAND:
            raise Problem(
                Code.NOT_FOR_CRON,
                "Cron cannot run this job: its paths are too long, or have a backslash or an equals sign.",
                "Move them, or use: session-sync schedule install --with systemd",
            )
        hours = job.minutes // 60
        times = "0 0" if hours == 24 else f"0 */{hours}" if hours else f"*/{job.minutes} *"
        return {"crontab": f"{times} * * * {command}\n@reboot sleep 30; {command}\n"}

    def install(self, job: Job) -> None:
        self._rewrite(self.files(job)["crontab"].encode())

    def remove(self) -> None:
        self._rewrite(b"")

    def is_installed(self) -> bool:
        return any(map(self._is_ours, call("crontab", "-l").stdout.split(b"\n")))

    def fault(self) -> str | None:
        import psutil

        names = {process.info["name"] for process in psutil.process_iter(["name"])}
        # macOS starts cron on demand.
        return None if names & _DAEMONS or sys.platform == "darwin" else "no cron daemon is running"

    @property
    def _marker(self) -> str:
        return f" # {self.name}"

    def _is_ours(self, line: bytes) -> bool:
        return line.endswith(self._marker.encode()) and not line.lstrip().startswith(b"#")

    def _rewrite(self, ours: bytes) -> None:
        listing = call("crontab", "-l")
        # After any other failure, writing would wipe out a crontab that we could not read.
        if b"no crontab" not in listing.stderr:
            must(listing)
        lines = listing.stdout.removesuffix(b"\n").split(b"\n") if listing.stdout else []
        must(call("crontab", "-", stdin=b"".join(line + b"\n" for line in lines if not self._is_ours(line)) + ours))
