"""OpenAI's chat completions."""

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from support.vendors.conversation import (
    Stream,
    new_id,
    pieces,
)
from support.vendors.openai.rules import (
    MAX_TOOLS,
    admit,
    check_format,
    check_function,
    check_length,
    check_name,
    conversation_of,
    error,
    unsupported,
    usage_of,
    will_reason,
)
from support.vendors.shapes import Leeway


def answer_chat(server, request):
    leeway = Leeway(nulls=True, nested_extras=True)
    model, body = admit(server, request, CompletionCreateParamsStreaming, leeway), request.body
    messages, tools = body["messages"], body.get("tools") or []
    reasons = will_reason(model, body, body.get("reasoning_effort"), "reasoning_effort")
    _check_chat_options(body, model, reasons)
    _check_chat_messages(messages)
    functions = [tool["function"] for tool in tools if tool["type"] == "function"]
    for index, function in enumerate(functions):
        check_function(function, f"tools[{index}].function")
    results = [m["content"] for m in messages if m["role"] == "tool"]
    turns = sum(m["role"] == "assistant" for m in messages)
    reply = server.reply_to(conversation_of(body, messages, functions, results, turns))

    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    for made in reply.calls:
        function = {"name": made.tool, "arguments": made.arguments}
        call = {"id": new_id("call_"), "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    finish = reply.ending or ("tool_calls" if reply.calls else "stop")
    ending = {"finish_reason": finish, **reply.extra}
    usage = usage_of([messages, tools], reply, reasons, "prompt_tokens", "completion_tokens")
    head = {"id": new_id("chatcmpl-"), "created": 1, "model": body["model"]}
    if not body.get("stream"):
        choice = {"index": 0, "message": message, **ending}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    choices = [{"delta": delta, "finish_reason": None} for delta in _chat_deltas(message)]
    events = [{**head, "choices": [{"index": 0, **c}]} for c in [*choices, {"delta": {}, **ending}]]
    if (body.get("stream_options") or {}).get("include_usage"):
        events = [e | {"usage": None} for e in events] + [{**head, "choices": [], "usage": usage}]
    return Stream([*events, "[DONE]"], reply)


def _check_chat_options(body, model, reasons):
    for name in ("messages", "tools"):
        if body.get(name) == []:
            raise error(f"Invalid '{name}': empty array.", name, "empty_array")
    check_length(body.get("tools") or [], MAX_TOOLS, "tools")
    if model.efforts and body.get("max_tokens") is not None:
        raise unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
    if reasons and body.get("tools") and not model.chat_tools_while_reasoning:
        message = (
            f"Function tools with reasoning_effort are not supported for {body['model']} in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'."
        )
        raise error(message, "reasoning_effort")
    for name in ("tool_choice", "parallel_tool_calls"):
        if body.get(name) is not None and not body.get("tools"):
            raise error(f"'{name}' is only allowed when 'tools' are specified.", name)
    if body.get("stream_options") and not body.get("stream"):
        message = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
        raise error(message, "stream_options")
    check_format((body.get("response_format") or {}).get("json_schema", {}), "response_format")


def _check_chat_messages(messages):
    waiting = []
    for index, message in enumerate([*messages, {"role": "user", "content": ""}]):
        param, calls = f"messages[{index}]", message.get("tool_calls")
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise error(
                    "Invalid parameter: messages with role 'tool' must be a response to a "
                    "preceeding message with 'tool_calls'.",
                    f"{param}.role",
                )
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            raise error(
                "An assistant message with 'tool_calls' must be followed by tool messages "
                "responding to each 'tool_call_id'. The following tool_call_ids did not have "
                f"response messages: {', '.join(waiting)}",
                "messages",
            )
        if calls == []:
            raise error(f"Invalid '{param}.tool_calls': empty array.", param, "empty_array")
        if message.get("content") is None and not calls:
            raise error("Invalid value for 'content': expected a string, got null.", param)
        for number, call in enumerate(calls or []):
            check_length(call["id"], 40, f"{param}.tool_calls[{number}].id")
            check_name(call["function"]["name"], f"{param}.tool_calls[{number}].function.name")
            waiting.append(call["id"])


def _chat_deltas(message):
    yield {"role": "assistant", "content": message["content"] and "", "refusal": None}
    for piece in pieces(message["content"] or ""):
        yield {"content": piece}
    for index, call in enumerate(message.get("tool_calls", [])):
        opened = {**call, "index": index, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [opened]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
