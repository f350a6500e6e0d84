"""Reads the cause of a failure out of an HTTP status, or out of a connection that gave none."""

import re
from http import HTTPStatus

from urllib3 import exceptions
from urllib3.util import Url

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.git.network.http_login import Login
from session_sync.text.formatting import duration


def may_pass(status: int) -> bool:
    return status == HTTPStatus.REQUEST_TIMEOUT or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def status_problem(address: Address, status: int, words: str, *, is_upload: bool) -> UserError:
    place, cause = address.place, f"HTTP status {status}{f', {words}' if words else ''}"
    if status == HTTPStatus.NOT_FOUND:
        return remote_errors.missing(address.text)
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return _proxy_login()
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return remote_errors.PushRejectedError(place, "it is larger than the server takes at once (HTTP status 413)")
    if may_pass(status):
        return remote_errors.OfflineError(place, cause)
    return (remote_errors.PushRejectedError if is_upload else remote_errors.bad_response)(place, cause)


def login_problem(
    address: Address, status: int, words: str, login: Login | None, token_help: str, *, has_helper: bool
) -> UserError:
    if not login:
        fault = "git's credential helper gave no login without asking" if has_helper else "none is set"
        return remote_errors.sign_in_failed(address.place, f"it wants a token, and {fault}", token_help)
    fault = "was refused" if status == HTTPStatus.UNAUTHORIZED else "may not do that (403)"
    example = address.origin.replace("://", "://NAME@") + address.path
    remedy = (
        f"{token_help}    If the host checks the user name that comes with a token, put yours in the address: {example}"
    )
    return remote_errors.sign_in_failed(address.place, f"{login.source} {fault}{f': {words}' if words else ''}", remedy)


def rate_limited(place: str, seconds: float) -> UserError:
    message = f"{place} is busy or has had too many requests, and asks us to wait {duration(seconds)}."
    return UserError(
        Code.RATE_LIMITED, message, "Syncing goes on after that. If it happens often, run the timer less often."
    )


def connection_problem(address: Address, error: Exception, proxy: Url | None, timeout: float) -> UserError:
    place, said, cause = address.place, str(error), error.__cause__ or error
    tunnel = re.search(r"Tunnel connection failed: (\d+)", said)
    if (tunnel and tunnel[1] == "407") or re.search("SOCKS5 authentication", said):
        return _proxy_login()
    if proxy and ((tunnel and not may_pass(int(tunnel[1]))) or re.search("sent invalid data|not allowed|0x5b", said)):
        return proxy_refusal(proxy, place)
    if re.search("CERTIFICATE_VERIFY_FAILED|SSLCertVerificationError", said):
        why = re.search(r"verify failed: ([^(]+?)\.? \(", said)
        message = f"The certificate of {place} is not trusted{f': {why[1]}' if why else ''}."
        remedy = "If a private authority signed it, name that authority's file in GIT_SSL_CAINFO."
        return UserError(Code.CERTIFICATE_UNTRUSTED, message, remedy)
    if (tls := re.search(r"\[SSL(?:: (\w+))?\] ([\w ]+)", said)) and "EOF" not in tls[0]:
        is_plain = re.search("WRONG_VERSION|record layer", tls[0])
        fault = "does not speak HTTPS on that port" if is_plain else f"refused a secure connection ({tls[2].strip()})"
        return UserError(Code.REMOTE_ERROR, f"{place} {fault}.", "Check the address's scheme and port.")
    if isinstance(getattr(cause, "reason", cause), exceptions.ReadTimeoutError):
        return remote_errors.stalled(place, timeout)
    if isinstance(cause, exceptions.HTTPError | ConnectionError):
        reason = re.search(r"(?:\[(?:Errno|WinError) -?\d+\]|0x0\d:) ([\w ]+)", said)
        way = f"{place} through the proxy at {proxy.netloc}" if proxy else place
        return remote_errors.OfflineError(way, reason[1] if reason else "the connection broke")
    return remote_errors.bad_response(place, "its answer was not in git's protocol")


def proxy_refusal(proxy: Url, place: str) -> UserError:
    message = f"The proxy at {proxy.netloc} does not let us through to {place}."
    return UserError(Code.PROXY_REFUSED, message, "Check its rules and its scheme, or name the host in NO_PROXY.")


def _proxy_login() -> UserError:
    remedy = "Put the right one in the proxy's address, as http://NAME:PASSWORD@HOST:PORT."
    return UserError(Code.PROXY_REFUSED, "The proxy wants a login.", remedy)
