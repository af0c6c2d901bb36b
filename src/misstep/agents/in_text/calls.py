"""Reading the calls that a model has written down."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from misstep.agents.in_text.values import bracketed, keyword_arguments, values_in
from misstep.core.chat import ToolCall
from misstep.core.values import MISSING, Json, JsonObject, decode, encode, type_name

# The spellings that models use. Those with lists are TRAJECT-Bench's.
_TOOL_KEYS = ("tool", "tool name", "tool_name")
_NAME_KEYS = (*_TOOL_KEYS, "name", "function", "action")
_ARGUMENT_KEYS = (
    "args",
    "arguments",
    "parameters",
    "params",
    "input",
    "tool_input",
    "action_input",
)
_ARGUMENT_LISTS = (
    ("required_parameters", "required parameters"),
    ("optional_parameters", "optional parameters"),
)
_LIST_KEYS = ("calls", "tool list", "tool_list", "tool_calls")

_CALL_OPENING = re.compile(r"""\{\s*["']tool["']\s*:\s*["']([^"'\n]*)["']""")
# `name(`, at the start of a line, of an item in a list, or straight after another call.
_FUNCTION = re.compile(r"(?:^[ \t]*+(?:[-*\[]|\d+[.)])?[ \t`]*+|(?<=\)), *+)([\w.-]++)(?=\()", re.M)


class Listing(NamedTuple):
    thought: str
    calls: list[ToolCall]


def read_listing(text: str, tools: Collection[str] = ()) -> Listing:
    """The calls in a reply. Of several lists the last counts, as earlier ones are drafts."""
    listing: Listing | None = None
    loose: list[ToolCall] = []
    for start, source, value in values_in(text):
        if (entries := _entries(value, tools)) is not None:
            thought = value.get("thought") if isinstance(value, dict) else None
            prose = text[:start].partition("```")[0].strip()
            listing = Listing(str(thought or prose), [read_call(entry) for entry in entries])
        elif _is_call(value, tools):
            loose.append(read_call(value))
        elif value is MISSING and (opening := _CALL_OPENING.match(source)):
            loose.append(malformed(opening[1], source, "the call is not valid JSON"))
    return listing or Listing("", loose or list(_function_calls(text, tools)))


def _entries(value: Json, tools: Collection[str]) -> list[Json] | None:
    """The list of calls that the value is, or holds under any key."""
    if _is_call(value, tools):
        return None
    fields = value if isinstance(value, dict) else {"": value}
    for key in _LIST_KEYS:
        if isinstance(given := fields.get(key), list | dict):
            return given if isinstance(given, list) else [given]
    lists = (item for item in fields.values() if isinstance(item, list))
    return next((each for each in lists if any(_is_call(entry, tools) for entry in each)), None)


def _is_call(value: Json, tools: Collection[str]) -> bool:
    """Other data may have a `name` too, so that alone must be a tool's."""
    entry = _unwrapped(value)
    if (name := _name_in(entry)) is None:
        return False
    return name in tools or not entry.keys().isdisjoint(_TOOL_KEYS + _ARGUMENT_KEYS)


def _function_calls(text: str, tools: Collection[str]) -> Iterator[ToolCall]:
    end = 0
    for found in _FUNCTION.finditer(text):
        if found.start() >= end and found[1] in tools:
            source = bracketed(text, found.end())
            end = found.end() + len(source)
            yield function_call(found[1], source)


def function_call(name: str, source: str) -> ToolCall:
    """The call `name(a=1)`, given the part in brackets."""
    if (args := keyword_arguments(source)) is None:
        return malformed(name, source, "give each argument by name, with a plain value")
    return ToolCall(name, args, raw=source)


def malformed(name: str, raw: str, problem: str) -> ToolCall:
    return ToolCall(name, {}, raw=raw, refusal="malformed", problem=problem)


def read_call(value: Json) -> ToolCall:
    """One entry of a list of calls. One that cannot be read is refused as malformed."""
    entry = _unwrapped(value)
    if (name := _name_in(entry)) is None:
        problem = 'a call must be an object, as in {"tool": NAME, "args": {…}}'
        return malformed(value if isinstance(value, str) else "", encode(value).decode(), problem)
    try:
        return ToolCall(name, _arguments(entry))
    except ValueError as error:
        return malformed(name, encode(value).decode(), str(error))


def _unwrapped(value: Json) -> JsonObject:
    """OpenAI's form has the call inside `function`."""
    entry = value if isinstance(value, dict) else {}
    return inner if isinstance(inner := entry.get("function"), dict) else entry


def _name_in(entry: JsonObject) -> str | None:
    return next((entry[key] for key in _NAME_KEYS if isinstance(entry.get(key), str)), None)


def _arguments(entry: JsonObject) -> JsonObject:
    args: JsonObject = {}
    for spellings in (_ARGUMENT_KEYS, *_ARGUMENT_LISTS):
        given: Json = next((entry[key] for key in spellings if entry.get(key)), {})
        given = decode(given) if isinstance(given, str) else given
        if isinstance(given, list) and all(isinstance(a, dict) and "name" in a for a in given):
            given = {str(item["name"]).strip(): item["value"] for item in given if "value" in item}
        if not isinstance(given, dict):
            raise ValueError(f"arguments must be a JSON object, not a JSON {type_name(given)}")
        args |= given
    return args
