"""Tools and calls as plain text, for the agents that do without the provider's tool calling."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from misstep.agents.context import seen_by_agent
from misstep.agents.stage import Stage
from misstep.core.chat import Reply, Request, Said, ToolCall, Turn
from misstep.core.records import Call, Message
from misstep.core.values import Json, JsonObject, decode, encode, plain, type_name
from misstep.core.world import ToolSpec

_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_OPENING = re.compile(r"[{\[]")
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\\n])*\'|[{}\[\]]', re.DOTALL)
_MOST_TRIES = 50  # at brackets that turn out to hold no data

# The spellings that models use. Those with lists are TRAJECT-Bench's.
_NAME_KEYS = ("tool", "tool name", "tool_name", "name")
_ARGUMENT_KEYS = ("args", "arguments", "parameters")
_ARGUMENT_LISTS = (
    ("required_parameters", "required parameters"),
    ("optional_parameters", "optional parameters"),
)


def text_request(stage: Stage, turns: Sequence[Turn], rules: str) -> Request:
    """The usual request, with the tools on offer written into the system prompt."""
    request = stage.request(turns)
    tools = "\n".join(["These are your tools, one to a line:", *map(_line, request.tools)])
    system = "\n\n".join(filter(None, [request.system, tools, rules]))
    return replace(request, system=system, tools=(), tool_choice=None)


def _line(spec: ToolSpec) -> str:
    entry = {"tool": spec.name, "description": spec.description, "parameters": spec.parameters}
    return encode(entry).decode()


def opening_turns(stage: Stage) -> list[Turn]:
    """The conversation so far, with any earlier calls told in words."""
    turns: list[Turn] = []
    for event in seen_by_agent(stage.events):
        if isinstance(event, Call):
            action = f"Action: {event.tool}\nAction Input: {encode(event.args).decode()}"
            turns += [Reply(action), Said(f"Observation: {event.result or ''}")]
        elif isinstance(event, Message):
            mine = event.actor == "agent"
            turns.append(Reply(event.text) if mine else Said(event.text, event.attachments))
    return turns


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip()


def values_in(text: str) -> Iterator[tuple[int, Json]]:
    """Each outermost object or array in the text, with where it starts."""
    place, tries = 0, _MOST_TRIES
    while tries and (opening := _OPENING.search(text, place)):
        end = _closing(text, opening.start())
        if (value := _data(text[opening.start() : end])) is None:
            place, tries = opening.end(), tries - 1
        else:
            place = end
            yield opening.start(), value


def _closing(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if not depth:
            return token.end()
    return start


def _data(source: str) -> Json:
    """JSON, or the Python literal that models often write for it; else None."""
    try:
        return decode(source)
    except ValueError:
        try:
            with warnings.catch_warnings(action="ignore"):
                return plain(ast.literal_eval(source))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None


def tool_named(entry: Json) -> str | None:
    names = (entry.get(key) for key in _NAME_KEYS) if isinstance(entry, dict) else ()
    return next((name for name in names if isinstance(name, str)), None)


def read_call(entry: Json) -> ToolCall:
    """The call that a model wrote down. One that cannot be read is refused as malformed."""
    name = tool_named(entry)
    try:
        if name is None:
            raise ValueError('a call must be an object, as in {"tool": NAME, "args": {…}}')
        return ToolCall(name, _arguments(entry))
    except ValueError as error:
        name = name or (entry if isinstance(entry, str) else "")
        return ToolCall(name, {}, "", encode(entry).decode(), "malformed", str(error))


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
