"""Connections to an HTTPS remote, through the proxy and with the certificates that git would use."""

import os
import re
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies, getproxies_environment, proxy_bypass

import truststore
import urllib3
from urllib3.util import Url, parse_url

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.address import Address
from session_sync.git.configuration import GitSettings
from session_sync.git.network.http_login import ask_credential_helpers

_SOCKS = ("socks4", "socks4a", "socks5", "socks5h")
_USUAL_PROXY_PORT = 1080


def proxy_for(address: Address, url: str, settings: GitSettings, timeout: float) -> Url | None:
    """Return the proxy that git would use. Its `auth` is the login as it is sent, without any escapes."""
    configured = settings.value("http", "proxy", url)
    if configured is None:
        proxies = getproxies()
        configured = proxies.get(url.partition(":")[0]) or proxies.get("all")
    if not configured or _is_exempt(address):
        return None
    proxy = _parse_proxy(configured.strip())
    if proxy.auth and ":" not in proxy.auth:
        answer = ask_credential_helpers(proxy._replace(auth=None).url, proxy.auth, settings, timeout)
        return proxy._replace(auth=f"{proxy.auth}:{answer.get('password', '')}")
    return proxy


def _parse_proxy(text: str) -> Url:
    # People leave the \\ of a domain account, and the #, ? or @ of a password, as they are. A URL parser would not.
    scheme, login, server = re.fullmatch(r"(?s)(?:(\w+)://)?(?:(.*)@)?(.*)", text).groups("")  # type: ignore[union-attr]
    with suppress(urllib3.exceptions.LocationParseError):
        found = parse_url(f"{scheme or 'http'}://{server}")
        # These are curl's readings, and so git's.
        scheme = "socks4" if found.scheme == "socks" else found.scheme
        if found.host and scheme in ("http", "https", *_SOCKS):
            port = found.port or (443 if scheme == "https" else _USUAL_PROXY_PORT)
            return Url(scheme, unquote(login, errors="surrogateescape") or None, found.host, port)
    remedy = "Write it as http://HOST:PORT or socks5h://HOST:PORT, in http.proxy, HTTPS_PROXY or ALL_PROXY."
    raise UserError(Code.BAD_NETWORK_SETTING, "The proxy's address is not valid.", remedy)


def pool_for(url: str, proxy: Url | None, settings: GitSettings) -> urllib3.PoolManager:
    """dulwich's own ignores most proxies, and retries behind our back."""
    headers = {"User-Agent": "git/session-sync"}
    for header in settings.values("http", "extraHeader", url):
        name, _, value = header.partition(":")
        headers = (
            headers | {name.strip(): as_header(value.strip())} if header else {"User-Agent": headers["User-Agent"]}
        )
    retries = urllib3.Retry(
        total=None,
        connect=0,
        read=0,
        other=0,
        redirect=5,
        raise_on_redirect=False,
        respect_retry_after_header=False,
        remove_headers_on_redirect={"authorization", *headers} - {"User-Agent"},
    )
    options: dict[str, Any] = {"headers": headers, "retries": retries}
    if url.startswith("https:"):
        options["ssl_context"] = context = _trust(url, settings)
        options["cert_reqs"] = context.verify_mode
    if not proxy:
        return urllib3.PoolManager(**options)
    user, _, password = (proxy.auth or "").partition(":")
    bare = proxy._replace(auth=None).url
    if proxy.scheme in _SOCKS:
        from urllib3.contrib.socks import SOCKSProxyManager

        return SOCKSProxyManager(bare, user or None, password or None, **options)
    sign_in = urllib3.make_headers(proxy_basic_auth=as_header(f"{user}:{password}") if user else None)
    return urllib3.ProxyManager(bare, proxy_headers=sign_in, **options)


def as_header(text: str) -> str:
    """Git sends UTF-8, and urllib3 Latin-1."""
    return os.fsencode(text).decode("latin-1")


def _is_exempt(address: Address) -> bool:
    """Read NO_PROXY as curl does: commas or blanks separate names and ranges, and outer dots do not count."""
    host = address.host.lower().rstrip(".")
    for entry in re.findall(r"[^,\s]+", getproxies_environment().get("no", "").lower()):
        name = entry.strip(".[]")
        if name == "*" or f".{host}".endswith(f".{name}"):
            return True
        with suppress(ValueError):
            if ip_address(host) in ip_network(name, strict=False):
                return True
    # This knows the system's own list, and entries with a port.
    return bool(proxy_bypass(address.origin.partition("://")[2]))


def _trust(url: str, settings: GitSettings) -> ssl.SSLContext:
    def file(name: str, variable: str) -> str | None:
        return os.path.expanduser(settings.value("http", name, url, variable=variable) or "") or None

    authorities = file("sslCAInfo", "GIT_SSL_CAINFO"), file("sslCAPath", "GIT_SSL_CAPATH")
    # Git for Windows names its own bundle, and yet goes by the system's store.
    if settings.value("http", "sslBackend", url) == "schannel" and not os.environ.get("GIT_SSL_CAINFO"):
        authorities = None, None
    context = (ssl.SSLContext if any(authorities) else truststore.SSLContext)(ssl.PROTOCOL_TLS_CLIENT)
    what = f"The authority's certificate {authorities[0] or authorities[1]} (GIT_SSL_CAINFO or http.sslCAInfo)"
    try:
        if any(authorities):
            context.load_verify_locations(*authorities)
        if own := file("sslCert", "GIT_SSL_CERT"):
            what = f"Your certificate {own} (GIT_SSL_CERT or http.sslCert)"
            context.load_cert_chain(own, file("sslKey", "GIT_SSL_KEY"), password="")
    except OSError:
        remedy = "Name a PEM file that needs no passphrase, or unset it."
        raise UserError(Code.BAD_NETWORK_SETTING, f"{what} cannot be read.", remedy) from None
    verifies = (settings.value("http", "sslVerify", url) or "true").lower() not in ("false", "no", "off", "0")
    if not verifies or "GIT_SSL_NO_VERIFY" in os.environ:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return context
