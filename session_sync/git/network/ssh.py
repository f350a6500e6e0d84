"""This module is the transport for git over the system's ssh program, which is never allowed to prompt."""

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
from session_sync.git.internals import SshProcess, is_hang_up, receive_pack_command
from session_sync.git.network.ssh_errors import is_unknown_host_key, ssh_error
from session_sync.git.network.ssh_sharing import QUERY_TIMEOUT_SECONDS, SharedConnection, SshSettings
from session_sync.git.network.transport import Transport
from session_sync.git.project import canonical_server_name
from session_sync.i18n.messages import tr
from session_sync.system import cache
from session_sync.system.native import disk, shell

# At log level ERROR, ssh prints no login banner, which would be mistaken for the cause of a failure.
_OPENSSH_OPTIONS = ["-x", "-oBatchMode=yes", "-oConnectTimeout=15", "-oLogLevel=ERROR", "-oSendEnv=GIT_PROTOCOL"]
_NON_OPENSSH_OPTIONS = {"plink": ["-batch"], "tortoiseplink": ["-batch"], "putty": [], "simple": []}
_PRIVATE_FOR_SECONDS = 3600
_MIN_SHARED_WAIT_SECONDS = 1.5


class SshTransport(Transport, SSHVendor):
    """This transport talks to a git server by running the system's ssh program.

    dulwich is given this object as its "ssh vendor", and so calls `run_command` to start ssh. Where possible, ssh uses
    a *shared connection* (OpenSSH's ControlMaster), which stays open between syncs and saves a login each time.
    """

    _connection: SshProcess | None = None
    _prestarted_push: SshProcess | None = None
    """The ssh process for a push that `expect_push` started before it was needed."""
    _accepts_new_host_key = False

    def is_public(self) -> bool:
        """Tell whether anybody can read the repository, by trying the same path over HTTPS without a login.

        Only addresses of the form git@host are tried, because sites such as GitHub use that form. The request is slow,
        so the answer "private" is trusted for an hour. The cache file holds the end of that hour, or 0 for "public".
        """
        address = self.address
        private_until_file = self._cache_folder / "private-until"
        if address.user != "git" or (cache.load(private_until_file, float) or 0) > time.time():
            return False
        from session_sync.git.network.http import HttpTransport

        host = canonical_server_name(address.host)
        path = quote(f"/{address.path.lstrip('/')}")
        web_address = Address("http", f"https://{host}{path}", path, host, origin=f"https://{host}")
        # The request may fail, because many SSH servers have no HTTPS. In that case the previous answer stands, or
        # "private" if there is no previous answer.
        is_public = cache.load(private_until_file, float) == 0
        with suppress(UserError):
            options = RemoteOptions(timeout=QUERY_TIMEOUT_SECONDS)
            is_public = HttpTransport(web_address, options, self._settings, self._cache_folder / "web").is_public()
        cache.save(private_until_file, 0.0 if is_public else time.time() + _PRIVATE_FOR_SECONDS)
        return is_public

    def expect_push(self) -> None:
        """Start the ssh process for a push now, but only over a shared connection that is already open.

        The push may turn out to be unnecessary, so it is not worth a new login.
        """
        if not self._prestarted_push and self._shared_connection and self._shared_connection.socket.exists():
            self._prestarted_push = self._start_ssh(receive_pack_command(self.address.path), None)

    def close(self) -> None:
        """End the ssh process that `expect_push` started, if no push has used it. A shared connection stays open."""
        if self._prestarted_push:
            self._prestarted_push.shut()
            self._prestarted_push.discard()
            self._prestarted_push = None

    def run_command(self, host: str, command: bytes, *_: Any, protocol_version: int | None = None, **__: Any) -> Any:
        """Start `command` on the server for dulwich, and return the ssh process.

        An open shared connection is tried first. If that connection stays silent, it is abandoned and ssh logs in anew.
        The duration of each new login is saved, and sets how long a later call waits for a shared connection.
        """
        shared = self._shared_connection
        login_seconds_file = self._cache_folder / "login-seconds"
        if shared and shared.socket.exists():
            # To save time, the ssh process for an expected push may have been started in advance.
            if self._prestarted_push and command == receive_pack_command(self.address.path):
                self._connection, self._prestarted_push = self._prestarted_push, None
            else:
                self._connection = self._start_ssh(command, protocol_version)
            # A shared connection dies unnoticed when the computer sleeps, and then never answers. So wait only as long
            # as a new login would take.
            wait_seconds = max(cache.load(login_seconds_file, float) or 0, _MIN_SHARED_WAIT_SECONDS)
            if self._connection.has_output_within(wait_seconds):
                return self._connection
            self.note_activity()  # This restarts the timeout for the new login.
            self._hang_up()
            self.close()
            shared.abandon(self._ssh_arguments, self._destination)
        started = time.monotonic()
        self._connection = self._start_ssh(command, protocol_version)
        if shared and self._connection.has_output_within(self.options.timeout):
            cache.save(login_seconds_file, time.monotonic() - started)
        return self._connection

    def _start_ssh(self, command: bytes, protocol_version: int | None) -> SshProcess:
        """Start an ssh process that runs `command` on the server. Raise `UserError` if ssh is not installed."""
        options = list(self._shared_connection.options) if self._shared_connection else []
        # This is set after an attempt has failed because the server's host key was new.
        if self._accepts_new_host_key:
            options.append("-oStrictHostKeyChecking=accept-new")
        if self._is_openssh:
            # "--" ends the options, so that ssh always reads the next argument as the destination.
            options.append("--")
        # Forbid ssh's password dialog, and tell the server which version of git's protocol we speak.
        variables = {"SSH_ASKPASS_REQUIRE": "never", "GIT_PROTOCOL": f"version={protocol_version or 0}"}
        try:
            return SshProcess([*self._ssh_arguments, *options, self._destination, os.fsdecode(command)], **variables)
        except FileNotFoundError:
            message = tr("{program} was not found.", program=self._ssh_arguments[0])
            raise UserError(Code.SSH_MISSING, message, tr("Install OpenSSH's client.")) from None

    @cached_property
    def _configured_command(self) -> str | None:
        return self._settings.value("core", "sshCommand", variable="GIT_SSH_COMMAND")

    @cached_property
    def _variant(self) -> str:
        """Return which kind of ssh program is configured, such as "ssh" or "plink". Each kind takes other options."""
        return _ssh_variant(self._configured_command or os.environ.get("GIT_SSH", ""), self._settings)

    @property
    def _is_openssh(self) -> bool:
        return self._variant not in _NON_OPENSSH_OPTIONS

    @cached_property
    def _ssh_arguments(self) -> list[str]:
        """Return the ssh program with the options that every call needs, including the port."""
        # Git runs the command through a shell, so users write ~ and $HOME in it.
        arguments = (
            shell.as_git_runs_it(self._configured_command)
            if self._configured_command
            else [os.environ.get("GIT_SSH") or "ssh"]
        )
        arguments += _NON_OPENSSH_OPTIONS.get(self._variant, _OPENSSH_OPTIONS)
        # `_variant` is the kind of ssh program. "simple" takes no options, and PuTTY's programs take the port as -P.
        if self.address.port and self._variant == "simple":
            message = tr("Git's setting ssh.variant is simple, and such an ssh takes no port.")
            remedy = tr("Leave the port out of the address, or unset ssh.variant.")
            raise UserError(Code.BAD_NETWORK_SETTING, message, remedy)
        if self.address.port:
            arguments += ["-p" if self._is_openssh else "-P", str(self.address.port)]
        return arguments

    @cached_property
    def _ssh_settings(self) -> SshSettings:
        """Return the user's own ssh settings for this server, which are empty unless the program is OpenSSH.

        Options on the command line override the user's settings, so we look at those settings before adding options.
        """
        return SshSettings.of(self._ssh_arguments, self._destination) if self._is_openssh else SshSettings()

    @cached_property
    def _shared_connection(self) -> SharedConnection | None:
        """Return the shared connection to use for this server, or None if we cannot or should not share one."""
        socket_folder = disk.folder_for_sockets()
        if not socket_folder:
            return None
        return SharedConnection.of(self._ssh_arguments, self._ssh_settings, socket_folder)

    @property
    def _destination(self) -> str:
        return f"{self.address.user}@{self.address.host}" if self.address.user else self.address.host

    def _make_client(self) -> GitClient:
        return SSHGitClient(self.address.host, vendor=self)

    def _to_user_error(self, error: Exception) -> UserError:
        """Return the error that explains a failed exchange, judging by what ssh printed.

        For a new host key or a jump host, this also changes how the next attempt starts ssh.
        """
        output = self._connection.error_output() if self._connection else ""
        configured = self._ssh_settings.values
        # By default, ssh asks the user about a new host key, but we forbid prompts. So accept the key next time.
        if is_unknown_host_key(output) and configured.get("stricthostkeychecking") == "ask":
            self._accepts_new_host_key = True
            # The caller retries after an `OfflineError`.
            return remote_errors.OfflineError(self.address.display_name, tr("its host key is new"))
        # These two ssh settings make ssh reach the server through a jump host or another program.
        if configured.keys() & {"proxyjump", "proxycommand"}:
            # ssh hides the messages of a jump host when it shares a connection, so the real cause may be missing from
            # the output. Turn sharing off, so that the next attempt shows those messages.
            self._shared_connection = None
        if not output.strip() and not is_hang_up(error):
            output = str(error)  # Some servers send their reason in git's protocol, which dulwich puts here.
        last_lines = [line for line in output.splitlines() if line.strip()][-3:]
        cause = self.quote(" ".join(last_lines)) if last_lines else tr("the connection broke")
        return ssh_error(self.address, output, cause, jump_host=configured.get("proxyjump", ""))

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.discard()


def _ssh_variant(command: str, settings: GitSettings) -> str:
    """Return which kind of ssh program the command runs, such as "ssh" or "plink".

    As in git, the setting `ssh.variant` decides, or else the program's name. Git test-runs a program whose name it does
    not know, but we assume that such a program is OpenSSH.
    """
    variant = settings.value("ssh", "variant", variable="GIT_SSH_VARIANT") or "auto"
    if variant != "auto":
        return variant
    putty = re.match(r"""(?i)(?:.*?[/\\"'])?((?:tortoise)?plink)(?:\.exe)?(?:["' ]|$)""", command)
    return putty[1].lower() if putty else "ssh"
