"""Several τ²-bench domains as one suite, which hands each task to its domain's own."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from itertools import chain, zip_longest

from misstep.benchmarks.download import chosen_domains
from misstep.benchmarks.tau2 import Tau2Options
from misstep.benchmarks.tau2.data import DomainFiles, folder_with
from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.suite import DOMAIN_TAG, Tau2Suite
from misstep.core.chat import Models
from misstep.core.errors import InputError, unknown
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import digest
from misstep.core.world import Tools, World, WorldKind, WorldStart
from misstep.episodes.orchestrator import EpisodeConfig, Orchestrator
from misstep.episodes.suite import EpisodeStates, Fingerprint, Suite
from misstep.grading.conduct import ConductReview
from misstep.grading.context import CheckContext, Grade

LEADERBOARD_DOMAINS = ("retail", "airline", "telecom")


class _Catalogue:
    """The tools of all the domains, to list and to draw distractors from. It has no world."""

    kind: WorldKind = "forkable"
    shows_all_state = True

    def __init__(self, tools: Tools) -> None:
        self.tools, self.fingerprint = tools, digest(tools)

    def open(self, start: WorldStart) -> AbstractAsyncContextManager[World]:
        raise InputError("each domain of tau2/all has its own world; name one, as in tau2/retail")


class AllDomainsSuite(Suite):
    """The tasks of several domains, with ids such as `retail/0`."""

    name = "tau2/all"

    def __init__(self, settings: Settings) -> None:
        options = Tau2Options.of(settings.options)
        names = chosen_domains(options.domain or LEADERBOARD_DOMAINS, DOMAINS)
        if options.mode == "solo" and not options.domain:
            names = [name for name in names if DOMAINS[name].user]
        folder_with(names, settings)  # one download, and not one for each
        self.domains = {
            name: Tau2Suite(DomainFiles(name, settings, options.verify), settings, is_part=True)
            for name in names
        }
        tools = (suite.source.tools.items() for suite in self.domains.values())
        self.source = _Catalogue(dict(chain(*tools)))
        self.max_steps = self.domains[names[0]].max_steps

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        """The domains take turns, so that `--limit` draws on each."""
        rounds = zip_longest(*(suite.fingerprints.items() for suite in self.domains.values()))
        return dict(filter(None, chain(*rounds)))

    def domain_suite(self, name: str) -> Tau2Suite:
        """Return the suite of one of its domains."""
        if name not in self.domains:
            raise InputError(f"{self.name}: {unknown('domain', name, self.domains)}")
        return self.domains[name]

    def task(self, task_id: str) -> Task:
        return self.domain_suite(task_id.partition("/")[0]).task(task_id)

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        for suite in self.domains.values():
            await suite.prepare([i for i in ids if i.startswith(suite.prefix)], settings, models)

    def instructions_for(self, task: Task) -> str:
        return self._owner(task).instructions_for(task)

    def user_prompt(self, task: Task) -> str:
        return self._owner(task).user_prompt(task)

    def tools_for(self, task: Task) -> Tools:
        return self._owner(task).tools_for(task)

    def start(self, task: Task, seed: int) -> WorldStart:
        return self._owner(task).start(task, seed)

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        return self._owner(task).open(task, seed)

    def orchestrator(self, config: EpisodeConfig) -> Orchestrator:
        return self._owner(config.task).orchestrator(config)

    async def check_context(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        return await self._owner(task).check_context(task, episode, states, settings, models)

    async def grade(self, context: CheckContext) -> Grade:
        return await self._owner(context.task).grade(context)

    def review_conduct(self, context: CheckContext) -> ConductReview | None:
        return self._owner(context.task).review_conduct(context)

    async def recorded_states(self, task: Task, episode: Episode, seed: int) -> EpisodeStates:
        return await self._owner(task).recorded_states(task, episode, seed)

    def _owner(self, task: Task) -> Tau2Suite:
        return self.domains[task.tags[DOMAIN_TAG]]
