"""What the adapters for vendors' protocols share."""

import base64
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import ClassVar, Protocol

from misstep.core.chat import Reply, Request, Said, ToolCall, Turn
from misstep.core.records import Attachment
from misstep.core.values import Json, JsonObject, decode, digest, encode, type_name
from misstep.core.world import ToolSpec
from misstep.models.endpoint import Endpoint

# The strictest of the vendors' rules, so that every model is offered the same names.
LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class ToolNames:
    """Maps tool names to distinct legal ones, and back."""

    def __init__(self, names: Sequence[str]) -> None:
        self._real = {name: name for name in names if LEGAL_NAME.fullmatch(name)}
        self._legal = dict(self._real)
        for name in names:
            self.legal(name)

    def legal(self, name: str) -> str:
        if name not in self._legal:
            legal = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
            legal = legal if re.match("[A-Za-z_]", legal) else f"_{legal}"
            if len(legal) > 64 or legal in self._real:
                legal = f"{legal[:55]}_{digest(name)[:8]}"
            self._legal[name], self._real[legal] = legal, name
        return self._legal[name]

    def real(self, name: str) -> str:
        return self._real.get(name, name)


class CallReader:
    """Turns the calls in one reply into `ToolCall`s, whatever shape the server gave them."""

    def __init__(self, names: ToolNames, turns: Sequence[Turn], max_tokens: int | None) -> None:
        self.names, self.max_tokens = names, max_tokens
        self._ids = {call.id for turn in turns if type(turn) is Reply for call in turn.calls}

    def hit_limit(self, said_so: bool, output_tokens: int) -> bool:
        return said_so or (self.max_tokens is not None and output_tokens >= self.max_tokens)

    def read(self, given_id: Json, name: Json, arguments: Json, *, cut: bool = False) -> ToolCall:
        """`cut` says that the reply ran into the token limit inside this call."""
        call_id, tool = self._unique(given_id), self.names.real(str(name or ""))
        raw = arguments if isinstance(arguments, str) else None
        try:
            args = arguments if raw is None else decode(raw) if raw.strip() else None
        except ValueError as error:
            if cut or "truncated" in str(error):
                return self.cut_off(call_id, tool, raw)
            return ToolCall(tool, {}, call_id, raw, "malformed", f"arguments: {error}")
        if args is None and cut:
            return self.cut_off(call_id, tool, raw)
        if args is not None and not isinstance(args, dict):
            problem = f"arguments must be a JSON object, not a JSON {type_name(args)}"
            return ToolCall(tool, {}, call_id, raw or encode(args).decode(), "malformed", problem)
        return ToolCall(tool, args or {}, call_id, raw)

    def cut_off(self, call_id: str, tool: str, raw: str | None) -> ToolCall:
        limit = f"the token limit of {self.max_tokens}" if self.max_tokens else "the token limit"
        problem = f"the arguments break off, as they do at {limit}; the call was not run"
        return ToolCall(tool, {}, call_id, raw, "cut_off", problem)

    def _unique(self, given: Json) -> str:
        call_id, number = given if isinstance(given, str) else "", len(self._ids)
        while not call_id or call_id in self._ids:
            call_id, number = f"call{number:05}", number + 1  # nine characters suit every vendor
        self._ids.add(call_id)
        return call_id


def arguments_text(call: ToolCall) -> str:
    """The arguments to send back. Malformed ones become `{}`, since servers choke on them."""
    return call.raw if call.raw and call.args else encode(call.args).decode()


def base64_of(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data).decode()


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{base64_of(attachment)}"


def given(**fields: Json) -> JsonObject:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def tokens(counts: JsonObject | None, name: str) -> int:
    """One count in a reply's usage. Servers leave out, or null, what they do not count."""
    return int(counts.get(name) or 0) if counts else 0


class Wire(Protocol):
    """One vendor's protocol."""

    default_url: ClassVar[str]
    url_env: ClassVar[str]
    key_envs: ClassVar[tuple[str, ...]]

    def path(self, model: str) -> str: ...

    def headers(self, key: str) -> dict[str, str]: ...

    def tool(self, spec: ToolSpec, name: str) -> JsonObject: ...

    def body(self, request: Request, tools: Json, names: ToolNames, to: Endpoint) -> JsonObject:
        """The request's JSON. `tools` is the list of this wire's tool entries, or None."""

    def reply(self, data: JsonObject, calls: CallReader) -> Reply:
        """Read a response. One of the wrong shape may raise any ordinary error; it is retried."""


def by_speaker(
    turns: Sequence[Turn], parts_of: Callable[[Turn], list[JsonObject]]
) -> list[tuple[bool, list[JsonObject]]]:
    """Turns as (is it the model's, its parts), with the user first and speakers alternating."""
    if not turns or isinstance(turns[0], Reply):
        turns = [Said("(The conversation begins.)"), *turns]
    spoken = [(isinstance(turn, Reply), parts) for turn in turns if (parts := parts_of(turn))]
    return [
        (is_model, [part for _, parts in group for part in parts])
        for is_model, group in groupby(spoken, key=lambda pair: pair[0])
    ]
