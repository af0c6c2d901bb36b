"""Reading the model request or the tool call that a span records, under any convention."""

import ast
import re
import warnings
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject, to_plain
from misstep.files.json_files import parse_lenient
from misstep.traces.json_access import (
    as_number,
    get_first,
    get_list,
    get_object,
    get_text,
    parse_if_json,
)
from misstep.traces.messages import unwrap_message
from misstep.traces.otel.attributes import list_at, unflatten
from misstep.traces.otel.payloads import is_cut_json, read_payloads
from misstep.traces.otel.platforms import INPUT, OUTPUT, USAGE
from misstep.traces.otel.spans import Span, SpanEvent
from misstep.traces.parts import text_of
from misstep.traces.usage import read_usage, span_usage

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "call_llm", "completion")
_AGENT_OPERATIONS = ("invoke_agent", "invoke_workflow")
# In order: GenAI today, OpenInference, GenAI's indexed attributes, and Vercel's AI SDK.
_INPUTS = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages")
_OUTPUTS = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
MESSAGE_LISTS = ("gen_ai.input.messages", "gen_ai.output.messages")
_TOOLS = ("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "ai.prompt.tools")

_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
    *("gen_ai.tool.args", "ai.toolCall.args", "traceloop.entity.input", "input.value"),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "tool_response"),
    *("gen_ai.output", "traceloop.entity.output", "output.value"),
)
UNNAMED = "input"  # stands for the name of an argument that was recorded without one
MAX_REPR = 1_000_000  # characters; parsing takes some 200 bytes of memory for each


# Model requests


class ModelSpan(Struct, eq=False):
    """A request to a model, and its reply. Messages are in any form that `read_message` takes."""

    span: Span
    inputs: list[Json]
    outputs: list[Json]
    tools: list[Json]
    usage: Usage | None
    model: str


def span_kind(span: Span) -> str:
    """Return `model`, `tool` or `agent`, or empty text for any other span."""
    fields = span.attributes
    kind = get_text(fields, "openinference.span.kind", "traceloop.span.kind").lower()
    operation = get_text(fields, "gen_ai.operation.name", "llm.request.type")
    if "langsmith.span.kind" in fields:  # its exporter gives every run one of a model's operations
        operation = ""
    if kind == "agent" or operation in _AGENT_OPERATIONS:
        return "agent"
    if kind == "llm" or operation in _MODEL_OPERATIONS:
        return "model"
    named = get_first(fields, "gen_ai.tool.name", "ai.toolCall.name")
    if kind == "tool" or operation == "execute_tool" or named:
        return "tool"
    unlabelled = (
        not operation and kind in ("", "workflow", "task") and "embed" not in span.name.lower()
    )
    signs = ("gen_ai.request.model", "gen_ai.output.messages", "gen_ai.prompt.0.role")
    chose = any(event.name == "gen_ai.choice" for event in span.events)
    return "model" if unlabelled and (chose or get_first(fields, *signs)) else ""


def read_model_span(span: Span) -> ModelSpan:
    """Return the messages, tools and usage that a span records."""
    fields = dict(span.attributes)
    for name, more in span.events:
        if name.startswith(("gen_ai.client.", "gen_ai.content.")):
            fields |= more
    sent, chosen = _event_messages(span)
    request = parse_if_json(fields.get("gcp.vertex.agent.llm_request"))
    inputs = _messages_at(fields, *_INPUTS) or sent or get_list(request, "contents")
    outputs = _messages_at(fields, *_OUTPUTS) or chosen[:1] or _framework_outputs(fields)
    tools = _tool_definitions(fields) or get_list(get_first(request, "config"), "tools")
    usage = span_usage(fields)
    model = get_text(fields, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
    if not (inputs and outputs and usage and usage.input_tokens):
        given = get_first(fields, INPUT, "gen_ai.prompt")
        returned = get_first(fields, OUTPUT, "gen_ai.completion")
        raw = read_payloads(given, returned, is_model=span_kind(span) == "model")
        inputs, outputs, tools = inputs or raw.inputs, outputs or raw.outputs, tools or raw.tools
        usage, model = _usage(fields, usage, raw.usage), model or raw.model
    if system := parse_if_json(fields.get("gen_ai.system_instructions")):
        inputs = [{"role": "system", "content": system}, *inputs]
    return ModelSpan(
        span,
        [_plain_message(message, "user") for message in inputs],
        [_plain_message(message, "assistant") for message in outputs],
        tools,
        usage,
        model,
    )


def _messages_at(fields: JsonObject, *names: str) -> list[Json]:
    """Return the messages that a convention lists, unless the value is cut or is a raw payload."""
    if "langsmith.span.kind" in fields and INPUT in fields:
        return []
    found = list_at(fields, *names)
    return [] if len(found) == 1 and is_cut_json(found[0]) else found


def _usage(fields: JsonObject, listed: Usage | None, raw: Usage | None) -> Usage | None:
    """Return the first record that counts tokens: a convention's, the vendor's or a platform's."""
    records = (listed, raw, read_usage(fields.get(USAGE)))
    usage = next((each for each in records if each and each.input_tokens), listed)
    cost = as_number(fields.get("llm.cost.total"))
    return replace(usage, cost=cost) if usage and cost else usage


def _tool_definitions(fields: JsonObject) -> list[Json]:
    # Zipkin's exporter for JavaScript joins the items of a list with commas.
    joined = parse_if_json(f"[{get_text(fields, *_TOOLS)}]")
    if isinstance(joined, list) and joined and isinstance(joined[0], dict):
        return joined
    tools = list_at(fields, *_TOOLS)
    return [get_first(_unwrap(tool, "tool"), "json_schema") or tool for tool in tools]


def _plain_message(message: Json, role: str) -> Json:
    """Return the message without OpenInference's wrappers, and with a role."""
    if not isinstance(message, dict):
        return {"role": role, "content": message}
    message = unwrap_message(_unwrap(message, "message"))
    plain = {**message, "role": get_text(message, "role") or get_text(message, "type") or role}
    if plain["role"].endswith(("_call", "_output", "reasoning")):
        return message
    if contents := get_list(message, "contents"):
        plain["content"] = list(map(_plain_part, contents))
    elif _is_parts(content := parse_if_json(message.get("content"))):
        plain["content"] = content
    if isinstance(calls := parse_if_json(message.get("tool_calls")), list):
        plain["tool_calls"] = [_unwrap(call, "tool_call") for call in calls]
    if name := message.get("function_call_name"):
        plain["function_call"] = {
            "name": name,
            "arguments": message.get("function_call_arguments_json"),
        }
    if plain["role"] == "tool":
        plain.setdefault("tool_call_id", message.get("id"))
    return plain


def _plain_part(part: Json) -> Json:
    """Return a part of OpenInference's. A call's id and name lie in a group beside its type."""
    content, call = _unwrap(part, "message_content"), _unwrap(part, "tool_call")
    has_call = isinstance(part, dict) and any(key.startswith("tool_call") for key in part)
    return {**content, **call} if has_call else content


def _unwrap(data: Json, wrapper: str) -> Json:
    """Return what is inside `{wrapper: {…}}` or `{"wrapper.…": …}`, or else the data itself."""
    if isinstance(data, dict) and any(key.startswith(f"{wrapper}.") for key in data):
        data = unflatten(data)
    return get_object(data, wrapper) or data


def _is_parts(content: Json) -> bool:
    """Return whether a list is a message's parts, rather than data that happens to be a list."""
    marks = {"toolUse", "toolResult", "reasoningContent", "text", "tool_use_id", "input"}
    return isinstance(content, list) and any(
        isinstance(part, dict) and marks & part.keys() and (len(part) == 1 or "type" in part)
        for part in content
    )


def _event_messages(span: Span) -> tuple[list[Json], list[Json]]:
    """Return the inputs and outputs that are recorded as one event each.

    Pydantic AI once listed such events in an attribute.
    """
    listed = parse_if_json(span.attributes.get("events"))
    events = span.events + [
        SpanEvent(get_text(event, "event.name"), event)
        for event in (listed if isinstance(listed, list) else [])
    ]
    sent, chosen = [], []
    for name, fields in events:
        if name == "gen_ai.choice":
            chosen.append(_choice(fields))
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            sent.append({"role": name.split(".")[1], **fields})
    return sent, chosen


def _choice(fields: JsonObject) -> Json:
    message = parse_if_json(fields.get("message"))
    if isinstance(message, dict) and message.keys() & {"role", "content", "tool_calls"}:
        return {"tool_calls": fields.get("tool_calls"), **message}
    return fields if message is None else {"content": fields["message"]}


def _framework_outputs(fields: JsonObject) -> list[Json]:
    """Return the outputs in the attributes of Google's ADK or Vercel's AI SDK."""
    if content := get_object(parse_if_json(fields.get("gcp.vertex.agent.llm_response")), "content"):
        return [content]
    text, calls = fields.get("ai.response.text"), fields.get("ai.response.toolCalls")
    return [{"content": text, "tool_calls": calls}] if text or calls else []


# Tool calls


class ToolSpan(Struct, eq=False):
    """One run of a tool."""

    span: Span
    id: str
    tool: str
    args: JsonObject | None  # None if the span does not hold them
    result: str | None
    error: str | None
    is_inferred: bool = False  # the span shows a hand-off, and not the call that made it


def is_handoff(span: Span) -> bool:
    """Return whether a tool's span passes the conversation to another agent."""
    name = get_text(span.attributes, *_TOOL_NAMES) or span.name.removeprefix("execute_tool ")
    return name.startswith(("transfer_to_", "handoff to "))


def read_tool_span(span: Span) -> ToolSpan | None:
    """Return the tool's run, or None for a span that stands for a batch of calls."""
    fields, events = span.attributes, dict(span.events)
    named = get_text(fields, *_TOOL_NAMES)
    if named.startswith("(merged") or (not named and span.name == "handoff"):
        return None
    if not named and (agent := span.name.partition("handoff to ")[2]):  # OpenAI's Agents SDK
        tool = re.sub("[^a-z0-9]", "_", f"transfer to {agent.lower()}")
        return ToolSpan(span, "", tool, {}, None, span.error, is_inferred=True)
    if (given := get_first(fields, *ARGUMENTS)) is None:
        given = get_first(events.get("gen_ai.tool.message"), "content")
    result = _tool_result(fields, events)
    if message := _tool_message(result):
        result = message.get("content") or ""
    text = None if result is None else text_of(result)
    failed = "error" in (fields.get("gen_ai.tool.status"), message.get("status"))
    return ToolSpan(
        span,
        get_text(fields, *_CALL_IDS) or get_text(message, "tool_call_id"),
        named or span.name.removeprefix("execute_tool").strip() or "tool",
        None if given is None else _tool_arguments(given, _parameter_names(fields)),
        text,
        span.error or (text or "failed" if failed else None),
    )


def _tool_result(fields: JsonObject, events: dict[str, JsonObject]) -> Json:
    # Vercel's AI SDK puts even text in quotes.
    if as_json := get_text(fields, "ai.toolCall.result"):
        with suppress(ValueError):
            return parse_lenient(as_json) if as_json.startswith('"') else as_json
    if (result := get_first(fields, *_RESULTS)) is not None:
        return result
    return parse_if_json(get_first(events.get("gen_ai.choice"), "message"))


def _tool_message(result: Json) -> JsonObject:
    """Return the tool message that LangChain records in place of a bare result, or `{}`."""
    value = parse_if_json(result)
    value = get_object(value, "output") or value
    if updated := get_list(get_first(value, "update"), "messages"):  # LangGraph's `Command`
        value = updated[-1]
    value = get_object(value, "kwargs", "data") or value
    return value if isinstance(value, dict) and "tool_call_id" in value else {}


def _parameter_names(fields: JsonObject) -> list[str]:
    schema = parse_if_json(get_first(fields, "tool.parameters", "gen_ai.tool.json_schema"))
    return list(get_object(schema, "properties") or schema) if isinstance(schema, dict) else []


def _tool_arguments(given: Json, names: list[str]) -> JsonObject:
    """Return the arguments by name. A code agent's are recorded by position too."""
    value = _python_literal(parse_if_json(given))
    if not isinstance(value, dict):
        return {names[0] if names else UNNAMED: value} if value != "" else {}
    if "input_str" in value:
        return get_object(value, "inputs") or _tool_arguments(value["input_str"], names)
    if not (isinstance(value.get("args"), list) and isinstance(value.get("kwargs"), dict)):
        return value
    return {**_name_positional(value["args"], names), **value["kwargs"]}


def _name_positional(positional: list[Json], names: list[str]) -> JsonObject:
    match positional:
        case [dict(packed)] if packed.keys() <= set(names):  # all of them, in one object
            return packed
    keys = [*names, *(f"arg{n}" for n in range(len(names), len(positional)))]
    return dict(zip(keys, positional, strict=False))


def _python_literal(value: Json) -> Json:
    """Parse text such as `{'a': 1}`, which some instrumentations write. It is never run."""
    if isinstance(value, str) and value.startswith("{'"):
        if len(value) > MAX_REPR:
            raise ValueError(f"a Python literal is over the limit of {MAX_REPR:,} characters")
        unreadable = suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
        with unreadable, warnings.catch_warnings(action="ignore"):
            return to_plain(ast.literal_eval(value))
    return value
