"""`--agent http:URL`: a running service, which gets one request for each of the user's turns."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from misstep.agents.base import Agent, EpisodeHandle, TurnCounter
from misstep.agents.bridge.connection import AgentFailed, BridgeConnection, LoopbackServer
from misstep.agents.bridge.server import host_episode
from misstep.core import secrets
from misstep.core.chat import Models
from misstep.core.errors import EpisodeError, InputError, ModelUnreachable, RunStopped
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import JsonObject, decode, encode, shorten
from misstep.models.endpoint import check_base_url

TOKEN_VARIABLE = "MISSTEP_AGENT_TOKEN"
MAX_REPLY_BYTES = 2**20
_OUTAGE_STATUSES = frozenset({408, 429, 502, 503, 504})


class _ServiceReply(msgspec.Struct):
    """The JSON that the service answers with."""

    text: str
    done: bool = False  # these are its last words, whatever the user might say
    gave_up: bool = False


@asynccontextmanager
async def start_service(address: str, _settings: Settings, models: Models) -> AsyncIterator[Agent]:
    """Yield an agent that posts each of the user's turns to the service."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    secrets.add(token, TOKEN_VARIABLE)
    url = _service_url(address)
    if not token.isprintable():
        raise InputError(f"{TOKEN_VARIABLE} has characters that no token has")

    async def agent(handle: EpisodeHandle, _task: Task) -> str | None:
        connection = BridgeConnection(TurnCounter(handle))
        async with host_episode(connection, models, loopback, []) as episode:
            while True:
                answer = await connection.supervise(
                    _post_turn(http, url, episode.describe(), token)
                )
                if answer.gave_up:
                    handle.give_up(answer.text)
                if answer.done:
                    return answer.text
                if await connection.counter.say(answer.text) is None:
                    return None

    http = aiohttp.ClientSession(
        # A request is never sent twice, so none may go down a connection that has gone stale.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None, connect=30),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    async with http, LoopbackServer() as loopback:
        yield agent


def _service_url(address: str) -> str:
    try:
        return check_base_url(f"http:{address}" if address.startswith("//") else address)
    except InputError:
        raise InputError(
            "name the service as in --agent http:http://localhost:8000/turn, with no secret in "
            f"the address; a bearer token goes in {TOKEN_VARIABLE}"
        ) from None


async def _post_turn(
    http: aiohttp.ClientSession, url: str, description: JsonObject, token: str
) -> _ServiceReply:
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    body = bytearray()
    try:
        post = http.post(url, data=encode(description), headers=headers, allow_redirects=False)
        async with post as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise EpisodeError(f"the agent's reply is over {MAX_REPLY_BYTES // 2**20} MB")
    except (aiohttp.ClientConnectorError, TimeoutError) as error:
        raise ModelUnreachable(f"cannot reach the agent at {url}: {error}") from None
    except aiohttp.ClientError as error:
        raise AgentFailed(f"it hung up without a reply ({type(error).__name__})") from None
    return _parse_reply(response.status, body.decode(errors="replace"))


def _parse_reply(status: int, text: str) -> _ServiceReply:
    """Return the service's reply, or raise the error that says whose fault its failure is."""
    said = f"answered {status}: {shorten(' '.join(text.split()), 300) or 'an empty body'}"
    if status in _OUTAGE_STATUSES:
        raise ModelUnreachable(f"the agent's service {said}")
    if status in (401, 403, 404, 405) or 300 <= status < 400:
        raise RunStopped(f"the agent's service {said}; check its URL and {TOKEN_VARIABLE}")
    if status >= 400:
        raise AgentFailed(f"it {said}")
    try:
        return msgspec.convert(decode(text), _ServiceReply)
    except (ValueError, msgspec.ValidationError):
        raise AgentFailed(f'its reply should be JSON such as {{"text": "…"}}; it {said}') from None
