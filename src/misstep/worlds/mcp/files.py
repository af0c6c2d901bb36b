"""The files in an MCP tool's result."""

from collections.abc import Iterator

from misstep.core.records import Attachment
from misstep.core.values import Json, JsonObject, well_formed
from misstep.worlds.file_fields import ValueSchema
from misstep.worlds.file_types import media_type_of
from misstep.worlds.files import BrokenFile, ReturnedFiles, from_base64


def with_names(result: JsonObject, schema: ValueSchema, returned: ReturnedFiles) -> JsonObject:
    """Return a result in which each picture, sound and field of base64 is the name of a file."""
    structured = returned.in_value(result.get("structuredContent"), schema)
    blocks = [_named(block, returned) for block in result.get("content") or []]
    return {**result, "content": blocks, "structuredContent": structured}


def resources_in(blocks: list[JsonObject]) -> Iterator[Attachment]:
    """Yield the files that a result's blocks hold. A resource goes by its address."""
    for number, block in enumerate(blocks):
        holder = block.get("resource", block)
        name = holder.get("uri") or f"{block.get('type')}-{number}"
        # The agent reads a text resource in the result, so it is not sent the file as well.
        is_text = "resource" in block and "text" in holder
        if data := well_formed(str(holder["text"])).encode() if is_text else _bytes_in(holder):
            kind = media_type_of(data, name, holder.get("mimeType") or "")
            yield Attachment(name, kind, data, collected=is_text)


def _named(block: JsonObject, returned: ReturnedFiles) -> Json:
    if block.get("type") == "text":
        return {**block, "text": returned.in_text(str(block.get("text")), ValueSchema.of(None))}
    if data := _bytes_in(block):
        return {"type": "text", "text": returned.keep(data, block.get("mimeType") or "")}
    return block


def _bytes_in(holder: JsonObject) -> bytes:
    if (data := from_base64(holder.get("data") or holder.get("blob") or "")) is None:
        raise BrokenFile("the server sent a file that is not in base64")
    return data
