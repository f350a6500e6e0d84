"""All that it takes to reach the sync branch."""

import os

from msgspec import Struct

from session_sync.git.address import parse_address
from session_sync.git.branch import Branch, RemoteOptions
from session_sync.git.remote import open_branch
from session_sync.local.environment import TOKEN_VARIABLE, token_source
from session_sync.local.folders import Folders
from session_sync.local.tokens import saved_token
from session_sync.system.progress import Progress
from session_sync.text import formatting


class Connection(Struct, frozen=True):
    remote: str
    branch: str
    timeout: float
    token_command: str

    def open(
        self, folders: Folders, progress: Progress, token: str | None = None, *, gives_way: bool = False
    ) -> Branch:
        """With `token`, that one is used in place of any that is set or saved.

        With `gives_way`, a silent server is given up early when another run is waiting.
        """
        from_settings = token_source(TOKEN_VARIABLE, self.token_command, self.timeout)

        def find_token() -> str | None:
            return token or from_settings() or saved_token(folders, self.remote)

        def is_in_the_way() -> bool:
            return gives_way and folders.is_another_run_waiting()

        access = RemoteOptions(
            self.timeout, find_token, self._token_help(folders), progress, is_in_the_way=is_in_the_way
        )
        return open_branch(parse_address(self.remote), self.branch, folders.cache, access)

    def token_setting(self) -> str:
        """Name the setting that takes precedence over a saved token, if one is set."""
        return (
            TOKEN_VARIABLE
            if os.environ.get(TOKEN_VARIABLE)
            else "the token_command setting"
            if self.token_command
            else ""
        )

    def _token_help(self, folders: Folders) -> str:
        login = formatting.run("login", self.remote)
        if setting := self.token_setting():
            return f"The token is taken from {setting}. Correct that, or unset it and run: {login}"
        other = f"A script can set {TOKEN_VARIABLE}, or the token_command setting."
        if folders.tokens_file.exists():
            other = f"To use git's own login in place of a saved token: {login} --forget"
        return f"Make a token that may read and write the repository, then run: {login}    ({other})"
