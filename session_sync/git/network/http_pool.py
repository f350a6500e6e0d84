"""This module makes the connection pool for an HTTPS remote, with the proxy and certificates that git would use."""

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
from session_sync.i18n.messages import tr

_SOCKS_SCHEMES = ("socks4", "socks4a", "socks5", "socks5h")
_DEFAULT_PROXY_PORT = 1080


def proxy_for(address: Address, url: str, settings: GitSettings, timeout: float) -> Url | None:
    """Return the proxy that git would use for `url`, or None. The result's `auth` is `user:password`, unescaped.

    If the proxy's address has a user name and no password, git's credential helpers are asked for the password.
    """
    configured = settings.value("http", "proxy", url)
    # Git's setting wins, and an empty one turns the proxy off. If it is unset, use the environment or the system.
    if configured is None:
        proxies = getproxies()
        configured = proxies.get(url.partition(":")[0]) or proxies.get("all")
    if not configured or _bypasses_proxy(address):
        return None
    proxy = _parse_proxy(configured.strip())
    if proxy.auth and ":" not in proxy.auth:
        answer = ask_credential_helpers(proxy._replace(auth=None).url, proxy.auth, settings, timeout)
        return proxy._replace(auth=f"{proxy.auth}:{answer.get('password', '')}")
    return proxy


def _parse_proxy(text: str) -> Url:
    """Parse a proxy's address as git does, with the default scheme and port, or raise `UserError`."""
    # Split off the login before parsing the URL. People write DOMAIN\user, or a password with #, ? or @, without
    # escaping these characters, and a URL parser would then split the address in the wrong place.
    scheme, login, server = re.fullmatch(r"(?s)(?:(\w+)://)?(?:(.*)@)?(.*)", text).groups("")  # type: ignore[union-attr]
    with suppress(urllib3.exceptions.LocationParseError):
        parsed = parse_url(f"{scheme or 'http'}://{server}")
        # The meaning of "socks" and the default ports are those of curl, which git uses.
        scheme = "socks4" if parsed.scheme == "socks" else parsed.scheme
        if parsed.host and scheme in ("http", "https", *_SOCKS_SCHEMES):
            port = parsed.port or (443 if scheme == "https" else _DEFAULT_PROXY_PORT)
            return Url(scheme, unquote(login, errors="surrogateescape") or None, parsed.host, port)
    remedy = tr("Write it as http://HOST:PORT or socks5h://HOST:PORT, in http.proxy, HTTPS_PROXY or ALL_PROXY.")
    raise UserError(Code.BAD_NETWORK_SETTING, tr("The proxy's address is not valid."), remedy)


def pool_for(url: str, proxy: Url | None, settings: GitSettings) -> urllib3.PoolManager:
    """Return a connection pool for `url` that uses the proxy, and git's extra headers and TLS settings.

    dulwich's own pool ignores most proxies, and retries without telling us.
    """
    headers = {"User-Agent": "git/session-sync"}
    for header in settings.values("http", "extraHeader", url):
        if header:
            name, _, value = header.partition(":")
            headers[name.strip()] = as_header(value.strip())
        else:
            # As in git, an empty value cancels the extra headers before it.
            headers = {"User-Agent": headers["User-Agent"]}
    # Follow redirects, but never retry a failed request, because our own code decides about retries.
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
        context = _ssl_context(url, settings)
        options["ssl_context"] = context
        options["cert_reqs"] = context.verify_mode
    if not proxy:
        return urllib3.PoolManager(**options)
    user, _, password = (proxy.auth or "").partition(":")
    proxy_url = proxy._replace(auth=None).url
    if proxy.scheme in _SOCKS_SCHEMES:
        from urllib3.contrib.socks import SOCKSProxyManager

        return SOCKSProxyManager(proxy_url, user or None, password or None, **options)
    proxy_login = as_header(f"{user}:{password}") if user else None
    proxy_headers = urllib3.make_headers(proxy_basic_auth=proxy_login)
    return urllib3.ProxyManager(proxy_url, proxy_headers=proxy_headers, **options)


def as_header(text: str) -> str:
    """Recode text so that urllib3, which encodes headers as Latin-1, sends the UTF-8 bytes that git would send."""
    return os.fsencode(text).decode("latin-1")


def _bypasses_proxy(address: Address) -> bool:
    """Tell whether NO_PROXY, or the system's own list, says to reach this server without the proxy.

    NO_PROXY is read as git's HTTP library, curl, reads it. Its entries are host names or IP ranges, separated by commas
    or blanks. A name also covers its subdomains, and dots at the ends of a name are ignored.
    """
    host = address.host.lower().rstrip(".")
    for entry in re.findall(r"[^,\s]+", getproxies_environment().get("no", "").lower()):
        name = entry.strip(".[]")
        if name == "*" or f".{host}".endswith(f".{name}"):
            return True
        with suppress(ValueError):
            if ip_address(host) in ip_network(name, strict=False):
                return True
    # Finally ask the standard library, which also checks the system's list and NO_PROXY entries that have a port.
    # `origin` is "scheme://host:port", so the argument is the host with any port.
    return bool(proxy_bypass(address.origin.partition("://")[2]))


def _ssl_context(url: str, settings: GitSettings) -> ssl.SSLContext:
    """Return the TLS settings that git would use: trusted authorities, a client certificate, and whether to verify.

    If no authority is configured, the operating system's trust store is used.
    """

    def configured_path(name: str, variable: str) -> str | None:
        value = settings.value("http", name, url, variable=variable)
        return os.path.expanduser(value) if value else None

    ca_file = configured_path("sslCAInfo", "GIT_SSL_CAINFO")
    ca_folder = configured_path("sslCAPath", "GIT_SSL_CAPATH")
    # Git for Windows sets sslCAInfo by default, but ignores it with the "schannel" backend and uses the system's trust
    # store. Do the same, or a certificate that git trusts could be refused here.
    if settings.value("http", "sslBackend", url) == "schannel" and not os.environ.get("GIT_SSL_CAINFO"):
        ca_file = ca_folder = None
    # `truststore` is a library that checks certificates against the operating system's trust store.
    authority = ca_file or ca_folder
    context_class = ssl.SSLContext if authority else truststore.SSLContext
    context = context_class(ssl.PROTOCOL_TLS_CLIENT)
    message_on_failure = tr(
        "The authority's certificate {file} (GIT_SSL_CAINFO or http.sslCAInfo) cannot be read.", file=authority
    )
    try:
        if authority:
            context.load_verify_locations(ca_file, ca_folder)
        if client_certificate := configured_path("sslCert", "GIT_SSL_CERT"):
            message_on_failure = tr(
                "Your certificate {file} (GIT_SSL_CERT or http.sslCert) cannot be read.", file=client_certificate
            )
            # The empty password makes an encrypted key fail at once, where OpenSSL would otherwise prompt for it.
            context.load_cert_chain(client_certificate, configured_path("sslKey", "GIT_SSL_KEY"), password="")
    except OSError:
        remedy = tr("Name a PEM file that needs no passphrase, or remove that setting.")
        raise UserError(Code.BAD_NETWORK_SETTING, message_on_failure, remedy) from None
    verifies = (settings.value("http", "sslVerify", url) or "true").lower() not in ("false", "no", "off", "0")
    if not verifies or "GIT_SSL_NO_VERIFY" in os.environ:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return context
