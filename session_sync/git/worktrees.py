"""Lists the worktrees of a project, from the files in which git records them."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from session_sync.git.project import git_dirs, head_of, work_tree_root


class Worktree(Struct, frozen=True):
    """A worktree is one of the folders in which a project is checked out."""

    folder: str
    branch: str
    is_main: bool
    """Whether this is the folder of the clone itself, and not one that `git worktree add` has made."""


def checkout_root(folder: str) -> str:
    """Return the root of the checkout that `folder` lies in, or "" if it lies in none."""
    with suppress(OSError, ValueError):
        return str(work_tree_root(Path(folder)) or "") if folder else ""
    return ""


def project_folder(root: str) -> str:
    """Return the one folder that stands for the project with all its worktrees. It is usually the main worktree."""
    with suppress(OSError):
        shared = git_dirs(Path(root))[1].resolve()
        return str(shared.parent if shared.name in (".git", ".bare") else shared)
    return root


def is_linked_worktree(root: str) -> bool:
    with suppress(OSError):
        own, shared = git_dirs(Path(root))
        return own != shared
    return False


def worktrees_of(folder: str) -> list[Worktree]:
    """Return the folders that correspond to `folder` in each worktree of its project, the main one first.

    The list is empty if the folder is in no checkout. A bare clone has no main worktree.
    """
    if not (root := checkout_root(folder)):
        return []
    subfolder = os.path.relpath(folder, root)
    found = [(os.path.normpath(os.path.join(each, subfolder)), is_main) for each, is_main in _roots(root)]
    return [Worktree(path, head_of(path).branch, is_main) for path, is_main in found if os.path.isdir(path)]


def _roots(root: str) -> list[tuple[str, bool]]:
    """Return the root of each of the project's worktrees, with whether it is the main one."""
    from dulwich.config import ConfigFile

    roots = []
    with suppress(OSError, ValueError):
        own, shared = git_dirs(Path(root))
        if not ConfigFile.from_path(shared / "config").get_boolean(b"core", b"bare", False):
            roots.append((root if own == shared else project_folder(root), True))
        # Each of these files has the path of a linked worktree's `.git`.
        for pointer in sorted(shared.glob("worktrees/*/gitdir")):
            dot_git = (pointer.parent / os.fsdecode(pointer.read_bytes()).rstrip("\r\n")).resolve()
            if dot_git.exists():
                roots.append((str(dot_git.parent), False))
    return roots
