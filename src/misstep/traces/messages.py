"""Chat messages, in each vendor's and framework's dialect.

They are told apart message by message, because logs, spans and frameworks mix them freely.
"""

from collections.abc import Iterable

from misstep.core.records import Call
from misstep.core.values import Json, JsonObject, brief
from misstep.traces.loose import as_text, first, label, listing, mapping, unpacked
from misstep.traces.transcript import Transcript
from misstep.traces.usage import usage_in

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "tool-call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "tool-response", "ipython"), "tool"),
}
_CALL_PARTS = (
    "tool_use",
    "server_tool_use",
    "mcp_tool_use",
    "tool_call",
    "server_tool_call",
    "tool-call",
    "function_call",
)
_RESULT_PARTS = ("tool_result", "tool-result", "tool_call_response")
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
# Vercel's AI SDK wraps a result as {type, value}.
_TYPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri")
# Responses items that hold nothing that an episode records.
_SILENT_ITEMS = (
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
    "item_reference",
    "compaction",
    "remove",
)


def is_message(data: Json) -> bool:
    if not isinstance(data, dict):
        return False
    message = unwrapped(data)
    if label(message, "role"):
        return any(key in message for key in ("content", "parts", "tool_calls", "function_call"))
    return _is_item(message) or (bool(role_of(message)) and "content" in message)


def unwrapped(message: JsonObject) -> JsonObject:
    """The message itself, out of the wrappers that LangChain and completions put round it."""
    if "role" in message:
        return message
    if "lc" in message and (names := listing(message, "id")):
        kind = str(names[-1]).removesuffix("Chunk").removesuffix("Message").lower()
        return {"type": kind, **mapping(message, "kwargs")}
    if inner := mapping(message, "data", "message"):
        return {"type": message.get("type"), **inner}
    return message


def role_of(message: JsonObject) -> str | None:
    if (name := label(message, "role", "type")) in _ROLES:
        return _ROLES[name]
    name = name.strip().lower().removeprefix("messagerole.")
    return _ROLES.get(name) or _ROLES.get(name.removesuffix("chunk").removesuffix("message"))


def read_messages(messages: Iterable[Json], into: Transcript) -> None:
    for index, message in enumerate(messages):
        into.source = index
        try:
            read_message(message, into)
        except ValueError as error:
            raise ValueError(f"message {index}: {error}") from None
    into.source = None


def read_message(data: Json, into: Transcript, begun: bool = False) -> None:
    """`begun` says that the caller has begun the turn that a reply belongs to."""
    if not isinstance(data, dict):
        raise ValueError(f"a message is an object, not {brief(data, 40)}")
    message = unwrapped(data)
    role = role_of(message)
    if role == "assistant":
        if not begun:
            into.begin_turn(usage_in(message) or usage_in(message.get("response_metadata")))
        _reply(message, into)
    elif role == "system":
        into.instructions.append(text_of(first(message, "content", "parts")))
    elif role:
        _input(message, role, into)
    elif _is_item(message):
        _item(message, into)
    elif not label(message, "role"):
        raise ValueError("it has no role")
    else:
        raise ValueError(f"its role, {brief(message['role'], 40)}, is not a known one")


def text_of(content: Json) -> str:
    """Content as text, whether it is a string, a list of parts or other data."""
    if isinstance(content, list) and content:
        texts = [_part_text(part) if isinstance(part, dict) else None for part in content]
        if None not in texts:
            return "\n".join(filter(None, texts))
    return as_text(content)


def _part_text(part: JsonObject) -> str | None:
    kind = label(part, "type")
    if kind.endswith("text") or kind == "refusal" or part.keys() == {"text"}:
        return as_text(first(part, "text", "content", "refusal"))
    if part.keys() == {"json"}:
        return as_text(part["json"])
    media = kind.removeprefix("input_").removesuffix("_url")
    return f"[{media}]" if media in _MEDIA and "name" not in part else None


def _parts(message: JsonObject) -> list[JsonObject]:
    content = first(message, "content", "parts", "contents")
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return [part if isinstance(part, dict) else {"text": as_text(part)} for part in parts]


def _words(part: JsonObject) -> str:
    return _part_text(part) or label(part, "text")


def _reply(message: JsonObject, into: Transcript) -> None:
    extra, meta = mapping(message, "additional_kwargs"), mapping(message, "response_metadata")
    into.model = into.model or label(message, "model") or label(meta, "model_name", "model")
    into.think(label(extra or message, "reasoning_content", "reasoning"))
    # LangChain holds each call up to three times: parsed, as the vendor sent it, and as content.
    calls = _listed_calls(message) or _listed_calls(extra)
    if isinstance(text := message.get("content"), str):
        into.say(text)
    else:
        listed = {label(call, *_ID_KEYS) for call in calls}
        for part in _parts(message):
            _reply_part(part, listed, into)
    into.say(label(message, "refusal"))
    for call in calls:
        _call(call, into)
    reason = label(meta or message, "finish_reason", "stop_reason")
    if reason in ("length", "max_tokens") and into.events:
        into.events[-1].truncated = True


def _listed_calls(message: JsonObject) -> list[Json]:
    calls = unpacked(first(message, "tool_calls", "toolCalls")) or []
    if not isinstance(calls, list):
        raise ValueError("tool_calls must be a list")
    calls = calls + listing(message, "invalid_tool_calls")
    if not calls and (legacy := message.get("function_call")):
        return [legacy]
    return list(calls)


def _reply_part(part: JsonObject, listed: set[str], into: Transcript) -> None:
    kind = label(part, "type")
    if kind in ("thinking", "reasoning") or part.get("thought"):
        into.think(text_of(first(part, "thinking", "reasoning", "content", "text", "summary")))
    elif call := (part if kind in _CALL_PARTS else mapping(part, *_CALL_KEYS)):
        if label(call, *_ID_KEYS) not in listed:
            made = _call(call, into)
            if "result" in call:  # Inspect keeps a server tool's result beside its call
                into.settle(made, text_of(call["result"]), bool(call.get("error")))
    elif not _result_part(part, into):
        into.say(_words(part))


def _call(call: Json, into: Transcript) -> Call:
    function = mapping(call, "function", "server_tool_call") or call
    arguments = first(function, "arguments", "args", "input")
    if custom := mapping(call, "custom"):  # a tool that takes free text
        function, arguments = custom, {"input": custom.get("input")}
    name = label(function, "name", "toolName", "function")
    made = into.call(label(call, *_ID_KEYS), name, arguments)
    if problem := label(call, "parse_error"):
        made.refusal, made.error = "malformed", problem
    return made


def _result_part(part: JsonObject, into: Transcript) -> bool:
    """Record the part if it is a tool's result, and say whether it was."""
    result = part if label(part, "type").endswith(_RESULT_PARTS) else mapping(part, *_RESULT_KEYS)
    if result:
        _result(result, into)
    return bool(result)


def _result(result: JsonObject, into: Transcript) -> None:
    content = first(result, "content", "response", "result", "output", "parts")
    error = first(result, "is_error", "isError", "error")
    failed = bool(error) or result.get("status") in ("error", "failed")
    if result.get("type") == "tool-result" and label(content, "type") in _TYPED_OUTPUTS:
        failed = failed or content["type"].startswith("error")
        content = content.get("value")
    text = text_of(content) or label(error, "message") or (error if isinstance(error, str) else "")
    # A message's own id is not its call's.
    keys = _ID_KEYS[:-1] if role_of(result) else _ID_KEYS
    into.answer(label(result, *keys), text, failed, label(result, "name", "toolName", "function"))


def _input(message: JsonObject, role: str, into: Transcript) -> None:
    """What the model was given: the user's words, tools' results, or both."""
    into.end_turn()
    text = message.get("content")
    if not isinstance(text, str):
        parts = _parts(message)
        rest = [part for part in parts if not _result_part(part, into)]
        if len(rest) < len(parts) and (role == "tool" or not rest):
            return
        text = "\n".join(filter(None, map(_words, rest)))
    if role == "tool" or label(message, "tool_call_id"):
        _result(message, into)
    else:
        into.hear(text)


def _is_item(message: JsonObject) -> bool:
    kind = label(message, "type")
    return kind.endswith(("_call", "_call_output")) or kind in ("reasoning", *_SILENT_ITEMS)


def _item(item: JsonObject, into: Transcript) -> None:
    """An item of OpenAI's Responses API that is not a message."""
    kind = label(item, "type")
    if kind == "reasoning":
        into.think(text_of(item.get("summary") or item.get("content") or None))
    elif kind.endswith("_output"):
        into.end_turn()
        _result(item, into)
    elif kind == "function_call":
        _call(item, into)
    elif kind.endswith("_call"):
        _hosted_call(item, kind.removesuffix("_call"), into)


def _hosted_call(item: JsonObject, tool: str, into: Transcript) -> None:
    """A built-in, custom or MCP tool. One that the vendor runs has no separate output item."""
    given = {key: item[key] for key in ("input", "code", "queries") if item.get(key)}
    arguments = first(item, "arguments", "action", "operation") or given
    call = into.call(label(item, *_ID_KEYS), label(item, "name") or tool, arguments)
    if "call_id" not in item:
        result = first(item, "error", "output", "outputs", "results", "status")
        into.settle(call, text_of(result), bool(item.get("error")) or result == "failed")
