"""An MCP server as a source of worlds."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from msgspec import Struct
from msgspec.structs import replace

from misstep.core.errors import Errored, InputError
from misstep.core.records import Actor
from misstep.core.secrets import given_to_servers
from misstep.core.shapes import Shape
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import Response, Tools, World, WorldKind, failed
from misstep.worlds.mcp.connection import Connection, Unserved, connect
from misstep.worlds.mcp.messages import response_of, tool_specs
from misstep.worlds.mcp.server import Server
from misstep.worlds.outages import outage, watching_outages
from misstep.worlds.resettable import watching
from misstep.worlds.schemas import Validator
from misstep.worlds.source import Start, no_such_tool


class OwnCall(Shape):
    """A call that the harness makes for itself."""

    tool: str
    args: JsonObject = {}


class Handling(Struct, frozen=True, kw_only=True):
    """How a server is kept the same for every episode, and how its results are read."""

    kind: WorldKind = "live"
    sandbox: Path | None = None  # the server runs in a fresh copy of this folder
    is_private: bool = False  # each episode's process has a state of its own
    reset: OwnCall | None = None  # made first, and never offered to the agent
    state: Mapping[str, OwnCall] = {}  # each result is one top-level entry of the state
    read: Callable[[JsonObject], Response] = response_of


class McpSource:
    """Each episode gets a connection of its own, and over stdio a process of its own."""

    def __init__(
        self, server: Server, handling: Handling | None = None, tools: Tools | None = None
    ) -> None:
        """Without `tools`, the server is asked for them now."""
        self.server, self.handling = server, handling or Handling()
        self.kind = self.handling.kind
        self._turn = asyncio.Lock()
        self.instructions = ""
        if tools is None:
            with start_blocking_portal() as thread:  # suites load inside a running event loop
                tools, self.instructions = thread.call(self._offer)
        self.tools = tools
        self.shared_tools = tools if self.kind == "live" and not self.handling.is_private else ()
        self.fingerprint = digest([list(tools.values()), self.handling.reset, self.handling.state])

    async def _offer(self) -> tuple[Tools, str]:
        """The server's tools and instructions."""
        try:
            async with self._connect() as connection:
                return await _offered(connection, self.handling), connection.instructions
        except Errored as error:
            raise InputError(str(error)) from None

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Connection]:
        async with AsyncExitStack() as stack:
            server = self.server
            if self.handling.sandbox:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="misstep-"))
                server = replace(server, cwd=await _copy(self.handling.sandbox, Path(scratch)))
            yield await stack.enter_async_context(connect(server))

    @asynccontextmanager
    async def open(self, start: Start) -> AsyncIterator[World]:
        handling = self.handling
        async with AsyncExitStack() as stack:
            if handling.reset and self.kind == "live":  # a reset would spoil another's episode
                await stack.enter_async_context(self._turn)
            connection = await stack.enter_async_context(self._connect())
            world = McpWorld(connection, self, start)
            if handling.reset:
                await world.own_call(handling.reset)
            await world.list_tools()
            served = stack.enter_context(watching_outages(world, self.server.name))
            if not handling.state:
                yield served
                return
            async with watching(served, world.read_state) as watched:
                yield watched


async def _copy(folder: Path, scratch: Path) -> Path:
    try:
        copy = scratch / folder.resolve().name
        return await asyncio.to_thread(shutil.copytree, folder, copy, symlinks=True)
    except OSError as error:
        raise Errored(f"cannot copy the sandbox {folder}: {error}") from None


async def _offered(connection: Connection, handling: Handling) -> Tools:
    tools = tool_specs(await connection.list_tools())
    if handling.reset:
        tools.pop(handling.reset.tool, None)
    return tools


class McpWorld:
    def __init__(self, connection: Connection, source: McpSource, start: Start) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._connection, self._handling = connection, source.handling

    async def list_tools(self) -> None:
        if (tools := await _offered(self._connection, self._handling)) != self.tools:
            self.tools = tools

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        spec = self.tools.get(tool)
        if spec is None or actor != spec.actor:
            return no_such_tool(tool)
        try:
            response = await self._send(tool, args)
        except Unserved as error:
            if not (error.is_internal and Validator(spec.parameters).problem(args)):
                return outage(str(error))
            response = failed(str(error))
        if self._connection.tools_may_change:
            await self.list_tools()  # a notification may come after the result, or not at all
        # The server decides what it accepts. Its schema only tells why it refused.
        if response.error is not None and Validator(spec.parameters).problem(args):
            return replace(response, refusal="invalid_arguments")
        return response

    async def _send(self, tool: str, args: JsonObject) -> Response:
        result = await self._connection.call(tool, args)
        return given_to_servers.masked(self._handling.read(result))

    async def own_call(self, call: OwnCall) -> Json:
        try:
            response = await self._send(call.tool, call.args)
        except Unserved as error:
            response = outage(str(error))
        if response.error is not None:
            raise Errored(f"the MCP tool {call.tool} failed: {response.error}")
        return response.value

    async def read_state(self) -> JsonObject:
        return {name: await self.own_call(call) for name, call in self._handling.state.items()}
