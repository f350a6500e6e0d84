"""Git over the system's ssh, which never gets to prompt."""

import os
import re
import shlex
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dulwich.client import GitClient, SSHGitClient, SSHVendor

from session_sync import cache
from session_sync.errors import Code, Problem
from session_sync.git import faults
from session_sync.git.address import Address
from session_sync.git.branch import Access
from session_sync.git.internals import SshLine
from session_sync.git.network.transport import Transport
from session_sync.git.project import web_host_of
from session_sync.system.processes import through_the_shell

_OPTIONS = ["-x", "-oBatchMode=yes", "-oConnectTimeout=15"]
_UNREACHABLE = re.compile(
    r"Could not resolve|Connection (refused|timed out|reset|closed)|Operation timed out|No route to host"
    r"|unreachable|Broken pipe|kex_exchange_identification|closed by remote host"
)
_NO_REPOSITORY = re.compile(r"(?i)not appear to be a git repo|(repository|project).*(not (be )?found|not exist)")
_READ_ONLY = re.compile(r"(?i)permission.* denied|read.only|not allowed|write access")
_KEY_CHANGED = re.compile(r"HAS CHANGED|has changed|REVOKED")
_PROBE_SECONDS = 3
_PRIVATE_FOR_SECONDS = 3600


class SshTransport(Transport, SSHVendor):
    _connection: SshLine | None = None
    _takes_new_hosts = False

    def is_public(self, cache_folder: Path) -> bool:
        """A forge serves the same path over HTTPS. Asking takes a connection, so a no holds for a while."""
        address, record = self.address, cache_folder / "private-until"
        if address.user != "git" or (cache.recall(record, float) or 0) > time.time():
            return False
        from session_sync.git.network.http import HttpTransport

        host, path = web_host_of(address.host), f"/{address.path.lstrip('/')}"
        web = Address("http", f"https://{host}{quote(path)}", path, host)
        # Many servers have no HTTPS at all, so no answer leaves the last one standing.
        is_public = cache.recall(record, float) == 0
        with suppress(Problem):
            is_public = HttpTransport(web, Access(_PROBE_SECONDS)).is_public(cache_folder)
        cache.remember(record, 0.0 if is_public else time.time() + _PRIVATE_FOR_SECONDS)
        return is_public

    def run_command(self, host: str, command: bytes, *_: Any, **options: Any) -> Any:
        arguments = self._ssh()
        if options.get("protocol_version"):
            arguments.append(f"-oSetEnv=GIT_PROTOCOL=version={options['protocol_version']}")
        try:
            self._connection = SshLine([*arguments, "--", self._login, os.fsdecode(command)])
        except FileNotFoundError:
            raise Problem(Code.SSH_MISSING, "There is no ssh on the PATH.", "Install OpenSSH's client.") from None
        return self._connection

    def _ssh(self) -> list[str]:
        program = os.environ.get("GIT_SSH_COMMAND", "").strip()
        # Git runs this variable through a shell, so users write ~ and $HOME in it.
        return [
            *(through_the_shell(program) if program else ["ssh"]),
            *_OPTIONS,
            *(["-oStrictHostKeyChecking=accept-new"] if self._takes_new_hosts else []),
            *(["-p", str(self.address.port)] if self.address.port else []),
        ]

    def _would_ask_about_new_hosts(self) -> bool:
        """That is ssh's default. An option of ours would outrank whatever else the user has configured."""
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [*self._ssh(), "-G", "--", self._login]
            shown = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS)
            return b"stricthostkeychecking ask" in shown.stdout.splitlines()
        return False

    @property
    def _login(self) -> str:
        return f"{self.address.user}@{self.address.host}" if self.address.user else self.address.host

    def _client(self) -> GitClient:
        return SSHGitClient(self.address.host, vendor=self)

    def _explain(self, error: Exception) -> Problem:
        said = self._connection.complaints() if self._connection else ""
        lines = [line for line in said.splitlines() if line.strip() and not line.startswith("Warning: Perm")]
        place, cause = self.address.place, self.quote(" ".join(lines[-3:]) or str(error))
        if "Host key verification failed" in said and not _KEY_CHANGED.search(said):
            if self._would_ask_about_new_hosts():
                self._takes_new_hosts = True
                return faults.offline(place, "its host key is new")  # Which gets it tried again.
            return Problem(
                Code.HOST_KEY_UNKNOWN,
                f"This machine does not know the host key of {place}, and your ssh configuration accepts no new one.",
                "Add the key to your known_hosts file.",
            )
        if "Host key verification failed" in said:
            return Problem(
                Code.HOST_KEY_CHANGED,
                f"{place} did not show the host key that this machine knows it by.",
                f"If the server really changed its key, run: ssh-keygen -R {shlex.quote(place)}",
            )
        if refusal := re.search(r"Permission denied \([\w,-]*\)|Too many authentication failures", said):
            remedy = f"Load your key with ssh-add, and check that this works: ssh -T {shlex.quote(self._login)}"
            return faults.sign_in_failed(place, refusal[0], remedy)
        if _NO_REPOSITORY.search(said):
            return faults.missing(self.address.text)
        if _UNREACHABLE.search(said) or not lines:
            return faults.offline(place, cause)
        return (faults.rejected if _READ_ONLY.search(said) else faults.garbled)(place, cause)

    def _unblock(self) -> None:
        if connection := self._connection:
            connection.abort()

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.discard()
            self._connection = None
