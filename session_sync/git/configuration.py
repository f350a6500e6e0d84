"""The user's git configuration."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dulwich.config import ConfigFile, StackedConfig


def possible_values(section: str, name: str, repository_file: Path) -> Iterator[str]:
    """Every value that may apply, since conditional includes are all taken to hold."""
    paths: list[str | Path | None] = [repository_file]
    # Git does not work with a configuration that cannot be parsed, so such a one sets nothing.
    with suppress(ValueError):
        paths += [backend.path for backend in StackedConfig.default_backends()]
    for path in filter(None, paths):
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            config = ConfigFile.from_path(path, condition_matchers={"": lambda _: True})
            yield from map(os.fsdecode, config.get_multivar(section, name))
