"""One episode as an MCP server. It shows what a built-in agent would see, and no more."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import MutableHeaders
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from misstep.agents.outside.bodies import LARGEST_REQUEST
from misstep.agents.outside.visit import Over, Visit
from misstep.core.records import Attachment
from misstep.core.values import JsonObject
from misstep.core.world import Response, ToolSpec, failed, returned
from misstep.models.formats.base import base64_of
from misstep.models.portable_tools import PortableTools

USER_LEFT = "(The user has left.)"

_LOOPBACK_ONLY = TransportSecuritySettings(
    allowed_hosts=["127.0.0.1:*", "localhost:*"],
    allowed_origins=["http://127.0.0.1:*", "http://localhost:*"],
)


class TextTool(NamedTuple):
    """A tool of the harness's own, which takes one text. Its calls are not tool calls to grade."""

    name: str
    description: str
    run: Callable[[str], Awaitable[str]]


def talking(visit: Visit) -> list[TextTool]:
    """The tool that reaches the user, if there is one who can reply."""

    async def say(text: str) -> str:
        reply = await visit.seat.say(text)
        return USER_LEFT if reply is None else reply

    tool = TextTool("message_user", "Send the user a message, and get their reply.", say)
    return [tool] if visit.stage.has_user else []


class Endpoint:
    def __init__(self, visit: Visit, extras: list[TextTool], instructions: str = "") -> None:
        self.visit, self._extras = visit, extras
        self._announced: tuple[ToolSpec, ...] = visit.stage.tools()
        self.server = Server(
            "misstep",
            instructions=instructions or None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )

    def _offer(self) -> tuple[PortableTools, dict[str, TextTool]]:
        """Tools that every model takes, and ours kept clear of the suite's."""
        own = [spec.name for spec in self.visit.stage.tools()]
        extras = {f"misstep_{t.name}" if t.name in own else t.name: t for t in self._extras}
        return PortableTools(self.visit.stage.tools()), extras

    async def _list_tools(self, _context: Any, _params: Any) -> types.ListToolsResult:
        offered, extras = self._offer()
        tools = [
            types.Tool(
                name=spec.name,
                description=spec.description,
                input_schema=spec.parameters,
                annotations=types.ToolAnnotations(read_only_hint=not spec.writes),
            )
            for spec in offered.specs
        ]
        text = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        for name, extra in extras.items():
            tools.append(types.Tool(name=name, description=extra.description, input_schema=text))
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            response = await self.visit.act(lambda: self._run(params.name, params.arguments or {}))
        except Over as over:
            response = failed(str(over))
        if (tools := self.visit.stage.tools()) != self._announced:
            self._announced = tools
            with suppress(MCPError):  # not every transport has a way back to the client
                await context.session.send_tool_list_changed()
        text = types.TextContent(type="text", text=response.text)
        content = [text, *map(_content, response.attachments)]
        return types.CallToolResult(content=content, is_error=response.error is not None)

    async def _run(self, name: str, args: JsonObject) -> Response:
        offered, extras = self._offer()
        if name not in extras:
            tool = offered.names.real(name)
            return await self.visit.seat.call(tool, offered.real_args(tool, args))
        if not isinstance(args.get("text"), str):
            return failed(f"{name} takes one string, named text")
        return returned(await extras[name].run(args["text"]))

    async def _list_prompts(self, _context: Any, _params: Any) -> types.ListPromptsResult:
        task = types.Prompt(name="task", description="What the user asks for.")
        return types.ListPromptsResult(prompts=[task])

    async def _get_prompt(self, _context: Any, params: Any) -> types.GetPromptResult:
        if params.name != "task":
            raise MCPError(types.INVALID_PARAMS, "the only prompt is named task")
        prompt = self.visit.seat.prompt
        parts = [types.TextContent(type="text", text=prompt.text)]
        parts += map(_content, prompt.attachments)
        messages = [types.PromptMessage(role="user", content=part) for part in parts]
        return types.GetPromptResult(messages=messages)

    async def over_streams(self, read: Any, write: Any) -> None:
        """Serve one client, until it hangs up."""
        options = self.server.create_initialization_options(NotificationOptions(tools_changed=True))
        await self.server.run(read, write, options)

    @asynccontextmanager
    async def over_http(self) -> AsyncIterator[Route]:
        """The route `/mcp`. It keeps no sessions and replies in JSON, so any client will do."""
        manager = StreamableHTTPSessionManager(
            self.server,
            json_response=True,
            stateless=True,
            security_settings=_LOOPBACK_ONLY,
            max_request_body_size=LARGEST_REQUEST,
        )
        running, done = asyncio.Event(), asyncio.Event()

        async def hold() -> None:  # its task group would wrap whatever ends the episode
            async with manager.run():
                running.set()
                await done.wait()

        holder = asyncio.create_task(hold())
        try:
            await running.wait()
            yield Route("/mcp", _AcceptingJson(manager))
        finally:
            done.set()
            await holder


class _AcceptingJson(StreamableHTTPASGIApp):
    """The SDK refuses a POST with no Accept header, which is what a plain client sends."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        MutableHeaders(scope=scope).setdefault("accept", "application/json")
        await super().__call__(scope, receive, send)


def _content(file: Attachment) -> Any:
    data, kind = base64_of(file), file.media_type
    if kind.startswith("image/"):
        return types.ImageContent(type="image", data=data, mime_type=kind)
    blob = types.BlobResourceContents(uri=f"attachment:{file.name}", mime_type=kind, blob=data)
    return types.EmbeddedResource(type="resource", resource=blob)
