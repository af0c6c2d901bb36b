"""A spec's operations against a real service, at an address that the user gave."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from misstep.core.errors import Errored, ToolError
from misstep.core.expressions import as_text
from misstep.core.records import Actor
from misstep.core.values import MISSING, Json, JsonObject, digest, encode, shorten
from misstep.core.world import Response, World, WorldKind, failed, returned
from misstep.worlds.openapi.document import Document
from misstep.worlds.openapi.operations import FORM, MULTIPART, Argument, Operation
from misstep.worlds.source import Start, no_such_tool

LONGEST_RESPONSE = 16 * 2**20
_OUTAGES = (429, 502, 503, 504)


class Service(NamedTuple):
    url: str
    headers: dict[str, str]
    query: dict[str, str]
    hide: Callable[[str], str]  # takes credentials out of what the service says


class LiveApi:
    kind: WorldKind = "live"

    def __init__(
        self, document: Document, operations: Mapping[str, Operation], service: Service
    ) -> None:
        self.document, self.operations, self.service = document, operations, service
        self.tools = {name: operation.spec for name, operation in operations.items()}
        self.fingerprint = digest([document.fingerprint, "live"])

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        host = URL(self.service.url).host or ""
        async with aiohttp.ClientSession(
            # aiohttp would resend a PUT or DELETE that a stale connection had dropped.
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, connect=30),
            trust_env=not (host in ("localhost", "::1") or host.startswith("127.")),
        ) as http:
            world = _LiveWorld(self, http, start)
            yield world
        for tool, status in world.last_status.items():
            if status in _OUTAGES:  # the agent could retry, but never had its chance
                raise Errored(f"the service was still answering {status} to {tool} at the end")


class _LiveWorld:
    def __init__(self, api: LiveApi, http: aiohttp.ClientSession, start: Start) -> None:
        self.api, self.http = api, http
        self.tools, self.state, self.clock = api.tools, start.state, start.clock
        self.last_status: dict[str, int] = {}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        operation, service = self.api.operations.get(tool), self.api.service
        if operation is None or actor != "agent":
            return no_such_tool(tool)
        if refusal := operation.refusal(args):
            return refusal
        try:
            url, headers = _url(operation, args, service), _headers(operation, args, service)
        except ToolError as error:
            return failed(f"invalid arguments for {tool}: {error}", "invalid_arguments")
        data = _payload(operation, operation.body(args), self.api.document)
        if isinstance(data, bytes):
            headers["Content-Type"] = operation.media_type
        try:
            status, text = await self._send(operation.method, url, headers, data)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error if isinstance(error, OSError) else type(error).__name__
            raise Errored(f"{tool} got no reply from {url.origin()}: {cause}") from None
        self.last_status[tool] = status
        return _response(status, service.hide(text), tool)

    async def _send(self, method: str, url: URL, headers: JsonObject, data: Any) -> tuple[int, str]:
        # A redirect could carry the credentials to a host that the user never named.
        request = self.http.request(method, url, headers=headers, data=data, allow_redirects=False)
        body = bytearray()
        async with request as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > LONGEST_RESPONSE:
                    raise Errored(f"a response is over {LONGEST_RESPONSE // 2**20} MB")
        try:
            return response.status, body.decode(response.charset or "utf-8", errors="replace")
        except LookupError:
            return response.status, body.decode(errors="replace")


def _response(status: int, text: str, tool: str) -> Response:
    if status == 401:
        raise Errored(f"the service refused the credentials for {tool}: {shorten(text, 300)}")
    if status >= 300:
        return failed(f"HTTP {status}: {shorten(text.strip(), 2000)}".removesuffix(": "))
    return Response(text) if text.strip() else returned({"ok": True})


def _joined(value: Json, separator: str = ",") -> str:
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    return separator.join(map(as_text, items)) if isinstance(items, list) else as_text(value)


def _pairs(argument: Argument, value: Json) -> Iterator[tuple[str, str]]:
    """A value in a query or a form, in the style that the spec asks for."""
    name = argument.name
    if isinstance(value, dict | list) and argument.separator is not None:
        yield name, _joined(value, argument.separator)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{name}[{key}]" if argument.deep or argument.place == "field" else key
            yield from _pairs(argument._replace(name=inner, deep=True), item)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            inner = f"{name}[{place}]" if isinstance(item, dict) else name
            yield from _pairs(argument._replace(name=inner, deep=True), item)
    elif value is not None:
        yield name, as_text(value)


def _url(operation: Operation, args: JsonObject, service: Service) -> URL:
    values = operation.given(args, "path")

    def fill(match: re.Match[str]) -> str:
        if (text := _joined(values.get(match[1], ""))) in ("", ".", ".."):
            raise ToolError(f"{match[1]} cannot be {text!r}")
        return quote(text, safe=",")

    path, _, fixed = operation.path.partition("#")[0].partition("?")
    query = [(a, args[key]) for key, a in operation.arguments.items() if key in args]
    pairs = [pair for a, value in query if a.place == "query" for pair in _pairs(a, value)]
    pairs = [*(pair for pair in pairs if pair[0] not in service.query), *service.query.items()]
    base = URL(service.url)
    parts = [base.raw_query_string, fixed, urlencode(pairs, quote_via=quote)]
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=f"{base.raw_path.rstrip('/')}/{re.sub(r'[{]([^{}]+)[}]', fill, path.lstrip('/'))}",
        query_string="&".join(filter(None, parts)),
        encoded=True,
    )


def _headers(operation: Operation, args: JsonObject, service: Service) -> dict[str, str]:
    headers = {name: _joined(value) for name, value in operation.given(args, "header").items()}
    if cookies := operation.given(args, "cookie"):
        crumbs = (f"{name}={quote(_joined(value), safe='')}" for name, value in cookies.items())
        headers["Cookie"] = "; ".join(crumbs)
    for name, value in headers.items():
        if not (name + value).isprintable():
            raise ToolError(f"{name} goes in a header, so it cannot hold a control character")
    ours = {name.lower() for name in service.headers}
    headers = {"Accept": "application/json, */*;q=0.5", **headers}
    return {k: v for k, v in headers.items() if k.lower() not in ours} | service.headers


def _payload(operation: Operation, body: Json, document: Document) -> Any:
    media_type = operation.media_type.partition(";")[0]
    if body is MISSING:
        return None
    if media_type not in (FORM, MULTIPART) or not isinstance(body, dict):
        return encode(body) if "json" in media_type else as_text(body).encode()
    known = {a.name: a for a in operation.arguments.values() if a.place == "field"}
    fields = [(known.get(k) or Argument(k, "field", {}, False), v) for k, v in body.items()]
    if media_type == FORM:
        return urlencode([pair for field in fields for pair in _pairs(*field)]).encode()
    form = aiohttp.FormData(default_to_multipart=True)
    for argument, value in fields:
        schema = document.resolved(argument.schema)
        is_file = schema.get("type") == "file" or schema.get("format") == "binary"
        for item in value if isinstance(value, list) else [value]:
            form.add_field(
                argument.name, as_text(item), filename=argument.name if is_file else None
            )
    return form
