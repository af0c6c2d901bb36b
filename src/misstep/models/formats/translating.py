"""What the formats share in reading an outside agent's request, and in answering it."""

import base64
import mimetypes
import re
import secrets
from collections.abc import Callable, Collection, Iterable

from misstep.core.chat import File, Link, Said, ToolCall, ToolReply
from misstep.core.records import Attachment
from misstep.core.values import Json, JsonObject, decode, encode
from misstep.core.world import ToolSpec
from misstep.models.formats.base import Untranslatable

SYSTEM_ROLES = ("system", "developer")

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,(.*)", re.DOTALL)


def dropped_hints(
    fields: JsonObject, carried: Collection[str], hints: Collection[str], within: str = ""
) -> list[str]:
    """The hints among these fields. One that is neither carried nor a hint is untranslatable.

    A hint tunes cost, speed or sampling, and the agent cannot depend on it. A field that we do not
    know might be anything, so it is never taken for one.
    """
    others = [name for name, value in fields.items() if value and name not in carried]
    if unknown := [f"{within}{name}" for name in others if name not in hints]:
        raise Untranslatable(", ".join(unknown))
    return [f"{within}{name}" for name in others]


def said(content: Json, read_part: Callable[[JsonObject], str | File]) -> Said:
    """A message's content, which is text or a list of parts."""
    if not isinstance(content, list):
        return Said(content or "")
    parts = [read_part(part) for part in content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    files = tuple(part for part in parts if not isinstance(part, str))
    return Said(text, files, tuple(parts) if files else ())


def file_at(url: str, media_type: str, name: str = "") -> File:
    """The file that a data URL holds, or a link. `media_type` serves if the URL shows none."""
    if inline := _DATA_URL.match(url):
        return inline_file(inline[1], inline[2], name)
    return Link(url, mimetypes.guess_type(url.partition("?")[0])[0] or media_type)


def inline_file(media_type: str, data: str, name: str = "") -> Attachment:
    name = name or f"file{mimetypes.guess_extension(media_type) or ''}"
    return Attachment(name, media_type, base64.urlsafe_b64decode(data + "=="))


def past_call(call_id: str, name: str, arguments: str | None) -> ToolCall:
    try:
        args = decode(arguments or "{}")
    except ValueError:
        args = {}
    return ToolCall(name, args if isinstance(args, dict) else {}, call_id)


def result(call_id: str, content: Said, failed: bool = False) -> ToolReply:
    """A result that knows its call by id alone. The proxy puts the call itself in."""
    return ToolReply(ToolCall("", {}, call_id), content.text, failed, content.attachments)


def tool_spec(name: str, description: str | None, schema: JsonObject | None) -> ToolSpec:
    return ToolSpec(name, description or "", schema or {"type": "object"})


def stop_sequences(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(filter(None, [stop] if isinstance(stop, str) else stop or ()))


def arguments_for_agent(call: ToolCall) -> str:
    """A call's arguments as text. Malformed ones stay so: coping with that is the agent's job."""
    return (call.raw or "{") if call.refusal else encode(call.args).decode()


def fresh_id(prefix: str) -> str:
    return f"{prefix}{secrets.token_hex(12)}"
