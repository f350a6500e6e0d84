"""The login for an HTTPS remote: our own token, or else whatever git would use."""

import netrc
import os
import re
from contextlib import suppress
from io import StringIO
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.address import Address
from session_sync.git.branch import RemoteOptions
from session_sync.git.configuration import GitSettings
from session_sync.git.program import NO_QUESTIONS, ask_git
from session_sync.system.native import shell
from session_sync.system.processes import run_captured

_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")


class Login(Struct, frozen=True):
    user: str
    secret: str
    source: str


def login_for(address: Address, url: str, access: RemoteOptions, settings: GitSettings) -> Login | None:
    user = address.user or settings.value("credential", "username", url)
    if token := access.token():
        if not (token.isascii() and token.isprintable()):
            raise UserError(Code.SIGN_IN_FAILED, "The token has characters that no token has.", access.token_help)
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
        raise UserError(Code.TOKEN_IN_THE_CLEAR, message, "Use an https:// address.")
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
    answer = ask_credential_helpers(url, user, settings, timeout)
    if not (secret := answer.get("password")):
        return None
    user = answer.get("username") or _user_for_token(address, secret)
    return Login(user, secret, "the login from git's credential helper")


def ask_credential_helpers(url: str, user: str | None, settings: GitSettings, timeout: float) -> dict[str, str]:
    """Return the `username` and the `password` that the helpers have for an address, as far as they have them."""
    if not (helpers := settings.credential_helpers(url)):
        return {}
    parts = urlsplit(url)
    known = {"protocol": parts.scheme, "host": parts.netloc}
    if user:
        known["username"] = user
    if (settings.value("credential", "useHttpPath", url) or "").lower() in ("true", "yes", "on", "1"):
        known["path"] = unquote(parts.path).strip("/")
    if settings.git:
        # Git drops the path before it asks a helper, but needs it to choose the helper.
        question = _as_question(known | {"path": unquote(parts.path).strip("/")})
        return _login_in(ask_git(settings.git, ["credential", "fill"], question, timeout) or b"")
    for helper in helpers:
        known |= _login_in(_run_without_git(helper, _as_question(known), timeout))
        if "password" in known:
            break
    return known


def _run_without_git(helper: str, question: str, timeout: float) -> bytes:
    """Run a helper as gitcredentials(7) describes it."""
    is_a_command = helper.startswith("!") or os.path.isabs(helper)
    command = helper.removeprefix("!") if is_a_command else f"git-credential-{helper}"
    with suppress(OSError):
        if finished := run_captured([*shell.as_git_runs_it(command), "get"], timeout, question, **NO_QUESTIONS):
            return finished.stdout
    return b""


def _as_question(fields: dict[str, str]) -> str:
    """A line break in a value would let an address name another host, and get that host's login."""
    return "".join(f"{name}={value}\n" for name, value in fields.items() if value.isprintable())


def _login_in(answer: bytes) -> dict[str, str]:
    fields = (line.partition("=") for line in answer.decode(errors="replace").splitlines())
    return {name: value for name, _, value in fields if name in ("username", "password")}
