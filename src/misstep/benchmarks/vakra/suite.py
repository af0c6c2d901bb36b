"""The official VAKRA tasks as a suite."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from misstep.benchmarks.vakra.download import DOWNLOAD, split_in
from misstep.benchmarks.vakra.items import DIRECTORIES, Item, UniverseFile, read_items
from misstep.benchmarks.vakra.judging import score
from misstep.benchmarks.vakra.scoring import chunk_texts, coerced, is_search
from misstep.benchmarks.vakra.tasks import task_of
from misstep.benchmarks.vakra.universes import Layout, Universe, UniverseWorld
from misstep.core.chat import Models
from misstep.core.errors import BrokenTask, Errored, InputError
from misstep.core.options import names_in
from misstep.core.records import Call, Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import Json, digest
from misstep.core.world import Response, Tools, World
from misstep.episodes.scene import Scene, Setting
from misstep.episodes.suite import Fingerprint, States, Suite, check_options
from misstep.grading.evidence import Evidence, Grade
from misstep.suites.downloads import data_folder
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
        self.name, self.settings, options = name, settings, settings.options
        member, split = name.partition("/")[2], split_in(options)
        capabilities = list(DIRECTORIES) if member == "all" else [int(member)]
        self.folder = _data(capabilities, split, settings)
        self.items = {
            f"{item.capability}/{item.uuid}" if member == "all" else item.uuid: item
            for capability in capabilities
            for item in _items(self.folder / split, capability, names_in(options, "domain"))
        }
        self.source = PythonSource(())  # every task brings its own tools
        if member == "1":
            self.source.tools = {tool.spec.name: tool.spec for tool in (*SLOT, *SELECTION)}
        mapping = options.get("universes")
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
            self.task(name)  # finds a missing database or server before anything is spent
        if settings.judge_model:
            await models.get("judge")

    def task(self, task_id: str) -> Task:
        item = self.items[task_id]
        if item.capability > 1:
            return task_of(task_id, item, self.domain(item).source.tools)
        with suppress(Errored):  # opening its world says what is wrong
            layout = self._layout(item)
            return task_of(
                task_id, item, layout.tools, handle_for("retrieved", layout.columns[0], 1)
            )
        return task_of(task_id, item, {})

    def domain(self, item: Item) -> "Domain":
        from misstep.benchmarks.vakra.servers import Domain  # the MCP SDK is slow to import

        if (key := (item.capability, item.domain)) not in self._domains:
            self._domains[key] = Domain(*key, self.settings)
        return self._domains[key]

    def _layout(self, item: Item) -> Layout:
        if item.domain not in self._databases:
            path, part = f"databases/{item.domain}/{item.domain}.sqlite", {"domain": item.domain}
            folder = data_folder(DOWNLOAD, self.settings, [path], _part(self.settings) | part)
            self._databases[item.domain] = Database(folder / path)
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
        except (ValueError, msgspec.ValidationError) as error:
            raise Errored(f"the gold does not say which table to start from: {error}") from None

    def instructions_for(self, task: Task) -> str:
        return f"{self.instructions}\n\n{task.instructions}".strip()

    def tools_for(self, task: Task) -> Tools:
        item: Item = task.data
        return self.domain(item).source.tools if item.capability > 1 else self._layout(item).tools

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

    def scene(self, setting: Setting) -> Scene:
        return _VakraScene(setting, self)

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
        return await score(
            await super().grade(evidence), evidence, gold, await self._seen(evidence)
        )

    async def _seen(self, evidence: Evidence) -> list[Json]:
        """The responses as upstream's replay gets them, where that could differ from the record."""
        task, calls = evidence.task, list(evidence.calls.values())
        responses = [Response(c.result or "", c.error, c.plain) for c in calls]
        if any(call.fault or call.refusal == "invalid_arguments" for call in calls):
            responses = await self._replay(task, calls)
        opening = [(await self.opening(task))[1]] if task.data.capability == 1 else []
        return opening + [
            chunk_texts(response.value)
            if is_search(call.tool) and response.value
            else response.text
            for call, response in zip(calls, responses, strict=True)
        ]


class _VakraScene(Scene):
    def __init__(self, setting: Setting, suite: VakraSuite) -> None:
        super().__init__(setting)
        self._suite = suite

    async def open(self) -> None:
        item: Item = self.task.data
        if item.capability == 1:
            self.instructions += f"\n\n{_TABLES}\n\n{(await self._suite.opening(self.task))[1]}"
        elif self.settings.pool == "task" and self.settings.agent != "reference":
            self.world = await self._suite.domain(item).shortlisted(self.world, self.task.prompt)
        await super().open()


def _data(capabilities: list[int], split: str, settings: Settings) -> Path:
    domains = names_in(settings.options, "domain")
    inputs = [f"{split}/{DIRECTORIES[capability]}/input" for capability in capabilities]
    # Few domains have all four capabilities, so a named domain need only have one of them.
    if domains and len(inputs) > 1:
        return data_folder(DOWNLOAD, settings, [split], _part(settings))
    needs = [f"{inputs[0]}/{domain}.json" for domain in domains] or inputs
    return data_folder(DOWNLOAD, settings, needs, _part(settings))


def _part(settings: Settings) -> dict[str, str]:
    return {key: value for key, value in settings.options.items() if key in DOWNLOAD.options}


def _items(split: Path, capability: int, domains: list[str]) -> Iterator[Item]:
    folder = split / DIRECTORIES[capability]
    for path in sorted((folder / "input").glob("*.json")):
        if not domains or path.stem in domains:
            yield from read_items(folder, capability, path.stem)
