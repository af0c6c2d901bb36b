"""A tool with what is known of it, and one call of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from misstep.core.values import Json, JsonObject
from misstep.core.world import Response, ToolSpec
from misstep.generation.tools.names import DESTINATIONS, SOURCES, TITLES, ToolName, is_among
from misstep.generation.tools.probing.parameters import Parameter, nested
from misstep.generation.tools.probing.records import Record
from misstep.worlds.memory import Moment


class Transfer(NamedTuple):
    source: Parameter
    destination: Parameter


@dataclass(eq=False)
class Profile:
    spec: ToolSpec
    name: ToolName
    parameters: list[Parameter] = field(default_factory=list)
    samples: list["Probe"] = field(default_factory=list)  # calls that worked
    shows: set[str] = field(default_factory=set)  # the kinds of record whose ids it gives
    prerequisite: "Profile | None" = None  # a write without which it has nothing to work on

    @property
    def writes(self) -> bool:
        return self.spec.writes

    @property
    def is_lookup(self) -> bool:
        """Whether it only reads, and works on the world as it starts."""
        return not (self.writes or self.prerequisite)

    @property
    def record_parameters(self) -> list[Parameter]:
        return [p for p in self.parameters if p.role == "record" and p.required]

    @property
    def search_parameters(self) -> list[Parameter]:
        """Those by which a look-up finds a record whose id is not known."""
        if self.writes:
            return []
        return [p for p in self.parameters if p.role in ("text", "query") and p.required]

    @property
    def target(self) -> Parameter | None:
        """The parameter that names what it acts on: the last that its name speaks of."""

        def rank(parameter: Parameter) -> tuple[int, bool, bool]:
            kind, named = parameter.kinds[0], self.name.terms
            places = [n for n, term in enumerate(named) if term == kind.split()[-1]]
            is_bare_id = parameter.is_id and not parameter.noun
            place = len(named) if is_bare_id else max(places, default=-1)
            return place, not parameter.holders, not is_among("people", kind)

        return max((p for p in self.record_parameters if not p.is_new), key=rank, default=None)

    @property
    def transfer(self) -> Transfer | None:
        """Set if it moves something from one record to another."""
        source, destination = self._named_with(SOURCES), self._named_with(DESTINATIONS)
        return Transfer(source, destination) if source and destination else None

    def _named_with(self, words: Sequence[str]) -> Parameter | None:
        return next((p for p in self.record_parameters if set(p.terms) & set(words)), None)

    def fill(self, records: Iterable[Record]) -> dict[str, Record]:
        """For each record that it takes, the first of these that fits and is still free."""
        free, filled = list(dict.fromkeys(records)), {}
        for parameter in self.record_parameters:
            if record := next((r for r in free if r.kind in parameter.kinds), None):
                free.remove(record)
                filled[parameter.key] = record
        return filled

    def is_filled_by(self, records: dict[str, Record]) -> bool:
        return all(parameter.key in records for parameter in self.record_parameters)


class Arguments(NamedTuple):
    values: dict[str, Json]  # by the parameter's key
    records: dict[str, Record]  # those that the values name, by the same keys
    sought: Record | None = None  # what a search is meant to find


@dataclass(eq=False)
class Probe:
    """One call that was made."""

    tool: Profile
    values: dict[str, Json]
    records: dict[str, Record]
    sought: Record | None
    before: Moment
    response: Response
    after: Moment
    made: Record | None = None

    @property
    def args(self) -> JsonObject:
        return nested(self.tool.parameters, self.values)

    @cached_property
    def result(self) -> Json:
        return self.response.value

    @property
    def parameters(self) -> list[Parameter]:
        """Those that were given."""
        return [parameter for parameter in self.tool.parameters if parameter.key in self.values]

    @cached_property
    def target(self) -> Record | None:
        return self.records.get(self.tool.target.key) if self.tool.target else None

    def is_free(self, parameter: Parameter) -> bool:
        """Whether any value would do as well: a search's words, or an option of a look-up."""
        return not self.tool.writes and (parameter.role == "query" or not parameter.required)


def search_value(record: Record, parameter: Parameter) -> Json:
    """What to give a search parameter, to find the record."""
    if parameter.role == "query":
        return next(filter(None, map(record.value_of, TITLES)), None)
    return record.value_of(parameter.name)
