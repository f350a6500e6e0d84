"""Git over HTTPS with a token. The token goes in one header, to the remote's own origin."""

import os
import re
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from dulwich.client import GitClient, HTTPProxyUnauthorized, HTTPUnauthorized, Urllib3HttpGitClient
from dulwich.errors import NotGitRepository

from session_sync.errors import Code, Problem
from session_sync.git import faults
from session_sync.git.internals import http_status_of
from session_sync.git.network.transport import Transport

_LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")
# GitHub wants this name for an app's token; hosts ignore the name that comes with a personal one.
_TOKEN_USER = "x-access-token"


class HttpTransport(Transport):
    failures = (*Transport.failures, HTTPUnauthorized, HTTPProxyUnauthorized, urllib3.exceptions.HTTPError)

    def quote(self, words: str) -> str:
        return super().quote(words.replace(self._token, "***") if self._token else words)

    def is_public(self, cache_folder: Path) -> bool:
        """A host that cannot answer now has not said that the repository is private."""
        url = urlsplit(self.address.text)
        listing = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}/info/refs"
        try:
            answer = self._pool.request(
                "GET", f"{listing}?service=git-upload-pack", timeout=self.access.timeout, preload_content=False
            )
            answer.drain_conn()
        except urllib3.exceptions.HTTPError as error:
            raise self._explain(error) from None
        if _may_pass(answer.status):
            raise faults.offline(self.address.place, f"HTTP status {answer.status}")
        # A private host may answer with its sign-in page.
        is_git = answer.headers.get("Content-Type", "").startswith("application/x-git-")
        return answer.status == HTTPStatus.OK and is_git

    @cached_property
    def _token(self) -> str | None:
        token = self.access.token()
        if token and self.address.text.lower().startswith("http:") and not _LOOPBACK.fullmatch(self.address.host):
            raise Problem(
                Code.TOKEN_IN_THE_CLEAR,
                f"The token would travel to {self.address.place} unencrypted.",
                "Use an https:// address.",
            )
        return token

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        # dulwich's own pool ignores HTTPS_PROXY, and retries behind our back.
        retries = urllib3.Retry(total=None, connect=0, read=0, other=0, redirect=5)
        authorities = os.environ.get("GIT_SSL_CAINFO") or None
        headers = {"User-Agent": "git/session-sync"}
        proxy = None if proxy_bypass(self.address.host) else getproxies().get(urlsplit(self.address.text).scheme)
        if not proxy:
            return urllib3.PoolManager(headers=headers, retries=retries, ca_certs=authorities)
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        login = urllib3.util.parse_url(proxy).auth
        sign_in = urllib3.make_headers(proxy_basic_auth=unquote(login) if login else None)
        return urllib3.ProxyManager(
            proxy, headers=headers, proxy_headers=sign_in, retries=retries, ca_certs=authorities
        )

    def _client(self) -> GitClient:
        url = urlsplit(self.address.text)
        return Urllib3HttpGitClient(
            f"{url.scheme}://{url.netloc.rpartition('@')[2]}/",
            pool_manager=self._pool,
            username=(self.address.user or _TOKEN_USER) if self._token else None,
            password=self._token,
            timeout=self.access.timeout,
        )

    def _explain(self, error: Exception) -> Problem:
        place = self.address.place
        if isinstance(error, HTTPUnauthorized):
            fault = "the token was refused" if self._token else "it wants a token, and none is set"
            return faults.sign_in_failed(place, fault, self.access.token_help)
        if isinstance(error, HTTPProxyUnauthorized):
            return faults.sign_in_failed("the proxy", "it wants a login", "Put one in HTTPS_PROXY.")
        if isinstance(error, NotGitRepository):
            return faults.missing(self.address.text)
        if status := http_status_of(error):
            if status == HTTPStatus.FORBIDDEN:
                return faults.sign_in_failed(place, "this token may not do that (403)", self.access.token_help)
            return (faults.offline if _may_pass(status) else faults.garbled)(place, f"HTTP status {status}")
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return Problem(
                Code.CERTIFICATE_UNTRUSTED,
                f"The certificate of {place} is not trusted.",
                "If a private authority signed it, name that authority's file in GIT_SSL_CAINFO.",
            )
        cause = error.__cause__ or error
        if isinstance(getattr(cause, "reason", cause), urllib3.exceptions.ReadTimeoutError):
            return faults.stalled(place, self.access.timeout)
        if isinstance(cause, urllib3.exceptions.HTTPError | ConnectionError):
            reason = re.search(r"\[Errno -?\d+\] ([\w ]+)", str(error))
            return faults.offline(place, reason[1] if reason else "the connection broke")
        return faults.garbled(place, "its answer was not in git's protocol")

    def _unblock(self) -> None:
        """Each socket has a timeout of its own."""

    def _hang_up(self) -> None:
        """The connection stays in the pool for the next exchange."""


def _may_pass(status: int) -> bool:
    return status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500
