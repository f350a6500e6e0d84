"""This module tells what git ignores in a project's folder. Ignored files are where people keep what is private."""

import functools
import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from itertools import product, starmap
from pathlib import Path

from dulwich.ignore import IgnoreFilter, read_ignore_patterns

from session_sync.git.configuration import possible_values
from session_sync.git.project import git_dirs, work_tree_root
from session_sync.system.files import file_stamp


class Checkout:
    """A `Checkout` tells which files of a project git ignores or runs as hooks, so that a share can protect them.

    It stands for the git work tree that contains a given folder. A folder outside any work tree counts as the root of a
    work tree, so that its `.gitignore` files still apply.
    """

    def __init__(self, folder: Path) -> None:
        self._root = work_tree_root(folder) or folder
        # This is the git directory that all work trees of the project share. It has the config file and the hooks.
        self._git_dir = git_dirs(self._root)[1]
        default_ignore_file = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        self._global_ignore_files = [*self._configured_paths("excludesFile"), _expand_home(default_ignore_file)]
        self._nested_by_folder: dict[Path, Checkout] = {}

    def ignores(self, path: Path) -> bool:
        """Tell whether git ignores `path` or a folder above it, in this checkout or in one that is nested inside."""
        if path == self._root or not path.is_relative_to(self._root):
            return False
        # Match both with and without regard to case. On a disk that ignores case, `.ENV` opens the file `.env`, so a
        # rule for `.env` has to cover both names.
        combinations = product([path, *self._folders_above(path)], self._global_ignore_files, (False, True))
        if any(starmap(self._excludes, combinations)):
            return True
        return any(nested.ignores(path) for nested in self._nested_checkouts(path))

    def hook_folders(self, path: Path) -> list[Path]:
        """Return the folders whose scripts git runs as hooks, for this checkout and nested ones that hold `path`."""
        folders = []
        for checkout in [self, *self._nested_checkouts(path)]:
            folders.append(checkout._git_dir / "hooks")
            folders += checkout._configured_paths("hooksPath")
        return folders

    def _excludes(self, path: Path, global_file: Path, ignorecase: bool) -> bool:
        """Tell whether git's ignore rules exclude `path`, if `global_file` is the user's global ignore file.

        The first file with a matching rule decides. The order is: each `.gitignore` from the path's folder up to the
        root, then `info/exclude`, then `global_file`.
        """
        ignore_files = [(folder, folder / ".gitignore") for folder in (*self._folders_above(path), self._root)]
        ignore_files += [(self._root, self._git_dir / "info" / "exclude"), (self._root, global_file)]
        # A folder gets a trailing slash, so that rules for folders, such as `build/`, match it.
        slash = "/" if path.is_dir() else ""
        for base_folder, file in ignore_files:
            if rules := _load_rules(file, file_stamp(file), ignorecase):
                is_ignored = rules.is_ignored(path.relative_to(base_folder).as_posix() + slash)
                # None means that this file has no rule for the path.
                if is_ignored is not None:
                    return is_ignored
        return False

    def _folders_above(self, path: Path) -> list[Path]:
        """Return the folders between `path` and the checkout's root, nearest first, without the root."""
        return [folder for folder in path.parents if self._root in folder.parents]

    def _nested_checkouts(self, path: Path) -> Iterator["Checkout"]:
        """Yield the checkouts inside this one, such as submodules, that hold `path`."""
        for folder in self._folders_above(path):
            if (folder / ".git").exists():
                self._nested_by_folder[folder] = self._nested_by_folder.get(folder) or Checkout(folder)
                yield self._nested_by_folder[folder]

    def _configured_paths(self, name: str) -> list[Path]:
        """Return every path that git's setting `core.<name>` may give for this checkout."""
        return [self._root / _expand_home(value) for value in possible_values("core", name, self._git_dir / "config")]


@functools.cache
def _load_rules(file: Path, stamp: str, ignorecase: bool) -> IgnoreFilter | None:
    """Return the rules of an ignore file, or None if the file is missing.

    `stamp` is the file's current file stamp. It is part of the cache's key, so that a changed file is read again.
    """
    if not (stamp and file.is_file()):
        return None
    return IgnoreFilter(read_ignore_patterns(BytesIO(file.read_bytes().removeprefix(BOM_UTF8))), ignorecase)


def _expand_home(text: str) -> Path:
    return Path(os.path.expanduser(text))
