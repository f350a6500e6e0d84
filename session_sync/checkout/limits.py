"""Decides which of a checkout's files stay on their machine, and whether the rest is too much to carry."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from session_sync.checkout.git import Git, path_list, shown
from session_sync.checkout.status import Status, file_status, with_folders_above
from session_sync.checkout.versions import SUBMODULE_MODE, changes_between
from session_sync.git.project import git_dirs
from session_sync.model.checkout import NotCarriedBecause, StaysBecause
from session_sync.security.credential_files import is_credential_file

MAX_FILES = 5000
MAX_BYTES = 100 << 20
MAX_UNTRACKED_FILE_BYTES = 10 << 20
_MAX_COMMITS = 10_000
_MAX_NAMED = 100


class Survey(Struct, frozen=True):
    """A survey sorts a checkout's changed files. It is made from their names and sizes, before any of them is read."""

    status: Status
    to_read: set[bytes]
    """The modified and untracked files that can be carried."""
    stays: dict[bytes, StaysBecause]
    size: int
    obstacle: NotCarriedBecause | None

    @property
    def paths(self) -> set[bytes]:
        """Return all changes that can be carried."""
        return self.to_read | self.status.staged | self.status.deleted

    @property
    def stranded(self) -> int:
        """Count the tracked files and submodules whose changes cannot be carried."""
        return len((self.status.modified | self.status.submodules) & self.stays.keys())


class Unpushed(Struct, frozen=True):
    """These are the commits of a branch that no remote is known to have."""

    count: int
    bases: tuple[str, ...]
    """The pushed commits that they build on. Without unpushed commits, this is the branch's own commit."""


def survey(git: Git, status: Status) -> Survey:
    changed = status.modified | status.untracked
    stays = dict.fromkeys(status.submodules, StaysBecause.SUBMODULE)
    stays |= {path: reason for path in changed if (reason := _reason_to_stay(git.root, path, status))}
    stays |= dict.fromkeys(_lfs_files(git, (changed | status.staged) - status.deleted), StaysBecause.LFS)
    to_read = changed - stays.keys()
    stays |= dict.fromkeys(status.ignored, StaysBecause.IGNORED)
    size = sum(found.st_size for path in to_read | status.staged if (found := file_status(git.root, path)))
    obstacle = None
    if status.is_in_operation:
        obstacle = NotCarriedBecause.OPERATION
    elif len(to_read | status.staged | status.deleted) > MAX_FILES:
        obstacle = NotCarriedBecause.TOO_MANY_FILES
    elif size > MAX_BYTES:
        obstacle = NotCarriedBecause.TOO_LARGE
    return Survey(status, to_read, stays, size, obstacle)


def unpushed_commits(git: Git, head: str) -> Unpushed:
    if not head:
        return Unpushed(0, ())
    lines = git.text("rev-list", "--boundary", f"--max-count={_MAX_COMMITS}", head, "--not", "--remotes", "--").split()
    bases = tuple(sorted(line[1:] for line in lines if line.startswith("-")))
    return Unpushed(len(lines) - len(bases), bases if lines else (head,))


def obstacle_to_carrying(git: Git, head: str, unpushed: Unpushed, files: Survey | None) -> NotCarriedBecause | None:
    """Return why the unpushed commits and the changed `files` cannot be carried together, or None if they can."""
    if files and files.obstacle:
        return files.obstacle
    if unpushed.count >= _MAX_COMMITS:
        return NotCarriedBecause.TOO_LARGE
    size = files.size if files else 0
    if unpushed.count:
        size += int(git.text("rev-list", "--objects", "--disk-usage", head, "--not", *unpushed.bases, "--"))
    return NotCarriedBecause.TOO_LARGE if size > MAX_BYTES else None


def first_to_name(stays: dict[bytes, StaysBecause], once_carried: Iterable[bytes] = ()) -> dict[str, StaysBecause]:
    """Return the files that stay and matter most.

    Ignored ones come last, unless they were `once_carried`: another machine keeps its copy only if they are named.
    """
    important = {entry for path in once_carried for entry in with_folders_above(path)}

    def rank(path: bytes) -> tuple[bool, int, bytes]:
        return stays[path] == StaysBecause.IGNORED and path not in important, path[:-1].count(b"/"), path

    return {shown(path): stays[path] for path in sorted(stays, key=rank)[:_MAX_NAMED]}


def unpushed_submodules(git: Git, head: str, unpushed: Unpushed) -> set[bytes]:
    """Return the submodules that the unpushed commits move. Their own commits may be nowhere else."""
    if not (unpushed.count and unpushed.bases and file_status(git.root, b".gitmodules")):
        return set()
    return {
        change.path for change in changes_between(git, unpushed.bases[0], head) if change.new_mode == SUBMODULE_MODE
    }


def replaces_pushed_commits(git: Git, status: Status, branch: str, unpushed: Unpushed) -> bool:
    """Tell whether the branch once had the commit that the remote has, and has been rewritten since."""
    pushed = status.refs.get(f"refs/remotes/{status.remote}/{branch}")
    if not (pushed and unpushed.count and status.tip_of(branch)) or pushed in unpushed.bases:
        return False
    earlier_tips = git.text("rev-list", "--walk-reflogs", f"refs/heads/{branch}", "--").split()
    return pushed in earlier_tips and not git.contains(status.tip_of(branch), pushed)


def unpushed_lfs_files(git: Git, head: str, unpushed: Unpushed) -> set[bytes]:
    """Return the LFS files of the unpushed commits. The commits are carried with only pointers to those files."""
    if not (unpushed.count and (git_dirs(Path(git.root))[1] / "lfs").is_dir()):
        return set()
    names = git.run("log", "-z", "--name-only", "--diff-filter=d", "--format=", head, "--not", *unpushed.bases, "--")
    return _lfs_files(git, set(names.split(b"\0")) - {b""})


def _reason_to_stay(root: str, path: bytes, status: Status) -> StaysBecause | None:
    found = file_status(root, path)
    if found and stat.S_ISREG(found.st_mode) and not os.access(os.path.join(root, os.fsdecode(path)), os.R_OK):
        return StaysBecause.UNREADABLE
    if path not in status.untracked:
        return None
    if path.endswith(b"/"):
        return StaysBecause.SUBMODULE
    if is_credential_file(os.fsdecode(path)):
        return StaysBecause.CREDENTIALS
    return StaysBecause.TOO_LARGE if found and found.st_size > MAX_UNTRACKED_FILE_BYTES else None


def _lfs_files(git: Git, paths: set[bytes]) -> set[bytes]:
    if not paths:
        return set()
    # For each path, git prints the path, the attribute's name and its value.
    fields = git.run("check-attr", "-z", "--stdin", "filter", data=path_list(paths)).split(b"\0")
    return {path for path, value in zip(fields[::3], fields[2::3], strict=False) if value == b"lfs"}
