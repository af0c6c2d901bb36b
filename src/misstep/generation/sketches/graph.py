"""A typed graph of tools: which values each one needs, and which it gives.

A value's name is its type. An output can feed an input exactly when both name the same value.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

Shape = Literal["1-to-1", "1-to-n", "n-to-n"]


class Operation(Struct, frozen=True):
    """One use of a tool."""

    tool: str
    inputs: tuple[tuple[str, str], ...]  # each parameter, with the value that it takes
    gives: str
    path: str = ""  # where the result holds that value, in JMESPath; empty for all of it
    writes: bool = False


Route = tuple[Operation, ...]


class Step(Struct, frozen=True):
    """The ways to get one value. With several routes, it is a group of alternatives."""

    routes: tuple[Route, ...]

    @property
    def gives(self) -> str:
        return self.routes[0][-1].gives

    @property
    def needs(self) -> tuple[str, ...]:
        return route_needs(self.routes[0])

    @property
    def writes(self) -> bool:
        return any(operation.writes for operation in self.routes[0])

    @property
    def shape(self) -> Shape | None:
        if len(self.routes) == 1:
            return None
        lengths = [len(route) for route in self.routes]
        return "1-to-1" if max(lengths) == 1 else "1-to-n" if min(lengths) == 1 else "n-to-n"


def route_needs(route: Route) -> tuple[str, ...]:
    """The values that a route takes from outside itself."""
    own = {operation.gives for operation in route}
    taken = (value for operation in route for _, value in operation.inputs)
    return tuple(dict.fromkeys(value for value in taken if value not in own))


class Graph:
    """Steps, each after those that it needs. A value that no step gives must come from the user."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps: dict[str, Step] = {}
        self._upstream: dict[str, frozenset[str]] = {}
        needed: set[str] = set()
        for step in steps:
            _check_routes(step)
            needed.update(step.needs)
            if step.gives in needed or step.gives in self.steps:
                raise ValueError(f"{step.gives} must be given once, before any step needs it")
            self.steps[step.gives] = step
            earlier = [self._upstream[value] for value in step.needs if value in self.steps]
            self._upstream[step.gives] = frozenset([step.gives]).union(*earlier)

    def steps_to(self, goals: Iterable[str]) -> tuple[Step, ...]:
        """All the steps that the goals take, and no others, in an order that works."""
        wanted = frozenset[str]().union(*(self._upstream[goal] for goal in goals))
        return tuple(step for value, step in self.steps.items() if value in wanted)

    @property
    def upstream(self) -> Mapping[str, frozenset[str]]:
        """For each value that a step gives, those that it rests on, itself included."""
        return self._upstream


def _check_routes(step: Step) -> None:
    needs = set(step.needs)
    for route in step.routes:
        if route[-1].gives != step.gives or set(route_needs(route)) != needs:
            raise ValueError(f"the routes to {step.gives} must all need and give the same values")
        for place, operation in enumerate(route[:-1], 1):
            later = {value for other in route[place:] for _, value in other.inputs}
            if operation.gives not in later:
                raise ValueError(f"nothing after {operation.tool} uses its {operation.gives}")
