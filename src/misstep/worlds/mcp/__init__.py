"""The `mcp` tool source: a server's command, its URL, or a saved list of its tools."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from anyio.from_thread import start_blocking_portal
from msgspec import Struct
from msgspec.structs import replace

from misstep.core.errors import (
    DocumentError,
    EpisodeError,
    InputError,
    Location,
    ToolError,
    unknown,
)
from misstep.core.records import Actor
from misstep.core.schema import SchemaValidator
from misstep.core.secrets import given_to_servers
from misstep.core.validation import InputRecord, check_keys, parse_as
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import (
    Response,
    Tools,
    ToolSource,
    World,
    WorldKind,
    WorldStart,
    error_response,
    invalid_arguments,
    no_such_tool,
)
from misstep.files.disk import path_in_folder
from misstep.plans.expressions import as_text
from misstep.worlds.config import (
    expand_command,
    expand_headers,
    expand_url,
    expand_values,
    names_a_copy,
    spec_path,
)
from misstep.worlds.file_fields import ValueSchema
from misstep.worlds.files import BrokenFile, EpisodeFiles, ReturnedFiles
from misstep.worlds.mcp.connection import CallNotServed, McpConnection, McpServer, connect
from misstep.worlds.mcp.files import with_names
from misstep.worlds.mcp.results import response_of
from misstep.worlds.mcp.sandbox import (
    FILES_ENTRY,
    as_sent,
    as_shown,
    copy_sandbox,
    read_files,
    started_in,
)
from misstep.worlds.mcp.tool_list import SavedToolList, tool_specs
from misstep.worlds.outages import outage_response, raise_on_lasting_outage
from misstep.worlds.resources.current import CopyInUse, copy_in_use
from misstep.worlds.resources.startup import protecting_variables
from misstep.worlds.wrappers import with_snapshots

_Scalar = str | int | float | bool
_RESTART = "restart"


class _McpEntry(InputRecord):
    """A suite file's `{mcp: …}` entry."""

    mcp: str | list[_Scalar]
    env: dict[str, _Scalar] = {}
    headers: dict[str, str] = {}
    transport: Literal["http", "sse"] = "http"
    sandbox: str | None = None
    files: bool = False
    reset: Any = None
    state: dict[str, Any] | str = {}


class HarnessCall(InputRecord):
    """A call that Misstep makes for itself, to reset the server or to read its state."""

    tool: str
    args: JsonObject = {}


def read_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    """Return the tool source for a suite file's `{mcp: …}` entry."""
    entry = parse_as(data, _McpEntry, at)
    if isinstance(entry.mcp, list):
        check_keys(data, ["mcp", "env", "sandbox", "files", "reset", "state"], at)
        locate = partial(_stdio_server, entry, folder.resolve(), at)
    elif "://" in entry.mcp or entry.mcp.startswith("${"):
        check_keys(data, ["mcp", "headers", "transport", "reset", "state"], at)
        locate = partial(_http_server, entry.mcp, entry, at)
    elif {".json", ".yaml", ".yml"} & set(Path(entry.mcp.lower()).suffixes):
        check_keys(data, ["mcp"], at)
        return SavedToolList(spec_path(entry.mcp, folder, (*at, "mcp")))
    else:
        raise DocumentError((*at, "mcp"), "write [COMMAND, ARG…] as a list, a URL, or a .json file")
    server, config = locate(), _server_config(entry, folder, at)
    if _is_on_copy(entry):
        config = replace(config, locate=locate)
    try:
        source = McpSource(server, config)
    except InputError as error:
        raise DocumentError((*at, "mcp"), str(error)) from None
    for call in config.state.values():
        if call.tool not in source.tools:
            raise DocumentError((*at, "state"), unknown("tool", call.tool, source.tools))
    return source


class McpConfig(Struct, frozen=True, kw_only=True):
    """How a server is kept the same for every episode, and how its results are read."""

    kind: WorldKind = "live"
    sandbox: Path | None = None  # the server runs in a fresh copy of this folder
    files: bool = False  # the files of that copy are an entry of the state
    is_private: bool = False  # each episode's process has a state of its own
    reset: HarnessCall | None = None  # made first, and never offered to the agent
    state: Mapping[str, HarnessCall] = {}  # each result is one top-level entry of the state
    read: Callable[[JsonObject], Response] = response_of
    # If it acts on a copy of the suite's resources: where it is, given the copy that is in use.
    locate: Callable[[], McpServer] | None = None


class McpSource:
    """An MCP server as a tool source.

    Each episode gets a connection of its own, and over stdio a process of its own. Without `tools`,
    the server is asked for them at once.
    """

    def __init__(
        self, server: McpServer, config: McpConfig | None = None, tools: Tools | None = None
    ) -> None:
        self.server, self.config = server, config or McpConfig()
        self.kind = self.config.kind
        self._lock = asyncio.Lock()
        self.instructions = ""
        if tools is None:
            with start_blocking_portal() as thread:  # suites load inside a running event loop
                tools, self.instructions = thread.call(self._describe, copy_in_use())
        self.tools = tools
        self.shared_tools = tools if self.kind == "live" and not self.config.is_private else ()
        self.fingerprint = digest([list(tools.values()), self.config.reset, self.config.state])

    async def _describe(self, copy: CopyInUse | None) -> tuple[Tools, str]:
        """Return the server's tools and instructions."""
        try:
            async with self._connect(self.server, copy) as (connection, _):
                tools = _agent_tools(await connection.list_tools(), self.config)
                return tools, connection.instructions
        except EpisodeError as error:
            raise InputError(str(error)) from None

    @asynccontextmanager
    async def _connect(
        self, server: McpServer, copy: CopyInUse | None
    ) -> AsyncIterator[tuple[McpConnection, Path | None]]:
        """Yield a connection, and the copy of the sandbox that the server runs in."""
        async with AsyncExitStack() as stack:
            folder = None
            if self.config.sandbox:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="misstep-"))
                folder = await copy_sandbox(self.config.sandbox, Path(scratch))
                server = started_in(folder, server, self.config.sandbox)
            connection = await stack.enter_async_context(connect(server))
            if copy:
                copy.watch(connection.pids)
            yield connection, folder

    @asynccontextmanager
    async def open(self, start: WorldStart) -> AsyncIterator[World]:
        config = self.config
        async with AsyncExitStack() as stack:
            if config.reset and self.kind == "live":  # a reset would spoil another's episode
                await stack.enter_async_context(self._lock)
            server = config.locate() if config.locate else self.server
            connecting = self._connect(server, copy_in_use())
            connection, folder = await stack.enter_async_context(connecting)
            world = McpWorld(connection, self, start, folder)
            if config.reset:
                await world.harness_call(config.reset)
            await world.list_tools()
            served = stack.enter_context(raise_on_lasting_outage(world, self.server.name))
            if not (config.state or config.files):
                yield served
                return
            async with with_snapshots(served, world.read_state) as watched:
                yield watched


class McpWorld:
    """One episode's connection to an MCP server, as a world."""

    def __init__(
        self,
        connection: McpConnection,
        source: McpSource,
        start: WorldStart,
        sandbox: Path | None = None,
    ) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._connection, self._config, self._sandbox = connection, source.config, sandbox
        self._files = EpisodeFiles(start)
        self._result_schemas: JsonObject = {}

    async def list_tools(self) -> None:
        listed = await self._connection.list_tools()
        self._result_schemas = {tool["name"]: tool.get("outputSchema") for tool in listed}
        if (tools := _agent_tools(listed, self._config)) != self.tools:
            self.tools = tools

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        spec = self.tools.get(tool)
        if spec is None or actor != spec.actor:
            return no_such_tool(tool)
        try:
            args = self._files.filled(args, ValueSchema.of(spec.parameters))
        except ToolError as error:
            return invalid_arguments(tool, error)
        try:
            response = self._with_files(tool, args, await self._send(tool, args))
        except BrokenFile as error:
            return given_to_servers.masked(outage_response(str(error)))
        except CallNotServed as error:
            if not (error.is_internal and SchemaValidator(spec.parameters).problem(args)):
                return outage_response(str(error))
            response = error_response(str(error))
        if self._connection.tools_may_change:
            await self.list_tools()  # a notification may come after the result, or not at all
        # The server decides what it accepts. Its schema only tells why it refused.
        if response.error is not None and SchemaValidator(spec.parameters).problem(args):
            return replace(response, refusal="invalid_arguments")
        return response

    async def _send(self, tool: str, args: JsonObject) -> Json:
        if folder := self._sandbox:
            return as_shown(await self._connection.call(tool, as_sent(args, folder)), folder)
        return await self._connection.call(tool, args)

    def _with_files(self, tool: str, args: JsonObject, result: JsonObject) -> Response:
        """Return a result's response, and keep its files for later calls."""
        returned = ReturnedFiles(self._files, tool, args)
        schema = ValueSchema.of(self._result_schemas.get(tool))
        response = self._config.read(with_names(result, schema, returned))
        self._files.add(response.attachments)
        files = (*returned.found, *response.attachments)
        return given_to_servers.masked(replace(response, attachments=files))

    async def harness_call(self, call: HarnessCall) -> Json:
        try:
            result = await self._send(call.tool, call.args)
            response = given_to_servers.masked(self._config.read(result))
        except CallNotServed as error:
            response = outage_response(str(error))
        if response.error is not None:
            raise EpisodeError(f"the MCP tool {call.tool} failed: {response.error}")
        return response.value

    async def read_state(self) -> JsonObject:
        state = {name: await self.harness_call(call) for name, call in self._config.state.items()}
        if self._sandbox and self._config.files:
            state[FILES_ENTRY] = await asyncio.to_thread(read_files, self._sandbox)
        return state


def _stdio_server(entry: _McpEntry, folder: Path, at: Location) -> McpServer:
    words = expand_command([as_text(word) for word in entry.mcp], (*at, "mcp"))
    if not words:
        raise DocumentError((*at, "mcp"), "the command is empty")
    if entry.sandbox:  # the server runs elsewhere, but its own files stay beside the suite
        words = [str(folder / word) if os.path.isfile(folder / word) else word for word in words]  # noqa: PTH113
    # A server installed beside Misstep is found even when that environment is not activated.
    program = shutil.which(words[0]) or shutil.which(words[0], path=Path(sys.executable).parent)
    if program and os.sep not in words[0]:
        words[0] = program
    env = expand_values({k: as_text(v) for k, v in entry.env.items()}, (*at, "env"))
    if copy := copy_in_use():
        env = {**copy.env, **env} | protecting_variables(
            copy.protections, env.get("PYTHONPATH", "")
        )
    return McpServer(command=words, env=env, cwd=folder)


def _http_server(url: str, entry: _McpEntry, at: Location) -> McpServer:
    return McpServer(
        url=expand_url(url, (*at, "mcp")),
        headers=expand_headers(entry.headers, (*at, "headers")),
        sse=entry.transport == "sse",
    )


def _server_config(entry: _McpEntry, folder: Path, at: Location) -> McpConfig:
    sandbox = path_in_folder(folder.resolve(), entry.sandbox) if entry.sandbox else None
    if sandbox and not sandbox.is_dir():
        raise DocumentError((*at, "sandbox"), f"there is no folder {sandbox}")
    if entry.reset == _RESTART and isinstance(entry.mcp, str):
        raise DocumentError((*at, "reset"), "a server at a URL cannot be restarted; name a tool")
    reset = None if entry.reset in (None, _RESTART) else _read_call(entry.reset, (*at, "reset"))
    named = {entry.state: entry.state} if isinstance(entry.state, str) else entry.state
    state = {name: _read_call(call, (*at, "state", name)) for name, call in named.items()}
    if state and not (sandbox or entry.reset or _is_on_copy(entry)):
        raise DocumentError(
            (*at, "state"),
            "state can be compared only if every episode starts from the same one; "
            "add `reset: restart`, `reset: TOOL` or `sandbox: FOLDER`",
        )
    if entry.files and not sandbox:
        raise DocumentError((*at, "files"), "these are a sandbox's files; add `sandbox: FOLDER`")
    kind: WorldKind = "live"
    if state or entry.files or _is_on_copy(entry):
        # Without a reset tool, each episode has a process, and so a state, of its own.
        kind = "resettable" if reset else "forkable"
    is_private = bool(sandbox) or entry.reset == _RESTART
    return McpConfig(
        kind=kind,
        sandbox=sandbox,
        files=entry.files,
        is_private=is_private,
        reset=reset,
        state=state,
    )


def _is_on_copy(entry: _McpEntry) -> bool:
    """Return whether the server is told of each episode's copy of the suite's resources."""
    if isinstance(entry.mcp, list):
        return copy_in_use() is not None
    return names_a_copy(entry.mcp, *entry.headers.values())


def _read_call(data: Json, at: Location) -> HarnessCall:
    return HarnessCall(data) if isinstance(data, str) else parse_as(data, HarnessCall, at)


def _agent_tools(listed: Iterable[JsonObject], config: McpConfig) -> Tools:
    tools = tool_specs(listed, assumes_writes=config.locate is None)
    if config.reset:
        tools.pop(config.reset.tool, None)
    return tools
