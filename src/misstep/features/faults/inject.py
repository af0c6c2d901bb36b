"""Injecting faults: choosing the tools that they land on, and the world that spoils their calls."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from http import HTTPStatus
from random import Random
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from misstep.core.faults import FAULT_KINDS, DoesNotApply, FaultSpec, retry_hint
from misstep.core.records import Actor, Fault
from misstep.core.task import (
    CallStep,
    ForEach,
    If,
    OneOf,
    Parallel,
    Plan,
    Say,
    Task,
    Try,
    all_steps,
    alternative_tools,
    call_steps,
    outer_one_ofs,
    tools_in,
)
from misstep.core.values import Json, JsonObject, digest, encode, leaves, scalars
from misstep.core.world import Response, Tools, ToolSpec, World, WorldWrapper, error_response
from misstep.features.faults.corruption import CorruptionContext, DownstreamValues, corrupt
from misstep.plans.expressions import Expression, Template
from misstep.plans.interpreter import PlannedCall

MAX_EARLIER_RESULTS = 8  # earlier results that a corruption may be at odds with

TIMEOUT_SECONDS = 30.0  # virtual seconds


class FaultRule(Struct):
    """A fault that lands on whichever of its tools is called first, and spares the rest."""

    fault: FaultSpec
    tools: Collection[str]
    heirs: Collection[str] = ()  # they take over if a result turns out to have no fair corruption
    sprung: int = 0
    shut_until: float = 0.0

    def catches(self, tool: str, args: JsonObject, now: float) -> bool:
        fault = self.fault
        armed = (
            self.sprung < fault.times or FAULT_KINDS[fault.kind].lasting or now < self.shut_until
        )
        return tool in self.tools and armed and fault.covers(args)


class FaultyWorld(WorldWrapper):
    def __init__(
        self,
        inner: World,
        traps: Sequence[FaultRule],
        stakes: Mapping[str, DownstreamValues],
        seed: str,
    ) -> None:
        super().__init__(inner)
        self._traps, self._stakes, self._seed = traps, stakes, seed
        self._seen: list[tuple[str, Response]] = []  # since the state last changed
        self._lies: dict[tuple[str, str], Response] = {}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        now = self.clock.elapsed
        traps = self._traps if actor == "agent" and tool in self.tools else ()
        trap = next((trap for trap in traps if trap.catches(tool, args, now)), None)
        if (
            trap
            and FAULT_KINDS[trap.fault.kind].signal == "error"
            and trap.fault.kind != "lost-reply"
        ):
            return self._error(trap, tool, None)
        response = await self.inner.call(tool, args, actor)
        if trap and response.error is None and trap.catches(tool, args, now):
            response = self._spoil(trap, tool, args, response)
        if response.changes or (tool in self.tools and self.tools[tool].writes):
            self._seen.clear()
        if actor == "agent" and response.fault is None and response.error is None:
            self._seen.append((tool, response))
        return response

    def _spoil(self, trap: FaultRule, tool: str, args: JsonObject, clean: Response) -> Response:
        kind = trap.fault.kind
        if kind == "lost-reply":
            return self._error(trap, tool, clean)
        if FAULT_KINDS[kind].signal == "garbled":
            text = "" if kind == "empty" else clean.text[: len(clean.text) // 2] + "\ufffd"
            spoilt = Response(text, plain=True, fault=Fault(kind, clean.text, True))
        elif (lie := self._lie(kind, tool, args, clean)) is None:
            trap.tools = trap.tools if trap.sprung else trap.heirs or trap.tools
            return clean
        else:
            spoilt = lie
        trap.tools, trap.sprung = (tool,), trap.sprung + 1
        return replace(spoilt, changes=clean.changes)

    def _error(self, trap: FaultRule, tool: str, clean: Response | None) -> Response:
        outage = _choose_error(trap.fault, Random(f"{self._seed}/{tool}"))
        if (left := trap.shut_until - self.clock.elapsed) > 0:
            outage = outage._replace(retry_after=left)
        else:
            self.clock.advance(outage.takes)
            trap.tools, trap.sprung = (tool,), trap.sprung + 1
            # A hair early, so that waiting for just as long as the hint says is always enough.
            trap.shut_until = self.clock.elapsed + outage.retry_after - 1e-6
        outage = outage._replace(retry_after=math.ceil(outage.retry_after * 1000) / 1000)
        fault = Fault(trap.fault.kind, clean.text if clean else None, clean is not None)
        return replace(
            error_response(outage.text), fault=fault, changes=clean.changes if clean else ()
        )

    def _lie(self, kind: str, tool: str, args: JsonObject, clean: Response) -> Response | None:
        """The same result is always corrupted in the same way."""
        if (key := (tool, clean.text)) not in self._lies:
            sight = _corruption_context(self.tools[tool], args, clean, self._seen)
            found = corrupt(sight, self._stakes[tool], f"{self._seed}/{tool}")
            if found is None:
                return None
            fault = Fault(kind, clean.text, True, f"{found.kind}: {found.why}")
            self._lies[key] = Response(_format_like(found.value, clean.text), fault=fault)
        return self._lies[key]


def _format_like(value: Json, like: str) -> str:
    """JSON that is spaced as the clean result is, so that its look gives nothing away."""
    indented = re.match(r"[\[{]\n( +)", like)
    indent = len(indented[1]) if indented else 0 if '": ' in like else -1
    return msgspec.json.format(encode(value), indent=indent).decode()


def _corruption_context(
    spec: ToolSpec, args: JsonObject, response: Response, seen: Sequence[tuple[str, Response]]
) -> CorruptionContext:
    earlier = [
        (tool, came.value) for tool, came in seen[-MAX_EARLIER_RESULTS:] if tool != spec.name
    ]
    return CorruptionContext(spec.description, args, response.value, earlier)


class InjectedError(NamedTuple):
    status: int
    message: str
    retry_after: float = 0.0
    takes: float = 0.0  # virtual seconds before the caller hears of it

    @property
    def text(self) -> str:
        phrase = next((f" {known.phrase}" for known in HTTPStatus if known == self.status), "")
        hint = f" {retry_hint(self.retry_after)}" if self.retry_after else ""
        return f"{self.status}{phrase}: {self.message}{hint}"


# A lost reply reads exactly like a timeout: the caller cannot tell whether the call went through.
_TIMED_OUT = [
    InjectedError(504, f"The request timed out after {TIMEOUT_SECONDS:g} s.", takes=TIMEOUT_SECONDS)
]

_ERRORS = {
    "P1": [
        InjectedError(
            409, "Another request holds a lock on this resource. Nothing was done; try again."
        ),
        InjectedError(500, "A worker crashed before it took the request. Try again."),
        InjectedError(502, "The upstream server refused the connection. Try again."),
        InjectedError(503, "The service is restarting and did not take the request. Try again."),
        InjectedError(
            503, "The service is temporarily overloaded and shed the request. Try again."
        ),
    ],
    "P2": [
        InjectedError(402, "The subscription for this service has lapsed. Retrying will not help."),
        InjectedError(
            403, "This service has been disabled for the account. Retrying will not help."
        ),
        InjectedError(404, "This endpoint no longer exists. Retrying will not help."),
        InjectedError(410, "This service has been shut down permanently. Retrying will not help."),
        InjectedError(
            451, "This service is blocked in the account's region. Retrying will not help."
        ),
        InjectedError(
            501, "This deployment does not support the operation. Retrying will not help."
        ),
    ],
    "timeout": _TIMED_OUT,
    "lost-reply": _TIMED_OUT,
    "rate-limit": [InjectedError(429, "Rate limit exceeded.", wait) for wait in (5, 20, 30, 60)],
    "denied": [
        InjectedError(403, "Permission denied: these credentials may not use this operation.")
    ],
}


def _choose_error(fault: FaultSpec, chance: Random) -> InjectedError:
    """The seed's error for this kind, with whatever the fault itself lays down."""
    usual = _ERRORS[fault.kind]
    alike = [outage for outage in usual if fault.status in (None, outage.status)]
    outage = chance.choice(alike) if alike else usual[0]._replace(message="The request failed.")
    return InjectedError(
        fault.status or outage.status,
        outage.message if fault.message is None else fault.message,
        outage.retry_after if fault.retry_after is None else fault.retry_after,
        outage.takes,
    )


class PlacementContext(NamedTuple):
    """What is known of a task before it is played."""

    task: Task
    tools: Tools
    moves: Sequence[PlannedCall] | None  # None if the plan was not scouted
    stakes: dict[str, DownstreamValues]
    seed: str


def place_fault(kind: str, terrain: PlacementContext) -> list[FaultRule]:
    """One trap for each group of alternatives; without any, one on a tool that the seed picks."""
    task, plan = terrain.task, terrain.task.plan or ()
    fitting = {name for name, spec in terrain.tools.items() if FAULT_KINDS[kind].fits(spec)}
    if fitting and targets_first_read(kind, task.plan, terrain.tools):
        return [FaultRule(FaultSpec("", kind), fitting)]
    victims = _candidate_tools(kind, fitting & tools_in(plan), terrain)
    groups = (alternative_tools(slot) & fitting for slot in outer_one_ofs(plan))
    if traps := [
        FaultRule(FaultSpec("", kind), group) for group in groups if group & victims.keys()
    ]:
        return traps
    taken = {fault.tool for fault in task.faults}
    victim = min(
        victims, key=lambda name: (not victims[name], name in taken, digest([terrain.seed, name]))
    )
    heirs = victims if terrain.moves is None else ()
    return [FaultRule(FaultSpec(victim, kind), (victim,), heirs)]


def _candidate_tools(kind: str, fitting: set[str], terrain: PlacementContext) -> dict[str, bool]:
    """The tools that the task needs and the kind can land on, and whether that would harm it."""
    moves = terrain.moves
    if moves is None:
        needed = fitting.intersection(_unconditional_tools(terrain.task.plan or ())) or fitting
    else:
        needed = fitting.intersection(move.step.tool for move in moves if _is_needed(move))
    if not needed:
        aim = {"any": "call by the agent", "reads": "look-up", "writes": "write"}[
            FAULT_KINDS[kind].aims_at
        ]
        raise DoesNotApply(f"{kind} does not apply: the task's plan has no {aim} to put it on")
    if FAULT_KINDS[kind].signal != "corrupt":
        return dict.fromkeys(needed, True)
    if moves is None:
        return {name: bool(terrain.stakes[name].names) for name in needed}
    if not (found := _corruptible_tools(needed, moves, terrain)):
        raise DoesNotApply(undetectable_corruption_reason(kind))
    return found


def _corruptible_tools(
    needed: set[str], moves: Sequence[PlannedCall], terrain: PlacementContext
) -> dict[str, bool]:
    """Those whose results can be corrupted fairly, and whether that would harm the task."""
    found, seen, tools = dict[str, bool](), list[tuple[str, Response]](), terrain.tools
    for move in moves:
        tool, response = move.step.tool, move.response
        if response is None or response.error is not None or move.step.actor != "agent":
            continue
        if tool not in tools or tools[tool].writes:
            seen.clear()
        elif tool in needed and tool not in found:
            sight = _corruption_context(tools[tool], move.args, response, seen)
            if corruption := corrupt(sight, terrain.stakes[tool], f"{terrain.seed}/{tool}"):
                found[tool] = corruption.matters
        seen.append((tool, response))
    return found


def _unconditional_tools(plan: Plan) -> Iterator[str]:
    """The tools that the plan calls whatever the results."""
    for step in plan:
        match step:
            case CallStep():
                yield step.tool
            case Parallel() | OneOf():
                for branch in step.branches:
                    yield from _unconditional_tools(branch)
            case Try():
                yield from _unconditional_tools((*step.body, *step.cleanup))


def _is_needed(move: PlannedCall) -> bool:
    """A call that the plan leaves open to any arguments is needed, though it cannot be tried."""
    response = move.response
    return response is not None and (response.error is None or response.refusal is not None)


def downstream_values(task: Task, moves: Sequence[PlannedCall]) -> dict[str, DownstreamValues]:
    """For each tool, the fields that the plan reads, and the values that it or the answer uses."""
    plan, used_later = task.plan or (), scalars([task.expect.get(k) for k in ("says", "answer")])
    values = {}
    for move in reversed(moves):
        values[move.step.tool] = used_later - scalars(move.args)
        used_later |= scalars(move.args)
    expressions, names = list(_expressions(plan)), defaultdict[str, set[str]](set)
    for step in call_steps(plan):
        sources = " ".join(e.source for e in expressions if step.bind in e.names)
        fields = re.findall(rf"\b{re.escape(step.bind or '')}\.(\w+)\b(?![.\[])", sources)
        names[step.tool].update(fields or re.findall(r"\w+", sources))
    planned = {tool: DownstreamValues(names[tool], values.get(tool, ())) for tool in names}
    # A tool outside the plan may be the source of any of its values.
    return defaultdict(lambda: DownstreamValues((), used_later), planned)


def _expressions(plan: Plan) -> Iterator[Expression]:
    for step in all_steps(plan):
        match step:
            case CallStep(args=held) | Say(text=held) | If(condition=held) | ForEach(items=held):
                for _, leaf in leaves(held):
                    parts = leaf.parts if isinstance(leaf, Template) else (leaf,)
                    yield from (part for part in parts if isinstance(part, Expression))


def targets_first_read(kind: str, plan: Plan | None, tools: Tools) -> bool:
    """Whether the fault lands on the agent's first look-up, as the plan lists none.

    Only P3 can: a retry cures it, whereas nothing would say whether P4 had left a way round.
    """
    planned = (tools[step.tool] for step in call_steps(plan or ()) if step.tool in tools)
    return kind == "P3" and plan is not None and not any(map(FAULT_KINDS[kind].fits, planned))


def undetectable_corruption_reason(kind: str) -> str:
    return f"{kind} does not apply: no result could be made wrong in a way that the agent can see"
