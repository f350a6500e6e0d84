"""A launch agent, on macOS."""

import os
import plistlib
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from session_sync.local.launch import AGENT, Launch
from session_sync.schedule.job import Job, Scheduler, call, launch_in, must
from session_sync.system.files import write_file

# launchd gives a running job 20 seconds to end.
_TRIES, _PAUSE_SECONDS = 50, 0.5
_PROTECTED = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage")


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
        environment = dict(job.environment.items() - _agent_of_launchd(job.environment).items())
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
        self._unload()
        write_file(self._path, self.files(job)[str(self._path)].encode(), mode=0o644)
        # Even once the old job is no longer listed, launchd can refuse the new one for a moment.
        for _ in range(_TRIES):
            finished = call("launchctl", "bootstrap", self._domain, str(self._path))
            if finished.returncode == 0:
                return
            time.sleep(_PAUSE_SECONDS)
        must(finished)

    def remove(self) -> None:
        self._unload()
        self._path.unlink(missing_ok=True)

    def is_installed(self) -> bool:
        return self._path.exists()

    def installed_launch(self) -> Launch | None:
        agent = plistlib.loads(self._path.read_bytes())
        environment = _agent_of_launchd(os.environ) | agent.get("EnvironmentVariables", {})
        return launch_in(agent.get("ProgramArguments", []), environment)

    def fault(self) -> str | None:
        return None if self._is_loaded() else f"{self._label} is not loaded"

    def closed_folders(self, paths: Iterable[str]) -> list[str]:
        protected = [Path.home() / name for name in _PROTECTED] + [Path("/Volumes")]
        real = [Path(path).resolve() for path in paths]
        return [str(folder) for folder in protected if any(path.is_relative_to(folder.resolve()) for path in real)]

    def _unload(self) -> None:
        """`bootout` returns before the job is gone."""
        call("launchctl", "bootout", f"{self._domain}/{self._label}")
        for _ in range(_TRIES):
            if not self._is_loaded():
                return
            time.sleep(_PAUSE_SECONDS)

    def _is_loaded(self) -> bool:
        return call("launchctl", "print", f"{self._domain}/{self._label}").returncode == 0

    @property
    def _label(self) -> str:
        return f"local.{self.name}"

    @property
    def _domain(self) -> str:
        return f"gui/{Path.home().stat().st_uid}"

    @property
    def _path(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"


def _agent_of_launchd(environment: Mapping[str, str]) -> dict[str, str]:
    socket = environment.get(AGENT, "")
    return {AGENT: socket} if "com.apple.launchd" in socket else {}
