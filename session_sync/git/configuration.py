"""The user's git configuration."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from dulwich.config import ConfigFile, StackedConfig, apply_instead_of, env_config
from dulwich.credentials import match_partial_url
from msgspec.structs import replace

from session_sync.git.address import LONGEST_USER_NAME, Address, parse_address


class GitSettings:
    """What git would go by outside any repository."""

    def __init__(self) -> None:
        self.files: list[ConfigFile] = []
        """The one that counts most comes first."""
        # Git does not work with a configuration that cannot be parsed, so such a one sets nothing.
        with suppress(ValueError, KeyError, OSError):
            self.files = [*filter(None, [env_config(os.environ)]), *StackedConfig.default_backends()]

    def values(self, section: str, name: str, url: str = "") -> list[str]:
        """In the order in which git reads them."""
        return [value for _, value in self._scoped(section, name, url)]

    def value(self, section: str, name: str, url: str = "", *, variable: str = "") -> str | None:
        """The variable wins, then the narrowest section, then the last."""
        found = sorted(self._scoped(section, name, url), key=lambda each: len(each[0]))
        return os.environ.get(variable, "").strip() or (found[-1][1] if found else None)

    def commands(self, remote: str) -> list[str]:
        """The words of the programs that a run may start for that remote."""
        helpers = self.values("credential", "helper", remote) if remote.startswith("http") else []
        named = [each[1:] if each[0] == "!" else f"git git-credential-{each}" for each in helpers if each]
        return [*named, *filter(None, [self.value("core", "sshCommand", variable="GIT_SSH_COMMAND")])]

    def rewritten(self, address: Address) -> Address:
        """By `url.<base>.insteadOf`, whose base may hold a login. It is still shown as it was typed."""
        url = apply_instead_of(StackedConfig(self.files), address.text)
        if url == address.text:
            return address
        if not (match := re.fullmatch(r"(?i)(https?://)([^/]*)@(.*)", url)):
            return replace(parse_address(url), text=address.text)
        user, colon, password = map(unquote, match[2].partition(":"))
        is_secret = colon or len(user) > LONGEST_USER_NAME
        return replace(
            parse_address(match[1] + match[3]), text=address.text, user=user, password=password if is_secret else None
        )

    def _scoped(self, section: str, name: str, url: str) -> Iterator[tuple[str, str]]:
        for file in reversed(self.files):
            for each in file.sections():
                scope = os.fsdecode(each[1]) if len(each) > 1 else ""
                if each[0].lower() == section.encode() and (not scope or _covers(scope, url)):
                    items = file.items(each)
                    yield from (
                        (scope, os.fsdecode(value)) for key, value in items if key.lower() == name.lower().encode()
                    )


def _covers(scope: str, url: str) -> bool:
    """As git matches them: a star stands for one label of the host, and a path for all below it."""
    with suppress(ValueError):
        wanted, given = urlparse(scope), urlparse(url)
        if not wanted.netloc:
            return match_partial_url(given, scope)
        host = re.escape(wanted.hostname or "").replace(r"\*", "[^.]+")
        usual = 443 if given.scheme == "https" else 80
        return (
            (wanted.scheme, wanted.port or usual) == (given.scheme, given.port or usual)
            and bool(re.fullmatch(host, given.hostname or ""))
            and wanted.username in (None, given.username)
            and f"{given.path}/".startswith(f"{wanted.path.rstrip('/')}/")
        )
    return False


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
