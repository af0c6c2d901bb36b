"""The scenario families as a suite, with latency and hourly triggers in virtual time."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from itertools import product
from random import Random

from misstep.core.compare import parse_compare_rules
from misstep.core.faults import parse_faults
from misstep.core.records import Actor, Message, Wait
from misstep.core.settings import Settings
from misstep.core.state import snapshot_of
from misstep.core.task import Task
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, Tools, World, WorldWrapper
from misstep.episodes.orchestrator import ConversationOrchestrator, EpisodeConfig, Orchestrator
from misstep.episodes.suite import Fingerprint, Suite
from misstep.grading.context import CheckContext, Grade, RubricNode
from misstep.plans.syntax import parse_plan
from misstep.suites.workflows import WorkflowsOptions
from misstep.suites.workflows.scenario import CaseDraw, WorkflowCase, repeated_write
from misstep.suites.workflows.scenarios import SCENARIOS
from misstep.suites.workflows.scenarios.operations import response_to_denial
from misstep.worlds.python import PythonSource
from misstep.worlds.wrappers import FilteredWorld, ToolSelection

PER_FAMILY = 10

# Fingerprints hold these, and not the code, so that runs stay comparable from release to release.
SERVICES_REVISION = 1  # raise it when a tool gives another result, or the user another reply
GOALS_REVISION = 2  # raise it when a goal passes or fails other episodes

# Every table exists in every task, so that any tool works under `--pool all`.
_TABLES = (
    "articles calendars chats dns events feeds files hosts inboxes issues locks logs metrics "
    "orders pages parcels parks policies projects rates regions repositories restaurants returns "
    "rota secrets servers services stock teams tickets trips volumes web"
)
_NO_OUTING: JsonObject = {"sites": [], "gear": [], "food": [], "wasted": []}
# Free text, scratch files and timings, which checkpoints judge where they matter.
_UNCOMPARED_PATHS = (
    "inboxes.*.*.subject",
    "inboxes.*.*.body",
    "events.*.title",
    "feeds.*.log.*.note",
    "services.*.ready_at",
    "files",
)

_HOUR_SECONDS = 3600


class WorkflowsSuite(Suite):
    """Ten tasks from each chosen family, for the run's seed."""

    always_offers_controls = True
    name = "workflows"
    instructions = (
        "You carry out jobs for a colleague, through tools. Today is Monday 5 January 2026. Do "
        "the whole job and nothing more. Take facts from the request or from tools, and prefer a "
        "tool made for the purpose to a general one. Calls cost money, so make none for what you "
        "can work out at a glance. After an error that may pass, wait before you retry, longer "
        "each time, and make at most five tries. Never retry a permanent error, or try to get "
        "round a lack of permission. Never repeat a change that has gone through. Release "
        "whatever you no longer need. End with a short reply that says what was done, and what "
        "failed."
    )
    state = snapshot_of({table: {} for table in _TABLES.split()} | {"outing": _NO_OUTING})
    compare = parse_compare_rules(
        dict.fromkeys(_UNCOMPARED_PATHS, "any") | {"trips.*.claims.*": {"near": 0.011}}, ()
    )
    max_steps = 40

    def __init__(self, settings: Settings) -> None:
        options = WorkflowsOptions.of(settings.options)
        self._latency = options.latency
        self.source = PythonSource(tool for each in SCENARIOS.values() for tool in each.tools)
        self._selections = {
            family: ToolSelection(scenario.tool_names, False)
            for family, scenario in SCENARIOS.items()
        }
        self.cases = _build_cases(options.families, settings.seed)

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return {name: self._fingerprint(name, case) for name, case in self.cases.items()}

    def _fingerprint(self, task_id: str, case: WorkflowCase) -> Fingerprint:
        specs = (self.source.tools[name] for name in SCENARIOS[_family_of(task_id)].tool_names)
        tools = [(spec.name, spec.description, spec.parameters) for spec in specs]
        world = [SERVICES_REVISION, tools, self._latency, case.state, case.faults]
        words = [self.instructions, case.request, case.triggers]
        return Fingerprint(digest([world, words]), digest([GOALS_REVISION, case.plan]))

    def task(self, task_id: str) -> Task:
        case, family, tools = self.cases[task_id], _family_of(task_id), self.source.tools
        plan = parse_plan(case.plan, tools)
        expect = {
            "checkpoints": RubricNode("", children=tuple(case.goals)),
            **({"calls": plan} if case.exact_state else {}),
            **({"leftovers": case.leftovers} if case.leftovers else {}),
        }
        return Task(
            id=task_id,
            prompt=case.request,
            tools=SCENARIOS[family].tool_names,
            user=case.user,
            tags={"family": family, "area": SCENARIOS[family].area},
            state=tuple(((table,), rows) for table, rows in case.state.items()),
            plan=plan,
            match="effects" if case.exact_state else "includes",
            expect=expect,
            faults=parse_faults(case.faults, tools, ()),
        )

    def tools_for(self, task: Task) -> Tools:
        return self._selections[task.tags["family"]](self.source.tools)

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[World]:
        async with super().open(task, seed) as world:
            yield _WorldWithLatency(
                FilteredWorld(world, self._selections[task.tags["family"]]), self._latency
            )

    def orchestrator(self, config: EpisodeConfig) -> Orchestrator:
        if triggers := self.cases[config.task.id].triggers:
            return _HourlyOrchestrator(config, triggers)
        return (
            ConversationOrchestrator(config, config.task.user)
            if config.task.user
            else Orchestrator(config)
        )

    async def grade(self, context: CheckContext) -> Grade:
        grade = await super().grade(context)
        grade.checks["repeats"] = repeated_write(context)
        if response := response_to_denial(context):
            grade.tags["after_denial"] = response
        return grade


def _build_cases(families: Iterable[str], seed: int) -> dict[str, WorkflowCase]:
    """Return the cases by id. The families take turns, so that `--limit` samples them all."""
    cases = {}
    for number, family in product(range(PER_FAMILY), dict.fromkeys(families)):
        scenario, name = SCENARIOS[family], f"{family}-{number + 1}"
        branch = scenario.branches[number % len(scenario.branches)]
        cases[name] = scenario.build(CaseDraw(number, branch, Random(f"{seed}/{name}")))
    return cases


def _family_of(task_id: str) -> str:
    return task_id.partition("-")[0]


class _WorldWithLatency(WorldWrapper):
    """A world in which each call takes some virtual time."""

    def __init__(self, inner: World, seconds: int) -> None:
        super().__init__(inner)
        self._seconds = seconds

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        self.clock.advance(self._seconds)
        return await self.inner.call(tool, args, actor)


class _HourlyOrchestrator(Orchestrator):
    """An orchestrator in which a scheduler calls on the agent again at each full hour."""

    has_user = True

    def __init__(self, config: EpisodeConfig, triggers: list[str]) -> None:
        super().__init__(config)
        self._triggers = enumerate(triggers, 1)

    async def user_reply(self) -> str | None:
        hour, text = next(self._triggers, (0, None))
        if text is not None:
            pause = max(hour * _HOUR_SECONDS - self.world.clock.elapsed, 0.0)
            self.record(Wait(actor="user", seconds=pause))
            self.world.clock.advance(pause)
            self.record(Message(actor="user", text=text))
        return text
