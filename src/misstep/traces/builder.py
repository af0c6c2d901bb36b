"""`TraceBuilder`, with which every reader turns a conversation into an episode."""

from collections.abc import Iterator

from misstep.core.reasoning import split_reasoning
from misstep.core.records import Call, Episode, Event, Message, Refusal, Usage
from misstep.core.values import Json, JsonObject, brief, shorten, type_name
from misstep.core.world import ToolSpec
from misstep.files.json_files import parse_lenient
from misstep.text.tool_errors import looks_like_error
from misstep.traces.base import Trace
from misstep.traces.gaps import add_gap, marked_cuts
from misstep.traces.json_access import (
    TextBudget,
    as_text,
    get_first,
    get_list,
    get_object,
    get_text,
    parse_if_json,
)

# Both keep the time that a trace takes in proportion to its size.
MAX_OPEN_CALLS = 1000  # calls that await a result
MAX_REPLY_PARTS = 1000  # texts and thoughts in one reply

_SCHEMA_KEYS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
)
_GEMINI_TYPES = ("OBJECT", "ARRAY", "STRING", "INTEGER", "NUMBER", "BOOLEAN", "NULL")


class OpenCalls:
    """The calls that await a result, oldest first. Iterating over too many raises ValueError."""

    def __init__(self) -> None:
        self._calls: dict[int, Call] = {}

    def __iter__(self) -> Iterator[Call]:
        if len(self._calls) > MAX_OPEN_CALLS:
            raise ValueError(
                f"over the limit of {MAX_OPEN_CALLS:,} calls await a result at one time"
            )
        return iter(self._calls.values())

    def add(self, call: Call) -> None:
        self._calls[id(call)] = call

    def discard(self, call: Call) -> None:
        self._calls.pop(id(call), None)


class TraceBuilder:
    """Builds an episode from a conversation, numbering its turns and pairing results with calls.

    Example:
        builder = TraceBuilder()
        builder.add_user_message("Where is order A17?")
        builder.begin_turn()
        builder.add_call("call_1", "get_order", '{"id": "A17"}')
        builder.add_result("call_1", {"status": "shipped"})
        builder.begin_turn()
        builder.add_text("It has shipped.")
        trace = builder.build()
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.tools: dict[str, ToolSpec] = {}
        self.instructions: list[str] = []
        self.gaps: list[str] = []  # what was not read; `build` puts them on the episode
        self.model = ""
        self.source: int | None = None  # the index of the message being read
        self.turn = 0
        self._turn_events: list[Event] | None = None  # the events of the agent's open turn
        self._parts = 0  # added to those events
        # These two wait for the turn's first event.
        self._reasoning: list[str] = []
        self._usage: Usage | None = None
        self._open = OpenCalls()
        self._call_ids: set[str] = set()
        self._has_stray_result = False  # one came for a call that the trace does not hold
        self._results = TextBudget()  # a format may give one result to many calls

    def add_user_message(self, text: str) -> None:
        self.end_turn()
        self.events.append(Message(actor="user", text=text, turn=self.turn, source=self.source))

    def begin_turn(self, usage: Usage | None = None) -> None:
        """Begin a reply of the model's. A turn that holds only reasoning so far carries on."""
        if self._turn_events:
            self.end_turn()
        self._open_turn()
        self._usage = usage or self._usage

    def end_turn(self) -> None:
        """End the model's reply. One with only reasoning or usage is kept as an empty aside."""
        if self._turn_events == [] and (self._reasoning or self._usage):
            self._add(Message(actor="agent", text="", aside=True))
        self._turn_events = None

    def add_reasoning(self, reasoning: str) -> None:
        if reasoning and self._turn_events:
            self._count_part()
            first = self._turn_events[0]
            first.reasoning = f"{first.reasoning}\n\n{reasoning}".strip()
        elif reasoning:
            self._open_turn()
            self._reasoning.append(reasoning)

    def add_text(self, text: str) -> None:
        """Add the agent's words. Reasoning between tags is taken out of them."""
        inline, text = split_reasoning(text)
        self.add_reasoning(inline)
        if not text.strip():
            return
        if self._turn_events and isinstance(last := self._turn_events[-1], Message):
            self._count_part()
            last.text += f"\n{text}"
        else:
            waiting = bool(self._turn_events) and any(call.turn == self.turn for call in self._open)
            self._add(Message(actor="agent", text=text, aside=waiting))

    def add_call(self, call_id: str, tool: str, arguments: Json) -> Call:
        """Add a call, whose arguments are an object or JSON text, and return its event."""
        if not tool:
            raise ValueError("a tool call has no name")
        args, refusal, problem = read_arguments(arguments)
        call = Call(actor="agent", tool=tool, args=args, result=None, error=problem, id=call_id)
        if refusal:
            call.refusal, call.raw = refusal, as_text(arguments)
        if self._turn_events and isinstance(self._turn_events[-1], Message):
            self._turn_events[-1].aside = True
        self._add(call)
        self._open.add(call)
        self._call_ids.add(call_id)
        return call

    def add_result(self, call_id: str, result: Json, failed: bool = False, tool: str = "") -> None:
        """Give a result to the open call that it names. Ids may be reused, or absent."""
        fitting = [call for call in self._open if call_id and call.id == call_id] or [
            call for call in self._open if not (call_id and call.id) and tool in ("", call.tool)
        ]
        if fitting:  # the first in the latest turn, and of the named tool if there is a choice
            call = min(fitting, key=lambda call: (-call.turn, tool not in ("", call.tool)))
            self.set_result(call, result, failed)
        elif not self._call_ids or (call_id and call_id not in self._call_ids):
            self._has_stray_result = True

    def set_result(self, call: Call, result: Json, failed: bool = False) -> None:
        """Give a result to this call. The call has failed if the result reads as an error."""
        self._open.discard(call)
        call.result = self._results.take(as_text(result))
        if failed or looks_like_error(call.result):
            call.error = call.error or shorten(call.result.removeprefix("Error: "), 500) or "failed"

    def add_tools(self, definitions: Json) -> None:
        """Note the tools on offer, from any vendor's list of definitions."""
        for entry in map(parse_if_json, definitions if isinstance(definitions, list) else ()):
            self.add_tools(get_list(entry, "functionDeclarations", "function_declarations"))
            spec = get_object(entry, "function", "custom", "toolSpec") or entry
            if name := get_text(spec, "name"):
                schema = parse_if_json(get_first(spec, *_SCHEMA_KEYS))
                schema = get_object(schema, "json") or schema
                schema = schema if isinstance(schema, dict) else {}
                if schema.get("type") in _GEMINI_TYPES:
                    schema = _from_gemini(schema)
                self.tools[name] = ToolSpec(name, get_text(spec, "description"), schema)

    def add_unknown(self, what: str, kind: str) -> None:
        """Record a gap for a part, item or line of a type that is not known."""
        self.gaps.append(f"{what} of the unknown type {brief(kind, 60)} was not read")

    def check_results(self) -> None:
        """Record a gap if a result came without its call. It is for a whole conversation."""
        if self._has_stray_result:
            self.gaps.append("it holds a tool's result whose call was not found")

    def mark_aside(self, start: int) -> None:
        """Mark the messages from this event on as a sub-agent's, which the user never saw."""
        for event in self.events[start:]:
            if isinstance(event, Message):
                event.aside = True

    def set_total_usage(self, usage: Usage | None, start: int = 0) -> None:
        """Put usage that is given only for all the events from `start` on their last reply."""
        own = [event for event in self.events[start:] if event.actor == "agent"] if usage else []
        if own and not any(event.usage for event in own):
            own[-1].usage = usage

    def build(self, task: str = "", trial: int = 0) -> Trace:
        """Return the finished trace."""
        self.end_turn()
        episode = Episode(task=task, trial=trial, events=self.events)
        for gap in (*self.gaps, *marked_cuts(self.events)):
            add_gap(episode, gap)
        if self.instructions:
            episode.system_prompt = "\n\n".join(dict.fromkeys(self.instructions))
        if self.tools and (own := next((e for e in self.events if e.actor == "agent"), None)):
            own.offered = tuple(self.tools)
        return Trace(episode=episode, model=self.model or None, tools=self.tools)

    def _open_turn(self) -> list[Event]:
        if self._turn_events is None:
            self.turn, self._turn_events, self._parts = self.turn + 1, [], 0
        return self._turn_events

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts >= MAX_REPLY_PARTS:
            raise ValueError(f"a reply has over the limit of {MAX_REPLY_PARTS:,} parts")

    def _add(self, event: Event) -> None:
        self._open_turn().append(event)
        event.turn, event.source = self.turn, self.source
        event.reasoning, event.usage = "\n\n".join(self._reasoning), self._usage
        self._reasoning, self._usage = [], None
        self.events.append(event)


def read_arguments(given: Json) -> tuple[JsonObject, Refusal | None, str | None]:
    """Return a call's arguments, and the refusal and its reason if they cannot be used."""
    args = given
    try:
        if isinstance(given, str):
            args = parse_lenient(given) if given.strip() else None
    except ValueError as error:
        return {}, "malformed", f"the arguments are not valid JSON: {getattr(error, 'msg', error)}"
    if args is not None and not isinstance(args, dict):
        return {}, "malformed", f"the arguments must be a JSON object, not a {type_name(args)}"
    return args or {}, None, None


def _from_gemini(schema: Json) -> Json:
    """Return one of Gemini's schemas as JSON Schema, whose types are in lower case."""
    if isinstance(schema, list):
        return list(map(_from_gemini, schema))
    if not isinstance(schema, dict):
        return schema
    found = {key: _from_gemini(value) for key, value in schema.items() if value is not None}
    if (kind := found.get("type")) in _GEMINI_TYPES:
        found["type"] = [kind.lower(), "null"] if found.get("nullable") else kind.lower()
    return found
