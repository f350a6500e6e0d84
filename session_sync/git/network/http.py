"""This module is the transport for git over HTTPS. The login is sent in one header, and only to the remote's origin."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import urljoin

import urllib3
from dulwich.client import GitClient, Urllib3HttpGitClient
from urllib3.util import Url, parse_url

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git import remote_errors
from session_sync.git.network.http_errors import (
    connection_error,
    is_transient,
    login_error,
    proxy_refusal,
    rate_limited,
    status_error,
)
from session_sync.git.network.http_login import Login, login_for
from session_sync.git.network.http_pool import as_header, pool_for, proxy_for
from session_sync.git.network.transport import LONGEST_UPLOAD_SILENCE, Transport
from session_sync.i18n.messages import Text, tr
from session_sync.system import cache
from session_sync.system.threads import in_the_background

_DEFAULT_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3600
_LONGEST_ANSWER_BYTES = 1000


class HttpTransport(Transport):
    """This transport talks to a git server over HTTP or HTTPS.

    dulwich is given this object in place of a urllib3 connection pool. Every request therefore passes through
    `request`, which turns a failed HTTP status into a helpful error.
    """

    connection_errors = (*Transport.connection_errors, urllib3.exceptions.HTTPError)
    _wait_for_public_check: Callable[[], bool] | None = None
    """A function that waits for the result of the check that `expect_push` started, if it started one."""

    @property
    def headers(self) -> dict[str, str]:
        """Return the headers to send with every request. dulwich expects this attribute on a connection pool."""
        return dict(self._pool.headers)

    def request(self, method: str, url: str, **request_options: Any) -> urllib3.BaseHTTPResponse:
        """Send a request for dulwich and return the response. Raise `UserError` for any status other than 200."""
        if self._wait_for_public_check:
            # `expect_push` is checking in the background whether the repository is public. Wait for that check, so
            # that this request can reuse its connection. `is_public` reports any error of the check.
            with suppress(UserError):
                self._wait_for_public_check()
        response = self._send(method, url, **request_options)
        if response.status == HTTPStatus.OK:
            return response
        raise self._response_error(method, url, response)

    def _response_error(self, method: str, url: str, response: urllib3.BaseHTTPResponse) -> UserError:
        """Close a failed response, and return the error that best explains the failure to the user.

        The causes are tried in this order: a redirect to another server, a proxy's refusal, the login, and the status.
        """
        status = response.status
        is_text = response.headers.get("Content-Type", "").startswith("text/plain")
        server_message = self._quote_answer(response) if is_text else ""
        response.close()
        final_url = parse_url(urljoin(url, response.url or ""))
        # Here an origin is a URL's scheme, host and port. If the origin has changed, we were redirected.
        if _origin(final_url) != _origin(parse_url(self.address.origin)):
            new_address = f"{final_url.scheme}://{final_url.netloc}{(final_url.path or '').partition('/info/refs')[0]}"
            message = tr(
                "{server} redirects to {address}, and the login is not passed on.",
                server=self.address.display_name,
                address=self.quote(new_address),
            )
            return UserError(Code.REMOTE_MOVED, message, tr("If the repository is there now, use that address."))
        # Over plain HTTP, a 403 can come from the proxy instead of the git server. Git servers explain a 403 in plain
        # text and proxies send a web page, so a 403 without plain text is blamed on the proxy.
        proxy = self._proxy if self.address.origin.startswith("http://") else None
        if status == HTTPStatus.FORBIDDEN and proxy and str(proxy.scheme).startswith("http") and not is_text:
            return proxy_refusal(proxy, self.address.display_name)
        # A 403 during a push's upload means that the push was refused. Any other 403 is blamed on the login.
        is_upload = method == "POST" and url.endswith("git-receive-pack")
        if status == HTTPStatus.UNAUTHORIZED or (status == HTTPStatus.FORBIDDEN and not is_upload):
            has_helper = bool(self._settings.credential_helpers(self._url))
            return login_error(
                self.address, status, server_message, self._login, self.options.token_help, has_helper=has_helper
            )
        return status_error(self.address, status, server_message, is_upload=is_upload)

    def quote(self, text: str) -> Text:
        """Return a server's message in a form that is safe to show and save, with our own login masked."""
        return super().quote(self._masked(text))

    def _quote_answer(self, response: urllib3.BaseHTTPResponse) -> Text:
        """Read the beginning of a plain-text response, and return it in a form that is safe to show and save."""
        answer = response.read(_LONGEST_ANSWER_BYTES)
        text = self._masked(answer.decode(errors="replace"))
        if len(answer) == _LONGEST_ANSWER_BYTES:
            # The text may end in the middle of a credential, which would then not be recognised. Drop as much as our
            # own secret could fill, and then the last word, which could be part of any other credential.
            text = re.sub(r"[!-~]+\Z", "", text[: max(len(text) - len(self._secret), 0)])
        return super().quote(text)

    def _masked(self, text: str) -> str:
        return text.replace(self._secret, "***") if self._secret else text

    @property
    def _secret(self) -> str:
        """Return the secret part of our login, or "". If the login has no password, its user name is the token."""
        return (self._login.secret or self._login.user) if self._login else ""

    def expect_push(self) -> None:
        """Start checking in the background whether the repository is public, unless a connection was already made.

        The caller will ask `is_public` before it pushes. Starting now saves that wait, and also opens the connection
        that the push will reuse.
        """
        if not self._has_pool:
            self._wait_for_public_check = in_the_background(self._check_anonymous_access).result

    def is_public(self) -> bool:
        """Tell whether the repository can be read without a login.

        If `expect_push` has started this check in the background, use that result once. Later calls ask the server.
        """
        check = self._wait_for_public_check or self._check_anonymous_access
        self._wait_for_public_check = None
        return check()

    def close(self) -> None:
        if self._has_pool:
            self._pool.clear()

    def _check_anonymous_access(self) -> bool:
        """Ask for the list of refs without a login, and tell whether the server gives it.

        Raise `UserError` if the server cannot answer now, because that does not show that the repository is private.
        """
        refs_url = f"{self._url.rstrip('/')}/info/refs?service=git-upload-pack"
        # Send only the User-Agent, because any other header could carry a login.
        headers = {name: value for name, value in self.headers.items() if name == "User-Agent"}
        try:
            response = self._send("GET", refs_url, headers=headers, timeout=self.options.timeout, preload_content=False)
            response.drain_conn()
        except urllib3.exceptions.HTTPError as error:
            raise self._to_user_error(error) from None
        if is_transient(response.status):
            raise remote_errors.OfflineError(
                self.address.display_name, tr("HTTP status {status}", status=response.status)
            )
        # A private server may answer 200 with its sign-in page, so also check that the answer is in git's protocol.
        is_git = response.headers.get("Content-Type", "").startswith("application/x-git-")
        return response.status == HTTPStatus.OK and is_git

    def _send(self, method: str, url: str, **request_options: Any) -> urllib3.BaseHTTPResponse:
        """Send one request and return the response, whatever its status, unless the server is rate-limiting us.

        In that case raise `UserError`, and save the server's waiting time so that later runs send nothing until it is
        over.
        """
        # Here an origin is a URL's scheme, host and port.
        if _origin(parse_url(url)) != _origin(parse_url(self.address.origin)):
            # After a redirect, dulwich sends its next requests straight to the other server. The extra headers from
            # git's configuration may hold credentials for the original server, so remove those headers.
            private_headers = self.headers.keys() - {"User-Agent"}
            request_options["headers"] = {
                name: value for name, value in request_options["headers"].items() if name not in private_headers
            }
        # The file holds the time until which the server told us to wait. Requests with and without a login have
        # separate files, because a server that limits anonymous requests may still serve signed-in users.
        is_signed_in = "authorization" in map(str.lower, request_options["headers"])
        not_before_file = self._cache_folder / ("not-before" if is_signed_in else "not-anonymously-before")
        wait = (cache.load(not_before_file, float) or 0) - time.time()
        # We never save a longer wait than this, so a longer one means that the clock was set back, and is ignored.
        if 0 < wait <= _LONGEST_WAIT_SECONDS:
            raise rate_limited(self.address.display_name, wait)
        response = self._pool.request(method, url, **request_options)
        # Some servers signal a rate limit by another error status, together with a Retry-After header.
        if response.status == HTTPStatus.TOO_MANY_REQUESTS or (
            response.status >= 400 and "Retry-After" in response.headers
        ):
            response.close()
            wait = _DEFAULT_WAIT_SECONDS
            with suppress(urllib3.exceptions.InvalidHeader):
                wait = min(urllib3.Retry().get_retry_after(response) or wait, _LONGEST_WAIT_SECONDS)
            cache.save(not_before_file, time.time() + wait)
            raise rate_limited(self.address.display_name, wait)
        return response

    @property
    def _url(self) -> str:
        """Return the repository's URL without a user name. `origin` is the address's scheme, host and port."""
        return self.address.origin + self.address.path

    @cached_property
    def _login(self) -> Login | None:
        return login_for(self.address, self._url, self.options, self._settings)

    @cached_property
    def _proxy(self) -> Url | None:
        return proxy_for(self.address, self._url, self._settings, self.options.timeout)

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        return pool_for(self._url, self._proxy, self._settings)

    @property
    def _has_pool(self) -> bool:
        """Tell whether the cached property `_pool`, the connection pool, has been created, without creating it."""
        return "_pool" in vars(self)

    def _make_client(self) -> GitClient:
        """Return a dulwich client that uses our login, and that sends its requests through this object.

        `origin` is the address's scheme, host and port. `as_header` recodes text so that it is sent as UTF-8.
        """
        login = self._login
        return Urllib3HttpGitClient(
            f"{self.address.origin}/",
            pool_manager=cast(urllib3.PoolManager, self),
            username=as_header(login.user) if login else None,
            password=as_header(login.secret) if login else None,
            # `Transport.wait_for` enforces the real timeout. This longer timeout only makes sure that the background
            # thread ends after we have stopped waiting for it.
            timeout=self.options.timeout + LONGEST_UPLOAD_SILENCE + 1,
        )

    def _to_user_error(self, error: Exception) -> UserError:
        return connection_error(self.address, error, self._proxy, self.options.timeout)

    def _hang_up(self) -> None:
        """Do nothing, because the connection stays in the pool for the next exchange."""


def _origin(url: Url) -> object:
    """Return the (scheme, host, port) of a URL for comparison, with the default port filled in."""
    default_port = 443 if url.scheme == "https" else 80
    return url.scheme, url.host, url.port or default_port
