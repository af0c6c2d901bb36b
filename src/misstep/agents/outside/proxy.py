"""The model proxy: an outside agent's requests, sent on to `--model` and put on the record."""

from functools import partial

from msgspec.structs import replace
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from misstep.agents.outside.bodies import read_json, refusal
from misstep.agents.outside.dialects import chat, messages, responses
from misstep.agents.outside.dialects.common import Dialect
from misstep.agents.outside.visit import Over, Visit
from misstep.core.chat import Reply, Request, ToolCall, ToolReply, Turn, Verbatim
from misstep.core.values import JsonObject, encode

_DIALECTS: dict[str, Dialect] = {
    "/v1/chat/completions": chat.DIALECT,
    "/v1/responses": responses.DIALECT,
    "/v1/messages": messages.DIALECT,
}
_STREAMING = ("stream", "stream_options")


class ModelProxy:
    """A request in the model's own protocol goes through whole. Any other is translated."""

    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self._replies: dict[tuple[str, ...], Reply] = {}  # by the ids of their calls
        self.routes = [
            *(Route(p, partial(self._answer, d), methods=["POST"]) for p, d in _DIALECTS.items()),
            Route("/v1/models", self._models),
            Route("/v1/{other:path}", self._other, methods=["GET", "POST"]),
        ]

    async def _answer(self, dialect: Dialect, http: HttpRequest) -> Response:
        try:
            body = await read_json(http)
            request = self._request(dialect, body)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return refusal(f"cannot read this request ({type(error).__name__}: {error})")
        try:
            reply = await self.visit.act(lambda: self.visit.seat.think(request))
        except Over as over:
            return refusal(str(over))
        if reply.calls:
            self._replies[_call_ids(reply)] = reply
        whole = reply.whole or dialect.write(reply, self.visit.stage.settings.model)
        if not body.get("stream"):
            return Response(encode(whole), media_type="application/json")
        return Response(b"".join(dialect.stream(whole)), media_type="text/event-stream")

    def _request(self, dialect: Dialect, body: JsonObject) -> Request:
        asked = dialect.read(body)
        verbatim = Verbatim(dialect.path, {k: v for k, v in body.items() if k not in _STREAMING})
        sample = self.visit.stage.sample
        return replace(asked, turns=self._restored(asked), sample=sample, verbatim=verbatim)

    def _restored(self, request: Request) -> list[Turn]:
        """The turns, with what translation lost: the model's signatures, and results' calls."""
        turns: list[Turn] = []
        calls: dict[str, ToolCall] = {}
        for turn in request.turns:
            if isinstance(turn, Reply) and turn.calls:
                turn = self._replies.get(_call_ids(turn), turn)
                calls |= {call.id: call for call in turn.calls}
            elif isinstance(turn, ToolReply):
                turn = replace(turn, call=calls.get(turn.call.id, turn.call))
            turns.append(turn)
        return turns

    async def _models(self, _http: HttpRequest) -> Response:
        name = self.visit.stage.settings.model
        model = {"id": name, "object": "model", "created": 0, "owned_by": "misstep"}
        return JSONResponse({"object": "list", "data": [model]})

    async def _other(self, _http: HttpRequest) -> Response:
        return refusal(f"the model proxy serves only POST {', '.join(_DIALECTS)}", 404)


def _call_ids(reply: Reply) -> tuple[str, ...]:
    return tuple(call.id for call in reply.calls)
