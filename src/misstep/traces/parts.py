"""Reading the parts of a message: its text, reasoning, calls and results.

A part of a type that is not known here becomes a gap, since it may hold a call or a reply.
"""

from misstep.core.records import Call
from misstep.core.values import Json, JsonObject
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import as_text, get_first, get_list, get_object, get_text

ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")

_CALL_PARTS = (
    "tool_use",
    "server_tool_use",
    "mcp_tool_use",
    "tool_call",
    "server_tool_call",
    "invalid_tool_call",
    "tool-call",
    "function_call",
)
_RESULT_PARTS = ("tool_result", "tool-result", "tool-error", "tool_call_response")
# Gemini's and Bedrock's parts have no type, but one key that tells it.
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult", "toolResponse")
_MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data")
# Vercel's AI SDK wraps a result as {type, value}.
_TYPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json", "execution-denied")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri", "binary")
# The types, and those keys, of parts that hold neither a call nor a reply.
_BOOKKEEPING = frozenset(
    (
        *("redacted_thinking", "compaction", "fallback", "container_upload", "search_result"),
        *("source", "source-url", "source-document", "reasoning-file", "data"),
        *("tool-approval-request", "tool-approval-response", "mcp_list_tools"),
        *("thoughtSignature", "thought_signature", "cachePoint", "searchResult"),
    )
)
# Why a call in one of Vercel's UI messages did not run, by its state.
_NOT_RUN = {
    "output-denied": "the user denied this call",
    "approval-requested": "this call awaits approval, and has not run",
}


def parts_of(message: JsonObject) -> list[JsonObject]:
    """Return a message's parts. Content that is data, as a structured reply is, becomes text."""
    content = message.get("content")
    # A UI message has its text in `content` too, and Mastra keeps the parts inside that.
    if parts := get_list(message, "parts") or get_list(content, "parts"):
        content = parts
    elif content is None:
        content = get_first(message, "parts", "contents", "text")
    if not isinstance(content, list):
        content = [] if content is None else [content if _is_part(content) else as_text(content)]
    return [part if isinstance(part, dict) else {"text": as_text(part)} for part in content]


def _is_part(data: Json) -> bool:
    if not isinstance(data, dict):
        return False
    is_typed = get_text(data, "type").endswith((*_CALL_PARTS, *_RESULT_PARTS))
    return is_typed or bool(_part_text(data) or get_first(data, *_CALL_KEYS, *_RESULT_KEYS))


# Text


def text_of(content: Json) -> str:
    """Return content as text, whether it is a string, a list of parts or other data."""
    if isinstance(content, list) and content:
        texts = [_part_text(part) if isinstance(part, dict) else None for part in content]
        if None not in texts:
            return "\n".join(filter(None, texts))
    return as_text(content)


def _part_text(part: JsonObject) -> str | None:
    """Return a part's text, or a placeholder for media. None if it is not a content part."""
    kind = get_text(part, "type")
    if kind.endswith("text") or kind == "refusal" or part.keys() == {"text"}:
        text = get_first(part, "text", "content", "refusal", "value")
        return get_text(text, "value") or as_text(text)
    if part.keys() == {"json"}:
        return as_text(part["json"])
    media = kind.removeprefix("input_").removesuffix("_url").removesuffix("-url")
    return f"[{media}]" if media in _MEDIA and "name" not in part else None


def read_text(part: JsonObject, into: TraceBuilder) -> str:
    """Return the words of a part that is no call or result. One of no known type is a gap."""
    if (text := _part_text(part)) is not None:
        return text
    kind, keys = get_text(part, "type"), [key for key, value in part.items() if value is not None]
    if not kind and "text" in keys:
        return get_text(part, "text")
    if cited := get_first(part, "citationsContent", "guardContent"):
        return text_of(get_first(cited, "content")) or get_text(get_first(cited, "text"), "text")
    names = [kind] if kind else keys
    if media := next((name for name in names if name in (*_MEDIA, *_MEDIA_KEYS)), None):
        return f"[{media if media in _MEDIA else 'file'}]"
    if names and _BOOKKEEPING.isdisjoint(names) and not kind.startswith("data-"):
        into.add_unknown("a part", names[0])
    return get_text(part, "text")


# A reply's parts


def read_reply_part(part: JsonObject, listed: set[str], into: TraceBuilder) -> None:
    """Add a part of the model's reply. `listed` has the ids of the calls that are read apart."""
    kind = get_text(part, "type")
    if kind in ("thinking", "reasoning") or part.get("thought"):
        keys = ("thinking", "reasoning", "content", "text", "summary", "value")
        into.add_reasoning(text_of(get_first(part, *keys)))
    elif thought := get_object(part, "reasoningContent", "reasoning_content"):
        into.add_reasoning(get_text(get_object(thought, "reasoningText") or thought, "text"))
    elif kind == "step-start":
        into.begin_turn()
    elif served := get_object(part, "toolCall"):  # one of Gemini's own tools
        read_call({"name": get_text(served, "toolType") or "server_tool", **served}, into)
    elif call := (part if kind in _CALL_PARTS else get_object(part, *_CALL_KEYS)):
        if get_text(call, *ID_KEYS) not in listed:
            made = read_call(call, into)
            if "result" in call:  # Inspect keeps a server tool's result beside its call
                into.set_result(made, text_of(call["result"]), bool(call.get("error")))
    elif code := get_object(part, "executableCode", "executable_code"):
        into.add_call("", "code_execution", {"code": code.get("code")})
    elif ran := get_object(part, "codeExecutionResult", "code_execution_result"):
        failed = get_text(ran, "outcome") not in ("", "OUTCOME_OK")
        into.add_result("", ran.get("output"), failed, "code_execution")
    elif not read_result_part(part, into):
        into.add_text(read_text(part, into))


def read_call(call: Json, into: TraceBuilder) -> Call:
    """Add a call, as any vendor writes one."""
    function = get_object(call, "function", "server_tool_call") or call
    arguments = get_first(function, "arguments", "args", "input", "parameters")
    if custom := get_object(call, "custom"):  # a tool that takes free text
        function, arguments = custom, {"input": custom.get("input")}
    name = get_text(function, "name", "toolName", "function")
    made = into.add_call(get_text(call, *ID_KEYS), name, arguments)
    if problem := get_text(call, "parse_error"):
        made.refusal, made.error = "malformed", problem
    return made


def ui_call(part: JsonObject) -> JsonObject:
    """Return the call that a part of one of Vercel's UI messages holds, or else `{}`."""
    kind = get_text(part, "type")
    if kind in ("tool-invocation", "dynamic-tool"):
        return get_object(part, "toolInvocation") or part
    name = kind.removeprefix("tool-")
    # A model message's parts have types that begin alike, and name their tool in a field.
    has_model_type = kind in (*_CALL_PARTS, *_RESULT_PARTS)
    is_other = has_model_type and ("toolName" in part or "state" not in part)
    if name == kind or is_other or kind in _BOOKKEEPING or "toolCallId" not in part:
        return {}
    return {**part, "toolName": name}


def read_ui_call(invocation: Json, into: TraceBuilder) -> None:
    """Add a call of a UI message, which holds its own result."""
    state, tool = get_text(invocation, "state"), get_text(invocation, "toolName")
    if state in ("input-streaming", "partial-call"):
        into.gaps.append(f"a call of {tool} was saved before its arguments were complete")
        return
    arguments = get_first(invocation, "input", "args", "rawInput")
    call = into.add_call(get_text(invocation, "toolCallId"), tool, arguments)
    if get_object(invocation, "approval").get("approved") is False:
        state = "output-denied"
    if state == "output-error" or state in _NOT_RUN:
        into.set_result(call, _NOT_RUN.get(state) or invocation.get("errorText"), failed=True)
    elif state in ("output-available", "result") or invocation.keys() & {"output", "result"}:
        into.set_result(call, text_of(get_first(invocation, "output", "result")))


# Results


def read_result_part(part: JsonObject, into: TraceBuilder) -> bool:
    """Record the part if it is a tool's result, and say whether it was."""
    is_typed = get_text(part, "type").endswith(_RESULT_PARTS)
    if result := part if is_typed else get_object(part, *_RESULT_KEYS):
        read_result(result, get_text(result, *ID_KEYS), into)
    return bool(result)


def read_result(result: JsonObject, call_id: str, into: TraceBuilder) -> None:
    """Give a part's, an item's or a message's result to the call with this id."""
    content = get_first(result, "content", "response", "result", "output", "parts", "tools")
    error = get_first(result, "is_error", "isError", "error")
    failed = bool(error) or result.get("status") in ("error", "failed")
    if result.get("type") == "tool-result" and get_text(content, "type") in _TYPED_OUTPUTS:
        failed = failed or content["type"].startswith(("error", "execution-denied"))
        content = get_first(content, "value", "reason")
    failed = failed or get_text(content, "type").endswith("_result_error")  # of a server's tool
    text = (
        text_of(content) or get_text(error, "message") or (error if isinstance(error, str) else "")
    )
    into.add_result(call_id, text, failed, get_text(result, "name", "toolName", "function"))
