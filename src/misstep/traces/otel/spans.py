"""Parsing spans, and reading the model request or the tool call that each one records.

Spans may come as OTLP JSON, as Jaeger's, Zipkin's or Phoenix's export, or as a flat or nested list.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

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
from misstep.traces.messages import text_of
from misstep.traces.usage import span_usage

_CONTAINER_KEYS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "spans", "child_spans", "children"),
    *("resourceLogs", "scopeLogs", "logRecords", "data", "trace", "traces", "result"),
)
_SPAN_IDS = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE_IDS = ("traceId", "trace_id", "traceID", "context.trace_id")
_PARENT_IDS = ("parentSpanId", "parent_span_id", "parentId", "parent_id")
_NAMES = ("name", "operationName", "span_name")
_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time", "timestamp")
_ENDS = ("endTimeUnixNano", "end_time_unix_nano", "endTime", "end_time")
_ISO_DURATION = re.compile(r"PT(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")

MAX_GROUP_DEPTH = 4  # dots in the name of a group of attributes
MAX_NAME_DEPTH = 10  # dots in a name that is turned into nested objects

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "call_llm", "completion")
_AGENT_OPERATIONS = ("invoke_agent", "invoke_workflow")
# In order: GenAI today, OpenInference, GenAI's indexed attributes, and Vercel's AI SDK.
_INPUTS = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages")
_OUTPUTS = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
_TOOLS = ("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "ai.prompt.tools")

_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
    *("gen_ai.tool.args", "ai.toolCall.args", "traceloop.entity.input", "input.value"),
)
_RESULTS = (
    *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "tool_response"),
    *("gen_ai.output", "traceloop.entity.output", "output.value"),
)
UNNAMED = "input"  # stands for the name of an argument that was recorded without one
MAX_REPR = 1_000_000  # characters; parsing takes some 200 bytes of memory for each


# Spans


class SpanEvent(NamedTuple):
    """An event or a log record that belongs to a span."""

    name: str
    attributes: JsonObject


class Span(Struct, eq=False):
    """One span, whichever exporter wrote it."""

    trace: str
    id: str
    parent: str
    name: str
    start: float  # in the file's own unit
    end: float
    attributes: JsonObject  # by dotted name
    events: list[SpanEvent]
    error: str | None


class _RawSpan(NamedTuple):
    """A span or a log record. One that is nested may leave its trace and its parent unsaid."""

    fields: JsonObject
    trace: str
    id: str
    holder: str  # the id of the span that it is nested in


def holds_spans(data: Json) -> bool:
    """Return whether the data holds at least one span or log record."""
    return next(_raw_spans(data), None) is not None


def spans_in(data: Json) -> list[Span]:
    """Return each span in the data once. Log records that belong to one join its events."""
    spans: dict[tuple[str, str], Span] = {}
    logs = []
    for record in _raw_spans(data):
        if any(key in record.fields for key in _NAMES):
            spans.setdefault((record.trace, record.id), _read_span(record))
        else:
            logs.append(record)
    for record in logs:
        if owner := spans.get((record.trace, record.id)):
            owner.events.append(_read_event(record.fields))
    return list(spans.values())


def _raw_spans(data: Json, trace: str = "", holder: str = "") -> Iterator[_RawSpan]:
    if isinstance(data, list):
        for item in data:
            yield from _raw_spans(item, trace, holder)
    elif isinstance(data, dict) and "role" not in data and "messages" not in data:
        context = data.get("context")
        trace = get_text(data, *_TRACE_IDS) or get_text(context, *_TRACE_IDS) or trace
        zipkin_id = get_text(data, "id") if "traceId" in data else ""
        own = get_text(data, *_SPAN_IDS) or get_text(context, *_SPAN_IDS) or zipkin_id
        if own and any(key in data for key in (*_NAMES, "body")):
            yield _RawSpan(data, trace, own, holder)
        for key in _CONTAINER_KEYS:
            if key in data:
                yield from _raw_spans(data[key], trace, own or holder)


def _read_span(record: _RawSpan) -> Span:
    fields = record.fields
    attributes = _attributes_of(get_first(fields, "attributes", "tags", "span_attributes"))
    # A table of spans, as Phoenix writes one, has a column for each attribute.
    attributes |= _attributes_of(_group_under("attributes", fields))
    if kind := get_text(fields, "span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    events = list(map(_read_event, get_list(fields, "events", "span_events", "logs")))
    events += map(_read_annotation, get_list(fields, "annotations"))
    start = _time(get_first(fields, *_STARTS))
    return Span(
        trace=record.trace,
        id=record.id,
        parent=_parent(fields) or record.holder,
        name=get_text(fields, *_NAMES),
        start=start,
        end=_time(get_first(fields, *_ENDS)) or start + _duration(fields.get("duration")),
        attributes=attributes,
        events=events,
        error=_error(fields, attributes, events),
    )


def _parent(fields: JsonObject) -> str:
    jaeger_reference = next(iter(get_list(fields, "references")), None)
    return (
        get_text(fields, *_PARENT_IDS)
        or get_text(jaeger_reference, "spanID")
        or get_text(fields.get("parentSpanContext"), "spanId")
    )


def _time(value: Json) -> float:
    if isinstance(value, list) and len(value) == 2:  # seconds and nanoseconds, from JavaScript
        return _time(value[0]) + _time(value[1]) / 1e9
    if isinstance(value, int) or (isinstance(value, str) and value.isdecimal()):
        return int(value)  # a float would lose the nanoseconds
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return as_number(value) or 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _duration(value: Json) -> float:
    if isinstance(value, str) and (iso := _ISO_DURATION.fullmatch(value)):
        hours, minutes, seconds = (as_number(part) or 0 for part in iso.groups())
        return 3600 * hours + 60 * minutes + seconds
    return _time(value)


def _error(fields: JsonObject, attributes: JsonObject, events: list[SpanEvent]) -> str | None:
    status = get_object(fields, "status")
    code = get_text(status, "code", "status_code") or get_text(fields, "status_code", "status")
    code = (code or get_text(attributes, "otel.status_code")).upper()
    flag = get_first(attributes, "error.type", "error")  # Zipkin's `error` holds the message
    if not (code == "2" or code.endswith("ERROR") or flag not in (None, False, "false", "")):
        return None
    raised = next((event.attributes for event in events if event.name == "exception"), {})
    return (
        get_text(status, "message", "description")
        or get_text(fields, "status_message")
        or get_text(raised, "exception.message")
        or get_text(attributes, "otel.status_description")
        or (flag if isinstance(flag, str) and flag not in ("", "true", "false") else "failed")
    )


def _read_event(record: Json) -> SpanEvent:
    fields = _attributes_of(get_first(record, "attributes", "fields"))
    body = parse_if_json(_untyped(get_first(record, "body")) or fields.get("gen_ai.event.content"))
    name = get_text(record, "name", "eventName", "event_name") or get_text(
        fields, "event.name", "event"
    )
    return SpanEvent(name, fields | body if isinstance(body, dict) else fields)


def _read_annotation(record: Json) -> SpanEvent:
    """Read a Zipkin event, which is the text `"name": {…}`, in braces if Python wrote it."""
    text = get_text(record, "value")
    if text.startswith("{"):
        text = text[1:-1]
    name, _, fields = text.partition(":")
    return SpanEvent(name.strip('" '), _attributes_of(fields))


# Attributes


def _attributes_of(given: Json) -> JsonObject:
    """Return attributes by dotted name, from a list of keys and values or from an object."""
    if isinstance(given, list):
        return {get_text(pair, "key"): _untyped(get_first(pair, "value")) for pair in given}
    given = parse_if_json(given)
    return dict(_flatten(given, "")) if isinstance(given, dict) else {}


def _flatten(attributes: JsonObject, prefix: str) -> Iterator[tuple[str, Json]]:
    """Yield each dotted name and its value.

    An object may be a group of attributes or the value of one, so it is given both ways.
    """
    for key, value in attributes.items():
        if value is not None:
            yield prefix + key, value
        if isinstance(value, dict) and prefix.count(".") < MAX_GROUP_DEPTH:
            yield from _flatten(value, f"{prefix}{key}.")


def _untyped(value: Json) -> Json:
    """Return one of OTLP's typed values as plain JSON."""
    if not isinstance(value, dict):
        return value
    for kind, inner in value.items():
        match kind.replace("_v", "V"):
            case "arrayValue":
                return list(map(_untyped, get_list(inner, "values")))
            case "kvlistValue":
                return _attributes_of(get_list(inner, "values"))
            case "intValue":
                return int(inner) if str(inner).isdecimal() else as_number(inner)
            case "stringValue" | "boolValue" | "doubleValue" | "bytesValue":
                return inner
    return value or None


def _list_at(attributes: JsonObject, *names: str) -> list[Json]:
    """Return a list that is one attribute's value, or is spread over `name.0.…`, `name.1.…`."""
    for name in names:
        value = parse_if_json(attributes.get(name))
        if not isinstance(value, list):
            value = (
                get_list(value, "messages") or _unflatten(_group_under(name, attributes)) or value
            )
        if isinstance(value, list) and value:
            return value
        if isinstance(value, str) and value:
            return [value]
    return []


def _group_under(name: str, attributes: JsonObject) -> JsonObject:
    """Return the attributes whose names begin with `name.`, without that prefix."""
    prefix = f"{name}."
    return {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}


def _unflatten(flat: JsonObject, depth: int = 0) -> Json:
    """Return dotted names as nested objects, and numbered ones as lists."""
    groups: dict[str, JsonObject] = {}
    whole: JsonObject = {}
    for key, value in flat.items():
        head, dot, rest = key.partition(".")
        if dot and depth < MAX_NAME_DEPTH:
            groups.setdefault(head, {})[rest] = value
        else:
            whole[key] = value
    whole |= {head: _unflatten(group, depth + 1) for head, group in groups.items()}
    numbered = sorted((key for key in whole if key.isdecimal()), key=int)
    return [whole[key] for key in numbered] if numbered else whole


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
    if kind == "agent" or operation in _AGENT_OPERATIONS:
        return "agent"
    if kind == "llm" or operation in _MODEL_OPERATIONS:
        return "model"
    named = get_first(fields, "gen_ai.tool.name", "ai.toolCall.name")
    if kind == "tool" or operation == "execute_tool" or named:
        return "tool"
    unlabelled = not operation and kind != "embedding" and "embed" not in span.name.lower()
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
    inputs = _list_at(fields, *_INPUTS) or sent or get_list(request, "contents")
    if system := parse_if_json(fields.get("gen_ai.system_instructions")):
        inputs = [{"role": "system", "content": system}, *inputs]
    outputs = _list_at(fields, *_OUTPUTS) or chosen[:1] or _framework_outputs(fields)
    tools = _tool_definitions(fields) or get_list(get_first(request, "config"), "tools")
    return ModelSpan(
        span,
        [_plain_message(message, "user") for message in inputs],
        [_plain_message(message, "assistant") for message in outputs],
        tools,
        span_usage(fields),
        get_text(fields, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    )


def _tool_definitions(fields: JsonObject) -> list[Json]:
    # Zipkin's exporter for JavaScript joins the items of a list with commas.
    joined = parse_if_json(f"[{get_text(fields, *_TOOLS)}]")
    if isinstance(joined, list) and joined and isinstance(joined[0], dict):
        return joined
    tools = _list_at(fields, *_TOOLS)
    return [get_first(_unwrap(tool, "tool"), "json_schema") or tool for tool in tools]


def _plain_message(message: Json, role: str) -> Json:
    """Return the message without OpenInference's wrappers, and with a role."""
    if not isinstance(message, dict):
        return {"role": role, "content": message}
    message = _unwrap(message, "message")
    plain = {**message, "role": get_text(message, "role") or get_text(message, "type") or role}
    if plain["role"].endswith(("_call", "_output", "reasoning")):
        return message
    if contents := get_list(message, "contents"):
        plain["content"] = [_unwrap(part, "message_content") for part in contents]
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


def _unwrap(data: Json, wrapper: str) -> Json:
    """Return what is inside `{wrapper: {…}}` or `{"wrapper.…": …}`, or else the data itself."""
    if isinstance(data, dict) and any(key.startswith(f"{wrapper}.") for key in data):
        data = _unflatten(data)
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


def read_tool_span(span: Span) -> ToolSpan | None:
    """Return the tool's run, or None for a span that stands for a hand-off or a batch of calls."""
    fields, events = span.attributes, dict(span.events)
    named = get_text(fields, *_TOOL_NAMES)
    if named.startswith("(merged") or (not named and span.name.startswith("handoff")):
        return None
    if (given := get_first(fields, *_ARGUMENTS)) is None:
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
    if as_json := get_text(
        fields, "ai.toolCall.result"
    ):  # Vercel's AI SDK puts even text in quotes
        with suppress(ValueError):
            return parse_lenient(as_json) if as_json.startswith('"') else as_json
    if (result := get_first(fields, *_RESULTS)) is not None:
        return result
    return parse_if_json(get_first(events.get("gen_ai.choice"), "message"))


def _tool_message(result: Json) -> JsonObject:
    """Return the tool message that LangChain records in place of a bare result, or `{}`."""
    value = parse_if_json(result)
    value = get_object(value, "output") or value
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
