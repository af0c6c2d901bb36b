"""Parsing SQL, turning its values into parameters, and running it for an answer."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from misstep.core.values import Json
from misstep.generate.database.schema import DatabaseSchema, parameter_name, row_noun
from misstep.generate.draft import UnusableTask
from misstep.grading.result_values import canonical_value
from misstep.text.words import slug, unique_name
from misstep.worlds.sql.database import Cell, QueryFailed, Row, SqliteDatabase
from misstep.worlds.sql.operations import MAX_REPLY_ROWS

SqlNode = exp.Expr

_PARAMETER_PREFIXES: dict[type, str] = {
    exp.GT: "above",
    exp.GTE: "min",
    exp.LT: "below",
    exp.LTE: "max",
    exp.NEQ: "excluded",
}
_PREDICATES = (*_PARAMETER_PREFIXES, exp.EQ, exp.Like, exp.In, exp.Between)


class SqlQuery(NamedTuple):
    """A query with named parameters, and their values."""

    sql: str
    values: dict[str, Cell]  # for each `:name`


class ColumnSource(NamedTuple):
    """The table that a column in a query comes from."""

    alias: str  # in lower case
    table: str
    column: str


@lru_cache(maxsize=4096)
def parse_query(sql: str) -> exp.Query:
    """Return the syntax tree of one SELECT. It is cached, so copy it before changing it."""
    try:
        trees = [tree for tree in sqlglot.parse(sql, read="sqlite") if tree]
    except (SqlglotError, RecursionError):
        raise UnusableTask("its SQL could not be parsed") from None
    if len(trees) != 1 or not isinstance(trees[0], exp.Query):
        raise UnusableTask("its SQL is not a single SELECT")
    return trees[0]


def selected_tables(select: exp.Select) -> list[SqlNode]:
    """Return the tables and subqueries that a SELECT reads, in order."""
    parts = (part for part in select.iter_expressions() if isinstance(part, exp.From | exp.Join))
    return [part.this for part in sorted(parts, key=lambda part: isinstance(part, exp.Join))]


def column_source(column: exp.Column, schema: DatabaseSchema) -> ColumnSource | None:
    """Return the real table and column that a reference in a query means, if it means one."""
    select = column.find_ancestor(exp.Select)
    while select is not None:
        for source in selected_tables(select):
            table, alias = schema.tables.get(source.name.lower()), source.alias_or_name.lower()
            name = schema.columns[table].get(column.name.lower()) if table else None
            if table and name and column.table.lower() in ("", alias):
                return ColumnSource(alias, table, name)
        select = select.find_ancestor(exp.Select)
    return None


def parameterize(sql: str, schema: DatabaseSchema) -> SqlQuery:
    """Return the query, with a parameter for each value that it compares something to."""
    tree, values = parse_query(sql).copy(), dict[str, Cell]()
    if tree.find(exp.Placeholder):
        raise UnusableTask("its SQL has parameters with no values")
    aliases = {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
    for column in list(tree.find_all(exp.Column)):
        is_stray = not column.table and column.name.lower() not in aliases
        if is_stray and column.this.args.get("quoted") and not column_source(column, schema):
            column.replace(exp.Literal.string(column.name))  # Spider puts text in double quotes
    for node, value in list(_compared_values(tree)):
        base = _parameter_for(node)
        name = base if values.get(base, value) == value else unique_name(base, values)
        values[name] = value
        node.replace(exp.Placeholder(this=name))
    return SqlQuery(tree.sql("sqlite"), values)


def _compared_values(tree: exp.Query) -> Iterator[tuple[SqlNode, Cell]]:
    for literal in tree.find_all(exp.Literal, bfs=False):
        node = literal.parent if isinstance(literal.parent, exp.Neg) else literal
        if isinstance(node.parent, _PREDICATES):
            value = literal.this if literal.is_string else _parse_number(node.sql())
            yield node, value


def _parse_number(text: str) -> Cell:
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise UnusableTask("its SQL could not be parsed") from None


def _parameter_for(node: SqlNode) -> str:
    predicate = node.parent
    assert predicate is not None
    other = predicate.expression if node is predicate.this else predicate.this
    column = other and other.find(exp.Column)
    subject = "count" if isinstance(other, exp.Count) else column.name if column else "value"
    prefix = {"low": "min", "high": "max"}.get(node.arg_key or "", "")
    if node is not predicate.this:
        prefix = prefix or _PARAMETER_PREFIXES.get(type(predicate), "")
    return parameter_name(f"{prefix} {subject}")


def run_query(query: SqlQuery, database: SqliteDatabase) -> list[Row]:
    """Return the query's rows. Raises `UnusableTask` if it fails or takes too long."""
    try:
        return database.query(query.sql, query.values, MAX_REPLY_ROWS + 1).rows
    except QueryFailed as error:
        late = "time limit" in str(error)
        raise UnusableTask("its SQL takes too long" if late else "its SQL does not run") from None


def answer_rows(query: SqlQuery, database: SqliteDatabase, max_rows: int) -> list[Row]:
    """Return the query's rows. Raises `UnusableTask` unless they are the only right answer."""
    rows = run_query(query, database)
    if all(cell is None or cell == "" for row in rows for cell in row):
        raise UnusableTask("the result is empty")
    if len(rows) > max_rows:
        raise UnusableTask("the answer has too many rows")
    if any(_is_unwritable(cell) for row in rows for cell in row):
        raise UnusableTask("the answer holds a BLOB or an infinity")
    for sql in _with_ties_broken(query.sql):
        if not same_rows(run_query(SqlQuery(sql, query.values), database), rows):
            raise UnusableTask("rows tie at its LIMIT")
    return rows


def _is_unwritable(cell: Cell) -> bool:
    return math.isinf(cell) if isinstance(cell, float) else str(cell).startswith("<BLOB")


@lru_cache(maxsize=4096)
def _with_ties_broken(sql: str) -> tuple[str, ...]:
    """Return the query twice, with the ties at each LIMIT broken one way and then the other."""
    if "limit" not in sql.lower() or not parse_query(sql).find(exp.Limit):
        return ()
    variants = []
    for direction in ("ASC", "DESC"):
        tree = parse_query(sql).copy()
        for limit in list(tree.find_all(exp.Limit)):
            if isinstance(select := limit.parent, exp.Query):
                places = (f"{n + 1} {direction}" for n in range(len(select.selects)))
                select.order_by(*places, dialect="sqlite", copy=False)
        variants.append(tree.sql("sqlite"))
    return tuple(variants)


def same_rows(left: Iterable[Row], right: Iterable[Row]) -> bool:
    """Return whether the rows are equal in any order, allowing for the last digits of a sum."""

    def bag(rows: Iterable[Row]) -> Counter[Row]:
        return Counter(
            tuple(canonical_value(c) if isinstance(c, float) else c for c in row) for row in rows
        )

    return bag(left) == bag(right)


def rows_as_answer(rows: list[Row]) -> Json:
    """Return the rows as a task's `answer`: a scalar, a list of them, or rows."""
    tidy = [[float(f"{c:.12g}") if isinstance(c, float) else c for c in row] for row in rows]
    if len(tidy[0]) > 1:
        return tidy
    cells = list(dict.fromkeys(cell for (cell,) in tidy if cell is not None and cell != ""))
    return cells[0] if len(cells) == 1 else cells


def table_role(alias: str, select: exp.Select, schema: DatabaseSchema) -> str:
    """Return a joined table's name, or its role: `colour` may be joined as the `eye_colour`."""
    source = next((s for s in selected_tables(select) if s.alias_or_name.lower() == alias), None)
    table = schema.tables.get(source.name.lower(), alias) if source else alias
    condition = source.parent.args.get("on") if source and source.parent else None
    for column in condition.find_all(exp.Column) if condition else ():
        role = slug(column.name).removesuffix("_id")
        if role.endswith(f"_{slug(row_noun(table))}"):
            return role
    return table
