"""The maze's topics and their tools, read from `domains/`.

Each file there holds topics, and a topic has these keys:

- `openings`: the ways to begin a request, with `{value}` for a value.
- `values`: each value's type, in the forms that `value_types` lists.
- `steps`: each value, with the routes that give it. A route is one or two lines such as
  `match_purchase_order(invoice_no) -> purchase_order: DESCRIPTION`; the last needs no arrow.
- `actions`: the steps that write, by their receipts, with the ways to ask for them.
- `questions`: the figures that a user may ask for, likewise.

A tool that gives a receipt is an action. One that computes by a formula, or prepares an action,
is a processor. The rest are sources. Actions that take the same values are look-alikes, and no
task wants two of them.
"""

import re
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from random import Random
from typing import Literal

from misstep.core.validation import InputRecord, parse_as
from misstep.core.values import Json, JsonObject, digest
from misstep.core.world import ToolSpec
from misstep.files.documents import read_document
from misstep.suites.maze.graph import GraphNode, ToolEdge, ToolGraph, ToolRoute
from misstep.suites.maze.interface import ToolInterface
from misstep.suites.maze.value_types import parse_value_types

ToolRole = Literal["source", "processor", "action"]

DOMAINS = ("finance", "travel", "office", "shopping", "iot", "general")

# Fingerprints hold this, and not the code. Raise it when a tool's schema or results change.
INTERFACE_REVISION = 2

_SIGNATURE = re.compile(r"(?P<tool>\w+)\((?P<inputs>[\w, ]+)\)(?: -> (?P<gives>\w+))?")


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
        self.types = parse_value_types(data.values)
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
            inputs, writes = parts["inputs"].split(", "), output in self.actions
            interface = ToolInterface(parts["tool"], inputs, output, self.types, writes)
            self.tools.append(MazeTool(self, interface, about, prepares=gives in self.actions))
            route.append(self.tools[-1].operation)
        return tuple(route)

    def draw_record(self, random: Random) -> JsonObject:
        """Return the facts of one case. Receipts do not exist until their actions are taken."""
        return {
            name: value_type.draw(random)
            for name, value_type in self.types.items()
            if value_type.draw and name not in self.actions
        }

    def draw_other_value(self, name: str, record: JsonObject, random: Random) -> Json:
        """Return a value of the same type as the record's, and not equal to it."""
        value, draw = record[name], self.types[name].draw
        while draw and value == record[name]:
            value = draw(random)
        return value

    def draw_another(self, record: JsonObject, random: Random) -> JsonObject:
        """Return a case that shares no fact with this one, so no wrong look-up is right by luck."""
        computed = [name for name, value_type in self.types.items() if value_type.formula]
        while True:
            other = {name: self.draw_other_value(name, record, random) for name in record}
            if all(self.value(name, other) != self.value(name, record) for name in computed):
                return other

    def could_belong_to_another(self, name: str, value: Json) -> bool:
        """Return whether some look-up might have returned this value for another case."""
        looked_up = name not in self.actions and any(name in t.outputs for t in self.tools)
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
    """One tool of a topic, with its role, its interface and its place in the graph."""

    def __init__(self, topic: Topic, interface: ToolInterface, about: str, prepares: bool) -> None:
        self.topic, self.interface, self._about = topic, interface, about
        self.name, self.outputs = interface.tool, tuple(interface.paths)
        self.gives = self.outputs[0]
        computes = prepares or topic.types[self.gives].formula is not None
        self.role: ToolRole = (
            "action" if interface.writes else "processor" if computes else "source"
        )
        inputs = tuple((parameter, name) for name, parameter in interface.parameters.items())
        (_, path), *also = interface.paths.items()
        self.operation = ToolEdge(
            self.name, inputs, self.gives, path, interface.writes, tuple(also)
        )

    @cached_property
    def spec(self) -> ToolSpec:
        description = f"{self._about} {self.interface.describe_result()}"
        return ToolSpec(self.name, description, self.interface.schema(), self.interface.writes)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The inputs that say which record is meant. The others are computed with, or stored."""
        if self.role == "action":
            free = set(self.topic.graph.steps[self.gives].needs)
        else:
            free = self.topic.operands(self.gives)
        types = self.topic.types
        return tuple(n for n in self.interface.parameters if types[n].pattern or n not in free)


class MazeCatalogue:
    """Every topic and tool of every domain."""

    def __init__(self) -> None:
        folder = Path(__file__).with_name("domains")
        files = {domain: read_document(folder / f"{domain}.yaml").data for domain in DOMAINS}
        self.fingerprint = digest([files, INTERFACE_REVISION])
        self.topics = [
            Topic(name, domain, parse_as(data, _TopicData, (name,)))
            for domain, topics in files.items()
            for name, data in topics.items()
        ]
        self.tools = {tool.name: tool for topic in self.topics for tool in topic.tools}


@cache
def catalogue() -> MazeCatalogue:
    """Return the catalogue, which is read once."""
    return MazeCatalogue()
