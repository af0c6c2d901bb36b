"""Reading a span's raw input and output, where no convention lists its messages.

These are whatever the traced function took and returned: a vendor's request and response, a
LangChain result, a graph's state, a list of messages, or plain text.
"""

from typing import NamedTuple

from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject
from misstep.traces.exchanges import is_any_message, read_exchange
from misstep.traces.json_access import get_first, get_list, get_object, get_text, parse_if_json
from misstep.traces.messages import role_of, unwrap_message
from misstep.traces.usage import find_usage


class Payloads(NamedTuple):
    """What a span's raw input and output hold. Messages are in the shared formats."""

    inputs: list[Json]
    outputs: list[Json]
    tools: list[Json]
    usage: Usage | None
    model: str


def read_payloads(given: Json, returned: Json, *, is_model: bool) -> Payloads:
    """Read an input and an output. Only a model's plain text is taken for a message."""
    request, response = _request(parse_if_json(given), is_model), parse_if_json(returned)
    messages = list(map(_as_message, get_list(request, "messages")))
    # Langfuse's handler for LangChain lists the tools on offer among the messages.
    offered = [message["content"] for message in messages if _is_definition(message)]
    if messages:
        request = request | {"messages": [each for each in messages if not _is_definition(each)]}
    exchange = read_exchange({"request": request, "response": _response(response)})
    inputs = [message for _, message in exchange.history]
    if system := exchange.system or get_text(response, "instructions"):
        inputs.insert(0, {"role": "system", "content": system})
    outputs = exchange.replies or (_plain_reply(response) if is_model else [])
    holders = [response, get_first(response, "llm_output", "llmOutput")]
    for message in (unwrap_message(each) for each in outputs if isinstance(each, dict)):
        holders[:0] = message, message.get("response_metadata")
    tools = offered or exchange.tools or get_list(response, "tools")
    return Payloads(
        inputs,
        outputs if is_model else _after_the_user(outputs),
        tools if isinstance(tools, list) else [],
        next(filter(None, map(find_usage, holders)), None),
        get_text(response, "model") or exchange.model,
    )


def _request(given: Json, is_model: bool) -> JsonObject:
    """Return the input as a request, without what a decorator or LangChain wraps round it."""
    if isinstance(given, dict) and "args" in given and given.keys() <= {"args", "kwargs"}:
        given = get_object(given, "kwargs") or next(iter(get_list(given, "args")), None)
    if is_model and isinstance(given, str) and not is_cut_json(given):
        return {"messages": [given]}
    if isinstance(given, list) or is_any_message(given):
        given = {"messages": given if isinstance(given, list) else [given]}
    if not isinstance(given, dict):
        return {}
    messages = parse_if_json(get_first(given, "messages", "prompt", "prompts"))
    if is_model and messages is None:
        messages = get_text(given, "input", "contents") or None
    if isinstance(messages, str):
        return given | {"messages": [messages]} if is_model or "messages" in given else {}
    if not isinstance(messages, list) or not messages:
        return given if is_model or not isinstance(given.get("input"), str) else {}
    is_batch = isinstance(messages[0], list) and not _is_pair(messages[0])
    return given | {"messages": messages[0] if is_batch else messages}


def is_cut_json(value: Json) -> bool:
    """Return whether a text begins as JSON does and is not whole, as after a limit on length."""
    begins = isinstance(value, str) and value.startswith(('{"', '[{"', '[[{"'))
    return begins and not value.rstrip().endswith(("}", "]"))


def _is_pair(message: Json) -> bool:
    return isinstance(message, list) and len(message) == 2 and isinstance(message[0], str)


def _as_message(message: Json) -> Json:
    """Spell out LangChain's short forms: a text of the user's, or a role and a text."""
    if _is_pair(message):
        return {"role": message[0], "content": message[1]}
    return {"role": "user", "content": message} if isinstance(message, str) else message


def _is_definition(message: Json) -> bool:
    if get_text(message, "role") != "tool" or "tool_call_id" in message:
        return False
    content = get_object(message, "content")
    return "function" in content or bool(content.keys() & {"input_schema", "parameters"})


def _response(returned: Json) -> Json:
    """Return the output in a form that `read_exchange` knows, or else None."""
    if generations := get_list(returned, "generations"):
        first = generations[0]
        first = next(iter(first), None) if isinstance(first, list) else first
        message = get_object(first, "message")
        is_whole = is_any_message(message)
        return [message if is_whole else {"role": "assistant", "content": get_text(first, "text")}]
    if isinstance(returned, dict):
        return get_list(returned, "messages") or returned
    return returned if isinstance(returned, list) else None


def _plain_reply(returned: Json) -> list[Json]:
    """Return a model's output that is no whole message as one; nothing for an unknown form."""
    if isinstance(returned, dict):
        if returned.keys() & {"content", "tool_calls", "toolCalls"}:
            return [{**returned, "role": "assistant"}]
        choice = next(iter(get_list(returned, "choices")), returned)
        returned = get_first(choice, "text", "completion", "output", "response")
    if isinstance(returned, list) and returned:
        if all(get_object(each, "function") or get_text(each, "toolName") for each in returned):
            return [{"role": "assistant", "tool_calls": returned}]
        if all(get_text(each, "type") for each in returned):
            return [{"role": "assistant", "content": returned}]
    is_text = isinstance(returned, str) and not is_cut_json(returned)
    return [{"role": "assistant", "content": returned}] if is_text else []


def _after_the_user(messages: list[Json]) -> list[Json]:
    """Return what follows the user's last words. A graph returns its whole conversation."""
    for place in reversed(range(len(messages))):
        message = unwrap_message(messages[place]) if isinstance(messages[place], dict) else {}
        parts = get_list(message, "content")
        if role_of(message) == "user" and not any(get_text(p, "tool_use_id") for p in parts):
            return messages[place + 1 :]
    return messages
