"""Connecting to upstream's MCP servers, which alone have the tools of capabilities 2 to 4."""

import asyncio
import shlex

from msgspec.structs import replace

from misstep.benchmarks.vakra import VakraOptions
from misstep.benchmarks.vakra.data import DIRECTORIES
from misstep.benchmarks.vakra.scoring import is_search
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.values import JsonObject
from misstep.core.world import Response, World
from misstep.retrieval import build_retriever
from misstep.retrieval.search import Retriever, SearchDocument, tool_document
from misstep.worlds.mcp import McpConfig, McpSource, response_of
from misstep.worlds.mcp.connection import McpServer
from misstep.worlds.wrappers import FilteredWorld, ToolSelection

MAX_OFFERED_TOOLS = 128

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
    first = {**result, "content": result.get("content", [])[:1], "structuredContent": None}
    response = response_of(first)
    unflagged = response.error is None and response.text.startswith("Error")
    return replace(response, error=response.text) if unflagged else response


class DomainServer:
    """One domain on one of upstream's servers."""

    def __init__(self, capability: int, domain: str, settings: Settings) -> None:
        server = server_for(
            capability, domain, VakraOptions.of(settings.options).server or "docker"
        )
        try:
            source = McpSource(server, McpConfig(kind="forkable", read=_first_text))
        except InputError as error:
            raise InputError(
                f"vakra/{capability} needs upstream's container {DIRECTORIES[capability]} running, "
                f"or -o server=COMMAND or URL: {error}"
            ) from None
        self.source, self._settings = source, settings
        self._endpoints = [spec for spec in source.tools.values() if not is_search(spec.name)]
        self._retriever: Retriever | None = None
        self._building = asyncio.Lock()

    async def prepare(self) -> None:
        """Load the shortlist's model, if one is needed, so that its lack is found before a run."""
        if len(self.source.tools) > MAX_OFFERED_TOOLS:
            await self._built()

    async def shortlisted(self, world: World, query: str) -> World:
        """Narrow a world to its retrievers and the endpoints nearest to the query: 128 in all."""
        if len(world.tools) <= MAX_OFFERED_TOOLS:
            return world
        kept = {name for name in world.tools if is_search(name)}
        places = await (await self._built()).search(query, max(MAX_OFFERED_TOOLS - len(kept), 0))
        kept |= {self._endpoints[place].name for place in places}
        return FilteredWorld(world, ToolSelection(list(kept), solo=False))

    async def _built(self) -> Retriever:
        async with self._building:
            if self._retriever is None:
                documents = [
                    SearchDocument(tool_document(spec).text, f"{spec.name}: {spec.description}")
                    for spec in self._endpoints
                ]
                self._retriever = await build_retriever(documents, self._settings, "embeddings")
        return self._retriever
