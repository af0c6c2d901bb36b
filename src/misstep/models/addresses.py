"""Web addresses that a user gave, and how this machine reaches them."""

import ipaddress
import os
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from misstep.core.errors import InputError

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host == "localhost" or _in_network(host, "127.0.0.0/8") or _in_network(host, "::1")


def is_at(url: str, *domains: str) -> bool:
    """Whether the address is in one of these domains."""
    host = f".{urlsplit(url).hostname}"
    return host.endswith(tuple(f".{domain}" for domain in domains))


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for an address.

    aiohttp's `trust_env` would look it up for every request, and send what `.netrc` holds.
    """
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    exempt = proxies.get("no", "").replace(",", " ").split()
    if is_loopback(url) or proxy_bypass(f"{host}:{port}"):
        return None
    if any(_in_network(host, entry) or is_at(url, entry.removeprefix("*.")) for entry in exempt):
        return None
    scheme = parts.scheme if parts.scheme in proxies else "all"
    if not (proxy := proxies.get(scheme, "").strip()):
        return None
    if not is_web_address(proxy := proxy if "://" in proxy else f"http://{proxy}"):
        raise InputError(
            f"{scheme.upper()}_PROXY should name an HTTP proxy, as in http://proxy.example:3128; "
            "SOCKS is not supported, and a password's special characters must be percent-encoded"
        )
    return proxy


def _in_network(host: str, network: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    return False


def tls_context() -> ssl.SSLContext:
    """Trusts the system's certificates, and those in the files that the usual variables name."""
    if sys.platform == "linux":  # where truststore would read every certificate on each connection
        context = ssl.create_default_context()
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in CA_VARIABLES:
        if path := os.environ.get(name):
            try:
                context.load_verify_locations(
                    **{"capath" if Path(path).is_dir() else "cafile": path}
                )
            except OSError as error:
                raise InputError(f"cannot read the certificates in {name}: {error}") from None
    return context
