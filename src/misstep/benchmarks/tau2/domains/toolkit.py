"""The parts of a τ² domain, and the records and tools that several domains have."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from misstep.core.arithmetic import EXTENDED_OPERATORS, Arithmetic
from misstep.core.errors import ToolError
from misstep.core.state import State
from misstep.core.values import Json, JsonObject

F = TypeVar("F", bound=Callable[..., Any])

# The first three are tools. The others are for a task's set-up and assertions.
FunctionKind = Literal["read", "write", "generic", "setup", "assertion"]

TRANSFER_TOOL = "transfer_to_human_agents"

MAX_EXPRESSION_CHARS = 2_000


class DomainRecord(BaseModel, defer_build=True):
    """The type of a row, or of a whole database file. The state holds them as plain dicts.

    Upstream's records are Pydantic models too, so loose values are converted or refused alike, and
    the agent gets Pydantic's error text. That text names the model, by its `title` if it has one.
    """

    @classmethod
    def parse(cls, value: Json) -> JsonObject:
        """Return the value as it is stored. Raises `ValueError` if it does not fit."""
        return cls.model_validate(value).model_dump()


class PersonName(DomainRecord):
    """A customer's name, in retail and airline."""

    first_name: str
    last_name: str


class CreditCard(DomainRecord):
    """A payment method, in retail and airline."""

    source: Literal["credit_card"]
    id: str
    brand: str
    last_four: str


class DomainFunction:
    """A tool, or a set-up or assertion function."""

    def __init__(self, owner: str, code: Callable[..., Any], kind: FunctionKind) -> None:
        self.code, self.kind, self.name = code, kind, code.__name__
        self.is_tool = kind not in ("setup", "assertion")
        self.writes = kind in ("write", "setup")
        self._label = f"{owner}.{self.name}()"
        _, *parameters = inspect.signature(code).parameters.values()
        self._names = {parameter.name for parameter in parameters}
        self._required = [p.name for p in parameters if p.default is p.empty]

    def check_names(self, args: JsonObject) -> None:
        """Refuse unknown or missing arguments, in Python's words."""
        for name in args:
            if name not in self._names:
                raise ToolError(f"{self._label} got an unexpected keyword argument '{name}'")
        if missing := [f"'{name}'" for name in self._required if name not in args]:
            count, listed = len(missing), " and ".join(missing)
            if count > 2:
                listed = f"{', '.join(missing[:-1])}, and {missing[-1]}"
            noun = "argument" if count == 1 else "arguments"
            raise ToolError(f"{self._label} missing {count} required positional {noun}: {listed}")


class Toolkit:
    """One party's functions, in the order offered. Each takes the state first."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.functions: dict[str, DomainFunction] = {}

    def add(self, kind: FunctionKind) -> Callable[[F], F]:
        """Return a decorator that registers a function of this kind."""

        def register(code: F) -> F:
            self.functions[code.__name__] = DomainFunction(self.name, code, kind)
            return code

        return register

    def tool(self, name: str) -> DomainFunction | None:
        """Return the tool of this name. A set-up or assertion function is no tool."""
        function = self.functions.get(name)
        return function if function and function.is_tool else None


class DomainSide(NamedTuple):
    """The agent's or the user's half of a domain. Both halves' tables lie in one state."""

    toolkit: Toolkit
    file: str
    database: type[DomainRecord]  # the type of the whole file
    tables: Sequence[str]


class Tau2Domain(NamedTuple):
    """A domain, such as retail. Only some have tools for the user."""

    name: str
    agent: DomainSide
    user: DomainSide | None = None
    # Tables that are lists upstream and maps here, with the field that keys them.
    listed: Mapping[str, str] = {}
    # Given a read-only state: the values to write so that the two sides agree.
    sync: Callable[[State], list[tuple[tuple[str, ...], Json]]] | None = None

    @property
    def sides(self) -> list[DomainSide]:
        return [self.agent, self.user] if self.user else [self.agent]


def look_up(table: Mapping[Any, Any], key: Json, refusal: str) -> Any:
    """Return the table's row, or fail the call with this message."""
    if key not in table:
        raise ToolError(refusal)
    return table[key]


def require(condition: object, refusal: str) -> None:
    """Fail the call with this message unless the condition holds."""
    if not condition:
        raise ToolError(refusal)


def free_key(table: Mapping[str, Any], key: str) -> str:
    """Return an unused key for a row. Upstream's lists may hold an id twice; the first is found."""
    while key in table:
        key += "+"
    return key


def calculate(db: State, expression: str) -> str:
    """Work out a sum, to two decimal places.

    Args:
        expression: Numbers, brackets and + - * /, as in (12.5 + 3) * 2.
    """
    require(all(c in "0123456789+-*/(). " for c in expression), "Invalid characters in expression")
    require(len(expression) <= MAX_EXPRESSION_CHARS, "Expression is too long")
    try:
        value = Arithmetic(expression.lstrip(" ")).evaluate(EXTENDED_OPERATORS)
    except ValueError as error:
        raise ToolError(str(error)) from None
    return str(round(float(value), 2))


def transfer_to_human_agents(db: State, summary: str) -> str:
    """Hand the customer to a person. Only if they ask for one, or if policy and tools cannot help.

    Args:
        summary: What the customer needs.
    """
    return "Transfer successful"
