"""The shortlist: where a domain has too many tools, those that are offered for one question."""

import asyncio

from misstep.benchmarks.vakra.scoring import is_search
from misstep.core.settings import Settings
from misstep.core.world import Tools, World
from misstep.retrieval import build_retriever
from misstep.retrieval.search import Retriever, SearchDocument, tool_document
from misstep.worlds.wrappers import FilteredWorld, ToolSelection

MAX_OFFERED_TOOLS = 128


class Shortlist:
    """Chooses among one domain's tools."""

    def __init__(self, tools: Tools, settings: Settings) -> None:
        self._is_needed, self._settings = len(tools) > MAX_OFFERED_TOOLS, settings
        self._endpoints = [spec for spec in tools.values() if not is_search(spec.name)]
        self._retriever: Retriever | None = None
        self._building = asyncio.Lock()

    async def prepare(self) -> None:
        """Load the shortlist's model, if one is needed, so that its lack is found before a run."""
        if self._is_needed:
            await self._built()

    async def narrow(self, world: World, query: str) -> World:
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
