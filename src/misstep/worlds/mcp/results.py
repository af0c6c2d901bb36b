"""Reading an MCP tool's result: its texts, its structured content and its resources."""

from msgspec.structs import replace

from misstep.core.records import STRUCTURED, parse_result
from misstep.core.values import Json, JsonObject, encode, well_formed
from misstep.core.world import Response, error_response, success_response
from misstep.worlds.mcp.files import resources_in


def response_of(result: JsonObject) -> Response:
    """Return the result of an MCP `tools/call` as a `Response`."""
    blocks = result.get("content") or []
    texts, structured = list(map(_text_of, blocks)), result.get("structuredContent")
    response = (
        Response("\n".join(texts))
        if structured is None
        else _structured_response(structured, texts)
    )
    if result.get("isError"):
        reason = response.text.removeprefix("Error: ")
        response = error_response(reason or "the tool failed and gave no reason")
    return replace(response, attachments=tuple(resources_in(blocks)))


def _structured_response(value: Json, texts: list[str]) -> Response:
    """Return the structured result, after whatever the server's texts say besides."""
    whole, text = value, "\n".join(texts)
    if parse_result(text, plain=False) == value:
        return Response(text)
    if isinstance(value, dict) and len(value) == 1:
        # Older protocol versions allow only objects, so servers wrap anything else.
        ((key, inner),) = value.items()
        value = inner if inner == text or key == "result" else value
    # The SDKs write a list as one text for each item.
    if (
        isinstance(value, list)
        and len(value) == len(texts)
        and all(map(_text_encodes, texts, value))
    ):
        return success_response(value)
    words = "\n".join(
        each for each in texts if not (_text_encodes(each, value) or _text_encodes(each, whole))
    )
    if not words.strip():
        return success_response(value)
    return Response(well_formed(words) + STRUCTURED + encode(value).decode())


def _text_encodes(text: str, value: Json) -> bool:
    return value in (text, parse_result(text, plain=False))


def _text_of(block: JsonObject) -> str:
    holder = block.get("resource", block)
    if "text" in holder:
        return str(holder["text"])
    mark = f"[{holder.get('uri') or holder.get('mimeType') or block.get('type')}]"
    about = dict.fromkeys(holder.get(key) for key in ("name", "title", "description"))
    return f"{mark} {': '.join(filter(None, about))}".rstrip()
