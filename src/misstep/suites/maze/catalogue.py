"""The maze's tools, read from `domains/`, and the types of the values that they take and give.

`docs/benchmarks/maze.md` describes the format. A value's type is written in one of these ways:

| Written                | Is                                                          |
|------------------------|-------------------------------------------------------------|
| `INV-#####`            | an identifier; `#` is a digit and `^` a capital letter      |
| `2..14, nights`        | a number in that range, as precise as its bounds, in a unit |
| `= price * 2, USD`     | the result of a formula; the unit may be `date` or `time`   |
| `07:00..11:00`         | a time of day                                               |
| `Oslo / Lima`          | one of these                                                |
| `date`, `email`, …     | one of `_NAMED_TYPES`                                       |
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import cache, cached_property, partial
from pathlib import Path
from random import Random
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from misstep.core.arithmetic import BASIC_OPERATORS, Arithmetic
from misstep.core.state import DEFAULT_START
from misstep.core.validation import InputRecord, parse_as
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import ToolSpec
from misstep.files.documents import read_document
from misstep.suites.maze.graph import GraphNode, ToolEdge, ToolGraph, ToolRoute

ToolRole = Literal["source", "processor", "action"]

DOMAINS = ("finance", "travel", "office", "shopping", "iot", "general")

_SIGNATURE = re.compile(r"(?P<tool>\w+)\((?P<inputs>[\w, ]+)\)(?: -> (?P<gives>\w+))?")
_JSON_TYPES = {int: "integer", float: "number"}

Date = Annotated[str, Meta(pattern=r"^\d{4}-\d{2}-\d{2}$")]
Time = Annotated[str, Meta(pattern=r"^\d{2}:\d{2}$")]

_FIRST_NAMES = (
    "Amara Bruno Chen Dalia Elif Farid Greta Hugo Imani Jonas Keiko Luis Mira Noor Omar Priya"
)
_LAST_NAMES = (
    "Adeyemi Berg Costa Dubois Eze Fischer Haddad Ito Kowalski Lund Moreau Novak Rao Silva"
)
_STREETS = "Alder Birch Canal Dover Elm Foundry Granite Harbor Juniper Kiln Linden Mill Orchard"
_CITIES = "Lisbon Oslo Vienna Dublin Prague Madrid Toronto Denver Osaka Seoul Nairobi Lima Zurich"
_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"


class _TopicData(InputRecord):
    """A topic as its file writes it."""

    openings: list[str]
    values: dict[str, str]
    steps: dict[str, list[dict[str, str]]]
    actions: dict[str, list[str]]
    questions: dict[str, list[str]] = {}


class Topic:
    """One situation, such as an invoice to pay: its values, its tools and words to ask with."""

    def __init__(self, name: str, domain: str, data: _TopicData) -> None:
        self.name, self.domain, self.openings = name, domain, data.openings
        self.types: Mapping[str, ValueType] = {
            k: _parse_value_type(text) for k, text in data.values.items()
        }
        self.actions, self.questions = data.actions, data.questions
        self.asks = data.actions | data.questions
        self.tools: list[MazeTool] = []
        self.graph = ToolGraph(
            GraphNode(tuple(self._route(gives, route) for route in routes))
            for gives, routes in data.steps.items()
        )

    def _route(self, gives: str, described: Mapping[str, str]) -> ToolRoute:
        route = []
        for signature, about in described.items():
            if not (parts := _SIGNATURE.fullmatch(signature)):
                raise ValueError(f"{signature!r} is not of the form tool(input, …) -> output")
            output = parts["gives"] or gives
            inputs = tuple((name, name) for name in parts["inputs"].split(", "))
            route.append(ToolEdge(parts["tool"], inputs, output, output, output in self.actions))
            self.tools.append(MazeTool(self, route[-1], about, prepares=gives in self.actions))
        return tuple(route)

    def draw_record(self, random: Random) -> JsonObject:
        """Return the facts of one case. Receipts do not exist until their actions are taken."""
        return {
            name: value_type.draw(random)
            for name, value_type in self.types.items()
            if value_type.draw and name not in self.actions
        }

    def draw_another(self, record: JsonObject, random: Random) -> JsonObject:
        """Return a case that shares no fact with this one, so no wrong look-up is right by luck."""
        computed = [name for name, value_type in self.types.items() if value_type.formula]
        while True:
            other = dict(record)
            for name, fact in record.items():
                while (draw := self.types[name].draw) and other[name] == fact:
                    other[name] = draw(random)
            if all(self.value(name, other) != self.value(name, record) for name in computed):
                return other

    def could_belong_to_another(self, name: str, value: Json) -> bool:
        """Return whether some look-up might have returned this value for another case."""
        looked_up = name not in self.actions and any(tool.gives == name for tool in self.tools)
        return looked_up and bool(re.fullmatch(self.types[name].pattern or ".+", str(value)))

    def operands(self, name: str) -> set[str]:
        """Return the values that this one is computed from, directly or not."""
        formula = self.types[name].formula
        direct = formula.names & self.types.keys() if formula else set()
        return direct.union(*map(self.operands, direct))

    def value(self, name: str, known: Mapping[str, Json]) -> Json:
        """Return a known value, or else what its formula makes of the known ones."""
        formula = self.types[name].formula
        if name in known or formula is None:
            return known[name]
        return formula.evaluate(lambda operand: self.value(operand, known))


class MazeTool:
    """One tool of a topic, with its role and its schema."""

    def __init__(self, topic: Topic, operation: ToolEdge, about: str, prepares: bool) -> None:
        self.topic, self.gives = topic, operation.gives
        self.inputs = {name: topic.types[name] for name, _ in operation.inputs}
        self.output = topic.types[self.gives]
        computes = prepares or self.output.formula is not None
        self.role: ToolRole = (
            "action" if operation.writes else "processor" if computes else "source"
        )
        fields = [*self.inputs, *([] if operation.writes else ["summary"])]
        description = f"{about} Returns {self.gives} ({self.output.form}), {', '.join(fields)}."
        self.spec = ToolSpec(operation.tool, description, _schema(self.inputs), operation.writes)

    @cached_property
    def arguments(self) -> Any:
        """The type that valid arguments convert to."""
        fields = [(name, value_type.annotation) for name, value_type in self.inputs.items()]
        return msgspec.defstruct(self.spec.name, fields, forbid_unknown_fields=True)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The inputs that say which record is meant. The others are computed with, or stored."""
        if self.role == "action":
            free = set(self.topic.graph.steps[self.gives].needs)
        else:
            free = self.topic.operands(self.gives)
        return tuple(
            n for n, value_type in self.inputs.items() if value_type.pattern or n not in free
        )


class Formula:
    """Arithmetic with + - * / and `ceil`, on numbers, dates and times of day.

    A number added to a date counts days; added to a time of day, minutes.
    """

    def __init__(self, source: str) -> None:
        self._arithmetic = Arithmetic(source)
        self.names = self._arithmetic.names()

    def evaluate(self, value_of: Callable[[str], Json]) -> Json:
        value = self._arithmetic.evaluate(_OPERATORS, value_of, {"ceil": _ceil})
        if isinstance(value, float) and not math.isfinite(value):
            raise OverflowError("the result is too large")
        return round(value, 2) if isinstance(value, float) else value


class ValueType(Struct, frozen=True):
    """A type of value: how it is validated, described, and drawn or computed."""

    annotation: Any
    form: str  # what a valid value looks like, for a tool's description
    draw: Callable[[Random], Json] | None = None
    formula: Formula | None = None
    pattern: str = ""  # what every value matches, if the kind identifies something


def _schema(inputs: Mapping[str, ValueType]) -> JsonObject:
    properties = {
        name: {
            "type": _JSON_TYPES.get(value_type.annotation, "string"),
            "description": value_type.form,
        }
        for name, value_type in inputs.items()
    }
    return {
        "type": "object",
        "properties": properties,
        "required": list(inputs),
        "additionalProperties": False,
    }


class MazeCatalogue:
    """Every topic and tool of every domain."""

    def __init__(self) -> None:
        folder = Path(__file__).with_name("domains")
        files = {domain: read_document(folder / f"{domain}.yaml").data for domain in DOMAINS}
        self.fingerprint = digest(files)
        self.topics = [
            Topic(name, domain, parse_as(data, _TopicData, (name,)))
            for domain, topics in files.items()
            for name, data in topics.items()
        ]
        self.tools = {tool.spec.name: tool for topic in self.topics for tool in topic.tools}


@cache
def catalogue() -> MazeCatalogue:
    """Return the catalogue, which is read once."""
    return MazeCatalogue()


def _parse_value_type(text: str) -> ValueType:
    """Return the type that a catalogue file writes in this way."""
    body, _, unit = text.partition(", ")
    if text in _NAMED_TYPES:
        return _NAMED_TYPES[text]
    if body.startswith("= "):
        like = _NAMED_TYPES.get(unit) or ValueType(float, f"{unit}, never negative")
        return ValueType(like.annotation, like.form, formula=Formula(body[2:]))
    if times := re.fullmatch(r"(\d\d):00\.\.(\d\d):00", text):
        return ValueType(
            Time, _NAMED_TYPES["time"].form, partial(_random_time, int(times[1]), int(times[2]))
        )
    if bounds := re.fullmatch(r"([\d.]+)\.\.([\d.]+)", body):
        return _number_type(bounds[1], bounds[2], unit)
    if " / " in text:
        return _choice_type(text.split(" / "))
    if "#" not in text:
        raise ValueError(f"{text!r} is not a kind of value")
    pattern = re.sub(r"[#\d]", r"\\d", text).replace("^", "[A-Z]")
    return ValueType(
        str, f"format {text.replace('^', 'X')}", partial(_random_code, text), pattern=pattern
    )


def _number_type(low: str, high: str, unit: str) -> ValueType:
    places = len(low.partition(".")[2])
    form = f"{unit}, never negative"
    if not places:
        return ValueType(int, form, lambda random: random.randint(int(low), int(high)))
    return ValueType(
        float, form, lambda random: round(random.uniform(float(low), float(high)), places)
    )


def _choice_type(choices: Sequence[str]) -> ValueType:
    form, pattern = f"one of {', '.join(choices)}", "|".join(map(re.escape, choices))
    return ValueType(str, form, lambda random: random.choice(choices), pattern=pattern)


def _random_word(words: str, random: Random) -> str:
    return random.choice(words.split())


def _random_code(pattern: str, random: Random) -> str:
    alphabets = {"#": "123456789", "^": _LETTERS}
    return "".join(random.choice(alphabets[c]) if c in alphabets else c for c in pattern)


def _random_time(first_hour: int, last_hour: int, random: Random) -> str:
    return "{:02}:{:02}".format(*divmod(random.randrange(first_hour * 60, last_hour * 60, 15), 60))


def _random_date(random: Random) -> str:
    return (DEFAULT_START + timedelta(days=random.randint(30, 180))).date().isoformat()


def _random_person(random: Random) -> str:
    return f"{_random_word(_FIRST_NAMES, random)} {_random_word(_LAST_NAMES, random)}"


def _random_email(random: Random) -> str:
    return f"{_random_person(random).lower().replace(' ', '.')}@example.com"


def _random_address(random: Random) -> str:
    number, street = random.randint(2, 480), _random_word(_STREETS, random)
    return f"{number} {street} {_random_word('Street Road Lane', random)}"


def _ceil(number: float) -> int:
    return math.ceil(round(number, 6))  # 77.00000000000003 is 77


def _apply_with_dates(apply: Callable[..., Json], left: Json, *right: Json) -> Json:
    if not isinstance(left, str):
        return apply(left, *right)
    if ":" in left:
        return f"{apply(datetime.strptime(left, '%H:%M'), timedelta(minutes=right[0])):%H:%M}"
    return apply(date.fromisoformat(left), timedelta(days=right[0])).isoformat()


_OPERATORS = {kind: partial(_apply_with_dates, apply) for kind, apply in BASIC_OPERATORS.items()}


_NAMED_TYPES = {
    "address": ValueType(str, "a street address", _random_address),
    "city": ValueType(str, "a city's name", partial(_random_word, _CITIES)),
    "date": ValueType(Date, "a date, YYYY-MM-DD", _random_date),
    "email": ValueType(str, "an email address", _random_email),
    "person": ValueType(str, "a full name", _random_person),
    "phone": ValueType(str, "a phone number", partial(_random_code, "+1-2#2-555-01##")),
    "time": ValueType(Time, "a time of day, HH:MM", partial(_random_time, 8, 18)),
}
