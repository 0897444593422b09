"""Whom every engine trusts, which proxy it goes through, and how a request begins."""

from __future__ import annotations

import os
import ssl
from functools import lru_cache
from urllib.parse import SplitResult

from trueup.errors import ConfigError
from trueup.transports.engines import Address
from trueup.transports.settings import basic_auth, split_url


def tls_context() -> ssl.SSLContext:
    """Trusts the system's CAs, certifi's, and those in ``SSL_CERT_FILE`` and ``SSL_CERT_DIR``."""
    return _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)  # loading the certificates takes tens of milliseconds
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context()  # OpenSSL reads the two variables itself
    context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    return context


def proxy_for(url: SplitResult) -> SplitResult | None:
    """The proxy that ``HTTP_PROXY``, ``HTTPS_PROXY``, ``ALL_PROXY`` and ``NO_PROXY`` choose."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None  # spares the import
    # Not getproxies(): on macOS it asks the system, which crashes a forked child.
    from urllib.request import (  # type: ignore[attr-defined]
        getproxies_environment,
        proxy_bypass_environment,
    )

    proxies = getproxies_environment()
    scheme = url.scheme if url.scheme in proxies else "all"
    proxy = proxies.get(scheme)
    if not proxy or any(proxy_bypass_environment(h, proxies) for h in (url.netloc, url.hostname)):
        return None
    variable = f"{scheme.upper()}_PROXY"
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not proxy.startswith("http://"):
        raise ConfigError(
            f"{variable} is not an http:// proxy. For another kind, pass an httpx client that "
            "uses it as HTTPTransport(http_client=...)."
        )
    return split_url(proxy, variable)


def proxy_headers(proxy: SplitResult) -> dict[str, str]:
    return {} if proxy.username is None else {"proxy-authorization": basic_auth(proxy)}


def request_head(address: Address, proxy: SplitResult | None) -> bytes:
    """Up to the value of Content-Length. Its parts were checked when the address was made."""
    url, headers = address.url, {"host": address.url.netloc, **address.headers}
    target = url._replace(scheme="", netloc="")
    if proxy and url.scheme == "http":
        target = url
        headers |= proxy_headers(proxy)
    lines = [f"{address.method} {target.geturl()} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "content-length: "]).encode()
