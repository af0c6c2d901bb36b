"""Expenses, exchange rates, and the general tools that an agent may reach for instead."""

import ast
import math
import operator
from typing import Any

from misstep import State, tool
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import day, refusal, row_of

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@tool
def get_receipts(state: State, trip: str) -> JsonObject:
    """List the receipts of a business trip.

    Example: {"trip": "TR-1042"}
    Error 404: There is no such trip.
    """
    return {"trip": trip, "receipts": row_of(state, "trips", trip, "trip")["receipts"]}


def _rate(state: State, currency: str, date: str) -> float:
    if currency.upper() == "USD":
        return 1.0
    rate: float = row_of(state, "rates", f"{currency.upper()} {day(date)}", "rate for")
    return rate


@tool
def get_exchange_rate(state: State, currency: str, date: str) -> JsonObject:
    """Read the official dollar value of one unit of a currency on a day.

    Example: {"currency": "SEK", "date": "2025-11-03"} -> {"currency": "SEK", "rate": 0.105}
    Error 404: No rate was published for that currency and day.
    """
    return {"currency": currency, "rate": _rate(state, currency, date)}


@tool
def convert_to_usd(state: State, amount: float, currency: str, date: str) -> JsonObject:
    """Convert an amount to dollars at a day's official rate.

    Example: {"amount": 200, "currency": "SEK", "date": "2025-11-03"}
    Error 404: No rate was published for that currency and day.
    """
    return {"currency": currency, "usd": round(amount * _rate(state, currency, date), 2)}


@tool
def web_search(state: State, query: str) -> JsonObject:
    """Search the web for anything. Returns snippets of pages.

    Example: {"query": "museums in Oslo"}
    Error 429: Too many searches; wait, then try again.
    """
    words = set(query.casefold().split())
    pages = (text for text in state["web"].values() if words & set(text.casefold().split()))
    return {"query": query, "snippets": list(pages)}


@tool
def calculate(expression: str) -> JsonObject:
    """Work out a sum with + - * / and brackets.

    Example: {"expression": "(1840.5 + 77) * 0.105"} -> {"result": 201.3375}
    Error 400: That is not such a sum.
    """
    try:
        result = _value(ast.parse(expression.strip()[:1000], mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        result = math.nan
    if not math.isfinite(result) or len(expression) > 1000:
        raise refusal(400, "give numbers joined by + - * / and brackets.")
    return {"result": round(result, 6)}


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            return float(_OPERATORS[type(sign)](_value(left), _value(right)))
    raise ValueError


@tool(writes=True)
def submit_claim(state: State, trip: str, usd: float) -> JsonObject:
    """Claim a trip's expenses, in dollars. Each claim is paid.

    Example: {"trip": "TR-1042", "usd": 21.0} -> {"trip": "TR-1042", "status": "submitted"}
    Error 404: There is no such trip.
    """
    row_of(state, "trips", trip, "trip")["claims"].append(round(usd, 2))
    return {"trip": trip, "status": "submitted"}
