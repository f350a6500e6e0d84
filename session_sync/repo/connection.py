"""All that it takes to reach the sync branch."""

from msgspec import Struct

from session_sync import words
from session_sync.git.address import parse_address
from session_sync.git.branch import Access, Branch
from session_sync.git.remote import open_branch
from session_sync.local.environment import TOKEN_VARIABLE, token_source
from session_sync.local.folders import Folders
from session_sync.local.tokens import saved_token
from session_sync.progress import Progress


class Connection(Struct, frozen=True):
    remote: str
    branch: str
    timeout: float
    token_command: str

    def open(self, folders: Folders, progress: Progress, token: str | None = None) -> Branch:
        """With `token`, that one is used in place of any that is set or saved."""
        from_settings = token_source(TOKEN_VARIABLE, self.token_command, self.timeout)

        def find_token() -> str | None:
            return token or from_settings() or saved_token(folders, self.remote)

        token_help = (
            f"Make a token that may read and write the repository, then run: {words.run('login', self.remote)}    "
            f"(A script can set {TOKEN_VARIABLE}, or the token_command setting.)"
        )
        access = Access(self.timeout, find_token, token_help, progress, is_in_the_way=folders.is_another_run_waiting)
        return open_branch(parse_address(self.remote), self.branch, folders.cache, access)
