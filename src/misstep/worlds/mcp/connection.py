"""A connection to an MCP server, over stdio or HTTP, through the official SDK."""

import asyncio
import logging
import tempfile
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import httpx2
import mcp_types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from msgspec import Struct

from misstep.core.errors import EpisodeError
from misstep.core.secrets import given_to_servers
from misstep.core.values import JsonObject, encode, shorten
from misstep.models.endpoint import is_loopback
from misstep.worlds.outages import UNAUTHORIZED, is_outage_status
from misstep.worlds.processes import ProcessTree

_FORBIDDEN, _SERVER_ERROR = 403, 500
_CREDENTIALS_HINT = (
    'Give a valid token under `headers`, as {Authorization: "Bearer ${NAME}"}. '
    "Misstep does not sign in with OAuth"
)
_ADDRESS_HINT = "Check the address. A server on the older SSE transport needs `transport: sse`"

T = TypeVar("T")

MAX_START_SECONDS = 120.0  # a package runner may have to install the server first
MAX_PAGES = 1000
MAX_RESULT_BYTES = 16 * 2**20  # bytes of JSON

# JSON-RPC errors that say nothing against the call. The agent has no part in what is parsed.
_SERVER_ERRORS = (mcp_types.INTERNAL_ERROR, mcp_types.PARSE_ERROR, mcp_types.REQUEST_TIMEOUT)
_CLIENT_ERRORS = (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND)


class McpServer(Struct, frozen=True, kw_only=True):
    """Where an MCP server is: a command that speaks over stdio, or an HTTP endpoint."""

    command: Sequence[str] = ()
    env: dict[str, str] = {}  # added to the few variables that the SDK passes on
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = {}
    sse: bool = False  # the older transport, in place of streamable HTTP

    @property
    def name(self) -> str:
        """What messages call it."""
        where = urlsplit(self.url).netloc if self.url else Path(self.command[0]).name
        return f"the MCP server {where}"


@dataclass
class HttpReply:
    """The latest HTTP reply to one MCP request, whose status the SDK leaves out of its errors.

    Over stdio it stays as it starts.
    """

    status: int = 200
    is_mcp: bool = True  # and not, say, a gateway's error page

    @property
    def is_outage(self) -> bool:
        """Whether it shows an outage. A 403 or a 500 does, as a tool's own errors come as MCP's."""
        is_not_the_tools = self.status in (_FORBIDDEN, _SERVER_ERROR) or not self.is_mcp
        return is_outage_status(self.status) or is_not_the_tools

    @property
    def label(self) -> str:
        return f"HTTP {self.status}" if self.status >= 300 else ""

    @property
    def hint(self) -> str:
        if self.status in (UNAUTHORIZED, _FORBIDDEN):
            return _CREDENTIALS_HINT
        return _ADDRESS_HINT if self.status in (404, 405) else ""


# The SDK sends each request in its caller's context, so calls made together are told apart.
_current_reply: ContextVar[HttpReply] = ContextVar("reply")


@contextmanager
def _capture_reply(reply: HttpReply) -> Iterator[None]:
    """Fill in this reply from the HTTP requests that are made inside the block."""
    token = _current_reply.set(reply)
    try:
        yield
    finally:
        _current_reply.reset(token)


async def _record_reply(response: httpx2.Response) -> None:
    """Fill in the current `HttpReply`. It is a response hook for the HTTP client."""
    reply = _current_reply.get(HttpReply())
    reply.status = response.status_code
    if response.is_success:
        reply.is_mcp = "html" not in response.headers.get("content-type", "")
    else:
        reply.is_mcp = b'"jsonrpc"' in await response.aread()


# The SDK logs a traceback for every stray line that a server prints. What matters is raised.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class CallNotServed(Exception):
    """A call got neither a result nor a refusal. The connection still works."""

    def __init__(self, message: str, is_internal: bool) -> None:
        super().__init__(message)
        self.is_internal = is_internal  # the server's own code failed, perhaps on bad arguments


class McpConnection:
    """One connection to an MCP server. Its methods raise `EpisodeError` if the server has gone."""

    def __init__(self, server: McpServer, log: IO[str]) -> None:
        self.server, self._log = server, log
        self.tools_changed = False  # the server has said that its tools changed
        self.has_failed = False  # the server has gone, or broken the protocol
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._processes = ProcessTree(log)
        # The SDK's task groups cancel whichever task entered them, so they get one of their own.
        self._opening = HttpReply()
        with _capture_reply(self._opening):
            self._holder = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        async with AsyncExitStack() as stack:
            client = Client(
                await self._transport(stack),
                message_handler=self._on_message,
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
            http.event_hooks["response"].append(_record_reply)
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
        """End the connection at an error status, after which SSE leaves its caller waiting."""
        if response.is_error:
            self._holder.cancel()

    async def _on_message(self, message: object) -> None:
        self.tools_changed |= isinstance(message, mcp_types.ToolListChangedNotification)

    async def ready(self) -> None:
        either: list[asyncio.Future[Any]] = [self._client, self._holder]
        await asyncio.wait(either, timeout=MAX_START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not self._client.done():
            cause: BaseException | str = f"no reply in {MAX_START_SECONDS:g} s"
            if self._holder.done():
                cause = "" if self._holder.cancelled() else self._holder.exception() or ""
            raise self._failure("did not start", cause, self._opening)

    def pids(self) -> list[int]:
        """Return the ids of the server's processes, if it was started here."""
        return [process.pid for process in self._processes.find()] if self.server.command else []

    async def close(self) -> None:
        self._closing.set()
        if not self._client.done():
            self._holder.cancel()
        await asyncio.shield(asyncio.gather(self._holder, return_exceptions=True))

    @property
    def tools_may_change(self) -> bool:
        capability = self._client.result().server_capabilities.tools
        return self.tools_changed or bool(capability and capability.list_changed)

    @property
    def instructions(self) -> str:
        """What the server tells a model about using it."""
        return given_to_servers.mask(self._client.result().instructions or "").strip()

    async def list_tools(self) -> list[JsonObject]:
        """Return every page of `tools/list`. A cursor is opaque, so even an empty one leads on."""
        self.tools_changed = False
        tools: list[JsonObject] = []
        cursor, seen = None, set[str]()
        for _ in range(MAX_PAGES):
            reply = HttpReply()
            try:
                request = self._client.result().list_tools(cursor=cursor)
                page = await self._ask(request, "while listing its tools", reply)
            except MCPError as error:
                raise self._failure("did not list its tools", error, reply) from None
            tools += given_to_servers.masked([_as_json(tool) for tool in page.tools])
            if (cursor := page.next_cursor) is None or cursor in seen:
                return tools
            seen.add(cursor)
        raise self._failure("did not list its tools", f"over {MAX_PAGES:,} pages", HttpReply())

    async def call(self, tool: str, args: JsonObject) -> JsonObject:
        """Return the result of `tools/call` as JSON, or raise `CallNotServed`.

        A protocol error that refuses the call, such as for its arguments, becomes an error result.
        """
        reply = HttpReply()
        try:
            request = self._client.result().call_tool(tool, args)
            result = _as_json(await self._ask(request, f"during {tool}", reply))
        except MCPError as error:
            if reply.status == UNAUTHORIZED:
                raise self._failure(f"refused the credentials for {tool}", error, reply) from None
            # With an error status, any other code is the transport's, as for a lost session.
            is_transports = reply.status >= 400 and error.code not in _CLIENT_ERRORS
            if reply.is_outage or is_transports or error.code in _SERVER_ERRORS:
                message = ": ".join(
                    filter(None, [reply.label, given_to_servers.mask(error.message)])
                )
                is_internal = error.code == mcp_types.INTERNAL_ERROR and not reply.is_outage
                raise CallNotServed(message, is_internal) from None
            result = {"content": [{"type": "text", "text": error.message}], "isError": True}
        if len(encode(result)) > MAX_RESULT_BYTES:
            raise EpisodeError(
                f"{self.server.name}: a result of {tool} is over {MAX_RESULT_BYTES >> 20} MB"
            )
        return result

    async def _ask(self, request: Awaitable[T], when: str, reply: HttpReply) -> T:
        try:
            with _capture_reply(reply):
                return await request
        except (ConnectionClosedError, SessionNotFoundError) as error:
            raise self._failure(f"stopped {when}", error, reply) from None
        except MCPError:
            raise
        except Exception as error:
            raise self._failure(f"broke the protocol {when}", error, reply) from None

    def _failure(self, what: str, cause: BaseException | str, reply: HttpReply) -> EpisodeError:
        self.has_failed = True
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        self._log.seek(0)
        said = next((line for line in reversed(self._log.readlines()) if line.strip()), "")
        reason = cause if isinstance(cause, str) else str(cause) or type(cause).__name__
        hint = reply.hint if not isinstance(cause, SessionNotFoundError) else ""
        parts = (reply.label, reason, hint, said and f"It last wrote: {said}")
        detail = ". ".join(shorten(" ".join(p.split()), 300) for p in parts if p)
        return EpisodeError(f"{self.server.name} {what}: {detail}")


def _as_json(model: Any) -> JsonObject:
    data: JsonObject = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return data


@asynccontextmanager
async def connect(server: McpServer) -> AsyncIterator[McpConnection]:
    """Start the server or reach it. One that was started here is ended here."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        connection = McpConnection(server, log)
        try:
            await connection.ready()
            yield connection
        finally:
            await connection.close()
