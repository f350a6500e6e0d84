"""All that it takes to reach the sync branch."""

from msgspec import Struct

from session_sync.git.address import parse_address
from session_sync.git.branch import Access, Branch
from session_sync.git.remote import open_branch
from session_sync.local.environment import token_source
from session_sync.local.folders import Folders
from session_sync.progress import Progress

_TOKEN_HELP = (
    "Put a token that may read and write the repository in SESSION_SYNC_TOKEN, "
    "or name a command that prints it: session-sync config set token_command COMMAND"
)


class Connection(Struct, frozen=True):
    remote: str
    branch: str
    timeout: float
    token_command: str

    def open(self, folders: Folders, progress: Progress) -> Branch:
        token = token_source("SESSION_SYNC_TOKEN", self.token_command, self.timeout)
        access = Access(self.timeout, token, _TOKEN_HELP, progress)
        return open_branch(parse_address(self.remote), self.branch, folders.cache, access)
