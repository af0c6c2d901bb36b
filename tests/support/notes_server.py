"""An MCP server that keeps notes in memory. Run it for stdio, or serve its app."""

import json
import os
import sys

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
READERS = ("list_notes", "whoami", "picture")
names = ["add_note", *READERS, "clear", "unlock", "crash", "refuse"]
notes = []


async def list_tools(_ctx, params):
    start = int(params.cursor) if params and params.cursor else 0
    page = [
        types.Tool(
            name=name,
            input_schema=TEXT if name == "add_note" else {"type": "object"},
            annotations=types.ToolAnnotations(read_only_hint=name in READERS),
        )
        for name in names[start : start + 3]
    ]
    more = str(start + 3) if start + 3 < len(names) else None
    return types.ListToolsResult(tools=page, next_cursor=more)


def said(text, **more):
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], **more)


async def call_tool(ctx, params):
    match params.name, params.arguments or {}:
        case "add_note", {"text": str(text)} if text:
            notes.append(text)
            return said("Saved.", structured_content={"number": len(notes)})
        case "add_note", _:
            return said("a note needs text", is_error=True)
        case "list_notes", _:
            return said(json.dumps(notes), structured_content={"result": notes})
        case "whoami", _:
            header = ctx.request.headers.get("authorization") if ctx.request else None
            return said(header or json.dumps({k: os.environ.get(k) for k in ("TOKEN", "OTHER")}))
        case "picture", _:
            image = types.ImageContent(type="image", data="cG5n", mime_type="image/png")
            return types.CallToolResult(content=[image])
        case "clear", _:
            notes.clear()
        case "unlock", _:
            names.append("vault")
        case "crash", _:
            print("out of paper", file=sys.stderr, flush=True)
            os._exit(1)
        case "refuse", _:
            raise MCPError(types.INVALID_PARAMS, "not today")
    return said("ok")


class Notes(Server):
    def get_capabilities(self, *args, **keywords):
        capabilities = super().get_capabilities(*args, **keywords)
        capabilities.tools.list_changed = True
        return capabilities


server = Notes("notes", on_list_tools=list_tools, on_call_tool=call_tool)


async def over_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options(NotificationOptions()))


if __name__ == "__main__":
    anyio.run(over_stdio)
