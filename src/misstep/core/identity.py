"""Caching by identity, for values that cannot be hashed, such as a set of tools."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_CAPACITY = 2048


def by_identity(function: Callable[[Key], Value]) -> Callable[[Key], Value]:
    """The same argument gives the very same result, so results can be cached this way in turn."""
    known: dict[int, tuple[Key, Value]] = {}  # holding the argument keeps its id from being reused

    def cached(argument: Key) -> Value:
        if (entry := known.get(id(argument))) is None:
            if len(known) >= _CAPACITY:
                known.clear()
            entry = known[id(argument)] = argument, function(argument)
        return entry[1]

    return cached
