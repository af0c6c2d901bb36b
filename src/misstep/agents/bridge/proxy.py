"""The model proxy: an external agent's requests, sent on to `--model` and recorded."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace
from starlette.requests import ClientDisconnect, Request
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from misstep.agents.bridge.connection import MAX_REQUEST_BYTES, BridgeConnection, ConnectionClosed
from misstep.core.chat import (
    AssistantMessage,
    ChatMessage,
    ModelRequest,
    Models,
    ProxiedRequest,
    ToolCall,
    ToolMessage,
)
from misstep.core.errors import ContextFull, EpisodeError, RequestRefused, ServerRejection
from misstep.core.values import Json, JsonObject, decode, digest, encode
from misstep.models.formats import anthropic, gemini, openai_chat, openai_responses
from misstep.models.formats.base import (
    SHAPE_ERRORS,
    TranslatedRequest,
    Untranslatable,
    WireFormat,
    write_event,
)

FORMATS: tuple[WireFormat, ...] = (openai_chat, openai_responses, anthropic, gemini)

# Headers that choose an API's version or features. Credentials are never among them.
_PASSED_HEADERS = re.compile("anthropic-(beta|version)$|openai-beta$|x-openai-|x-codex-")
_API_PATH = re.compile("(/upload)?/v1")
_MODELS_PATH = re.compile("/models(/.+)?$")


class _IncomingRequest(NamedTuple):
    """An agent's request, and how it wants the answer."""

    wire: WireFormat
    body: JsonObject
    operation: str
    stream: bool
    in_a_list: bool  # Gemini's stream as one JSON array


class ModelProxy:
    """Serves the vendors' APIs to one episode's agent, and answers from `--model`.

    A request in the model's own format goes through whole. Any other is translated.
    """

    def __init__(self, connection: BridgeConnection, models: Models) -> None:
        self.connection, self.models = connection, models
        self._replies: dict[str, AssistantMessage] = {}  # by their calls
        self._call_ids: set[str] = set()
        self.routes = [Route("/{path:path}", self._handle, methods=["GET", "POST", "DELETE"])]

    async def _handle(self, http: HttpRequest) -> Response:
        """Route a request by the end of its path, since clients differ on adding `/v1`."""
        path = "/" + http.path_params["path"]
        if http.method == "GET" and (listing := _MODELS_PATH.search(path)):
            return self._list_models(one=bool(listing[1]))
        for wire in FORMATS:
            if http.method == "POST" and (route := wire.ROUTE.search(path)):
                return await self._serve(wire, route[1] or "", path, http)
        problem = f"the model proxy does not serve {http.method} {path}"
        if not _API_PATH.match(path):
            return bad_request(problem, 404)
        if http.method == "POST":  # unlike a look at what the server has, this is lost work
            await self._abort(problem)
        return self._refuse(problem, 404)

    async def _serve(
        self, wire: WireFormat, operation: str, path: str, http: HttpRequest
    ) -> Response:
        try:
            if not isinstance(body := await read_json_body(http), dict):
                raise ValueError("it is not a JSON object")
        except ValueError as error:
            return self._refuse(f"the model proxy cannot read a request: {error}", 400)
        chunked = path.endswith(":streamGenerateContent")
        stream = bool(body.get("stream")) or (chunked and http.query_params.get("alt") == "sse")
        incoming = _IncomingRequest(wire, body, operation, stream, chunked and not stream)
        events: asyncio.Queue[bytes | None] = asyncio.Queue()
        request = self._request(incoming, http, events.put_nowait if stream else None)
        outcome = asyncio.create_task(self._generate(request))
        outcome.add_done_callback(lambda _: events.put_nowait(None))
        if (first := await events.get()) is None:
            return self._respond(incoming, outcome.result())
        return StreamingResponse(
            _stream_events(wire, first, events, outcome), media_type="text/event-stream"
        )

    def _request(
        self, incoming: _IncomingRequest, http: HttpRequest, forward: Callable[[bytes], None] | None
    ) -> ModelRequest:
        """Return the request for the model. An untranslatable one may still go through whole."""
        request, dropped = TranslatedRequest(ModelRequest("", ()), [])
        untranslatable = incoming.operation.strip("/:")
        try:
            if not incoming.operation:
                request, dropped = incoming.wire.read_request(self._without_removed(incoming.body))
        except Untranslatable as part:
            untranslatable = str(part)
        except SHAPE_ERRORS as error:
            untranslatable = f"a part that it cannot read ({type(error).__name__}: {error})"
        proxied = ProxiedRequest(
            format=incoming.wire.NAME,
            body=incoming.body,
            operation=incoming.operation,
            headers={
                name: value for name, value in http.headers.items() if _PASSED_HEADERS.match(name)
            },
            query={name: value for name, value in http.query_params.items() if name == "beta"},
            forward=forward,
            call_ids=self._call_ids,
            dropped=tuple(dropped),
            untranslatable=untranslatable,
        )
        sample = self.connection.handle.sample
        return replace(
            request, turns=self._restored_messages(request), sample=sample, proxied=proxied
        )

    def _without_removed(self, body: JsonObject) -> JsonObject:
        """Return the body without the fields that a null in `--extra` removes."""
        extra = decode(self.connection.handle.settings.extra or "{}")
        return {name: value for name, value in body.items() if extra.get(name, True) is not None}

    def _restored_messages(self, request: ModelRequest) -> list[ChatMessage]:
        """Return the messages with what translation lost: signatures, and each result's call."""
        turns: list[ChatMessage] = []
        calls: dict[str, ToolCall] = {}
        for turn in request.turns:
            if isinstance(turn, AssistantMessage) and turn.calls:
                turn = self._replies.get(_calls_digest(turn), turn)
                calls |= {call.id: call for call in turn.calls}
            elif isinstance(turn, ToolMessage):
                turn = replace(turn, call=calls.get(turn.call.id, turn.call))
            turns.append(turn)
        return turns

    async def _generate(
        self, request: ModelRequest
    ) -> AssistantMessage | ServerRejection | ConnectionClosed:
        async def ask() -> AssistantMessage | ServerRejection:
            try:
                if request.proxied and request.proxied.operation:
                    return await self._send_side_request(request)
                return await self.connection.counter.generate(request)
            except ServerRejection as rejection:  # it is the agent's to handle, as it would be live
                return rejection

        try:
            outcome = await self.connection.act(ask)
        except ConnectionClosed as over:
            return over
        if isinstance(outcome, AssistantMessage) and outcome.calls:
            self._replies[_calls_digest(outcome)] = outcome
        return outcome

    async def _send_side_request(self, request: ModelRequest) -> AssistantMessage:
        """Send a request that takes no turn and that agents can do without, like a token count."""
        try:
            return await (await self.models.get("agent")).complete(request)
        except (EpisodeError, ContextFull) as error:
            refused = error if isinstance(error, ServerRejection) else RequestRefused(error)
            self.connection.handle.note_refusal(refused)
            raise refused from None

    def _respond(
        self,
        incoming: _IncomingRequest,
        outcome: AssistantMessage | ServerRejection | ConnectionClosed,
    ) -> Response:
        if not isinstance(outcome, AssistantMessage):
            return _error_reply(incoming.wire, outcome)
        if outcome.stream:
            return Response(outcome.stream, media_type="text/event-stream")
        model = self.connection.handle.settings.model
        whole = outcome.whole or incoming.wire.write_reply(outcome, incoming.body, model)
        if incoming.stream:
            events = b"".join(incoming.wire.write_stream(whole))
            return Response(events, media_type="text/event-stream")
        return Response(
            encode([whole] if incoming.in_a_list else whole), media_type="application/json"
        )

    async def _abort(self, problem: str) -> None:
        async def abort() -> None:
            self.connection.handle.abort(EpisodeError(problem))

        with suppress(ConnectionClosed):
            await self.connection.act(abort)

    def _refuse(self, problem: str, status: int) -> Response:
        self.connection.handle.note_refusal(RequestRefused(problem))
        return bad_request(problem, status)

    def _list_models(self, one: bool) -> Response:
        name = self.connection.handle.settings.model
        model = {"id": name, "object": "model", "created": 0, "owned_by": "misstep"}
        return JSONResponse(model if one else {"object": "list", "data": [model]})


async def _stream_events(
    wire: WireFormat,
    first: bytes,
    events: "asyncio.Queue[bytes | None]",
    outcome: "asyncio.Task[AssistantMessage | ServerRejection | ConnectionClosed]",
) -> AsyncIterator[bytes]:
    """Yield the events that the model forwards, and then those that it held back."""
    yield first
    sent = len(first)
    while (chunk := await events.get()) is not None:
        yield chunk
        sent += len(chunk)
    result = outcome.result()
    if isinstance(result, AssistantMessage):
        yield result.stream[sent:]
    else:
        is_full = isinstance(result, ContextFull)
        status = 400 if is_full or isinstance(result, ConnectionClosed) else 500
        yield write_event(wire.write_error(status, str(result), is_full))


def _error_reply(wire: WireFormat, error: ServerRejection | ConnectionClosed) -> Response:
    """Return the vendor's own refusal, or ours in its form. No client retries either."""
    if isinstance(error, ServerRejection) and error.response:
        status, text = error.response
        return Response(text, status, media_type="application/json")
    return JSONResponse(wire.write_error(400, str(error), isinstance(error, ContextFull)), 400)


def _calls_digest(reply: AssistantMessage) -> str:
    return digest([(call.id, call.name, call.args) for call in reply.calls])


async def read_json_body(request: Request) -> Json:
    """Return a request's JSON body. Raises `ValueError`, with a message for the agent."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            if len(body) <= MAX_REQUEST_BYTES:  # the rest is dropped; a sender reads only when done
                body += chunk
    except ClientDisconnect:
        raise ValueError("it breaks off") from None
    if len(body) > MAX_REQUEST_BYTES:
        raise ValueError(f"it is over the limit of {MAX_REQUEST_BYTES // 2**20} MB")
    return decode(bytes(body))


def bad_request(message: str, status: int = 400) -> JSONResponse:
    """Return an error response that the vendors' SDKs show, and do not retry."""
    error = {"type": "invalid_request_error", "message": f"Misstep: {message}"}
    return JSONResponse({"type": "error", "error": error}, status)
