"""This module installs the timer as a launch agent, on macOS."""

import os
import plistlib
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from session_sync.i18n.messages import Text, tr
from session_sync.local.launch import AGENT, Launch
from session_sync.schedule.job import Job, parse_launch
from session_sync.schedule.scheduler import Scheduler, check_succeeded, run_tool
from session_sync.system.files import write_file

# launchd gives a running job 20 seconds to end.
_MAX_ATTEMPTS = 50
_PAUSE_SECONDS = 0.5
_PROTECTED_FOLDERS = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage")


class Launchd(Scheduler):
    """This scheduler runs the job as a launch agent of macOS, which is described by a property list (plist) file."""

    @staticmethod
    def is_available() -> bool:
        return sys.platform == "darwin"

    def files(self, job: Job) -> dict[str, str]:
        """Map the path of the job's plist to its text."""
        # The plist lists clock times rather than a StartInterval, because launchd makes up for a clock time that passed
        # during sleep by running the job on waking.
        times = [{"Minute": minute} for minute in range(0, 60, job.minutes)]
        if job.minutes > 60:
            times = [{"Hour": hour, "Minute": 0} for hour in range(0, 24, job.minutes // 60)]
        # The socket of launchd's own ssh-agent changes with every login, so a saved path would go stale. It is left
        # out, and launchd gives the job the current socket by itself.
        environment = dict(job.environment.items() - _launchd_ssh_agent_variable(job.environment).items())
        log_file = str(Path.home() / "Library" / "Logs" / f"{self.name}.log")
        plist = {
            "Label": self._label,
            "ProgramArguments": job.command,
            "EnvironmentVariables": environment,
            "StartCalendarInterval": times,
            "RunAtLoad": True,
            "StandardOutPath": log_file,
            "StandardErrorPath": log_file,
            "ProcessType": "Background",
        }
        return {str(self._plist_path): plistlib.dumps(plist).decode()}

    def install(self, job: Job) -> None:
        """Unload any earlier job, write the plist, and load it with `launchctl bootstrap`."""
        self._unload()
        write_file(self._plist_path, self.files(job)[str(self._plist_path)].encode(), mode=0o644)
        # Even once the old job is no longer listed, launchd can refuse the new job for a moment, so we retry.
        for _ in range(_MAX_ATTEMPTS):
            finished = run_tool("launchctl", "bootstrap", self._domain, str(self._plist_path))
            if finished.returncode == 0:
                return
            time.sleep(_PAUSE_SECONDS)
        check_succeeded(finished)

    def remove(self) -> None:
        self._unload()
        self._plist_path.unlink(missing_ok=True)

    def is_installed(self) -> bool:
        return self._plist_path.exists()

    def installed_launch(self) -> Launch | None:
        """Read the program and the variables back from the plist. Return None if it does not run a sync.

        launchd gives the job the socket of its own ssh-agent, so that variable is added although the plist lacks it.
        """
        plist = plistlib.loads(self._plist_path.read_bytes())
        environment = _launchd_ssh_agent_variable(os.environ) | plist.get("EnvironmentVariables", {})
        return parse_launch(plist.get("ProgramArguments", []), environment)

    def why_not_running(self) -> Text | None:
        return None if self._is_loaded() else tr("{job} is not loaded", job=self._label)

    def inaccessible_folders(self, paths: Iterable[str]) -> list[str]:
        """Return the folders that hold some of these paths, and that macOS's privacy rules close to a launch agent."""
        # `/Volumes` holds the external and network disks, which macOS protects too.
        protected = [Path.home() / name for name in _PROTECTED_FOLDERS] + [Path("/Volumes")]
        real_paths = [Path(path).resolve() for path in paths]
        return [
            str(folder) for folder in protected if any(path.is_relative_to(folder.resolve()) for path in real_paths)
        ]

    def _unload(self) -> None:
        """Unload the job and wait until it is gone, because `bootout` returns before that."""
        run_tool("launchctl", "bootout", f"{self._domain}/{self._label}")
        for _ in range(_MAX_ATTEMPTS):
            if not self._is_loaded():
                return
            time.sleep(_PAUSE_SECONDS)

    def _is_loaded(self) -> bool:
        return run_tool("launchctl", "print", f"{self._domain}/{self._label}").returncode == 0

    @property
    def _label(self) -> str:
        """Return the name by which launchd knows the job."""
        return f"local.{self.name}"

    @property
    def _domain(self) -> str:
        """Return launchctl's name for this user's desktop login, in which the job runs."""
        return f"gui/{Path.home().stat().st_uid}"

    @property
    def _plist_path(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"


def _launchd_ssh_agent_variable(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the SSH_AUTH_SOCK entry of `environment` if it names launchd's own ssh-agent, or else an empty dict."""
    socket = environment.get(AGENT, "")
    return {AGENT: socket} if "com.apple.launchd" in socket else {}
