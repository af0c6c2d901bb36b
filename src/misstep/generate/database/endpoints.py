"""Turning queries into endpoints, the tools that a generated suite offers."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from random import Random

from sqlglot import exp

from misstep.core.values import Json, JsonObject
from misstep.generate.database.queries import (
    SqlNode,
    SqlQuery,
    column_source,
    parse_query,
    run_query,
    same_rows,
    selected_tables,
    table_role,
)
from misstep.generate.database.schema import DatabaseSchema, row_noun
from misstep.generate.draft import UnusableTask
from misstep.plans.expressions import escape_placeholders
from misstep.text.words import humanize, join_with_and, plural, slug, unique_name
from misstep.worlds.sql import ParameterType, SqlEndpoint
from misstep.worlds.sql.database import Cell, Row
from misstep.worlds.sql.table_tools import getter_name

MAX_OFFERED_ENDPOINTS = (
    120  # to one task; with the document tools, still within providers' limit of 128
)

ColumnName = tuple[str, str]  # a table and a column

_OPERATOR_WORDS = {
    exp.EQ: "is",
    exp.NEQ: "is not",
    exp.GT: "is above",
    exp.GTE: "is at least",
    exp.LT: "is below",
    exp.LTE: "is at most",
    exp.Like: "matches",
    exp.Is: "is",
    exp.And: "and",
    exp.Or: "or",
    exp.Add: "plus",
    exp.Sub: "minus",
    exp.Mul: "times",
    exp.Div: "divided by",
    exp.Union: "together with",
    exp.Intersect: "if also among",
    exp.Except: "leaving out",
}
_AGGREGATE_WORDS: dict[type, str] = {
    exp.Avg: "average",
    exp.Sum: "total",
    exp.Min: "lowest",
    exp.Max: "highest",
}
MAX_NAME_LENGTH = 60  # which leaves room for a number, within providers' 64


class EndpointCatalogue:
    """The endpoints made so far: one for each distinct query."""

    def __init__(self, schema: DatabaseSchema) -> None:
        self.schema, self.database, self._describer = schema, schema.database, SqlDescriber(schema)
        self.endpoints: dict[str, SqlEndpoint] = {}
        self._by_sql: dict[str, str] = {}
        self._by_description: dict[str, str] = {}
        self._by_inputs: dict[tuple[ColumnName | None, ...], list[str]] = defaultdict(list)
        self._results: dict[tuple[Cell, ...], list[Row]] = {}
        columns = (name for names in schema.columns.values() for name in names.values())
        self._taken = {"get_data", *map(getter_name, columns)}

    def step(self, query: SqlQuery, overrides: Mapping[str, Json] = {}) -> JsonObject:
        """Return the plan's step that runs the query, making its endpoint if need be."""
        args = {name: escape_placeholders(value) for name, value in query.values.items()}
        return {"tool": self.add(query), "args": {**args, **overrides}}

    def add(self, query: SqlQuery) -> str:
        """Return the name of the query's endpoint, making it if need be."""
        name = self._by_sql.get(query.sql) or self._new(query)
        self._by_sql[query.sql] = name
        parameters = self.endpoints[name].parameters
        for key, value in query.values.items():
            if parameters[key] == "integer" and isinstance(value, float):
                parameters[key] = "number"
        return name

    def _new(self, query: SqlQuery) -> str:
        tree = parse_query(query.sql)
        description = self._describer.describe(tree)
        if existing := self._by_description.get(description):
            if self._gives_the_same(self.endpoints[existing], query):
                return existing
            description += f" Its SQL is: {query.sql}"
        name = unique_name(self._describer.name(tree, list(query.values)), self._taken)
        types = {key: _parameter_type(value) for key, value in query.values.items()}
        self.endpoints[name] = SqlEndpoint(description, query.sql, types)
        self._taken.add(name)
        self._by_description[description] = name
        self._by_inputs[tuple(self.inputs(query).values())].append(name)
        return name

    def _gives_the_same(self, endpoint: SqlEndpoint, query: SqlQuery) -> bool:
        if endpoint.parameters.keys() != query.values.keys():
            return False
        theirs = run_query(SqlQuery(endpoint.sql, query.values), self.database)
        return same_rows(theirs, run_query(query, self.database))

    def inputs(self, query: SqlQuery) -> dict[str, ColumnName | None]:
        """Return for each parameter the column that must equal it, if that is how it is used."""
        found: dict[str, ColumnName | None] = dict.fromkeys(query.values)
        for equality in parse_query(query.sql).find_all(exp.EQ):
            column, operand = equality.this, equality.expression
            is_plain = isinstance(column, exp.Column) and isinstance(operand, exp.Placeholder)
            if is_plain and (source := column_source(column, self.schema)):
                found[operand.name] = (source.table, source.column)
        return found

    def output(self, query: SqlQuery) -> ColumnName | None:
        """Return the column that the query gives, if it gives just that."""
        first, *others = (output.unalias() for output in parse_query(query.sql).selects)
        source = column_source(first, self.schema) if isinstance(first, exp.Column) else None
        return (source.table, source.column) if source and not others else None

    def answers_in_one_call(self, given: dict[ColumnName, Cell], rows: list[Row]) -> bool:
        """Return whether an endpoint gives these rows from just the value in the question."""
        return any(same_rows(found, rows) for found in self._one_call_results(given))

    def _one_call_results(self, given: dict[ColumnName, Cell]) -> Iterator[list[Row]]:
        for name in self._by_inputs[tuple(given)]:
            endpoint, key = self.endpoints[name], (name, *given.values())
            if key not in self._results:
                values = dict(zip(endpoint.parameters, given.values(), strict=True))
                self._results[key] = []
                with suppress(UnusableTask):
                    self._results[key] = run_query(SqlQuery(endpoint.sql, values), self.database)[
                        :50
                    ]
            yield self._results[key]

    def toolsets(
        self, needs: Sequence[Collection[str]], random: Random
    ) -> tuple[list[list[str]], list[int]]:
        """Return sets of endpoints to offer, and for each task's needs, the index of its set."""
        groups: list[set[str]] = [set()]
        chosen = []
        for needed in needs:
            if len(groups[-1].union(needed)) > MAX_OFFERED_ENDPOINTS:
                groups.append(set())
            groups[-1].update(needed)
            chosen.append(len(groups) - 1)
        for group in groups:
            others = [name for name in self.endpoints if name not in group]
            group.update(
                random.sample(others, min(len(others), MAX_OFFERED_ENDPOINTS - len(group)))
            )
        return [sorted(group) for group in groups], chosen


class SqlDescriber:
    """Names and describes an endpoint from its SQL alone, so that no question shows through."""

    def __init__(self, schema: DatabaseSchema) -> None:
        self.schema = schema

    def name(self, tree: exp.Query, parameters: list[str]) -> str:
        """Return a tool's name for the query, such as `get_film_title_by_rating`."""
        select = tree.find(exp.Select, bfs=False)
        assert select is not None
        outputs = dict.fromkeys(self._short(output.unalias()) for output in select.selects[:2])
        parts = ["get", "_and_".join(filter(None, outputs)) or "rows"]
        if select.args.get("limit") and (order := select.args.get("order")):
            first = order.expressions[0]
            parts += ["with_highest" if first.args.get("desc") else "with_lowest"]
            key = None if first.find(exp.Count) else first.find(exp.Column)
            parts += [slug(key.name) if key else "count"]
        if parameters:
            parts += ["by", "_and_".join(parameters)]
        name = "_".join(filter(None, parts))
        if len(name) <= MAX_NAME_LENGTH:
            return name
        return re.sub(r"(_(and|by|with))*_[^_]*$", "", name[:MAX_NAME_LENGTH])

    def _short(self, node: SqlNode) -> str:
        column, table = node.find(exp.Column), self._first_table(node)
        found = column_source(column, self.schema) if column else None
        subject = (
            slug(_column_phrase(found.table, found.column)) if found else slug(row_noun(table))
        )
        if isinstance(node, exp.Count):
            distinct = isinstance(node.this, exp.Distinct)
            return (
                f"{subject if distinct else slug(row_noun(found.table if found else table))}_count"
            )
        if isinstance(node, exp.Div | exp.Sub | exp.Mul):
            return f"{subject}_{'difference' if isinstance(node, exp.Sub) else 'ratio'}"
        return f"{_AGGREGATE_WORDS.get(type(node), '')}_{subject}".strip("_")

    def _first_table(self, node: SqlNode) -> str:
        select = node.find_ancestor(exp.Select)
        name = next((source.name for source in selected_tables(select)), "") if select else ""
        return self.schema.tables.get(name.lower(), "row")

    def describe(self, tree: exp.Query) -> str:
        return f"Gives {self.text(tree)}."

    def text(self, node: SqlNode) -> str:
        """Return a part of a query in English."""
        if type(node) in _OPERATOR_WORDS:
            negated = "not " if node.args.get("negate") else ""
            between = f"{negated}{_OPERATOR_WORDS[type(node)]}"
            return f"{self.text(node.this)} {between} {self.text(node.expression)}"
        if type(node) in _AGGREGATE_WORDS:
            return f"{_AGGREGATE_WORDS[type(node)]} {self.text(node.this)}"
        match node:
            case exp.Select():
                return self._select(node)
            case exp.Column() if found := column_source(node, self.schema):
                select = node.find_ancestor(exp.Select)
                alone = select is not None and len(selected_tables(select)) == 1
                return humanize(found.column) if alone else self._qualified(node, *found)
            case exp.Count():
                counted = "rows" if node.this is None or node.this.is_star else self.text(node.this)
                return f"number of {counted}{'' if counted == 'rows' else ' values'}"
            case exp.Distinct():
                return f"different {self._all(node.expressions)}"
            case exp.Placeholder():
                return f"`{node.name}`"
            case exp.Alias() | exp.Cast():
                return self.text(node.this)
            case exp.Paren() | exp.Subquery():
                return f"({self.text(node.this)})"
        return self._uncommon_text(node)

    def _uncommon_text(self, node: SqlNode) -> str:
        match node:
            case exp.Not() if isinstance(node.this, exp.Is):
                return f"{self.text(node.this.this)} is not {self.text(node.this.expression)}"
            case exp.Not():
                return f"it is false that {self.text(node.this)}"
            case exp.In():
                among = self._all(node.expressions or [node.args.get("query") or node.this])
                return f"{self.text(node.this)} is among {among}"
            case exp.Between():
                low, high = (self.text(node.args[key]) for key in ("low", "high"))
                return f"{self.text(node.this)} is from {low} to {high}"
            case exp.Case():
                return f"({self._all(node.args['ifs'])})"
            case exp.If():
                return f"{self.text(node.args['true'])} if {self.text(node.this)}"
            case exp.Ordered():
                first = "highest" if node.args.get("desc") else "lowest"
                return f"{self.text(node.this)} ({first} first)"
            case exp.Star():
                return "whole row"
        return node.sql("sqlite")

    def _all(self, nodes: list[SqlNode]) -> str:
        return join_with_and([self.text(node) for node in nodes])

    def _qualified(self, node: exp.Column, alias: str, table: str, column: str) -> str:
        select = node.find_ancestor(exp.Select)
        return _column_phrase(
            table_role(alias, select, self.schema) if select else table, column, table
        )

    def _select(self, select: exp.Select) -> str:
        args = select.args
        text = f"the {'different ' if args.get('distinct') else ''}{self._all(select.selects)}"
        if read := [self._source(source) for source in selected_tables(select)]:
            text += f" of {read[0]}" + (f" joined to {join_with_and(read[1:])}" if read[1:] else "")
        if where := args.get("where"):
            text += f" where {self.text(where.this)}"
        if group := args.get("group"):
            text += f", for each {self._all(group.expressions)}"
        if having := args.get("having"):
            text += f" whose {self.text(having.this)}"
        if order := args.get("order"):
            text += f", sorted by {self._all(order.expressions)}"
        if limit := args.get("limit"):
            text += f", keeping the first {self.text(limit.expression)}"
        return text

    def _source(self, source: SqlNode) -> str:
        table = self.schema.tables.get(source.name.lower())
        return plural(row_noun(table)) if table else self.text(source)


def _parameter_type(value: Cell) -> ParameterType:
    return "string" if isinstance(value, str) else "integer" if isinstance(value, int) else "number"


def _column_phrase(owner: str, column: str, table: str = "") -> str:
    """Return a column with its table's name, said once: "film title", not "film film ID"."""
    said = humanize(column).removeprefix(row_noun(table or owner)).strip()
    return f"{row_noun(owner)} {said}".strip()
