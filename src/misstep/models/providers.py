"""The hosted providers: where each vendor's models are, their format, and how to sign in."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import cache

from yarl import URL

from misstep.core import secrets
from misstep.core.chat import Model
from misstep.core.headers import read_headers
from misstep.models.addresses import is_at
from misstep.models.client import http_model
from misstep.models.endpoint import Endpoint, read_key
from misstep.models.exchange import Service
from misstep.models.formats import anthropic, gemini, openai_chat, openai_responses
from misstep.models.formats.base import WireFormat

Connection = AbstractAsyncContextManager[Model]
Provider = Callable[[Endpoint], Connection]  # an entry in `misstep.providers`

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"
GOOGLE = "https://generativelanguage.googleapis.com"
OPENAI_KEYS = ("OPENAI_API_KEY",)
ANTHROPIC_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
GEMINI_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
# Later versions refuse sampling settings on every model.
ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}

_KEY_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}


def connect_openai(endpoint: Endpoint) -> Connection:
    """OpenAI's current models take tools only in Responses, which most other servers lack."""
    own = is_at(endpoint.base_url or OPENAI, "api.openai.com")
    return connect_openai_responses(endpoint) if own else connect_openai_chat(endpoint)


def connect_openai_chat(endpoint: Endpoint) -> Connection:
    return _openai(openai_chat, endpoint)


def connect_openai_responses(endpoint: Endpoint) -> Connection:
    return _openai(openai_responses, endpoint)


def _openai(wire: WireFormat, endpoint: Endpoint) -> Connection:
    key = _key(endpoint, OPENAI, OPENAI_KEYS)
    service = service_for(wire, endpoint, endpoint.base_url or OPENAI, bearer(key))
    if is_at(service.base_url, "api.openai.com", "openai.azure.com"):
        service = service._replace(refused=frozenset({"max_tokens_name"}))
    return http_model(service, endpoint)


def connect_anthropic(endpoint: Endpoint) -> Connection:
    key = _key(endpoint, ANTHROPIC, ANTHROPIC_KEYS)
    token = os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip()
    sign_in = bearer(key) if key in (token, "") else {"x-api-key": key}
    url = endpoint.base_url or ANTHROPIC
    return http_model(service_for(anthropic, endpoint, url, sign_in, ANTHROPIC_VERSION), endpoint)


def connect_gemini(endpoint: Endpoint) -> Connection:
    key = _key(endpoint, GOOGLE, GEMINI_KEYS)
    sign_in = {"x-goog-api-key": key} if key else {}
    return http_model(service_for(gemini, endpoint, endpoint.base_url or GOOGLE, sign_in), endpoint)


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _key(endpoint: Endpoint, vendor_url: str, variables: tuple[str, ...]) -> str:
    """Only the vendor's own address is known to need a key, and `--header` may give one."""
    own = is_at(endpoint.base_url or vendor_url, URL(vendor_url).host or "")
    signed_in = _KEY_HEADERS & read_headers(endpoint.headers, endpoint.flag("header")).keys()
    return read_key(endpoint, variables, required=own and not signed_in)


def service_for(
    wire: WireFormat,
    endpoint: Endpoint,
    base_url: str,
    sign_in: dict[str, str],
    usual_headers: dict[str, str] | None = None,
) -> Service:
    """A server that speaks a format at that format's usual paths."""
    own_headers = read_headers(endpoint.headers, endpoint.flag("header"))
    for value in sign_in.values():
        secrets.add(value.removeprefix("Bearer "))
    return Service(
        wire,
        base_url,
        cache(lambda *how: address_of(base_url, wire.path(endpoint.name, *how))),
        headers=sign_in | own_headers,
        usual_headers=usual_headers or {},
    )


def address_of(base: str, path: str) -> URL:
    """Join the two, whether or not the base already ends with the API's version."""
    url, (path, _, query) = URL(base), path.partition("?")
    root = url.raw_path.rstrip("/").removesuffix(path)
    if re.search(r"/(v1(alpha|beta)?\d?|publishers/google)$", root):
        path = re.sub("^/v1(beta)?/", "/", path)
    return url.with_path(root + path, encoded=True).with_query(url.query).update_query(query)
