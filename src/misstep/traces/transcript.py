"""Building an episode from a conversation, in whatever format it was written."""

import re
from collections.abc import Iterator

from misstep.core.reasoning import split_reasoning
from misstep.core.records import Call, Episode, Event, Message, Refusal, Usage
from misstep.core.values import Json, JsonObject, shorten, type_name
from misstep.core.world import ToolSpec
from misstep.traces.files import Allowance, parse
from misstep.traces.formats import Trace
from misstep.traces.loose import as_text, first, label, listing, mapping, unpacked

# Most formats have no flag for a failed call, so the result's own words have to tell.
_ERROR_TEXT = re.compile(
    r"(\[?(\w+\.)*\w*(error|exception)\]?( \d{3})?\s*[:!]|\[error\]|traceback \(most recent"
    r"|error (executing|calling|invoking|running|while|in)\b|an error occurred|<tool_use_error>)",
    re.IGNORECASE,
)
_ERROR_FIELD = re.compile(r'(?i)"(is_?error|error|failed|failure|success|ok)"')

# Both keep the time that a trace takes in proportion to its size.
MOST_OPEN = 1000  # calls that await a result
MOST_PARTS = 1000  # texts and thoughts in one reply


class OpenCalls:
    """The calls that await something, oldest first. A search among too many refuses the trace."""

    def __init__(self) -> None:
        self._calls: dict[int, Call] = {}

    def __iter__(self) -> Iterator[Call]:
        if len(self._calls) > MOST_OPEN:
            raise ValueError(f"over the limit of {MOST_OPEN:,} calls await a result at one time")
        return iter(self._calls.values())

    def add(self, call: Call) -> None:
        self._calls[id(call)] = call

    def discard(self, call: Call) -> None:
        self._calls.pop(id(call), None)


class Transcript:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.tools: dict[str, ToolSpec] = {}
        self.instructions: list[str] = []
        self.model = ""
        self.source: int | None = None  # the index of the message being read
        self.turn = 0
        self._spoken: list[Event] | None = None  # the events of the agent's open turn
        self._parts = 0  # added to those events
        # These two wait for the turn's first event.
        self._reasoning: list[str] = []
        self._usage: Usage | None = None
        self._open = OpenCalls()
        self._results = Allowance()  # a format may give one result to many calls

    def hear(self, text: str) -> None:
        """The user speaks."""
        self.end_turn()
        self.events.append(Message(actor="user", text=text, turn=self.turn, source=self.source))

    def begin_turn(self, usage: Usage | None = None) -> None:
        """The model replies. A turn that holds only reasoning so far carries on."""
        if self._spoken:
            self.end_turn()
        self._join_turn()
        self._usage = usage or self._usage

    def end_turn(self) -> None:
        if self._spoken == [] and (self._reasoning or self._usage):
            self._add(Message(actor="agent", text="", aside=True))
        self._spoken = None

    def think(self, reasoning: str) -> None:
        if reasoning and self._spoken:
            self._count_part()
            self._spoken[0].reasoning = f"{self._spoken[0].reasoning}\n\n{reasoning}".strip()
        elif reasoning:
            self._join_turn()
            self._reasoning.append(reasoning)

    def say(self, text: str) -> None:
        inline, text = split_reasoning(text)
        self.think(inline)
        if not text.strip():
            return
        if self._spoken and isinstance(last := self._spoken[-1], Message):
            self._count_part()
            last.text += f"\n{text}"
        else:
            waiting = bool(self._spoken) and any(call.turn == self.turn for call in self._open)
            self._add(Message(actor="agent", text=text, aside=waiting))

    def call(self, call_id: str, tool: str, arguments: Json) -> Call:
        if not tool:
            raise ValueError("a tool call has no name")
        args, refusal, problem = read_arguments(arguments)
        call = Call(actor="agent", tool=tool, args=args, result=None, error=problem, id=call_id)
        if refusal:
            call.refusal, call.raw = refusal, as_text(arguments)
        if self._spoken and isinstance(self._spoken[-1], Message):
            self._spoken[-1].aside = True
        self._add(call)
        self._open.add(call)
        return call

    def answer(self, call_id: str, result: Json, failed: bool = False, tool: str = "") -> None:
        """A result goes to the open call that it names: ids may be reused, or absent."""
        fitting = [call for call in self._open if call_id and call.id == call_id] or [
            call for call in self._open if not (call_id and call.id) and tool in ("", call.tool)
        ]
        if fitting:  # the first in the latest turn, and of the named tool if there is a choice
            call = min(fitting, key=lambda call: (-call.turn, tool not in ("", call.tool)))
            self.settle(call, result, failed)

    def settle(self, call: Call, result: Json, failed: bool = False) -> None:
        self._open.discard(call)
        call.result = self._results.take(as_text(result))
        if failed or reads_as_error(call.result):
            call.error = call.error or shorten(call.result.removeprefix("Error: "), 500) or "failed"

    def offer(self, definitions: Json) -> None:
        """Note the tools on offer, from any vendor's list of definitions."""
        for entry in map(unpacked, definitions if isinstance(definitions, list) else ()):
            self.offer(listing(entry, "functionDeclarations", "function_declarations"))
            spec = mapping(entry, "function", "custom", "toolSpec") or entry
            if name := label(spec, "name"):
                schema = unpacked(first(spec, "parameters", "input_schema", "inputSchema"))
                schema = mapping(schema, "json") or schema
                schema = schema if isinstance(schema, dict) else {}
                self.tools[name] = ToolSpec(name, label(spec, "description"), schema)

    def set_aside(self, start: int) -> None:
        """Mark the messages from this event on as a sub-agent's, which the user never saw."""
        for event in self.events[start:]:
            if isinstance(event, Message):
                event.aside = True

    def total_usage(self, usage: Usage | None) -> None:
        """Usage that is given only for the whole conversation goes on its last reply."""
        own = [event for event in self.events if event.actor == "agent"] if usage else []
        if own and not any(event.usage for event in own):
            own[-1].usage = usage

    def trace(self, task: str = "", trial: int = 0) -> Trace:
        self.end_turn()
        episode = Episode(task=task, trial=trial, events=self.events)
        if self.instructions:
            episode.details["instructions"] = "\n\n".join(dict.fromkeys(self.instructions))
        if self.tools and (own := next((e for e in self.events if e.actor == "agent"), None)):
            own.offered = tuple(self.tools)
        return Trace(episode=episode, model=self.model or None, tools=self.tools)

    def _join_turn(self) -> list[Event]:
        if self._spoken is None:
            self.turn, self._spoken, self._parts = self.turn + 1, [], 0
        return self._spoken

    def _count_part(self) -> None:
        self._parts += 1
        if self._parts >= MOST_PARTS:
            raise ValueError(f"a reply has over the limit of {MOST_PARTS:,} parts")

    def _add(self, event: Event) -> None:
        self._join_turn().append(event)
        event.turn, event.source = self.turn, self.source
        event.reasoning, event.usage = "\n\n".join(self._reasoning), self._usage
        self._reasoning, self._usage = [], None
        self.events.append(event)


def read_arguments(given: Json) -> tuple[JsonObject, Refusal | None, str | None]:
    """A call's arguments; or else why they cannot be used."""
    args = given
    try:
        if isinstance(given, str):
            args = parse(given) if given.strip() else None
    except ValueError as error:
        return {}, "malformed", f"the arguments are not valid JSON: {getattr(error, 'msg', error)}"
    if args is not None and not isinstance(args, dict):
        return {}, "malformed", f"the arguments must be a JSON object, not a {type_name(args)}"
    return args or {}, None, None


def reads_as_error(result: str) -> bool:
    if not result.startswith("{"):
        return _ERROR_TEXT.match(result.lstrip()[:300]) is not None
    if not _ERROR_FIELD.search(result) or not isinstance(value := unpacked(result), dict):
        return False
    return (
        bool(first(value, "error", "isError", "is_error"))
        or first(value, "success", "ok") is False
        or (value.get("status") == "error" and len(value) <= 4)
    )
