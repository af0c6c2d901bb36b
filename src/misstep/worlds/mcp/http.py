"""An MCP server's HTTP replies, whose status the SDK leaves out of its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import httpx2

from misstep.worlds.outages import UNAUTHORIZED, is_outage

_FORBIDDEN, _SERVER_ERROR = 403, 500
_CREDENTIALS = (
    'Give a valid token under `headers`, as {Authorization: "Bearer ${NAME}"}. '
    "Misstep does not sign in with OAuth"
)
_ADDRESS = "Check the address. A server on the older SSE transport needs `transport: sse`"


@dataclass
class HttpReply:
    """The latest HTTP reply to one MCP request. Over stdio it stays as it starts."""

    status: int = 200
    is_mcp: bool = True  # and not, say, a gateway's error page

    @property
    def is_outage(self) -> bool:
        """A tool's own errors come in MCP's terms, so here a 403 or a 500 is not one of them."""
        is_not_the_tools = self.status in (_FORBIDDEN, _SERVER_ERROR) or not self.is_mcp
        return is_outage(self.status) or is_not_the_tools

    @property
    def label(self) -> str:
        return f"HTTP {self.status}" if self.status >= 300 else ""

    @property
    def hint(self) -> str:
        if self.status in (UNAUTHORIZED, _FORBIDDEN):
            return _CREDENTIALS
        return _ADDRESS if self.status in (404, 405) else ""


# The SDK sends each request in its caller's context, so calls made together are told apart.
_awaited: ContextVar[HttpReply] = ContextVar("reply")


@contextmanager
def noting(reply: HttpReply) -> Iterator[None]:
    """Have `note` fill in this reply for the requests that are made inside."""
    token = _awaited.set(reply)
    try:
        yield
    finally:
        _awaited.reset(token)


async def note(response: httpx2.Response) -> None:
    """A response hook for the HTTP client."""
    reply = _awaited.get(HttpReply())
    reply.status = response.status_code
    if response.is_success:
        reply.is_mcp = "html" not in response.headers.get("content-type", "")
    else:
        reply.is_mcp = b'"jsonrpc"' in await response.aread()
