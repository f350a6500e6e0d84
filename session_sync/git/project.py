"""This module finds which project a folder belongs to, and its current branch and commit, without scanning any tree."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from session_sync.git.configuration import GitSettings

_SSH_SERVER_ALIASES = {
    "ssh.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "altssh.bitbucket.org": "bitbucket.org",
}
_REMOTE_URL = re.compile(
    r"(?:[a-z+]+://(?:[^/]*@)?([^/:@]+)(?::\d*)?/|(?:[^/]*@)?([^/:@\\]{2,}):(?!//))([^?#]+).*", re.IGNORECASE
)


class Head(Struct, frozen=True):
    """The branch and the commit that a work tree has checked out. Each is empty if there is none or it is unknown."""

    branch: str = ""
    commit: str = ""


def work_tree_root(folder: Path) -> Path | None:
    """Return the root of the git work tree that holds `folder`, or None if it is in none."""
    return next((candidate for candidate in (folder, *folder.parents) if (candidate / ".git").exists()), None)


def git_dirs(root: Path) -> tuple[Path, Path]:
    """Return (the work tree's own git directory, the git directory that it shares with other work trees).

    The two directories differ only for a work tree made by `git worktree add`. In such a work tree, and in a submodule,
    `.git` is a file that holds the path of the git directory.
    """
    git_dir = root / ".git"
    if git_dir.is_file():
        git_dir = root / git_dir.read_text("utf-8", "replace").removeprefix("gitdir:").strip()
    pointer_file = git_dir / "commondir"
    if not pointer_file.exists():
        return git_dir, git_dir
    return git_dir, git_dir / pointer_file.read_text("utf-8", "replace").strip()


def canonical_server_name(host: str) -> str:
    """Return a git server's main name in lower case, such as github.com for its SSH alias ssh.github.com."""
    return _SSH_SERVER_ALIASES.get(host.lower(), host.lower())


def origins_of(folders: Iterable[str]) -> dict[str, str]:
    """Map each folder that lies in a git checkout to its *origin*, which names the project alike on every machine.

    An origin is `server/owner/name` from the URL of the checkout's remote, followed by `//sub/folder` for a folder
    below the checkout's root. It never contains a login. Folders without a usable remote are left out.
    """
    get_settings = cache(_git_settings)
    origins = {}
    for folder in folders:
        with suppress(OSError, ValueError, KeyError):
            if (root := work_tree_root(Path(folder))) and (project := _project_name(root, get_settings)):
                subfolder = Path(folder).relative_to(root).as_posix()
                origin = project if subfolder == "." else f"{project}//{subfolder}"
                # The origin is stored in the repository, so its length is limited.
                origins[folder] = origin[:1000]
    return origins


def _git_settings() -> "GitSettings":
    """Load the user's git settings. The import is delayed, because it loads dulwich."""
    from session_sync.git.configuration import GitSettings

    return GitSettings()


def _project_name(root: Path, get_settings: Callable[[], "GitSettings"]) -> str:
    """Return a project's name, `server/owner/name`, from the URL of a git remote of its checkout at `root`.

    If the checkout has several remotes, the one called "origin" is used. `with_instead_of` applies git's rules for
    rewriting URLs.

    Return "" if the remote's URL does not name a repository on a server.
    """
    from dulwich.config import ConfigFile

    config = ConfigFile.from_path(git_dirs(root)[1] / "config")
    remotes = [section for section in config.sections() if section[0] == b"remote"]
    remote = remotes[0] if len(remotes) == 1 else (b"remote", b"origin")
    configured_url = config.get(remote, b"url").decode()
    # A prefix such as `helper::` only names the program that git uses for this remote, so it is dropped.
    url = re.sub(r"^\w+::", "", get_settings().with_instead_of(configured_url, config))
    # Group 3 is the path. An @ in or after it means that the pattern mistook part of a login for the server's name.
    # Return "" then, because the name could contain a password.
    if not (match := _REMOTE_URL.fullmatch(url)) or "@" in url[match.start(3) :]:
        return ""
    path = re.sub(r"(\.git)?/*$", "", match[3].lower()).strip("/~")
    host = match[1] or match[2]  # Group 1 is set for `scheme://host/path`, and group 2 for `host:path`.
    return f"{canonical_server_name(host)}/{path}"


def origin_config_file(folder: str) -> str:
    """Return the file that changes when the origin of the project in `folder` changes.

    That file is the checkout's git config. For a folder outside any checkout it is `.git`, which does not exist yet but
    appears if the folder becomes a checkout.
    """
    with suppress(OSError):
        if root := work_tree_root(Path(folder)):
            return str(git_dirs(root)[1] / "config")
    return f"{folder}/.git"


def head_of(folder: str) -> Head:
    """Return the branch and commit that are checked out where `folder` lies, or an empty `Head` if they are unknown."""
    with suppress(OSError, ValueError, KeyError):
        if root := work_tree_root(Path(folder)):
            from dulwich.errors import PackedRefsException
            from dulwich.refs import HEADREF, DiskRefsContainer, SymrefLoop

            git_dir, common_dir = git_dirs(root)
            with suppress(PackedRefsException, SymrefLoop, StopIteration):
                ref_chain, commit = DiskRefsContainer(common_dir, git_dir).follow(HEADREF)
                is_on_a_branch = len(ref_chain) > 1  # The chain starts with HEAD itself.
                branch = ref_chain[-1].removeprefix(b"refs/heads/") if is_on_a_branch else b""
                # With git's newer "reftable" storage, HEAD holds only this placeholder, so the branch is unknown.
                if branch == b".invalid":
                    branch = b""
                # The length limits keep a damaged or crafted checkout from supplying huge values.
                return Head(branch.decode(errors="replace")[:200], (commit or b"").decode()[:64])
    return Head()
