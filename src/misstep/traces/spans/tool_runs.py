"""A tool's run, from its span."""

import ast
import warnings
from contextlib import suppress

from msgspec import Struct

from misstep.core.values import Json, JsonObject, plain
from misstep.traces.files import parse
from misstep.traces.loose import first, label, mapping, unpacked
from misstep.traces.messages import text_of
from misstep.traces.spans.containers import Span

_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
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


class ToolRun(Struct, eq=False):
    span: Span
    id: str
    tool: str
    args: JsonObject | None  # None if the span does not hold them
    result: str | None
    error: str | None


def tool_run_of(span: Span) -> ToolRun | None:
    """None for the spans that frameworks add for a hand-off or a batch of calls."""
    fields, events = span.attributes, dict(span.events)
    named = label(fields, *_NAMES)
    if named.startswith("(merged") or (not named and span.name.startswith("handoff")):
        return None
    if (given := first(fields, *_ARGUMENTS)) is None:
        given = first(events.get("gen_ai.tool.message"), "content")
    result = _result(fields, events)
    if message := _tool_message(result):
        result = message.get("content") or ""
    text = None if result is None else text_of(result)
    failed = "error" in (fields.get("gen_ai.tool.status"), message.get("status"))
    return ToolRun(
        span,
        label(fields, *_IDS) or label(message, "tool_call_id"),
        named or span.name.removeprefix("execute_tool").strip() or "tool",
        None if given is None else _arguments(given, _parameter_names(fields)),
        text,
        span.error or (text or "failed" if failed else None),
    )


def _result(fields: JsonObject, events: dict[str, JsonObject]) -> Json:
    if as_json := label(fields, "ai.toolCall.result"):  # Vercel's AI SDK puts even text in quotes
        with suppress(ValueError):
            return parse(as_json) if as_json.startswith('"') else as_json
    if (result := first(fields, *_RESULTS)) is not None:
        return result
    return unpacked(first(events.get("gen_ai.choice"), "message"))


def _tool_message(result: Json) -> JsonObject:
    """LangChain's instrumentations record the whole message, where others record its content."""
    value = unpacked(result)
    value = mapping(value, "output") or value
    value = mapping(value, "kwargs", "data") or value
    return value if isinstance(value, dict) and "tool_call_id" in value else {}


def _parameter_names(fields: JsonObject) -> list[str]:
    schema = unpacked(first(fields, "tool.parameters", "gen_ai.tool.json_schema"))
    return list(mapping(schema, "properties") or schema) if isinstance(schema, dict) else []


def _arguments(given: Json, names: list[str]) -> JsonObject:
    """By name. A code agent's calls are recorded as Python made them, by position too."""
    value = _python_literal(unpacked(given))
    if not isinstance(value, dict):
        return {names[0] if names else UNNAMED: value} if value != "" else {}
    if "input_str" in value:
        return mapping(value, "inputs") or _arguments(value["input_str"], names)
    if not (isinstance(value.get("args"), list) and isinstance(value.get("kwargs"), dict)):
        return value
    return {**_named(value["args"], names), **value["kwargs"]}


def _named(positional: list[Json], names: list[str]) -> JsonObject:
    match positional:
        case [dict(packed)] if packed.keys() <= set(names):  # all of them, in one object
            return packed
    keys = [*names, *(f"arg{n}" for n in range(len(names), len(positional)))]
    return dict(zip(keys, positional, strict=False))


def _python_literal(value: Json) -> Json:
    """Some instrumentations write `{'a': 1}`. It is parsed as a literal, and never run."""
    if isinstance(value, str) and value.startswith("{'"):
        if len(value) > MAX_REPR:
            raise ValueError(f"a Python literal is over the limit of {MAX_REPR:,} characters")
        unreadable = suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
        with unreadable, warnings.catch_warnings(action="ignore"):
            return plain(ast.literal_eval(value))
    return value
