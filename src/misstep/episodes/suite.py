"""A suite: tasks, a world and the rules of play. Benchmarks and users' files are all suites."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import NamedTuple

import msgspec

from misstep.core.chat import Models
from misstep.core.compare import Change, Rules, differences
from misstep.core.errors import InputError, unknown
from misstep.core.frozen import Snapshot
from misstep.core.paths import assign
from misstep.core.records import Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.state import DEFAULT_START, Clock
from misstep.core.statistics import Metrics, Slices
from misstep.core.tasks import Task
from misstep.core.values import plain
from misstep.core.world import Tools, World
from misstep.episodes.scene import Scene, Setup
from misstep.grading.checks import run_checks
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.grading.metrics import trajectory_metrics
from misstep.grading.routes import closest_route
from misstep.worlds.guard.calls import Guard
from misstep.worlds.source import Start, ToolSource

# The ways to stop that are within an episode's limits.
CLEAN_STOPS = frozenset({"finished", "gave_up", "user_stop", "agent_stop"})

LATE_CHANGES = "late_changes"  # a key of `details`

# The `-o` keys that work on every suite.
ENGINE_OPTIONS = (
    "aids",
    "attach",
    "catalogue",
    "diagnosis",
    "enforce",
    "hint",
    "mode",
    "retriever",
    "unfamiliar",
    "vote",
    "embeddings_url",
    "satisfy",
)


class Fingerprint(NamedTuple):
    setup: str  # of all that the agent can meet: prompt, instructions, tools and state
    checks: str  # of what is expected
    own: str = ""  # of the set-up less `Suite.shared`, where a suite tells the two apart


class States(NamedTuple):
    start: Snapshot
    final: Snapshot


def keep_late_changes(episode: Episode, seen: Snapshot, final: Snapshot) -> None:
    """Record how the state changed after the last call, as when an agent has tools of its own."""
    if changes := list(differences(seen, final)):
        episode.details[LATE_CHANGES] = plain(changes)


def with_late_changes(state: Snapshot, episode: Episode) -> Snapshot:
    """The state that an episode's calls leave, with the changes that none of them made."""
    for change in msgspec.convert(episode.details.get(LATE_CHANGES, []), list[Change]):
        state = assign(state, change.path, change.after)
    return state


class Suite(ABC):
    """Subclasses set the attributes, load the tasks, and override whatever else differs."""

    name: str
    source: ToolSource
    instructions: str = ""
    # What its tool servers say about their tools. No fingerprint covers it, since a server may
    # word it anew at each start; an episode that was given some stores its system prompt.
    server_instructions: str = ""
    state: Snapshot = {}
    now: datetime = DEFAULT_START
    compare: Rules = ()
    max_steps: int | None = None
    guard: Guard | None = None  # over Misstep's own runs, where the tools are a user's
    default_faults: str | None = None  # the conditions to run when `--faults` names none
    # A digest of each part that all tasks share. An edit to one is compared, not set aside.
    shared: Mapping[str, str] = {}

    @property
    @abstractmethod
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        """Every task's id, in order, with its fingerprint."""

    @abstractmethod
    def task(self, task_id: str) -> Task:
        """Load one task."""

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        """Raise `InputError` for whatever would spoil a run of these tasks, before it spends."""
        return

    def instructions_for(self, task: Task) -> str:
        return self.instructions

    def system_prompt(self, task: Task) -> str:
        """All that the agent is told: the suite's instructions, then its tool servers'."""
        return "\n\n".join(filter(None, [self.instructions_for(task), self.server_instructions]))

    def user_prompt(self, task: Task) -> str:
        """What the task's user is told, where the suite keeps that outside `task.user`."""
        return ""

    def tools_for(self, task: Task) -> Tools:
        """The task's own tools, where they are not the whole suite's."""
        return self.source.tools

    def start(self, task: Task, seed: int) -> Start:
        state = self.state
        for path, value in task.state:
            state = assign(state, path, value)
        return Start(state, Clock(self.now), f"{seed}/{task.id}")

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        """A fresh world for the task, with no faults or other wrappers."""
        return self.source.open(self.start(task, seed))

    def scene(self, setup: Setup) -> Scene:
        """The rules of play."""
        return Scene(setup)

    def plain_evidence(
        self, task: Task, episode: Episode, states: States, settings: Settings, models: Models
    ) -> Evidence:
        """What the record shows by itself, with no run of the reference."""
        return Evidence(
            task=task,
            episode=episode,
            calls=dict(calls_in(episode.events)),
            tools=self.tools_for(task),
            kind=self.source.kind,
            start=states.start,
            final=states.final,
            compare=self.compare,
            settings=settings,
            models=models,
        )

    async def evidence(
        self, task: Task, episode: Episode, states: States, settings: Settings, models: Models
    ) -> Evidence:
        evidence = self.plain_evidence(task, episode, states, settings, models)
        if task.plan is not None:
            evidence.route = await closest_route(
                task.plan, evidence, lambda: self.open(task, settings.seed)
            )
        return evidence

    async def grade(self, evidence: Evidence) -> Grade:
        episode, grade = evidence.episode, Grade(await run_checks(evidence.task.expect, evidence))
        if episode.stop not in CLEAN_STOPS:
            grade.checks["limits"] = Failure(episode.error or f"it ended with {episode.stop}")
        if evidence.route:
            grade.metrics = trajectory_metrics(evidence.route, evidence)
            grade.tags["plan_length"] = str(len(evidence.route.walk.moves))
        return grade

    async def recorded_states(self, task: Task, episode: Episode, seed: int) -> States:
        """The states of a stored episode, from the changes that it records. No call is run."""
        if self.source.kind == "live":
            start = self.start(task, seed).state
        else:
            async with self.open(task, seed) as world:
                start = world.state
        final = start
        for _, call in calls_in(episode.events):
            for change in call.changes:
                final = assign(final, change.path, change.after)
        return States(start, with_late_changes(final, episode))


class Family(NamedTuple):
    """An entry in `misstep.suites`: one suite, or several under one prefix, such as `tau2/…`."""

    members: Mapping[str, str]  # each full name, with a line about it
    load: Callable[[str, Settings], Suite]
    # Figures that follow from a run's metrics and slices, such as a composite score.
    derive: Callable[[Metrics, Slices], Metrics] | None = None
    amounts: tuple[str, ...] = ()  # its metrics that are no rates, even when under 1


def check_options(settings: Settings, known: Sequence[str]) -> None:
    """Refuse an `-o` key that neither the suite nor the engine takes."""
    for key in settings.options:
        if key not in known and key not in ENGINE_OPTIONS:
            raise InputError(unknown("option", key, [*known, *ENGINE_OPTIONS]))
