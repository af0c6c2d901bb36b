"""Capabilities 2 to 4 in process: a domain's derived endpoints and its document searches."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from msgspec import Struct

from misstep.benchmarks.vakra.data import (
    DECOYS_FILE,
    DESCRIPTIONS_FILE,
    VakraCall,
    VakraTask,
    find_database,
    find_documents,
    find_source,
    sharing_a_prefix,
)
from misstep.benchmarks.vakra.documents import ChromaStore, ChunkSearch
from misstep.benchmarks.vakra.endpoints import (
    DerivedEndpoints,
    Endpoint,
    derive_endpoints,
    served_domains,
)
from misstep.benchmarks.vakra.rest import EndpointDatabase, argument_refusal, call_endpoint, failure
from misstep.benchmarks.vakra.scoring import chunk_texts, is_search
from misstep.core.errors import EpisodeError
from misstep.core.records import Actor
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import Response, ToolSpec, World, WorldKind, WorldStart, no_such_tool
from misstep.worlds.threads import run_in_thread

_REMEDY = "-o server=docker uses upstream's own servers"


class _Description(Struct):
    description: str | None = None


class UpstreamCopy:
    """The user's copy of upstream's source, databases and documents. Each part is read once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._derived: dict[str, DerivedEndpoints] = {}
        self._store: ChromaStore | None = None

    def tools(self, capability: int, domain: str) -> "DomainTools":
        """Return what upstream's server offers for a capability and a domain."""
        source = find_source(domain, self._settings)
        tools = DomainTools(capability)
        for name in sharing_a_prefix(domain, served_domains(source)):
            if name not in self._derived:
                self._derived[name] = derive_endpoints(source, name)
            database = EndpointDatabase(find_database(name, self._settings, domain))
            tools.add_endpoints(self._derived[name], database, is_own=name == domain)
        if capability == 4:
            self._store = self._store or ChromaStore(find_documents(domain, self._settings))
            wanted = source.read(DECOYS_FILE, dict[str, list[str]]).get(domain, [domain])
            descriptions = source.read(DESCRIPTIONS_FILE, dict[str, _Description])
            for name, search in self._store.collections.items():
                if name in wanted:
                    tools.add_search(search, descriptions.get(name, _Description()).description)
        return tools


class DomainTools:
    """One domain's tools, as a tool source. Nothing can change, so every world starts alike."""

    kind: WorldKind = "forkable"

    def __init__(self, capability: int) -> None:
        self.capability = capability
        self.tools: dict[str, ToolSpec] = {}
        self.problems: dict[str, str] = {}  # why each endpoint that is not served was not derived
        self._endpoints: dict[str, tuple[Endpoint, EndpointDatabase]] = {}
        self._searches: dict[str, ChunkSearch] = {}

    @property
    def fingerprint(self) -> str:
        return digest(list(self.tools.values()))

    def add_endpoints(
        self, derived: DerivedEndpoints, database: EndpointDatabase, is_own: bool
    ) -> None:
        """Add a file's endpoints. Of two with one name, the domain's own or the first is kept."""
        taken = set() if is_own else {*self.tools, *self.problems}
        for endpoint in derived.endpoints:
            if (name := endpoint.spec.name) not in taken:
                self.tools[name], self._endpoints[name] = endpoint.spec, (endpoint, database)
                self.problems.pop(name, None)
        self.problems |= {name: why for name, why in derived.problems.items() if name not in taken}

    def add_search(self, search: ChunkSearch, description: str | None) -> None:
        spec = search.spec(description)
        self.tools[spec.name], self._searches[spec.name] = spec, search

    def load(self) -> None:
        """Index the documents before a run."""
        for search in self._searches.values():
            search.load()

    @asynccontextmanager
    async def open(self, start: WorldStart) -> AsyncIterator[World]:
        """Open a world. Raises `EpisodeError` if its task needs what cannot be served here."""
        if start.task and (problem := await self._unmet_need(start.task)):
            raise EpisodeError(f"{problem}; {_REMEDY}")
        yield _DomainWorld(self, start)

    async def _unmet_need(self, task: Task) -> str | None:
        item: VakraTask = task.data
        if not self._endpoints:
            return f"no endpoint of {item.domain} could be derived from upstream's source"
        if item.gold is None or item.gold.refuses:
            return None
        for number, call in enumerate(item.gold.calls):
            tool = call.current_name(self.tools)
            if tool in self.problems:
                return f"the task needs {tool}, which was not derived ({self.problems[tool]})"
            if tool not in self.tools:
                return f"the task needs {tool}, which is not in this copy of upstream"
            stored = item.gold.responses[number : number + 1]
            if is_search(tool) and stored and not await self._finds(tool, call, stored[0]):
                return f"Misstep's retrieval finds none of the chunks that the gold's {tool} found"
        return None

    async def _finds(self, tool: str, call: VakraCall, stored: Json) -> bool:
        """Return whether the gold's search finds here any chunk that it found upstream."""
        question = call.arguments.get("question", call.arguments.get("query", ""))
        found = chunk_texts((await self.call(tool, {"question": str(question)})).value)
        wanted = chunk_texts(stored)
        return not (wanted and isinstance(wanted, list)) or any(text in found for text in wanted)

    async def call(self, tool: str, args: JsonObject) -> Response:
        if tool not in self.tools:
            name = repr(tool) if self.capability == 4 else tool
            return failure(f"Tool {name} not found", "unknown_tool")
        if refusal := argument_refusal(self.tools[tool], args):
            return refusal
        if tool in self._searches:
            return await self._searches[tool].call(args)
        return await run_in_thread(partial(call_endpoint, *self._endpoints[tool], args))


class _DomainWorld:
    def __init__(self, source: DomainTools, start: WorldStart) -> None:
        self.tools, self.state, self.clock = source.tools, start.state, start.clock
        self._source = source

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        return await self._source.call(tool, args) if actor == "agent" else no_such_tool(tool)
