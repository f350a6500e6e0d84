"""The user's git configuration."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlparse

from dulwich.config import ConfigFile, StackedConfig, apply_instead_of, env_config
from dulwich.credentials import match_partial_url
from msgspec import Struct
from msgspec.structs import replace

from session_sync.git.address import LONGEST_USER_NAME, Address, parse_address
from session_sync.git.program import ask_git, find_git


class _ConfigLine(Struct, frozen=True):
    """One line of the configuration. The section and the name are in lower case."""

    section: str
    scope: str
    name: str
    value: str


class GitSettings:
    """What git would go by outside any repository. Only git knows where its system file is, so it is asked."""

    def __init__(self) -> None:
        self.git = find_git()
        listing = ask_git(self.git, ["config", "--list", "--null"]) if self.git else None
        self._entries = _entries_in_files() if listing is None else _entries_in_listing(listing)

    def values(self, section: str, name: str, url: str = "") -> list[str]:
        """In the order in which git reads them."""
        return [value for _, value in self._scoped(section, name, url)]

    def value(self, section: str, name: str, url: str = "", *, variable: str = "") -> str | None:
        """The variable wins, then the narrowest section, then the last."""
        found = sorted(self._scoped(section, name, url), key=lambda each: len(each[0]))
        return os.environ.get(variable, "").strip() or (found[-1][1] if found else None)

    def credential_helpers(self, url: str) -> list[str]:
        """Return the helpers for that address. An empty one takes back those before it."""
        helpers = self.values("credential", "helper", url)
        return list(takewhile(bool, reversed(helpers)))[::-1]

    def commands(self, remote: str) -> list[str]:
        """The words of the programs that a run may start for that remote."""
        helpers = self.credential_helpers(remote) if remote.startswith("http") else []
        named = [each[1:] if each[0] == "!" else f"git-credential-{each}" for each in helpers]
        return [*named, *filter(None, [self.value("core", "sshCommand", variable="GIT_SSH_COMMAND")])]

    def with_instead_of(self, url: str, *others: ConfigFile) -> str:
        """Apply `url.<base>.insteadOf`, from these settings and from any other files."""
        rules = ConfigFile()
        for entry in self._entries:
            if (entry.section, entry.name) == ("url", "insteadof"):
                rules.add((b"url", os.fsencode(entry.scope)), b"insteadOf", os.fsencode(entry.value))
        return apply_instead_of(StackedConfig([*others, rules]), url)

    def rewritten(self, address: Address) -> Address:
        """By `url.<base>.insteadOf`, whose base may hold a login. It is still shown as it was typed."""
        url = self.with_instead_of(address.text)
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
        for entry in self._entries:
            is_named = (entry.section, entry.name) == (section, name.lower())
            if is_named and (not entry.scope or _covers(entry.scope, url)):
                yield entry.scope, entry.value


def _entries_in_listing(listing: bytes) -> list[_ConfigLine]:
    entries = []
    for item in os.fsdecode(listing).split("\0")[:-1]:
        key, has_value, value = item.partition("\n")
        section, _, rest = key.partition(".")
        scope, _, name = rest.rpartition(".")
        entries.append(_ConfigLine(section, scope, name, value if has_value else "true"))
    return entries


def _entries_in_files() -> list[_ConfigLine]:
    """Read the configuration without git's help, which finds all but a system file in an unusual place."""
    files: list[ConfigFile] = []
    # Git does not work with a configuration that cannot be parsed, so such a one sets nothing.
    with suppress(ValueError, KeyError, OSError):
        files = [*filter(None, [env_config(os.environ)]), *StackedConfig.default_backends()]
    entries = []
    for file in reversed(files):
        for heading in file.sections():
            section, scope = os.fsdecode(heading[0]).lower(), os.fsdecode(b"".join(heading[1:]))
            for name, value in file.items(heading):
                entries.append(_ConfigLine(section, scope, os.fsdecode(name).lower(), os.fsdecode(value)))
    return entries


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
