"""The `@tool` decorator."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

from misstep.core.records import Actor

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__misstep_tool__"


class ToolMark(NamedTuple):
    name: str | None
    writes: bool | None  # None if its author did not say
    actor: Actor


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *, writes: bool | None = None, actor: Actor = "agent", name: str | None = None
) -> Callable[[Function], Function]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    writes: bool | None = None,
    actor: Actor = "agent",
    name: str | None = None,
) -> Any:
    """Offer a function, sync or async, as a tool. It stays an ordinary function.

    The schema comes from its type hints and docstring. A `state: State` parameter is filled in by
    Misstep and hidden from the model.

        @tool(writes=True)
        def refund(state: State, order_id: str) -> dict: ...

    Args:
        writes: Whether it changes anything. Left out, it does not, unless it takes no `state` and
            no tool of the suite is marked as writing: then nothing tells, so it may.
        actor: Whose tool it is: the agent's or the simulated user's.
        name: The name to offer it under, if not the function's.
    """
    if actor not in ("agent", "user"):
        raise ValueError(f"actor must be 'agent' or 'user', not {actor!r}")

    def mark(function: Function) -> Function:
        setattr(function, _MARK, ToolMark(name, writes, actor))
        return function

    return mark if function is None else mark(function)


def mark_of(candidate: object) -> ToolMark | None:
    mark = getattr(candidate, "__dict__", {}).get(_MARK) if callable(candidate) else None
    return mark if isinstance(mark, ToolMark) else None
