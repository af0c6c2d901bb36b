"""An application as the source of generated tasks.

The prober sees it as any other tools. It is not shown the hand-offs, which Misstep makes on the way
to a tool, and it is told which tools write, which a first survey has to find out.
"""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from misstep.applications.cache import ApplicationCache
from misstep.applications.catalogue import HANDOFF_NAME, ToolCatalogue, is_output_tool
from misstep.applications.command_line import from_working_folder
from misstep.core.credentials import credential_spans
from misstep.core.errors import InputError
from misstep.core.records import Actor
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject, scalars
from misstep.core.world import Response, Tools, World, WorldWrapper, error_response
from misstep.episodes.suite import Suite
from misstep.files.documents import Document
from misstep.generate.draft import GenerateRequest
from misstep.generate.tools.names import parse_tool_names, terms
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.source import ToolsEntry, relative_path
from misstep.generate.tools.survey import survey_tools
from misstep.suites.application_suite import ApplicationSuite
from misstep.text.words import humanize, slug
from misstep.worlds.cache import WorldCache
from misstep.worlds.resources.sqlite import path_in

MAX_CONVERSATIONS = 6  # that are kept running
MAX_SURVEYS = 4  # each of which may find a sub-agent, with more tools

_PROBE = Task(id="probe")
_WRITING_FAMILIES = ("create", "update", "end")
_CARRIED_KEYS = ("agent", "world", "state", "rules", "max_steps")
_FUNCTION_KEYS = ("function", "fixture", "setup", "snapshot", "teardown")  # under `world`


class ApplicationEntry(ToolsEntry):
    """The keys of a suite file that name an application and its world."""

    def __init__(self, document: Document, name: str, request: GenerateRequest) -> None:
        data, seed = document.data, request.seed
        if any(credential_spans(str(each)) for each in scalars([data["agent"], data.get("world")])):
            raise InputError(
                f"{document.path} holds a credential, which is never copied into another suite; "
                "write it as ${NAME}"
            )
        super().__init__(name, None, is_server=True, rules=data.get("rules"))
        self._document, self._seed = document._replace(data={"tasks": [], **data}), seed
        self._suite = ApplicationSuite(self._document, Settings(seed=seed))
        self._progress = request.progress
        self._guessed_writes: set[str] = set()  # by their names, until a call shows otherwise

    def load(self) -> ApplicationSuite:
        return self._suite

    def source_suite(self, suite: Suite) -> Suite:
        return suite

    def hidden_tools(self) -> dict[str, str]:
        """Return the tools behind a hand-off whose description has no word of their names."""
        catalogue, hidden = self._suite.source.catalogue, {}
        for tool, entrance in catalogue.entrances.items():
            described = f"{entrance.name} {catalogue.tools[entrance.name].description}"
            if set(terms(tool)).isdisjoint(terms(slug(described))):
                hidden[tool] = humanize(HANDOFF_NAME.sub("", entrance.name).strip("_"))
        return hidden

    def instructions(self, policy: str, fixed: Mapping[str, Json]) -> str:
        """Return the source's own, since an application brings its prompts with it."""
        return self._suite.instructions

    def suite_keys(self, folder: Path | None) -> JsonObject:
        home = self._document.path.parent.resolve()
        keys = {key: value for key in _CARRIED_KEYS if (value := self._document.data.get(key))}
        keys["agent"] = from_working_folder(keys["agent"], home, (folder or Path()).resolve())
        if isinstance(keys.get("state"), str):
            keys["state"] = _moved(keys["state"], home, folder)
        if "world" in keys:
            keys["world"] = _with_moved_paths(keys["world"], home, folder)
        return keys

    async def discover_tools(self) -> None:
        """Find every tool, and whether it writes."""
        suite, catalogue = self._suite, self._suite.source.catalogue
        await suite.explore()
        if reason := suite.source.why_not_driven:
            raise InputError(f"no task can be generated from {self._document.path}: {reason}")
        surveyed: Tools = {}
        for _ in range(MAX_SURVEYS):
            names = parse_tool_names(self._probed_tools())
            self._guessed_writes |= {
                tool
                for tool in names.keys() - surveyed.keys()
                if names[tool].family in _WRITING_FAMILIES and not catalogue.is_declared(tool)
            }
            if self._is_settled() or (tools := self._probed_tools()) == surveyed:
                break
            surveyed = tools
            with suppress(_Settled):
                await self._survey()
        self._guessed_writes = {t for t in self._guessed_writes if not catalogue.only_reads(t)}

    def new_cache(self, suite: Suite) -> WorldCache:
        return self._new_cache(_ProbedWorld)

    def _new_cache(self, wrap: Callable[[World, Tools], World]) -> WorldCache:
        tools = self._probed_tools()

        @asynccontextmanager
        async def open_world() -> AsyncIterator[World]:
            async with self._suite.open(_PROBE, self._seed) as world:
                yield wrap(world, tools)

        is_forkable = self._suite.source.kind == "forkable"
        return ApplicationCache(open_world, MAX_CONVERSATIONS if is_forkable else 1)

    async def _survey(self) -> None:
        catalogue = self._suite.source.catalogue
        wrap = partial(_SurveyedWorld, catalogue=catalogue, is_settled=self._is_settled)
        async with aclosing(self._new_cache(wrap)) as cache:
            start, compare = await cache.start(), self._suite.compare
            await survey_tools(ToolProber(cache, start, compare, self.places, self._seed), True)

    def _probed_tools(self) -> Tools:
        catalogue = self._suite.source.catalogue
        return {
            name: replace(spec, writes=spec.writes or name in self._guessed_writes)
            for name, spec in catalogue.tools.items()
            if name in catalogue.offered and not (spec.is_handoff or is_output_tool(name))
        }

    def _is_settled(self) -> bool:
        """Return whether each tool is known to write, or to read as its name suggests."""
        catalogue = self._suite.source.catalogue
        known = [
            catalogue.writes(tool) if spec.writes else catalogue.is_known(tool)
            for tool, spec in self._probed_tools().items()
        ]
        self._progress(f"{sum(known)} of {len(known)} tools known to read or to write")
        return all(known)


class _ProbedWorld(WorldWrapper):
    """A run of the application, with its tools as the prober is to see them."""

    def __init__(self, inner: World, tools: Tools) -> None:
        super().__init__(inner)
        self._tools = tools

    @property
    def tools(self) -> Tools:
        return self._tools


class _Settled(Exception):
    """Ends a survey that has nothing left to find out."""


class _SurveyedWorld(_ProbedWorld):
    """A probed world that makes no call which could teach nothing about what writes."""

    def __init__(
        self, inner: World, tools: Tools, catalogue: ToolCatalogue, is_settled: Callable[[], bool]
    ) -> None:
        super().__init__(inner, tools)
        self._catalogue, self._is_settled = catalogue, is_settled

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        if self._is_settled():
            raise _Settled
        spec = self._catalogue.tools[tool]
        if spec.is_handoff or (spec.writes and not self.tools[tool].writes):
            return error_response("it is not the look-up that it was taken for")
        return await self.inner.call(tool, args, actor)


def _with_moved_paths(data: Json, home: Path, folder: Path | None, key: str = "") -> Json:
    """Return a `world` of the suite in `home`, or its part under a key, for a suite in `folder`."""
    if isinstance(data, dict):
        return {name: _with_moved_paths(part, home, folder, name) for name, part in data.items()}
    if isinstance(data, list):
        return [_with_moved_paths(item, home, folder, key) for item in data]
    if key in _FUNCTION_KEYS and data:
        file, _, function = data.rpartition(":")
        return f"{_moved(file, home, folder)}:{function}"
    if key == "file":
        path = path_in(data)
        return data.replace(path, _moved(path, home, folder))
    if key == "allow" and ":" not in data and ("/" in data or (home / data).exists()):
        return _moved(data, home, folder)  # any other is an address or a program
    return data


def _moved(path: str, home: Path, folder: Path | None) -> str:
    """Return a path from `home` as one from `folder`, unless it means the same from anywhere."""
    if path.startswith(("${", "~")) or Path(path).is_absolute():
        return path
    return relative_path(Path(os.path.normpath(home / path)), folder)
