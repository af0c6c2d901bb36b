"""One JSON request, with retries, to a service that is not a chat model."""

import asyncio
from collections.abc import Mapping

import aiohttp
from yarl import URL

from misstep.core.errors import RunStopped, Unreachable
from misstep.core.settings import Settings
from misstep.core.values import JsonObject, encode, shorten
from misstep.models import client


async def post_json(
    label: str, url: str, body: JsonObject, headers: Mapping[str, str], key: str, settings: Settings
) -> bytes:
    """The body of the answer. Raises `Unreachable` for an outage, `RunStopped` for a refusal."""
    async with aiohttp.ClientSession(
        headers={"Content-Type": "application/json", **headers},
        timeout=aiohttp.ClientTimeout(total=settings.request_timeout),
        proxy=client.proxy_for(URL(url)),
    ) as http:
        for attempt in range(settings.retries + 1):
            if attempt:
                await asyncio.sleep(min(client.LONGEST_BACKOFF, client.FIRST_BACKOFF * 2**attempt))
            try:
                async with http.post(url, data=encode(body), allow_redirects=False) as response:
                    status, payload = response.status, await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = f"cannot reach {label}: {str(error) or 'no reply in time'}"
                continue
            if status == 200:
                return payload
            text = " ".join(payload.decode(errors="replace").split())
            text = text.replace(key, "[key]") if key else text
            problem = f"{label} answered {status}: {shorten(text, 300)}"
            if status < 500 and status not in (408, 429):
                raise RunStopped(problem)
    raise Unreachable(f"{problem} (tried {settings.retries + 1}×)")
