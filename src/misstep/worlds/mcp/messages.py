"""MCP's tool lists and results, in the engine's terms."""

import base64
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from misstep.core.records import Attachment, parsed
from misstep.core.values import Json, JsonObject
from misstep.core.world import Response, ToolSpec, failed, returned

_SCHEMA_KEYS = ("inputSchema", "input_schema", "parameters")


def tool_specs(listed: Iterable[JsonObject]) -> dict[str, ToolSpec]:
    """A tool is taken to write unless it says that it only reads."""
    specs = {}
    for tool in listed:
        schemas = (tool[key] for key in _SCHEMA_KEYS if isinstance(tool.get(key), dict))
        schema: JsonObject = next(schemas, {})
        hints = tool.get("annotations")
        reads = isinstance(hints, dict) and hints.get("readOnlyHint") is True
        about = str(tool.get("description") or tool.get("title") or "")
        parameters = {"type": "object", "properties": {}, **schema}
        specs[tool["name"]] = ToolSpec(tool["name"], about, parameters, writes=not reads)
    return specs


def response_of(result: JsonObject) -> Response:
    blocks = result.get("content") or []
    text = "\n".join(map(_text_of, blocks))
    if result.get("isError"):
        return failed(text.removeprefix("Error: ") or "the tool failed and gave no reason")
    structured = result.get("structuredContent")
    response = Response(text) if structured is None else _structured(structured, text)
    return replace(response, attachments=tuple(_attachments(blocks)))


def _structured(value: Json, text: str) -> Response:
    """The server's text where it says the same as the structured result; else that result."""
    if parsed(text, plain=False) == value:
        return Response(text)
    if isinstance(value, dict) and len(value) == 1:
        # Older protocol versions allow only objects, so servers wrap anything else.
        ((key, inner),) = value.items()
        if inner == text or key == "result":
            return returned(inner)
    return returned(value)


def _text_of(block: JsonObject) -> str:
    holder = block.get("resource", block)
    if "text" in holder:
        return str(holder["text"])
    return f"[{holder.get('uri') or holder.get('mimeType') or block.get('type')}]"


def _attachments(blocks: list[JsonObject]) -> Iterator[Attachment]:
    for number, block in enumerate(blocks):
        holder = block.get("resource", block)
        if encoded := holder.get("data") or holder.get("blob"):
            try:
                data = base64.b64decode(encoded)
            except ValueError:
                continue
            name = holder.get("uri") or f"{block.get('type')}-{number}"
            yield Attachment(name, holder.get("mimeType") or "application/octet-stream", data)
