"""The official VAKRA tasks as a suite."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from misstep.benchmarks.vakra.data import UniverseFile, find_database, find_items
from misstep.benchmarks.vakra.items import DIRECTORIES, Item
from misstep.benchmarks.vakra.judging import score
from misstep.benchmarks.vakra.scoring import chunk_texts, coerced, is_search
from misstep.benchmarks.vakra.tasks import task_of
from misstep.benchmarks.vakra.universes import Layout, Universe, UniverseWorld
from misstep.core.chat import Models
from misstep.core.errors import BrokenTask, Errored, InputError
from misstep.core.records import Call, Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import Json, digest
from misstep.core.world import Response, Tools, World
from misstep.episodes.scene import Scene, Setup
from misstep.episodes.suite import Fingerprint, States, Suite, check_options
from misstep.grading.evidence import Evidence, Grade
from misstep.worlds.python import PythonSource
from misstep.worlds.sql.database import Database
from misstep.worlds.sql.tables import Shelf
from misstep.worlds.sql.toolsets import SELECTION, SLOT
from misstep.worlds.sql.workbench import handle_for

if TYPE_CHECKING:
    from misstep.benchmarks.vakra.servers import Domain

_INSTRUCTIONS = (
    "Answer the user's latest question with the tools, from what they return and nothing else. "
    "If they cannot give the answer, say that you cannot answer."
)
_TABLES = (
    "The data for the question is already loaded, as the table below. A tool that makes a table "
    "replies with its handle and a preview; pass the handle as data_label to work on that table. "
    "Make one call at a time."
)


class VakraSuite(Suite):
    instructions = _INSTRUCTIONS

    def __init__(self, name: str, settings: Settings) -> None:
        check_options(settings, ("domain", "split", "server", "universes"))
        self.name, self.settings = name, settings
        member = name.partition("/")[2]
        capabilities = list(DIRECTORIES) if member == "all" else [int(member)]
        self.items = {
            f"{item.capability}/{item.uuid}" if member == "all" else item.uuid: item
            for item in find_items(capabilities, settings)
        }
        self.source = PythonSource(())  # every task brings its own tools
        if member == "1":
            self.source.tools = {tool.spec.name: tool.spec for tool in (*SLOT, *SELECTION)}
        mapping = settings.options.get("universes")
        self._universes = UniverseFile(Path(mapping).expanduser()) if mapping else None
        self._shelf = Shelf()
        self._databases: dict[str, Database] = {}
        self._layouts: dict[str, Layout] = {}
        self._domains: dict[tuple[int, str], Domain] = {}
        self._fingerprints = {
            key: Fingerprint(digest([item.domain, item.turns, item.policy]), digest(item.gold))
            for key, item in self.items.items()
        }

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        for name in ids:
            item: Item = self.task(name).data  # which finds a missing database or server
            if _is_shortlisted(item, settings):
                await self.domain(item).prepare()
        if settings.judge_model:
            await models.get("judge")

    def task(self, task_id: str) -> Task:
        item = self.items[task_id]
        if item.capability > 1:
            return task_of(task_id, item, self.domain(item).source.tools)
        with suppress(Errored):  # opening its world says what is wrong
            layout = self._layout(item)
            first_handle = handle_for("retrieved", layout.columns[0], 1)
            return task_of(task_id, item, layout.tools, first_handle)
        return task_of(task_id, item, {})

    def domain(self, item: Item) -> "Domain":
        from misstep.benchmarks.vakra.servers import Domain  # the MCP SDK is slow to import

        if (key := (item.capability, item.domain)) not in self._domains:
            self._domains[key] = Domain(*key, self.settings)
        return self._domains[key]

    def _layout(self, item: Item) -> Layout:
        if item.domain not in self._databases:
            self._databases[item.domain] = find_database(item.domain, self.settings)
        if item.uuid not in self._layouts:
            self._layouts[item.uuid] = Layout(self._universe(item), self._databases[item.domain])
        return self._layouts[item.uuid]

    def _universe(self, item: Item) -> Universe:
        if self._universes and (listed := self._universes.get(item.uuid)):
            return listed
        if item.gold is None:
            raise InputError(
                f"task {item.uuid} has no gold to take its table from; pass -o universes=FILE, "
                "with upstream's environment/configs/mcp_tool_universe_id_mapping.yaml"
            )
        try:
            return item.gold.universe()
        except ValueError as error:
            raise Errored(f"the gold does not say which table to start from: {error}") from None

    def instructions_for(self, task: Task) -> str:
        return f"{self.instructions}\n\n{task.instructions}".strip()

    def tools_for(self, task: Task) -> Tools:
        item: Item = task.data
        if item.capability > 1:
            return self.domain(item).source.tools
        with suppress(Errored):
            return self._layout(item).tools
        return {}

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        if task.data.capability > 1:
            return self.domain(task.data).source.open(self.start(task, seed))
        return self._loaded(task)

    @asynccontextmanager
    async def _loaded(self, task: Task) -> AsyncIterator[World]:
        yield (await self.opening(task))[0]

    async def opening(self, task: Task) -> tuple[World, str]:
        """A world after the harness's own `get_data`, and the preview that it gave."""
        item: Item = task.data
        world = UniverseWorld(item.uuid, self._layout(item), self._shelf, self.start(task, 0))
        response = await world.call("get_data", {})
        if response.error is not None:
            raise Errored(response.error)
        return world, response.text

    def scene(self, setup: Setup) -> Scene:
        return _VakraScene(setup, self)

    async def recorded_states(self, task: Task, episode: Episode, seed: int) -> States:
        return States({}, {})

    async def evidence(
        self, task: Task, episode: Episode, states: States, settings: Settings, models: Models
    ) -> Evidence:
        calls = [call for _, call in calls_in(episode.events)]
        if any(call.result is None and call.error is None for call in calls):  # a submission
            for call, response in zip(calls, await self._replay(task, calls), strict=True):
                call.result, call.error, call.plain = response.text, response.error, response.plain
                call.refusal = response.refusal
        with suppress(BrokenTask):  # some gold cannot run on upstream's own tools
            return await super().evidence(task, episode, states, settings, models)
        return await super().evidence(replace(task, plan=None), episode, states, settings, models)

    async def _replay(self, task: Task, calls: list[Call]) -> list[Response]:
        tools = self.tools_for(task)
        async with self.open(task, 0) as world:
            return [await world.call(c.tool, coerced(c.tool, c.args, tools)) for c in calls]

    async def grade(self, evidence: Evidence) -> Grade:
        if (gold := evidence.task.data.gold) is None:
            return Grade({}, ungraded="its gold is not published")
        task, typed = evidence.task, await super().grade(evidence)
        opening = [(await self.opening(task))[1]] if task.data.capability == 1 else []
        grade = await score(typed, evidence, gold, opening, await self._replayed(evidence))
        if task.tags.get("history") == "cut" and any(grade.checks.values()):
            raise Errored("the agent may have failed because a long earlier answer was cut")
        return grade

    async def _replayed(self, evidence: Evidence) -> list[Json]:
        """The responses as upstream's replay gets them. Calls rerun only if those could differ."""
        calls = list(evidence.calls.values())
        responses = [Response(c.result or "", c.error, c.plain) for c in calls]
        if any(call.fault or call.refusal == "invalid_arguments" for call in calls):
            responses = await self._replay(evidence.task, calls)
        return [
            chunk_texts(response.value)
            if is_search(call.tool) and response.value
            else response.text
            for call, response in zip(calls, responses, strict=True)
        ]


def _is_shortlisted(item: Item, settings: Settings) -> bool:
    return item.capability > 1 and settings.pool == "task" and settings.agent != "reference"


class _VakraScene(Scene):
    def __init__(self, setup: Setup, suite: VakraSuite) -> None:
        super().__init__(setup)
        self._suite = suite

    async def open(self) -> None:
        item: Item = self.task.data
        if item.capability == 1:
            self.instructions += f"\n\n{_TABLES}\n\n{(await self._suite.opening(self.task))[1]}"
        elif _is_shortlisted(item, self.settings):
            self.world = await self._suite.domain(item).shortlisted(self.world, self.task.prompt)
        await super().open()
