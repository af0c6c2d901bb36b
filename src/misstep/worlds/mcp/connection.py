"""One connection to an MCP server, through the official SDK."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import IO, Any, TypeVar

import httpx2
import mcp_types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from misstep.core.errors import Errored
from misstep.core.values import JsonObject, shorten
from misstep.models.addresses import is_loopback
from misstep.worlds.mcp.http import HttpReply, note, noting
from misstep.worlds.mcp.server import Server
from misstep.worlds.outages import UNAUTHORIZED
from misstep.worlds.processes import ProcessTree

T = TypeVar("T")

START_SECONDS = 120.0  # a package runner may have to install the server first
MOST_PAGES = 1000

# JSON-RPC errors that say nothing against the call. The agent has no part in what is parsed.
_SERVER_ERRORS = (mcp_types.INTERNAL_ERROR, mcp_types.PARSE_ERROR, mcp_types.REQUEST_TIMEOUT)
_CALLERS_ERRORS = (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND)

# The SDK logs a traceback for every stray line that a server prints. What matters is raised.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Unserved(Exception):
    """A call got neither a result nor a refusal. The connection still works."""

    def __init__(self, message: str, is_internal: bool) -> None:
        super().__init__(message)
        self.is_internal = is_internal  # the server's own code failed, perhaps on bad arguments


class Connection:
    """Every method raises `Errored` if the server has gone."""

    def __init__(self, server: Server, log: IO[str]) -> None:
        self.server, self._log = server, log
        self.notified = False  # the server has said that its tools changed
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._processes = ProcessTree(log)
        # The SDK's task groups cancel whichever task entered them, so they get one of their own.
        self._opening = HttpReply()
        with noting(self._opening):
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
            if self.server.command:  # once the server has gone, less shows what it started
                self._processes.find()
                stack.callback(self._processes.find)
            await self._closing.wait()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        server = self.server
        if server.url:
            timeout = httpx2.Timeout(None, connect=30)
            proxied = not is_loopback(server.url)
            http = httpx2.AsyncClient(headers=server.headers, timeout=timeout, trust_env=proxied)
            http.event_hooks["response"].append(note)
            if server.sse:
                http.event_hooks["response"].append(self._end_if_refused)
                return sse_client(server.url, httpx_client_factory=lambda *_, **__: http)
            await stack.enter_async_context(http)
            return streamable_http_client(server.url, http_client=http)
        program, *args = server.command
        env = server.env | (await stack.enter_async_context(self._processes)).variables
        launch = StdioServerParameters(command=program, args=args, env=env, cwd=server.cwd)
        return stdio_client(launch, self._log)  # type: ignore[arg-type]

    async def _end_if_refused(self, response: httpx2.Response) -> None:
        """Over SSE the SDK stops sending after an error status, and leaves its caller waiting."""
        if response.is_error:
            self._holder.cancel()

    async def _hear(self, message: object) -> None:
        self.notified |= isinstance(message, mcp_types.ToolListChangedNotification)

    async def ready(self) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._holder]
        await asyncio.wait(either, timeout=START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            cause: BaseException | str = f"no reply in {START_SECONDS:g} s"
            if self._holder.done():
                cause = "" if self._holder.cancelled() else self._holder.exception() or ""
            raise self._failure("did not start", cause, self._opening)

    async def close(self) -> None:
        self._closing.set()
        if not self._client.done():
            self._holder.cancel()
        await asyncio.shield(asyncio.gather(self._holder, return_exceptions=True))

    @property
    def tools_may_change(self) -> bool:
        offer = self._client.result().server_capabilities.tools
        return self.notified or bool(offer and offer.list_changed)

    @property
    def instructions(self) -> str:
        """What the server tells a model about using it."""
        return self.server.hide(self._client.result().instructions or "").strip()

    async def list_tools(self) -> list[JsonObject]:
        """Every page of `tools/list`, as JSON. A cursor is opaque, so an empty one leads on."""
        self.notified = False
        tools: list[JsonObject] = []
        cursor, seen = None, set[str]()
        for _ in range(MOST_PAGES):
            reply = HttpReply()
            try:
                request = self._client.result().list_tools(cursor=cursor)
                page = await self._ask(request, "while listing its tools", reply)
            except MCPError as error:
                raise self._failure("did not list its tools", error, reply) from None
            tools += [_as_json(tool) for tool in page.tools]
            if (cursor := page.next_cursor) is None or cursor in seen:
                return tools
            seen.add(cursor)
        raise self._failure("did not list its tools", f"over {MOST_PAGES:,} pages", HttpReply())

    async def call(self, tool: str, args: JsonObject) -> JsonObject:
        """The result of `tools/call`, as JSON; or raises `Unserved`.

        A protocol error that refuses the call, such as for its arguments, becomes an error result.
        """
        reply = HttpReply()
        try:
            request = self._client.result().call_tool(tool, args)
            return _as_json(await self._ask(request, f"during {tool}", reply))
        except MCPError as error:
            if reply.status == UNAUTHORIZED:
                raise self._failure(f"refused the credentials for {tool}", error, reply) from None
            # With an error status, any other code is the transport's, as for a lost session.
            is_transports = reply.status >= 400 and error.code not in _CALLERS_ERRORS
            if reply.is_outage or is_transports or error.code in _SERVER_ERRORS:
                message = ": ".join(filter(None, [reply.label, self.server.hide(error.message)]))
                is_internal = error.code == mcp_types.INTERNAL_ERROR and not reply.is_outage
                raise Unserved(message, is_internal) from None
            return {"content": [{"type": "text", "text": error.message}], "isError": True}

    async def _ask(self, request: Awaitable[T], when: str, reply: HttpReply) -> T:
        try:
            with noting(reply):
                return await request
        except (ConnectionClosedError, SessionNotFoundError) as error:
            raise self._failure(f"stopped {when}", error, reply) from None
        except MCPError:
            raise
        except Exception as error:
            raise self._failure(f"broke the protocol {when}", error, reply) from None

    def _failure(self, what: str, cause: BaseException | str, reply: HttpReply) -> Errored:
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        self._log.seek(0)
        said = next((line for line in reversed(self._log.readlines()) if line.strip()), "")
        reason = cause if isinstance(cause, str) else str(cause) or type(cause).__name__
        hint = reply.hint if not isinstance(cause, SessionNotFoundError) else ""
        parts = (reply.label, reason, hint, said and f"It last wrote: {said}")
        detail = ". ".join(shorten(" ".join(self.server.hide(p).split()), 300) for p in parts if p)
        return Errored(f"{self.server.name} {what}: {detail}")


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
