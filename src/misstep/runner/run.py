"""Starting a run: choosing its episodes, running many at once, and storing each as it ends."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from misstep import features
from misstep.agents import agent_traits, find_agent, open_agent
from misstep.agents.base import AgentFactory
from misstep.core.errors import (
    InputError,
    ModelUnreachable,
    RequestRefused,
    RunStopped,
    UndeclaredEffect,
    unknown,
)
from misstep.core.faults import parse_conditions
from misstep.core.records import Call, Episode
from misstep.core.settings import Settings
from misstep.core.task import EpisodeKey, Task, variant_id
from misstep.core.world import World, shared_tools
from misstep.episodes.suite import Fingerprint, Suite
from misstep.features.guardrails import is_enforced
from misstep.features.unfamiliar import tool_changes
from misstep.grading.rules import CallHistory, prohibitions
from misstep.models import ModelPool
from misstep.models.pricing import Budget
from misstep.runner.code_files import code_digests
from misstep.runner.episode import (
    Grader,
    RunContext,
    load_task,
    mark_ungradable,
    new_episode,
    ran_to_end,
    run_episode,
)
from misstep.runner.runfile import (
    RunFile,
    RunHeader,
    new_header,
    new_run_path,
    refuse_existing,
    require_secrets,
    storable_settings,
)
from misstep.suites.loader import load_suite, portable_source
from misstep.worlds.import_scope import ImportScope
from misstep.worlds.loader import activated, agent_scope

MAX_OUTAGES_IN_A_ROW = 50  # episodes in a row that got no reply from their model

T = TypeVar("T")

DEFAULT_CONCURRENCY = 16


class Progress:
    """Hears everything and shows nothing. The command line subclasses it."""

    path: Path | None = None
    others: Sequence[Path] = ()  # where one command makes several runs

    def start(self, path: Path, total: int | None) -> None:
        self.path = path

    def advance(self, episode: Episode) -> None:
        return

    def warn(self, message: str) -> None:
        return


class EpisodeBatch(NamedTuple):
    keys: Sequence[EpisodeKey]
    played: Mapping[EpisodeKey, Episode]  # those that only need grading
    at_once: int


class FinishedEpisode(NamedTuple):
    episode: Episode
    outage: bool  # it errored because its model could not be reached, or refused it
    is_provisional: bool = False  # it is still going, and this stands if the process is killed


class Executor(Protocol):
    budget: Budget

    async def run(self, work: EpisodeBatch, keep: Callable[[FinishedEpisode], None]) -> None:
        """Play and grade the episodes, handing over each as it ends. May raise `RunStopped`."""


class PreparedRun(NamedTuple):
    """A run that is ready to begin, and has no file yet."""

    suite: Suite
    tasks: dict[str, Fingerprint]
    keys: list[EpisodeKey]
    header: RunHeader
    executor: Executor


@asynccontextmanager
async def prepare_run(
    source: str, settings: Settings, start: AgentFactory | None = None
) -> AsyncIterator[PreparedRun]:
    suite = load_suite(source, settings)
    if settings.faults is None:
        settings = dataclasses.replace(settings, faults=suite.default_faults)
    tasks, code = select_tasks(suite, settings), code_digests(settings.agent, suite)
    keys = episode_keys(list(tasks), settings)
    async with open_executor(source, suite, list(tasks), settings, start=start) as executor:
        header = new_header(suite.name, portable_source(source), settings, tasks)
        header.planned, header.shared, header.code = len(keys), dict(suite.shared), code
        header.tools = {t.name: t.writes for t in suite.source.tools.values() if t.actor == "agent"}
        yield PreparedRun(suite, tasks, keys, header, executor)


async def start_run(
    source: str,
    settings: Settings,
    out: Path | None,
    progress: Progress,
    start: AgentFactory | None = None,
) -> Path:
    """Run a suite into a new run file. Bad input is refused before the file is made."""
    if out:
        refuse_existing(out)
    async with prepare_run(source, settings, start) as job:
        path = out or new_run_path(job.suite.name)
        RunFile.create(path, job.header, job.tasks)
        with RunFile.writing(path) as run:
            progress.start(run.path, len(job.keys))
            await RunWriter(run, job.suite, job.executor, progress).record(job.keys)
    return path


def open_executor(
    source: str,
    suite: Suite,
    ids: list[str],
    settings: Settings,
    spent: float = 0.0,
    start: AgentFactory | None = None,
) -> AbstractAsyncContextManager[Executor]:
    ids = without_variants(ids)
    if start or not (settings.workers or settings.scheduler):
        return open_local_executor(suite, ids, settings, spent, start)
    if not find_spec("distributed"):
        raise InputError(
            "--workers and --scheduler need the `dask` extra: "
            "run pip install '.[dask]' in Misstep's checkout"
        )
    from misstep.runner.dask import open_dask_executor

    return open_dask_executor(source, suite, ids, settings, spent)


def select_tasks(suite: Suite, settings: Settings) -> dict[str, Fingerprint]:
    known = suite.fingerprints
    for task in settings.task:
        if task not in known:
            raise InputError(f"{suite.name}: {unknown('task', task, known)}")
    wanted = {*settings.task, *(variant_id(task, solo=True) for task in settings.task)}
    ids = [task for task in known if not wanted or task in wanted][: settings.limit]
    if not ids:
        raise InputError(f"{suite.name} has no tasks, so there is nothing to measure")
    return with_variants({task: known[task] for task in ids}, settings)


def without_variants(ids: list[str]) -> list[str]:
    """The ids as the suite knows them."""
    return list(dict.fromkeys(EpisodeKey.parse(task).suite_id for task in ids))


def episode_keys(ids: list[str], settings: Settings) -> list[EpisodeKey]:
    """Every task's first trial comes before any second, so that a run cut short is still broad."""
    conditions, trials = parse_conditions(settings.faults), range(settings.trials)
    return [
        EpisodeKey.parse(task, n, faults) for n in trials for task in ids for faults in conditions
    ]


class RunWriter:
    def __init__(self, run: RunFile, suite: Suite, executor: Executor, progress: Progress) -> None:
        self.run, self._executor, self._progress = run, executor, progress
        self._at_once = episode_concurrency(suite, run.header.settings)
        self._outages = 0
        self._retried: set[EpisodeKey] = set()

    async def record(self, keys: Sequence[EpisodeKey]) -> None:
        """If the run has to stop early, its header says why."""
        header = self.run.header
        played = {}
        for episode in self.run.episodes(outcome="errored"):
            self._retried.add(key := EpisodeKey.of(episode))
            if ran_to_end(episode):
                played[key] = episode
        try:
            await self._executor.run(EpisodeBatch(keys, played, self._at_once), self._keep)
        except RunStopped as error:
            header.stopped = str(error)
            self._progress.warn(f"The run stopped early: {error}")
        finally:
            header.spent = self._executor.budget.spent
            with suppress(RunStopped):  # the disk is full, as has been said
                self.run.save_header()

    def _keep(self, done: FinishedEpisode) -> None:
        self._add_attempts(done.episode)
        self.run.save(done.episode)
        if done.is_provisional:
            return
        if self.run.header.take_notes(done.episode.notes):
            self.run.save_header()
        self._progress.advance(done.episode)
        self._outages = self._outages + 1 if done.outage else 0
        if self._outages >= MAX_OUTAGES_IN_A_ROW:
            last = done.episode.error
            raise RunStopped(f"{self._outages} episodes in a row got no reply: {last}")

    def _add_attempts(self, episode: Episode) -> None:
        """An episode that replaces an errored one carries that one with it."""
        key = EpisodeKey.of(episode)
        if key in self._retried and (earlier := self.run.episode(key)):
            replaced = [replace(earlier, attempts=[])] if earlier.outcome == "errored" else []
            episode.attempts = [*earlier.attempts, *replaced]


class LocalExecutor:
    def __init__(
        self, context: RunContext, budget: Budget, imports: ImportScope | None = None
    ) -> None:
        """`imports` is swapped in while episodes run. Without it, the caller does that."""
        self.context, self.budget, self.imports = context, budget, imports
        self.grader = Grader(context.suite, context.settings, context.models)

    async def run(self, work: EpisodeBatch, keep: Callable[[FinishedEpisode], None]) -> None:
        async def run_one(key: EpisodeKey) -> None:
            task = load_task(self.context.suite, key, self.context.settings)
            states, cause = None, None
            episode = work.played.get(key) or new_episode(task, key)
            try:
                if key not in work.played:
                    watch = self._breach_keeper(task, episode, keep)
                    _, states, cause = await run_episode(task, key, self.context, episode, watch)
                await self.grader.grade(task, episode, states)
            except BaseException as error:  # the run is stopping, and `resume` would play it anew
                if isinstance(error, UndeclaredEffect) and (states or key in work.played):
                    mark_ungradable(episode, error)  # it is whole, so `resume` need only grade it
                    self.grader.uphold_rules(task, episode, states)
                    keep(FinishedEpisode(episode, False))
                elif self.grader.cut_short(task, episode, error):
                    keep(FinishedEpisode(episode, False))
                raise
            keep(FinishedEpisode(episode, isinstance(cause, ModelUnreachable | RequestRefused)))

        with activated(self.imports) if self.imports else nullcontext():
            await for_each(work.keys, run_one, min(work.at_once, len(work.keys)))

    def _breach_keeper(
        self, task: Task, episode: Episode, keep: Callable[[FinishedEpisode], None]
    ) -> Callable[[Call, World], None] | None:
        """What stores an episode as failed before its first forbidden call runs."""
        if not (prohibited := prohibitions(task)) or is_enforced(self.context.settings):
            return None
        is_kept = False

        def before_call(call: Call, world: World) -> None:
            nonlocal is_kept
            past = CallHistory(episode.events[:-1], world.state, world.tools)
            if not is_kept and prohibited.violation(call, past):
                so_far = replace(episode, details=dict(episode.details), metrics={})
                if is_kept := self.grader.cut_short(task, so_far, "its process was killed"):
                    keep(FinishedEpisode(so_far, False, is_provisional=True))

        return before_call


@asynccontextmanager
async def open_local_executor(
    suite: Suite,
    ids: Sequence[str],
    settings: Settings,
    spent: float = 0.0,
    start: AgentFactory | None = None,
) -> AsyncIterator[LocalExecutor]:
    """Start the agent and its models. Whatever would spoil the run raises `InputError` here."""
    require_secrets(settings)
    storable_settings(settings)  # so that a worker knows their secrets too
    start = start or find_agent(settings.agent)
    features.check_settings(settings)
    imports = agent_scope(suite.imports, settings.agent)
    async with ModelPool(settings, spent) as models, AsyncExitStack() as stack:
        with activated(imports):
            await suite.prepare(ids, settings, models)
            agent = await stack.enter_async_context(open_agent(start, settings, models))
        # The reference plan is Misstep's own run, unless the user sets it on a live world.
        is_under_test = not agent_traits(settings.agent).sees_plan or suite.source.kind == "live"
        context = RunContext(suite, agent, settings, models, is_under_test)
        yield LocalExecutor(context, models.budget, imports)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Work through the items, taking each only when there is room. The first error ends it all."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)
            await asyncio.sleep(0)  # work that never waits must still let Ctrl-C in

    try:
        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(worker()) for _ in range(at_once)]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    if any(task.cancelled() for task in workers):  # a task group takes that for a normal end
        raise RunStopped("an agent, a tool, a check or a hook cancelled the task that ran it")


def episode_concurrency(suite: Suite, settings: Settings) -> int:
    """How many episodes run at once."""
    source = suite.source
    if source.kind == "resettable":
        return 1
    if any(source.tools[name].writes for name in shared_tools(source)):
        return settings.concurrency or 1  # one episode could see, or undo, another's writes
    # The embedded server has one slot, and taking turns would only spoil its prompt cache.
    models = [settings.user_model or ""]
    if agent_traits(settings.agent).needs_model:
        models.append(settings.model)
    embedded = any(model.partition("/")[0] == "local" for model in models)
    each = 1 if embedded else DEFAULT_CONCURRENCY
    return settings.concurrency or each * (settings.workers or 1)


def with_variants(tasks: Mapping[str, Fingerprint], settings: Settings) -> dict[str, Fingerprint]:
    recipe = tool_changes(settings)
    if recipe is None or recipe.alone:
        return dict(tasks)
    return {
        variant_id(task, unfamiliar=unfamiliar): fingerprint
        for task, fingerprint in tasks.items()
        for unfamiliar in (False, True)
    }
