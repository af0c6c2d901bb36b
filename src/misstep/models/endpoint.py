"""A model's endpoint: its address and key, and the proxy and certificates that reach it."""

import ipaddress
import os
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from misstep.core import secrets
from misstep.core.chat import Role
from misstep.core.credentials import require_stored
from misstep.core.errors import InputError, unknown
from misstep.core.settings import OWN_MODELS, Settings
from misstep.core.values import decode
from misstep.models.providers import PROVIDERS, provider_info

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Endpoint(Struct, frozen=True):
    """The model that a provider is to connect to, and the user's settings for it.

    `--model acme/large-2` gives `provider="acme"` and `name="large-2"`. The other fields hold the
    user's flags for this role. None leaves the choice to the provider.
    """

    provider: str
    name: str
    role: Role = "agent"  # or "user" or "judge"
    base_url: str | None = None
    key_env: str | None = None  # the environment variable that holds the key
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    extra: dict[str, Any] = {}  # fields to add to each request's body
    retries: int = 5
    timeout: float = 300  # seconds of silence before a request is given up
    headers: tuple[str, ...] = ()  # each `NAME=VALUE`, as the user wrote it

    @property
    def label(self) -> str:
        """The model as the user named it, for messages."""
        return f"{self.provider}/{self.name}" if self.name else self.provider

    def flag(self, name: str) -> str:
        """Return the flag that sets `name` for this role, such as `--judge-base-url`."""
        return f"--{name}" if self.role == "agent" else f"--{self.role}-{name}"


def provider_and_name(model: str) -> tuple[str, str]:
    """Return the two parts of a model's name. Raises `InputError` if it is not one."""
    provider, _, name = model.partition("/")
    if provider not in PROVIDERS:
        problem = unknown("provider", provider, PROVIDERS.names())
        raise InputError(f"a model is named provider/name, as in openai/{model}; {problem}")
    if not name and provider != "local":
        raise InputError(f"{model!r} names no model; write {provider}/NAME")
    return provider, name


def endpoint_for(role: Role, settings: Settings) -> Endpoint:
    """Return a role's endpoint. Raises `InputError` if its flags are missing or wrong.

    The user and the judge share the agent's address and key if they have its vendor and no address
    of their own.
    """
    prefix = "" if role == "agent" else f"{role}_"
    model = settings.judge if role == "judge" else getattr(settings, f"{prefix}model")
    if model is None:
        raise InputError(f"this run needs a model for the {role}; name one with --{role}-model")
    provider, name = provider_and_name(model)
    url, key_env = getattr(settings, f"{prefix}base_url"), getattr(settings, f"{prefix}api_key_env")
    headers = getattr(settings, f"{prefix}header")
    flag = "--" if role == "agent" else f"--{role}-"
    require_stored(url, f"{flag}base-url")
    require_stored(getattr(settings, f"{prefix}extra"), f"{flag}extra")
    owner = settings.model  # of --base-url and its kin; imports have none
    if owner == OWN_MODELS:
        owner = next(iter(settings.replacements.values()), "")
    if url is None and vendor_of(owner) in (vendor_of(model), "local", ""):
        url, key_env = settings.base_url, key_env or settings.api_key_env
        headers = headers or settings.header
        require_stored(url, "--base-url")
    url = url or os.environ.get(provider_info(provider).url_variable) or None
    agent = role == "agent"
    return Endpoint(
        provider,
        name,
        role,
        url and check_base_url(url),
        key_env,
        settings.temperature if agent else None,
        settings.max_tokens if agent else None,
        settings.reasoning_effort if agent else None,
        parse_extra(getattr(settings, f"{prefix}extra")),
        settings.retries,
        settings.request_timeout,
        tuple(headers),
    )


def vendor_of(model: str) -> str:
    """Return a key that is the same for models whose providers differ only in their format."""
    provider = model.partition("/")[0]
    return provider_info(provider).url_variable or provider


def parse_extra(text: str | None) -> dict[str, Any]:
    """Return the fields of a flag such as `--extra`."""
    secrets.known.add_written(text or "")
    with suppress(ValueError):
        if isinstance(fields := decode(text or "{}"), dict):
            return fields
    raise InputError(
        f"""extra request fields are a JSON object, as in '{{"top_p": 0.9}}', not {text!r}"""
    )


def check_base_url(url: str) -> str:
    """Return the URL, trimmed. Raises `InputError` if it is malformed or holds a key."""
    secrets.known.add_written(url)
    if not is_http_url(url := url.strip()):
        raise InputError("a base URL should look like http://localhost:8000/v1")
    parts = urlsplit(url)
    if parts.username or parts.password or "key=" in parts.query.lower():
        raise InputError(
            "a base URL may not hold a secret; "
            "put the key in a variable and name it with --api-key-env"
        )
    return parts.geturl()


def read_key(endpoint: Endpoint, usual: tuple[str, ...], required: bool) -> str:
    """Return the API key from `--api-key-env`, or else from the `usual` variables.

    It is empty if there is none and none is `required`.
    """
    if endpoint.key_env and not endpoint.key_env.isidentifier():
        raise InputError(f"{endpoint.flag('api-key-env')} takes a variable's name, not the key")
    names = (endpoint.key_env,) if endpoint.key_env else usual
    for name in names:
        secrets.add(os.environ.get(name, ""), name)
    key = next((value for name in names if (value := os.environ.get(name, "").strip())), "")
    if not key and (required or endpoint.key_env):
        raise InputError(f"{endpoint.label} needs a key: set {names[0]}")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"the key in {' or '.join(names)} has characters that no key has")
    return key


# Reaching a URL


def is_http_url(url: str) -> bool:
    """Return whether this is an http or https URL with a host."""
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def is_loopback(url: str) -> bool:
    """Return whether the URL's host is this machine."""
    host = urlsplit(url).hostname or ""
    return host == "localhost" or _in_network(host, "127.0.0.0/8") or _in_network(host, "::1")


def in_domains(url: str, *domains: str) -> bool:
    """Return whether the URL's host is in one of these domains."""
    host = f".{urlsplit(url).hostname}"
    return host.endswith(tuple(f".{domain}" for domain in domains))


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for a URL, if any.

    aiohttp's `trust_env` would look it up for every request, and send what `.netrc` holds.
    """
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    exempt = proxies.get("no", "").replace(",", " ").split()
    if is_loopback(url) or proxy_bypass(f"{host}:{port}"):
        return None
    if any(
        _in_network(host, entry) or in_domains(url, entry.removeprefix("*.")) for entry in exempt
    ):
        return None
    scheme = parts.scheme if parts.scheme in proxies else "all"
    if not (proxy := proxies.get(scheme, "").strip()):
        return None
    if not is_http_url(proxy := proxy if "://" in proxy else f"http://{proxy}"):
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
    """Return a TLS context that trusts the system's certificates and those in `CA_VARIABLES`."""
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
