"""Tasks of the kind `table`: a query compiled into a chain of calls to the table tools."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import NamedTuple

from sqlglot import exp

from misstep.core.values import Json, JsonObject
from misstep.generate.database.candidates import CandidateTask
from misstep.generate.database.queries import (
    SqlNode,
    SqlQuery,
    column_source,
    parse_query,
    rows_as_answer,
    run_query,
    selected_tables,
    table_role,
)
from misstep.generate.database.questions import AnsweredQuestion
from misstep.generate.database.schema import DatabaseSchema
from misstep.generate.draft import UnusableTask
from misstep.plans.expressions import escape_placeholders, placeholder
from misstep.text.words import join_with_and, slug, unique_name
from misstep.worlds.sql.database import quoted
from misstep.worlds.sql.table_tools import getter_name, is_tool_name

_SELECTION_SHARE = 0.4  # of chains are tried with the SEL tools first

_CONDITIONS: dict[type, str] = {
    exp.EQ: "equal_to",
    exp.Is: "equal_to",
    exp.NEQ: "not_equal_to",
    exp.GT: "greater_than",
    exp.GTE: "greater_than_equal_to",
    exp.LT: "less_than",
    exp.LTE: "less_than_equal_to",
    exp.Like: "like",
}
_AGGREGATES: dict[type, str] = {
    exp.Count: "count",
    exp.Sum: "sum",
    exp.Avg: "mean",
    exp.Min: "min",
    exp.Max: "max",
}
_ARITHMETIC: dict[type, str] = {
    exp.Add: "add",
    exp.Sub: "subtract",
    exp.Mul: "multiply",
    exp.Div: "divide",
}
# Where a step's result has its first value, by the stem of the step's name.
_FIRST_VALUE = {"found": ".rows[0][0]", "values": "[0]"}

MAX_TABLE_ROWS = 2_000_000
_INEXPRESSIBLE = "the table tools cannot express its SQL"


class StartTable(NamedTuple):
    """The table that a chain starts from."""

    name: str
    prefixes: dict[str, str]  # of its columns' names, by the query's alias
    columns: list[str]


class JoinedTables:
    """The joins made so far. The table tools cannot join, so the suite offers each as a table."""

    def __init__(self, schema: DatabaseSchema) -> None:
        self.schema = schema
        self.queries: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._sizes: dict[str, int] = {}

    def start(self, select: exp.Select) -> StartTable:
        """Return the table that stands for the SELECT's FROM clause, making it if need be."""
        tables = {s.alias_or_name.lower(): self._table(s) for s in selected_tables(select)}
        if len(tables) == 1:
            ((alias, table),) = tables.items()
            self._require_small(f"SELECT * FROM {quoted(table)}")
            return StartTable(table, {alias: ""}, list(self.schema.columns[table].values()))
        roles: dict[str, str] = {}
        for alias in tables:
            roles[alias] = unique_name(
                slug(table_role(alias, select, self.schema)) or "t", roles.values()
            )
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
            self._names[sql] = unique_name("_with_".join(roles.values()), taken)
            self.queries[self._names[sql]] = sql
        return StartTable(self._names[sql], {a: f"{r}_" for a, r in roles.items()}, list(outputs))

    def _table(self, source: SqlNode) -> str:
        if not isinstance(source, exp.Table) or source.name.lower() not in self.schema.tables:
            raise UnusableTask(_INEXPRESSIBLE)
        return self.schema.tables[source.name.lower()]

    def _on(self, select: exp.Select, roles: dict[str, str]) -> Iterator[str]:
        for join in select.args["joins"]:
            if join.side or not (condition := join.args.get("on")):
                raise UnusableTask(_INEXPRESSIBLE)
            for part in condition.flatten() if isinstance(condition, exp.And) else [condition]:
                sides = [part.this, part.expression] if isinstance(part, exp.EQ) else []
                found = [column_source(s, self.schema) for s in sides if isinstance(s, exp.Column)]
                names = [f"{quoted(roles[o.alias])}.{quoted(o.column)}" for o in found if o]
                if len(names) != 2:
                    raise UnusableTask(_INEXPRESSIBLE)
                yield " = ".join(sorted(names))

    def _require_small(self, sql: str) -> None:
        if sql not in self._sizes:
            counting = SqlQuery(f"SELECT count(*) FROM ({sql})", {})
            self._sizes[sql] = run_query(counting, self.schema.database)[0][0]
        if self._sizes[sql] > MAX_TABLE_ROWS:
            raise UnusableTask("its table is too large to load")


def table_candidates(
    answered: AnsweredQuestion, joins: JoinedTables, random: Random
) -> Iterator[CandidateTask]:
    """Yield the task for a question, sometimes with the SEL tools, and then with the SLOT ones."""
    if random.random() < _SELECTION_SHARE:
        with suppress(UnusableTask):
            yield _table_candidate(answered, joins, "selection")
    yield _table_candidate(answered, joins, "slot")


def _table_candidate(
    answered: AnsweredQuestion, joins: JoinedTables, toolset: str
) -> CandidateTask:
    uses_selection = toolset == "selection"
    chain = TableCallCompiler(answered.query, joins, uses_selection)
    if not chain.starts:
        raise UnusableTask("its SQL reads no table")
    getters = [getter_name(name) for start in chain.starts.values() for name in start.columns]
    noun = "tables" if len(chain.starts) > 1 else "table"
    tables = join_with_and([f"`{name}`" for name in chain.starts])
    return CandidateTask(
        prompt=f"{answered.text} Use the {noun} {tables}.",
        steps=chain.steps,
        outputs=chain.outputs,
        query=answered.query,
        rows=answered.rows,
        answer=rows_as_answer(answered.rows),
        instructions=answered.background,
        tables=list(chain.starts),
        tools=[toolset, *dict.fromkeys(getters)] if uses_selection else [toolset],
        tags={"table_tools": toolset, "sources": "tables"},
    )


class TableCallCompiler:
    """Compiles a query into `steps` that call the SEL tools, or else the SLOT ones.

    Raises `UnusableTask` if the tools cannot express the query.
    """

    def __init__(self, query: SqlQuery, joins: JoinedTables, uses_selection: bool) -> None:
        self.steps: list[JsonObject] = []
        self.starts: dict[str, StartTable] = {}
        self._values, self._joins, self._uses_selection = query.values, joins, uses_selection
        self._handles: dict[str, str] = {}
        self._start = StartTable("", {}, [])
        # The names that hold the result's columns.
        self.outputs = self._select(parse_query(query.sql))

    def _call(self, stem: str, tool: str, **args: Json) -> str:
        name = unique_name(stem, [step["as"] for step in self.steps])
        self.steps.append({"tool": tool, "args": args, "as": name})
        return name

    def _derive(self, stem: str, tool: str, **args: Json) -> str:
        """Add a call that makes a table, and return the placeholder for its handle."""
        return placeholder(self._call(stem, tool, **args) + ".handle")

    def _select(self, select: SqlNode) -> list[str]:
        if not isinstance(select, exp.Select) or select.find(exp.Window, exp.With, exp.Offset):
            raise UnusableTask(_INEXPRESSIBLE)
        if select.args.get("group") or select.args.get("having"):
            raise UnusableTask("the table tools cannot group rows")
        outer, table = self._start, self._load(select) if selected_tables(select) else ""
        if where := select.args.get("where"):
            table = self._filter(table, where.this)
        outputs = [output.unalias() for output in select.selects]
        if all(isinstance(output, exp.Column) for output in outputs):
            names = self._retrieve(self._sort(table, select), select, outputs)
        else:
            names = [self._computed(table, output) for output in outputs]
        self._start = outer
        return names

    def _load(self, select: exp.Select) -> str:
        start = self._start = self._joins.start(select)
        if self._uses_selection and not all(
            is_tool_name(getter_name(name)) for name in start.columns
        ):
            raise UnusableTask(_INEXPRESSIBLE)
        if start.name not in self.starts:
            self.starts[start.name] = start
            self._handles[start.name] = self._derive(
                "table", "get_data", table=escape_placeholders(start.name)
            )
        return self._handles[start.name]

    def _key(self, node: SqlNode) -> str:
        found = column_source(node, self._joins.schema) if isinstance(node, exp.Column) else None
        if found is None or found.alias not in self._start.prefixes:
            raise UnusableTask(_INEXPRESSIBLE)
        return str(escape_placeholders(self._start.prefixes[found.alias] + found.column))

    def _filter(self, table: str, node: SqlNode) -> str:
        match node:
            case exp.Paren():
                return self._filter(table, node.this)
            case exp.And():
                return self._filter(self._filter(table, node.this), node.expression)
            case exp.Or():
                return self._stack([self._filter(table, part) for part in node.flatten()])
            case exp.In() if node.expressions:
                options = node.expressions
                return self._stack([self._keep(table, node.this, "equal_to", o) for o in options])
            case exp.Between():
                table = self._keep(table, node.this, "greater_than_equal_to", node.args["low"])
                return self._keep(table, node.this, "less_than_equal_to", node.args["high"])
            case exp.Not() if isinstance(node.this, exp.Is):
                return self._keep(table, node.this.this, "not_equal_to", node.this.expression)
        if type(node) not in _CONDITIONS or node.args.get("negate"):
            raise UnusableTask(_INEXPRESSIBLE)
        return self._keep(table, node.this, _CONDITIONS[type(node)], node.expression)

    def _keep(self, table: str, column: SqlNode, condition: str, operand: SqlNode) -> str:
        args = {"data_label": table, "key_name": self._key(column)}
        args["value"] = self._operand(table, operand)
        if self._uses_selection:
            return self._derive("kept", f"select_data_{condition}", **args)
        return self._derive("kept", "filter_data", **args, condition=condition)

    def _stack(self, tables: list[str]) -> str:
        whole = tables[0]
        for table in tables[1:]:
            whole = self._derive("both", "concatenate_data", data_label_1=whole, data_label_2=table)
        return whole

    def _sort(self, table: str, select: exp.Select) -> str:
        order = select.args.get("order")
        for term in reversed(order.expressions if order else []):  # sorts are stable
            args = {"data_label": table, "key_name": self._key(term.this)}
            ascending = not term.args.get("desc")
            if self._uses_selection:
                tool = f"sort_data_{'ascending' if ascending else 'descending'}"
                table = self._derive("sorted", tool, **args)
            else:
                table = self._derive("sorted", "sort_data", **args, ascending=ascending)
        return table

    def _retrieve(self, table: str, select: exp.Select, columns: list[SqlNode]) -> list[str]:
        keys = [self._key(column) for column in columns]
        options: JsonObject = {"distinct": True} if select.args.get("distinct") else {}
        if limit := select.args.get("limit"):
            options["limit"] = self._operand(table, limit.expression)
        if not self._uses_selection:
            key = keys if len(keys) > 1 else keys[0]
            return [self._call("found", "retrieve_data", data_label=table, key_name=key, **options)]
        return [self._listed(table, key, options) for key in keys]

    def _listed(self, table: str, key: str, options: JsonObject) -> str:
        name = self._call("values", getter_name(key), data_label=table)
        if "distinct" in options:
            name = self._call("values", "select_unique_values", unique_array=placeholder(name))
        if "limit" in options:
            limit = options["limit"]
            name = self._call("values", "truncate", truncate_array=placeholder(name), n=limit)
        return name

    def _operand(self, table: str, node: SqlNode) -> Json:
        """Return a constant, or a placeholder for a value that earlier steps work out."""
        match node:
            case exp.Placeholder():
                return escape_placeholders(self._values[node.name])
            case exp.Null():
                return None
            case exp.Literal() if not node.is_string:
                return int(node.name) if node.is_int else float(node.name)
            case exp.Paren() | exp.Cast():
                return self._operand(table, node.this)
        name = self._computed(table, node)
        stem = name.partition("_")[0]
        return placeholder(name + _FIRST_VALUE.get(stem, ""))

    def _computed(self, table: str, node: SqlNode) -> str:
        if isinstance(node, exp.Subquery):
            return self._select(node.this)[0]
        if isinstance(node, exp.Paren | exp.Cast):
            return self._computed(table, node.this)
        if type(node) in _ARITHMETIC:
            left, right = self._operand(table, node.this), self._operand(table, node.expression)
            how = _ARITHMETIC[type(node)]
            return self._call("result", "Calculator", input_1=left, input_2=right, operation=how)
        if type(node) not in _AGGREGATES:
            raise UnusableTask(_INEXPRESSIBLE)
        return self._aggregate(table, _AGGREGATES[type(node)], node.this)

    def _aggregate(self, table: str, how: str, subject: SqlNode | None) -> str:
        args: JsonObject = {}
        if isinstance(subject, exp.Case):  # as in SUM(CASE WHEN … THEN 1 ELSE 0 END)
            branch = subject.args["ifs"][0]
            table, subject = self._filter(table, branch.this), branch.args["true"]
            if isinstance(subject, exp.Literal):
                how, subject = "count", None
        if isinstance(subject, exp.Distinct):
            args["distinct"], subject = True, subject.expressions[0]
        if subject is not None and not subject.is_star:
            args = {"key_name": self._key(subject), **args}
        if self._uses_selection:
            return self._call(how, f"compute_data_{how}", data_label=table, **args)
        return self._call(
            how, "aggregate_data", data_label=table, **args, aggregation_operation=how
        )
