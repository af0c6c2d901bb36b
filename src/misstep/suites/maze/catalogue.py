"""The maze's tools, read from `domains/`. `docs/benchmarks/maze.md` describes the format."""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from random import Random
from typing import Any, Literal

import msgspec

from misstep.core.shapes import Shape, read
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import ToolSpec
from misstep.files.documents import read_document
from misstep.generation.sketches.graph import Graph, Operation, Route, Step
from misstep.suites.maze.kinds import Kind, parse_kind

Role = Literal["source", "processor", "action"]

DOMAINS = ("finance", "travel", "office", "shopping", "iot", "general")

_SIGNATURE = re.compile(r"(?P<tool>\w+)\((?P<inputs>[\w, ]+)\)(?: -> (?P<gives>\w+))?")
_JSON_TYPES = {int: "integer", float: "number"}


class _TopicData(Shape):
    openings: list[str]
    values: dict[str, str]
    steps: dict[str, list[dict[str, str]]]
    actions: dict[str, list[str]]
    questions: dict[str, list[str]] = {}


class Topic:
    """One situation, such as an invoice to pay: its values, its tools and words to ask with."""

    def __init__(self, name: str, domain: str, data: _TopicData) -> None:
        self.name, self.domain, self.openings = name, domain, data.openings
        self.kinds: Mapping[str, Kind] = {k: parse_kind(text) for k, text in data.values.items()}
        self.actions, self.questions = data.actions, data.questions
        self.asks = data.actions | data.questions
        self.tools: list[Tool] = []
        self.graph = Graph(
            Step(tuple(self._route(gives, route) for route in routes))
            for gives, routes in data.steps.items()
        )

    def _route(self, gives: str, described: Mapping[str, str]) -> Route:
        route = []
        for signature, about in described.items():
            if not (parts := _SIGNATURE.fullmatch(signature)):
                raise ValueError(f"{signature!r} is not of the form tool(input, …) -> output")
            output = parts["gives"] or gives
            inputs = tuple((name, name) for name in parts["inputs"].split(", "))
            route.append(Operation(parts["tool"], inputs, output, output, output in self.actions))
            self.tools.append(Tool(self, route[-1], about, prepares=gives in self.actions))
        return tuple(route)

    def draw_record(self, random: Random) -> JsonObject:
        """The facts of one case. Receipts do not exist until their actions are taken."""
        return {
            name: kind.draw(random)
            for name, kind in self.kinds.items()
            if kind.draw and name not in self.actions
        }

    def draw_another(self, record: JsonObject, random: Random) -> JsonObject:
        """A case that shares no fact with this one, so that no wrong look-up is right by luck."""
        computed = [name for name, kind in self.kinds.items() if kind.formula]
        while True:
            other = dict(record)
            for name, fact in record.items():
                while (draw := self.kinds[name].draw) and other[name] == fact:
                    other[name] = draw(random)
            if all(self.value(name, other) != self.value(name, record) for name in computed):
                return other

    def could_be_anothers(self, name: str, value: Json) -> bool:
        """Whether some look-up might have returned this value for another case."""
        looked_up = name not in self.actions and any(tool.gives == name for tool in self.tools)
        return looked_up and bool(re.fullmatch(self.kinds[name].pattern or ".+", str(value)))

    def operands(self, name: str) -> set[str]:
        """The values that this one is computed from, directly or not."""
        formula = self.kinds[name].formula
        direct = formula.names & self.kinds.keys() if formula else set()
        return direct.union(*map(self.operands, direct))

    def value(self, name: str, known: Mapping[str, Json]) -> Json:
        """A known value, or else what its formula makes of the known ones."""
        formula = self.kinds[name].formula
        if name in known or formula is None:
            return known[name]
        return formula.evaluate(lambda operand: self.value(operand, known))


class Tool:
    def __init__(self, topic: Topic, operation: Operation, about: str, prepares: bool) -> None:
        self.topic, self.gives = topic, operation.gives
        self.inputs = {name: topic.kinds[name] for name, _ in operation.inputs}
        self.output = topic.kinds[self.gives]
        computes = prepares or self.output.formula is not None
        self.role: Role = "action" if operation.writes else "processor" if computes else "source"
        fields = [*self.inputs, *([] if operation.writes else ["summary"])]
        description = f"{about} Returns {self.gives} ({self.output.form}), {', '.join(fields)}."
        self.spec = ToolSpec(operation.tool, description, _schema(self.inputs), operation.writes)

    @cached_property
    def arguments(self) -> Any:
        """The type that valid arguments convert to."""
        fields = [(name, kind.annotation) for name, kind in self.inputs.items()]
        return msgspec.defstruct(self.spec.name, fields, forbid_unknown_fields=True)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The inputs that say which record is meant. The others are computed with, or stored."""
        if self.role == "action":
            free = set(self.topic.graph.steps[self.gives].needs)
        else:
            free = self.topic.operands(self.gives)
        return tuple(n for n, kind in self.inputs.items() if kind.pattern or n not in free)


def _schema(inputs: Mapping[str, Kind]) -> JsonObject:
    properties = {
        name: {"type": _JSON_TYPES.get(kind.annotation, "string"), "description": kind.form}
        for name, kind in inputs.items()
    }
    return {
        "type": "object",
        "properties": properties,
        "required": list(inputs),
        "additionalProperties": False,
    }


class Catalogue:
    def __init__(self) -> None:
        folder = Path(__file__).with_name("domains")
        files = {domain: read_document(folder / f"{domain}.yaml").data for domain in DOMAINS}
        self.fingerprint = digest(files)
        self.topics = [
            Topic(name, domain, read(data, _TopicData, (name,)))
            for domain, topics in files.items()
            for name, data in topics.items()
        ]
        self.tools = {tool.spec.name: tool for topic in self.topics for tool in topic.tools}


@cache
def catalogue() -> Catalogue:
    return Catalogue()
