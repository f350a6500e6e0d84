"""This module parses and checks remote addresses.

They are checked before use, because dulwich hands a mistyped URL to ssh, including any token in it.
"""

import os
import re
from pathlib import PureWindowsPath
from typing import Literal
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.system.native import IS_WINDOWS

_SCP_FORM = re.compile(r"(?:(?P<user>[^@/:\s]+)@)?(?P<host>\[[0-9a-fA-F:]+\]|[^@/:\s]+):(?P<path>.+)")
_DOMAIN = re.compile(r"([\w.-]+@)?[\w-]+(\.[\w-]+)+")
_HOST_OR_USER_NAME = re.compile(r"[\w:][\w.:+@-]*")
LONGEST_USER_NAME = 31


class Address(Struct, frozen=True):
    """An address is the parsed location of a remote: a folder, or a repository on an SSH or HTTP(S) git server."""

    scheme: Literal["path", "ssh", "http"]
    text: str
    """The address as it is saved and shown."""
    path: str
    host: str = ""
    port: int | None = None
    user: str | None = None
    origin: str = ""
    """The scheme, host and port of an HTTP address. It is empty for other addresses."""
    password: str | None = None
    """The password from an `insteadOf` rule in git's configuration. An address that the user types never has one."""

    @property
    def display_name(self) -> str:
        """Return the name of the remote for messages: the server's name, or the path of a folder."""
        return self.host or self.path

    @property
    def identity(self) -> tuple[str, str]:
        """Return (host, path) in a normal form, for telling whether two addresses name the same repository.

        For example, the SSH address and the HTTPS address of one repository usually give the same pair.
        """
        path = os.path.realpath(self.path) if self.scheme == "path" else self.path
        return self.host.lower(), path.strip("/~").removesuffix(".git").lower()


def parse_address(text: str) -> Address:
    """Parse a URL, an scp-style `user@host:path` or a folder's path, and raise `UsageError` if it is not valid.

    No error message repeats `text`, because it may hold a token.
    """
    text = text.strip()
    if not text or not text.isprintable():
        raise _bad_address_error(tr("The remote's address is empty or has control characters."))
    if IS_WINDOWS and re.match(r"[A-Za-z]:|[.~]*\\", text):  # This matches C:x, .\x, ~\x and \\server\x.
        return _folder_address(text)
    if re.match(r"[A-Za-z]:\\|\\\\", text):
        raise _bad_address_error(
            tr("The remote's address is a folder on Windows, which this system cannot reach by that name.")
        )
    # These characters usually come from a typing or pasting mistake, but an existing folder may have them.
    if re.match(r"[^/]*[：／＠]|[\"'“”‘’<]", text) and not os.path.exists(text):
        raise _bad_address_error(tr("The remote's address has quotes, or the wide punctuation of a Chinese keyboard."))
    # This matches `user:password@`, with or without a scheme before it.
    if re.match(r"[^/]*:/*[^/@]*:[^/]*@|[^/@]*:[^/]*@", text):
        raise _secret_in_address_error()
    if "://" in text:
        return _parse_url(text)
    # Catch a mistyped URL here, because the next check would read `https:host/path` as an SSH address.
    if re.match(r"(?i)(https?|ssh)(:|//)", text):
        raise _bad_address_error(tr("The remote's address lacks the :// after its scheme."))
    if match := _SCP_FORM.fullmatch(text):
        return _validate(Address("ssh", text, path=match["path"], host=match["host"].strip("[]"), user=match["user"]))
    # Text such as `github.com/me/repo` is probably a URL without its scheme, unless a folder has that name.
    host, slash, _ = text.partition("/")
    if slash and _DOMAIN.fullmatch(host) and not os.path.isdir(host):
        remedy = tr("Put https:// before it, or write git@host:path. For a folder, put ./ before it.")
        raise UsageError(Code.BAD_REMOTE, tr("The remote's address has a host, and no scheme."), remedy)
    return _folder_address(text)


def check_branch_name(name: str) -> str:
    """Return `name` if git accepts it as the name of a branch, and raise `UsageError` otherwise."""
    from dulwich.refs import Ref, check_ref_format

    if name.startswith("-") or name in ("@", "HEAD") or not check_ref_format(Ref(os.fsencode(f"refs/heads/{name}"))):
        message = tr('"{name}" is not a valid git branch name.', name=name)
        raise UsageError(Code.BAD_BRANCH, message, tr("Use a name like main."))
    return name


def _parse_url(text: str) -> Address:
    """Parse an address that contains `://`, and raise `UsageError` if it is not a usable file, HTTP or SSH URL."""
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        raise _bad_address_error(tr("The remote's address has a host or port that is not valid.")) from None
    if url.query or url.fragment:
        raise _bad_address_error(tr("The remote's address has a ? or # part."))
    if url.scheme == "file" and url.netloc in ("", "localhost"):
        path = unquote(url.path)
        if IS_WINDOWS and path[2:3] == ":":
            path = path[1:]  # The URL has a slash before the drive letter.
        return _folder_address(path)
    host = url.hostname or ""
    user = unquote(url.username) if url.username else None
    if url.scheme in ("http", "https"):
        if url.password or _looks_like_token(user or ""):
            raise _secret_in_address_error()
        # Here `origin` has its web meaning: the scheme, host and port, without any user name.
        origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        return _validate(Address("http", text, path=url.path or "/", host=host, port=port, user=user, origin=origin))
    if url.scheme in ("ssh", "git+ssh"):
        return _validate(Address("ssh", text, path=unquote(url.path), host=host, port=port, user=user))
    raise _bad_address_error(tr("The remote's address does not start with https://, ssh:// or file://."))


def _looks_like_token(user: str) -> bool:
    """Tell whether the user name in a URL is probably a token: it is very long, or begins as GitLab's tokens do."""
    return len(user) > LONGEST_USER_NAME or user.startswith("glpat-")


def _folder_address(path: str) -> Address:
    absolute = os.path.abspath(os.path.expanduser(path))
    return Address("path", absolute, absolute)


def _validate(address: Address) -> Address:
    """Return the address of a server unchanged, or raise `UsageError` if its host, user or path is not valid."""
    # The user name is optional. "git" is only a valid stand-in, so that an address without one passes.
    if not (_HOST_OR_USER_NAME.fullmatch(address.host) and _HOST_OR_USER_NAME.fullmatch(address.user or "git")):
        raise _bad_address_error(tr("The remote's address has a host or user name that is not valid."))
    # A path that starts with "-" is refused, because the server could take it for a command-line option.
    if not address.path or address.path.startswith("-"):
        raise _bad_address_error(tr("The remote's address names no repository."))
    return address


def _bad_address_error(message: Text) -> UsageError:
    remedy = tr("Use git@host:path, ssh://user@host/path, https://host/path or a folder.")
    return UsageError(Code.BAD_REMOTE, message, remedy)


def _secret_in_address_error() -> UsageError:
    return UsageError(
        Code.BAD_REMOTE,
        tr("The remote's address holds a password or token, which would end up in files and messages."),
        tr(
            "Leave it out of the address. Put the token in SESSION_SYNC_TOKEN, or save it with: {command}",
            command=own_command("login", "REMOTE"),
        ),
    )


def network_server(text: str) -> str:
    """Return the server and share name if the address is a Windows network folder (a UNC path), and otherwise "".

    Windows logs in to such a server as the user, so `share join` asks before it opens a relay there.
    """
    address = parse_address(text)
    if re.match(r"[\\/]{2}", address.path) and not address.host:
        return PureWindowsPath(address.path).drive
    return ""
