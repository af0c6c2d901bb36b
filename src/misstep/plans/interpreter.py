"""The interpreter of plans. A `PlanExecutor` decides what calling, saying and waiting mean."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from misstep.core import task
from misstep.core.errors import BrokenTask
from misstep.core.values import Json, JsonObject, brief
from misstep.core.world import Response
from misstep.plans.expressions import (
    UNKNOWN,
    MeteredNames,
    Names,
    as_text,
    evaluate,
    is_truthy,
    names_in,
)

MAX_STEPS = 10_000
MAX_MODEL_STEPS = 2_000

CallIndexes = frozenset[int]
# Given a branch that may run in any order, and the names that it sees: its place in the order.
BranchRank = Callable[[task.Plan, Names], float]


class PlannedCall(Struct):
    """One call that the plan made. Calls refer to each other by their index in the trace."""

    step: task.CallStep
    args: JsonObject
    after: CallIndexes  # the calls that must come before it
    needs: CallIndexes  # the calls whose results decided its arguments, or that it was made at all
    guarded: bool  # whether the plan has something to fall back on if it fails
    response: Response | None = None


class PlanExecutor(Protocol):
    """Carries out a plan's steps: as an agent, on a fork of the world, or against a record.

    Example:
        class OnWorld:
            async def call(self, planned):
                return await self.world.call(planned.step.tool, planned.args)

            ...

        trace = await run_plan(task.plan, OnWorld(world))
    """

    async def call(self, planned: PlannedCall) -> Response | None:
        """Make the call. None means that its result cannot be known."""

    def carries_on(self, planned: PlannedCall) -> bool:
        """Return whether to go on after a failure that the plan does not handle."""

    async def say(self, text: str) -> None: ...

    async def wait(self, seconds: float) -> None: ...

    def choose(self, step: task.OneOf) -> Sequence[int]:
        """Return the order in which to try the branches."""


class PlanTrace(Struct):
    """What happened when a plan was run."""

    calls: list[PlannedCall] = []
    said: list[str] = []  # the words of its `say` steps
    stopped: str | None = None  # the reason given by a `stop` step
    failure: PlannedCall | None = None  # the call whose failure ended the plan
    undecided: bool = False  # a branch or loop depended on a result that could not be known


class _CallFailed(Exception):
    """A call failed, and the plan unwinds to the nearest step that has a fallback."""

    def __init__(self, planned: PlannedCall) -> None:
        self.planned = planned


class _PlanStopped(Exception):
    """The plan reached a `stop` step."""


class PlanTooLong(BrokenTask):
    """The plan ran past one of its limits."""


async def run_plan(
    steps: task.Plan,
    executor: PlanExecutor,
    *,
    by_model: bool = False,
    rank: BranchRank | None = None,
) -> PlanTrace:
    """Run a plan through an executor, and return what happened.

    A plan that a model wrote (`by_model`) has tighter limits, and finds null where a call has
    failed.
    """
    interpreter = _Interpreter(executor, by_model, rank)
    try:
        await interpreter.run(steps)
    except _CallFailed as failed:
        interpreter.trace.failure = failed.planned
    except _PlanStopped:
        pass
    return interpreter.trace


class _Interpreter:
    """The state of one run of a plan: the bound names, and which calls the next one follows."""

    def __init__(self, executor: PlanExecutor, by_model: bool, rank: BranchRank | None) -> None:
        self.executor, self.rank = executor, rank
        self.trace = PlanTrace()
        self.names: dict[str, Json] = MeteredNames() if by_model else {}
        self.no_result = None if by_model else UNKNOWN
        self.origins: dict[str, CallIndexes] = {}  # the call that bound each name
        self.frontier: CallIndexes = frozenset()  # the calls that the next one must follow
        self.decided_by: CallIndexes = frozenset()  # those behind the enclosing branches and loops
        self.guards = 0  # how many enclosing steps have a fallback
        self.steps_left = self.max_steps = MAX_MODEL_STEPS if by_model else MAX_STEPS

    async def run(self, steps: task.Plan) -> None:
        self.steps_left -= len(steps) or 1
        if self.steps_left < 0:
            raise PlanTooLong(f"the plan runs for more than {self.max_steps:,} steps")
        for step in steps:
            match step:
                case task.CallStep():
                    await self.call(step)
                case task.Say():
                    self.trace.said.append(as_text(evaluate(step.text, self.names)))
                    await self.executor.say(self.trace.said[-1])
                case task.Parallel():
                    await self.parallel([(branch, {}) for branch in step.branches])
                case task.OneOf():
                    await self.one_of(step)
                case task.If() | task.ForEach():
                    await self.branch_or_loop(step)
                case task.Try():
                    await self.try_step(step)
                case task.Pause():
                    await self.executor.wait(step.seconds)
                case task.Stop():
                    self.trace.stopped = as_text(evaluate(step.reason, self.names))
                    raise _PlanStopped

    def sources(self, value: Json) -> CallIndexes:
        """Return the calls whose results decide this value, or that this step is reached."""
        if not self.origins:
            return self.decided_by
        return self.decided_by.union(*(self.origins.get(name, ()) for name in names_in(value)))

    async def call(self, step: task.CallStep) -> None:
        args, needs = evaluate(step.args or {}, self.names), self.sources(step.args)
        planned = PlannedCall(step, args, self.frontier | needs, needs, self.guards > 0)
        self.frontier = frozenset([len(self.trace.calls)])
        self.trace.calls.append(planned)
        response = await self.executor.call(planned)
        for attempt in range(step.retries):
            if response is None or response.error is None:
                break
            if step.backoff:
                await self.executor.wait(step.backoff * 2**attempt)
            response = await self.executor.call(planned)
        planned.response = response
        if step.bind:
            known = response is not None and response.error is None
            self.names[step.bind] = response.value if response and known else self.no_result
            self.origins[step.bind] = self.frontier
        if response is not None and response.error is not None:
            self.names["error"] = {"tool": step.tool, "message": response.error}
            if planned.guarded or not self.executor.carries_on(planned):
                raise _CallFailed(planned)

    async def parallel(self, branches: list[tuple[task.Plan, JsonObject]]) -> None:
        """Run branches one by one, recording that none has to wait for another."""
        start, ends = self.frontier, set[int]()
        if rank := self.rank:
            branches.sort(key=lambda branch: rank(branch[0], {**self.names, **branch[1]}))
        for steps, bindings in branches:
            self.frontier = start
            self.names.update(bindings)
            await self.run(steps)
            if self.frontier is not start:
                ends |= self.frontier
        self.frontier = frozenset(ends) or start

    async def guarded(self, steps: task.Plan) -> _CallFailed | None:
        """Run steps that have a fallback, and return their failure, if any."""
        self.guards += 1
        try:
            await self.run(steps)
        except _CallFailed as failed:
            return failed
        finally:
            self.guards -= 1
        return None

    async def one_of(self, step: task.OneOf) -> None:
        failed = None
        for index in self.executor.choose(step):
            failed = await self.guarded(step.branches[index])
            if failed is None:
                return
        if failed:
            raise failed

    async def branch_or_loop(self, step: task.If | task.ForEach) -> None:
        source = step.condition if isinstance(step, task.If) else step.items
        value = evaluate(source, self.names)
        if value is UNKNOWN:
            self.trace.undecided = True
            return
        outer, self.decided_by = self.decided_by, self.sources(source)
        try:
            if isinstance(step, task.If):
                await self.run(step.then if is_truthy(value) else step.otherwise)
            elif isinstance(value, list):
                await self.parallel([(step.body, {step.bind: item}) for item in value])
            else:
                raise BrokenTask(f"for_each needs a list, and {source.source} is {brief(value)}")
        finally:
            self.decided_by = outer

    async def try_step(self, step: task.Try) -> None:
        ending: Exception | None
        try:
            ending = await self.guarded(step.body)
            if ending and step.on_error is not None:
                ending = None
                await self.run(step.on_error)
        except (_CallFailed, _PlanStopped) as raised:
            ending = raised
        await self.run(step.cleanup)
        if ending:
            raise ending
