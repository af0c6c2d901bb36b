"""A model behind HTTP, in any of the protocols."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

import msgspec
from msgspec.structs import replace
from yarl import URL

from misstep.core.chat import Model, Reply, Request
from misstep.core.identity import by_identity
from misstep.core.values import JsonObject, decode, encode
from misstep.core.world import ToolSpec
from misstep.models.endpoint import Endpoint, checked_url, read_key
from misstep.models.failures import failure
from misstep.models.transport import Answer, Transport
from misstep.models.wire import CallReader, ToolNames, Wire

Provider = Callable[[Endpoint], AbstractAsyncContextManager[Model]]

# The fields of an outside agent's own request that the run's settings override.
_SETTINGS = ("model", "temperature", "reasoning_effort", "reasoning", "output_config")
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def provider(wire: Wire) -> Provider:
    """The provider for a protocol, with its address and key taken from the usual places."""

    def connect(endpoint: Endpoint) -> AbstractAsyncContextManager[Model]:
        url = endpoint.base_url or checked_url(os.environ.get(wire.url_env) or wire.default_url)
        key = read_key(endpoint, wire.key_envs, required=url.startswith(wire.default_url))
        return http_model(wire, replace(endpoint, base_url=url), key)

    return connect


@asynccontextmanager
async def http_model(wire: Wire, to: Endpoint, key: str) -> AsyncIterator[Model]:
    url = address_of(to.base_url or wire.default_url, wire.path(to.name))
    async with Transport(to.label, url, wire.headers(key), to.timeout, to.retries) as transport:
        yield HttpModel(wire, to, key, transport)


class HttpModel:
    def __init__(self, wire: Wire, endpoint: Endpoint, key: str, transport: Transport) -> None:
        self.wire, self.endpoint, self._key, self._transport = wire, endpoint, key, transport
        self._offer = by_identity(self._encode_tools)

    async def complete(self, request: Request) -> Reply:
        tools, names = self._offer(request.tools)
        own, verbatim = request.verbatim, False
        if own and own.path == self.wire.path(self.endpoint.name):
            fields, verbatim = self._with_settings(own.body), True
        else:
            fields = self.wire.body(request, tools, names, self.endpoint)
        body = encode(_merged(fields, self.endpoint.extra) if self.endpoint.extra else fields)
        return await self._transport.post(body, partial(self._read, request, names, verbatim))

    def _encode_tools(self, tools: tuple[ToolSpec, ...]) -> tuple[msgspec.Raw | None, ToolNames]:
        names = ToolNames([spec.name for spec in tools])
        entries = [self.wire.tool(spec, names.legal(spec.name)) for spec in tools]
        return msgspec.Raw(encode(entries)) if tools else None, names

    def _with_settings(self, body: JsonObject) -> JsonObject:
        ours = self.wire.body(Request("", ()), None, ToolNames(()), self.endpoint)
        limits = _TOKEN_LIMITS if self.endpoint.max_tokens else ()
        theirs = {name: value for name, value in body.items() if name not in limits}
        return _merged(theirs, {name: ours[name] for name in (*_SETTINGS, *limits) if name in ours})

    def _read(self, request: Request, names: ToolNames, verbatim: bool, answer: Answer) -> Reply:
        response = answer.response
        calls = CallReader(names, request.turns, self.endpoint.max_tokens)
        if response.status == 200 and (reply := self._reply_in(answer.payload, calls)):
            reply.usage = replace(reply.usage, seconds=round(answer.seconds, 4))
            reply.whole = decode(answer.payload) if verbatim else None
            return reply
        text = answer.text(self._key)
        raise failure(response.status, text, response.headers, self.endpoint, len(request.tools))

    def _reply_in(self, payload: bytes, calls: CallReader) -> Reply | None:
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


def _merged(fields: JsonObject, extra: JsonObject) -> JsonObject:
    """Extra fields over ours: objects merge, and null removes a field."""
    merged = dict(fields)
    for name, value in extra.items():
        ours = merged.get(name)
        both = isinstance(ours, dict) and isinstance(value, dict)
        merged[name] = _merged(merged[name], value) if both else value
    return {name: value for name, value in merged.items() if value is not None}
