"""VAKRA as suites. A dialogue is a task, with its gold calls as the plan."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.benchmarks.vakra import VakraOptions
from misstep.benchmarks.vakra.data import (
    DIRECTORIES,
    INITIAL_TOOL,
    UniverseFile,
    VakraCall,
    VakraGold,
    VakraTask,
    find_database,
    find_tasks,
)
from misstep.benchmarks.vakra.in_process import DomainTools, UpstreamCopy
from misstep.benchmarks.vakra.scoring import chunk_texts, coerce_arguments, grade_episode, is_search
from misstep.benchmarks.vakra.shortlist import Shortlist
from misstep.benchmarks.vakra.world import Universe, UniverseLayout, UniverseWorld
from misstep.core.chat import Models
from misstep.core.errors import BrokenTask, EpisodeError, InputError
from misstep.core.records import Call, Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.task import Plan, Say, Task
from misstep.core.values import Json, JsonObject, digest, shorten
from misstep.core.world import Response, Tools, ToolSource, World, replay_calls
from misstep.episodes.orchestrator import EpisodeConfig, Orchestrator
from misstep.episodes.suite import EpisodeStates, Fingerprint, Suite
from misstep.grading.context import CheckContext, Grade
from misstep.grading.grounding import ExpectedRefusal, ToolPolicy
from misstep.plans.expressions import escape_placeholders
from misstep.plans.syntax import parse_plan
from misstep.worlds.python import PythonSource
from misstep.worlds.sql.database import SqliteDatabase, TableCache
from misstep.worlds.sql.table_tools import SELECTION_TOOLS, SLOT_TOOLS, handle_for

if TYPE_CHECKING:
    from misstep.benchmarks.vakra.servers import UpstreamServers


MAX_HISTORY_CHARS = 20_000  # characters of one earlier answer; some run to millions

_INSTRUCTIONS = (
    "Answer the user's latest question with the tools, from what they return and nothing else. "
    "If they cannot give the answer, say that you cannot answer."
)
_TABLES = (
    "The data for the question is already loaded, as the table below. A tool that makes a table "
    "replies with its handle and a preview; pass the handle as data_label to work on that table. "
    "Make one call at a time."
)

_TABLE_ARGUMENT = re.compile(r"data(?:_source|_label)?(_[12])?")
_REFERENCE = re.compile(r"\$(\w+)(?:\.\w+)?\$")
_CONDITIONAL = re.compile(r"is/are about|pertain|\bif\b|\btopics?\b", re.IGNORECASE)
_NO_DOCUMENTS = re.compile(r"\b(not|never) use (the |any )?(document|retri)", re.IGNORECASE)
_SEARCHES = ["query_*"]


class VakraSuite(Suite):
    """The tasks of one capability, or of all four."""

    instructions = _INSTRUCTIONS

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings = name, settings
        member = name.partition("/")[2]
        capabilities = list(DIRECTORIES) if member == "all" else [int(member)]
        self.items = {
            f"{item.capability}/{item.uuid}" if member == "all" else item.uuid: item
            for item in find_tasks(capabilities, settings)
        }
        self.source = PythonSource(())  # every task brings its own tools
        if member == "1":
            self.source.tools = {
                tool.spec.name: tool.spec for tool in (*SLOT_TOOLS, *SELECTION_TOOLS)
            }
        options = VakraOptions.of(settings.options)
        mapping = options.universes
        self._universes = UniverseFile(Path(mapping).expanduser()) if mapping else None
        self._table_cache = TableCache()
        self._databases: dict[str, SqliteDatabase] = {}
        self._layouts: dict[str, UniverseLayout] = {}
        self._copy = UpstreamCopy(settings)
        self._servers = _upstream_servers(options.server) if options.server else None
        self._sources: dict[tuple[int, str], ToolSource] = {}
        self._shortlists: dict[tuple[int, str], Shortlist] = {}
        self._fingerprints = {
            key: Fingerprint(digest([item.domain, item.turns, item.policy]), digest(item.gold))
            for key, item in self.items.items()
        }

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        items = [self.items[name] for name in ids if self.items[name].capability > 1]
        for key, item in {(item.capability, item.domain): item for item in items}.items():
            if self._servers and key not in self._sources:
                self._sources[key] = await self._servers.start(*key)
            if isinstance(source := self._source_of(item), DomainTools):
                source.load()
            if _is_shortlisted(item, settings):
                await self.shortlist(item).prepare()
        for name in ids:
            self.task(name)  # which finds capability 1's missing databases
        if settings.judge:
            await models.get("judge")

    def closing_notes(self) -> list[str]:
        local = [source for source in self._sources.values() if isinstance(source, DomainTools)]
        notes = []
        if underived := sorted({name for source in local for name in source.problems}):
            notes.append(
                f"Not derived from upstream's source: {shorten(', '.join(underived), 300)}. "
                "An episode that needs or calls such an endpoint is errored."
            )
        if any(source.capability == 4 for source in local):
            notes.append("Documents were searched by BM25, where upstream uses embeddings.")
        return notes

    def task(self, task_id: str) -> Task:
        item = self.items[task_id]
        if item.capability > 1:
            return task_of(task_id, item, self._source_of(item).tools)
        with suppress(EpisodeError):  # opening its world says what is wrong
            layout = self._layout(item)
            first_handle = handle_for("retrieved", layout.columns[0], 1)
            return task_of(task_id, item, layout.tools, first_handle)
        return task_of(task_id, item, {})

    def _source_of(self, item: VakraTask) -> ToolSource:
        """Return the tools for a task of capabilities 2 to 4, which are found on first use."""
        if (key := (item.capability, item.domain)) not in self._sources:
            self._sources[key] = (self._servers or self._copy).tools(*key)
        return self._sources[key]

    def shortlist(self, item: VakraTask) -> Shortlist:
        if (key := (item.capability, item.domain)) not in self._shortlists:
            self._shortlists[key] = Shortlist(self._source_of(item).tools, self.settings)
        return self._shortlists[key]

    def _layout(self, item: VakraTask) -> UniverseLayout:
        if item.domain not in self._databases:
            path = find_database(item.domain, self.settings, item.domain)
            self._databases[item.domain] = SqliteDatabase(path)
        if item.uuid not in self._layouts:
            self._layouts[item.uuid] = UniverseLayout(
                self._universe(item), self._databases[item.domain]
            )
        return self._layouts[item.uuid]

    def _universe(self, item: VakraTask) -> Universe:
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
            raise EpisodeError(
                f"the gold does not say which table to start from: {error}"
            ) from None

    def instructions_for(self, task: Task) -> str:
        return f"{self.instructions}\n\n{task.instructions}".strip()

    def tools_for(self, task: Task) -> Tools:
        item: VakraTask = task.data
        if item.capability > 1:
            return self._source_of(item).tools
        with suppress(EpisodeError):
            return self._layout(item).tools
        return {}

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        if task.data.capability > 1:
            return self._source_of(task.data).open(self.start(task, seed))
        return self._loaded(task)

    @asynccontextmanager
    async def _loaded(self, task: Task) -> AsyncIterator[World]:
        yield (await self.opening(task))[0]

    async def opening(self, task: Task) -> tuple[World, str]:
        """Return a world after the harness's own `get_data`, and the preview that it gave."""
        item: VakraTask = task.data
        world = UniverseWorld(item.uuid, self._layout(item), self._table_cache, self.start(task, 0))
        response = await world.call("get_data", {})
        if response.error is not None:
            raise EpisodeError(response.error)
        return world, response.text

    def orchestrator(self, config: EpisodeConfig) -> Orchestrator:
        return _VakraOrchestrator(config, self)

    async def recorded_states(self, task: Task, episode: Episode, seed: int) -> EpisodeStates:
        return EpisodeStates({}, {})

    async def check_context(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        calls = [call for _, call in calls_in(episode.events)]
        if any(call.result is None and call.error is None for call in calls):  # a submission
            for call, response in zip(calls, await self._replay(task, calls), strict=True):
                call.result, call.error, call.plain = response.text, response.error, response.plain
                call.refusal = response.refusal
        with suppress(BrokenTask):  # some gold cannot run on upstream's own tools
            return await super().check_context(task, episode, states, settings, models)
        return await super().check_context(
            replace(task, plan=None), episode, states, settings, models
        )

    async def _replay(self, task: Task, calls: list[Call]) -> list[Response]:
        tools = self.tools_for(task)
        coerced = [replace(c, args=coerce_arguments(c.tool, c.args, tools)) for c in calls]
        async with self.open(task, 0) as world:
            return [response async for _, _, response in replay_calls(world, coerced)]

    async def grade(self, context: CheckContext) -> Grade:
        if (gold := context.task.data.gold) is None:
            return Grade({}, ungraded="its gold is not published")
        task, typed = context.task, await super().grade(context)
        opening = [(await self.opening(task))[1]] if task.data.capability == 1 else []
        grade = await grade_episode(typed, context, gold, opening, await self._replayed(context))
        if task.tags.get("history") == "cut" and any(grade.checks.values()):
            raise EpisodeError("the agent may have failed because a long earlier answer was cut")
        return grade

    async def _replayed(self, context: CheckContext) -> list[Json]:
        """Return the responses as upstream's replay gets them.

        Calls rerun only if those could differ.
        """
        calls = list(context.calls.values())
        responses = [Response(c.result or "", c.error, c.plain) for c in calls]
        if any(call.fault or call.refusal == "invalid_arguments" for call in calls):
            responses = await self._replay(context.task, calls)
        return [
            chunk_texts(response.value)
            if is_search(call.tool) and response.value
            else response.text
            for call, response in zip(calls, responses, strict=True)
        ]


def _upstream_servers(choice: str) -> "UpstreamServers":
    from misstep.benchmarks.vakra.servers import UpstreamServers  # the MCP SDK is slow to import

    return UpstreamServers(choice)


def _is_shortlisted(item: VakraTask, settings: Settings) -> bool:
    return (
        item.capability > 1
        and settings.pool == "task"
        and not agent_traits(settings.agent).sees_plan
    )


class _VakraOrchestrator(Orchestrator):
    """Shows the agent its starting table, or narrows its tools to the shortlist."""

    def __init__(self, config: EpisodeConfig, suite: VakraSuite) -> None:
        super().__init__(config)
        self._suite = suite

    async def open(self) -> None:
        item: VakraTask = self.task.data
        if item.capability == 1:
            self.instructions += f"\n\n{_TABLES}\n\n{(await self._suite.opening(self.task))[1]}"
        elif _is_shortlisted(item, self.settings):
            self.world = await self._suite.shortlist(item).narrow(self.world, self.task.prompt)
        await super().open()


def task_of(name: str, item: VakraTask, tools: Tools, first_handle: str = "") -> Task:
    """Return a dialogue as a task. `first_handle` names capability 1's starting table."""
    answers = [str(turn.answer) if turn.answer is not None else "…" for turn in item.turns[:-1]]
    history = zip(item.turns, answers, strict=False)
    tags = {"capability": str(item.capability), "domain": item.domain}
    if any(len(answer) > MAX_HISTORY_CHARS for answer in answers):
        tags["history"] = "cut"
    plan, expect = None, dict[str, Any]()
    if gold := item.gold:
        steps = list(_steps(gold, tools, first_handle))
        plan = (Say(str(gold.answer)),) if gold.refuses else parse_plan(steps, None)
        policy = _policy(item.policy, gold, steps)
        expect = _checks(item, gold, plan, policy)
        tags |= _slice_tags(item, gold, steps, policy)
    if item.capability == 1 and tools:
        tags["table_tools"] = "slot" if "filter_data" in tools else "selection"
    return Task(
        id=name,
        prompt=item.turns[-1].query,
        history=tuple((turn.query, shorten(said, MAX_HISTORY_CHARS)) for turn, said in history),
        instructions=item.policy,
        tags=tags,
        plan=plan,
        expect=expect,
        data=item,
    )


def _steps(gold: VakraGold, tools: Tools, first_handle: str) -> Iterator[JsonObject]:
    """Yield the gold calls as plan steps, with each label as a reference to an earlier step."""
    handles, values = dict[str, str](), dict[str, str]()
    for number, call in enumerate(gold.calls):
        if call.name == INITIAL_TOOL:
            handles[call.label or ""] = first_handle
            continue
        tool = call.current_name(tools)
        args = dict(_arguments(call, tool, tools, handles, values))
        yield {"tool": tool, "args": args, "as": f"step_{number}"}
        if call.label:
            handles[call.label] = f"${{step_{number}.handle}}"
            values[call.label] = f"${{step_{number}}}"


def _arguments(
    call: VakraCall, tool: str, tools: Tools, handles: dict[str, str], values: dict[str, str]
) -> Iterator[tuple[str, Json]]:
    """Yield a gold call's arguments.

    Gold spells a table's argument, and its label, in several ways.
    """
    for key, value in call.arguments.items():
        reference = _REFERENCE.fullmatch(str(value))
        label = reference[1] if reference else None
        if handles and (table := _TABLE_ARGUMENT.fullmatch(key)):
            yield f"data_label{table[1] or ''}", handles.get(label or str(value), value)
        elif (key, value) != ("key_name", ""):  # which upstream's own server refuses
            name = "question" if is_search(tool) and key == "query" else key
            yield (
                name,
                values[label] if label in values else _literal_argument(tool, name, value, tools),
            )


def _literal_argument(tool: str, key: str, value: Json, tools: Tools) -> Json:
    return escape_placeholders(coerce_arguments(tool, {key: value}, tools)[key])


def _policy(text: str, gold: VakraGold, steps: list[JsonObject]) -> ToolPolicy | None:
    """Return the check for a tool-use policy, where the gold shows that the policy applies.

    The rule is Misstep's own, since upstream's checker is unpublished.
    """
    if not text.strip():
        return None
    searches = [is_search(step["tool"]) for step in steps]
    only = not _NO_DOCUMENTS.search(text)
    policy = ToolPolicy(only=_SEARCHES) if only else ToolPolicy(never=_SEARCHES)
    if gold.refuses:
        return policy
    if only:
        return policy if all(searches) and not _CONDITIONAL.search(text) else None
    return None if any(searches) or _CONDITIONAL.search(text) else policy


def _checks(
    item: VakraTask, gold: VakraGold, plan: Plan, policy: ToolPolicy | None
) -> dict[str, Any]:
    checks: dict[str, Any] = {"policy": policy} if policy else {}
    if gold.refuses:
        return checks | {"refuses": ExpectedRefusal()}
    return checks | {
        "results": plan,
        "answer": _expected_answer(item, gold.answer),
        "grounded": True,
    }


def _expected_answer(item: VakraTask, answer: Json) -> Json:
    """Return the gold answer as rows. Capability 1 gives it as columns, one after the other."""
    if not isinstance(answer, list):
        return answer
    if item.capability == 1 and answer and all(isinstance(part, list) for part in answer):
        return [list(row) for row in zip(*answer, strict=False)]
    return [cell for cell in answer if cell not in (None, [None])]


def _slice_tags(
    item: VakraTask, gold: VakraGold, steps: list[JsonObject], policy: ToolPolicy | None
) -> dict[str, str]:
    tags = {"hops": str(len(steps))} if item.capability > 1 and not gold.refuses else {}
    if item.capability == 4:
        used = {"documents" if is_search(step["tool"]) else "endpoints" for step in steps}
        tags["sources"] = "both" if len(used) == 2 else next(iter(used), "none")
        unchanged = "allows" if policy else "no effect" if item.policy else "none"
        tags["policy"] = "blocks" if gold.refuses and policy else unchanged
    return tags
