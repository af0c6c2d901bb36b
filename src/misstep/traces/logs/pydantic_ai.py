"""Pydantic AI's `ModelRequest` and `ModelResponse`, as `all_messages_json()` writes them."""

from collections.abc import Iterator

from misstep.core.values import Json, JsonObject
from misstep.traces.json_access import as_text, get_first, get_list, get_text
from misstep.traces.logs.common import Dialect, Numbered, call_part, message

_CALLS = ("tool-call", "builtin-tool-call")
_RESULTS = ("tool-return", "builtin-tool-return")
_INSTRUCTIONS = ("system-prompt", "instruction")
# What the framework tells the model, and its own records. None is the user's or the agent's words.
_BOOKKEEPING = (
    *("retry-prompt", "retry-feedback", "compaction", "capability", "capability-load-delta"),
    *("instruction-delta", "instruction-digest", "instruction-baseline"),
    *("tool-availability-delta", "model-settings-delta"),
)


def _is_message(data: JsonObject) -> bool:
    return data.get("kind") in ("request", "response") and isinstance(data.get("parts"), list)


def _translate(messages: list[Json]) -> Numbered:
    for index, each in enumerate(messages):
        if not (isinstance(each, dict) and _is_message(each)):
            yield index, each
        elif each["kind"] == "response":
            yield index, _reply(each)
        else:
            yield from ((index, found) for found in _inputs(each))


def _reply(response: JsonObject) -> JsonObject:
    return message(
        "assistant",
        [_part(part) for part in response["parts"] if part.get("part_kind") not in _BOOKKEEPING],
        usage=response.get("usage"),
        model=response.get("model_name"),
        finish_reason=response.get("finish_reason"),
        incomplete=response.get("state") == "incomplete",
    )


def _inputs(request: JsonObject) -> Iterator[JsonObject]:
    if instructions := get_text(request, "instructions"):
        yield message("system", instructions)
    for part in request["parts"]:
        kind = get_text(part, "part_kind")
        if kind in _INSTRUCTIONS:
            yield message("system", part.get("content"))
        elif kind in ("user-prompt", "speech"):
            items = get_list(part, "content") or [get_text(part, "content", "transcript")]
            yield message("user", [each for item in items if (each := _user_content(item))])
        elif kind in _RESULTS or (kind == "retry-prompt" and part.get("tool_name")):
            yield message("tool", [_result(part)])
        elif kind not in _BOOKKEEPING:
            yield {"type": kind}


def _user_content(item: Json) -> Json:
    kind = get_text(item, "kind")
    if isinstance(item, str) or kind == "cache-point":
        return None if kind else item
    if text := get_text(item, "content"):
        return text
    return {"type": kind if kind.endswith("-url") else "file"}


def _part(part: JsonObject) -> JsonObject:
    kind = get_text(part, "part_kind")
    if kind in _CALLS:
        arguments = part.get("args")
        # The earliest versions wrap the arguments, by their type.
        if isinstance(arguments, dict) and len(arguments) == 1:
            arguments = arguments.get("args_json", arguments.get("args_dict", arguments))
        return call_part(get_text(part, "tool_name"), arguments, part.get("tool_call_id"))
    if kind in _RESULTS:
        return _result(part)
    text = get_text(part, "content", "transcript")
    return {"type": "text" if kind == "speech" else kind, "text": text}


def _result(part: JsonObject) -> JsonObject:
    is_retry = part["part_kind"] == "retry-prompt"
    return {
        "type": "tool_result",
        "tool_use_id": part.get("tool_call_id"),
        "name": part.get("tool_name"),
        "content": as_text(part.get("content")),
        "is_error": is_retry or get_first(part, "outcome") not in (None, "success"),
    }


DIALECT = Dialect(_is_message, _translate)
