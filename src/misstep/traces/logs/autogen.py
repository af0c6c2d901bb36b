"""AutoGen's messages and events, as in a `TaskResult`, and those of an agent's model context.

A team is one agent here: what any member says or calls is the agent's.
"""

from collections.abc import Iterator

from misstep.core.values import Json, JsonObject
from misstep.traces.json_access import as_text, get_first, get_list, get_object, get_text
from misstep.traces.logs.common import Dialect, Numbered, call_part, message, result_message

_SAID = ("TextMessage", "MultiModalMessage", "HandoffMessage", "StructuredMessage")
_RESULTS = ("ToolCallExecutionEvent", "FunctionExecutionResultMessage")
_BOOKKEEPING = (
    *("UserInputRequestedEvent", "MemoryQueryEvent", "ModelClientStreamingChunkEvent"),
    *("SelectSpeakerEvent", "SelectorEvent", "StopMessage"),
)
_USERS = ("user", "user_proxy", "userproxy", "userproxyagent", "human")
_CODE = "execute_code"  # a name for a code executor's runs, which are no tool's


def _is_message(data: JsonObject) -> bool:
    kind = _kind(data)
    is_own = isinstance(data.get("source"), str) and kind.endswith(("Message", "Event"))
    return is_own or kind == "FunctionExecutionResultMessage"


def _kind(data: Json) -> str:
    return get_text(data, "type").partition("[")[0]  # as in StructuredMessage[Order]


def _translate(messages: list[Json]) -> Numbered:
    asked = (each for each in messages if _kind(each) == "UserInputRequestedEvent")
    users = {*_USERS, *(get_text(each, "source").lower() for each in asked)}
    requested: set[str] = set()
    for index, each in enumerate(messages):
        if _kind(each) == "ToolCallSummaryMessage":
            # It repeats the events before it, unless those were not kept.
            calls = [c for c in get_list(each, "tool_calls") if get_text(c, "id") not in requested]
            if calls:
                yield index, message("assistant", list(map(_call, calls)))
                yield from ((index, _result(result)) for result in get_list(each, "results"))
        elif _kind(each) == "ToolCallRequestEvent":
            requested.update(get_text(call, "id") for call in get_list(each, "content"))
        is_users = get_text(each, "source").lower() in users
        yield from ((index, found) for found in _messages(each, is_users))


def _messages(data: Json, is_users: bool) -> Iterator[Json]:
    kind, content = _kind(data), get_first(data, "content")
    if kind in _RESULTS:
        yield from map(_result, content)
    elif kind == "CodeExecutionEvent":
        ran = get_object(data, "result")
        yield result_message(ran.get("output"), failed=bool(ran.get("exit_code")))
    elif is_users and kind in (*_SAID, "UserMessage"):
        yield message("user", _words(content))
    elif (parts := _reply_parts(data)) is not None:
        yield message("assistant", parts, usage=data.get("models_usage"))
    elif kind not in _BOOKKEEPING:
        yield data


def _reply_parts(data: Json) -> list[Json] | None:
    kind, content = _kind(data), get_first(data, "content")
    if kind == "ThoughtEvent":
        return [{"type": "reasoning", "text": content}]
    if kind in ("ToolCallRequestEvent", "AssistantMessage"):
        made = list(map(_call, content)) if isinstance(content, list) else [content]
        return [{"type": "reasoning", "text": data.get("thought")}, *made]
    if kind == "CodeGenerationEvent":
        code = "\n".join(get_text(block, "code") for block in get_list(data, "code_blocks"))
        return [content, call_part(_CODE, {"code": code})] if code else [content]
    # In a model context, other agents' words come as `UserMessage`.
    return _words(content) if kind in (*_SAID, "ToolCallSummaryMessage", "UserMessage") else None


def _words(content: Json) -> list[Json]:
    if not isinstance(content, list):
        return [as_text(content)]
    return [item if isinstance(item, str) else {"type": "image"} for item in content]


def _call(call: JsonObject) -> JsonObject:
    return call_part(get_text(call, "name"), call.get("arguments"), call.get("id"))


def _result(result: JsonObject) -> JsonObject:
    return result_message(
        result.get("content"), result.get("call_id"), bool(result.get("is_error"))
    )


DIALECT = Dialect(_is_message, _translate)
