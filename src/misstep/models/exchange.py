"""One request to a model's server: each try at it, and what the response means."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace
from yarl import URL

from misstep.core.chat import Blocked, Proxied, Reply, Request, ToolReply
from misstep.core.errors import ContextFull, Refused, Rejection
from misstep.core.reasoning import InlineReasoning
from misstep.core.records import Usage
from misstep.core.values import JsonObject, encode
from misstep.models.endpoint import Endpoint
from misstep.models.failures import ErrorResponse, Transient, failure, read_error, unparsed_call
from misstep.models.formats.base import UNREADABLE, CallReader, Received, WireFormat
from misstep.models.formats.usage import decode_response
from misstep.models.portable_tools import PortableTools
from misstep.models.sse import DONE, Event, EventParser
from misstep.models.transport import Answer, Transport, masked

BYTES_A_TOKEN = 4

_UNSUPPORTED = re.compile("not support|unsupported|missing data required", re.IGNORECASE)


class Outgoing(NamedTuple):
    """One try at a request, as it is posted."""

    url: URL
    body: bytes
    headers: dict[str, str]
    secrets: tuple[str, ...] = ()  # those of this try alone, such as a signature


class Service(NamedTuple):
    """A server, and how to address it."""

    wire: WireFormat
    base_url: str
    url: Callable[[bool, str], URL]  # given whether to stream, and a side operation if any
    headers: Mapping[str, str]
    usual_headers: Mapping[str, str] = {}  # an outside agent's own replace these
    secrets: tuple[str, ...] = ()
    refused: frozenset[str] = frozenset()  # the fallbacks that it is known to need
    adapt: Callable[[Outgoing, "Prepared"], Awaitable[Outgoing]] | None = None  # before each try
    parser: type[EventParser] = EventParser


class Prepared(NamedTuple):
    """A request, ready to send."""

    request: Request  # with the run's settings, and without the parts in `left_out`
    fields: JsonObject
    tools: PortableTools
    stream: bool
    passed_through: Proxied | None = None
    left_out: tuple[str, ...] = ()


class Rejected(Exception):
    """The server refused the request as it stands. `meaning` is raised if no fallback fits."""

    def __init__(self, response: ErrorResponse, meaning: Exception) -> None:
        self.response, self.meaning = response, meaning


class _Stream:
    """One streamed response, which an outside agent may be reading as it arrives.

    The agent gets nothing before the first words, so that a failed start can be tried again. It
    gets nothing from the first call on until the reply is recorded, so that it cannot run a call
    that the vendor goes on to block.
    """

    def __init__(self, wire: WireFormat, own: Proxied | None) -> None:
        self.reader, self._own = wire.stream_reader(), own
        self.events: list[bytes] = []  # those that the agent is to get
        self.forwarded = self.count = 0
        self.is_garbled = False

    def add(self, event: Event) -> None:
        self.count += 1
        data: JsonObject = {}
        try:
            if event.data:
                self.reader.add(
                    data := {"done": True} if event.data == DONE else decode_response(event.data)
                )
        except UNREADABLE:
            self.is_garbled = True
        if not (self._own and self._own.forward) or self.is_garbled:
            return
        # Usage was asked for on our account, and a client that did not ask may trip over it.
        asked = (self._own.body.get("stream_options") or {}).get("include_usage")
        if asked or not (data.get("choices") == [] and data.get("usage")):
            self.events.append(event.raw)
        if self.reader.has_words and not self.reader.is_closing:
            self._own.forward(b"".join(self.events[self.forwarded :]))
            self.forwarded = len(self.events)


class Exchange:
    def __init__(
        self,
        service: Service,
        endpoint: Endpoint,
        transport: Transport,
        inline_reasoning: InlineReasoning,
        prepared: Prepared,
    ) -> None:
        self.service, self.endpoint, self.transport = service, endpoint, transport
        self.prepared, self.request, self.own = prepared, prepared.request, prepared.passed_through
        self.inline_reasoning = inline_reasoning
        self.body = encode(prepared.fields)

    async def attempt(self) -> Reply:
        """Send the request once. Raises `Transient` if it is worth sending again."""
        if self.request.meter:
            self.request.meter.check()
        stream = _Stream(self.service.wire, self.own) if self.prepared.stream else None
        try:
            answer = await self._send(stream)
            reply = self._read(answer, stream)
        except Transient as error:
            if error.abandoned and self.request.meter:
                written = stream.count if stream else 0
                self.request.meter.reserve(Usage(len(self.body) // BYTES_A_TOKEN, written))
            if stream and stream.forwarded:
                raise Refused(error) from None  # only the agent can try again now
            raise
        reply.usage = replace(reply.usage, seconds=round(answer.seconds, 4))
        reply.streamed = answer.streamed
        if stream and self.own and (reply.whole or stream.forwarded):
            reply.stream = b"".join(stream.events)
        return reply

    async def _send(self, stream: _Stream | None) -> Answer:
        service, own = self.service, self.own
        url = service.url(self.prepared.stream, own.operation if own else "")
        headers = {"content-type": "application/json", **service.usual_headers, **service.headers}
        if own:
            url = url.update_query(own.query)
            for name, value in own.headers.items():
                ours = service.headers.get(name)
                headers[name] = f"{value},{ours}" if ours and "beta" in name else ours or value
        body, on_event = self.body, stream.add if stream else None
        if service.adapt:
            outgoing = Outgoing(url, body, headers)
            url, body, headers, secrets = await service.adapt(outgoing, self.prepared)
            self.service = service._replace(secrets=(*service.secrets, *secrets))
        return await self.transport.post(url, body, headers, on_event, service.parser)

    def _read(self, answer: Answer, stream: _Stream | None) -> Reply:
        calls = CallReader(self.request, self.prepared.fields, self.prepared.tools)
        payload = answer.payload
        try:
            response = self._response_in(answer, stream) if answer.status == 200 else None
            if response and response.get("error"):
                payload = encode({"error": response["error"]})
                self._charge(self.service.wire.read_usage(response))
            elif response and self.own and self.own.operation:
                usage = self.service.wire.read_usage(response)
                return Reply(usage=usage if usage.input_tokens else Usage(cost=0.0), whole=response)
            elif response:
                reply = self._accept(self.service.wire.read_reply(response, calls))
                reply.whole = response if self.own else None
                return reply
        except UNREADABLE:
            pass
        error = read_error(answer.status, masked(payload, self.service.secrets), answer.headers)
        if (raw := unparsed_call(error)) is not None:
            if self.request.meter:
                self.request.meter.reserve(Usage(len(self.body) // BYTES_A_TOKEN))
            reason = str(error.fields.get("code") or "unparsed_call")
            return Reply(calls=(calls.unparsed(raw),), usage=Usage(cost=0.0), finish_reason=reason)
        raise self._failure(error, bool(stream and stream.forwarded))

    def _response_in(self, answer: Answer, stream: _Stream | None) -> JsonObject | None:
        if not (stream and answer.streamed):
            response = decode_response(answer.payload)
            if not (stream and isinstance(response, list)):
                return response if isinstance(response, dict) else None
            for chunk in response:  # Gemini's other way to stream
                stream.reader.add(chunk)
        if stream.is_garbled or not (whole := stream.reader.whole()):
            raise Transient(f"the reply of {self.endpoint.label} broke off", abandoned=True)
        return whole

    def _failure(self, error: ErrorResponse, was_forwarded: bool) -> Exception:
        meaning = failure(error, self.request, self.endpoint)
        if self.own and self.own.operation and error.status in (404, 405):
            return Refused(f"{self.endpoint.label} lacks {self.own.operation}", error[:2])
        if isinstance(meaning, Rejection) and not self.own:
            meaning.response = None  # an agent that speaks another format could not read it
        # llama.cpp and Ollama answer 500 to an image that the model cannot take.
        is_refusal = error.status in (400, 404, 422) or (
            error.status == 500 and _UNSUPPORTED.search(error.message)
        )
        if is_refusal and not was_forwarded and not isinstance(meaning, Blocked):
            return Rejected(error, Refused(meaning) if isinstance(meaning, Transient) else meaning)
        return meaning

    def _accept(self, received: Received) -> Reply:
        """The reply, if it is the model's own. Otherwise it is charged for, and this raises."""
        reply, ending, detail = received
        self.inline_reasoning.separate(reply)
        if ending in ("finished", "empty") and not (reply.text.strip() or reply.calls):
            ending = "finished" if self._is_silence(received) else "aborted"
        if ending == "finished" or (self.own and ending in ("paused", "context_full")):
            return reply
        reply.usage = self._charge(reply.usage)
        label, reason = self.endpoint.label, reply.finish_reason or "no reason given"
        why = masked(f"{reason}: {detail}".encode(), self.service.secrets) if detail else reason
        if ending == "context_full":
            raise ContextFull(f"the reply of {label} ran out of context")
        if ending != "blocked":
            raise Transient(f"{label} ended its turn without a whole reply ({why})")
        unrun = ", ".join(call.name for call in reply.calls)
        unrun = unrun and f"; its call to {unrun} was not run"
        raise Blocked(f"the vendor blocked the reply of {label} ({why}){unrun}", reply)

    def _is_silence(self, received: Received) -> bool:
        """Whether a reply with no words is the model's choice, and not the server's fault.

        The model must have generated something. Then an empty text is its own, and so is nothing at
        all after a tool's result, which is how Claude says that it has finished.
        """
        reply, turns = received.reply, self.request.turns
        follows_result = bool(turns) and isinstance(turns[-1], ToolReply)
        is_own = received.ending == "finished" or follows_result
        return reply.truncated or (is_own and reply.usage.output_tokens > 0)

    def _charge(self, usage: Usage) -> Usage:
        return self.request.meter.charge(usage) if self.request.meter else usage
