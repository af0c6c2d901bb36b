"""Where an MCP server is."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct


class Server(Struct, frozen=True, kw_only=True):
    """A command that speaks over stdio, or the URL of an HTTP endpoint."""

    command: Sequence[str] = ()
    env: dict[str, str] = {}  # added to the few variables that the SDK passes on
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = {}
    sse: bool = False  # the older transport, in place of streamable HTTP

    @property
    def name(self) -> str:
        """What messages call it."""
        where = urlsplit(self.url).netloc if self.url else Path(self.command[0]).name
        return f"the MCP server {where}"
