"""What a wire format is, and what the formats share."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, Protocol

from misstep.core.chat import File, Link, Options, Reply, Request, Said, ToolCall, ToolReply, Turn
from misstep.core.records import Attachment, Usage
from misstep.core.values import Json, JsonObject, decode, encode, type_name
from misstep.core.world import ToolSpec
from misstep.models.portable_tools import PortableTools

Ending = Literal[
    "finished",  # or cut off at the token limit
    "empty",  # a normal stop, with no text and no call
    "paused",  # to be carried on by another request
    "context_full",
    "aborted",  # the server gave up, or gave a reason that we do not know and nothing else
    "blocked",
]

UNREADABLE_CALL = "unreadable_call"  # stands for the tool's name where a broken call shows none


class Untranslatable(Exception):
    """Part of an outside agent's request has no equal in another format. The message names it."""


class Target(NamedTuple):
    """Where a request is going, and how that server must be addressed."""

    model: str
    tools: PortableTools
    tool_entries: Json = None  # the tools as this format lists them
    stream: bool = False
    refused: frozenset[str] = frozenset()  # names from `models.fallbacks`
    passed: JsonObject = {}  # an outside agent's request, if it goes through whole


class Received(NamedTuple):
    """A response, once read."""

    reply: Reply
    ending: Ending
    detail: str = ""  # what the server said of a block


class Translation(NamedTuple):
    """An outside agent's request in no vendor's terms, and the hints that were left out of it."""

    request: Request
    dropped: list[str]


class StreamReader(Protocol):
    """Joins the events of one streamed response."""

    has_words: bool  # text or reasoning has come
    is_closing: bool  # a call has begun, or the reply has ended

    def add(self, event: JsonObject) -> None: ...

    def whole(self) -> JsonObject | None:
        """The response as it would have come unstreamed; None if the stream broke off."""


class WireFormat(Protocol):
    """One vendor's format. Each module of this package is one.

    The client sends `write_request(…)` and gets a `Reply` from `read_reply(…)`. The proxy stands
    on the other side: it calls `read_request(…)`, and answers with `write_reply(…)`. A reader may
    raise any of `UNREADABLE` on data of the wrong shape.
    """

    NAME: str
    ROUTE: re.Pattern[str]  # the end of a request's path; its group is a side operation
    LACKS: frozenset[str]  # what a request may ask for, and this format has no field for

    def path(self, model: str, stream: bool, operation: str = "") -> str: ...

    def write_tool(self, spec: ToolSpec, strict: bool) -> JsonObject: ...

    def write_settings(self, options: Options, target: Target) -> JsonObject:
        """The fields for the model and the run's settings. A null removes a rival field."""

    def write_request(self, request: Request, target: Target) -> JsonObject: ...

    def stream_reader(self) -> StreamReader: ...

    def read_usage(self, response: JsonObject) -> Usage: ...

    def read_reply(self, response: JsonObject, calls: "CallReader") -> Received: ...

    def read_request(self, body: JsonObject) -> Translation:
        """May raise `Untranslatable`."""

    def write_reply(self, reply: Reply, asked: JsonObject, model: str) -> JsonObject: ...

    def write_stream(self, response: JsonObject) -> Iterable[bytes]:
        """A whole response, as server-sent events."""

    def write_error(self, status: int, message: str, context_full: bool) -> JsonObject: ...


UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)


class CallReader:
    """Turns the calls in one reply into `ToolCall`s, whatever shape the server gave them."""

    def __init__(self, request: Request, sent: JsonObject, tools: PortableTools) -> None:
        self.sent, self.tools, self.max_tokens = sent, tools, request.options.max_tokens
        self._ids = request.proxied.call_ids if request.proxied else set()
        self._ids.update(c.id for turn in request.turns if type(turn) is Reply for c in turn.calls)

    def hit_limit(self, said_so: bool, output_tokens: int) -> bool:
        return said_so or (self.max_tokens is not None and output_tokens >= self.max_tokens)

    def read(self, given_id: Json, name: Json, arguments: Json, *, cut: bool = False) -> ToolCall:
        """`cut` says that the reply ran into the token limit inside this call."""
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
        limit = f"the token limit of {self.max_tokens}" if self.max_tokens else "the token limit"
        problem = f"the arguments break off, as they do at {limit}; the call was not run"
        return ToolCall(tool, {}, call_id, raw, "cut_off", problem)

    def unparsed(self, raw: str) -> ToolCall:
        """A call that the server itself could not read, from whatever text it gives of it."""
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


def ending_of(reply: Reply, stopped_normally: bool, has_content: bool) -> Ending:
    """The ending of a reply whose finish reason is not that of a block or a failure."""
    if reply.text.strip() or reply.calls or reply.truncated:
        return "finished"
    if not stopped_normally:
        return "aborted"
    return "finished" if has_content else "empty"


def arguments_for_model(call: ToolCall, tools: PortableTools) -> str:
    """A call's arguments as history. Malformed ones become `{}`, since servers choke on them."""
    if call.raw and call.args:
        return call.raw
    return encode(tools.legal_args(call.name, call.args)).decode()


def by_speaker(
    turns: Sequence[Turn], write: Callable[[Turn], list[JsonObject]]
) -> list[tuple[bool, list[JsonObject]]]:
    """Turns as (is it the model's, its parts), with the user first and speakers alternating."""
    if not turns or isinstance(turns[0], Reply):
        turns = [Said("(The conversation begins.)"), *turns]
    spoken = [(isinstance(turn, Reply), parts) for turn in turns if (parts := write(turn))]
    return [
        (is_model, [part for _, parts in group for part in parts])
        for is_model, group in groupby(spoken, key=lambda pair: pair[0])
    ]


def parts_of(turn: Said | ToolReply, files_first: bool = False) -> Sequence[str | File]:
    """A turn's text and files in their own order, or else in the one that a vendor advises."""
    if isinstance(turn, Said) and turn.parts:
        return turn.parts
    return [*turn.attachments, turn.text] if files_first else [turn.text, *turn.attachments]


def is_image(file: File) -> bool:
    return file.media_type.startswith("image/")


def base64_of(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data).decode()


def url_of(file: File) -> str:
    if isinstance(file, Link):
        return file.url
    return f"data:{file.media_type};base64,{base64_of(file)}"


def given(**fields: Json) -> JsonObject:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def merged(fields: JsonObject, over: JsonObject) -> JsonObject:
    """One object's fields over another's: objects merge, and null removes a field."""
    result = dict(fields)
    for name, value in over.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = merged(result[name], value)
        else:
            result[name] = value
    return result


def with_effort(turns: Json, field: str, effort: str | None) -> Json:
    """The turns, with this effort wherever one sets its own in `field`; None if none changes."""

    def changed(turn: Json) -> Json:
        own = turn.get(field) if isinstance(turn, dict) else None
        sets_effort = isinstance(own, dict) and own.get("effort")
        return merged(turn, {field: {"effort": effort}}) if sets_effort else turn

    if not (effort and isinstance(turns, list)):
        return None
    return updated if (updated := list(map(changed, turns))) != turns else None
