"""A user timer and its one-shot service."""

import os
import re
import shlex
from pathlib import Path

from session_sync.local.launch import Launch
from session_sync.schedule.job import Job, Scheduler, call, launch_in, must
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
    @staticmethod
    def is_available() -> bool:
        return call("systemctl", "--user", "show-environment").returncode == 0

    def files(self, job: Job) -> dict[str, str]:
        environment = "\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in job.environment.items())
        hours = job.minutes // 60
        calendar = "daily" if hours == 24 else f"0/{hours}:00" if hours else f"*:0/{job.minutes}"
        return {
            str(self._unit("service")): _SERVICE.format(
                environment=environment, command=" ".join(map(_quoted, job.command))
            ),
            str(self._unit("timer")): _TIMER.format(calendar=calendar),
        }

    def install(self, job: Job) -> None:
        for path, text in self.files(job).items():
            write_file(Path(path), text.encode(), mode=0o644)
        for arguments in (["daemon-reload"], ["enable", f"{self.name}.timer"], ["restart", f"{self.name}.timer"]):
            must(call("systemctl", "--user", *arguments))

    def remove(self) -> None:
        call("systemctl", "--user", "disable", "--now", f"{self.name}.timer")
        for kind in ("timer", "service"):
            self._unit(kind).unlink(missing_ok=True)
        call("systemctl", "--user", "daemon-reload")

    def is_installed(self) -> bool:
        return self._unit("timer").exists()

    def installed_launch(self) -> Launch | None:
        service = self._unit("service").read_text("utf-8", "replace").replace("%%", "%")
        settings = shlex.split(" ".join(re.findall(r"(?m)^Environment=(.*)", service)))
        command = shlex.split(" ".join(re.findall(r"(?m)^ExecStart=(.*)", service)))
        return launch_in(command, dict(each.split("=", 1) for each in settings))

    def fault(self) -> str | None:
        is_active = call("systemctl", "--user", "is-active", f"{self.name}.timer").returncode == 0
        return None if is_active else f"{self.name}.timer is not active"

    def _unit(self, kind: str) -> Path:
        config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        return Path(config, "systemd", "user", f"{self.name}.{kind}")


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return escaped if escaped == word and not set(word) & set(" ';") else f'"{escaped}"'
