"""A spec's operations against a real service, at an address that the user gave."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from yarl import URL

from misstep.core.errors import Errored, ToolError
from misstep.core.records import Actor
from misstep.core.secrets import given_to_servers
from misstep.core.values import JsonObject, digest, shorten
from misstep.core.world import Response, World, WorldKind, failed, returned
from misstep.models.addresses import proxy_for
from misstep.models.transport import read_body
from misstep.worlds.openapi.document import Document
from misstep.worlds.openapi.encoding import Service, headers_of, payload_of, url_of
from misstep.worlds.openapi.operations import Operation
from misstep.worlds.outages import UNAUTHORIZED, is_outage, outage, watching_outages
from misstep.worlds.source import Start, invalid_arguments, no_such_tool

LONGEST_RESPONSE = 16 * 2**20


class LiveApi:
    kind: WorldKind = "live"

    def __init__(
        self, document: Document, operations: Mapping[str, Operation], service: Service
    ) -> None:
        self.operations, self.service = operations, service
        self.tools = {name: operation.spec for name, operation in operations.items()}
        self.fingerprint = digest([document.fingerprint, "live"])

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        async with aiohttp.ClientSession(
            # aiohttp would resend a PUT or DELETE that a stale connection had dropped.
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, connect=30),
            proxy=proxy_for(self.service.url),
        ) as http:
            with watching_outages(_LiveWorld(self, http, start), "the service") as world:
                yield world


class _LiveWorld:
    def __init__(self, api: LiveApi, http: aiohttp.ClientSession, start: Start) -> None:
        self.api, self.http = api, http
        self.tools, self.state, self.clock = api.tools, start.state, start.clock

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        operation, service = self.api.operations.get(tool), self.api.service
        if operation is None or actor != "agent":
            return no_such_tool(tool)
        if refusal := operation.refusal(args):
            return refusal
        try:
            url, headers = url_of(operation, args, service), headers_of(operation, args, service)
        except ToolError as error:
            return invalid_arguments(tool, error)
        data = payload_of(operation, operation.body(args))
        if isinstance(data, bytes):
            headers["Content-Type"] = operation.media_type
        try:
            status, text = await self._send(operation.method, url, headers, data)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error if isinstance(error, OSError) else type(error).__name__
            raise Errored(f"{tool} got no reply from {url.origin()}: {cause}") from None
        return _response(status, given_to_servers.mask(text), tool)

    async def _send(self, method: str, url: URL, headers: JsonObject, data: Any) -> tuple[int, str]:
        # A redirect could carry the credentials to a host that the user never named.
        response = await self.http.request(
            method, url, headers=headers, data=data, allow_redirects=False
        )
        if (body := await read_body(response, LONGEST_RESPONSE)) is None:
            raise Errored(f"a response is over {LONGEST_RESPONSE // 2**20} MB")
        try:
            return response.status, body.decode(response.charset or "utf-8", errors="replace")
        except LookupError:
            return response.status, body.decode(errors="replace")


def _response(status: int, text: str, tool: str) -> Response:
    if status == UNAUTHORIZED:
        raise Errored(f"the service refused the credentials for {tool}: {shorten(text, 300)}")
    if status >= 300:
        message = f"HTTP {status}: {shorten(text.strip(), 2000)}".removesuffix(": ")
        return outage(message) if is_outage(status) else failed(message)
    return Response(text) if text.strip() else returned({"ok": True})
