"""This module turns an HTTP status, or a failed connection, into an error that tells the user the cause."""

import os
import re
from http import HTTPStatus

from urllib3 import exceptions
from urllib3.util import Url

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.errors.os_reasons import os_reason
from session_sync.git import remote_errors
from session_sync.git.address import Address
from session_sync.git.network.http_login import Login
from session_sync.i18n.messages import Text, tr
from session_sync.text.formatting import comma_separated, duration
from session_sync.text.printable import line_by_line


def is_transient(status: int) -> bool:
    """Tell whether an HTTP status stands for a failure that may go away by itself."""
    return status == HTTPStatus.REQUEST_TIMEOUT or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def status_error(address: Address, status: int, server_message: Text, *, is_upload: bool) -> UserError:
    """Return the error for a failed HTTP status that is not about the login to the git server.

    `is_upload` tells whether the request that failed was sending a push.
    """
    server = address.display_name
    cause = comma_separated([tr("HTTP status {status}", status=status), server_message])
    if status == HTTPStatus.NOT_FOUND:
        return remote_errors.missing(address.text)
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return _proxy_login_error()
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        too_large = tr("it is larger than the server takes at once (HTTP status 413)")
        return remote_errors.PushRejectedError(server, too_large)
    if is_transient(status):
        return remote_errors.OfflineError(server, cause)
    if is_upload:
        return remote_errors.PushRejectedError(server, cause)
    return remote_errors.bad_response(server, cause)


def login_error(
    address: Address, status: int, server_message: Text, login: Login | None, token_help: Text, *, has_helper: bool
) -> UserError:
    """Return the error for status 401 or 403, which says whether the login was missing, refused or not allowed.

    `token_help` is the advice on where to put a token. `has_helper` says whether git has a credential helper for this
    address.
    """
    if not login:
        if has_helper:
            cause = tr("it wants a token, and git's credential helper gave no login without asking")
        else:
            cause = tr("it wants a token, and none is set")
        return remote_errors.sign_in_failed(address.display_name, cause, token_help)
    # `login.source` says where the login came from, such as "the token".
    if status == HTTPStatus.UNAUTHORIZED:
        cause = tr("{login} was refused", login=login.source)
    else:
        cause = tr("{login} may not do that (403)", login=login.source)
    if server_message:
        cause = tr("{refusal}: {server_message}", refusal=cause, server_message=server_message)
    # Build the repository's URL with a placeholder for the user name. `origin` is its scheme, host and port.
    example = address.origin.replace("://", "://NAME@") + address.path
    user_name_help = tr(
        "If the server checks the user name that comes with a token, put yours in the address: {address}",
        address=example,
    )
    return remote_errors.sign_in_failed(address.display_name, cause, line_by_line([token_help, user_name_help]))


def rate_limited(server: str, seconds: float) -> UserError:
    """Return the error for a server that asks us to wait that many seconds."""
    message = tr(
        "{server} is busy or has had too many requests, and asks us to wait {duration}.",
        server=server,
        duration=duration(seconds),
    )
    remedy = tr("Syncing continues after that. If this happens often, run the timer less often.")
    return UserError(Code.RATE_LIMITED, message, remedy)


def connection_error(address: Address, error: Exception, proxy: Url | None, timeout: float) -> UserError:
    """Return the error for a request that got no usable response. The cause is mostly read from the error's text."""
    server = address.display_name
    error_text = str(error)
    if specific_error := _proxy_error(error_text, proxy, server) or _tls_error(error_text, server):
        return specific_error
    # The real failure may be wrapped twice: as the error's `__cause__`, and then as urllib3's `reason`.
    cause = error.__cause__ or error
    if isinstance(getattr(cause, "reason", cause), exceptions.ReadTimeoutError):
        return remote_errors.stalled(server, timeout)
    if isinstance(cause, exceptions.HTTPError | ConnectionError):
        # `netloc` is only the proxy's host and port. Its whole address may hold a password.
        route = tr("{server} through the proxy at {proxy}", server=server, proxy=proxy.netloc) if proxy else server
        return remote_errors.OfflineError(route, _connection_failure(error_text))
    return remote_errors.bad_response(server, tr("its answer was not in git's protocol"))


def _connection_failure(error_text: str) -> Text:
    """Return why a connection failed, without the rest of urllib3's error text."""
    # Take the words after an error number, as in "[Errno 111] Connection refused" or a SOCKS proxy's "0x05: ...".
    match = re.search(r"(?:\[(?:Errno|WinError) (-?\d{1,9})\]|0x0\d:) ([\w ]+)", error_text)
    if not match:
        return tr("the connection broke")
    number, words = int(match[1] or 0), match[2]
    # A failed name lookup has error numbers of its own, which `os_reason` would mistake for the system's.
    return os_reason(OSError(number, words)) if words == os.strerror(number) else words


def _proxy_error(error_text: str, proxy: Url | None, server: str) -> UserError | None:
    """Return the error for a proxy that wants a login or refuses us, or None if the text shows neither."""
    # An HTTP proxy answers the request for a tunnel with a status, where 407 asks for a login.
    tunnel_status = re.search(r"Tunnel connection failed: (\d+)", error_text)
    if (tunnel_status and tunnel_status[1] == "407") or "SOCKS5 authentication" in error_text:
        return _proxy_login_error()
    is_tunnel_refused = tunnel_status and not is_transient(int(tunnel_status[1]))
    # These are the SOCKS library's texts for a proxy that speaks another protocol, or that rejects the request.
    is_socks_refused = re.search("sent invalid data|not allowed|0x5b", error_text)
    if proxy and (is_tunnel_refused or is_socks_refused):
        return proxy_refusal(proxy, server)
    return None


def _tls_error(error_text: str, server: str) -> UserError | None:
    """Return the error for an untrusted certificate or a failed TLS handshake, or None if the text shows neither."""
    if re.search("CERTIFICATE_VERIFY_FAILED|SSLCertVerificationError", error_text):
        if failure := re.search(r"verify failed: ([^(]+?)\.? \(", error_text):
            message = tr("The certificate of {server} is not trusted: {cause}.", server=server, cause=failure[1])
        else:
            message = tr("The certificate of {server} is not trusted.", server=server)
        remedy = tr("If a private authority signed it, name that authority's file in GIT_SSL_CAINFO.")
        return UserError(Code.CERTIFICATE_UNTRUSTED, message, remedy)
    tls_failure = re.search(r"\[SSL(?:: (\w+))?\] ([\w ]+)", error_text)
    # "EOF" only means that the connection broke during TLS, which the caller reports as being offline.
    if not tls_failure or "EOF" in tls_failure[0]:
        return None
    # OpenSSL uses these words when the answer is in another protocol, such as plain HTTP.
    if re.search("WRONG_VERSION|record layer", tls_failure[0]):
        message = tr("{server} does not speak HTTPS on that port.", server=server)
    else:
        message = tr("{server} refused a secure connection ({cause}).", server=server, cause=tls_failure[2].strip())
    return UserError(Code.REMOTE_ERROR, message, tr("Check the address's scheme and port."))


def proxy_refusal(proxy: Url, server: str) -> UserError:
    """Return the error for a proxy that refuses to connect us to the git server."""
    message = tr("The proxy at {proxy} does not let us through to {server}.", proxy=proxy.netloc, server=server)
    remedy = tr("Check the proxy's rules and its scheme, or name the server in NO_PROXY.")
    return UserError(Code.PROXY_REFUSED, message, remedy)


def _proxy_login_error() -> UserError:
    """Return the error for a proxy whose user name and password are missing or wrong."""
    remedy = tr("Put the right login in the proxy's address, as http://NAME:PASSWORD@HOST:PORT.")
    return UserError(Code.PROXY_REFUSED, tr("The proxy wants a login."), remedy)
