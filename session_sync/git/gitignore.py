"""What git ignores in a project's folder, which is where people keep what must not leave."""

import functools
import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO
from itertools import product, starmap
from pathlib import Path

from dulwich.ignore import IgnoreFilter, read_ignore_patterns

from session_sync.git.configuration import possible_values
from session_sync.git.project import control_folders, top_of
from session_sync.system.files import file_stamp


class Checkout:
    """The work tree that a folder lies in. A folder outside any still has its `.gitignore` files."""

    def __init__(self, folder: Path) -> None:
        self._top = top_of(folder) or folder
        self._control = control_folders(self._top)[1]
        usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
        self._global_files = [*self._configured("excludesFile"), _path(usual)]
        self._inner: dict[Path, Checkout] = {}

    def ignores(self, path: Path) -> bool:
        """Also what lies in an ignored folder, and what a checkout inside this one ignores."""
        if path == self._top or not path.is_relative_to(self._top):
            return False
        # Where the disk ignores case, another spelling of a name opens the same file.
        ways = product([path, *self._folders_above(path)], self._global_files, (False, True))
        return any(starmap(self._excludes, ways)) or any(each.ignores(path) for each in self._inner_around(path))

    def hook_folders(self, path: Path) -> list[Path]:
        """Whose scripts git runs by itself, for this checkout and those inside it that hold `path`."""
        checkouts = [self, *self._inner_around(path)]
        return [folder for each in checkouts for folder in (each._control / "hooks", *each._configured("hooksPath"))]

    def _excludes(self, path: Path, global_file: Path, ignorecase: bool) -> bool:
        """The nearest file that mentions it decides."""
        files = [(folder, folder / ".gitignore") for folder in (*self._folders_above(path), self._top)]
        files += [(self._top, self._control / "info" / "exclude"), (self._top, global_file)]
        slash = "/" if path.is_dir() else ""
        answers = (
            rules.is_ignored(path.relative_to(folder).as_posix() + slash)
            for folder, file in files
            if (rules := _rules_in(file, file_stamp(file), ignorecase))
        )
        return next((answer for answer in answers if answer is not None), False)

    def _folders_above(self, path: Path) -> list[Path]:
        return [folder for folder in path.parents if self._top in folder.parents]

    def _inner_around(self, path: Path) -> Iterator["Checkout"]:
        for folder in self._folders_above(path):
            if (folder / ".git").exists():
                self._inner[folder] = self._inner.get(folder) or Checkout(folder)
                yield self._inner[folder]

    def _configured(self, name: str) -> list[Path]:
        return [self._top / _path(each) for each in possible_values("core", name, self._control / "config")]


@functools.cache
def _rules_in(file: Path, version: str, ignorecase: bool) -> IgnoreFilter | None:
    if not (version and file.is_file()):
        return None
    return IgnoreFilter(read_ignore_patterns(BytesIO(file.read_bytes().removeprefix(BOM_UTF8))), ignorecase)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))
