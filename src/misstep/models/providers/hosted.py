"""The providers for OpenAI, Anthropic and Gemini, and for servers that speak their formats."""

import os
import re
from contextlib import AbstractAsyncContextManager
from functools import cache

from yarl import URL

from misstep.core import secrets
from misstep.core.chat import Model
from misstep.core.secrets import read_headers
from misstep.models.client import ModelServer, http_model
from misstep.models.endpoint import Endpoint, in_domains, read_key
from misstep.models.formats import anthropic, gemini, openai_chat, openai_responses
from misstep.models.formats.base import WireFormat
from misstep.models.providers import ANTHROPIC_KEYS, GEMINI_KEYS, OPENAI_KEYS

ModelConnection = AbstractAsyncContextManager[Model]

OPENAI_URL = "https://api.openai.com/v1"
ANTHROPIC_URL = "https://api.anthropic.com"
GOOGLE_URL = "https://generativelanguage.googleapis.com"
# Later versions refuse sampling settings on every model.
ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}

_KEY_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}


def connect_openai(endpoint: Endpoint) -> ModelConnection:
    """Connect with Responses at OpenAI's own address, and with chat completions elsewhere.

    OpenAI's current models take tools only in Responses, which most other servers lack.
    """
    own = in_domains(endpoint.base_url or OPENAI_URL, "api.openai.com")
    return connect_openai_responses(endpoint) if own else connect_openai_chat(endpoint)


def connect_openai_chat(endpoint: Endpoint) -> ModelConnection:
    """Connect with chat completions, at any address."""
    return _connect_openai(openai_chat, endpoint)


def connect_openai_responses(endpoint: Endpoint) -> ModelConnection:
    """Connect with Responses, at any address."""
    return _connect_openai(openai_responses, endpoint)


def _connect_openai(wire: WireFormat, endpoint: Endpoint) -> ModelConnection:
    key = _api_key(endpoint, OPENAI_URL, OPENAI_KEYS)
    server = server_for(wire, endpoint, endpoint.base_url or OPENAI_URL, bearer(key))
    if in_domains(server.base_url, "api.openai.com", "openai.azure.com"):
        server = server._replace(refused=frozenset({"max_tokens_name"}))
    return http_model(server, endpoint)


def connect_anthropic(endpoint: Endpoint) -> ModelConnection:
    """Connect with Messages, and an API key or a bearer token."""
    key = _api_key(endpoint, ANTHROPIC_URL, ANTHROPIC_KEYS)
    token = os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
    sign_in = bearer(key) if key in (token, "") else {"x-api-key": key}
    url = endpoint.base_url or ANTHROPIC_URL
    return http_model(server_for(anthropic, endpoint, url, sign_in, ANTHROPIC_VERSION), endpoint)


def connect_gemini(endpoint: Endpoint) -> ModelConnection:
    """Connect with Gemini's own format."""
    key = _api_key(endpoint, GOOGLE_URL, GEMINI_KEYS)
    sign_in = {"x-goog-api-key": key} if key else {}
    return http_model(
        server_for(gemini, endpoint, endpoint.base_url or GOOGLE_URL, sign_in), endpoint
    )


def bearer(key: str) -> dict[str, str]:
    """Return the header for a bearer token, or no header if the key is empty."""
    return {"authorization": f"Bearer {key}"} if key else {}


def _api_key(endpoint: Endpoint, vendor_url: str, variables: tuple[str, ...]) -> str:
    """Return the key, which is required only at the vendor's own address and without `--header`."""
    own = in_domains(endpoint.base_url or vendor_url, URL(vendor_url).host or "")
    signed_in = _KEY_HEADERS & read_headers(endpoint.headers, endpoint.flag("header")).keys()
    return read_key(endpoint, variables, required=own and not signed_in)


def server_for(
    wire: WireFormat,
    endpoint: Endpoint,
    base_url: str,
    sign_in: dict[str, str],
    usual_headers: dict[str, str] | None = None,
) -> ModelServer:
    """Describe a server that speaks a wire format at that format's usual paths."""
    own_headers = read_headers(endpoint.headers, endpoint.flag("header"))
    for value in sign_in.values():
        secrets.add(value.removeprefix("Bearer "))
    return ModelServer(
        wire,
        base_url,
        cache(lambda *how: join_url(base_url, wire.path(endpoint.name, *how))),
        headers=sign_in | own_headers,
        usual_headers=usual_headers or {},
    )


def join_url(base: str, path: str) -> URL:
    """Join a base URL and a path, whether or not the base already ends with the API's version."""
    url, (path, _, query) = URL(base), path.partition("?")
    root = url.raw_path.rstrip("/").removesuffix(path)
    if re.search(r"/(v1(alpha|beta)?\d?|publishers/google)$", root):
        path = re.sub("^/v1(beta)?/", "/", path)
    return url.with_path(root + path, encoded=True).with_query(url.query).update_query(query)
