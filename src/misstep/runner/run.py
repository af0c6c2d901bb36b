"""Starting a run: choosing its episodes, running many at once, and storing each as it ends.

`start_run` is the entry point. It loads the suite, lists an `EpisodeKey` for every episode, and
opens an `Executor`, which takes each key through `episode.run_and_grade`. A `RunWriter` commits the
results to the run file, one by one.
"""

import asyncio
from collections import Counter
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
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
from misstep.agents import agent_traits, open_agent
from misstep.agents.base import AgentFactory, code_of
from misstep.core.errors import (
    InputError,
    RunStopped,
    unknown,
)
from misstep.core.faults import parse_conditions
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.task import EpisodeKey, variant_id
from misstep.core.world import shared_tools
from misstep.episodes.suite import Fingerprint, Suite
from misstep.features.unfamiliar import tool_changes
from misstep.models import ModelPool
from misstep.models.pricing import Budget
from misstep.runner.code_files import code_digests
from misstep.runner.episode import FinishedEpisode, RunContext, SaveEpisode, run_and_grade
from misstep.runner.grader import Grader, ran_to_end
from misstep.runner.runfile import (
    RunFile,
    RunHeader,
    new_header,
    new_run_path,
    refuse_existing,
    require_secrets,
    storable_settings,
)
from misstep.runner.sharing import (
    KeepReplies,
    SharedReply,
    SharedTrials,
    Trial,
    is_sharing,
    trial_of,
)
from misstep.suites.loader import load_suite, portable_source
from misstep.worlds.import_scope import ImportScope
from misstep.worlds.loader import activated, agent_scope

DEFAULT_CONCURRENCY = 16
APPLICATION_CONCURRENCY = 8  # each episode has processes and database connections of its own
MAX_OUTAGES_IN_A_ROW = 50  # episodes that got no reply from their model, before the run stops

T = TypeVar("T")


class Progress:
    """Receives the news of a run, and shows nothing. The command line subclasses it."""

    path: Path | None = None
    others: Sequence[Path] = ()  # where one command makes several runs

    def start(self, path: Path, total: int | None) -> None:
        """Note that the run file exists, and how many episodes are to come, if that is known."""
        self.path = path

    def advance(self, episode: Episode) -> None:
        """Note that an episode has been stored."""

    def warn(self, message: str) -> None:
        """Note something that the user should know."""


class EpisodeBatch(NamedTuple):
    """The episodes that an executor is asked for."""

    keys: Sequence[EpisodeKey]
    ungraded: Mapping[EpisodeKey, Episode]  # those that have run already, and only need grading
    concurrency: int
    replies: Sequence[SharedReply] = ()  # those that their trials have paid for already


class Executor(Protocol):
    """Runs and grades episodes: `LocalExecutor` in this process, `DaskExecutor` on a cluster.

    To collect some episodes, four at a time:

        async with open_executor("shop", suite, ids, settings) as executor:
            await executor.run(EpisodeBatch(keys, {}, concurrency=4), finished.append)
    """

    budget: Budget

    async def run(
        self, batch: EpisodeBatch, save: SaveEpisode, keep: KeepReplies | None = None
    ) -> None:
        """Hand each episode to `save` as it ends. May raise `RunStopped`.

        With `keep`, the episodes of a trial share their requests, and it is given the replies.
        """


class PreparedRun(NamedTuple):
    """A run that is ready to begin, and has no file yet."""

    suite: Suite
    tasks: dict[str, Fingerprint]  # by stored id
    keys: list[EpisodeKey]
    header: RunHeader
    executor: Executor


async def start_run(
    source: str,
    settings: Settings,
    out: Path | None,
    progress: Progress,
    start_agent: AgentFactory | None = None,
) -> Path:
    """Run a suite into a new run file, and return its path.

    Bad input is refused before the file is made. `start_agent` replaces the agent that the
    settings name.
    """
    if out:
        refuse_existing(out)
    async with prepare_run(source, settings, start_agent) as prepared:
        path = out or new_run_path(prepared.suite.name)
        RunFile.create(path, prepared.header, prepared.tasks)
        with RunFile.writing(path) as run:
            progress.start(run.path, len(prepared.keys))
            await RunWriter(run, prepared.suite, prepared.executor, progress).record(prepared.keys)
    return path


@asynccontextmanager
async def prepare_run(
    source: str, settings: Settings, start_agent: AgentFactory | None = None
) -> AsyncIterator[PreparedRun]:
    """Load the suite, list the run's episodes, and start its agent and models."""
    suite = load_suite(source, settings)
    settings = suite.with_defaults(settings)
    tasks, code = select_tasks(suite, settings), code_digests(settings.agent, suite)
    keys = episode_keys(tasks, settings)
    async with open_executor(source, suite, tasks, settings, start_agent=start_agent) as executor:
        header = new_header(suite.name, portable_source(source), settings, tasks)
        header.planned, header.shared, header.code = len(keys), dict(suite.shared), code
        if "instructions" in suite.shared and not suite.application:
            header.instructions = suite.instructions
        await suite.discover_tools()
        header.tools = _which_tools_write(suite)
        yield PreparedRun(suite, tasks, keys, header, executor)


def _which_tools_write(suite: Suite) -> dict[str, bool]:
    return {spec.name: spec.writes for spec in suite.source.tools.values() if spec.actor == "agent"}


def select_tasks(suite: Suite, settings: Settings) -> dict[str, Fingerprint]:
    """Return the tasks that `--task` and `--limit` choose, with their variants, by stored id."""
    known = suite.fingerprints
    for task in settings.task:
        if task not in known:
            raise InputError(f"{suite.name}: {unknown('task', task, known)}")
    wanted = {*settings.task, *(variant_id(task, solo=True) for task in settings.task)}
    ids = [task for task in known if not wanted or task in wanted][: settings.limit]
    if not ids:
        raise InputError(f"{suite.name} has no tasks, so there is nothing to measure")
    return with_variants({task: known[task] for task in ids}, settings)


def with_variants(tasks: Mapping[str, Fingerprint], settings: Settings) -> dict[str, Fingerprint]:
    """Return a suite's tasks, each followed by its unfamiliar variant if the run has both."""
    changes = tool_changes(settings)
    if changes is None or changes.alone:
        return dict(tasks)
    return {
        variant_id(task, unfamiliar=unfamiliar): fingerprint
        for task, fingerprint in tasks.items()
        for unfamiliar in (False, True)
    }


def suite_ids(stored_ids: Iterable[str]) -> list[str]:
    """Return the ids under which the suite lists these tasks, without repeats."""
    return list(dict.fromkeys(EpisodeKey.parse(task).suite_id for task in stored_ids))


def episode_keys(stored_ids: Collection[str], settings: Settings) -> list[EpisodeKey]:
    """Return a key for each trial of each task, under each fault condition.

    Every task's first trial comes before any second, so that a run cut short is still broad.
    """
    conditions = parse_conditions(settings.faults)
    return [
        EpisodeKey.parse(task, trial, faults)
        for trial in range(settings.trials)
        for task in stored_ids
        for faults in conditions
    ]


class RunWriter:
    """The one writer of a run file: it has an executor run episodes, and stores each as it ends."""

    def __init__(self, run: RunFile, suite: Suite, executor: Executor, progress: Progress) -> None:
        self.run, self._executor, self._progress = run, executor, progress
        self._suite = suite
        self._concurrency = episode_concurrency(suite, run.header.settings)
        self._outages_in_a_row = 0
        self._has_warned_of_reader = False
        self._errored: set[EpisodeKey] = set()  # those that a new episode may replace
        self._unfinished = Counter[Trial]()  # episodes, of each trial that shares its requests

    async def record(self, keys: Sequence[EpisodeKey]) -> None:
        """Run these episodes into the file. If the run has to stop early, its header says why."""
        header, ungraded = self.run.header, {}
        for episode in self.run.episodes(outcome="errored"):
            self._errored.add(key := EpisodeKey.of(episode))
            if ran_to_end(episode):
                ungraded[key] = episode
        batch, keep = EpisodeBatch(keys, ungraded, self._concurrency), None
        try:
            if is_sharing(header.settings):
                self._unfinished = Counter(map(trial_of, keys))
                paid = [
                    r for r in self.run.shared_replies() if trial_of(r.payer) in self._unfinished
                ]
                batch, keep = batch._replace(replies=paid), self.run.keep_replies
            await self._executor.run(batch, self._save, keep)
        except RunStopped as error:
            header.stopped = str(error)
            self._progress.warn(f"The run stopped early: {error}")
        finally:
            header.spent = self._executor.budget.spent
            header.tools |= _which_tools_write(self._suite)  # an application shows them as it runs
            header.add_notes(self._suite.closing_notes())
            with suppress(RunStopped):  # the disk is full, which has been reported
                self.run.save_header()

    def _save(self, finished: FinishedEpisode) -> None:
        episode = finished.episode
        if self._errored:
            self._keep_earlier_attempts(episode)
        self.run.save(episode)
        if finished.is_provisional:
            return
        if self._unfinished and not finished.is_outage:
            self._count_towards_trial(episode)
        has_new_models = episode.models and self.run.header.add_models(episode.models)
        if self.run.header.add_notes(episode.notes) or has_new_models:
            self.run.save_header()
        if not self._has_warned_of_reader and (log := episode.reader_log) and log.problem:
            self._has_warned_of_reader = True  # a comparison prints no run's own notes
            self._progress.warn(f"{log.model} is not used as the reader: {log.problem}")
        self._progress.advance(episode)
        outages = self._outages_in_a_row = self._outages_in_a_row + 1 if finished.is_outage else 0
        if outages >= MAX_OUTAGES_IN_A_ROW:
            raise RunStopped(f"{outages} episodes in a row got no reply: {episode.error}")

    def _count_towards_trial(self, episode: Episode) -> None:
        """Drop a trial's replies with its last episode.

        After an outage they stay, for `resume`. Any other error may have come from those very
        replies, so that episode is run afresh.
        """
        trial = episode.task, episode.trial
        self._unfinished[trial] -= 1
        if not self._unfinished[trial]:
            self.run.drop_replies(trial)

    def _keep_earlier_attempts(self, episode: Episode) -> None:
        """Attach to an episode the errored one that it replaces."""
        key = EpisodeKey.of(episode)
        if key in self._errored and (earlier := self.run.episode(key)):
            replaced = [replace(earlier, attempts=[])] if earlier.outcome == "errored" else []
            episode.attempts = [*earlier.attempts, *replaced]


def open_executor(
    source: str,
    suite: Suite,
    stored_ids: Iterable[str],
    settings: Settings,
    spent: float = 0.0,
    start_agent: AgentFactory | None = None,
) -> AbstractAsyncContextManager[Executor]:
    """Start the executor that the settings ask for. `spent` is what the run has cost so far."""
    ids = suite_ids(stored_ids)
    if start_agent or not (settings.workers or settings.scheduler):
        return open_local_executor(suite, ids, settings, spent, start_agent)
    if not find_spec("distributed"):
        raise InputError(
            "--workers and --scheduler need the `dask` extra: "
            "run pip install '.[dask]' in Misstep's checkout"
        )
    from misstep.runner.dask import open_dask_executor

    return open_dask_executor(source, suite, ids, settings, spent)


class LocalExecutor:
    """Runs episodes as tasks on this process's event loop."""

    def __init__(
        self, context: RunContext, budget: Budget, imports: ImportScope | None = None
    ) -> None:
        """`imports` is swapped in while episodes run. Without it, the caller does that."""
        self.context, self.budget, self.imports = context, budget, imports
        self.grader = Grader(context.suite, context.settings, context.models)

    async def run(
        self, batch: EpisodeBatch, save: SaveEpisode, keep: KeepReplies | None = None
    ) -> None:
        trials = SharedTrials(batch.keys, batch.replies, keep) if keep else None

        def run_one(key: EpisodeKey, context: RunContext = self.context) -> Awaitable[None]:
            return run_and_grade(key, context, self.grader, save, batch.ungraded.get(key))

        async def run_sharing(key: EpisodeKey) -> None:
            assert trials is not None
            with trials.models_for(key, self.context.models) as models:
                await run_one(key, self.context._replace(models=models, sharing=models))

        with activated(self.imports) if self.imports else nullcontext():
            concurrency = min(batch.concurrency, len(batch.keys))
            await for_each(batch.keys, run_sharing if trials else run_one, concurrency)


@asynccontextmanager
async def open_local_executor(
    suite: Suite,
    ids: Sequence[str],
    settings: Settings,
    spent: float = 0.0,
    start_agent: AgentFactory | None = None,
) -> AsyncIterator[LocalExecutor]:
    """Start the agent and its models. Whatever would spoil the run raises `InputError` here."""
    require_secrets(settings)
    storable_settings(settings)  # this registers their secrets, which a worker must mask too
    if start_agent and suite.application:
        raise InputError(
            f"the tools of {suite.name} are inside its application, so `serve` and `Environment` "
            "cannot offer them to another agent; use `misstep run`, with --model to try a model"
        )
    start_agent = start_agent or suite.agent_factory(settings)
    features.check_settings(settings)
    # The reference plan is Misstep's own run, unless the user sets it on a live world.
    is_under_test = not agent_traits(settings.agent).sees_plan or suite.source.kind == "live"
    imports = agent_scope(suite.imports, settings.agent)
    async with ModelPool(settings, spent) as models, AsyncExitStack() as stack:
        with activated(imports):
            await suite.prepare(ids, settings, models)
            agent = await stack.enter_async_context(open_agent(start_agent, settings, models))
        context = RunContext(suite, agent, settings, models, is_under_test, code_of(agent))
        yield LocalExecutor(context, models.budget, imports)


def episode_concurrency(suite: Suite, settings: Settings) -> int:
    """Return how many episodes run at once."""
    source = suite.source
    if source.kind == "resettable":
        return 1
    is_live_application = suite.application and source.kind == "live"
    if is_live_application or any(source.tools[name].writes for name in shared_tools(source)):
        return settings.concurrency or 1  # one episode could see, or undo, another's writes
    models = [settings.user_model or "", *settings.replacements.values()]
    traits = agent_traits(settings.agent)
    if traits.needs_model or (suite.application and traits.uses_model):
        models.append(settings.model)
    # The embedded server has one slot, and taking turns would only spoil its prompt cache.
    is_embedded = any(model.partition("/")[0] == "local" for model in models)
    usual = APPLICATION_CONCURRENCY if suite.application else DEFAULT_CONCURRENCY
    per_worker = 1 if is_embedded else usual
    return settings.concurrency or per_worker * (settings.workers or 1)


def grading_concurrency(suite: Suite | None, settings: Settings) -> int:
    """Return how many episodes to grade at once. Only a model is worth waiting on in parallel."""
    if not settings.reader or (suite and suite.source.kind == "resettable"):
        return 1
    if suite and not settings.judge:  # the agent's model reads, as in the run itself
        if suite.source.kind == "live":  # to learn whether its tools write, one would connect
            return settings.concurrency or 1
        return episode_concurrency(suite, settings)
    return settings.concurrency or DEFAULT_CONCURRENCY


async def for_each(
    items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int
) -> None:
    """Await `work` on every item, taking each only when there is room. An error ends them all."""
    queue = iter(items)

    async def worker() -> None:
        for item in queue:
            await work(item)
            await asyncio.sleep(0)  # work that never waits must still let Ctrl-C in

    try:
        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(worker()) for _ in range(concurrency)]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    if any(task.cancelled() for task in workers):  # a task group takes that for a normal end
        raise RunStopped("an agent, a tool, a check or a hook cancelled the task that ran it")
