"""The tables that chains start from. The table tools cannot join, so each join becomes a table."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from misstep.generation.database.endpoint_names import role_of
from misstep.generation.database.queries import Node, Query, origin, rows_of, sources
from misstep.generation.database.schema import Schema
from misstep.generation.draft import Unfit
from misstep.generation.english import slug, unused
from misstep.worlds.sql.database import quoted

MOST_TABLE_ROWS = 2_000_000
INEXPRESSIBLE = "the table tools cannot express its SQL"


class Start(NamedTuple):
    """The table that a chain starts from."""

    name: str
    prefixes: dict[str, str]  # of its columns' names, by the query's alias
    columns: list[str]


class Joins:
    """The joined tables of the suite in the making."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.queries: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._sizes: dict[str, int] = {}

    def start(self, select: exp.Select) -> Start:
        tables = {s.alias_or_name.lower(): self._table(s) for s in sources(select)}
        if len(tables) == 1:
            ((alias, table),) = tables.items()
            self._require_small(f"SELECT * FROM {quoted(table)}")
            return Start(table, {alias: ""}, list(self.schema.columns[table].values()))
        roles: dict[str, str] = {}
        for alias in tables:
            roles[alias] = unused(slug(role_of(alias, select, self.schema)) or "t", roles.values())
        outputs = {
            f"{roles[alias]}_{column}": f"{quoted(roles[alias])}.{quoted(column)}"
            for alias, table in tables.items()
            for column in self.schema.columns[table].values()
        }
        listed = ", ".join(f"{source} AS {quoted(name)}" for name, source in outputs.items())
        joined = " JOIN ".join(f"{quoted(t)} AS {quoted(roles[a])}" for a, t in tables.items())
        sql = f"SELECT {listed} FROM {joined} ON {' AND '.join(sorted(self._on(select, roles)))}"
        if sql not in self._names:
            self._require_small(sql)
            taken = {*self.queries, *self.schema.database.relations}
            self._names[sql] = unused("_with_".join(roles.values()), taken)
            self.queries[self._names[sql]] = sql
        return Start(self._names[sql], {a: f"{r}_" for a, r in roles.items()}, list(outputs))

    def _table(self, source: Node) -> str:
        if not isinstance(source, exp.Table) or source.name.lower() not in self.schema.tables:
            raise Unfit(INEXPRESSIBLE)
        return self.schema.tables[source.name.lower()]

    def _on(self, select: exp.Select, roles: dict[str, str]) -> Iterator[str]:
        for join in select.args["joins"]:
            if join.side or not (condition := join.args.get("on")):
                raise Unfit(INEXPRESSIBLE)
            for part in condition.flatten() if isinstance(condition, exp.And) else [condition]:
                sides = [part.this, part.expression] if isinstance(part, exp.EQ) else []
                found = [origin(s, self.schema) for s in sides if isinstance(s, exp.Column)]
                names = [f"{quoted(roles[o.alias])}.{quoted(o.column)}" for o in found if o]
                if len(names) != 2:
                    raise Unfit(INEXPRESSIBLE)
                yield " = ".join(sorted(names))

    def _require_small(self, sql: str) -> None:
        if sql not in self._sizes:
            counting = Query(f"SELECT count(*) FROM ({sql})", {})
            self._sizes[sql] = rows_of(counting, self.schema.database)[0][0]
        if self._sizes[sql] > MOST_TABLE_ROWS:
            raise Unfit("its table is too large to load")
