"""The arithmetic of the processors: + - * / and `ceil`, on numbers, dates and times of day."""

import ast
import math
import operator
from collections.abc import Callable
from datetime import date, datetime, timedelta

from misstep.core.values import Json

_OPERATORS: dict[type[ast.operator], Callable[[Json, Json], Json]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


class Formula:
    """A number added to a date counts days; added to a time of day, minutes."""

    def __init__(self, source: str) -> None:
        self._tree = ast.parse(source, mode="eval").body
        self.names = {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}

    def evaluate(self, value_of: Callable[[str], Json]) -> Json:
        value = _evaluate(self._tree, value_of)
        if isinstance(value, float) and not math.isfinite(value):
            raise OverflowError("the result is too large")
        return round(value, 2) if isinstance(value, float) else value


def _evaluate(node: ast.expr, value_of: Callable[[str], Json]) -> Json:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return value_of(name)
        case ast.Call(ast.Name("ceil"), [inner]):
            return math.ceil(round(_evaluate(inner, value_of), 6))  # 77.00000000000003 is 77
        case ast.BinOp(left, sign, right):
            apply = _OPERATORS[type(sign)]
            return _combine(apply, _evaluate(left, value_of), _evaluate(right, value_of))
    raise SyntaxError(f"a formula cannot hold {ast.unparse(node)}")


def _combine(apply: Callable[[Json, Json], Json], left: Json, right: Json) -> Json:
    if not isinstance(left, str):
        return apply(left, right)
    if ":" in left:
        return f"{apply(datetime.strptime(left, '%H:%M'), timedelta(minutes=right)):%H:%M}"
    return apply(date.fromisoformat(left), timedelta(days=right)).isoformat()
