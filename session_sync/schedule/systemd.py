"""This module installs the timer as a systemd user timer with a one-shot service."""

import os
import re
import shlex
from pathlib import Path

from session_sync.i18n.messages import Text, tr
from session_sync.local.launch import Launch
from session_sync.schedule.job import Job, parse_launch
from session_sync.schedule.scheduler import Scheduler, check_succeeded, run_tool
from session_sync.system.files import write_file

_SERVICE = """\
[Unit]
Description=Sync DeepSeek Harness sessions

[Service]
Type=oneshot
{environment}
ExecStart={command}
# 3: a session needs the user. 4: another run is at work.
SuccessExitStatus=3 4
Nice=10
# A viewer's turn goes on after the sync that started it.
KillMode=process
"""
_TIMER = """\
[Unit]
Description=Sync DeepSeek Harness sessions regularly

[Timer]
# A calendar timer fires on waking if its time passed during sleep.
OnCalendar={calendar}
OnStartupSec=30
Persistent=true
AccuracySec=5
RandomizedDelaySec=15

[Install]
WantedBy=timers.target
"""


class Systemd(Scheduler):
    """This scheduler runs the job from two systemd user units: a timer, and the service that the timer starts."""

    @staticmethod
    def is_available() -> bool:
        """Return whether this user has a running systemd instance, by trying a harmless command on it."""
        return run_tool("systemctl", "--user", "show-environment").returncode == 0

    def files(self, job: Job) -> dict[str, str]:
        """Map the paths of the service unit and of the timer unit to their texts."""
        environment = "\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in job.environment.items())
        # In a calendar expression, "0/N" means every N hours or minutes, starting at 0.
        hours = job.minutes // 60
        if hours == 24:
            calendar = "daily"
        elif hours:
            calendar = f"0/{hours}:00"
        else:
            calendar = f"*:0/{job.minutes}"
        command = " ".join(map(_quoted, job.command))
        return {
            str(self._unit_path("service")): _SERVICE.format(environment=environment, command=command),
            str(self._unit_path("timer")): _TIMER.format(calendar=calendar),
        }

    def install(self, job: Job) -> None:
        for path, text in self.files(job).items():
            write_file(Path(path), text.encode(), mode=0o644)
        for arguments in (["daemon-reload"], ["enable", f"{self.name}.timer"], ["restart", f"{self.name}.timer"]):
            check_succeeded(run_tool("systemctl", "--user", *arguments))

    def remove(self) -> None:
        run_tool("systemctl", "--user", "disable", "--now", f"{self.name}.timer")
        for kind in ("timer", "service"):
            self._unit_path(kind).unlink(missing_ok=True)
        run_tool("systemctl", "--user", "daemon-reload")

    def is_installed(self) -> bool:
        return self._unit_path("timer").exists()

    def installed_launch(self) -> Launch | None:
        """Read the program and the variables back from the service unit. Return None if it does not run a sync."""
        service = self._unit_path("service").read_text("utf-8", "replace").replace("%%", "%")
        assignments = shlex.split(" ".join(re.findall(r"(?m)^Environment=(.*)", service)))
        command = shlex.split(" ".join(re.findall(r"(?m)^ExecStart=(.*)", service)))
        return parse_launch(command, dict(assignment.split("=", 1) for assignment in assignments))

    def why_not_running(self) -> Text | None:
        is_active = run_tool("systemctl", "--user", "is-active", f"{self.name}.timer").returncode == 0
        return None if is_active else tr("{unit} is not active", unit=f"{self.name}.timer")

    def _unit_path(self, kind: str) -> Path:
        """Return the path of our unit file of this `kind`, which is "timer" or "service"."""
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return Path(config, "systemd", "user", f"{self.name}.{kind}")


def _quoted(word: str) -> str:
    """Return a word as a unit file needs it: escaped and in double quotes if it has special characters."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    needs_quotes = escaped != word or any(character in word for character in " ';")
    return f'"{escaped}"' if needs_quotes else word
