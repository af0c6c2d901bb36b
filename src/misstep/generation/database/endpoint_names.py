"""Naming and describing an endpoint from its SQL alone, so that no question shows through."""

import re

from sqlglot import exp

from misstep.generation.database.names import noun
from misstep.generation.database.queries import Node, origin, sources
from misstep.generation.database.schema import Schema
from misstep.generation.english import plural, series, slug, words

_BETWEEN = {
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
_AGGREGATES: dict[type, str] = {
    exp.Avg: "average",
    exp.Sum: "total",
    exp.Min: "lowest",
    exp.Max: "highest",
}
_LONGEST_NAME = 60  # which leaves room for a number, within providers' 64


class Describer:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def name(self, tree: exp.Query, parameters: list[str]) -> str:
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
        if len(name) <= _LONGEST_NAME:
            return name
        return re.sub(r"(_(and|by|with))*_[^_]*$", "", name[:_LONGEST_NAME])

    def _short(self, node: Node) -> str:
        column, table = node.find(exp.Column), self._first_table(node)
        found = origin(column, self.schema) if column else None
        subject = slug(_full(found.table, found.column)) if found else slug(noun(table))
        if isinstance(node, exp.Count):
            distinct = isinstance(node.this, exp.Distinct)
            return f"{subject if distinct else slug(noun(found.table if found else table))}_count"
        if isinstance(node, exp.Div | exp.Sub | exp.Mul):
            return f"{subject}_{'difference' if isinstance(node, exp.Sub) else 'ratio'}"
        return f"{_AGGREGATES.get(type(node), '')}_{subject}".strip("_")

    def _first_table(self, node: Node) -> str:
        select = node.find_ancestor(exp.Select)
        name = next((source.name for source in sources(select)), "") if select else ""
        return self.schema.tables.get(name.lower(), "row")

    def describe(self, tree: exp.Query) -> str:
        return f"Gives {self.text(tree)}."

    def text(self, node: Node) -> str:
        if type(node) in _BETWEEN:
            negated = "not " if node.args.get("negate") else ""
            between = f"{negated}{_BETWEEN[type(node)]}"
            return f"{self.text(node.this)} {between} {self.text(node.expression)}"
        if type(node) in _AGGREGATES:
            return f"{_AGGREGATES[type(node)]} {self.text(node.this)}"
        match node:
            case exp.Select():
                return self._select(node)
            case exp.Column() if found := origin(node, self.schema):
                select = node.find_ancestor(exp.Select)
                alone = select is not None and len(sources(select)) == 1
                return words(found.column) if alone else self._qualified(node, *found)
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
        return self._rarer(node)

    def _rarer(self, node: Node) -> str:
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

    def _all(self, nodes: list[Node]) -> str:
        return series([self.text(node) for node in nodes])

    def _qualified(self, node: exp.Column, alias: str, table: str, column: str) -> str:
        select = node.find_ancestor(exp.Select)
        return _full(role_of(alias, select, self.schema) if select else table, column, table)

    def _select(self, select: exp.Select) -> str:
        args = select.args
        text = f"the {'different ' if args.get('distinct') else ''}{self._all(select.selects)}"
        if read := [self._source(source) for source in sources(select)]:
            text += f" of {read[0]}" + (f" joined to {series(read[1:])}" if read[1:] else "")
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

    def _source(self, source: Node) -> str:
        table = self.schema.tables.get(source.name.lower())
        return plural(noun(table)) if table else self.text(source)


def _full(owner: str, column: str, table: str = "") -> str:
    """A column with its table's name, said once: "film title", not "film film ID"."""
    said = words(column).removeprefix(noun(table or owner)).strip()
    return f"{noun(owner)} {said}".strip()


def role_of(alias: str, select: exp.Select, schema: Schema) -> str:
    """A joined table's name, or the part that it plays: `colour` may be the `eye_colour`."""
    source = next((s for s in sources(select) if s.alias_or_name.lower() == alias), None)
    table = schema.tables.get(source.name.lower(), alias) if source else alias
    condition = source.parent.args.get("on") if source and source.parent else None
    for column in condition.find_all(exp.Column) if condition else ():
        role = slug(column.name).removesuffix("_id")
        if role.endswith(f"_{slug(noun(table))}"):
            return role
    return table
