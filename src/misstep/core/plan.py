"""The plan language: how a task's reference solution is written down."""

from collections.abc import Iterator

from msgspec import Struct

from misstep.core.compare import Rules
from misstep.core.expressions import Expression
from misstep.core.records import Actor
from misstep.core.values import Json, JsonObject


class CallStep(Struct, frozen=True):
    tool: str
    args: JsonObject | None = None  # may hold templates; None accepts any arguments
    bind: str | None = None
    compare: Rules = ()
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


Step = CallStep | Say | Parallel | OneOf | If | ForEach | Try | Pause | Stop
Plan = tuple[Step, ...]


def subplans(step: Step) -> tuple[Plan, ...]:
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
