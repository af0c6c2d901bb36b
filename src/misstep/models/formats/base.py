"""The `WireFormat` protocol, and what the formats share in writing and reading messages."""

import base64
import json
import math
import mimetypes
import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import wraps
from itertools import groupby
from typing import Literal, NamedTuple, Protocol

from misstep.core.chat import (
    AssistantMessage,
    ChatMessage,
    FileLink,
    GenerateConfig,
    MessageFile,
    ModelRequest,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from misstep.core.records import Attachment, Usage
from misstep.core.values import Json, JsonObject, decode, encode, type_name
from misstep.core.world import ToolSpec
from misstep.models.portable_tools import PortableTools

MAX_REPORTED_USAGE = 10**9  # tokens or dollars, in one reply

UNREADABLE_CALL = "unreadable_call"  # stands for the tool's name where a broken call shows none

SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError)

SYSTEM_ROLES = ("system", "developer")

DONE = b"[DONE]"  # the data of a chat completion's last event

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,(.*)", re.DOTALL)

UsageReader = Callable[[JsonObject], Usage]

ReplyEnding = Literal[
    "finished",  # or cut off at the token limit
    "empty",  # a normal stop, with no text and no call
    "paused",  # to be carried on by another request
    "context_full",
    "aborted",  # the server gave up, or gave a reason that we do not know and nothing else
    "blocked",
]


class Untranslatable(Exception):
    """Part of an external agent's request has no equal in another format. The message names it."""


class RequestTarget(NamedTuple):
    """What a format needs to know, besides the request, to write it for one server."""

    model: str
    tools: PortableTools
    tool_entries: Json = None  # the tools as this format lists them
    stream: bool = False
    refused: frozenset[str] = frozenset()  # names from `models.errors.FALLBACKS`
    passed: JsonObject = {}  # an external agent's request, if it goes through whole


class ParsedReply(NamedTuple):
    """The reply in a response, and how it ended."""

    reply: AssistantMessage
    ending: ReplyEnding
    detail: str = ""  # what the server said of a block


class TranslatedRequest(NamedTuple):
    """An external agent's request in no vendor's terms, and the hints that were left out of it."""

    request: ModelRequest
    dropped: list[str]


class StreamReader(Protocol):
    """Joins the events of one streamed response.

    Example:
        for event in events:
            reader.add(event)
        response = reader.whole()
    """

    has_words: bool  # text or reasoning has come
    is_closing: bool  # a call has begun, or the reply has ended

    def add(self, event: JsonObject) -> None: ...

    def whole(self) -> JsonObject | None:
        """Return the response as it would have come unstreamed, or None if the stream broke off."""


class WireFormat(Protocol):
    """One vendor's wire format. Each vendor's module in this package implements it.

    The client writes requests and reads replies:

        body = wire.write_request(request, target)
        parsed = wire.read_reply(post(body), CallReader(request, body, target.tools))

    The proxy for external agents does the reverse, with `read_request` and `write_reply`. A
    `read_…` method may raise any of `SHAPE_ERRORS` on data of the wrong shape.
    """

    NAME: str
    ROUTE: re.Pattern[str]  # the end of a request's path; its group is a side operation
    LACKS: frozenset[str]  # what a request may ask for, and this format has no field for

    def path(self, model: str, stream: bool, operation: str = "") -> str:
        """Return the URL's path for a request, or for a side operation such as counting tokens."""

    def write_tool(self, spec: ToolSpec, strict: bool) -> JsonObject: ...

    def write_settings(self, options: GenerateConfig, target: RequestTarget) -> JsonObject:
        """Return the fields for the model and the run's settings. A null removes a field."""

    def write_request(self, request: ModelRequest, target: RequestTarget) -> JsonObject:
        """Return the request's body. May raise `Untranslatable`."""

    def stream_reader(self) -> StreamReader: ...

    def read_usage(self, response: JsonObject) -> Usage: ...

    def read_reply(self, response: JsonObject, calls: "CallReader") -> ParsedReply:
        """Read a whole response. `calls` turns its tool calls into `ToolCall`s."""

    def read_request(self, body: JsonObject) -> TranslatedRequest:
        """Translate an external agent's request. May raise `Untranslatable`."""

    def write_reply(self, reply: AssistantMessage, asked: JsonObject, model: str) -> JsonObject:
        """Return a reply as the response to the external agent's request, `asked`."""

    def write_stream(self, response: JsonObject) -> Iterable[bytes]:
        """Yield a whole response as server-sent events."""

    def write_error(self, status: int, message: str, context_full: bool) -> JsonObject: ...


# Writing a request


def arguments_for_model(call: ToolCall, tools: PortableTools) -> str:
    """Return a past call's arguments as text. Malformed ones become `{}`, for servers' sake."""
    if call.raw and call.args:
        return call.raw
    return encode(tools.legal_args(call.name, call.args)).decode()


def group_by_role(
    turns: Sequence[ChatMessage], write: Callable[[ChatMessage], list[JsonObject]]
) -> list[tuple[bool, list[JsonObject]]]:
    """Return messages as (is it the model's, its parts): the user's first, then alternating."""
    if not turns or isinstance(turns[0], AssistantMessage):
        turns = [UserMessage("(The conversation begins.)"), *turns]
    spoken = [
        (isinstance(turn, AssistantMessage), parts) for turn in turns if (parts := write(turn))
    ]
    return [
        (is_model, [part for _, parts in group for part in parts])
        for is_model, group in groupby(spoken, key=lambda pair: pair[0])
    ]


def parts_of(
    turn: UserMessage | ToolMessage, files_first: bool = False
) -> Sequence[str | MessageFile]:
    """Return a message's text and files, in their own order or else as a vendor advises."""
    if isinstance(turn, UserMessage) and turn.parts:
        return turn.parts
    return [*turn.attachments, turn.text] if files_first else [turn.text, *turn.attachments]


def is_image(file: MessageFile) -> bool:
    return file.media_type.startswith("image/")


def base64_of(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data).decode()


def file_url(file: MessageFile) -> str:
    """Return a link's URL, or an attachment as a data URL."""
    if isinstance(file, FileLink):
        return file.url
    return f"data:{file.media_type};base64,{base64_of(file)}"


def without_none(**fields: Json) -> JsonObject:
    """Return the keyword arguments that are not None, as a JSON object."""
    return {name: value for name, value in fields.items() if value is not None}


def merge_fields(fields: JsonObject, over: JsonObject) -> JsonObject:
    """Return `fields` with `over` laid on top: objects merge, and null removes a field."""
    result = dict(fields)
    for name, value in over.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merge_fields(result[name], value)
        else:
            result[name] = value
    return result


def with_effort(turns: Json, field: str, effort: str | None) -> Json:
    """Return the messages with this effort wherever one sets its own; None if none changes."""

    def changed(turn: Json) -> Json:
        own = turn.get(field) if isinstance(turn, dict) else None
        sets_effort = isinstance(own, dict) and own.get("effort")
        return merge_fields(turn, {field: {"effort": effort}}) if sets_effort else turn

    if not (effort and isinstance(turns, list)):
        return None
    return updated if (updated := list(map(changed, turns))) != turns else None


# Reading a reply


class CallReader:
    """Turns the calls in one reply into `ToolCall`s, whatever shape the server gave them."""

    def __init__(self, request: ModelRequest, sent: JsonObject, tools: PortableTools) -> None:
        self.sent, self.tools, self.max_tokens = sent, tools, request.options.max_tokens
        self._ids = request.proxied.call_ids if request.proxied else set()
        self._ids.update(
            [c.id for turn in request.turns if type(turn) is AssistantMessage for c in turn.calls]
        )

    def hit_limit(self, said_so: bool, output_tokens: int) -> bool:
        """Return whether the reply ran into the token limit, even if the server did not say so."""
        return said_so or (self.max_tokens is not None and output_tokens >= self.max_tokens)

    def read(self, given_id: Json, name: Json, arguments: Json, *, cut: bool = False) -> ToolCall:
        """Return one call. `cut` says that the reply ran into the token limit inside it."""
        call_id, tool = self._unique(given_id), self.tools.names.real(str(name or ""))
        raw = arguments if isinstance(arguments, str) else None
        try:
            args = arguments if raw is None else decode(raw) if raw.strip() else None
        except ValueError as error:
            if cut:
                return self.cut_off(call_id, tool, raw)
            return ToolCall(tool, {}, call_id, raw, "malformed", f"arguments: {error}")
        if args is None and cut:
            return self.cut_off(call_id, tool, raw)
        if args is not None and not isinstance(args, dict):
            problem = f"arguments must be a JSON object, not a JSON {type_name(args)}"
            return ToolCall(tool, {}, call_id, raw or encode(args).decode(), "malformed", problem)
        return ToolCall(tool, self.tools.real_args(tool, args or {}), call_id, raw)

    def cut_off(self, call_id: str, tool: str, raw: str | None) -> ToolCall:
        """Return a call whose arguments break off, and which must not be run."""
        limit = f"the token limit of {self.max_tokens}" if self.max_tokens else "the token limit"
        problem = f"the arguments break off, as they do at {limit}; the call was not run"
        return ToolCall(tool, {}, call_id, raw, "cut_off", problem)

    def unparsed(self, raw: str) -> ToolCall:
        """Return a call that the server could not parse, from whatever text it gives of it."""
        offered = {spec.name for spec in self.tools.specs}
        named = (word for word in re.findall(r"[\w-]+", raw) if word in offered)
        tool = self.tools.names.real(next(named, UNREADABLE_CALL))
        problem = "the call is malformed, and was not run"
        return ToolCall(tool, {}, self._unique(None), raw, "malformed", problem)

    def _unique(self, given: Json) -> str:
        call_id, number = given if isinstance(given, str) else "", len(self._ids)
        while not call_id or call_id in self._ids:
            call_id, number = f"call{number:05}", number + 1  # nine characters suit every vendor
        self._ids.add(call_id)
        return call_id


def ending_of(reply: AssistantMessage, stopped_normally: bool, has_content: bool) -> ReplyEnding:
    """Return the ending of a reply whose finish reason is not that of a block or a failure."""
    if reply.text.strip() or reply.calls or reply.truncated:
        return "finished"
    if not stopped_normally:
        return "aborted"
    return "finished" if has_content else "empty"


def decode_response(payload: str | bytes) -> Json:
    """Parse a response. NaN and infinity, which Python's servers write, are kept as text."""
    try:
        return decode(payload)
    except ValueError:
        try:
            lenient = json.loads(payload, parse_constant=str, parse_float=_finite_or_text)
            return decode(json.dumps(lenient))
        except RecursionError:
            raise ValueError("JSON is nested too deeply") from None


def _finite_or_text(number: str) -> float | str:
    return float(number) if math.isfinite(float(number)) else number


def is_valid_usage(value: Json) -> bool:
    """Return whether this is a number of tokens or dollars that one reply could have taken."""
    return type(value) in (int, float) and 0 <= value <= MAX_REPORTED_USAGE


def token_count(counts: JsonObject | None, name: str) -> int:
    """Return one count of a reply's usage: 0 if it is absent, and ValueError if it is nonsense."""
    value = counts.get(name) if counts else None
    if value is None:
        return 0
    if type(value) is int and 0 <= value <= MAX_REPORTED_USAGE:
        return value
    if not is_valid_usage(count := int(value) if isinstance(value, str) else value):
        raise ValueError(f"{name} is no count")
    return int(count)


def zero_if_invalid(read: UsageReader) -> UsageReader:
    """Make a usage reader return no usage if any count is impossible.

    The other counts alone would understate the reply.
    """

    @wraps(read)
    def read_usage(response: JsonObject) -> Usage:
        try:
            usage = read(response)
        except (ValueError, AttributeError):
            return Usage()
        return usage if usage.input_tokens or usage.output_tokens or usage.cost else Usage()

    return read_usage


# Serving an external agent


def dropped_hints(
    fields: JsonObject, carried: Collection[str], hints: Collection[str], within: str = ""
) -> list[str]:
    """Return the hints among these fields. Raises `Untranslatable` for an unknown field.

    A hint tunes cost, speed or sampling, and the agent cannot depend on it. A field that we do not
    know might be anything, so it is never taken for one.
    """
    others = [name for name, value in fields.items() if value and name not in carried]
    if unknown := [f"{within}{name}" for name in others if name not in hints]:
        raise Untranslatable(", ".join(unknown))
    return [f"{within}{name}" for name in others]


def read_content(
    content: Json, read_part: Callable[[JsonObject], str | MessageFile]
) -> UserMessage:
    """Read a message's content, which is text or a list of parts."""
    if not isinstance(content, list):
        return UserMessage(content or "")
    parts = [read_part(part) for part in content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    files = tuple(part for part in parts if not isinstance(part, str))
    return UserMessage(text, files, tuple(parts) if files else ())


def file_from_url(url: str, media_type: str, name: str = "") -> MessageFile:
    """Return the file in a data URL, or else a link. `media_type` serves if the URL shows none."""
    if inline := _DATA_URL.match(url):
        return inline_file(inline[1], inline[2], name)
    return FileLink(url, mimetypes.guess_type(url.partition("?")[0])[0] or media_type)


def inline_file(media_type: str, data: str, name: str = "") -> Attachment:
    """Return the file that this base64 text holds."""
    name = name or f"file{mimetypes.guess_extension(media_type) or ''}"
    return Attachment(name, media_type, base64.urlsafe_b64decode(data + "=="))


def read_past_call(call_id: str, name: str, arguments: str | None) -> ToolCall:
    """Return a call from a request's history. Malformed arguments become `{}`."""
    try:
        args = decode(arguments or "{}")
    except ValueError:
        args = {}
    return ToolCall(name, args if isinstance(args, dict) else {}, call_id)


def tool_message(call_id: str, content: UserMessage, failed: bool = False) -> ToolMessage:
    """Return a tool's result that knows its call by id alone. The proxy fills in the call."""
    return ToolMessage(ToolCall("", {}, call_id), content.text, failed, content.attachments)


def tool_spec(name: str, description: str | None, schema: JsonObject | None) -> ToolSpec:
    """Return a tool from a request, in which its description and schema are optional."""
    return ToolSpec(name, description or "", schema or {"type": "object"})


def stop_sequences(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return a request's stop sequences, which may be one text or a list."""
    return tuple(filter(None, [stop] if isinstance(stop, str) else stop or ()))


def arguments_for_agent(call: ToolCall) -> str:
    """Return a call's arguments as text. Malformed ones stay so, for the agent to cope with."""
    return (call.raw or "{") if call.refusal else encode(call.args).decode()


def new_id(prefix: str) -> str:
    """Return a random id for a response or one of its items."""
    return f"{prefix}{secrets.token_hex(12)}"


# Server-sent events


class ServerEvent(NamedTuple):
    """One server-sent event."""

    raw: bytes  # all its lines, so that it can be passed on
    data: bytes  # empty for a comment


class EventParser:
    """Splits a stream into events, wherever its chunks happen to end."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []  # of the line in progress
        self._lines: list[bytes] = []  # of the event in progress

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        """Take the next chunk, and yield the events that it completes."""
        *ends, rest = chunk.split(b"\n")
        if ends:
            ends[0], self._partial = b"".join([*self._partial, ends[0]]), []
        for end in ends:
            if line := end.removesuffix(b"\r"):
                self._lines.append(line)
            elif self._lines:
                lines, self._lines = self._lines, []
                data = [line[5:].strip() for line in lines if line.startswith(b"data:")]
                yield ServerEvent(b"\n".join(lines) + b"\n\n", b"\n".join(data))
        self._partial.append(rest)


def write_event(data: JsonObject) -> bytes:
    """Return a JSON object as an event, named after its `type` if it has one."""
    name = f"event: {data['type']}\n" if "type" in data else ""
    return name.encode() + b"data: " + encode(data) + b"\n\n"
