"""Tools that several domains have."""

import ast
import operator
import warnings
from collections.abc import Callable
from typing import Any

from misstep.benchmarks.tau2.domains.toolkit import require
from misstep.core.errors import ToolError
from misstep.core.state import State

HAND_OFF = "transfer_to_human_agents"

_LONGEST = 2_000  # characters
_MOST_BITS = 10_000  # a float ends at 1,024
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def calculate(db: State, expression: str) -> str:
    """Work out a sum, to two decimal places.

    Args:
        expression: Numbers, brackets and + - * /, as in (12.5 + 3) * 2.
    """
    require(all(c in "0123456789+-*/(). " for c in expression), "Invalid characters in expression")
    require(len(expression) <= _LONGEST, "Expression is too long")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(expression.lstrip(" "), "<string>", "eval")
        return str(round(float(_value(tree.body)), 2))
    except SyntaxError as error:
        raise ToolError(str(error)) from None
    except (RecursionError, MemoryError):
        raise ToolError("Expression is nested too deeply") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(first, operation, second):
            left, right = _value(first), _value(second)
            if isinstance(left, int) and isinstance(right, int):
                power = isinstance(operation, ast.Pow) and abs(left) > 1
                bits = left.bit_length() * right if power else left.bit_length()
                require(bits <= _MOST_BITS, "Result is too large")
            return _OPERATORS[type(operation)](left, right)
    raise ToolError("Expression is not arithmetic")


def transfer_to_human_agents(db: State, summary: str) -> str:
    """Hand the customer to a person. Only if they ask for one, or if policy and tools cannot help.

    Args:
        summary: What the customer needs.
    """
    return "Transfer successful"
