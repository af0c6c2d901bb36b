"""What the dialects share."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from misstep.core.chat import Reply, Request, Said, ToolCall, ToolReply
from misstep.core.records import Attachment
from misstep.core.values import Json, JsonObject, decode, encode
from misstep.core.world import ToolSpec

SYSTEM_ROLES = ("system", "developer")


class Dialect(NamedTuple):
    path: str  # as the provider that speaks it names it
    read: Callable[[JsonObject], Request]
    write: Callable[[Reply, str], JsonObject]  # given the model's name
    stream: Callable[[JsonObject], Iterable[bytes]]  # a whole response, as server-sent events


def event(data: JsonObject) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return name.encode() + b"data: " + encode(data) + b"\n\n"


def text_of(content: Json) -> str:
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return content if isinstance(content, str) else ""


def said(content: Json) -> Said:
    parts = content if isinstance(content, list) else []
    return Said(text_of(content), tuple(file for part in parts for file in _inline_files(part)))


def _inline_files(part: JsonObject) -> Iterator[Attachment]:
    source = part.get("source") or {}
    if source.get("type") == "base64":
        yield Attachment("file", source["media_type"], base64.b64decode(source["data"]))
    holder = part.get("file") or part
    url = holder.get("file_data") or holder.get("image_url") or ""
    if found := re.match(r"data:([^;,]+);base64,(.*)", url if isinstance(url, str) else url["url"]):
        yield Attachment(holder.get("filename") or "file", found[1], base64.b64decode(found[2]))


def past_call(call_id: str, name: str, arguments: str | None) -> ToolCall:
    try:
        args = decode(arguments or "{}")
    except ValueError:
        args = {}
    return ToolCall(name, args if isinstance(args, dict) else {}, call_id)


def result(call_id: str, content: Json, failed: bool = False) -> ToolReply:
    return ToolReply(ToolCall("", {}, call_id), text_of(content), failed)


def tool_spec(tool: JsonObject) -> ToolSpec:
    schema = tool.get("parameters") or tool.get("input_schema") or {"type": "object"}
    return ToolSpec(tool["name"], tool.get("description") or "", schema)


def forced(choice: Json) -> Literal["required"] | None:
    """Whether the agent insists on a call. Which tool it insists on is not translated."""
    kind = choice.get("type") if isinstance(choice, dict) else choice
    return "required" if kind in ("required", "any", "function", "tool") else None


def arguments_of(call: ToolCall) -> str:
    """As the model wrote them, even if malformed: coping with that is the agent's job."""
    return call.raw or encode(call.args).decode()
