"""Reading chat messages, as any vendor or framework writes them.

Formats are told apart message by message, because logs, spans and frameworks mix them freely. That
is why this does not use the strict readers of `models/formats/`.
"""

from collections.abc import Iterable

from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject, brief
from misstep.traces.builder import TraceBuilder
from misstep.traces.gaps import flagged_cuts
from misstep.traces.json_access import get_first, get_list, get_object, get_text, parse_if_json
from misstep.traces.parts import (
    ID_KEYS,
    parts_of,
    read_call,
    read_reply_part,
    read_result,
    read_result_part,
    read_text,
    read_ui_call,
    text_of,
    ui_call,
)
from misstep.traces.usage import find_usage

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "tool-call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "tool-response", "ipython"), "tool"),
}
_CONTENT_KEYS = ("content", "parts", "tool_calls", "function_call", "toolInvocations")
_PART_KEYS = frozenset(("parts", "contents", "text", "toolInvocations"))  # besides `content`
# Responses items that hold nothing that an episode records.
_IGNORED_ITEMS = (
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
    "additional_tools",
    "item_reference",
    "compaction",
    "remove",
)
# LangChain keeps these items as parts of a reply.
_HOSTED_PARTS = (
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
)
_CUT_OFF = ("length", "max_tokens", "MAX_TOKENS")


def is_message(data: Json) -> bool:
    """Return whether the data is a chat message, or an item of OpenAI's Responses API."""
    if not isinstance(data, dict):
        return False
    message = unwrap_message(data)
    if get_text(message, "role"):
        return any(key in message for key in _CONTENT_KEYS)
    return _is_item(message) or (
        bool(role_of(message)) and ("content" in message or "parts" in message)
    )


def unwrap_message(message: JsonObject) -> JsonObject:
    """Return the message without the wrappers that LangChain and completions put round it."""
    if "role" in message:
        return message
    if "lc" in message and (names := get_list(message, "id")):
        kind = str(names[-1]).removesuffix("Chunk").removesuffix("Message").lower()
        return {"type": kind, **get_object(message, "kwargs")}
    if inner := get_object(message, "data", "message"):
        return {"type": message.get("type"), **inner}
    return message


def role_of(message: JsonObject) -> str | None:
    """Return `user`, `assistant`, `system` or `tool`, or None for an unknown role."""
    if (name := get_text(message, "role", "type")) in _ROLES:
        return _ROLES[name]
    if not name and get_first(message, "parts"):  # Gemini lets the user's go unsaid
        return "user"
    name = name.strip().lower().removeprefix("messagerole.")
    return _ROLES.get(name) or _ROLES.get(name.removesuffix("chunk").removesuffix("message"))


def read_messages(messages: Iterable[Json], into: TraceBuilder) -> None:
    """Add a whole conversation. Raises ValueError, which names the broken message."""
    read_numbered(enumerate(messages), into)


def read_numbered(messages: Iterable[tuple[int, Json]], into: TraceBuilder) -> None:
    """Add a whole conversation, whose messages each come with their place in the record."""
    for into.source, message in messages:
        try:
            read_message(message, into)
        except ValueError as error:
            raise ValueError(f"message {into.source}: {error}") from None
    into.source = None
    into.check_results()


def read_message(data: Json, into: TraceBuilder, begun: bool = False) -> None:
    """Add one message to the trace. `begun` says that the caller has begun a reply's turn."""
    if not isinstance(data, dict):
        raise ValueError(f"a message is an object, not {brief(data, 40)}")
    message = unwrap_message(data)
    role = role_of(message)
    into.gaps += flagged_cuts(message)
    if role == "assistant":
        if not begun:
            into.begin_turn(_usage_of(message))
        _read_reply(message, into)
    elif role == "system":
        into.instructions.append(text_of(get_first(message, "content", "parts")))
    elif role:
        _read_input(message, role, into)
    elif _is_item(message):
        _read_item(message, into)
    elif get_text(message, "role"):
        raise ValueError(f"its role, {brief(message['role'], 40)}, is not a known one")
    elif (kind := get_text(message, "type")) in ("", "message"):
        raise ValueError("it has no role")
    else:
        into.add_unknown("an item", kind)


def _usage_of(message: JsonObject) -> Usage | None:
    meta = get_first(message, "response_metadata", "metadata")
    return find_usage(message) or (find_usage(meta) if meta else None)


def _read_reply(message: JsonObject, into: TraceBuilder) -> None:
    extra, meta = get_object(message, "additional_kwargs"), get_object(message, "response_metadata")
    into.model = into.model or get_text(message, "model") or get_text(meta, "model_name", "model")
    into.add_reasoning(get_text(extra or message, "reasoning_content", "reasoning"))
    # LangChain holds each call up to three times: parsed, as the vendor sent it, and as content.
    calls = _listed_calls(message) or _listed_calls(extra)
    text = message.get("content")
    if not (isinstance(text, str | None) and _PART_KEYS.isdisjoint(message)):
        _read_reply_parts(message, {get_text(call, *ID_KEYS) for call in calls}, into)
    elif text:
        into.add_text(text)
    if said := get_first(message, "refusal", "audio"):
        into.add_text(said if isinstance(said, str) else get_text(said, "transcript"))
    for call in calls:
        read_call(call, into)
    reason = get_text(meta or message, "finish_reason", "stop_reason")
    if reason in _CUT_OFF and into.events:
        into.events[-1].truncated = True
    elif reason in ("MALFORMED_FUNCTION_CALL", "malformed_tool_use"):
        into.gaps.append("the model's server dropped a call as malformed")


def _read_reply_parts(message: JsonObject, listed: set[str], into: TraceBuilder) -> None:
    """Read a reply's parts. One UI message holds all the turns up to the answer."""
    parts = parts_of(message)
    key = "toolInvocations"
    if invocations := get_list(message, key) or get_list(message.get("content"), key):
        in_parts = {get_text(ui_call(part), "toolCallId") for part in parts if ui_call(part)}
        parts[:0] = (
            {"type": "tool-invocation", "toolInvocation": invocation}
            for invocation in invocations
            if get_text(invocation, "toolCallId") not in in_parts
        )
    follows_ui_call = False
    for part in parts:
        if invocation := ui_call(part):
            read_ui_call(invocation, into)
        elif part.get("type") in _HOSTED_PARTS:
            _read_item(part, into)
        else:
            if follows_ui_call and ("text" in part):
                into.begin_turn()
            read_reply_part(part, listed, into)
        follows_ui_call = bool(invocation)


def _listed_calls(message: JsonObject) -> list[Json]:
    calls = parse_if_json(get_first(message, "tool_calls", "toolCalls")) or []
    if not isinstance(calls, list):
        raise ValueError("tool_calls must be a list")
    calls = calls + get_list(message, "invalid_tool_calls")
    if not calls and (legacy := message.get("function_call")):
        return [legacy]
    return list(calls)


def _read_input(message: JsonObject, role: str, into: TraceBuilder) -> None:
    """Read a message to the model: the user's words, tools' results, or both."""
    into.end_turn()
    call_id = get_text(message, *ID_KEYS[:-1])  # a message's own id is not its call's
    is_result = role == "tool" or bool(call_id)
    text = message.get("content")
    if message.get("tool_calls"):
        into.gaps.append("calls in a message that is not the agent's were not read")
    if not isinstance(text, str) or (not text and "parts" in message):
        parts = parts_of(message)
        rest = [part for part in parts if not read_result_part(part, into)]
        if len(rest) < len(parts) and (role == "tool" or not rest):
            return
        if parts and all(part.get("type") == "tool-approval-response" for part in parts):
            return
        texts = () if is_result else (read_text(part, into) for part in rest)
        text = "\n".join(filter(None, texts))
    if is_result:
        read_result(message, call_id, into)
    else:
        into.add_user_message(text)


def _is_item(message: JsonObject) -> bool:
    kind = get_text(message, "type")
    return kind.endswith(("_call", "_call_output", "_search_output")) or kind in (
        "reasoning",
        *_IGNORED_ITEMS,
    )


def _read_item(item: JsonObject, into: TraceBuilder) -> None:
    """Read an item of OpenAI's Responses API that is not a message."""
    kind = get_text(item, "type")
    if kind == "reasoning":
        into.add_reasoning(text_of(item.get("summary") or item.get("content") or None))
    elif kind.endswith("_output"):
        into.end_turn()
        read_result(item, get_text(item, *ID_KEYS), into)
    elif kind == "function_call":
        read_call(item, into)
    elif kind.endswith("_call"):
        _read_hosted_call(item, kind.removesuffix("_call"), into)


def _read_hosted_call(item: JsonObject, tool: str, into: TraceBuilder) -> None:
    """Read a call to a built-in, custom or MCP tool. One that the vendor runs holds its result."""
    given = {key: item[key] for key in ("input", "code", "queries") if item.get(key)}
    arguments = get_first(item, "arguments", "action", "operation") or given
    call = into.add_call(get_text(item, *ID_KEYS), get_text(item, "name") or tool, arguments)
    if "call_id" not in item:
        result = get_first(item, "error", "output", "outputs", "results", "status")
        into.set_result(call, text_of(result), bool(item.get("error")) or result == "failed")
