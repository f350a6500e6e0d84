"""Opens the sync branch, with the token and the time limit that the settings give."""

import os

from msgspec import Struct

from session_sync.git.address import parse_address
from session_sync.git.branch import Branch, RemoteOptions
from session_sync.git.remote import open_branch
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.local.environment import TOKEN_VARIABLE, token_source
from session_sync.local.folders import Folders
from session_sync.local.tokens import saved_token
from session_sync.system.progress import Progress
from session_sync.text.printable import line_by_line


class Connection(Struct, frozen=True):
    """A connection holds the settings that are needed to reach the sync branch."""

    remote: str
    branch: str
    timeout: float
    token_command: str

    def open(
        self, folders: Folders, progress: Progress, token: str | None = None, *, gives_way: bool = False
    ) -> Branch:
        """Return the sync branch. If `token` is given, it is used in place of any token that is set or saved.

        With `gives_way`, this run stops waiting for an unresponsive git server when another session-sync run is waiting
        for the run lock. Otherwise a stalled sync would hold up the other run.
        """
        token_from_settings = token_source(TOKEN_VARIABLE, self.token_command, self.timeout)

        def find_token() -> str | None:
            return token or token_from_settings() or saved_token(folders, self.remote)

        def is_run_waiting() -> bool:
            """Return whether to stop waiting for the git server, so that another run can have the run lock."""
            return gives_way and folders.is_another_run_waiting()

        options = RemoteOptions(
            self.timeout, find_token, self._token_help(folders), progress, is_run_waiting=is_run_waiting
        )
        return open_branch(parse_address(self.remote), self.branch, folders.cache, options)

    def token_setting(self) -> Text:
        """Return the name of the setting that takes precedence over a saved token, or "" if none is set."""
        if os.environ.get(TOKEN_VARIABLE):
            return TOKEN_VARIABLE
        if self.token_command:
            return tr("the token_command setting")
        return ""

    def _token_help(self, folders: Folders) -> Text:
        """Return the remedy to show when the git server refuses the login.

        If a setting supplies the token, the remedy names that setting, because a new `login` would have no effect.
        """
        login = own_command("login", self.remote)
        if setting := self.token_setting():
            return tr(
                "The token is taken from {setting}. Correct that, or unset it and run: {command}",
                setting=setting,
                command=login,
            )
        advice = tr("Make a token that may read and write the repository, then run: {command}", command=login)
        alternative = tr("A script can set {variable}, or the token_command setting.", variable=TOKEN_VARIABLE)
        if folders.tokens_file.exists():
            forget = own_command("login", self.remote, "--forget")
            alternative = tr("To use git's own login in place of a saved token: {command}", command=forget)
        return line_by_line([advice, alternative])
