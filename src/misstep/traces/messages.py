"""Building an episode from chat messages, as any vendor or framework writes them.

Formats are told apart message by message, because logs, spans and frameworks mix them freely. That
is why this does not use the strict readers of `models/formats/`.
"""

from collections.abc import Iterable, Iterator

from misstep.core.reasoning import split_reasoning
from misstep.core.records import Call, Episode, Event, Message, Refusal, Usage
from misstep.core.values import Json, JsonObject, brief, shorten, type_name
from misstep.core.world import ToolSpec
from misstep.files.json_files import parse_lenient
from misstep.text.tool_errors import looks_like_error
from misstep.traces.base import Trace
from misstep.traces.gaps import add_gap
from misstep.traces.json_access import (
    TextBudget,
    as_text,
    get_first,
    get_list,
    get_object,
    get_text,
    parse_if_json,
)
from misstep.traces.usage import find_usage

# Both keep the time that a trace takes in proportion to its size.
MAX_OPEN_CALLS = 1000  # calls that await a result
MAX_REPLY_PARTS = 1000  # texts and thoughts in one reply


_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "tool-call"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "tool-response", "ipython"), "tool"),
}
_CALL_PARTS = (
    "tool_use",
    "server_tool_use",
    "mcp_tool_use",
    "tool_call",
    "server_tool_call",
    "tool-call",
    "function_call",
)
_RESULT_PARTS = ("tool_result", "tool-result", "tool_call_response")
_CALL_KEYS = ("functionCall", "function_call", "toolUse")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId", "id")
# Vercel's AI SDK wraps a result as {type, value}.
_TYPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri")
# Responses items that hold nothing that an episode records.
_IGNORED_ITEMS = (
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
    "item_reference",
    "compaction",
    "remove",
)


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
            self._turn_events[
                0
            ].reasoning = f"{self._turn_events[0].reasoning}\n\n{reasoning}".strip()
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
        return call

    def add_result(self, call_id: str, result: Json, failed: bool = False, tool: str = "") -> None:
        """Give a result to the open call that it names. Ids may be reused, or absent."""
        fitting = [call for call in self._open if call_id and call.id == call_id] or [
            call for call in self._open if not (call_id and call.id) and tool in ("", call.tool)
        ]
        if fitting:  # the first in the latest turn, and of the named tool if there is a choice
            call = min(fitting, key=lambda call: (-call.turn, tool not in ("", call.tool)))
            self.set_result(call, result, failed)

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
                schema = parse_if_json(get_first(spec, "parameters", "input_schema", "inputSchema"))
                schema = get_object(schema, "json") or schema
                schema = schema if isinstance(schema, dict) else {}
                self.tools[name] = ToolSpec(name, get_text(spec, "description"), schema)

    def mark_aside(self, start: int) -> None:
        """Mark the messages from this event on as a sub-agent's, which the user never saw."""
        for event in self.events[start:]:
            if isinstance(event, Message):
                event.aside = True

    def set_total_usage(self, usage: Usage | None) -> None:
        """Put usage that is given only for the whole conversation on its last reply."""
        own = [event for event in self.events if event.actor == "agent"] if usage else []
        if own and not any(event.usage for event in own):
            own[-1].usage = usage

    def build(self, task: str = "", trial: int = 0) -> Trace:
        """Return the finished trace."""
        self.end_turn()
        episode = Episode(task=task, trial=trial, events=self.events)
        for gap in self.gaps:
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


# Reading messages


def is_message(data: Json) -> bool:
    """Return whether the data is a chat message, or an item of OpenAI's Responses API."""
    if not isinstance(data, dict):
        return False
    message = unwrap_message(data)
    if get_text(message, "role"):
        return any(key in message for key in ("content", "parts", "tool_calls", "function_call"))
    return _is_item(message) or (bool(role_of(message)) and "content" in message)


def unwrap_message(message: JsonObject) -> JsonObject:
    """Return the message without the wrappers that LangChain and completions put round it."""
    if "role" in message:
        return message
    if "lc" in message and (names := get_list(message, "id")):
        kind = str(names[-1]).removesuffix("Chunk").removesuffix("Message").lower()
        return {"type": kind, **get_object(message, "kwargs")}
    if inner := get_object(message, "data", "message"):
        return {"type": message.get("type"), **inner}
    return message


def role_of(message: JsonObject) -> str | None:
    """Return `user`, `assistant`, `system` or `tool`, or None for an unknown role."""
    if (name := get_text(message, "role", "type")) in _ROLES:
        return _ROLES[name]
    name = name.strip().lower().removeprefix("messagerole.")
    return _ROLES.get(name) or _ROLES.get(name.removesuffix("chunk").removesuffix("message"))


def read_messages(messages: Iterable[Json], into: TraceBuilder) -> None:
    """Add the messages to the trace. Raises ValueError, which names the broken message."""
    for index, message in enumerate(messages):
        into.source = index
        try:
            read_message(message, into)
        except ValueError as error:
            raise ValueError(f"message {index}: {error}") from None
    into.source = None


def read_message(data: Json, into: TraceBuilder, begun: bool = False) -> None:
    """Add one message to the trace. `begun` says that the caller has begun a reply's turn."""
    if not isinstance(data, dict):
        raise ValueError(f"a message is an object, not {brief(data, 40)}")
    message = unwrap_message(data)
    role = role_of(message)
    if role == "assistant":
        if not begun:
            into.begin_turn(find_usage(message) or find_usage(message.get("response_metadata")))
        _read_reply(message, into)
    elif role == "system":
        into.instructions.append(text_of(get_first(message, "content", "parts")))
    elif role:
        _read_input(message, role, into)
    elif _is_item(message):
        _read_item(message, into)
    elif not get_text(message, "role"):
        raise ValueError("it has no role")
    else:
        raise ValueError(f"its role, {brief(message['role'], 40)}, is not a known one")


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
        return as_text(get_first(part, "text", "content", "refusal"))
    if part.keys() == {"json"}:
        return as_text(part["json"])
    media = kind.removeprefix("input_").removesuffix("_url")
    return f"[{media}]" if media in _MEDIA and "name" not in part else None


def _parts(message: JsonObject) -> list[JsonObject]:
    content = get_first(message, "content", "parts", "contents")
    parts = content if isinstance(content, list) else [] if content is None else [content]
    return [part if isinstance(part, dict) else {"text": as_text(part)} for part in parts]


def _loose_text(part: JsonObject) -> str:
    """Return a part's text, even if its type is not a known one."""
    return _part_text(part) or get_text(part, "text")


def _read_reply(message: JsonObject, into: TraceBuilder) -> None:
    extra, meta = get_object(message, "additional_kwargs"), get_object(message, "response_metadata")
    into.model = into.model or get_text(message, "model") or get_text(meta, "model_name", "model")
    into.add_reasoning(get_text(extra or message, "reasoning_content", "reasoning"))
    # LangChain holds each call up to three times: parsed, as the vendor sent it, and as content.
    calls = _listed_calls(message) or _listed_calls(extra)
    if isinstance(text := message.get("content"), str):
        into.add_text(text)
    else:
        listed = {get_text(call, *_ID_KEYS) for call in calls}
        for part in _parts(message):
            _read_reply_part(part, listed, into)
    into.add_text(get_text(message, "refusal"))
    for call in calls:
        _read_call(call, into)
    reason = get_text(meta or message, "finish_reason", "stop_reason")
    if reason in ("length", "max_tokens") and into.events:
        into.events[-1].truncated = True


def _listed_calls(message: JsonObject) -> list[Json]:
    calls = parse_if_json(get_first(message, "tool_calls", "toolCalls")) or []
    if not isinstance(calls, list):
        raise ValueError("tool_calls must be a list")
    calls = calls + get_list(message, "invalid_tool_calls")
    if not calls and (legacy := message.get("function_call")):
        return [legacy]
    return list(calls)


def _read_reply_part(part: JsonObject, listed: set[str], into: TraceBuilder) -> None:
    kind = get_text(part, "type")
    if kind in ("thinking", "reasoning") or part.get("thought"):
        into.add_reasoning(
            text_of(get_first(part, "thinking", "reasoning", "content", "text", "summary"))
        )
    elif call := (part if kind in _CALL_PARTS else get_object(part, *_CALL_KEYS)):
        if get_text(call, *_ID_KEYS) not in listed:
            made = _read_call(call, into)
            if "result" in call:  # Inspect keeps a server tool's result beside its call
                into.set_result(made, text_of(call["result"]), bool(call.get("error")))
    elif not _read_result_part(part, into):
        into.add_text(_loose_text(part))


def _read_call(call: Json, into: TraceBuilder) -> Call:
    function = get_object(call, "function", "server_tool_call") or call
    arguments = get_first(function, "arguments", "args", "input")
    if custom := get_object(call, "custom"):  # a tool that takes free text
        function, arguments = custom, {"input": custom.get("input")}
    name = get_text(function, "name", "toolName", "function")
    made = into.add_call(get_text(call, *_ID_KEYS), name, arguments)
    if problem := get_text(call, "parse_error"):
        made.refusal, made.error = "malformed", problem
    return made


def _read_result_part(part: JsonObject, into: TraceBuilder) -> bool:
    """Record the part if it is a tool's result, and say whether it was."""
    result = (
        part if get_text(part, "type").endswith(_RESULT_PARTS) else get_object(part, *_RESULT_KEYS)
    )
    if result:
        _read_result(result, into)
    return bool(result)


def _read_result(result: JsonObject, into: TraceBuilder) -> None:
    content = get_first(result, "content", "response", "result", "output", "parts")
    error = get_first(result, "is_error", "isError", "error")
    failed = bool(error) or result.get("status") in ("error", "failed")
    if result.get("type") == "tool-result" and get_text(content, "type") in _TYPED_OUTPUTS:
        failed = failed or content["type"].startswith("error")
        content = content.get("value")
    text = (
        text_of(content) or get_text(error, "message") or (error if isinstance(error, str) else "")
    )
    # A message's own id is not its call's.
    keys = _ID_KEYS[:-1] if role_of(result) else _ID_KEYS
    into.add_result(
        get_text(result, *keys), text, failed, get_text(result, "name", "toolName", "function")
    )


def _read_input(message: JsonObject, role: str, into: TraceBuilder) -> None:
    """Read a message to the model: the user's words, tools' results, or both."""
    into.end_turn()
    text = message.get("content")
    if not isinstance(text, str):
        parts = _parts(message)
        rest = [part for part in parts if not _read_result_part(part, into)]
        if len(rest) < len(parts) and (role == "tool" or not rest):
            return
        text = "\n".join(filter(None, map(_loose_text, rest)))
    if role == "tool" or get_text(message, "tool_call_id"):
        _read_result(message, into)
    else:
        into.add_user_message(text)


def _is_item(message: JsonObject) -> bool:
    kind = get_text(message, "type")
    return kind.endswith(("_call", "_call_output")) or kind in ("reasoning", *_IGNORED_ITEMS)


def _read_item(item: JsonObject, into: TraceBuilder) -> None:
    """Read an item of OpenAI's Responses API that is not a message."""
    kind = get_text(item, "type")
    if kind == "reasoning":
        into.add_reasoning(text_of(item.get("summary") or item.get("content") or None))
    elif kind.endswith("_output"):
        into.end_turn()
        _read_result(item, into)
    elif kind == "function_call":
        _read_call(item, into)
    elif kind.endswith("_call"):
        _read_hosted_call(item, kind.removesuffix("_call"), into)


def _read_hosted_call(item: JsonObject, tool: str, into: TraceBuilder) -> None:
    """Read a call to a built-in, custom or MCP tool. One that the vendor runs holds its result."""
    given = {key: item[key] for key in ("input", "code", "queries") if item.get(key)}
    arguments = get_first(item, "arguments", "action", "operation") or given
    call = into.add_call(get_text(item, *_ID_KEYS), get_text(item, "name") or tool, arguments)
    if "call_id" not in item:
        result = get_first(item, "error", "output", "outputs", "results", "status")
        into.set_result(call, text_of(result), bool(item.get("error")) or result == "failed")
