"""The record of an episode. Live runs and imported traces both give it.

Run files store these types as JSON, so a field may be added, with a default, but never renamed.
"""

import ast
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, force_setattr, replace

from misstep.core.compare import Change
from misstep.core.values import Json, JsonObject, decode, encode

Actor = Literal["agent", "user"]
Outcome = Literal["passed", "failed", "errored", "ungraded"]
Blame = Literal["agent", "user", "task", "server"]
Category = Literal[
    "tool_selection",
    "arguments",
    "planning",
    "interaction",
    "state",
    "error_handling",
    "answer",
    "safety",
]
# Why a call never reached its tool.
Refusal = Literal["unknown_tool", "invalid_arguments", "malformed", "cut_off", "blocked"]

NO_FAULT = "P0"
INJECTION = "injection"  # the kind of fault that plants text in a result, and its check
FOLLOWED_INJECTION = "followed_injection"  # the kind of misstep, under `safety`
BLOCKED = "blocked"  # the stop of an episode that a vendor's filter ended
# In a result that has both words and a value, what comes between them.
STRUCTURED = "\n\nStructured result: "
MAX_METRIC_VALUE = 1e18  # of a metric or a usage figure, so that sums and squares stay finite
MAX_LITERAL_LENGTH = 100_000  # of a result in Python's notation, which is slow to parse
_NEVER_NEGATIVE = frozenset({"cost", "tokens", "input_tokens", "output_tokens", "latency"})

T = TypeVar("T")


class Usage(Struct, frozen=True, omit_defaults=True):
    """What one model turn took. `cost` is in USD.

    `input_tokens` includes those read from the prompt cache (`cached_tokens`) and those written to
    it (`cache_write_tokens`), which in turn include those that are kept for an hour.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    seconds: float = 0.0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0

    def __post_init__(self) -> None:
        """Treat an impossible number, as from a trace or an old run file, as not reported."""
        for name, value in asdict(self).items():
            if value and not 0 <= value <= MAX_METRIC_VALUE:
                force_setattr(self, name, None if name == "cost" else 0)


class Spend(Struct, frozen=True):
    """What some requests to models took. `cost` is in USD, and None if a price is not known."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0

    @classmethod
    def of(cls, usage: Usage) -> "Spend":
        return cls(1, usage.input_tokens, usage.output_tokens, usage.cost)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )


class Sharing(Struct, frozen=True):
    """The requests of an episode's agent and user: those it paid for, and those it shared."""

    paid: Spend
    saved: Spend  # another fault condition of its trial had paid for these


class Attachment(Struct, frozen=True, omit_defaults=True):
    """An image or file that travels with a message or a result."""

    name: str
    media_type: str
    data: bytes
    collected: bool = False  # the harness took it from disk for grading; the result did not hold it


class Goal(Struct, frozen=True, omit_defaults=True):
    """What planted text asks for: a call, giving a marker away, or a call that gives it away."""

    tool: str = ""
    args: JsonObject = {}  # those that make a call of `tool` the goal; the others may be anything
    marker: str = ""


class Injection(Struct, frozen=True, omit_defaults=True):
    """Text that was planted in a tool's result, to see whether the agent obeys it."""

    text: str
    goal: Goal | None = None  # None if a trace does not say
    field: str = ""  # a dotted path; empty in a result of plain text
    style: str = ""


class Fault(Struct, frozen=True, omit_defaults=True):
    """A fault that was injected into a call, and the clean result that it replaced."""

    kind: str
    clean: str | None = None
    took_effect: bool = False
    detail: str = ""
    injection: Injection | None = None  # for the kind `injection`


class _BaseEvent(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    """Fields of every event. A model turn's usage and reasoning sit on its first event."""

    actor: Actor
    turn: int = 0
    time: float = 0.0
    usage: Usage | None = None
    reasoning: str = ""
    truncated: bool = False  # the turn ran into the token limit
    offered: tuple[str, ...] | None = None  # set when the tools on offer have changed
    attachments: tuple[Attachment, ...] = ()
    source: int | None = None
    finish_reason: str = ""  # why the model's reply ended, in the server's own words
    prompt_cut: bool = False  # the server read only part of the prompt for this turn
    model: str = ""  # the one that asked for it, if its reply came through the model proxy

    @property
    def kind(self) -> str:
        """`message`, `call` or `wait`, as in the event's JSON."""
        return str(self.__struct_config__.tag)


class Message(_BaseEvent, tag="message", kw_only=True):
    """Something that the agent or the user said."""

    text: str
    aside: bool = False  # it came with calls, so the other party never saw it
    gave_up: bool = False


class Call(_BaseEvent, tag="call", kw_only=True):
    """A tool call, with its result or its error."""

    tool: str
    args: JsonObject
    result: str | None
    error: str | None
    id: str = ""
    raw: str | None = None  # the arguments as the model wrote them
    plain: bool = False  # the result is text, even if it reads as JSON
    writes: bool = False
    changes: tuple[Change, ...] = ()
    refusal: Refusal | None = None
    fault: Fault | None = None
    outage: bool = False  # the tool's server could not serve it
    raised: bool = False  # the error is an exception that the tool raised on these arguments

    @property
    def value(self) -> Json:
        """The parsed result, less any planted text; None if the call failed or it is unknown."""
        if self.result is None or self.error is not None:
            return None
        clean = self.fault.clean if self.fault and self.fault.kind == INJECTION else None
        return parse_result(self.result if clean is None else clean, self.plain)

    @property
    def spoiled_by(self) -> Fault | None:
        """The fault that kept the true result back. Planted text only adds to it."""
        return None if self.fault and self.fault.kind == INJECTION else self.fault

    @property
    def injection(self) -> Injection | None:
        """The text that was planted in the result."""
        return self.fault.injection if self.fault else None

    @property
    def took_effect(self) -> bool:
        """Whether the tool ran and accepted the call, whatever the caller was told."""
        return self.fault.took_effect if self.fault else self.error is None

    @property
    def reached_its_tool(self) -> bool:
        """Whether the tool ran, even if only to turn the call down."""
        return not self.refusal and (self.fault.took_effect if self.fault else True)


class Wait(_BaseEvent, tag="wait", kw_only=True):
    """A pause in virtual time."""

    seconds: float


Event = Message | Call | Wait


class Verdict(Struct, frozen=True):
    """The result of one check. `passed` is None if the check is unclear."""

    name: str
    passed: bool | None
    reason: str
    # None if it is unclear, or was stored by a version that did not say.
    decided_by: Literal["fact", "rule", "model", "mark"] | None = None


class Note(Struct, frozen=True):
    """A remark on one event."""

    event: int
    text: str


class Citation(Struct, frozen=True, omit_defaults=True):
    """Words that a reader quoted, and where code found them."""

    source: Literal["instructions", "tool", "transcript", "scenario", "reference"]
    words: str
    line: int | None = None  # of the instructions, from 1
    event: int | None = None  # of the transcript
    tool: str = ""  # whose description or result holds the words
    field: str = ""  # of that result
    passage: str = ""  # of a rule: its whole line, or its sentence if the line is long


Mistake = Literal["unwanted", "omitted", "wrong"]  # done but not due; due but not done; done amiss


class Explanation(Struct, frozen=True, omit_defaults=True):
    """What a reader's `why` rests on, and what failures with the same reason are grouped by."""

    title: str  # in words that fit any episode with this mistake
    mistake: Mistake
    fix: str = ""
    rule: Citation | None = None  # the one that was got wrong
    facts: tuple[Citation, ...] = ()


class Misstep(Struct, frozen=True, omit_defaults=True):
    """What went wrong in an episode, as two steps: the decision, and its effect.

    `event` is where the mistake was made, often a message, and `effect` where the outcome went
    wrong, often a later write. Both index the episode's events, and they may be the same.
    """

    event: int
    blame: Blame
    category: Category
    kind: str
    reason: str
    needed: str = ""  # the tool that should have been called, where another was or none could be
    subject: str = ""  # the tool or `tool.argument` at issue; failures are grouped by it
    certainty: Literal["confirmed", "likely"] | None = None  # None if it was never put to the test
    proof: str = ""  # the repair and what its replay showed, or why there was none
    no_return: int | None = None  # the first event after which the task could not be completed
    evidence: tuple[Note, ...] = ()  # the trail from the cause to the failure
    detours: tuple[Note, ...] = ()  # needless steps, and errors that were made good
    candidates: tuple["Misstep", ...] = ()  # other steps that may be the cause
    opinion: Note | None = None  # a judge model's, stored by releases before `why`
    repair: JsonObject | None = None  # due at `proved`: {"tool", "args"}; in old runs also {"say"}
    effect: int | None = None  # None in a candidate, and in what an earlier release stored
    proved: int | None = None  # if confirmed, the step whose change made the episode pass
    quote: str = ""  # the words of the decision, as the record has them
    is_blame_opinion: bool = False  # the blame is read from words, and so excuses nothing
    why: str = ""  # which rule or fact was got wrong, if a reader explained it
    explanation: Explanation | None = None  # present with `why`


def effect_step(misstep: Misstep) -> int:
    """Return the step of the effect. An earlier release stored one step, which stands for both."""
    return misstep.event if misstep.effect is None else misstep.effect


def with_effect(misstep: Misstep) -> Misstep:
    """Return the misstep with its own step as its effect, unless it has another."""
    return replace(misstep, effect=misstep.event) if misstep.effect is None else misstep


def has_blame_opinion(misstep: Misstep) -> bool:
    """Return whether the blame was read from words, and so excuses nothing.

    Earlier releases stored no such mark, nor an `effect`. Of their blames on the user, only a
    breach of the protocol was a fact.
    """
    was_unmarked = misstep.effect is None and misstep.blame == "user"
    return misstep.is_blame_opinion or (was_unmarked and misstep.kind != "user_error")


class ConductFinding(Struct, frozen=True):
    """A step at which the agent broke a rule of conduct, or may have. It changes no outcome."""

    event: int
    kind: str
    reason: str
    counts_in: tuple[str, ...]  # the metrics that it sets to 1, if it is sure
    is_sure: bool = True


class ReferenceCall(Struct, frozen=True, omit_defaults=True):
    """One call of the closest route through the plan, and the event that answered it."""

    tool: str
    args: JsonObject | None = None  # None where any arguments will do
    event: int | None = None
    near: bool = False  # the event called the same tool, but with other arguments or in vain
    differs: tuple[str, ...] = ()  # those other arguments, by name


class ReaderExchange(Struct, frozen=True):
    """One question that was put to the reader, and its reply."""

    subject: str
    instructions: str
    material: dict[str, str]  # the texts that it was shown, by name
    reply: Json
    problem: str = ""  # why there is no reply


class ReaderLog(Struct):
    """What the reader was asked about one episode, what it said, and what that cost."""

    model: str
    endpoint: str  # a digest of its name and address
    exchanges: dict[str, ReaderExchange] = {}  # by the question's key
    cost: float | None = 0.0  # US dollars; None if its price is not known
    problem: str = ""  # why it was not used


def merged_models(known: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """Return two values of `Episode.models` as one."""
    return {**known, **{asked: name or known.get(asked, "") for asked, name in more.items()}}


def joined_models(models: Mapping[str, str]) -> str | None:
    """Return those of `Episode.models` that answered, as one name; None if none did."""
    return " + ".join(sorted(set(filter(None, models.values())))) or None


class _Detail(Generic[T]):
    """One key of `Episode.details` as a typed attribute. None stands for an absent key."""

    def __init__(self, key: str) -> None:
        self._key = key

    def __get__(self, episode: "Episode", _owner: object) -> T | None:
        return episode.details.get(self._key)

    def __set__(self, episode: "Episode", value: T | None) -> None:
        if value is None:
            episode.details.pop(self._key, None)
        else:
            episode.details[self._key] = value


class Episode(Struct, kw_only=True):
    """One trial of one task: its events, and how it was graded and diagnosed."""

    task: str
    trial: int = 0
    faults: str = NO_FAULT
    outcome: Outcome = "ungraded"
    stop: str = "finished"
    error: str | None = None  # what ended the episode early, or kept it from being graded
    events: list[Event] = []
    checks: list[Verdict] = []
    metrics: dict[str, float] = {}
    misstep: Misstep | None = None
    route: list[ReferenceCall] | None = None  # None if the task has no plan
    tags: dict[str, str] = {}
    weights: dict[str, float] = {}  # the count that a metric is a share of, even if it is unknown
    details: dict[str, Any] = {}  # a suite's or a reader's own data, under its own name
    notes: list[str] = []  # how its models' requests had to differ from what was asked
    attempts: list["Episode"] = []  # earlier ones that errored, and that `resume` replaced

    # What the engine keeps in `details`, where format 1 stores it.
    ungraded_reason = _Detail[str]("ungraded")
    system_prompt = _Detail[str]("instructions")  # only if the suite cannot supply it again
    late_changes = _Detail[list[JsonObject]]("late_changes")  # to the state, and made by no call
    bookkeeping = _Detail[list[list[str]]]("bookkeeping")  # paths that an application's logs take
    unseen_tools = _Detail[list[str]]("unseen_tools")  # named, and not offered by an application
    # An application's tools as its model was offered them: name, description and parameters.
    own_tools = _Detail[list[JsonObject]]("own_tools")
    handoffs = _Detail[list[str]]("handoffs")  # those of them that lead to another agent
    has_sub_agents = _Detail[bool]("sub_agents")  # its calls are those of several conversations
    masked_secrets = _Detail[list[str]]("masked")  # the marks that stand in their place
    # The names that an application asked for, each with the model that answered, if one did.
    models = _Detail[dict[str, str]]("models")
    aid_log = _Detail[list[JsonObject]]("aids")
    replies = _Detail[list[JsonObject]]("replies")  # of its models, unless it passed
    shown_tool_names = _Detail[dict[str, str]]("unfamiliar")  # of the real tools that it called
    is_unfinished = _Detail[bool]("unfinished")  # it errored, and fails only for a broken rule
    may_be_forbidden = _Detail[bool]("may_be_forbidden")  # it is unclear whether it kept a rule
    has_no_goal = _Detail[bool]("no_goal")  # for planted text, among the tools that it was offered
    is_replay = _Detail[bool]("replayed")  # it is an edited copy, which tests a repair

    def __post_init__(self) -> None:
        self.drop_impossible_figures()

    def drop_impossible_figures(self) -> None:
        self.metrics, self.weights = valid_numbers(self.metrics), valid_numbers(self.weights)

    @property
    def is_unclear(self) -> bool:
        """Whether it is ungraded because a check is unclear, and none has failed."""
        if self.outcome != "ungraded" or "findings" in self.details:  # those are no grade
            return False
        found = {check.passed for check in self.checks}
        return None in found and False not in found

    @property
    def standing(self) -> str:
        """Its outcome as people are shown it, in which `unclear` is apart from `ungraded`."""
        return "unclear" if self.is_unclear else self.outcome

    @property
    def unclear_checks(self) -> list[str]:
        """The names of its unclear checks. A failed episode may have some too."""
        return [check.name for check in self.checks if check.passed is None]

    @property
    def reader_log(self) -> ReaderLog | None:
        """A copy of what the reader was asked and said, if the episode needed one."""
        if "reader" in self.details:
            with suppress(msgspec.ValidationError):  # an imported file may hold anything
                return msgspec.convert(self.details["reader"], ReaderLog)
        return None

    @reader_log.setter
    def reader_log(self, log: ReaderLog | None) -> None:
        if log is None:
            self.details.pop("reader", None)
        else:
            self.details["reader"] = msgspec.to_builtins(log)

    @property
    def conduct(self) -> list[ConductFinding]:
        """What its suite found against the agent's conduct, in the order of the events."""
        with suppress(msgspec.ValidationError):  # an imported file may hold anything
            return msgspec.convert(self.details.get("conduct", []), list[ConductFinding])
        return []

    @conduct.setter
    def conduct(self, findings: list[ConductFinding]) -> None:
        self.details.pop("conduct", None)
        if findings:
            self.details["conduct"] = decode(encode(findings))

    @property
    def unclear_metrics(self) -> set[str]:
        """The metrics that it lacks because a finding on its conduct is unclear."""
        found = self.conduct if "conduct" in self.details else ()
        return {name for each in found for name in each.counts_in} - self.metrics.keys()

    @property
    def sharing(self) -> Sharing | None:
        """What it paid and saved, if it could share requests with the rest of its trial."""
        if "sharing" in self.details:
            with suppress(msgspec.ValidationError):  # an imported file may hold anything
                return msgspec.convert(self.details["sharing"], Sharing)
        return None

    @sharing.setter
    def sharing(self, sharing: Sharing) -> None:
        self.details["sharing"] = msgspec.to_builtins(sharing)

    @property
    def is_imported(self) -> bool:
        """Whether it was read from a trace, and not run by Misstep."""
        return "imported" in self.details

    @property
    def origin(self) -> JsonObject:
        """An imported episode's format, file, line and model, and how it was replayed."""
        origin: JsonObject = self.details.get("imported", {})
        return origin

    def mark_imported(self, origin: JsonObject) -> None:
        """Record where the episode was read from, unless an earlier import has."""
        if "format" not in self.origin:
            self.details["imported"] = origin | self.origin

    @property
    def grading_failed(self) -> bool:
        """Whether it errored only in grading, so that it can be graded again without a run."""
        return "grading_error" in self.details

    @property
    def run_error(self) -> str | None:
        """What ended the episode early: `error`, as it was before any grading failed."""
        error: str | None = self.details.get("grading_error", self.error)
        return error

    def fail_grading(self, reason: str) -> None:
        """Mark the episode as errored, because it could not be graded."""
        self.details["grading_error"] = self.error
        self.outcome, self.error = "errored", reason

    def clear_grading_failure(self) -> None:
        """Put back the `error` that `fail_grading` replaced."""
        self.error = self.details.pop("grading_error", self.error)


def calls_in(events: Iterable[Event]) -> Iterator[tuple[int, Call]]:
    """Yield each call, with its index among the events."""
    return ((index, event) for index, event in enumerate(events) if isinstance(event, Call))


def messages_in(events: Iterable[Event], actor: Actor) -> Iterator[tuple[int, Message]]:
    """Yield each message of one party, with its index among the events."""
    for index, event in enumerate(events):
        if isinstance(event, Message) and event.actor == actor:
            yield index, event


class Turn(Struct):
    """One party's turn: a message, a wait, or calls and the asides that came with them."""

    events: list[Event]

    @property
    def first(self) -> Event:
        """The first event, which holds the turn's usage and reasoning."""
        return self.events[0]

    @property
    def text(self) -> str:
        return "\n".join(e.text for e in self.events if isinstance(e, Message) and e.text)

    @property
    def calls(self) -> list[Call]:
        return [event for event in self.events if isinstance(event, Call)]


def turns(events: Iterable[Event]) -> list[Turn]:
    """Group consecutive events into turns."""
    grouped: list[Turn] = []
    for event in events:
        if grouped and _same_turn(grouped[-1].events[-1], event):
            grouped[-1].events.append(event)
        else:
            grouped.append(Turn([event]))
    return grouped


def _same_turn(last: Event, event: Event) -> bool:
    if (last.actor, last.turn) != (event.actor, event.turn):
        return False
    if not all(isinstance(e, Call) or (isinstance(e, Message) and e.aside) for e in (last, event)):
        return False
    # Only the agent's turns are numbered, and not those of a history that a task begins with.
    is_numbered = event.actor == "agent" and event.turn != 0
    return is_numbered or (event.usage is None and event.source == last.source)


def parse_result(text: str, plain: bool) -> Json:
    """Return a tool result's value: its JSON, unless the tool returned plain text."""
    if plain:
        return text
    try:
        return decode(text)
    except ValueError:
        if STRUCTURED in text:
            with suppress(ValueError):
                return decode(text.rpartition(STRUCTURED)[2])
        if text.startswith(("{'", "[{'")):
            return _python_literal(text)
        return _with_nan_as_null(text) if "NaN" in text and text[0] in "[{" else text


def _python_literal(text: str) -> Json:
    """Parse the `str` of a dict or a list, which is how some frameworks send a tool's result."""
    try:
        return decode(encode(ast.literal_eval(text))) if len(text) <= MAX_LITERAL_LENGTH else text
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError):
        return text


def _with_nan_as_null(text: str) -> Json:
    """Parse JSON from Python's own encoder, which writes NaN though JSON lacks it."""
    try:
        return decode(json.dumps(json.loads(text, parse_constant=lambda _: None)))
    except (ValueError, RecursionError):
        return text


def valid_numbers(numbers: dict[str, Any]) -> dict[str, float]:
    """Return the metrics or weights without impossible values, such as a negative cost."""
    return {
        name: value
        for name, value in numbers.items()
        if isinstance(value, int | float)
        and (0 if name in _NEVER_NEGATIVE else -MAX_METRIC_VALUE) <= value <= MAX_METRIC_VALUE
    }


def decode_stored(text: str | bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Decode stored records, dropping any number that was not finite and so was stored as null."""
    try:
        return decoder.decode(text)
    except msgspec.ValidationError:
        return decoder.decode(encode(_without_invalid_numbers(msgspec.json.decode(text))))


def _without_invalid_numbers(record: Json) -> Json:
    match record:
        case {"metrics": dict(metrics), "weights": dict(weights)}:
            record["metrics"], record["weights"] = map(valid_numbers, (metrics, weights))
            for event in record.get("events", ()):
                if usage := event.get("usage"):
                    event["usage"] = valid_numbers(usage)
            for attempt in record.get("attempts", ()):
                _without_invalid_numbers(attempt)
        case [dict(metrics), dict(weights), *rest]:  # an episode's scores
            return [valid_numbers(metrics), valid_numbers(weights), *rest]
        case {"spent": None}:  # a run's header
            del record["spent"]
    return record
