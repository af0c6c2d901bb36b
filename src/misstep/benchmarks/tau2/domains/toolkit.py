"""What a domain is made of."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from misstep.benchmarks.tau2.domains.shapes import Shape
from misstep.core.errors import ToolError
from misstep.core.state import State
from misstep.core.values import Json, JsonObject

F = TypeVar("F", bound=Callable[..., Any])

# The first three are tools. The others are for a task's set-up and assertions.
Kind = Literal["read", "write", "generic", "setup", "assertion"]


class Function:
    def __init__(self, owner: str, code: Callable[..., Any], kind: Kind) -> None:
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
        self.functions: dict[str, Function] = {}

    def add(self, kind: Kind) -> Callable[[F], F]:
        def register(code: F) -> F:
            self.functions[code.__name__] = Function(self.name, code, kind)
            return code

        return register

    def tool(self, name: str) -> Function | None:
        function = self.functions.get(name)
        return function if function and function.is_tool else None


class Side(NamedTuple):
    """The agent's or the user's half of a domain. Both halves' tables lie in one state."""

    toolkit: Toolkit
    file: str
    shape: Shape  # of the whole file
    tables: Sequence[str]


class Domain(NamedTuple):
    name: str
    agent: Side
    user: Side | None = None
    # Tables that are lists upstream and maps here, with the field that keys them.
    listed: Mapping[str, str] = {}
    # Given a read-only state: the values to write so that the two sides agree.
    sync: Callable[[State], list[tuple[tuple[str, ...], Json]]] | None = None

    @property
    def sides(self) -> list[Side]:
        return [self.agent, self.user] if self.user else [self.agent]


def found(table: Mapping[Any, Any], key: Json, refusal: str) -> Any:
    if key not in table:
        raise ToolError(refusal)
    return table[key]


def require(condition: object, refusal: str) -> None:
    if not condition:
        raise ToolError(refusal)


def free_key(table: Mapping[str, Any], key: str) -> str:
    """A list may hold one id twice, and a look-up finds the first."""
    while key in table:
        key += "+"
    return key
