"""Safe evaluation of arithmetic that a model or a data file wrote, on `simpleeval`."""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

MAX_INTEGER_BITS = 10_000  # a float ends at 1,024

Operators = Mapping[type[ast.AST], Callable[..., Any]]

BASIC_OPERATORS: Operators = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}
EXTENDED_OPERATORS: Operators = {
    **BASIC_OPERATORS,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
}

_NOT_ARITHMETIC = "Expression is not arithmetic"
_TOO_DEEP = "Expression is nested too deeply"


class Arithmetic:
    """An expression of numbers, operators, names and function calls. Nothing else is evaluated.

        Arithmetic("price * 2").evaluate(value_of={"price": 3}.__getitem__)  # 6

    It raises `ValueError`, with a message that a tool can pass on, for text that is not such an
    expression or a huge integer. An operator's own errors, such as division by zero, pass through.
    """

    def __init__(self, source: str) -> None:
        self._source = source
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(source, "<string>", "eval").body
        except SyntaxError as error:
            raise ValueError(str(error)) from None
        except (RecursionError, MemoryError):
            raise ValueError(_TOO_DEEP) from None

    def names(self) -> set[str]:
        """Return the names that it uses, those of functions included."""
        return {node.id for node in ast.walk(self._tree) if isinstance(node, ast.Name)}

    def evaluate(
        self,
        operators: Operators = BASIC_OPERATORS,
        value_of: Callable[[str], Any] | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> Any:
        """Return its value. Names are allowed only with `value_of`, and calls with `functions`."""
        bounded = {kind: partial(_apply, function) for kind, function in operators.items()}
        evaluator = SimpleEval(bounded, functions or {}, {})
        allowed = (ast.UnaryOp, ast.BinOp, ast.Call) if functions else (ast.UnaryOp, ast.BinOp)
        evaluator.nodes = {kind: evaluator.nodes[kind] for kind in allowed}
        evaluator.nodes[ast.Constant] = _number
        if value_of:
            evaluator.nodes[ast.Name] = lambda node: value_of(node.id)
        try:
            return evaluator.eval(self._source, self._tree)
        except InvalidExpression:
            raise ValueError(_NOT_ARITHMETIC) from None
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None


def _number(node: ast.Constant) -> float:
    if not isinstance(node.value, int | float):
        raise ValueError(_NOT_ARITHMETIC)
    return node.value


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator, but not to huge integers. simpleeval's own limit allows 9 ** 3_999_999."""
    match operands:
        case int(left), int(right):
            is_power = function is operator.pow and abs(left) > 1
            if left.bit_length() * (right if is_power else 1) > MAX_INTEGER_BITS:
                raise ValueError("Result is too large")
    return function(*operands)
