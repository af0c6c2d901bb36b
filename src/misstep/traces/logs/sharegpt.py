"""ShareGPT's `from` and `value`, and LLaMA-Factory's roles and parts, which hold calls as text."""

import re
from collections.abc import Iterator

from misstep.core.reasoning import split_reasoning
from misstep.core.values import Json, JsonObject
from misstep.traces.json_access import as_text, get_first, get_text, parse_if_json
from misstep.traces.logs.common import Dialect, Numbered, call_part, message, result_message

_CALL_ROLES = ("function_call", "function-call", "tool_call")
_RESULT_ROLES = ("observation", "tool", "function", "function_response", "function-response")
_REPLY_ROLES = ("gpt", "assistant", "chatgpt", "bing", "bard")
_CALL_TAG = re.compile(r"</?tool_call>")  # these two are Hermes's
_RESULT_TAG = re.compile(r"</?tool_response>")


def _is_message(data: JsonObject) -> bool:
    if "role" not in data:
        return isinstance(data.get("from"), str) and isinstance(data.get("value"), str)
    if data["role"] in (*_CALL_ROLES, "observation"):
        return isinstance(data.get("content"), str)
    content = data.get("content")
    return isinstance(content, list) and bool(content) and bool(get_text(content[0], "value"))


def _translate(messages: list[Json]) -> Numbered:
    roles = [get_text(each, "from", "role").lower() for each in messages]
    calls = 0  # in the latest reply
    for index, (each, role) in enumerate(zip(messages, roles, strict=True)):
        content = get_first(each, "value", "content")
        if role in (*_CALL_ROLES, *_REPLY_ROLES):
            parts = list(_reply_parts(content, role in _CALL_ROLES))
            calls = sum(get_text(part, "type") == "tool_use" for part in parts)
            yield index, each | message("assistant", parts)
        elif role in _RESULT_ROLES and "tool_call_id" not in each:
            is_alone = {roles[index - 1], *roles[index + 1 : index + 2]}.isdisjoint(_RESULT_ROLES)
            results = _results(content, calls if is_alone else 1)
            yield from ((index, result_message(as_text(result))) for result in results)
        else:
            yield index, (each | message(role, content) if role else each)


def _reply_parts(content: Json, is_call: bool) -> Iterator[Json]:
    if isinstance(content, list):
        for part in content:
            is_written = get_text(part, "type") == "tool_call" and "value" in part
            yield from _calls(part["value"]) if is_written else [part]
        return
    thought, text = split_reasoning(as_text(content))
    yield {"type": "reasoning", "text": thought}
    pieces = _CALL_TAG.split(text)
    for place, piece in enumerate(pieces):
        yield from _calls(piece) if place % 2 or (is_call and len(pieces) == 1) else [piece]


def _calls(text: Json) -> Iterator[JsonObject]:
    """Yield the calls that a text holds as JSON: one, or a list of parallel ones."""
    found = parse_if_json(text)
    for call in found if isinstance(found, list) else [found]:
        call = get_first(call, "function") or call
        if name := get_text(call, "name"):
            yield call_part(name, get_first(call, "arguments", "parameters"))
        else:
            yield {"type": "call that is not JSON"}


def _results(content: Json, calls: int) -> list[Json]:
    """Return the results that one observation holds for this many calls."""
    texts = [get_text(part, "value") for part in content] if isinstance(content, list) else []
    if len(texts) > 1 and len(texts) == calls:
        return list(texts)
    text = "\n".join(texts) or as_text(content)
    if tagged := _RESULT_TAG.split(text)[1::2]:
        return [get_first(parse_if_json(each), "content") or each.strip() for each in tagged]
    listed = parse_if_json(text) if calls > 1 else None
    return listed if isinstance(listed, list) and len(listed) == calls else [text] * max(calls, 1)


DIALECT = Dialect(_is_message, _translate)
