"""The login for an HTTPS remote: our own token, or else whatever git would use."""

import netrc
import os
import re
import shlex
from contextlib import suppress
from io import StringIO
from pathlib import Path

from msgspec import Struct

from session_sync.codes import Code
from session_sync.errors import Problem
from session_sync.git.address import Address
from session_sync.git.branch import Access
from session_sync.git.configuration import GitSettings
from session_sync.system.native import shell
from session_sync.system.processes import find_program, run_unseen

_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")
_HELPER_FOLDERS = ("libexec/git-core", "lib/git-core", "mingw64/bin", "mingw64/libexec/git-core")
_APPLES_TOOLS = "/Library/Developer/CommandLineTools/usr"


class Login(Struct, frozen=True):
    user: str
    secret: str
    source: str


def login_for(address: Address, url: str, access: Access, settings: GitSettings) -> Login | None:
    user = address.user or settings.value("credential", "username", url)
    if token := access.token():
        if not (token.isascii() and token.isprintable()):
            raise Problem(Code.SIGN_IN_FAILED, "The token has characters that no token has.", access.token_help)
        return _kept_secret(address, Login(user or _user_for_token(address, token), token, "the token"))
    if address.password is not None:
        return Login(address.user or "", address.password, "the login in git's insteadOf")
    return _from_netrc(address) or _from_helpers(address, url, user, settings, access.timeout)


def _user_for_token(address: Address, token: str) -> str:
    match address.host.lower():
        case "bitbucket.org":
            return "x-bitbucket-api-token-auth" if token.startswith("ATAT") else "x-token-auth"
        case "gitee.com":
            return address.path.strip("/").partition("/")[0]  # It wants the account's own name.
        case host:
            # Where the name matters at all, these are the ones for an app's token.
            return "oauth2" if "gitlab" in host else "x-access-token"


def _kept_secret(address: Address, login: Login) -> Login:
    """For a login that was not stored for plain HTTP."""
    if address.origin.startswith("http:") and not _LOOPBACK.fullmatch(address.host):
        message = f"{login.source.capitalize()} would travel to {address.place} unencrypted."
        raise Problem(Code.TOKEN_IN_THE_CLEAR, message, "Use an https:// address.")
    return login


def _from_netrc(address: Address) -> Login | None:
    """Never its default entry, because a share's link can name any host."""
    file = min((Path.home() / name for name in (".netrc", "_netrc")), key=lambda each: not each.exists())
    with suppress(OSError, netrc.NetrcParseError):
        # Given the file's name, the module stops at a comment in another encoding.
        entries, text = netrc.netrc(os.devnull), file.read_text("utf-8-sig", "surrogateescape")
        entries._parse(".netrc", StringIO(text), False)  # type: ignore[attr-defined]
        user, _, secret = entries.hosts.get(address.host, ("", "", ""))
        if secret and address.user in (None, user):
            return _kept_secret(address, Login(user, secret, "the login in .netrc"))
    return None


def _from_helpers(address: Address, url: str, user: str | None, settings: GitSettings, timeout: float) -> Login | None:
    scheme, _, host = address.origin.partition("://")
    known = {"protocol": scheme, "host": host} | ({"username": user} if user else {})
    if (settings.value("credential", "useHttpPath", url) or "").lower() in ("true", "yes", "on", "1"):
        known["path"] = address.path.lstrip("/")
    for command in helper_commands(settings.values("credential", "helper", url)):
        question = "".join(f"{name}={value}\n" for name, value in known.items())
        finished = None
        with suppress(OSError):
            finished = run_unseen(
                [*shell.as_git_runs_it(command), "get"],
                timeout,
                question,
                GIT_TERMINAL_PROMPT="0",
                GCM_INTERACTIVE="never",
            )
        answer = finished.stdout.decode(errors="replace").splitlines() if finished else []
        known |= {
            name: value
            for name, _, value in (line.partition("=") for line in answer)
            if name in ("username", "password")
        }
        if secret := known.get("password"):
            return Login(
                known.get("username") or _user_for_token(address, secret),
                secret,
                "the login from git's credential helper",
            )
    return None


def helper_commands(configured: list[str]) -> list[str]:
    """As gitcredentials(7) reads them. Git's own helpers lie beside it, and not on the PATH."""
    git = find_program("git")
    prefixes = [*([Path(git).resolve().parents[1]] if git else []), _APPLES_TOOLS]
    folders = [
        os.environ.get("GIT_EXEC_PATH"),
        *(f"{each}/{folder}" for each in prefixes for folder in _HELPER_FOLDERS),
    ]
    path, commands = os.pathsep.join(filter(None, [*folders, os.environ.get("PATH")])), list[str]()
    for helper in configured:
        name, _, options = helper.partition(" ")
        if not helper:
            commands.clear()
        elif helper.startswith("!") or os.path.isabs(name):
            commands.append(helper.removeprefix("!"))
        elif program := find_program(f"git-credential-{name}", path=path):
            commands.append(f"{shlex.quote(program)} {options}")
    return commands
