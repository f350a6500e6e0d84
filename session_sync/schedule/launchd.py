"""A launch agent, on macOS."""

import plistlib
import sys
from pathlib import Path

from session_sync.local.launch import AGENT
from session_sync.schedule.job import Job, Scheduler, call, must
from session_sync.system.files import write_file


class Launchd(Scheduler):
    @staticmethod
    def is_available() -> bool:
        return sys.platform == "darwin"

    def files(self, job: Job) -> dict[str, str]:
        # Unlike StartInterval, calendar times that pass during sleep make the job run on waking.
        times = [{"Minute": minute} for minute in range(0, 60, job.minutes)]
        if job.minutes > 60:
            times = [{"Hour": hour, "Minute": 0} for hour in range(0, 24, job.minutes // 60)]
        # launchd's own agent has a new socket after every login, and is handed to the job anyway.
        environment = {
            name: value
            for name, value in job.environment.items()
            if not (name == AGENT and "com.apple.launchd" in value)
        }
        agent = {
            "Label": self._label,
            "ProgramArguments": job.command,
            "EnvironmentVariables": environment,
            "StartCalendarInterval": times,
            "RunAtLoad": True,
            **dict.fromkeys(
                ("StandardOutPath", "StandardErrorPath"), str(Path.home() / "Library" / "Logs" / f"{self.name}.log")
            ),
            "ProcessType": "Background",
        }
        return {str(self._path): plistlib.dumps(agent).decode()}

    def install(self, job: Job) -> None:
        call("launchctl", "bootout", f"{self._domain}/{self._label}")
        write_file(self._path, self.files(job)[str(self._path)].encode(), mode=0o644)
        must(call("launchctl", "bootstrap", self._domain, str(self._path)))

    def remove(self) -> None:
        call("launchctl", "bootout", f"{self._domain}/{self._label}")
        self._path.unlink(missing_ok=True)

    def is_installed(self) -> bool:
        return self._path.exists()

    def fault(self) -> str | None:
        is_loaded = call("launchctl", "print", f"{self._domain}/{self._label}").returncode == 0
        return None if is_loaded else f"{self._label} is not loaded"

    @property
    def _label(self) -> str:
        return f"local.{self.name}"

    @property
    def _domain(self) -> str:
        return f"gui/{Path.home().stat().st_uid}"

    @property
    def _path(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"
