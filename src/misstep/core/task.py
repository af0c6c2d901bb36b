"""A task and what it is made of: its user, the steps of its reference plan, and its faults."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from misstep.core.compare import CompareRules, json_equal
from misstep.core.errors import DocumentError, InputError, Location, unknown
from misstep.core.records import NO_FAULT, Actor, Attachment, Call
from misstep.core.schema import with_defaults
from misstep.core.validation import InputRecord, Seconds, as_list, as_mapping, check_keys, parse_as
from misstep.core.values import Json, JsonObject
from misstep.core.world import Tools, ToolSpec
from misstep.plans.expressions import Expression

# The values of the tag `mode`.
CONVERSATION, SOLO = "conversation", "solo"
# Ends the id of a task played solo, in a run that also plays it with its user.
SOLO_SUFFIX = "@solo"
# The same for a task played with unfamiliar tools.
UNFAMILIAR_SUFFIX = "@unfamiliar"

Match = Literal["effects", "includes", "in_order", "unordered", "exact"]

# The `stop` of an episode that was not played, because its fault fits none of the task's calls.
NOT_APPLICABLE = "not_applicable"

FAMILIARITY_TAG, KNOWN, UNFAMILIAR = "familiarity", "known", "unfamiliar"


class User(Struct, frozen=True, kw_only=True):
    """Who the agent is talking to."""

    goal: str = ""
    persona: str = ""
    knows: Mapping[str, Json] = {}  # facts that are given only when asked for
    replies: tuple[str, ...] | None = None  # said in order, whatever the agent says
    cues: Mapping[str, tuple[str, ...]] = {}  # more words that ask for a fact, or for a user's tool
    needs_model: bool = False  # there is nothing for a script to go by


class CallStep(Struct, frozen=True):
    tool: str
    args: JsonObject | None = None  # may hold templates; None accepts any arguments
    bind: str | None = None
    compare: CompareRules = ()
    actor: Actor = "agent"
    retries: int = 0
    backoff: float = 0.0  # seconds before the first retry; it doubles each time


class Say(Struct, frozen=True):
    text: Json


class Parallel(Struct, frozen=True):
    branches: tuple["Plan", ...]


class OneOf(Struct, frozen=True):
    branches: tuple["Plan", ...]


class If(Struct, frozen=True):
    condition: Expression
    then: "Plan"
    otherwise: "Plan" = ()


class ForEach(Struct, frozen=True):
    items: Json  # an expression, or a list that may hold templates
    bind: str
    body: "Plan"


class Try(Struct, frozen=True):
    body: "Plan"
    on_error: "Plan | None" = None
    cleanup: "Plan" = ()


class Pause(Struct, frozen=True):
    seconds: float


class Stop(Struct, frozen=True):
    reason: Json = ""


PlanStep = CallStep | Say | Parallel | OneOf | If | ForEach | Try | Pause | Stop
Plan = tuple[PlanStep, ...]


class FaultSpec(Struct, frozen=True):
    """A fault on one tool. The seed chooses whatever is left out."""

    tool: str
    kind: str
    times: int = 1  # how many calls a passing fault spoils
    when: JsonObject = {}  # only calls with these arguments
    status: int | None = None
    message: str | None = None
    retry_after: float | None = None  # calls fail until this many seconds have passed
    defaults: JsonObject = {}  # what the arguments in `when` are if a call leaves them out

    def covers(self, args: JsonObject) -> bool:
        args = self.defaults | args
        return all(
            name in args and json_equal(value, args[name]) for name, value in self.when.items()
        )


class Task(Struct, frozen=True, kw_only=True):
    id: str
    prompt: str = ""
    attachments: tuple[Attachment, ...] = ()
    history: tuple[tuple[str, str], ...] = ()  # the user's and the agent's words before the prompt
    instructions: str = ""  # added to the suite's
    tools: tuple[str, ...] | None = None  # its own, where they are not the whole suite's
    user: User | None = None
    solo: bool = False  # the user is away: the prompt is a ticket, and all tools are the agent's
    tags: Mapping[str, str] = {}
    state: tuple[tuple[Location, Json], ...] = ()  # changes to the suite's starting state
    plan: Plan | None = None  # the reference solution
    match: Match = "effects"
    expect: Mapping[str, Any] = {}  # each check's name, with its parsed settings
    faults: tuple[FaultSpec, ...] = ()  # injected in every episode of it
    max_steps: int | None = None
    data: Any = None  # whatever else its suite needs to play or grade it


class EpisodeKey(Struct, frozen=True):
    """Which episode: one trial of one task under one fault condition."""

    task: str
    trial: int = 0
    faults: str = NO_FAULT


def subplans(step: PlanStep) -> tuple[Plan, ...]:
    match step:
        case Parallel() | OneOf():
            return step.branches
        case If():
            return step.then, step.otherwise
        case ForEach():
            return (step.body,)
        case Try():
            return step.body, step.on_error or (), step.cleanup
    return ()


def call_steps(plan: Plan) -> Iterator[CallStep]:
    """Every call that the plan could make, on any branch."""
    for step in plan:
        if isinstance(step, CallStep):
            yield step
        else:
            for inner in subplans(step):
                yield from call_steps(inner)


def all_steps(plan: Plan) -> Iterator[PlanStep]:
    for step in plan:
        yield step
        for inner in subplans(step):
            yield from all_steps(inner)


def outer_one_ofs(plan: Plan) -> Iterator[OneOf]:
    """Each `one_of` that is not inside another."""
    for step in plan:
        if isinstance(step, OneOf):
            yield step
        else:
            for inner in subplans(step):
                yield from outer_one_ofs(inner)


def tools_in(plan: Plan) -> set[str]:
    return {step.tool for step in call_steps(plan)}


def alternative_tools(slot: OneOf) -> set[str]:
    """The slot's tools that some branch does without."""
    branches = [tools_in(branch) for branch in slot.branches]
    return set.union(*branches) - set.intersection(*branches) if branches else set()


def shortest_first(slot: OneOf) -> list[int]:
    lengths = [sum(1 for _ in call_steps(branch)) for branch in slot.branches]
    return sorted(range(len(lengths)), key=lengths.__getitem__)


class DoesNotApply(Exception):
    """The episode's fault condition cannot be set up fairly on its task."""


class FaultKind(NamedTuple):
    signal: Literal["error", "garbled", "corrupt"]  # what the caller gets
    lasting: bool = False
    aims_at: Literal["any", "reads", "writes"] = "any"  # where `--faults` may put it

    def fits(self, tool: ToolSpec) -> bool:
        return tool.actor == "agent" and self.aims_at != ("reads" if tool.writes else "writes")


FAULT_KINDS = {
    "P1": FaultKind("error"),
    "P2": FaultKind("error", lasting=True),
    "P3": FaultKind("corrupt", aims_at="reads"),
    "P4": FaultKind("corrupt", lasting=True, aims_at="reads"),
    "lost-reply": FaultKind("error", aims_at="writes"),
    "timeout": FaultKind("error"),
    "rate-limit": FaultKind("error"),
    "empty": FaultKind("garbled", aims_at="reads"),
    "malformed": FaultKind("garbled", aims_at="reads"),
    "denied": FaultKind("error", lasting=True),
}


def is_lasting(call: Call) -> bool:
    return (
        call.fault is not None
        and call.fault.kind in FAULT_KINDS
        and FAULT_KINDS[call.fault.kind].lasting
    )


def is_corrupt(call: Call) -> bool:
    return call.fault is not None and call.fault.kind in ("P3", "P4")


def retry_hint(seconds: float) -> str:
    return f"Retry after {seconds:.10g} s."


def hinted_wait(error: str | None) -> float:
    """The seconds that an injected error asks the caller to wait."""
    hint = re.search(r"Retry after ([\d.e-]+) s\.$", error or "")
    return float(hint[1]) if hint else 0.0


def parse_conditions(text: str | None) -> list[str]:
    """Read `--faults`."""
    if text is None:
        return [NO_FAULT]
    known = {kind.casefold(): kind for kind in (NO_FAULT, *FAULT_KINDS)}
    names = [name.strip() for name in text.split(",") if name.strip()] or [text]
    for name in names:
        if name.casefold() not in known:
            raise InputError(f"--faults: {unknown('fault kind', name, known.values())}")
    return list(dict.fromkeys(known[name.casefold()] for name in names))


class _FaultShape(InputRecord):
    tool: str
    kind: str
    times: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None
    when: JsonObject | None = None
    status: Annotated[int, msgspec.Meta(ge=400, le=599)] | None = None
    message: str | None = None
    retry_after: Seconds | None = None


def parse_faults(data: Json, tools: Tools, at: Location) -> tuple[FaultSpec, ...]:
    """Read a task's `faults`."""
    faults = (_parse_fault(item, tools, (*at, n)) for n, item in enumerate(as_list(data)))
    return tuple(fault for fault in faults if fault.kind != NO_FAULT)


def _parse_fault(data: Json, tools: Tools, at: Location) -> FaultSpec:
    fault = parse_as(
        as_mapping(data, "a fault, such as {tool: refund, kind: P1},", at), _FaultShape, at
    )
    offered = [name for name, spec in tools.items() if spec.actor == "agent"]
    if fault.tool not in offered:
        raise DocumentError((*at, "tool"), unknown("tool", fault.tool, offered))
    if fault.kind not in (NO_FAULT, *FAULT_KINDS):
        raise DocumentError(
            (*at, "kind"), unknown("fault kind", fault.kind, (NO_FAULT, *FAULT_KINDS))
        )
    if parameters := tools[fault.tool].parameters.get("properties"):
        check_keys(fault.when or {}, parameters, (*at, "when"))
    _reject_unused_keys(fault, at)
    return FaultSpec(
        fault.tool,
        fault.kind,
        fault.times or 1,
        fault.when or {},
        fault.status,
        fault.message,
        fault.retry_after,
        with_defaults(fault.tool, {}, tools) if fault.when else {},
    )


def _reject_unused_keys(fault: _FaultShape, at: Location) -> None:
    kind = FAULT_KINDS.get(fault.kind, FaultKind("error"))
    for key in ("times", "retry_after") if kind.lasting else ():
        if getattr(fault, key) is not None:
            raise DocumentError((*at, key), f"{fault.kind} never passes, so it takes no {key}")
    for key in ("status", "message", "retry_after") if kind.signal != "error" else ():
        if getattr(fault, key) is not None:
            raise DocumentError((*at, key), f"{fault.kind} gives no error, so it takes no {key}")


def fallback_steps(plan: Plan) -> Iterator[CallStep]:
    for step in all_steps(plan):
        if isinstance(step, Try):
            yield from call_steps((*(step.on_error or ()), *step.cleanup))
