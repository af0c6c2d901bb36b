"""Queries whose values are parameters, and the answers that they give."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from misstep.core.values import Json
from misstep.generation.database.names import parameter_name
from misstep.generation.database.schema import Schema
from misstep.generation.draft import Unfit
from misstep.generation.english import unused
from misstep.grading.facts import fact
from misstep.worlds.sql.database import Cell, Database, QueryFailed, Row
from misstep.worlds.sql.operations import MOST_ROWS

Node = exp.Expr

_PREFIXES: dict[type, str] = {
    exp.GT: "above",
    exp.GTE: "min",
    exp.LT: "below",
    exp.LTE: "max",
    exp.NEQ: "excluded",
}
_PREDICATES = (*_PREFIXES, exp.EQ, exp.Like, exp.In, exp.Between)


class Query(NamedTuple):
    sql: str
    values: dict[str, Cell]  # for each `:name`


class Origin(NamedTuple):
    """Where a column in a query comes from."""

    alias: str  # in lower case
    table: str
    column: str


@lru_cache(maxsize=4096)
def parsed(sql: str) -> exp.Query:
    """The tree is shared: copy it before changing it."""
    try:
        trees = [tree for tree in sqlglot.parse(sql, read="sqlite") if tree]
    except (SqlglotError, RecursionError):
        raise Unfit("its SQL could not be parsed") from None
    if len(trees) != 1 or not isinstance(trees[0], exp.Query):
        raise Unfit("its SQL is not a single SELECT")
    return trees[0]


def sources(select: exp.Select) -> list[Node]:
    """What a SELECT reads, in order."""
    parts = (part for part in select.iter_expressions() if isinstance(part, exp.From | exp.Join))
    return [part.this for part in sorted(parts, key=lambda part: isinstance(part, exp.Join))]


def origin(column: exp.Column, schema: Schema) -> Origin | None:
    select = column.find_ancestor(exp.Select)
    while select is not None:
        for source in sources(select):
            table, alias = schema.tables.get(source.name.lower()), source.alias_or_name.lower()
            name = schema.columns[table].get(column.name.lower()) if table else None
            if table and name and column.table.lower() in ("", alias):
                return Origin(alias, table, name)
        select = select.find_ancestor(exp.Select)
    return None


def lifted(sql: str, schema: Schema) -> Query:
    """The query, with a parameter for each value that it compares something to."""
    tree, values = parsed(sql).copy(), dict[str, Cell]()
    if tree.find(exp.Placeholder):
        raise Unfit("its SQL has parameters with no values")
    aliases = {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
    for column in list(tree.find_all(exp.Column)):
        is_stray = not column.table and column.name.lower() not in aliases
        if is_stray and column.this.args.get("quoted") and not origin(column, schema):
            column.replace(exp.Literal.string(column.name))  # Spider puts text in double quotes
    for node, value in list(_compared_values(tree)):
        base = _parameter_for(node)
        name = base if values.get(base, value) == value else unused(base, values)
        values[name] = value
        node.replace(exp.Placeholder(this=name))
    return Query(tree.sql("sqlite"), values)


def _compared_values(tree: exp.Query) -> Iterator[tuple[Node, Cell]]:
    for literal in tree.find_all(exp.Literal, bfs=False):
        node = literal.parent if isinstance(literal.parent, exp.Neg) else literal
        if isinstance(node.parent, _PREDICATES):
            value = literal.this if literal.is_string else _number(node.sql())
            yield node, value


def _number(text: str) -> Cell:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise Unfit("its SQL could not be parsed") from None


def _parameter_for(node: Node) -> str:
    predicate = node.parent
    assert predicate is not None
    other = predicate.expression if node is predicate.this else predicate.this
    column = other and other.find(exp.Column)
    subject = "count" if isinstance(other, exp.Count) else column.name if column else "value"
    prefix = {"low": "min", "high": "max"}.get(node.arg_key or "", "")
    if node is not predicate.this:
        prefix = prefix or _PREFIXES.get(type(predicate), "")
    return parameter_name(f"{prefix} {subject}")


def rows_of(query: Query, database: Database) -> list[Row]:
    try:
        return database.query(query.sql, query.values, MOST_ROWS + 1).rows
    except QueryFailed as error:
        late = "time limit" in str(error)
        raise Unfit("its SQL takes too long" if late else "its SQL does not run") from None


def sound_rows(query: Query, database: Database, most: int) -> list[Row]:
    """The query's rows, provided that they are an answer, and the only right one."""
    rows = rows_of(query, database)
    if all(cell is None or cell == "" for row in rows for cell in row):
        raise Unfit("the result is empty")
    if len(rows) > most:
        raise Unfit("the answer has too many rows")
    if any(_is_unwritable(cell) for row in rows for cell in row):
        raise Unfit("the answer holds a BLOB or an infinity")
    for sql in _with_ties_broken(query.sql):
        if not same_rows(rows_of(Query(sql, query.values), database), rows):
            raise Unfit("rows tie at its LIMIT")
    return rows


def _is_unwritable(cell: Cell) -> bool:
    return math.isinf(cell) if isinstance(cell, float) else str(cell).startswith("<BLOB")


@lru_cache(maxsize=4096)
def _with_ties_broken(sql: str) -> tuple[str, ...]:
    """The query twice, with the ties at each LIMIT broken one way and then the other."""
    if "limit" not in sql.lower() or not parsed(sql).find(exp.Limit):
        return ()
    variants = []
    for direction in ("ASC", "DESC"):
        tree = parsed(sql).copy()
        for limit in list(tree.find_all(exp.Limit)):
            if isinstance(select := limit.parent, exp.Query):
                places = (f"{n + 1} {direction}" for n in range(len(select.selects)))
                select.order_by(*places, dialect="sqlite", copy=False)
        variants.append(tree.sql("sqlite"))
    return tuple(variants)


def same_rows(left: Iterable[Row], right: Iterable[Row]) -> bool:
    """In any order, and allowing for the last digits of a sum."""

    def bag(rows: Iterable[Row]) -> Counter[Row]:
        return Counter(tuple(fact(c) if isinstance(c, float) else c for c in row) for row in rows)

    return bag(left) == bag(right)


def answer_of(rows: list[Row]) -> Json:
    """A scalar, a list of them, or rows."""
    tidy = [[float(f"{c:.12g}") if isinstance(c, float) else c for c in row] for row in rows]
    if len(tidy[0]) > 1:
        return tidy
    cells = list(dict.fromkeys(cell for (cell,) in tidy if cell is not None and cell != ""))
    return cells[0] if len(cells) == 1 else cells
