"""Compiling a query into a chain of table operations."""

from sqlglot import exp

from misstep.core.expressions import literal
from misstep.core.values import Json, JsonObject
from misstep.generation.database.joins import INEXPRESSIBLE, Joins, Start
from misstep.generation.database.queries import Node, Query, origin, parsed, sources
from misstep.generation.draft import Unfit
from misstep.generation.english import unused
from misstep.generation.plans import placeholder
from misstep.worlds.sql.toolsets import getter_name, is_tool_name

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


class Chain:
    """`narrow` chooses the SEL tools over the SLOT ones. Raises `Unfit` if there is no chain."""

    def __init__(self, query: Query, joins: Joins, narrow: bool) -> None:
        self.steps: list[JsonObject] = []
        self.starts: dict[str, Start] = {}
        self._values, self._joins, self._narrow = query.values, joins, narrow
        self._handles: dict[str, str] = {}
        self._start = Start("", {}, [])
        self.outputs = self._select(parsed(query.sql))  # the names that hold the result's columns

    def _call(self, stem: str, tool: str, **args: Json) -> str:
        name = unused(stem, [step["as"] for step in self.steps])
        self.steps.append({"tool": tool, "args": args, "as": name})
        return name

    def _derive(self, stem: str, tool: str, **args: Json) -> str:
        """Make a table, and give the placeholder for its handle."""
        return placeholder(self._call(stem, tool, **args) + ".handle")

    def _select(self, select: Node) -> list[str]:
        if not isinstance(select, exp.Select) or select.find(exp.Window, exp.With, exp.Offset):
            raise Unfit(INEXPRESSIBLE)
        if select.args.get("group") or select.args.get("having"):
            raise Unfit("the table tools cannot group rows")
        outer, table = self._start, self._load(select) if sources(select) else ""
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
        if self._narrow and not all(is_tool_name(getter_name(name)) for name in start.columns):
            raise Unfit(INEXPRESSIBLE)
        if start.name not in self.starts:
            self.starts[start.name] = start
            self._handles[start.name] = self._derive("table", "get_data", table=literal(start.name))
        return self._handles[start.name]

    def _key(self, node: Node) -> str:
        found = origin(node, self._joins.schema) if isinstance(node, exp.Column) else None
        if found is None or found.alias not in self._start.prefixes:
            raise Unfit(INEXPRESSIBLE)
        return str(literal(self._start.prefixes[found.alias] + found.column))

    def _filter(self, table: str, node: Node) -> str:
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
            raise Unfit(INEXPRESSIBLE)
        return self._keep(table, node.this, _CONDITIONS[type(node)], node.expression)

    def _keep(self, table: str, column: Node, condition: str, operand: Node) -> str:
        args = {"data_label": table, "key_name": self._key(column)}
        args["value"] = self._operand(table, operand)
        if self._narrow:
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
            if self._narrow:
                tool = f"sort_data_{'ascending' if ascending else 'descending'}"
                table = self._derive("sorted", tool, **args)
            else:
                table = self._derive("sorted", "sort_data", **args, ascending=ascending)
        return table

    def _retrieve(self, table: str, select: exp.Select, columns: list[Node]) -> list[str]:
        keys = [self._key(column) for column in columns]
        options: JsonObject = {"distinct": True} if select.args.get("distinct") else {}
        if limit := select.args.get("limit"):
            options["limit"] = self._operand(table, limit.expression)
        if not self._narrow:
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

    def _operand(self, table: str, node: Node) -> Json:
        """A constant, or a placeholder for a value that earlier steps work out."""
        match node:
            case exp.Placeholder():
                return literal(self._values[node.name])
            case exp.Null():
                return None
            case exp.Literal() if not node.is_string:
                return int(node.name) if node.is_int else float(node.name)
            case exp.Paren() | exp.Cast():
                return self._operand(table, node.this)
        name = self._computed(table, node)
        stem = name.partition("_")[0]
        return placeholder(name + _FIRST_VALUE.get(stem, ""))

    def _computed(self, table: str, node: Node) -> str:
        if isinstance(node, exp.Subquery):
            return self._select(node.this)[0]
        if isinstance(node, exp.Paren | exp.Cast):
            return self._computed(table, node.this)
        if type(node) in _ARITHMETIC:
            left, right = self._operand(table, node.this), self._operand(table, node.expression)
            how = _ARITHMETIC[type(node)]
            return self._call("result", "Calculator", input_1=left, input_2=right, operation=how)
        if type(node) not in _AGGREGATES:
            raise Unfit(INEXPRESSIBLE)
        return self._aggregate(table, _AGGREGATES[type(node)], node.this)

    def _aggregate(self, table: str, how: str, subject: Node | None) -> str:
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
        if self._narrow:
            return self._call(how, f"compute_data_{how}", data_label=table, **args)
        return self._call(
            how, "aggregate_data", data_label=table, **args, aggregation_operation=how
        )
