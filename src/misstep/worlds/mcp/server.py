"""Where an MCP server is."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct


class Server(Struct, frozen=True, kw_only=True):
    """A command that speaks over stdio, or the URL of a streamable HTTP endpoint."""

    command: Sequence[str] = ()
    env: dict[str, str] = {}  # added to the few variables that the SDK passes on
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = {}
    hide: Callable[[str], str] = str  # takes credentials out of what the server says
