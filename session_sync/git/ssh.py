"""Git over the system's ssh, which never gets to prompt."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

from dulwich.client import GitClient, SSHGitClient, SSHVendor, SubprocessWrapper

from session_sync.errors import Problem
from session_sync.git import faults
from session_sync.git.transport import Transport

_OPTIONS = ["-x", "-oBatchMode=yes", "-oStrictHostKeyChecking=accept-new", "-oConnectTimeout=15"]
_UNREACHABLE = re.compile(
    r"Could not resolve|Connection (refused|timed out|reset|closed)|Operation timed out|No route to host"
    r"|unreachable|Broken pipe|kex_exchange_identification|closed by remote host"
)
_NO_REPOSITORY = re.compile(r"(?i)not appear to be a git repo|(repository|project).*(not (be )?found|not exist)")
_READ_ONLY = re.compile(r"(?i)permission.* denied|read.only|not allowed|write access")
_EXIT_WAIT_SECONDS = 2


class SshTransport(Transport, SSHVendor):
    _connection: "_Connection | None" = None

    def run_command(self, host: str, command: bytes, *_: Any, **options: Any) -> SubprocessWrapper:
        program = os.environ.get("GIT_SSH_COMMAND", "").strip()
        # Git runs this variable through a shell, so users write ~ and $HOME in it.
        arguments = ["/bin/sh", "-c", f'{program} "$@"', "ssh"] if program else ["ssh"]
        arguments += _OPTIONS
        if options.get("protocol_version"):
            arguments.append(f"-oSetEnv=GIT_PROTOCOL=version={options['protocol_version']}")
        if self.address.port:
            arguments += ["-p", str(self.address.port)]
        try:
            self._connection = _Connection([*arguments, "--", self._login, os.fsdecode(command)])
        except FileNotFoundError:
            raise Problem("ssh-missing", "There is no ssh on the PATH.", "Install OpenSSH's client.") from None
        return self._connection

    @property
    def _login(self) -> str:
        return f"{self.address.user}@{self.address.host}" if self.address.user else self.address.host

    def _client(self) -> GitClient:
        return SSHGitClient(self.address.host, vendor=self)

    def _explain(self, error: Exception) -> Problem:
        said = self._connection.complaints() if self._connection else ""
        lines = [line for line in said.splitlines() if line.strip() and not line.startswith("Warning: Perm")]
        place, cause = self.address.place, self.quote(" ".join(lines[-3:]) or str(error))
        if "Host key verification failed" in said:
            return Problem(
                "host-key-changed",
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

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.discard()
            self._connection = None


class _Connection(SubprocessWrapper):
    def __init__(self, arguments: list[str]) -> None:
        # A file cannot fill up and block ssh, and still has its last words after a broken pipe.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        pipe = subprocess.PIPE
        super().__init__(
            subprocess.Popen(arguments, bufsize=0, stdin=pipe, stdout=pipe, stderr=self._errors, start_new_session=True)
        )

    def can_read(self) -> bool:
        # Told yes, dulwich reads the server's list of shallow commits as if it were an acknowledgement.
        return False

    def close(self, timeout: int | None = _EXIT_WAIT_SECONDS) -> None:
        for stream in (self.proc.stdin, self.proc.stdout):
            if stream:
                stream.close()
        with suppress(subprocess.TimeoutExpired):
            self.proc.wait(timeout)

    def complaints(self) -> str:
        self.close()
        self._errors.seek(0)
        return self._errors.read(1 << 16).decode(errors="replace")

    def discard(self) -> None:
        self.close(0)
        if self.proc.poll() is None:
            os.killpg(self.proc.pid, signal.SIGKILL)
            self.proc.wait()
        self._errors.close()
