"""This module sets up OpenSSH's connection sharing (ControlMaster), which saves a run most of its round trips."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from session_sync.system import cache
from session_sync.system.processes import run_captured

QUERY_TIMEOUT_SECONDS = 3
_IDLE_SECONDS = 600
_NEW_LOGIN_EVERY_SECONDS = 3600
_SWITCHED_OFF = re.compile(rb"(?im)^\s*control(master[\s=]+no|path[\s=]+none)\b")


class SshSettings(Struct, frozen=True):
    """These are the settings that ssh reports it would use for a server."""

    values: dict[str, str] = {}
    """Maps each option's lower-case name to its value. The values of a repeated option are joined by spaces."""
    files: list[str] = []
    """The paths of the configuration files that ssh read."""

    @classmethod
    def of(cls, ssh: list[str], destination: str) -> "SshSettings":
        """Ask the program `ssh` for its settings for `destination`. They are empty if it does not answer."""
        # -G makes ssh print its settings without connecting, and -v makes it name the files that it read.
        if not (finished := _try_running([*ssh, "-vG", "--", destination])):
            return cls()
        lines = (line.partition(" ") for line in os.fsdecode(finished.stdout).splitlines())
        values: dict[str, str] = {}
        for name, _, value in lines:
            # A setting such as IdentityFile can appear on several lines, so its values are joined.
            values[name] = f"{values[name]} {value}" if name in values else value
        return cls(values, re.findall(r"Reading configuration data ([^\r\n]+)", os.fsdecode(finished.stderr)))

    @property
    def leaves_sharing_to_us(self) -> bool:
        """Tell whether ssh supports connection sharing (ControlMaster), and the user has not configured it either way.

        ssh reports the same value for a user's explicit "ControlMaster no" as for its default. To respect an explicit
        "no", we therefore search the configuration files themselves.
        """
        with suppress(OSError):
            is_off = any(_SWITCHED_OFF.search(Path(file).read_bytes()) for file in self.files)
            return "controlmaster" in self.values and "controlpath" not in self.values and not is_off
        return False


class SharedConnection(Struct, frozen=True):
    """A shared connection is an ssh login that stays open, so that later ssh commands need not log in again.

    OpenSSH calls this ControlMaster. `socket` is the file through which commands reach the connection, and `options`
    are the ssh options that use the connection or start it.
    """

    socket: Path
    options: list[str]

    @classmethod
    def of(cls, ssh: list[str], settings: SshSettings, folder: Path) -> "SharedConnection | None":
        """Return the shared connection for these settings, with its socket in `folder`. It may not be open yet.

        Return None if the user's own ssh settings decide about sharing.
        """
        if not settings.leaves_sharing_to_us:
            return None
        # The socket's name is a hash of everything that affects the login, so that a changed key, agent or setting
        # never reuses an old login. The hash also covers the current hour. Otherwise the timer's regular syncs would
        # keep one login open for ever, even after its key was revoked.
        credential_sources = [os.environ.get(name) for name in ("HOME", "SSH_AUTH_SOCK")]
        socket = folder / cache.fingerprint(
            ssh, settings.values, credential_sources, time.time() // _NEW_LOGIN_EVERY_SECONDS
        )
        options = ["-oControlMaster=auto", f"-oControlPath={socket}", f"-oControlPersist={_IDLE_SECONDS}"]
        # Unless the user has set up keep-alive messages, turn them on so that ssh notices a dead connection.
        if settings.values.get("serveraliveinterval") == "0":
            options.append("-oServerAliveInterval=60")
        return cls(socket, options)

    def abandon(self, ssh: list[str], destination: str) -> None:
        """Stop the shared connection from accepting new commands, and remove its socket.

        Running commands may finish.
        """
        _try_running([*ssh, *self.options, "-Ostop", "--", destination])
        self.socket.unlink(missing_ok=True)


def _try_running(command: list[str]) -> subprocess.CompletedProcess[bytes] | None:
    """Run a short command and return its result, or None if it cannot start or does not finish in time."""
    with suppress(OSError):
        return run_captured(command, QUERY_TIMEOUT_SECONDS)
    return None
