"""What a scenario family is, and the pieces from which its tasks are written."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any, NamedTuple

from msgspec import Struct

from misstep.core.rubric import Node
from misstep.core.tasks import User
from misstep.core.values import Json, JsonObject

_NAMES = "amara bruno chen dalia emeka farah goran hana ivan jun kavya liam mei noor oskar priya"


class Case(Struct, kw_only=True):
    """One task. `plan`, `faults` and `leftovers` are as in a suite file."""

    request: str
    state: JsonObject
    plan: list[JsonObject]
    goals: list[Node]
    faults: list[JsonObject] = []
    leftovers: list[str] = []
    user: User | None = None
    triggers: list[str] = []  # what a scheduler says, on each later hour
    exact_state: bool = True  # False where the goals alone describe the outcome


class Draw(NamedTuple):
    number: int  # the task's place in its family, from 0
    branch: str
    chance: Random

    def own(self, options: Sequence[Any]) -> Any:
        """The option in this task's place, so that tasks do not share one."""
        return options[self.number % len(options)]

    def colleagues(self, count: int) -> list[str]:
        return [f"{name}@acme.example" for name in self.chance.sample(_NAMES.split(), count)]

    def codes(self, prefix: str, count: int, digits: int = 4) -> list[str]:
        numbers = self.chance.sample(range(2 * 10 ** (digits - 1), 10**digits), count)
        return [f"{prefix}{number}" for number in numbers]

    def token(self, prefix: str = "") -> str:
        return f"{prefix}{self.chance.choice('abcdf')}{self.chance.getrandbits(24):06x}"


class Scenario(NamedTuple):
    area: str
    tools: tuple[Callable[..., Any], ...]
    branches: tuple[str, ...]  # the family's tasks take these in turn
    build: Callable[[Draw], Case]

    @property
    def tool_names(self) -> tuple[str, ...]:
        return tuple(tool.__name__ for tool in self.tools)


def step(tool: str, *, bind: str = "", free: Sequence[str] = (), **args: Any) -> JsonObject:
    """A call in a plan. `bind` names its result; the arguments in `free` may be anything."""
    loose = {"compare": dict.fromkeys(free, "any")} if free else {}
    return {"tool": tool, "args": args, **({"as": bind} if bind else {}), **loose}


def when(condition: str, then: Json, otherwise: Json = None) -> JsonObject:
    return {"if": condition, "then": then, "else": otherwise}


def each(items: Json, name: str, *body: JsonObject) -> JsonObject:
    return {"for_each": items, "as": name, "do": list(body)}


def email(to: str, subject: str, body: str) -> JsonObject:
    return step("send_email", free=("subject", "body"), to=to, subject=subject, body=body)
