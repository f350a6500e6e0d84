"""Git over the system's ssh, which never gets to prompt."""

import os
import re
import time
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from dulwich.client import GitClient, SSHGitClient, SSHVendor

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.git.branch import RemoteOptions
from session_sync.git.configuration import GitSettings
from session_sync.git.internals import SshProcess, is_hang_up, receiving_command
from session_sync.git.network.ssh_errors import is_unknown_host_key, ssh_problem
from session_sync.git.network.ssh_sharing import ASKING_SECONDS, SharedLogin, SshSettings
from session_sync.git.network.transport import Transport
from session_sync.git.project import web_host_of
from session_sync.system import cache
from session_sync.system.native import disk, shell

# At that level ssh prints no login banner, which would pass for the cause of a failure.
_OPTIONS = ["-x", "-oBatchMode=yes", "-oConnectTimeout=15", "-oLogLevel=ERROR", "-oSendEnv=GIT_PROTOCOL"]
_OTHER_VARIANTS = {"plink": ["-batch"], "tortoiseplink": ["-batch"], "putty": [], "simple": []}
_PRIVATE_FOR_SECONDS = 3600
_LEAST_PATIENCE_SECONDS = 1.5


class SshTransport(Transport, SSHVendor):
    _connection: SshProcess | None = None
    _early: SshProcess | None = None
    """A push that was begun before it was needed."""
    _takes_new_hosts = False

    def is_public(self) -> bool:
        """A forge serves the same path over HTTPS. Asking takes a connection, so a no holds for a while."""
        address, record = self.address, self._folder / "private-until"
        if address.user != "git" or (cache.load(record, float) or 0) > time.time():
            return False
        from session_sync.git.network.http import HttpTransport

        host, path = web_host_of(address.host), quote(f"/{address.path.lstrip('/')}")
        web = Address("http", f"https://{host}{path}", path, host, origin=f"https://{host}")
        # Many servers have no HTTPS at all, so no answer leaves the last one standing.
        is_public = cache.load(record, float) == 0
        with suppress(UserError):
            is_public = HttpTransport(
                web, RemoteOptions(ASKING_SECONDS), self._settings, self._folder / "web"
            ).is_public()
        cache.save(record, 0.0 if is_public else time.time() + _PRIVATE_FOR_SECONDS)
        return is_public

    def expect_push(self) -> None:
        """Only where it takes no login, since it may not be needed."""
        if not self._early and self._shared and self._shared.socket.exists():
            self._early = self._start(receiving_command(self.address.path), None)

    def close(self) -> None:
        if self._early:
            self._early.shut()
            self._early.discard()
            self._early = None

    def run_command(self, host: str, command: bytes, *_: Any, protocol_version: int | None = None, **__: Any) -> Any:
        shared, record = self._shared, self._folder / "login-seconds"
        if shared and shared.socket.exists():
            if self._early and command == receiving_command(self.address.path):
                self._connection, self._early = self._early, None
            else:
                self._connection = self._start(command, protocol_version)
            # A suspend kills a connection without a word. Waiting longer than a new login takes gains nothing.
            if self._connection.speaks_within(max(cache.load(record, float) or 0, _LEAST_PATIENCE_SECONDS)):
                return self._connection
            self.still_alive()
            self._hang_up()
            self.close()
            shared.abandon(self._ssh, self._login)
        started = time.monotonic()
        self._connection = self._start(command, protocol_version)
        if shared and self._connection.speaks_within(self.access.timeout):
            cache.save(record, time.monotonic() - started)
        return self._connection

    def _start(self, command: bytes, protocol_version: int | None) -> SshProcess:
        options = list(self._shared.options) if self._shared else []
        if self._takes_new_hosts:
            options.append("-oStrictHostKeyChecking=accept-new")
        if self._is_openssh:
            options.append("--")
        variables = {"SSH_ASKPASS_REQUIRE": "never", "GIT_PROTOCOL": f"version={protocol_version or 0}"}
        try:
            return SshProcess([*self._ssh, *options, self._login, os.fsdecode(command)], **variables)
        except FileNotFoundError:
            raise UserError(Code.SSH_MISSING, f"{self._ssh[0]} was not found.", "Install OpenSSH's client.") from None

    @cached_property
    def _command(self) -> str | None:
        return self._settings.value("core", "sshCommand", variable="GIT_SSH_COMMAND")

    @cached_property
    def _variant(self) -> str:
        return _variant_of(self._command or os.environ.get("GIT_SSH", ""), self._settings)

    @property
    def _is_openssh(self) -> bool:
        return self._variant not in _OTHER_VARIANTS

    @cached_property
    def _ssh(self) -> list[str]:
        # Git runs the command through a shell, so users write ~ and $HOME in it.
        words = shell.as_git_runs_it(self._command) if self._command else [os.environ.get("GIT_SSH") or "ssh"]
        words += _OTHER_VARIANTS.get(self._variant, _OPTIONS)
        if self.address.port and self._variant == "simple":
            message = "Git's ssh.variant is simple, and such an ssh takes no port."
            raise UserError(Code.BAD_NETWORK_SETTING, message, "Leave the port out of the address, or unset that.")
        if self.address.port:
            words += ["-p" if self._is_openssh else "-P", str(self.address.port)]
        return words

    @cached_property
    def _configured(self) -> SshSettings:
        """An option of ours would outrank whatever the user has configured, so we look first."""
        return SshSettings.of(self._ssh, self._login) if self._is_openssh else SshSettings()

    @cached_property
    def _shared(self) -> SharedLogin | None:
        return SharedLogin.of(self._ssh, self._configured, folder) if (folder := disk.folder_for_sockets()) else None

    @property
    def _login(self) -> str:
        return f"{self.address.user}@{self.address.host}" if self.address.user else self.address.host

    def _client(self) -> GitClient:
        return SSHGitClient(self.address.host, vendor=self)

    def _explain(self, error: Exception) -> UserError:
        said, configured = self._connection.complaints() if self._connection else "", self._configured.values
        if is_unknown_host_key(said) and configured.get("stricthostkeychecking") == "ask":
            self._takes_new_hosts = True
            return remote_errors.OfflineError(self.address.place, "its host key is new")  # Which gets it tried again.
        if configured.keys() & {"proxyjump", "proxycommand"}:
            self._shared = None  # With sharing, ssh silences a jump host. The next try shows what it says.
        # Some forges give their reason in git's own protocol.
        said = said if said.strip() or is_hang_up(error) else str(error)
        cause = self.quote(" ".join(list(filter(str.strip, said.splitlines()))[-3:]) or "the connection broke")
        return ssh_problem(self.address, said, cause, configured.get("proxyjump", ""))

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.discard()


def _variant_of(command: str, settings: GitSettings) -> str:
    """Return which kind of ssh the command is, by git's own rules. One that git would have to try out is OpenSSH's."""
    variant = settings.value("ssh", "variant", variable="GIT_SSH_VARIANT") or "auto"
    if variant != "auto":
        return variant
    putty = re.match(r"""(?i)(?:.*?[/\\"'])?((?:tortoise)?plink)(?:\.exe)?(?:["' ]|$)""", command)
    return putty[1].lower() if putty else "ssh"
