"""OpenSSH's connection sharing, which saves a run most of its round trips."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from session_sync.system import cache
from session_sync.system.processes import run_captured

ASKING_SECONDS = 3
_IDLE_SECONDS = 600
_NEW_LOGIN_EVERY_SECONDS = 3600
_SWITCHED_OFF = re.compile(rb"(?im)^\s*control(master[\s=]+no|path[\s=]+none)\b")


class SshSettings(Struct, frozen=True):
    """What ssh itself says that it would use for a host."""

    values: dict[str, str] = {}
    files: list[str] = []

    @classmethod
    def of(cls, ssh: list[str], login: str) -> "SshSettings":
        if not (shown := _ask([*ssh, "-vG", "--", login])):
            return cls()
        lines = (line.partition(" ") for line in os.fsdecode(shown.stdout).splitlines())
        values: dict[str, str] = {}
        for name, _, value in lines:
            values[name] = f"{values[name]} {value}" if name in values else value
        return cls(values, re.findall(r"Reading configuration data ([^\r\n]+)", os.fsdecode(shown.stderr)))

    @property
    def leave_sharing_to_us(self) -> bool:
        """ssh shows a "no" that the user has written just as it shows its default."""
        with suppress(OSError):
            is_off = any(_SWITCHED_OFF.search(Path(file).read_bytes()) for file in self.files)
            return "controlmaster" in self.values and "controlpath" not in self.values and not is_off
        return False


class SharedLogin(Struct, frozen=True):
    socket: Path
    options: list[str]

    @classmethod
    def of(cls, ssh: list[str], settings: SshSettings, folder: Path) -> "SharedLogin | None":
        if not settings.leave_sharing_to_us:
            return None
        # Another key, agent or setting gets a login of its own, and a timer cannot keep one alive for ever.
        who = [os.environ.get(name) for name in ("HOME", "SSH_AUTH_SOCK")]
        socket = folder / cache.fingerprint(ssh, settings.values, who, time.time() // _NEW_LOGIN_EVERY_SECONDS)
        options = ["-oControlMaster=auto", f"-oControlPath={socket}", f"-oControlPersist={_IDLE_SECONDS}"]
        is_watched = settings.values.get("serveraliveinterval") != "0"
        return cls(socket, options if is_watched else [*options, "-oServerAliveInterval=60"])

    def abandon(self, ssh: list[str], login: str) -> None:
        """Whoever is using it may finish."""
        _ask([*ssh, *self.options, "-Ostop", "--", login])
        self.socket.unlink(missing_ok=True)


def _ask(command: list[str]) -> subprocess.CompletedProcess[bytes] | None:
    with suppress(OSError):
        return run_captured(command, ASKING_SECONDS)
    return None
