"""MCP's tool lists and results, in the engine's terms."""

import base64
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from misstep.core.records import STRUCTURED, Attachment, parsed
from misstep.core.values import Json, JsonObject, encode, well_formed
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
    texts, structured = list(map(_text_of, blocks)), result.get("structuredContent")
    response = Response("\n".join(texts)) if structured is None else _structured(structured, texts)
    if result.get("isError"):
        reason = response.text.removeprefix("Error: ")
        response = failed(reason or "the tool failed and gave no reason")
    return replace(response, attachments=tuple(_attachments(blocks)))


def _structured(value: Json, texts: list[str]) -> Response:
    """The structured result, after whatever the server's texts say besides."""
    whole, text = value, "\n".join(texts)
    if parsed(text, plain=False) == value:
        return Response(text)
    if isinstance(value, dict) and len(value) == 1:
        # Older protocol versions allow only objects, so servers wrap anything else.
        ((key, inner),) = value.items()
        value = inner if inner == text or key == "result" else value
    # The SDKs write a list as one text for each item.
    if isinstance(value, list) and len(value) == len(texts) and all(map(_says, texts, value)):
        return returned(value)
    words = "\n".join(each for each in texts if not (_says(each, value) or _says(each, whole)))
    if not words.strip():
        return returned(value)
    return Response(well_formed(words) + STRUCTURED + encode(value).decode())


def _says(text: str, value: Json) -> bool:
    return value in (text, parsed(text, plain=False))


def _text_of(block: JsonObject) -> str:
    holder = block.get("resource", block)
    if "text" in holder:
        return str(holder["text"])
    mark = f"[{holder.get('uri') or holder.get('mimeType') or block.get('type')}]"
    about = dict.fromkeys(holder.get(key) for key in ("name", "title", "description"))
    return f"{mark} {': '.join(filter(None, about))}".rstrip()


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
