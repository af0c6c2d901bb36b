"""One τ²-bench domain as a suite."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache, cached_property, lru_cache, partial

from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.benchmarks.tau2 import Tau2Options
from misstep.benchmarks.tau2.conduct import review_conduct, within_policy
from misstep.benchmarks.tau2.data import DomainFiles
from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.domains.toolkit import Tau2Domain
from misstep.benchmarks.tau2.grading import NO_JUDGE, grade_episode, skips_judge
from misstep.benchmarks.tau2.orchestrator import Tau2Orchestrator, user_tools
from misstep.benchmarks.tau2.prompts import Tau2Prompts
from misstep.benchmarks.tau2.records import DETAILS, Tau2Mode, Tau2Task
from misstep.benchmarks.tau2.scoring import needs_judge
from misstep.benchmarks.tau2.world import PreparedTask, Tau2World
from misstep.core.chat import Models
from misstep.core.errors import InputError
from misstep.core.records import Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.state import Clock, set_path
from misstep.core.task import EpisodeKey, Task, variant_id
from misstep.core.values import digest
from misstep.core.world import Tools, World, WorldKind, WorldStart
from misstep.episodes.orchestrator import EpisodeConfig, Orchestrator
from misstep.episodes.suite import EpisodeStates, Fingerprint, Suite
from misstep.grading.alignment import align_calls
from misstep.grading.conduct import ConductReview
from misstep.grading.context import CheckContext, Grade, Route

DOMAIN_TAG = "domain"

_TELECOM_ID = re.compile(r"\[(?P<issue>\w+)\].*\[PERSONA:(?P<persona>\w+)\]")


def load(domain: str, settings: Settings) -> Suite:
    """Load the suite of one domain, such as `retail`."""
    options = Tau2Options.of(settings.options)
    if options.domain not in ((), (domain,)):
        raise InputError(f"-o domain is for tau2/all, and tau2/{domain} has only the one")
    return Tau2Suite(DomainFiles(domain, settings, options.verify), settings)


class DomainSource:
    """A domain as a tool source."""

    kind: WorldKind = "forkable"
    shows_all_state = True

    def __init__(self, domain: Tau2Domain, tools: Tools, solo: bool) -> None:
        self.domain, self.tools, self.solo = domain, tools, solo
        self.fingerprint = digest(tools)

    def open(self, start: WorldStart) -> AbstractAsyncContextManager[World]:
        return nullcontext(Tau2World(self.domain, start.state, solo=self.solo, tools=self.tools))


class Tau2Suite(Suite):
    """One domain's tasks, in the split and mode that the options choose.

    As a part of `tau2/all`, it puts the domain's name before each id.
    """

    def __init__(self, files: DomainFiles, settings: Settings, *, is_part: bool = False) -> None:
        self.prefix = f"{files.name}/" if is_part else ""
        self.name, self.files = f"tau2/{files.name}", files
        self.options = Tau2Options.of(settings.options)
        self.domain, self.state = self.files.domain, self.files.state
        needs_solo = self.options.mode == "solo" or (self.options.mode == "both" and not is_part)
        if needs_solo and self.domain.user is None:
            raise InputError(f"{self.name} has no solo mode; telecom and mock have")
        self.prompts = Tau2Prompts(
            self.files.folder, self.domain, self.options.wording == "misstep"
        )
        self.policy, self.guidelines = cache(self.files.policy), cache(self.files.guidelines)
        self._source, self._task = cache(self._new_source), lru_cache(256)(self._new_task)
        solo = self.options.mode == "solo"
        self.source, self.instructions = self._source(solo), self.policy(solo)
        self.max_steps = self.options.steps + 1  # so that τ²'s own limit comes first

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        options, found = self.options, {}
        limits = options.steps, options.errors, options.protocol == "strict"
        shared = digest(
            [self.files.fingerprint, self.prompts.fingerprint, self.instructions, limits]
        )
        for task_id in self._ids():
            record, mode = self._record(task_id)
            if record.allows(mode):
                setup = [shared, mode, replace(record, evaluation_criteria=None, description=None)]
                checks = [record.evaluation_criteria, options.evaluation, options.judge == "skip"]
                found[task_id] = Fingerprint(digest(setup), digest(checks))
        return found

    def domain_suite(self, name: str) -> "Tau2Suite":
        """Return itself, if this is its domain."""
        if DOMAINS.get(name) is not self.domain:
            raise InputError(f"a task of tau2/{name} cannot be graded on {self.name}")
        return self

    def task(self, task_id: str) -> Task:
        return self._task(task_id)

    def task_from(self, record: Tau2Task, mode: Tau2Mode) -> Task:
        """Return the task for any record of this domain's, such as one from a results file."""
        prepared, criteria = (
            PreparedTask(self.domain, self.state, record, mode),
            record.evaluation_criteria,
        )
        named, says = _TELECOM_ID.fullmatch(record.id), criteria and criteria.communicate_info
        is_variant = prepared.solo and self.options.mode == "both"
        return Task(
            id=variant_id(self.prefix + record.id, solo=is_variant),
            prompt=(prepared.solo and record.ticket) or record.user_scenario.request,
            tags={
                DOMAIN_TAG: self.files.name,
                "mode": mode,
                **(named.groupdict() if named else {}),
            },
            plan=prepared.plan,
            complete_plan=partial(within_policy, prepared),
            expect={"says": says} if says else {},
            solo=prepared.solo,
            data=prepared,
        )

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        chosen = [self._record(task_id) for task_id in ids]
        evaluation = self.options.evaluation
        judged = [r.id for r, _ in chosen if needs_judge(r.evaluation_criteria, evaluation)]
        talks = (
            any(mode != "solo" for _, mode in chosen)
            and not agent_traits(settings.agent).is_baseline
        )
        if talks:
            for with_tools in (False, True):
                self.guidelines(with_tools)
            await models.get("user")
        if judged and not skips_judge(self.options, settings):
            if not settings.judge:
                raise InputError(f"the task {judged[0]} of {self.name} needs a judge: {NO_JUDGE}")
            await models.get("judge")

    def instructions_for(self, task: Task) -> str:
        return self.prompts.agent_prompt(task.data, self.policy(task.solo))

    def user_prompt(self, task: Task) -> str:
        prepared: PreparedTask = task.data
        guidelines = self.guidelines(
            bool(user_tools(prepared, list(self.tools_for(task).values())))
        )
        return self.prompts.fill("user", guidelines=guidelines, scenario=prepared.scenario)

    def tools_for(self, task: Task) -> Tools:
        return self._source(task.solo).tools

    def start(self, task: Task, seed: int) -> WorldStart:
        return WorldStart(task.data.start, Clock(self.now), f"{seed}/{task.id}")

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        return self._source(task.solo).open(self.start(task, seed))

    def orchestrator(self, config: EpisodeConfig) -> Orchestrator:
        greeting, user_prompt = self.prompts.fill("greeting"), self.user_prompt(config.task)
        return Tau2Orchestrator(config, self.options, greeting, user_prompt)

    async def check_context(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        """The plan has one route, which the task has already walked."""
        prepared: PreparedTask = task.data
        bare = await super().check_context(
            replace(task, plan=None), episode, states, settings, models
        )
        alignment = align_calls(prepared.trace.calls, bare.calls, bare.tools)
        return replace(bare, task=task, route=Route(prepared.trace, prepared.solved, alignment))

    async def grade(self, context: CheckContext) -> Grade:
        return await grade_episode(context, self.options, self.prompts)

    def review_conduct(self, context: CheckContext) -> ConductReview | None:
        return review_conduct(context)

    async def recorded_states(self, task: Task, episode: Episode, seed: int) -> EpisodeStates:
        prepared: PreparedTask = task.data
        # A results file may leave out the task's history, and upstream then does without it.
        skipped = episode.details.get(DETAILS, {}).get("without_history")
        start = final = prepared.before_history if skipped else prepared.start
        for _, call in calls_in(episode.events):
            for change in call.changes:
                final = set_path(final, change.path, change.after)
        return EpisodeStates(start, final)

    def _new_source(self, solo: bool) -> DomainSource:
        return DomainSource(self.domain, self.prompts.tools(solo), solo)

    def _ids(self) -> Iterator[str]:
        for task_id in self.files.split(self.options.split):
            yield self.prefix + task_id
            if self.options.mode == "both" and self.domain.user:
                yield variant_id(self.prefix + task_id, solo=True)

    def _record(self, task_id: str) -> tuple[Tau2Task, Tau2Mode]:
        key, mode = EpisodeKey.parse(task_id), self.options.mode
        if mode == "both":
            mode = "solo" if key.variant.solo else "dual"
        elif mode == "conversation":  # as suite files call it
            mode = "dual"
        return self.files.task(key.task.removeprefix(self.prefix)), mode

    def _new_task(self, task_id: str) -> Task:
        task = self.task_from(*self._record(task_id))
        unverified = {} if self.options.verify else {"data": "unverified"}
        tags = {**task.tags, "wording": self.prompts.label, **unverified}
        return replace(task, id=task_id, tags=tags)
