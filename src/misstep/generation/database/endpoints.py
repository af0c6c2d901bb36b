"""The endpoints of the suite in the making."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from random import Random

from sqlglot import exp

from misstep.core.expressions import literal
from misstep.core.values import Json, JsonObject
from misstep.generation.database.endpoint_names import Describer
from misstep.generation.database.queries import Query, origin, parsed, rows_of, same_rows
from misstep.generation.database.schema import Schema
from misstep.generation.draft import Unfit
from misstep.generation.english import unused
from misstep.worlds.sql.database import Cell, Row
from misstep.worlds.sql.endpoints import Endpoint, ParameterType
from misstep.worlds.sql.toolsets import getter_name

OFFERED = 120  # to one task; with the document tools, still within providers' limit of 128

Input = tuple[str, str]  # a table and a column


class Catalogue:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.database, self._describer = schema, schema.database, Describer(schema)
        self.endpoints: dict[str, Endpoint] = {}
        self._by_sql: dict[str, str] = {}
        self._by_description: dict[str, str] = {}
        self._by_inputs: dict[tuple[Input | None, ...], list[str]] = defaultdict(list)
        self._results: dict[tuple[Cell, ...], list[Row]] = {}
        columns = (name for names in schema.columns.values() for name in names.values())
        self._taken = {"get_data", *map(getter_name, columns)}

    def step(self, query: Query, overrides: Mapping[str, Json] = {}) -> JsonObject:
        """The plan's step that runs the query, through an endpoint that is made if need be."""
        args = {name: literal(value) for name, value in query.values.items()}
        return {"tool": self.add(query), "args": {**args, **overrides}}

    def add(self, query: Query) -> str:
        name = self._by_sql.get(query.sql) or self._new(query)
        self._by_sql[query.sql] = name
        parameters = self.endpoints[name].parameters
        for key, value in query.values.items():
            if parameters[key] == "integer" and isinstance(value, float):
                parameters[key] = "number"
        return name

    def _new(self, query: Query) -> str:
        tree = parsed(query.sql)
        description = self._describer.describe(tree)
        if twin := self._by_description.get(description):
            if self._gives_the_same(self.endpoints[twin], query):
                return twin
            description += f" Its SQL is: {query.sql}"
        name = unused(self._describer.name(tree, list(query.values)), self._taken)
        types = {key: _type_of(value) for key, value in query.values.items()}
        self.endpoints[name] = Endpoint(description, query.sql, types)
        self._taken.add(name)
        self._by_description[description] = name
        self._by_inputs[tuple(self.inputs(query).values())].append(name)
        return name

    def _gives_the_same(self, endpoint: Endpoint, query: Query) -> bool:
        if endpoint.parameters.keys() != query.values.keys():
            return False
        theirs = rows_of(Query(endpoint.sql, query.values), self.database)
        return same_rows(theirs, rows_of(query, self.database))

    def inputs(self, query: Query) -> dict[str, Input | None]:
        """For each parameter, the column that must equal it, if that is how it is used."""
        found: dict[str, Input | None] = dict.fromkeys(query.values)
        for equality in parsed(query.sql).find_all(exp.EQ):
            column, mark = equality.this, equality.expression
            is_plain = isinstance(column, exp.Column) and isinstance(mark, exp.Placeholder)
            if is_plain and (source := origin(column, self.schema)):
                found[mark.name] = (source.table, source.column)
        return found

    def output(self, query: Query) -> Input | None:
        """The column that the query gives, if it gives just that."""
        first, *others = (output.unalias() for output in parsed(query.sql).selects)
        source = origin(first, self.schema) if isinstance(first, exp.Column) else None
        return (source.table, source.column) if source and not others else None

    def answers_in_one_call(self, given: dict[Input, Cell], rows: list[Row]) -> bool:
        """Whether an endpoint gives these rows from just the value in the question, or none."""
        return any(same_rows(found, rows) for found in self._one_call_results(given))

    def _one_call_results(self, given: dict[Input, Cell]) -> Iterator[list[Row]]:
        for name in self._by_inputs[tuple(given)]:
            endpoint, key = self.endpoints[name], (name, *given.values())
            if key not in self._results:
                values = dict(zip(endpoint.parameters, given.values(), strict=True))
                self._results[key] = []
                with suppress(Unfit):
                    self._results[key] = rows_of(Query(endpoint.sql, values), self.database)[:50]
            yield self._results[key]

    def toolsets(
        self, needs: Sequence[Collection[str]], random: Random
    ) -> tuple[list[list[str]], list[int]]:
        """Sets of endpoints to offer, and for each task's needs, the set that meets them."""
        groups: list[set[str]] = [set()]
        chosen = []
        for needed in needs:
            if len(groups[-1].union(needed)) > OFFERED:
                groups.append(set())
            groups[-1].update(needed)
            chosen.append(len(groups) - 1)
        for group in groups:
            others = [name for name in self.endpoints if name not in group]
            group.update(random.sample(others, min(len(others), OFFERED - len(group))))
        return [sorted(group) for group in groups], chosen


def _type_of(value: Cell) -> ParameterType:
    return "string" if isinstance(value, str) else "integer" if isinstance(value, int) else "number"
