"""Runs the user's git in a checkout, in a way that asks nothing, runs no hook and starts no background work."""

import os
from collections.abc import Iterable
from pathlib import PurePath

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.program import NO_PROMPT_VARIABLES, find_git
from session_sync.i18n.messages import Text, tr
from session_sync.security.credentials import mask_secrets
from session_sync.system.processes import run_captured
from session_sync.text.printable import one_line

_TIMEOUT_SECONDS = 120
_MAX_CAUSE_LENGTH = 300
_SETTINGS = (
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "core.protectHFS=true",
    "core.protectNTFS=true",
    "core.safecrlf=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "log.showSignature=false",
    "submodule.recurse=false",
)
_VARIABLES: dict[str, str | None] = {
    **NO_PROMPT_VARIABLES,
    "GIT_OPTIONAL_LOCKS": "0",
    # A commit that was never pushed may name an LFS file that no server has. Its pointer is then checked out.
    "GIT_LFS_SKIP_DOWNLOAD_ERRORS": "1",
    # These are set if session-sync runs from a git hook, and would point git at another repository.
    **dict.fromkeys(("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")),
}


class GitError(UserError):
    """git is missing or has failed. `cause` is a clause that says how."""

    def __init__(self, root: str, cause: Text) -> None:
        message = tr("The checkout in {folder} cannot be used: {cause}.", folder=root, cause=cause)
        super().__init__(Code.GIT_FAILED, message, tr("Check that git 2.31 or newer works in that folder."))
        self.cause = cause


class Git:
    """This runs git in the checkout at `root`, with `variables` added to its environment."""

    def __init__(self, root: str, variables: dict[str, str] | None = None) -> None:
        self.root = root
        self._variables = variables or {}

    def with_variables(self, **variables: str) -> "Git":
        return Git(self.root, self._variables | variables)

    def run(self, *arguments: str, data: bytes = b"", timeout: float = _TIMEOUT_SECONDS) -> bytes:
        """Run git with `data` as its input, and return what it prints. Raise GitError if it fails."""
        if not (program := find_git()):
            raise GitError(self.root, tr("git is not installed"))
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        command = [program, "-C", self.root, *settings, *arguments]
        finished = run_captured(command, timeout, data, **(_VARIABLES | self._variables))
        if not finished:
            raise GitError(self.root, tr("git took longer than {seconds} seconds", seconds=round(timeout)))
        if finished.returncode:
            said = mask_secrets(one_line(finished.stderr.decode(errors="replace"))).strip()[:_MAX_CAUSE_LENGTH]
            raise GitError(self.root, tr('git said "{words}"', words=said))
        return finished.stdout

    def text(self, *arguments: str, data: bytes = b"") -> str:
        return os.fsdecode(self.run(*arguments, data=data)).strip()

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.run(*arguments)
        except GitError:
            return False
        return True

    def has_commit(self, commit: str) -> bool:
        return self.succeeds("cat-file", "-e", f"{commit}^{{commit}}")

    def contains(self, commit: str, ancestor: str) -> bool:
        """Tell whether `commit` has all of `ancestor`'s history. An empty name stands for a branch without commits."""
        if ancestor in ("", commit):
            return True
        return bool(commit) and self.succeeds("merge-base", "--is-ancestor", ancestor, commit)

    def tree_or_empty(self, commit: str) -> str:
        """Return `commit`, or the name of the empty tree if the branch has no commit yet."""
        return commit or self.text("hash-object", "-t", "tree", "--stdin")


def path_list(paths: Iterable[bytes]) -> bytes:
    """Return paths as the input of a git command that has the options `-z --stdin`."""
    return b"".join(path + b"\0" for path in paths)


def shown(path: bytes) -> str:
    """Return a path of git's as text that can be printed and stored."""
    return path.decode(errors="replace")


def is_inside_checkout(path: bytes) -> bool:
    """Tell whether a path from another machine stays inside the checkout, and out of `.git`."""
    as_local_path = PurePath(shown(path))
    return not as_local_path.anchor and not {"..", ".git"} & {part.lower() for part in as_local_path.parts}
