"""Posting JSON to one address, within a time limit, and trying again after a passing failure."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, TypeVar

import aiohttp
from yarl import URL

from misstep.core.errors import Errored, RunStopped, Unreachable
from misstep.core.settings import Settings
from misstep.core.values import JsonObject, encode, shorten
from misstep.models.addresses import proxy_for
from misstep.models.failures import Transient, passing_failure
from misstep.models.throttle import Throttle

T = TypeVar("T")

FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 30.0
FREE_THROTTLES = 20
LONGEST_ANSWER = 64 * 2**20

_SHORTEST_KEY = 6  # hiding anything shorter would mangle ordinary text


class Answer(NamedTuple):
    response: aiohttp.ClientResponse
    payload: bytes
    seconds: float

    def text(self, key: str) -> str:
        """The start of the body, fit for an error message."""
        text = self.payload[:20_000].decode(errors="replace")
        return text.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else text


class Transport:
    """`label` names the server in errors."""

    def __init__(
        self, label: str, url: URL, headers: Mapping[str, str], timeout: float, retries: int
    ) -> None:
        self.label, self.url, self.timeout, self.retries = label, url, timeout, retries
        self._throttle = Throttle()
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json", **headers},
            timeout=aiohttp.ClientTimeout(total=timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy_for(str(url)),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def post(self, body: bytes, read: Callable[[Answer], T]) -> T:
        """What `read` makes of the answer. If it raises `Transient`, the body is sent again."""
        throttle, retries, free = self._throttle, 0, FREE_THROTTLES
        successes = throttle.successes
        while True:
            era = await throttle.enter()
            try:
                result = read(await self._send(body))
            except Transient as error:
                problem = error
                if error.throttled:
                    throttle.narrow(era)
            else:
                throttle.widen()
                return result
            finally:
                throttle.leave()
            if retries >= self.retries:
                raise Unreachable(f"{problem} (tried {retries + 1}×)")
            backoff = min(LONGEST_BACKOFF, FIRST_BACKOFF * 2**retries)
            if problem.throttled and throttle.successes > successes and free:
                free -= 1  # others are getting through, so this is congestion, not an outage
            else:
                retries += 1
            successes = throttle.successes
            await asyncio.sleep(max(problem.wait, backoff) + random.uniform(0, backoff / 2))

    async def _send(self, body: bytes) -> Answer:
        began = time.perf_counter()
        try:
            response = await self._http.post(self.url, data=body, allow_redirects=False)
            payload = await read_body(response, LONGEST_ANSWER)
        except TimeoutError:
            raise Transient(f"{self.label} sent no reply in {self.timeout:g} s") from None
        except aiohttp.ClientError as error:
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else error
            raise Transient(f"cannot reach {self.label} at {self.url.origin()}: {cause}") from None
        if payload is None:
            raise Errored(f"{self.label} sent more than the limit of {LONGEST_ANSWER // 2**20} MB")
        return Answer(response, payload, time.perf_counter() - began)


async def read_body(response: aiohttp.ClientResponse, limit: int) -> bytes | None:
    """None if it has more than `limit` bytes once inflated. Either way the connection is freed."""
    chunks, size = [], 0
    try:
        while chunk := await response.content.readany():
            if (size := size + len(chunk)) > limit:
                return None
            chunks.append(chunk)
    finally:
        response.release()
    return b"".join(chunks)


async def post_json(
    label: str, url: str, body: JsonObject, headers: Mapping[str, str], key: str, settings: Settings
) -> bytes:
    """One request to a service that is not a chat model. A refusal raises `RunStopped`."""

    def read(answer: Answer) -> bytes:
        if (status := answer.response.status) == 200:
            return answer.payload
        text = answer.text(key)
        cause = f"{label} answered {status}: {shorten(' '.join(text.split()), 300)}"
        raise passing_failure(status, text, answer.response.headers, cause) or RunStopped(cause)

    limits = settings.request_timeout, settings.retries
    async with Transport(label, URL(url), headers, *limits) as transport:
        return await transport.post(encode(body), read)
