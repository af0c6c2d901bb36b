"""The rule for a live tool server's outage, which MCP and OpenAPI share.

The agent sees the error and may try again. If that is still a tool's last answer when the episode
ends, the agent never had its chance, so the episode is `errored`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from misstep.core.errors import Errored
from misstep.core.records import Actor
from misstep.core.values import JsonObject, shorten
from misstep.core.world import Response, World, Wrapper, failed

UNAUTHORIZED = 401  # no retry can help, so it ends the episode at once


def is_outage(status: int) -> bool:
    """Whether an HTTP status says that the server could not serve the request, whatever it was.

    A 500 does not: it is also how an API answers arguments that crash it, such as `1/0`.
    """
    return status in (408, 429) or status > 500


def outage(message: str) -> Response:
    """The response to a call that the server could not serve."""
    return replace(failed(message), outage=True)


@contextmanager
def watching_outages(world: World, server: str) -> Iterator[World]:
    """The same world. Leaving it raises `Errored` if a tool's last answer was an outage."""
    watched = _LastOutages(world)
    yield watched
    for tool, error in watched.errors.items():
        raise Errored(f"{server} was still failing on {tool} at the end: {shorten(error, 300)}")


class _LastOutages(Wrapper):
    def __init__(self, inner: World) -> None:
        super().__init__(inner)
        self.errors: dict[str, str] = {}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response = await self.inner.call(tool, args, actor)
        if response.outage:
            self.errors[tool] = response.error or ""
        elif response.refusal is None:  # a refused call does not show that the tool is back
            self.errors.pop(tool, None)
        return response
