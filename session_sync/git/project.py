"""This module finds which project a folder belongs to, and its current branch and commit, without scanning any tree."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from session_sync.model.projects import Remotes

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

_TIMEOUT_SECONDS = 5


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


def remotes_of(folders: Iterable[str]) -> dict[str, Remotes]:
    """Map each folder that lies in a git checkout to the *origins* of its remotes, which are alike on every machine.

    An origin is `server/owner/name` from the URL of a remote, followed by `//sub/folder` for a folder below the
    checkout's root. It never contains a login. Folders without a usable remote are left out.
    """
    get_settings, real_host = cache(_git_settings), cache(_host_behind_alias)
    found = {}
    for folder in folders:
        with suppress(OSError, ValueError):
            if root := work_tree_root(Path(folder)):
                subfolder = Path(folder).relative_to(root).as_posix()
                suffix = "" if subfolder == "." else f"//{subfolder}"
                # An origin is stored in the repository, so its length is limited.
                spellings = {
                    remote: tuple(f"{name}{suffix}"[:1000] for name in _project_names(url, real_host))
                    for remote, url in _remote_urls(root, get_settings).items()
                }
                main = spellings.get("origin", ()) if len(spellings) != 1 else next(iter(spellings.values()))
                if everything := tuple(name for names in spellings.values() for name in names):
                    found[folder] = Remotes(main, spellings.get("upstream", ()), everything)
    return found


def _git_settings() -> "GitSettings":
    """Load the user's git settings. The import is delayed, because it loads dulwich."""
    from session_sync.git.configuration import GitSettings

    return GitSettings()


def _remote_urls(root: Path, get_settings: Callable[[], "GitSettings"]) -> dict[str, str]:
    """Map the name of each of the checkout's remotes to its URL, after git's rules for rewriting URLs."""
    from dulwich.config import ConfigFile

    config = ConfigFile.from_path(git_dirs(root)[1] / "config")
    urls = {}
    for section in config.sections():
        if section[0] == b"remote":
            with suppress(KeyError):
                url = get_settings().with_instead_of(config.get(section, b"url").decode(), config)
                # A prefix such as `helper::` only names the program that git uses for this remote.
                urls[section[-1].decode()] = re.sub(r"^\w+::", "", url)
    return urls


def _project_names(url: str, real_host: Callable[[str], str]) -> tuple[str, ...]:
    """Return the spellings of `server/owner/name` for a URL, or () if it does not name a repository on a server."""
    # Group 3 is the path. An @ in or after it means that the pattern mistook part of a login for the server's name.
    # Return nothing then, because the name could contain a password.
    if not (match := _REMOTE_URL.fullmatch(url)) or "@" in url[match.start(3) :]:
        return ()
    path = re.sub(r"(\.git)?/*$", "", match[3].lower()).strip("/~")
    host = match[1] or match[2]  # Group 1 is set for `scheme://host/path`, and group 2 for `host:path`.
    hosts = [real_host(host), host] if match[2] or "ssh" in url.partition(":")[0] else [host]
    return tuple(dict.fromkeys(f"{canonical_server_name(name)}/{path}" for name in hosts))


def _host_behind_alias(host: str) -> str:
    """Return the server that the user's SSH configuration connects to for `host`."""
    from session_sync.system.processes import find_program, run_captured

    config = Path.home() / ".ssh" / "config"
    if not (config.is_file() and (ssh := find_program("ssh"))):
        return host
    finished = run_captured([ssh, "-F", str(config), "-G", "--", host], _TIMEOUT_SECONDS)
    match = finished and re.search(r"^hostname (\S+)", finished.stdout.decode(errors="replace"), re.MULTILINE)
    return match[1] if match else host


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
                # With git's newer "reftable" storage, HEAD holds only this placeholder.
                if branch == b".invalid":
                    return _head_from_git(root)
                # The length limits keep a damaged or crafted checkout from supplying huge values.
                return Head(branch.decode(errors="replace")[:200], (commit or b"").decode()[:64])
    return Head()


def _head_from_git(root: Path) -> Head:
    from session_sync.git.program import find_git
    from session_sync.system.processes import run_captured

    command = ["-C", str(root), "rev-parse", "HEAD", "--symbolic-full-name", "HEAD"]
    finished = (git := find_git()) and run_captured([git, *command], _TIMEOUT_SECONDS, GIT_DIR=None)
    if not finished or finished.returncode:
        return Head()
    commit, ref = finished.stdout.decode(errors="replace").split()
    return Head(ref.removeprefix("refs/heads/") if ref != "HEAD" else "", commit)
