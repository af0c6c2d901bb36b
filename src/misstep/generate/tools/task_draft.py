"""One task while it is being built: its reference plan, and the words that go with it.

A record is named in full the first time and briefly after that, but the two prompts come to it in
different places. So text is written with a placeholder for each record, which `Mentions.render`
fills in at the end.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from misstep.core.task import OneOf, Parallel, Plan, all_steps, call_steps, subplans
from misstep.core.values import Json, JsonObject, is_number
from misstep.generate.tools.names import STATUS_WORDS, TITLE_WORDS, TYPE_WORDS, is_kind_in, terms
from misstep.generate.tools.profiles import FlatParameter, ProbeCall, nest_arguments
from misstep.generate.tools.records import DataRecord, FieldValues
from misstep.plans.expressions import escape_placeholders, placeholder
from misstep.plans.syntax import arrange_steps
from misstep.text.tokens import SMALL_NUMBERS
from misstep.text.words import field_phrase, format_value, join_with_and, plural, slug, unique_name

_COMMIT_HASH = re.compile("[0-9a-f]{40}")
# An e-mail address, a run of digits, or letters with digits; but no amount with a unit, as in 5kg.
_CODE = re.compile(
    r"\S+@\S+|#?\d{3,}|(?!\d[\d.]*[a-z]+$)(?=.*\d)(?=.*[a-z])[#\w.-]+", re.IGNORECASE
)

StepData = list[JsonObject]

# Between two private-use characters: the record's number, the form, and the form's own words.
_OPEN, _CLOSE = "\ue000", "\ue001"
_PLACEHOLDER = re.compile(rf"{_OPEN}(\d+)\|(\w+)\|([^{_CLOSE}]*){_CLOSE}")


class IdSource(NamedTuple):
    """The step from which the plan gets a record's id."""

    step: str
    expression: str | None  # for its id; None if the plan must spell that out


class PlanBuilder:
    """Collects a reference plan's calls, with the order that they need, and writes them as data."""

    def __init__(self) -> None:
        self.probes: dict[str, ProbeCall] = {}  # by the name of their step
        self.id_sources: dict[DataRecord, IdSource] = {}
        self.tools: set[str] = set()  # all that any route calls
        self._data: dict[str, StepData] = {}
        self._upstream: dict[str, frozenset[str]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._data)

    @property
    def seen(self) -> list[Json]:
        """The results of the look-ups so far."""
        return [probe.result for probe in self.probes.values() if not probe.tool.writes]

    @property
    def has_written(self) -> bool:
        return any(probe.tool.writes for probe in self.probes.values())

    def step_for(self, lookup: ProbeCall) -> str | None:
        """Return the name of the step that has already made this very look-up."""
        call = (lookup.tool, lookup.values, lookup.before)
        same = (name for name, p in self.probes.items() if (p.tool, p.values, p.before) == call)
        return None if lookup.tool.writes else next(same, None)

    def add(
        self, probe: ProbeCall, after: Iterable[str] = (), sources: Mapping[str, str] = {}
    ) -> str:
        """Add the call, after the steps that find its records, and return the step's name.

        `sources` has expressions that stand for some of its values, by the parameter's key.
        """
        if known := self.step_for(probe):
            return known
        noun = slug(probe.created.kind if probe.created else " ".join(probe.tool.name.nouns[-2:]))
        name = unique_name(
            noun if noun[:1].isalpha() and noun != "error" else "result", self.probes
        )
        finders = [self.id_sources[r].step for r in probe.records.values() if r in self.id_sources]
        earlier = [self._upstream[step] for step in (*finders, *after)]
        self._upstream[name] = frozenset([name]).union(*earlier)
        self.probes[name], self._data[name] = probe, [{**self.call(probe, sources), "as": name}]
        return name

    def add_last(self, name: str, data: StepData) -> None:
        """Add steps that are already written, after all the others."""
        self._data[name] = data
        self._upstream[name] = frozenset(self._data)

    def add_alternatives(self, names: Sequence[str], routes: Sequence[Sequence[ProbeCall]]) -> None:
        """Let any of these sets of look-ups take the place of the named steps."""
        own = [step for name in names for step in self._data.pop(name)]
        others = [[self.call(probe) for probe in route] for route in routes]
        self.add_last(names[0], [{"one_of": [_in_parallel(calls) for calls in (own, *others)]}])

    def add_alternative_finder(self, name: str, probe: ProbeCall) -> None:
        """Let a look-up with a result of the same shape take the named step's place."""
        self._data[name] = [{"one_of": [self._data[name], [{**self.call(probe), "as": name}]]}]

    def call(self, probe: ProbeCall, sources: Mapping[str, str] = {}) -> JsonObject:
        """Return the call as a suite file has it."""
        self.tools.add(probe.tool.spec.name)
        values = {key: escape_placeholders(value) for key, value in probe.values.items()}
        compare: JsonObject = {}
        for parameter in probe.tool.parameters:
            key = parameter.key
            if expression := sources.get(key) or self._expression_for(parameter, probe):
                values[key] = placeholder(expression)
            elif probe.accepts_any_value(parameter):
                compare[str(parameter.path[0])] = "any"
            elif key in probe.records and _COMMIT_HASH.fullmatch(str(values[key])):
                compare[key] = {"regex": f"^{values[key][:7]}"}  # it may be cut short
            elif key in values and parameter.role == "text":
                compare[key] = "text"
        call = {"tool": probe.tool.spec.name, "args": nest_arguments(probe.tool.parameters, values)}
        return {**call, "compare": compare} if compare else call

    def _expression_for(self, parameter: FlatParameter, probe: ProbeCall) -> str | None:
        record = probe.records.get(parameter.key)
        if record in self.id_sources and probe.values[parameter.key] == record.id:
            return self.id_sources[record].expression
        return None

    def build(self) -> StepData:
        """Return the plan as a suite file has it, with independent steps in parallel."""
        steps = arrange_steps(self.names, self._upstream, self._data)
        used = set(re.findall(r"\$\{(\w+)", str(steps)))
        return [_simplified(step, used) for step in steps]


@dataclass
class Mention:
    """The words for one record."""

    words: str  # such as: the pet called "Rex"
    where: str = ""  # where to look for it, which the explicit prompt gives as a step instead
    is_user: bool = False  # so the prompt calls it "I"
    list_form: tuple[str, str] | None = None  # such as: the pets called, and "Rex"

    @property
    def names_another(self) -> bool:
        return _OPEN in self.words + self.where


class Mentions(dict[DataRecord, Mention]):
    """The records that a task names. Its phrases hold placeholders, until they are rendered."""

    has_speaker: bool = True  # False where several people are involved, so that none is "I"

    @property
    def speaker(self) -> DataRecord | None:
        return next((record for record, mention in self.items() if mention.is_user), None)

    def may_be_user(self, record: DataRecord) -> bool:
        """Return whether the prompt could speak as this record, and call it "I"."""
        return record.is_person and self.has_speaker and not any(r.is_person for r in self)

    def is_named_through(self, record: DataRecord, other: DataRecord) -> bool:
        """Return whether the words for the record already name the other."""
        return self.name(other) in self[record].words + self[record].where

    def name(self, record: DataRecord) -> str:
        return self._placeholder(record, "name")

    def part_of(self, record: DataRecord, part: str) -> str:
        """Return a phrase such as "the address of order A1", or "my address"."""
        return self._placeholder(record, "part", part)

    def owner_phrase(self, record: DataRecord, preposition: str) -> str:
        """Return a phrase such as " for order A1", which is dropped if it goes without saying."""
        return self._placeholder(record, "owner", preposition)

    def name_all(self, records: Sequence[DataRecord]) -> str:
        """Return a phrase such as "orders A1 and A2"."""
        parts = [part for record in records if (part := self[record].list_form)]
        is_alike = len({lead for lead, _ in parts}) == len({self[r].where for r in records}) == 1
        if is_alike and len(parts) == len(records) > 1:
            items = join_with_and([item for _, item in parts])
            return f"{parts[0][0]} {items}{self._placeholder(records[0], 'where')}"
        return join_with_and([self.name(record) for record in records])

    def _placeholder(self, record: DataRecord, form: str, words: str = "") -> str:
        return f"{_OPEN}{list(self).index(record)}|{form}|{words}{_CLOSE}"

    def render(self, texts: Sequence[str], is_explicit: bool) -> list[str]:
        """Return the texts of one prompt, in order, with words in place of their placeholders."""
        rendering = _MentionRenderer(self, is_explicit)
        return [rendering.text(text) for text in texts]


@dataclass
class TaskDraft:
    """A task's plan, its expectations, and the pieces of its two prompts.

    Its text holds placeholders for records, until `Mentions.render` puts them into words.
    """

    kind: str
    steps: PlanBuilder = field(default_factory=PlanBuilder)
    mentions: Mentions = field(default_factory=Mentions)

    # The two prompts:
    opening: list[str] = field(default_factory=list)  # sentences that both begin with
    explicit: list[str] = field(default_factory=list)  # the explicit prompt, step by step
    lead_in: str = ""  # a sentence that leads into the indirect prompt
    indirect: list[str] = field(default_factory=list)  # the indirect prompt, in sentences
    appendix: list[str] = field(default_factory=list)  # lists of details that both end with
    stated: list[Json] = field(default_factory=list)  # the values that both must hold

    # What is expected, beside the plan:
    answers: list[Json] = field(default_factory=list)  # a value or a list, for each thing asked
    outcome: Json = None  # the one of `answers` that a write produces, such as a new id
    refusal: str = ""  # what the reference says, where the right move is to refuse
    user: JsonObject | None = None

    def ask(self, command: str, indirect: str) -> None:
        """Ask for one thing in both prompts: by a bare command, and by whole sentences."""
        self.explicit.append(command)
        self.indirect.append(indirect)


def is_literal(value: Json) -> bool:
    """Return whether a right answer must spell the value as it is: an id, a code or a figure.

    It may put a small number in words, round a long one, and reword a status, a date or a phrase.
    """
    if is_number(value):
        return value not in SMALL_NUMBERS.values() and round(value, 2) == value
    return _CODE.fullmatch(str(value)) is not None


def plan_length(plan: Plan) -> int:
    """Return the number of calls on the plan's first route."""
    length = 0
    for step in plan:
        inner = step.branches[:1] if isinstance(step, OneOf) else subplans(step)
        length += sum(map(plan_length, inner)) if inner else len(list(call_steps((step,))))
    return length


def plan_shape(plan: Plan) -> str:
    """Return the plan's `shape` tag."""
    steps = list(all_steps(plan))
    if any(isinstance(step, OneOf) for step in steps):
        return "alternatives"
    if not any(isinstance(step, Parallel) for step in steps):
        return "sequential" if plan_length(plan) > 1 else "single"
    is_flat = len(plan) == 1 and all(len(branch) == 1 for branch in subplans(plan[0]))
    return "parallel" if is_flat else "mixed"


def _in_parallel(calls: StepData) -> StepData:
    return [{"parallel": [[call] for call in calls]}] if len(calls) > 1 else calls


def _simplified(step: JsonObject, used: set[str]) -> JsonObject:
    """Return the step without unused names, and without lists around lone parallel calls."""
    if "tool" in step:
        return {key: value for key, value in step.items() if key != "as" or value in used}
    for kind in {"parallel", "one_of"} & step.keys():
        branches = [[_simplified(inner, used) for inner in branch] for branch in step[kind]]
        return {kind: [b[0] if kind == "parallel" and len(b) == 1 else b for b in branches]}
    return step


class _MentionRenderer:
    """Fills in the placeholders of one prompt, keeping track of the records named so far."""

    def __init__(self, mentions: Mentions, is_explicit: bool) -> None:
        self._mentions, self._is_explicit = mentions, is_explicit
        self._named: set[DataRecord] = set()

    def text(self, text: str) -> str:
        return _PLACEHOLDER.sub(self._words, text)

    def _words(self, match: re.Match[str]) -> str:
        record, form, words = list(self._mentions)[int(match[1])], match[2], match[3]
        is_user = self._mentions[record].is_user
        match form:
            case "where":
                return self._where(record)
            case "part":
                return f"my {words}" if is_user else f"the {words} of {self._name(record)}"
            case "owner":
                return (
                    ""
                    if is_user or self._is_unambiguous(record)
                    else f" {words} {self._name(record)}"
                )
        return "my account" if is_user else self._name(record)

    def _is_unambiguous(self, record: DataRecord) -> bool:
        """Return whether "that order" could mean no other."""
        return record in self._named and [r.kind for r in self._mentions].count(record.kind) == 1

    def _name(self, record: DataRecord) -> str:
        if self._is_unambiguous(record):
            return f"that {record.kind}"
        return self.text(self._mentions[record].words) + self._where(record)

    def _where(self, record: DataRecord) -> str:
        is_known = self._is_explicit or record in self._named
        self._named.add(record)
        return "" if is_known else self.text(self._mentions[record].where)


def opens_with_record(text: str) -> bool:
    return text.startswith(_OPEN)


def quote_value(value: Json) -> str:
    """Return the value for a prompt. Text is quoted, unless it is plainly a code or an address."""
    text = format_value(value)
    is_code = re.fullmatch(r"[\w#+@:/.-]*\w", text) and re.search(r"[\d@./]", text)
    return text if is_code or not isinstance(value, str) else f'"{text}"'


def mention_by_id(record: DataRecord, field: str = "") -> Mention:
    """Return a mention by the record's id, or by the field that a tool takes in place of one."""
    if field:
        link = "called" if field == "name" else f"with the {field}"
        return Mention(f"the {record.kind} {link} {quote_value(record.value_of(field))}")
    key = quote_value(record.id) if " " in str(record.id) else str(record.id)
    # A file's name, or an id such as gift_card_123, says by itself what it names.
    has_its_kind = key.startswith(tuple(f"{record.kind.replace(' ', gap)}-" for gap in "-_"))
    is_worded = not record.is_person and re.fullmatch(r"[a-z_]+_\d+", key)
    if record.kind == "file" or has_its_kind or is_worded:
        return Mention(key)
    return Mention(f"{record.kind} {key}", list_form=(plural(record.kind), key))


def mention_by_label(kind: str, label: FieldValues) -> Mention:
    """Return a mention by the fields that tell the record from the others in a list."""
    if len(label) != 1 or len(next(iter(label))) > 1:
        attributes = join_with_and(
            [f"{field_phrase(str(path[-1]))} {quote_value(value)}" for path, value in label.items()]
        )
        return Mention(f"the {kind} with {attributes}" if label else f"the {kind}")
    (((name,), value),) = label.items()
    *first, last = terms(str(name))
    if last in TITLE_WORDS and (
        not first or first[0] in (*kind.split(), "friendly", "display", "full")
    ):
        if is_kind_in("goods", kind):
            return Mention(f"the {value}")
        lead = f"the {plural(kind)} called"
        return Mention(
            f"the {kind} called {quote_value(value)}", list_form=(lead, quote_value(value))
        )
    plain = value.replace("_", " ")
    if last in ("source", "brand") and not first and "method" in kind:  # the gift card, the Visa
        return Mention(f"the {plain if '_' in value else value.capitalize()}")
    if last in ("item", "product") or (last in TYPE_WORDS and " " not in value):
        return Mention(f"the {plain} {kind}")
    if last in STATUS_WORDS and " " not in value:
        return Mention(f"the {plain.lower()} {kind}")
    return Mention(f"the {kind} with the {field_phrase(str(name))} {quote_value(value)}")


def preposition_for(record: DataRecord, owner: DataRecord) -> str:
    """Return the link in: the pet "of" an owner, an item "in" an order, a driver "for" a depot."""
    if is_kind_in("humans", owner.kind) or is_kind_in("goods", owner.kind):
        return "of"
    return "in" if is_kind_in("goods", record.kind) else "for"
