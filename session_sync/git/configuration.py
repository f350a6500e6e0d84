"""This module reads the user's git configuration, so that we reach a remote in the way that git would."""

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


class _ConfigEntry(Struct, frozen=True):
    """An entry is one setting, `section.scope.name = value`. The section and the name are in lower case."""

    section: str
    scope: str
    """The subsection, which is usually a URL. It is empty if the setting applies everywhere."""
    name: str
    value: str


class GitSettings:
    """This class looks up the user's git configuration, so that we use the same proxy, login and ssh as git would.

    It holds the settings that apply outside any repository. An entry's *scope* is the URL to which the entry is
    limited, as in `http.<url>.proxy`, and is empty for an entry that applies everywhere.
    """

    def __init__(self) -> None:
        self.git = find_git()
        # Ask git if it is installed, because only git knows where its system-wide configuration file is.
        listing = ask_git(self.git, ["config", "--list", "--null"]) if self.git else None
        self._entries = _read_config_files() if listing is None else _parse_config_listing(listing)

    def values(self, section: str, name: str, url: str = "") -> list[str]:
        """Return all values of a setting that apply to `url`, in the order in which git reads them."""
        return [value for _, value in self._matching_entries(section, name, url)]

    def value(self, section: str, name: str, url: str = "", *, variable: str = "") -> str | None:
        """Return the value of a setting that is in effect for `url`, or None if it is not set.

        The environment variable named `variable` wins, then the entry with the narrowest scope, then the last entry.
        """
        if from_environment := os.environ.get(variable, "").strip():
            return from_environment
        narrowest_last = sorted(self._matching_entries(section, name, url), key=lambda entry: len(entry[0]))
        return narrowest_last[-1][1] if narrowest_last else None

    def credential_helpers(self, url: str) -> list[str]:
        """Return the credential helpers for `url`. As in git, an empty value cancels the helpers before it."""
        helpers = self.values("credential", "helper", url)
        return list(takewhile(bool, reversed(helpers)))[::-1]

    def commands(self, remote: str) -> list[str]:
        """Return the commands that git's settings make us run to reach `remote`: credential helpers, and ssh.

        The setup of the timer and the companion needs this list, so that their syncs can find the same programs.
        """
        commands = []
        if remote.startswith("http"):
            for helper in self.credential_helpers(remote):
                # In git's settings, a leading "!" marks a shell command. Other values are short names.
                commands.append(helper[1:] if helper[0] == "!" else f"git-credential-{helper}")
        if ssh_command := self.value("core", "sshCommand", variable="GIT_SSH_COMMAND"):
            commands.append(ssh_command)
        return commands

    def with_instead_of(self, url: str, *other_files: ConfigFile) -> str:
        """Return `url` as rewritten by the `url.<base>.insteadOf` rules of these settings and of `other_files`."""
        rules = ConfigFile()
        for entry in self._entries:
            if (entry.section, entry.name) == ("url", "insteadof"):
                rules.add((b"url", os.fsencode(entry.scope)), b"insteadOf", os.fsencode(entry.value))
        return apply_instead_of(StackedConfig([*other_files, rules]), url)

    def rewritten(self, address: Address) -> Address:
        """Return the address after applying git's `url.<base>.insteadOf` rules, which replace the start of a URL.

        If a rule puts `user:password@` into an HTTP URL, that login goes into the result's `user` and `password`. The
        result's `text` stays as the user typed it, so that messages never show the login.
        """
        url = self.with_instead_of(address.text)
        if url == address.text:
            return address
        # `parse_address` refuses a URL with a password, so any login has to be split off first.
        if not (match := re.fullmatch(r"(?i)(https?://)([^/]*)@(.*)", url)):
            return replace(parse_address(url), text=address.text)
        scheme, login, host_and_path = match.groups()
        user, colon, password = map(unquote, login.partition(":"))
        # A very long user name is a token, which needs no password. Its password is "", while None means "unknown".
        is_complete_login = colon or len(user) > LONGEST_USER_NAME
        without_login = parse_address(scheme + host_and_path)
        return replace(without_login, text=address.text, user=user, password=password if is_complete_login else None)

    def _matching_entries(self, section: str, name: str, url: str) -> Iterator[tuple[str, str]]:
        """Yield (scope, value) for each entry of a setting that applies to `url`."""
        for entry in self._entries:
            # The entries have their names in lower case. A scope is a URL pattern, and an entry without one applies to
            # every URL.
            is_named = (entry.section, entry.name) == (section, name.lower())
            if is_named and (not entry.scope or _scope_matches_url(entry.scope, url)):
                yield entry.scope, entry.value


def _parse_config_listing(listing: bytes) -> list[_ConfigEntry]:
    """Parse the output of `git config --list --null`. A key without a value means "true"."""
    entries = []
    for item in os.fsdecode(listing).split("\0")[:-1]:
        key, has_value, value = item.partition("\n")
        section, _, scope_and_name = key.partition(".")
        scope, _, name = scope_and_name.rpartition(".")
        entries.append(_ConfigEntry(section, scope, name, value if has_value else "true"))
    return entries


def _read_config_files() -> list[_ConfigEntry]:
    """Read the configuration without git's help. This finds every file except a system file in an unusual place."""
    files: list[ConfigFile] = []
    # Git does not work with a configuration that cannot be parsed, so we treat that configuration as empty.
    with suppress(ValueError, KeyError, OSError):
        # `env_config` reads the settings that are given in GIT_CONFIG_* variables, and `default_backends` reads the
        # user's and the system's files.
        files = [*filter(None, [env_config(os.environ)]), *StackedConfig.default_backends()]
    entries = []
    # dulwich lists the file with the highest priority first. We want git's order, in which that file is last.
    for file in reversed(files):
        for heading in file.sections():
            section = os.fsdecode(heading[0]).lower()
            scope = os.fsdecode(b"".join(heading[1:]))
            for name, value in file.items(heading):
                entries.append(_ConfigEntry(section, scope, os.fsdecode(name).lower(), os.fsdecode(value)))
    return entries


def _scope_matches_url(scope: str, url: str) -> bool:
    """Tell whether a setting for the URL pattern `scope` applies to `url`, by git's rules.

    A star stands for one label of the server's name, and a path also covers all paths below it.
    """
    with suppress(ValueError):
        pattern, target = urlparse(scope), urlparse(url)
        if not pattern.netloc:
            # The pattern is not a full URL. It may be only a host name, for example.
            return match_partial_url(target, scope)
        host_regex = re.escape(pattern.hostname or "").replace(r"\*", "[^.]+")
        default_port = 443 if target.scheme == "https" else 80
        return (
            (pattern.scheme, pattern.port or default_port) == (target.scheme, target.port or default_port)
            and bool(re.fullmatch(host_regex, target.hostname or ""))
            and pattern.username in (None, target.username)
            and f"{target.path}/".startswith(f"{pattern.path.rstrip('/')}/")
        )
    return False


def possible_values(section: str, name: str, repository_file: Path) -> Iterator[str]:
    """Yield every value that a git setting might have, from a repository's config file and from the user's files.

    Overridden values are yielded too, and every `includeIf` condition counts as true. The callers look for ignore files
    and hook folders to protect, so a value too many is safer than a value too few.
    """
    paths: list[str | Path | None] = [repository_file]
    # Git does not work with a configuration that cannot be parsed, so we treat that configuration as empty.
    with suppress(ValueError):
        # `default_backends` gives the user's and the system's configuration files.
        paths += [backend.path for backend in StackedConfig.default_backends()]
    for path in filter(None, paths):
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, KeyError):
            # The matcher for the empty prefix applies to every `includeIf` condition, and makes it true.
            config = ConfigFile.from_path(path, condition_matchers={"": lambda _: True})
            yield from map(os.fsdecode, config.get_multivar(section, name))
