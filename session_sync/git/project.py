"""Which project a folder is, and where its checkout stands. Nothing is walked."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from session_sync.git.configuration import GitSettings

_OTHER_DOORS = {
    "ssh.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "altssh.bitbucket.org": "bitbucket.org",
}
_REMOTE = re.compile(
    r"(?:[a-z+]+://(?:[^/]*@)?([^/:@]+)(?::\d*)?/|(?:[^/]*@)?([^/:@\\]{2,}):(?!//))([^?#]+).*", re.IGNORECASE
)


class Head(Struct, frozen=True):
    branch: str = ""
    commit: str = ""


def top_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def control_folders(top: Path) -> tuple[Path, Path]:
    """This work tree's own, and the one that it shares. In a linked one or a submodule, `.git` is a file."""
    own = top / ".git"
    if own.is_file():
        own = top / own.read_text("utf-8", "replace").removeprefix("gitdir:").strip()
    return own, own / (own / "commondir").read_text("utf-8", "replace").strip() if (own / "commondir").exists() else own


def web_host_of(host: str) -> str:
    return _OTHER_DOORS.get(host.lower(), host.lower())


def origins_of(folders: Iterable[str]) -> dict[str, str]:
    """Return the origin of each folder that has one.

    It is like `host/owner/name//path/inside`, for ssh and https alike, and never holds a login.
    """
    settings, origins = cache(_git_settings), {}
    for folder in folders:
        with suppress(OSError, ValueError, KeyError):
            if (top := top_of(Path(folder))) and (project := _project_at(top, settings)):
                inside = Path(folder).relative_to(top).as_posix()
                origins[folder] = (project if inside == "." else f"{project}//{inside}")[:1000]
    return origins


def _git_settings() -> "GitSettings":
    from session_sync.git.configuration import GitSettings

    return GitSettings()


def _project_at(top: Path, settings: Callable[[], "GitSettings"]) -> str:
    from dulwich.config import ConfigFile

    own = ConfigFile.from_path(control_folders(top)[1] / "config")
    remotes = [section for section in own.sections() if section[0] == b"remote"]
    configured = own.get(remotes[0] if len(remotes) == 1 else (b"remote", b"origin"), b"url").decode()
    url = re.sub(r"^\w+::", "", settings().with_instead_of(configured, own))
    # An @ that comes after the host means that a login was mistaken for one.
    if not (match := _REMOTE.fullmatch(url)) or "@" in url[match.start(3) :]:
        return ""
    path = re.sub(r"(\.git)?/*$", "", match[3].lower()).strip("/~")
    return f"{web_host_of(match[1] or match[2])}/{path}"


def remote_file(folder: str) -> str:
    """The file whose change can change the origin."""
    with suppress(OSError):
        if top := top_of(Path(folder)):
            return str(control_folders(top)[1] / "config")
    return f"{folder}/.git"


def head_of(folder: str) -> Head:
    with suppress(OSError, ValueError, KeyError):
        if top := top_of(Path(folder)):
            from dulwich.errors import PackedRefsException
            from dulwich.refs import HEADREF, DiskRefsContainer, SymrefLoop

            own, shared = control_folders(top)
            with suppress(PackedRefsException, SymrefLoop, StopIteration):
                names, commit = DiskRefsContainer(shared, own).follow(HEADREF)
                branch = names[-1].removeprefix(b"refs/heads/") if len(names) > 1 else b""
                # That is what HEAD says where the refs are in a reftable.
                branch = b"" if branch == b".invalid" else branch
                return Head(branch.decode(errors="replace")[:200], (commit or b"").decode()[:64])
    return Head()
