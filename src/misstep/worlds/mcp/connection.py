"""One connection to an MCP server, through the official SDK."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import mcp_types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from misstep.core.errors import Errored
from misstep.core.values import JsonObject, shorten
from misstep.models.addresses import is_loopback
from misstep.worlds.mcp.server import Server

T = TypeVar("T")

START_SECONDS = 120.0  # a package runner may have to install the server first
MOST_PAGES = 1000

# The SDK logs a traceback for every stray line that a server prints. What matters is raised.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """Every method raises `Errored` if the server has gone."""

    def __init__(self, server: Server, log: IO[str]) -> None:
        self.server, self._log = server, log
        self.notified = False  # the server has said that its tools changed
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        # The SDK's task groups cancel whichever task entered them, so they get one of their own.
        self._holder = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        async with AsyncExitStack() as stack:
            client = Client(
                await self._transport(stack),
                message_handler=self._hear,
                cache=None,
                validate_tool_results=False,
            )
            self._client.set_result(await stack.enter_async_context(client))
            await self._closing.wait()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        server = self.server
        if server.url:
            timeout = httpx2.Timeout(None, connect=30)
            proxied = not is_loopback(server.url)
            http = httpx2.AsyncClient(headers=server.headers, timeout=timeout, trust_env=proxied)
            await stack.enter_async_context(http)
            return streamable_http_client(server.url, http_client=http)
        program, *args = server.command
        launch = StdioServerParameters(command=program, args=args, env=server.env, cwd=server.cwd)
        return stdio_client(launch, self._log)  # type: ignore[arg-type]

    async def _hear(self, message: object) -> None:
        self.notified |= isinstance(message, mcp_types.ToolListChangedNotification)

    async def ready(self) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._holder]
        await asyncio.wait(either, timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            error = self._holder.exception() if self._holder.done() else None
            raise self._failure("did not start", error or f"no reply in {START_SECONDS:g} s")

    async def close(self) -> None:
        self._closing.set()
        if not self._client.done():
            self._holder.cancel()
        await asyncio.shield(asyncio.gather(self._holder, return_exceptions=True))

    @property
    def tools_may_change(self) -> bool:
        offer = self._client.result().server_capabilities.tools
        return self.notified or bool(offer and offer.list_changed)

    async def list_tools(self) -> list[JsonObject]:
        """Every page of `tools/list`, as JSON."""
        self.notified = False
        tools: list[JsonObject] = []
        cursor = None
        for _ in range(MOST_PAGES):
            try:
                request = self._client.result().list_tools(cursor=cursor)
                page = await self._ask(request, "while listing its tools")
            except MCPError as error:
                raise self._failure("did not list its tools", error) from None
            tools += [_as_json(tool) for tool in page.tools]
            if not (cursor := page.next_cursor):
                return tools
        raise self._failure("did not list its tools", f"over {MOST_PAGES:,} pages")

    async def call(self, tool: str, args: JsonObject) -> JsonObject:
        """The result of `tools/call`, as JSON. A protocol error becomes an error result."""
        try:
            request = self._client.result().call_tool(tool, args)
            return _as_json(await self._ask(request, f"during {tool}"))
        except MCPError as error:
            return {"content": [{"type": "text", "text": error.message}], "isError": True}

    async def _ask(self, request: Awaitable[T], when: str) -> T:
        try:
            return await request
        except (ConnectionClosedError, SessionNotFoundError) as error:
            raise self._failure(f"stopped {when}", error) from None
        except MCPError:
            raise
        except Exception as error:
            raise self._failure(f"broke the protocol {when}", error) from None

    def _failure(self, what: str, cause: BaseException | str) -> Errored:
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        server = self.server
        name = urlsplit(server.url).netloc if server.url else Path(server.command[0]).name
        self._log.seek(0)
        said = next((line for line in reversed(self._log.readlines()) if line.strip()), "")
        parts = (str(cause) or type(cause).__name__, said and f"It last wrote: {said}")
        detail = ". ".join(shorten(" ".join(server.hide(p).split()), 300) for p in parts if p)
        return Errored(f"the MCP server {name} {what}: {detail}")


def _as_json(model: Any) -> JsonObject:
    data: JsonObject = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return data


@asynccontextmanager
async def connect(server: Server) -> AsyncIterator[Connection]:
    """Start the server or reach it. One that was started here is ended here."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        connection = Connection(server, log)
        try:
            await connection.ready()
            yield connection
        finally:
            await connection.close()
