"""This module finds the login for an HTTPS remote: our own token, or else whatever git would use."""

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
from session_sync.git.program import NO_PROMPT_VARIABLES, ask_git
from session_sync.i18n.messages import Text, tr
from session_sync.system.native import shell
from session_sync.system.processes import run_captured

_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")


class Login(Struct, frozen=True):
    user: str
    secret: str
    source: Text
    """Where the login came from, as a phrase for messages, such as "the token"."""


def login_for(address: Address, url: str, options: RemoteOptions, settings: GitSettings) -> Login | None:
    """Return the login for a remote, or None if there is none.

    The first of these is used: our own token, a login in git's `insteadOf`, `.netrc`, and git's credential helpers.
    """
    user = address.user or settings.value("credential", "username", url)
    if token := options.token():
        if not (token.isascii() and token.isprintable()):
            message = tr("The token has characters that no token has.")
            raise UserError(Code.SIGN_IN_FAILED, message, options.token_help)
        return _refuse_plain_http(address, Login(user or _user_for_token(address, token), token, tr("the token")))
    # An address has a password only if git's `insteadOf` setting, which rewrites URLs, has put one there.
    if address.password is not None:
        return Login(address.user or "", address.password, tr("the login in git's insteadOf"))
    return _from_netrc(address) or _from_helpers(address, url, user, settings, options.timeout)


def _user_for_token(address: Address, token: str) -> str:
    """Return the user name that this git server expects to come with a token."""
    match address.host.lower():
        case "bitbucket.org":
            # Atlassian's API tokens begin with "ATAT", and need another user name than access tokens do.
            return "x-bitbucket-api-token-auth" if token.startswith("ATAT") else "x-token-auth"
        case "gitee.com":
            return address.path.strip("/").partition("/")[0]  # Gitee wants the account's own name.
        case host:
            # Most servers ignore the user name. For an app's token, GitLab and GitHub expect these names.
            return "oauth2" if "gitlab" in host else "x-access-token"


def _refuse_plain_http(address: Address, login: Login) -> Login:
    """Return the login, or raise `UserError` if it would be sent to another computer over plain HTTP.

    Our own token and logins from `.netrc` are checked, because they are not tied to a scheme. A login that the user
    gave to git for this very http:// address is not checked.
    """
    # `origin` is the URL's scheme, host and port. `login.source` is a phrase such as "the token".
    if address.origin.startswith("http:") and not _LOOPBACK.fullmatch(address.host):
        message = tr(
            "session-sync did not sign in, because {login} would travel to {server} unencrypted.",
            login=login.source,
            server=address.display_name,
        )
        raise UserError(Code.TOKEN_IN_THE_CLEAR, message, tr("Use an https:// address."))
    return login


def _from_netrc(address: Address) -> Login | None:
    """Return the login that the user's `.netrc` or `_netrc` file has for the server, or None.

    The file's `default` entry, which matches every server, is never used. Otherwise a stranger could get that login by
    sending a share link that names the stranger's own server.
    """
    candidates = [Path.home() / ".netrc", Path.home() / "_netrc"]
    file = next((path for path in candidates if path.exists()), candidates[0])
    with suppress(OSError, netrc.NetrcParseError):
        # The netrc module can fail on a comment in an unexpected encoding. So create an empty `netrc` object, decode
        # the file leniently ourselves, and give the text to the object's parser.
        entries = netrc.netrc(os.devnull)
        text = file.read_text("utf-8-sig", "surrogateescape")
        entries._parse(".netrc", StringIO(text), False)  # type: ignore[attr-defined]
        user, _, secret = entries.hosts.get(address.host, ("", "", ""))
        # If the address names a user, the entry has to be for that same user.
        if secret and address.user in (None, user):
            return _refuse_plain_http(address, Login(user, secret, tr("the login in .netrc")))
    return None


def _from_helpers(address: Address, url: str, user: str | None, settings: GitSettings, timeout: float) -> Login | None:
    """Return the login that git's credential helpers have for `url`, or None if they have no password."""
    answer = ask_credential_helpers(url, user, settings, timeout)
    if not (secret := answer.get("password")):
        return None
    user = answer.get("username") or _user_for_token(address, secret)
    return Login(user, secret, tr("the login from git's credential helper"))


def ask_credential_helpers(url: str, user: str | None, settings: GitSettings, timeout: float) -> dict[str, str]:
    """Ask git's credential helpers about `url`. The result has `username` and `password` if they know them."""
    if not (helpers := settings.credential_helpers(url)):
        return {}
    parts = urlsplit(url)
    fields = {"protocol": parts.scheme, "host": parts.netloc}
    if user:
        fields["username"] = user
    if (settings.value("credential", "useHttpPath", url) or "").lower() in ("true", "yes", "on", "1"):
        fields["path"] = unquote(parts.path).strip("/")
    # `settings.git` is the path of the git program. If git is not installed, we run the helpers ourselves.
    if settings.git:
        # Always give git the path, because a helper may be configured for one path only. Git itself removes the path
        # before it asks the helper, unless `useHttpPath` is set.
        request = _format_helper_request(fields | {"path": unquote(parts.path).strip("/")})
        return _parse_helper_answer(ask_git(settings.git, ["credential", "fill"], request, timeout) or b"")
    for helper in helpers:
        fields |= _parse_helper_answer(_run_helper_without_git(helper, _format_helper_request(fields), timeout))
        if "password" in fields:
            break
    return fields


def _run_helper_without_git(helper: str, request: str, timeout: float) -> bytes:
    """Run a credential helper as gitcredentials(7) describes.

    Return its output, which is empty if the helper cannot run.
    """
    # In git's settings, a leading "!" means a shell command. A short name NAME means the program git-credential-NAME.
    is_a_command = helper.startswith("!") or os.path.isabs(helper)
    command = helper.removeprefix("!") if is_a_command else f"git-credential-{helper}"
    with suppress(OSError):
        if finished := run_captured([*shell.as_git_runs_it(command), "get"], timeout, request, **NO_PROMPT_VARIABLES):
            return finished.stdout
    return b""


def _format_helper_request(fields: dict[str, str]) -> str:
    """Return the `name=value` lines for a git credential helper, leaving out values that have control characters.

    Otherwise a crafted address with a line break could add a second `host=` line. The helper would then return the
    login for that other host, and we would send it to the attacker's server.
    """
    return "".join(f"{name}={value}\n" for name, value in fields.items() if value.isprintable())


def _parse_helper_answer(answer: bytes) -> dict[str, str]:
    """Return the `username` and `password` fields in a credential helper's output, as far as it has them."""
    fields = (line.partition("=") for line in answer.decode(errors="replace").splitlines())
    return {name: value for name, _, value in fields if name in ("username", "password")}
