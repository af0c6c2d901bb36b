"""Connecting to upstream's own MCP servers for capabilities 2 to 4, as `-o server=` asks."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from misstep.benchmarks.vakra.data import DIRECTORIES
from misstep.core.errors import InputError
from misstep.core.values import JsonObject
from misstep.core.world import Response, ToolSource
from misstep.worlds.mcp import McpConfig
from misstep.worlds.mcp.connection import McpServer
from misstep.worlds.mcp.results import response_of
from misstep.worlds.mcp.shared import ConnectionPool, SharedMcpSource

_EXEC = (
    "{runtime} exec -i -e MCP_DOMAIN={domain} -e CAPABILITY_ID={capability} -e MCP_DB_ROOT=/app/db "
    "{extra} {container} python /app/mcp_dispatch.py"
)


def server_for(capability: int, domain: str, choice: str) -> McpServer:
    """Return the server that `-o server=` names: `docker`, `podman`, a URL or a command."""
    if choice in ("docker", "podman"):
        extra = "-e PRELOAD_COLLECTIONS=false" if capability == 4 else ""
        choice = _EXEC.replace("{runtime}", choice).replace("{extra}", extra)
    names = {"domain": domain, "capability": str(capability), "container": DIRECTORIES[capability]}

    def filled(word: str) -> str:
        for name, value in names.items():
            word = word.replace(f"{{{name}}}", value)
        return word

    if choice.startswith(("http://", "https://")):
        return McpServer(url=filled(choice))
    try:
        return McpServer(command=[filled(word) for word in shlex.split(choice)])
    except ValueError as error:
        raise InputError(f"-o server={choice} is not a command: {error}") from None


def _first_text(result: JsonObject) -> Response:
    """Read only a result's first item, as upstream does. Its endpoints flag no failures."""
    response = response_of({"content": result.get("content", [])[:1]})
    has_failed = result.get("isError") or response.text.startswith("Error")
    return replace(response, error=response.text, plain=True) if has_failed else response


class UpstreamServers:
    """Upstream's servers: one for each capability and domain, which all its episodes share."""

    def __init__(self, choice: str) -> None:
        self._choice, self._pool = choice, ConnectionPool()
        self._config = McpConfig(kind="forkable", read=_first_text)

    def tools(self, capability: int, domain: str) -> ToolSource:
        """Return a domain's tools, listed by a server that is started for that alone."""
        server = server_for(capability, domain, self._choice)
        with _naming_the_container(capability):
            return SharedMcpSource(server, self._config, self._pool)

    async def start(self, capability: int, domain: str) -> ToolSource:
        """Return a domain's tools, listed by the server that will answer its episodes."""
        server = server_for(capability, domain, self._choice)
        with _naming_the_container(capability):
            return await SharedMcpSource.started(server, self._config, self._pool)


@contextmanager
def _naming_the_container(capability: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"with -o server, vakra/{capability} needs upstream's container "
            f"{DIRECTORIES[capability]} running, or a command or URL that works: {error}"
        ) from None
