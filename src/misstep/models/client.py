"""A model behind HTTP: one request, with retries."""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from msgspec.structs import replace
from yarl import URL

from misstep.core.chat import Model, Reply, Request
from misstep.core.errors import Unreachable
from misstep.core.values import JsonObject, decode, encode
from misstep.core.world import ToolSpec
from misstep.models.endpoint import Endpoint, checked_url, read_key
from misstep.models.failures import Transient, failure
from misstep.models.throttle import Throttle
from misstep.models.wire import CallReader, ToolNames, Wire

Provider = Callable[[Endpoint], AbstractAsyncContextManager[Model]]

FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 30.0
FREE_THROTTLES = 20


def provider(wire: Wire) -> Provider:
    """The provider for a protocol, with its address and key taken from the usual places."""

    def connect(endpoint: Endpoint) -> AbstractAsyncContextManager[Model]:
        url = endpoint.base_url or checked_url(os.environ.get(wire.url_env) or wire.default_url)
        key = read_key(endpoint, wire.key_envs, required=url.startswith(wire.default_url))
        return http_model(wire, replace(endpoint, base_url=url), key)

    return connect


@asynccontextmanager
async def http_model(wire: Wire, endpoint: Endpoint, key: str) -> AsyncIterator[Model]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers={"Content-Type": "application/json", **wire.headers(key)},
        timeout=aiohttp.ClientTimeout(total=endpoint.timeout),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as http:
        yield HttpModel(wire, endpoint, key, http)


class HttpModel:
    def __init__(self, wire: Wire, to: Endpoint, key: str, http: aiohttp.ClientSession) -> None:
        self.wire, self.endpoint, self.http, self._key = wire, to, http, key
        self.url = address_of(to.base_url or wire.default_url, wire.path(to.name))
        self.proxy = proxy_for(self.url)
        self.throttle = Throttle()
        self._offers: dict[int, tuple[object, msgspec.Raw | None, ToolNames]] = {}

    async def complete(self, request: Request) -> Reply:
        tools, names = self._offer(request.tools)
        fields = self._verbatim(request) or self.wire.body(request, tools, names, self.endpoint)
        body = encode(_merged(fields, self.endpoint.extra) if self.endpoint.extra else fields)
        retries, free, successes = 0, FREE_THROTTLES, self.throttle.successes
        while True:
            try:
                return await self._attempt(body, request, names)
            except Transient as error:
                # Being throttled while others get through is congestion, not an outage.
                busy = error.throttled and self.throttle.successes > successes and free > 0
                if retries >= self.endpoint.retries:
                    raise Unreachable(f"{error} (tried {retries + 1}×)") from None
                successes = self.throttle.successes
                backoff = min(LONGEST_BACKOFF, FIRST_BACKOFF * 2**retries)
                retries, free = (retries, free - 1) if busy else (retries + 1, free)
                await asyncio.sleep(max(error.wait, backoff) + random.uniform(0, backoff / 2))

    def _verbatim(self, request: Request) -> JsonObject | None:
        """An outside agent's own body, under the run's settings, if it is in this protocol."""
        to, own = self.endpoint, request.verbatim
        if own is None or own.path != self.wire.path(to.name):
            return None
        ours = self.wire.body(Request("", ()), None, ToolNames(()), to)
        limits = [
            name for name in (*own.body, *ours) if name.startswith("max_") and "token" in name
        ]
        theirs = {k: v for k, v in own.body.items() if not (to.max_tokens and k in limits)}
        chosen = ["model", "temperature", "reasoning_effort", "reasoning", "output_config"]
        chosen += limits if to.max_tokens else []
        return _merged(theirs, {name: ours[name] for name in chosen if name in ours})

    def _offer(self, tools: tuple[ToolSpec, ...]) -> tuple[msgspec.Raw | None, ToolNames]:
        """The tools, encoded once for as long as the same tuple is offered."""
        if id(tools) not in self._offers:
            if len(self._offers) > 1024:
                self._offers.clear()
            names = ToolNames([spec.name for spec in tools])
            entries = [self.wire.tool(spec, names.legal(spec.name)) for spec in tools]
            # Keeping the tuple keeps its id from being reused.
            self._offers[id(tools)] = tools, msgspec.Raw(encode(entries)) if tools else None, names
        return self._offers[id(tools)][1:]

    async def _attempt(self, body: bytes, request: Request, names: ToolNames) -> Reply:
        era, succeeded, throttled = await self.throttle.enter(), False, False
        try:
            reply = await self._exchange(body, request, names)
            succeeded = True
            return reply
        except Transient as error:
            throttled = error.throttled
            raise
        finally:
            self.throttle.leave(era, succeeded=succeeded, throttled=throttled)

    async def _exchange(self, body: bytes, request: Request, names: ToolNames) -> Reply:
        began, to = time.perf_counter(), self.endpoint
        try:
            post = self.http.post(self.url, data=body, proxy=self.proxy, allow_redirects=False)
            async with post as response:
                payload = await response.read()
        except TimeoutError:
            raise Transient(f"{to.label} sent no reply in {to.timeout:g} s") from None
        except aiohttp.ClientError as error:
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise Transient(f"cannot reach {to.label} at {self.url.origin()}: {cause}") from None
        if response.status == 200:
            calls = CallReader(names, request.turns, to.max_tokens)
            if reply := self._read(payload, calls):
                reply.usage = replace(reply.usage, seconds=round(time.perf_counter() - began, 4))
                reply.whole = decode(payload) if self._verbatim(request) else None
                return reply
        text = payload[:20_000].decode(errors="replace")
        text = text.replace(self._key, "[key]") if len(self._key) > 5 else text
        raise failure(response.status, text, response.headers, to, len(request.tools))

    def _read(self, payload: bytes, calls: CallReader) -> Reply | None:
        try:
            data = decode(payload)
            return None if data.get("error") else self.wire.reply(data, calls)
        except (ValueError, LookupError, TypeError, AttributeError):
            return None


def address_of(base: str, path: str) -> URL:
    """Join the two, whether or not the base already ends with the API's version."""
    url = URL(base)
    root = url.raw_path.rstrip("/").removesuffix(path)
    version = path[: path.find("/", 1)]
    if version.startswith("/v1"):
        root = root.removesuffix(version)
    return url.with_path(root + path, encoded=True).with_query(url.query)


def proxy_for(url: URL) -> str | None:
    """Looked up once; aiohttp's `trust_env` would do it on a thread for every request."""
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or proxy_bypass(host):
        return None
    return getproxies().get(url.scheme)


def _merged(fields: JsonObject, extra: JsonObject) -> JsonObject:
    """Extra fields over ours: objects merge, and null removes a field."""
    merged = dict(fields)
    for name, value in extra.items():
        ours = merged.get(name)
        both = isinstance(ours, dict) and isinstance(value, dict)
        merged[name] = _merged(merged[name], value) if both else value
    return {name: value for name, value in merged.items() if value is not None}
