"""An episode's private addresses, and the document that tells an outside agent about them."""

import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from misstep.agents.outside.bodies import read_json, refusal
from misstep.agents.outside.endpoint import Endpoint, TextTool
from misstep.agents.outside.loopback import Loopback
from misstep.agents.outside.proxy import ModelProxy
from misstep.agents.outside.visit import Over, Visit
from misstep.core.chat import Models
from misstep.core.records import Message
from misstep.core.values import JsonObject
from misstep.models.formats.base import base64_of

PROTOCOL = 1


class _Said(msgspec.Struct):
    text: str


class Hosted(NamedTuple):
    visit: Visit
    url: str
    episode: str

    def briefing(self) -> JsonObject:
        """What the agent may know now. `prompt` is the user's latest message."""
        stage = self.visit.stage
        said = [event for event in stage.events if isinstance(event, Message) and not event.aside]
        asked = [message for message in said if message.actor == "user"]
        return {
            "protocol": PROTOCOL,
            "episode": self.episode,
            "instructions": stage.instructions,
            "prompt": asked[-1].text if asked else "",
            "messages": [_message(message) for message in said],
            "mcp_url": f"{self.url}/mcp",
            "say_url": f"{self.url}/say",
            "model": stage.settings.model,
            "model_url": f"{self.url}/v1",
        }


def _message(message: Message) -> JsonObject:
    role = "user" if message.actor == "user" else "assistant"
    files = [
        {"name": file.name, "media_type": file.media_type, "data": base64_of(file)}
        for file in message.attachments
    ]
    return {"role": role, "content": message.text, **({"attachments": files} if files else {})}


@asynccontextmanager
async def hosted(
    visit: Visit, models: Models, loopback: Loopback, extras: list[TextTool]
) -> AsyncIterator[Hosted]:
    async with AsyncExitStack() as stack:
        mcp = await stack.enter_async_context(Endpoint(visit, extras).over_http())
        say = Route("/say", partial(_say, visit), methods=["POST"])
        url = stack.enter_context(loopback.hosting([mcp, say, *ModelProxy(visit, models).routes]))
        stack.push_async_callback(visit.close)
        yield Hosted(visit, url, secrets.token_hex(8))


async def _say(visit: Visit, request: Request) -> JSONResponse:
    try:
        text = msgspec.convert(await read_json(request), _Said).text
    except ValueError as error:
        return refusal(f'send a JSON object such as {{"text": "Which order?"}}: {error}')
    try:
        return JSONResponse({"reply": await visit.act(lambda: visit.seat.say(text))})
    except Over:
        return JSONResponse({"reply": None})
