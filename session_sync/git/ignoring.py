"""What git ignores in a project's folder, which is where people keep what must not leave."""

from contextlib import suppress
from pathlib import Path

from dulwich.config import ConfigFile, StackedConfig
from dulwich.ignore import IgnoreFilter, IgnoreFilterManager, default_user_ignore_filter_path


class Checkout:
    """The work tree that a folder lies in. A folder outside any still has its `.gitignore` files."""

    def __init__(self, folder: Path) -> None:
        self._top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
        self._control = _control_folder(self._top / ".git")
        backends = []
        # Git does not work with a configuration that cannot be parsed, so such a one sets nothing.
        with suppress(ValueError):
            backends += StackedConfig.default_backends()
        with suppress(FileNotFoundError, ValueError):
            backends.insert(0, ConfigFile.from_path(self._control / "config"))
        self._config = StackedConfig(backends)
        filters = []
        for path in (
            self._control / "info" / "exclude",
            self._top / _path(default_user_ignore_filter_path(self._config)),
        ):
            with suppress(FileNotFoundError):
                filters.append(IgnoreFilter.from_path(path))
        # Where the disk ignores case, another spelling of a name opens the same file.
        self._rules = [IgnoreFilterManager(str(self._top), filters, ignorecase) for ignorecase in (False, True)]
        self._inner: dict[Path, Checkout] = {}

    def ignores(self, path: Path) -> bool:
        """Also what lies in an ignored folder, and what a checkout inside this one ignores."""
        if path == self._top or not path.is_relative_to(self._top):
            return False
        name = path.relative_to(self._top).as_posix() + ("/" if path.is_dir() else "")
        if any(rules.is_ignored(name) for rules in self._rules):
            return True
        for folder in path.parents[: len(path.parents) - len(self._top.parents) - 1]:
            if (folder / ".git").exists():
                self._inner[folder] = self._inner.get(folder) or Checkout(folder)
                return self._inner[folder].ignores(path)
        return False

    @property
    def hooks(self) -> Path:
        """The folder whose scripts git runs by itself."""
        with suppress(KeyError):
            return self._top / _path(self._config.get((b"core",), b"hooksPath").decode())
        return self._control / "hooks"


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _control_folder(dot_git: Path) -> Path:
    """In a linked work tree or a submodule, `.git` is a file that names it."""
    if not dot_git.is_file():
        return dot_git
    own = dot_git.parent / dot_git.read_text().removeprefix("gitdir:").strip()
    return own / (own / "commondir").read_text().strip() if (own / "commondir").exists() else own
