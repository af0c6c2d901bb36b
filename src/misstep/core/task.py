"""A task, the steps of its reference plan, and the key that identifies one episode of it.

The steps are only data. The `plans` package parses and runs them.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, Protocol, Self

from msgspec import Struct

from misstep.core.compare import CompareRules
from misstep.core.errors import Location
from misstep.core.faults import FaultSpec
from misstep.core.records import NO_FAULT, Actor, Attachment
from misstep.core.values import Json, JsonObject

Match = Literal["effects", "includes", "in_order", "unordered", "exact"]

# The values of the tag `mode`.
CONVERSATION, SOLO = "conversation", "solo"

FAMILIARITY_TAG, KNOWN, UNFAMILIAR = "familiarity", "known", "unfamiliar"
_SOLO_SUFFIX, _UNFAMILIAR_SUFFIX = "@solo", "@unfamiliar"


class User(Struct, frozen=True, kw_only=True):
    """The simulated user whom the agent talks to."""

    goal: str = ""
    persona: str = ""
    knows: Mapping[str, Json] = {}  # facts for the agent to ask for
    replies: tuple[str, ...] | None = None  # said in order, whatever the agent says
    cues: Mapping[str, tuple[str, ...]] = {}  # more words that ask for a fact, or for a user's tool
    needs_model: bool = False  # there is nothing for a script to go by


class Expression(Struct, frozen=True):
    """JMESPath over the results that earlier steps bound, with the names that it uses."""

    source: str
    names: frozenset[str]


class Template(Struct, frozen=True):
    """Text with `${…}` placeholders. One that is a single placeholder keeps its value's type."""

    parts: tuple[str | Expression, ...]


class CallStep(Struct, frozen=True):
    """Call a tool, and perhaps bind its result to a name."""

    tool: str
    args: JsonObject | None = None  # may hold templates; None accepts any arguments
    bind: str | None = None
    compare: CompareRules = ()
    actor: Actor = "agent"
    retries: int = 0
    backoff: float = 0.0  # seconds before the first retry; it doubles each time


class Say(Struct, frozen=True):
    """Send a message to the user."""

    text: Json


class Parallel(Struct, frozen=True):
    """Run every branch, in any order."""

    branches: tuple["Plan", ...]


class OneOf(Struct, frozen=True):
    """Run any one branch; if it fails, try another."""

    branches: tuple["Plan", ...]


class If(Struct, frozen=True):
    """Run one of two plans, by a condition on earlier results."""

    condition: Expression
    then: "Plan"
    otherwise: "Plan" = ()


class ForEach(Struct, frozen=True):
    """Run a plan for each item of a list, in any order."""

    items: Json  # an expression, or a list that may hold templates
    bind: str
    body: "Plan"


class Try(Struct, frozen=True):
    """Run a plan, with steps for its failure and steps that always follow."""

    body: "Plan"
    on_error: "Plan | None" = None
    cleanup: "Plan" = ()


class Pause(Struct, frozen=True):
    """Wait, in virtual time."""

    seconds: float


class Stop(Struct, frozen=True):
    """End the plan early."""

    reason: Json = ""


PlanStep = CallStep | Say | Parallel | OneOf | If | ForEach | Try | Pause | Stop
Plan = tuple[PlanStep, ...]


class Task(Struct, frozen=True, kw_only=True):
    """What the agent is asked to do, and how its work is checked."""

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
    # Adds what the reference agent must do and no grade counts, such as asking for consent.
    complete_plan: Callable[[Plan], Plan] | None = None
    match: Match = "effects"
    expect: Mapping[str, Any] = {}  # each check's name, with its parsed settings
    faults: tuple[FaultSpec, ...] = ()  # injected in every episode of it
    max_steps: int | None = None
    data: Any = None  # whatever else its suite needs to run or grade it


class Variant(Struct, frozen=True):
    """What sets a second version of a task apart from the first, in a run that has both."""

    solo: bool = False  # it runs without its user
    unfamiliar: bool = False  # its tools are renamed and reshaped


class _Stored(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def trial(self) -> int: ...
    @property
    def faults(self) -> str: ...


class EpisodeKey(Struct, frozen=True):
    """The identity of an episode: one trial of one task under one fault condition."""

    task: str
    trial: int = 0
    faults: str = NO_FAULT
    variant: Variant = Variant()

    @classmethod
    def parse(cls, stored_id: str, trial: int = 0, faults: str = NO_FAULT) -> Self:
        """Return the key for a task's id as it is stored."""
        suite_id = stored_id.removesuffix(_UNFAMILIAR_SUFFIX)
        task = suite_id.removesuffix(_SOLO_SUFFIX)
        return cls(task, trial, faults, Variant(task != suite_id, suite_id != stored_id))

    @classmethod
    def of(cls, record: _Stored) -> Self:
        """Return the key of an episode, or of its row of scores."""
        return cls.parse(record.task, record.trial, record.faults)

    @property
    def suite_id(self) -> str:
        """The id that the suite lists. A suite makes its own solo variants, but no others."""
        return self.task + _SOLO_SUFFIX if self.variant.solo else self.task

    @property
    def stored_id(self) -> str:
        """The id in `Episode.task` and in the run file."""
        return self.suite_id + _UNFAMILIAR_SUFFIX if self.variant.unfamiliar else self.suite_id


def variant_id(task: str, *, solo: bool = False, unfamiliar: bool = False) -> str:
    """Return the stored id of a variant of the task."""
    return EpisodeKey(task, variant=Variant(solo, unfamiliar)).stored_id


def subplans(step: PlanStep) -> tuple[Plan, ...]:
    """Return the plans directly inside a step."""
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
    """Yield every call that the plan could make, on any branch."""
    for step in plan:
        if isinstance(step, CallStep):
            yield step
        else:
            for inner in subplans(step):
                yield from call_steps(inner)


def all_steps(plan: Plan) -> Iterator[PlanStep]:
    """Yield every step of the plan, at any depth."""
    for step in plan:
        yield step
        for inner in subplans(step):
            yield from all_steps(inner)


def outer_one_ofs(plan: Plan) -> Iterator[OneOf]:
    """Yield each `one_of` that is not inside another."""
    for step in plan:
        if isinstance(step, OneOf):
            yield step
        else:
            for inner in subplans(step):
                yield from outer_one_ofs(inner)


def tools_in(plan: Plan) -> set[str]:
    """Return the tools that the plan could call."""
    return {step.tool for step in call_steps(plan)}


def alternative_tools(step: OneOf) -> set[str]:
    """Return the tools of a `one_of` that some branch does without."""
    branches = [tools_in(branch) for branch in step.branches]
    return set.union(*branches) - set.intersection(*branches) if branches else set()


def shortest_first(step: OneOf) -> list[int]:
    """Return the indexes of a `one_of`'s branches, those with the fewest calls first."""
    lengths = [sum(1 for _ in call_steps(branch)) for branch in step.branches]
    return sorted(range(len(lengths)), key=lengths.__getitem__)


def fallback_steps(plan: Plan) -> Iterator[CallStep]:
    """Yield the calls under `on_error` and `finally`."""
    for step in all_steps(plan):
        if isinstance(step, Try):
            yield from call_steps((*(step.on_error or ()), *step.cleanup))
