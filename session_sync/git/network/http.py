"""Git over HTTPS. The login goes in one header, to the remote's own origin."""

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
    connection_problem,
    login_problem,
    may_pass,
    proxy_refusal,
    rate_limited,
    status_problem,
)
from session_sync.git.network.http_login import Login, login_for
from session_sync.git.network.http_pool import as_header, pool_for, proxy_for
from session_sync.git.network.transport import LONGEST_UPLOAD_SILENCE, Transport
from session_sync.system import cache
from session_sync.system.threads import in_the_background

_USUAL_WAIT_SECONDS = 60
_LONGEST_WAIT_SECONDS = 3600


class HttpTransport(Transport):
    """To dulwich it is also the pool, so that every status is read here."""

    failures = (*Transport.failures, urllib3.exceptions.HTTPError)
    _is_public_yet: Callable[[], bool] | None = None

    @property
    def headers(self) -> dict[str, str]:
        return dict(self._pool.headers)

    def request(self, method: str, url: str, **options: Any) -> urllib3.BaseHTTPResponse:
        if self._is_public_yet:
            with suppress(UserError):
                self._is_public_yet()  # Its connection is about to be free.
        answer = self._send(method, url, **options)
        if answer.status == HTTPStatus.OK:
            return answer
        is_text = answer.headers.get("Content-Type", "").startswith("text/plain")
        words = self.quote(answer.read(1000).decode(errors="replace")) if is_text else ""
        answer.close()
        reached = parse_url(urljoin(url, answer.url or ""))
        if _origin(reached) != _origin(parse_url(self.address.origin)):
            new = f"{reached.scheme}://{reached.netloc}{(reached.path or '').partition('/info/refs')[0]}"
            message = f"{self.address.place} sends us on to {self.quote(new)}, and the login is not passed on."
            raise UserError(Code.REMOTE_MOVED, message, "If the repository is there now, use that address.")
        # Without a tunnel, a proxy answers in the host's place, with a page where git hosts use plain text.
        proxy = self._proxy if self.address.origin.startswith("http://") else None
        if answer.status == HTTPStatus.FORBIDDEN and proxy and str(proxy.scheme).startswith("http") and not is_text:
            raise proxy_refusal(proxy, self.address.place)
        is_upload = method == "POST" and url.endswith("git-receive-pack")
        if answer.status == HTTPStatus.UNAUTHORIZED or (answer.status == HTTPStatus.FORBIDDEN and not is_upload):
            has_helper = bool(self._settings.credential_helpers(self._url))
            raise login_problem(
                self.address, answer.status, words, self._login, self.access.token_help, has_helper=has_helper
            )
        raise status_problem(self.address, answer.status, words, is_upload=is_upload)

    def quote(self, words: str) -> str:
        secret = self._login and (self._login.secret or self._login.user)
        return super().quote(words.replace(secret, "***") if secret else words)

    def expect_push(self) -> None:
        """A push follows this question, and the connection stays open for it."""
        if "_pool" not in vars(self):
            self._is_public_yet = in_the_background(self._ask_anonymously).result

    def is_public(self) -> bool:
        ask, self._is_public_yet = self._is_public_yet or self._ask_anonymously, None
        return ask()

    def close(self) -> None:
        if "_pool" in vars(self):
            self._pool.clear()

    def _ask_anonymously(self) -> bool:
        """A host that cannot answer now has not said that the repository is private."""
        listing = f"{self._url.rstrip('/')}/info/refs?service=git-upload-pack"
        headers = {name: value for name, value in self.headers.items() if name == "User-Agent"}
        try:
            answer = self._send("GET", listing, headers=headers, timeout=self.access.timeout, preload_content=False)
            answer.drain_conn()
        except urllib3.exceptions.HTTPError as error:
            raise self._explain(error) from None
        if may_pass(answer.status):
            raise remote_errors.OfflineError(self.address.place, f"HTTP status {answer.status}")
        # A private host may answer with its sign-in page.
        is_git = answer.headers.get("Content-Type", "").startswith("application/x-git-")
        return answer.status == HTTPStatus.OK and is_git

    def _send(self, method: str, url: str, **options: Any) -> urllib3.BaseHTTPResponse:
        if _origin(parse_url(url)) != _origin(parse_url(self.address.origin)):
            # After a redirect, dulwich goes straight to the other host.
            private = self.headers.keys() - {"User-Agent"}
            options["headers"] = {name: value for name, value in options["headers"].items() if name not in private}
        # A host that limits strangers may still serve a login.
        is_signed_in = "authorization" in map(str.lower, options["headers"])
        record = self._folder / ("not-before" if is_signed_in else "not-anonymously-before")
        if 0 < (wait := (cache.load(record, float) or 0) - time.time()) <= _LONGEST_WAIT_SECONDS:
            raise rate_limited(self.address.place, wait)
        answer = self._pool.request(method, url, **options)
        if answer.status == HTTPStatus.TOO_MANY_REQUESTS or (answer.status >= 400 and "Retry-After" in answer.headers):
            answer.close()
            wait = _USUAL_WAIT_SECONDS
            with suppress(urllib3.exceptions.InvalidHeader):
                wait = min(urllib3.Retry().get_retry_after(answer) or wait, _LONGEST_WAIT_SECONDS)
            cache.save(record, time.time() + wait)
            raise rate_limited(self.address.place, wait)
        return answer

    @property
    def _url(self) -> str:
        return self.address.origin + self.address.path

    @cached_property
    def _login(self) -> Login | None:
        return login_for(self.address, self._url, self.access, self._settings)

    @cached_property
    def _proxy(self) -> Url | None:
        return proxy_for(self.address, self._url, self._settings, self.access.timeout)

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        return pool_for(self._url, self._proxy, self._settings)

    def _client(self) -> GitClient:
        login = self._login
        return Urllib3HttpGitClient(
            f"{self.address.origin}/",
            pool_manager=cast(urllib3.PoolManager, self),
            username=as_header(login.user) if login else None,
            password=as_header(login.secret) if login else None,
            # This only ends the thread of an exchange that we have stopped waiting for.
            timeout=self.access.timeout + LONGEST_UPLOAD_SILENCE + 1,
        )

    def _explain(self, error: Exception) -> UserError:
        return connection_problem(self.address, error, self._proxy, self.access.timeout)

    def _hang_up(self) -> None:
        """The connection stays in the pool for the next exchange."""


def _origin(url: Url) -> object:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)
