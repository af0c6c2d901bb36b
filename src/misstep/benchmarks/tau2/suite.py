"""One τ²-bench domain as a suite."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache, cached_property, lru_cache
from typing import cast

from msgspec.structs import replace

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.data import DomainFiles
from misstep.benchmarks.tau2.domains.toolkit import Domain
from misstep.benchmarks.tau2.environment import Environment
from misstep.benchmarks.tau2.options import Options
from misstep.benchmarks.tau2.records import DETAILS, Mode, TaskRecord
from misstep.benchmarks.tau2.reward import needs_judge
from misstep.benchmarks.tau2.scene import SCRIPTED_AGENTS, Tau2Scene, user_tools
from misstep.benchmarks.tau2.scoring import NO_JUDGE, score, skips_judge
from misstep.benchmarks.tau2.wording import Wording
from misstep.core.chat import Models
from misstep.core.errors import InputError
from misstep.core.paths import assign
from misstep.core.records import Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.state import Clock
from misstep.core.tasks import SOLO_TWIN, Task
from misstep.core.values import digest
from misstep.core.world import Tools, World, WorldKind
from misstep.episodes.scene import Scene, Setup
from misstep.episodes.suite import Fingerprint, States, Suite
from misstep.grading.evidence import Evidence, Grade, Route
from misstep.grading.pairing import pair_up
from misstep.worlds.source import Start

_TELECOM_ID = re.compile(r"\[(?P<issue>\w+)\].*\[PERSONA:(?P<persona>\w+)\]")


def load(domain: str, settings: Settings) -> Suite:
    return Tau2Suite(DomainFiles(domain, settings, Options(settings).verify), settings)


class DomainSource:
    kind: WorldKind = "forkable"

    def __init__(self, domain: Domain, tools: Tools, solo: bool) -> None:
        self.domain, self.tools, self.solo = domain, tools, solo
        self.fingerprint = digest(tools)

    def open(self, start: Start) -> AbstractAsyncContextManager[World]:
        return nullcontext(Environment(self.domain, start.state, solo=self.solo, tools=self.tools))


class Tau2Suite(Suite):
    def __init__(self, files: DomainFiles, settings: Settings) -> None:
        self.name, self.files, self.options = f"tau2/{files.name}", files, Options(settings)
        self.domain, self.state = self.files.domain, self.files.state
        if self.options.mode in ("solo", "both") and self.domain.user is None:
            raise InputError(f"{self.name} has no solo mode; telecom and mock have")
        self.wording = Wording(self.files.folder, self.domain, self.options.own_wording)
        self.policy, self.guidelines = cache(self.files.policy), cache(self.files.guidelines)
        self._source, self._task = cache(self._new_source), lru_cache(256)(self._new_task)
        solo = self.options.mode == "solo"
        self.source, self.instructions = self._source(solo), self.policy(solo)
        self.max_steps = self.options.steps + 1  # so that τ²'s own limit comes first

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        options, found = self.options, {}
        limits = options.steps, options.errors, options.enforce_protocol
        shared = digest(
            [self.files.fingerprint, self.wording.fingerprint, self.instructions, limits]
        )
        for task_id in self._ids():
            record, mode = self._record(task_id)
            if record.allows(mode):
                setup = [shared, mode, replace(record, evaluation_criteria=None, description=None)]
                checks = [record.evaluation_criteria, options.evaluation, options.skip_judge]
                found[task_id] = Fingerprint(digest(setup), digest(checks))
        return found

    def task(self, task_id: str) -> Task:
        return self._task(task_id)

    def task_from(self, record: TaskRecord, mode: Mode) -> Task:
        """The task for any record of this domain's, such as one from a results file."""
        case, criteria = Case(self.domain, self.state, record, mode), record.evaluation_criteria
        named, says = _TELECOM_ID.fullmatch(record.id), criteria and criteria.communicate_info
        return Task(
            id=record.id,
            prompt=(case.solo and record.ticket) or record.user_scenario.request,
            tags={"mode": mode, **(named.groupdict() if named else {})},
            plan=case.plan,
            expect={"says": says} if says else {},
            solo=case.solo,
            data=case,
        )

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        chosen = [self._record(task_id) for task_id in ids]
        evaluation = self.options.evaluation
        judged = [r.id for r, _ in chosen if needs_judge(r.evaluation_criteria, evaluation)]
        talks = any(mode != "solo" for _, mode in chosen) and settings.agent not in SCRIPTED_AGENTS
        if talks:
            for with_tools in (False, True):
                self.guidelines(with_tools)
            await models.get("user")
        if judged and not skips_judge(self.options, settings):
            if not settings.judge_model:
                raise InputError(f"the task {judged[0]} of {self.name} needs a judge: {NO_JUDGE}")
            await models.get("judge")

    def instructions_for(self, task: Task) -> str:
        return self.wording.agent_prompt(task.data, self.policy(task.solo))

    def user_prompt(self, task: Task) -> str:
        case: Case = task.data
        guidelines = self.guidelines(bool(user_tools(case, list(self.tools_for(task).values()))))
        return self.wording.fill("user", guidelines=guidelines, scenario=case.scenario)

    def tools_for(self, task: Task) -> Tools:
        return self._source(task.solo).tools

    def start(self, task: Task, seed: int) -> Start:
        return Start(task.data.start, Clock(self.now), f"{seed}/{task.id}")

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        return self._source(task.solo).open(self.start(task, seed))

    def scene(self, setup: Setup) -> Scene:
        greeting, user_prompt = self.wording.fill("greeting"), self.user_prompt(setup.task)
        return Tau2Scene(setup, self.options, greeting, user_prompt)

    async def evidence(
        self, task: Task, episode: Episode, states: States, settings: Settings, models: Models
    ) -> Evidence:
        """The plan has one route, which the task has already walked."""
        case: Case = task.data
        bare = await super().evidence(replace(task, plan=None), episode, states, settings, models)
        pairing = pair_up(case.walk.moves, bare.calls, bare.tools)
        return replace(bare, task=task, route=Route(case.walk, case.solved, pairing))

    async def grade(self, evidence: Evidence) -> Grade:
        return await score(evidence, self.options, self.wording)

    async def recorded_states(self, task: Task, episode: Episode, seed: int) -> States:
        case: Case = task.data
        # A results file may leave out the task's history, and upstream then does without it.
        skipped = episode.details.get(DETAILS, {}).get("without_history")
        start = final = case.before_history if skipped else case.start
        for _, call in calls_in(episode.events):
            for change in call.changes:
                final = assign(final, change.path, change.after)
        return States(start, final)

    def _new_source(self, solo: bool) -> DomainSource:
        return DomainSource(self.domain, self.wording.tools(solo), solo)

    def _ids(self) -> Iterator[str]:
        for task_id in self.files.split(self.options.split):
            yield task_id
            if self.options.mode == "both":
                yield task_id + SOLO_TWIN

    def _record(self, task_id: str) -> tuple[TaskRecord, Mode]:
        mode = self.options.mode
        if mode == "both":
            mode = "solo" if task_id.endswith(SOLO_TWIN) else "dual"
        return self.files.task(task_id.removesuffix(SOLO_TWIN)), cast(Mode, mode)

    def _new_task(self, task_id: str) -> Task:
        task = self.task_from(*self._record(task_id))
        unverified = {} if self.options.verify else {"data": "unverified"}
        tags = {**task.tags, "wording": self.wording.label, **unverified}
        return replace(task, id=task_id, tags=tags)
