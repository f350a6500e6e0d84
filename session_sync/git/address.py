"""Remote addresses, checked before use: dulwich hands a mistyped URL, token and all, to ssh."""

import os
import re
from pathlib import PureWindowsPath
from typing import Literal
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError
from session_sync.system.native import IS_WINDOWS

_SCP_FORM = re.compile(r"(?:(?P<user>[^@/:\s]+)@)?(?P<host>\[[0-9a-fA-F:]+\]|[^@/:\s]+):(?P<path>.+)")
_DOMAIN = re.compile(r"([\w.-]+@)?[\w-]+(\.[\w-]+)+")
_NAME = re.compile(r"[\w:][\w.:+@-]*")
LONGEST_USER_NAME = 31
_FORMS = "Use git@host:path, ssh://user@host/path, https://host/path or a folder."


class Address(Struct, frozen=True):
    scheme: Literal["path", "ssh", "http"]
    text: str
    """The address as it is saved and shown."""
    path: str
    host: str = ""
    port: int | None = None
    user: str | None = None
    origin: str = ""
    """For HTTP: the scheme, host and port."""
    password: str | None = None
    """Only ever from git's own configuration."""

    @property
    def place(self) -> str:
        return self.host or self.path

    @property
    def identity(self) -> tuple[str, str]:
        """The same for the usual spellings of one repository."""
        path = os.path.realpath(self.path) if self.scheme == "path" else self.path
        return self.host.lower(), path.strip("/~").removesuffix(".git").lower()


def parse_address(text: str) -> Address:
    """No message repeats `text`, which may hold a token."""
    text = text.strip()
    if not text or not text.isprintable():
        raise _bad("is empty or has control characters")
    if IS_WINDOWS and re.match(r"[A-Za-z]:|[.~]*\\", text):
        return _local(text)
    if re.match(r"[A-Za-z]:\\|\\\\", text):
        raise _bad("is a folder on Windows, which this system cannot reach by that name")
    if re.match(r"[^/]*[：／＠]|[\"'“”‘’<]", text) and not os.path.exists(text):
        raise _bad("has quotes, or the wide punctuation of a Chinese keyboard")
    if re.match(r"[^/]*:/*[^/@]*:[^/]*@|[^/@]*:[^/]*@", text):
        raise _holds_a_secret()
    if "://" in text:
        return _parse_url(text)
    if re.match(r"(?i)(https?|ssh)(:|//)", text):
        raise _bad("lacks the :// after its scheme")
    if match := _SCP_FORM.fullmatch(text):
        return _checked(Address("ssh", text, match["path"], match["host"].strip("[]"), user=match["user"]))
    host, slash, _ = text.partition("/")
    if slash and _DOMAIN.fullmatch(host) and not os.path.isdir(host):
        remedy = "Put https:// before it, or write git@host:path. For a folder, put ./ before it."
        raise UsageError(Code.BAD_REMOTE, "The remote's address has a host, and no scheme.", remedy)
    return _local(text)


def check_branch_name(name: str) -> str:
    from dulwich.refs import Ref, check_ref_format

    if name.startswith("-") or name in ("@", "HEAD") or not check_ref_format(Ref(os.fsencode(f"refs/heads/{name}"))):
        raise UsageError(Code.BAD_BRANCH, f'"{name}" is not a valid git branch name.', "Use a name like main.")
    return name


def _parse_url(text: str) -> Address:
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        raise _bad("has a host or port that is not valid") from None
    if url.query or url.fragment:
        raise _bad("has a ? or # part")
    if url.scheme == "file" and url.netloc in ("", "localhost"):
        path = unquote(url.path)
        return _local(path[1:] if IS_WINDOWS and path[2:3] == ":" else path)
    user = unquote(url.username) if url.username else None
    if url.scheme in ("http", "https"):
        if url.password or len(user or "") > LONGEST_USER_NAME or (user or "").startswith("glpat-"):
            raise _holds_a_secret()
        origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        return _checked(Address("http", text, url.path or "/", url.hostname or "", port, user, origin))
    if url.scheme in ("ssh", "git+ssh"):
        return _checked(Address("ssh", text, unquote(url.path), url.hostname or "", port, user))
    raise _bad("does not start with https://, ssh:// or file://")


def _local(path: str) -> Address:
    absolute = os.path.abspath(os.path.expanduser(path))
    return Address("path", absolute, absolute)


def _checked(address: Address) -> Address:
    if not (_NAME.fullmatch(address.host) and _NAME.fullmatch(address.user or "git")):
        raise _bad("has a host or user name that is not valid")
    if not address.path or address.path.startswith("-"):
        raise _bad("names no repository")
    return address


def _bad(fault: str) -> UsageError:
    return UsageError(Code.BAD_REMOTE, f"The remote's address {fault}.", _FORMS)


def _holds_a_secret() -> UsageError:
    return UsageError(
        Code.BAD_REMOTE,
        "The remote's address holds a password or token, which would end up in files and messages.",
        "Leave it out, and give the token to `session-sync login`, or put it in SESSION_SYNC_TOKEN.",
    )


def network_server(text: str) -> str:
    """The server in the address of a folder that Windows reaches over the network."""
    address = parse_address(text)
    return PureWindowsPath(address.path).drive if re.match(r"[\\/]{2}", address.path) and not address.host else ""
