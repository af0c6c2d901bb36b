"""`Suite`: tasks, a world and how to grade them. Benchmarks and users' files are all suites."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import NamedTuple

import msgspec

from misstep.agents import agent_traits, find_agent
from misstep.agents.base import AgentFactory
from misstep.core.chat import Models
from misstep.core.compare import Change, CompareRules, differences
from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.core.records import Episode, calls_in
from misstep.core.settings import Settings
from misstep.core.state import DEFAULT_START, Clock, Snapshot, set_path
from misstep.core.stats import Metrics, Slices
from misstep.core.tables import TableSpec
from misstep.core.task import Task
from misstep.core.values import to_plain
from misstep.core.world import Tools, ToolSource, World, WorldStart
from misstep.episodes.orchestrator import EpisodeConfig, Orchestrator
from misstep.grading.checks import run_checks
from misstep.grading.conduct import ConductReview
from misstep.grading.context import CheckContext, Failure, Grade
from misstep.grading.metrics import trajectory_metrics
from misstep.grading.reference import closest_route
from misstep.worlds.guard import EffectGuard
from misstep.worlds.import_scope import ImportScope

# The ways to stop that are within an episode's limits.
CLEAN_STOPS = frozenset({"finished", "gave_up", "user_stop", "agent_stop"})
# The parts of `Suite.shared` whose edit is a change to the agent, and not to its tasks.
AGENT_PARTS = ("instructions", "tools")


class Fingerprint(NamedTuple):
    """Digests of a task, by which two runs can tell whether they met the same one."""

    setup: str  # of all that the agent can meet: prompt, instructions, tools and state
    checks: str  # of what is expected
    own: str = ""  # of the set-up less `Suite.shared`, where a suite tells the two apart


class EpisodeStates(NamedTuple):
    """The world's state at the start and at the end of an episode."""

    start: Snapshot
    final: Snapshot


class Suite(ABC):
    """A set of tasks, with the tools that they share and the way that they are run and graded.

    A subclass sets `name` and `source`, lists and loads its tasks, and overrides whatever else
    differs:

        class Greetings(Suite):
            name, source = "greetings", PythonSource([look_up_name])

            @property
            def fingerprints(self):
                return {"hello": Fingerprint(setup="1", checks="1")}

            def task(self, task_id):
                return Task(id=task_id, prompt="Greet me.", expect={"says": ["hello"]})

    A `Task` holds its checks' settings and its plan already parsed. To write them as a suite file
    does, pass them through `grading.checks.parse_checks` and `plans.syntax.parse_plan`.
    """

    name: str
    source: ToolSource
    instructions: str = ""
    # What its tool servers say about their tools. No fingerprint covers it, since a server may
    # word it anew at each start; an episode that was given some stores its system prompt.
    server_instructions: str = ""
    state: Snapshot = {}
    now: datetime = DEFAULT_START
    compare: CompareRules = ()
    max_steps: int | None = None
    guard: EffectGuard | None = None  # over Misstep's own runs, where the tools are a user's
    imports: ImportScope | None = None  # its Python files, where they are a user's
    default_faults: str | None = None  # the conditions to run when `--faults` names none
    # The conditions whose faults the suite injects and scores itself; see `inject_own_faults`.
    own_fault_conditions: Collection[str] = ()
    injection_styles: Mapping[str, str] = {}  # its own wordings of planted text, by name
    always_offers_controls = False  # `wait` and `give_up`, which otherwise come only with faults
    # A digest of each part that all tasks share. An edit to one is compared, not set aside.
    shared: Mapping[str, str] = {}
    application: str | None = None  # an agent that brings its own tools, written as for `--agent`
    model_variables: Sequence[str] = ()  # that application's own names for a model's address

    @property
    @abstractmethod
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        """Every task's id, in order, with its fingerprint."""

    @abstractmethod
    def task(self, task_id: str) -> Task:
        """Load one task."""

    @property
    def application_prompts(self) -> Collection[str]:
        """The system prompts of its application's own that have been seen so far."""
        return ()

    def with_defaults(self, settings: Settings) -> Settings:
        """Return the settings, with the suite's own choice wherever they leave one open."""
        if settings.is_routed and not self.application:
            flag = "--replace-model" if settings.replace_model else f"--model {settings.model}"
            raise InputError(
                f"{flag} is for an application's own models, and {self.name} names no "
                "application under `agent`; give --model provider/NAME"
            )
        if settings.faults is None:
            return dataclasses.replace(settings, faults=self.default_faults)
        return settings

    def agent_factory(self, settings: Settings) -> AgentFactory:
        """Return what starts the agent that the settings name."""
        return find_agent(settings.agent)

    async def discover_tools(self) -> None:
        """Learn the tools, if only running them shows what they are. It is done at most once."""
        return

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        """Raise `InputError` for whatever would spoil a run of these tasks, before it spends."""
        return

    def closing_notes(self) -> list[str]:
        """Return what only the whole run has shown, for its summary."""
        return []

    def instructions_for(self, task: Task) -> str:
        """Return the suite's instructions to the agent for this task."""
        return self.instructions

    def system_prompt(self, task: Task) -> str:
        """Return the agent's system prompt: the suite's instructions, then its tool servers'."""
        return "\n\n".join(filter(None, [self.instructions_for(task), self.server_instructions]))

    def user_prompt(self, task: Task) -> str:
        """Return what the task's user is told, where the suite keeps that outside `task.user`."""
        return ""

    def tools_for(self, task: Task) -> Tools:
        """Return the task's tools, which may be fewer than the suite's."""
        return self.source.tools

    def start(self, task: Task, seed: int) -> WorldStart:
        """Return the state, clock and seed that the task's world starts from."""
        state = self.state
        for path, value in task.state:
            state = set_path(state, path, value)
        return WorldStart(state, Clock(self.now), f"{seed}/{task.id}", task)

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        """Open a fresh world for the task, with no faults or other wrappers."""
        return self.source.open(self.start(task, seed))

    def inject_own_faults(self, config: EpisodeConfig) -> EpisodeConfig:
        """Return an episode's inputs under one of `own_fault_conditions`, faults and all."""
        return config

    def orchestrator(self, config: EpisodeConfig) -> Orchestrator:
        """Return the orchestrator that runs one episode's turns."""
        return Orchestrator(config)

    def context_without_route(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        """Return what checks can read from the record alone, with no run of the reference."""
        traits = agent_traits(settings.agent)
        return CheckContext(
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
            system_prompt=self.system_prompt,
            follows_plan=traits.sees_plan,
            asides_are_thoughts=traits.call_style in ("text", "list"),
        )

    async def check_context(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        """Return all that checks read, including the closest route through the reference plan."""
        context = self.context_without_route(task, episode, states, settings, models)
        if task.plan is not None:
            context.route = await closest_route(
                task.plan, context, lambda: self.open(task, settings.seed)
            )
        return context

    def review_conduct(self, context: CheckContext) -> ConductReview | None:
        """Return what the agent did against rules that the suite measures and does not grade."""
        return None

    async def grade(self, context: CheckContext) -> Grade:
        """Run the task's checks, and measure the calls against the reference."""
        episode, grade = context.episode, Grade(await run_checks(context.task.expect, context))
        if episode.stop not in CLEAN_STOPS:
            grade.checks["limits"] = Failure(
                episode.error or f"the episode ended with {episode.stop}"
            )
        if context.route:
            grade.metrics = trajectory_metrics(context.route, context)
            grade.tags["plan_length"] = str(len(context.route.trace.calls))
        return grade

    async def recorded_states(self, task: Task, episode: Episode, seed: int) -> EpisodeStates:
        """Return a stored episode's states, from the changes that it records. No call is run."""
        if self.source.kind == "live":
            start = self.start(task, seed).state
        else:
            async with self.open(task, seed) as world:
                start = world.state
        return EpisodeStates(start, with_late_changes(with_call_changes(start, episode), episode))


class SuiteProvider(NamedTuple):
    """A registered suite, or several under a prefix such as `tau2/…`.

    It lists their names, and loads one of them:

        PROVIDER = SuiteProvider({"greetings": "Small talk."}, lambda name, settings: Greetings())
    """

    members: Mapping[str, str]  # each full name, with a line about it
    load: Callable[[str, Settings], Suite]
    # Figures that follow from a run's metrics and slices, such as a composite score.
    derive: Callable[[Metrics, Slices], Metrics] | None = None
    amounts: tuple[str, ...] = ()  # its metrics that are no rates, even when under 1
    options: type[Options] = Options  # its own `-o` keys
    tables: tuple[TableSpec, ...] = ()  # those of its paper or its leaderboard


def with_call_changes(state: Snapshot, episode: Episode) -> Snapshot:
    """Return the state with the changes that the episode's calls record."""
    for _, call in calls_in(episode.events):
        for change in call.changes:
            state = set_path(state, change.path, change.after)
    return state


def record_late_changes(episode: Episode, seen: Snapshot, final: Snapshot) -> None:
    """Record the changes that no call shows: those from the state that was `seen` to the final."""
    if final is not seen and (changes := list(differences(seen, final))):
        episode.late_changes = to_plain(changes)


def with_late_changes(state: Snapshot, episode: Episode) -> Snapshot:
    """Return the state that an episode's calls leave, with the changes that no call made."""
    for change in msgspec.convert(episode.late_changes or [], list[Change]):
        state = set_path(state, change.path, change.after)
    return state
