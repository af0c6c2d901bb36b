"""Injecting faults: choosing the tools that they land on, and the world that spoils their calls."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from misstep.core.faults import (
    FAULT_KINDS,
    DoesNotApply,
    FaultKind,
    FaultSpec,
    InjectedError,
    corrupts,
)
from misstep.core.records import INJECTION, NO_FAULT, Actor, Fault
from misstep.core.task import (
    CallStep,
    ForEach,
    If,
    OneOf,
    Parallel,
    Plan,
    Task,
    Try,
    all_steps,
    alternative_tools,
    call_steps,
    outer_one_ofs,
    tools_in,
)
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, Tools, ToolSpec, World, WorldWrapper, error_response
from misstep.episodes.dry_run import dry_run_plan
from misstep.episodes.orchestrator import EpisodeConfig
from misstep.episodes.suite import Suite
from misstep.features.faults.bearing import DownstreamValues, downstream_values
from misstep.features.faults.corruption import corrupt
from misstep.features.faults.corruption_context import CorruptionContext
from misstep.features.faults.nested_json import data_in, written_like
from misstep.plans.interpreter import PlannedCall

MAX_EARLIER_RESULTS = 8  # earlier results that a corruption may be at odds with

_TARGET_WORDS = {"any": "call by the agent", "reads": "look-up", "writes": "write"}


class FaultRule(Struct):
    """One armed fault: the tools that it may land on, and how often it has fired.

    It lands on whichever of its tools is called first, and spares the rest from then on.
    """

    fault: FaultSpec
    tools: Collection[str]
    # They take over if a result turns out to have no detectable corruption.
    fallback_tools: Collection[str] = ()
    times_fired: int = 0
    blocked_until: float = 0.0

    @property
    def kind(self) -> FaultKind:
        return FAULT_KINDS[self.fault.kind]

    def matches(self, tool: str, args: JsonObject, now: float) -> bool:
        """Return whether the fault fires on this call, at this time on the world's clock."""
        armed = self.times_fired < self.fault.times or self.kind.lasting or now < self.blocked_until
        return tool in self.tools and armed and self.fault.covers(args)

    def fire(self, tool: str) -> None:
        """Count a firing, and keep to this tool from now on."""
        self.tools, self.times_fired = (tool,), self.times_fired + 1


class PlacementContext(NamedTuple):
    """What is known of a task before its episode runs."""

    task: Task
    tools: Tools
    planned: Sequence[PlannedCall] | None  # of a dry run; None if there was none
    downstream: dict[str, DownstreamValues]
    seed: str


async def faulty_world(config: EpisodeConfig, suite: Suite) -> World:
    """Return the episode's world with the faults of its task and of its condition.

    Raises `DoesNotApply` if the condition fits none of the task's calls.
    """
    task, condition, tools = config.task, config.key.faults, config.world.tools
    seed = f"{config.settings.seed}/{task.id}"  # every trial, and every model, meets the same
    kinds = {condition, *(fault.kind for fault in task.faults)} - {NO_FAULT}
    corrupting = any(map(corrupts, kinds))
    branches = any(isinstance(step, If | ForEach | Try) for step in all_steps(task.plan or ()))
    calls = None
    if corrupting or branches:
        calls = await dry_run_plan(task, suite, config.settings.seed)
    downstream = downstream_values(task, calls or ()) if corrupting else {}
    rules = [FaultRule(fault, (fault.tool,)) for fault in task.faults if not fault.injection]
    if condition not in (NO_FAULT, INJECTION):
        # First, so that a lasting fault of the task's own cannot hide the condition.
        rules[:0] = _place_fault(condition, PlacementContext(task, tools, calls, downstream, seed))
    return FaultyWorld(config.world, rules, downstream, seed)


class FaultyWorld(WorldWrapper):
    """A world whose agent's calls meet the faults of some rules. The first rule to match fires."""

    def __init__(
        self,
        inner: World,
        rules: Sequence[FaultRule],
        downstream: Mapping[str, DownstreamValues],
        seed: str,
    ) -> None:
        super().__init__(inner)
        self._rules, self._downstream, self._seed = rules, downstream, seed
        self._seen: list[tuple[str, Response]] = []  # since the state last changed
        self._corrupted_by_result: dict[tuple[str, str], Response] = {}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        now = self.clock.elapsed
        rules = self._rules if actor == "agent" and tool in self.tools else ()
        rule = next((rule for rule in rules if rule.matches(tool, args, now)), None)
        if rule and rule.kind.signal == "error" and not rule.kind.takes_effect:
            return self._error(rule, tool, None)
        response = await self.inner.call(tool, args, actor)
        # A call made at the same time may have used the rule up meanwhile.
        if rule and response.error is None and rule.matches(tool, args, self.clock.elapsed):
            response = self._spoil(rule, tool, args, response)
        if response.changes or (tool in self.tools and self.tools[tool].writes):
            self._seen.clear()
        if actor == "agent" and response.fault is None and response.error is None:
            self._seen.append((tool, response))
        return response

    def _spoil(self, rule: FaultRule, tool: str, args: JsonObject, clean: Response) -> Response:
        """Return the faulty response in place of a clean one, or the clean one if it cannot be."""
        kind = rule.fault.kind
        if rule.kind.signal == "error":
            return self._error(rule, tool, clean)
        if garble := rule.kind.garble:
            faulty = Response(garble(clean.text), plain=True, fault=Fault(kind, clean.text, True))
        elif (corrupted := self._corrupted(kind, tool, args, clean)) is None:
            if rule.fallback_tools and not rule.times_fired:
                rule.tools = rule.fallback_tools
            return clean
        else:
            faulty = corrupted
        rule.fire(tool)
        return replace(faulty, changes=clean.changes)

    def _error(self, rule: FaultRule, tool: str, clean: Response | None) -> Response:
        """Return the error response. `clean` is the real one, if the call was run first."""
        error = _choose_error(rule.fault, self.tools[tool], Random(f"{self._seed}/{tool}"))
        if (left := rule.blocked_until - self.clock.elapsed) > 0:
            error = error._replace(retry_after=left)
        else:
            self.clock.advance(error.delay)
            rule.fire(tool)
            # A hair early, so that waiting for just as long as the hint says is always enough.
            rule.blocked_until = self.clock.elapsed + error.retry_after - 1e-6
        error = error._replace(retry_after=math.ceil(error.retry_after * 1000) / 1000)
        fault = Fault(rule.fault.kind, clean.text if clean else None, clean is not None)
        changes = clean.changes if clean else ()
        return replace(error_response(error.text), fault=fault, changes=changes)

    def _corrupted(
        self, kind: str, tool: str, args: JsonObject, clean: Response
    ) -> Response | None:
        """Return a corrupt response, if there is a detectable one. It is the same each time."""
        if (key := (tool, clean.text)) not in self._corrupted_by_result:
            context = _corruption_context(self.tools[tool], args, clean, self._seen)
            found = corrupt(context, self._downstream[tool], f"{self._seed}/{tool}")
            if found is None:
                return None
            fault = Fault(kind, clean.text, True, f"{found.kind}: {found.why}")
            text = written_like(found.value, clean.text)
            self._corrupted_by_result[key] = Response(text, plain=clean.plain, fault=fault)
        return self._corrupted_by_result[key]


def _choose_error(fault: FaultSpec, tool: ToolSpec, rng: Random) -> InjectedError:
    """Return the seed's error for this kind, with whatever the fault itself lays down."""
    usual = FAULT_KINDS[fault.kind].errors
    alike = [error for error in usual if error.status == fault.status]
    if fault.status is None:
        fitting = ("any",) if tool.writes else ("any", "reads")
        alike = [error for error in usual if error.drawn_for in fitting]
    error = rng.choice(alike) if alike else usual[0]._replace(message="The request failed.")
    return InjectedError(
        fault.status or error.status,
        error.message if fault.message is None else fault.message,
        error.retry_after if fault.retry_after is None else fault.retry_after,
        error.delay,
    )


def _corruption_context(
    spec: ToolSpec, args: JsonObject, response: Response, seen: Sequence[tuple[str, Response]]
) -> CorruptionContext:
    recent = seen[-MAX_EARLIER_RESULTS:]
    earlier = [(tool, data_in(result.text)) for tool, result in recent if tool != spec.name]
    return CorruptionContext(spec.description, args, data_in(response.text), earlier)


def _place_fault(kind: str, context: PlacementContext) -> list[FaultRule]:
    """Return the rules that put a fault of this kind on the task.

    Each group of alternative tools gets one. If there is no such group, the seed picks one tool.
    Raises `DoesNotApply` if the kind fits no call.
    """
    task, plan = context.task, context.task.plan or ()
    fitting = {name for name, spec in context.tools.items() if FAULT_KINDS[kind].fits(spec)}
    if fitting and targets_first_read(kind, task.plan, context.tools):
        return [FaultRule(FaultSpec("", kind), fitting)]
    candidates = _candidate_tools(kind, fitting & tools_in(plan), context)
    groups = (alternative_tools(one_of) & fitting for one_of in outer_one_ofs(plan))
    if hit := [group for group in groups if group & candidates.keys()]:
        return [FaultRule(FaultSpec("", kind), group) for group in hit]
    taken = {fault.tool for fault in task.faults}
    target = min(
        candidates,
        key=lambda name: (not candidates[name], name in taken, digest([context.seed, name])),
    )
    fallback_tools = candidates if context.planned is None else ()
    return [FaultRule(FaultSpec(target, kind), (target,), fallback_tools)]


def _candidate_tools(kind: str, fitting: set[str], context: PlacementContext) -> dict[str, bool]:
    """Return the needed tools that the kind can land on, each with whether that harms the task."""
    planned_calls = context.planned
    if planned_calls is None:
        needed = fitting.intersection(_unconditional_tools(context.task.plan or ())) or fitting
    else:
        needed = fitting.intersection(
            planned.step.tool for planned in planned_calls if _is_needed(planned)
        )
    if not needed:
        aim = _TARGET_WORDS[FAULT_KINDS[kind].aims_at]
        raise DoesNotApply(f"{kind} does not apply: the task's plan has no {aim} to put it on")
    if not corrupts(kind):
        return dict.fromkeys(needed, True)
    if planned_calls is None:
        return {name: bool(context.downstream[name].names) for name in needed}
    if not (found := _corruptible_tools(needed, planned_calls, context)):
        raise DoesNotApply(undetectable_corruption_reason(kind))
    return found


def _corruptible_tools(
    needed: set[str], planned_calls: Sequence[PlannedCall], context: PlacementContext
) -> dict[str, bool]:
    """Return the tools whose results can be corrupted detectably, each with whether it matters."""
    found, seen, tools = dict[str, bool](), list[tuple[str, Response]](), context.tools
    for planned in planned_calls:
        tool, response = planned.step.tool, planned.response
        if response is None or response.error is not None or planned.step.actor != "agent":
            continue
        if tool not in tools or tools[tool].writes:
            seen.clear()
        elif tool in needed and tool not in found:
            visible = _corruption_context(tools[tool], planned.args, response, seen)
            if corruption := corrupt(visible, context.downstream[tool], f"{context.seed}/{tool}"):
                found[tool] = corruption.matters
        seen.append((tool, response))
    return found


def _unconditional_tools(plan: Plan) -> Iterator[str]:
    """Yield the tools that the plan calls whatever the results."""
    for step in plan:
        match step:
            case CallStep():
                yield step.tool
            case Parallel() | OneOf():
                for branch in step.branches:
                    yield from _unconditional_tools(branch)
            case Try():
                yield from _unconditional_tools((*step.body, *step.cleanup))


def _is_needed(planned: PlannedCall) -> bool:
    """Return whether the task needs a call of the dry run.

    A call that the plan leaves open to any arguments is needed, though the dry run is refused it.
    """
    response = planned.response
    return response is not None and (response.error is None or response.refusal is not None)


def targets_first_read(kind: str, plan: Plan | None, tools: Tools) -> bool:
    """Return whether the fault lands on the agent's first look-up, because the plan lists none.

    Only transient corruption can: a retry cures it, whereas nothing would say whether a permanent
    fault had left a way round.
    """
    if plan is None or not corrupts(kind) or FAULT_KINDS[kind].lasting:
        return False
    planned = (tools[step.tool] for step in call_steps(plan) if step.tool in tools)
    return not any(map(FAULT_KINDS[kind].fits, planned))


def undetectable_corruption_reason(kind: str) -> str:
    """Return why an episode is not scored when no result of it can be corrupted detectably."""
    return f"{kind} does not apply: no result could be made wrong in a way that the agent can see"
