"""Writing a plan as the data that a suite file would hold."""

import json
import re
from collections.abc import Mapping, Sequence

from misstep.core.errors import Location
from misstep.core.values import JsonObject


def placeholder(expression: str) -> str:
    return "${" + expression + "}"


def jmespath_of(path: Location) -> str:
    """A path as the JMESPath that follows a result's name: `.items[0]."first name"`."""

    def part(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return f".{key}" if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else f".{json.dumps(key)}"

    return "".join(map(part, path))


def arranged(
    names: Sequence[str],
    upstream: Mapping[str, frozenset[str]],
    written: Mapping[str, list[JsonObject]],
) -> list[JsonObject]:
    """The named steps, in sequence where one rests on another and in parallel elsewhere."""
    if len(names) == 1:
        return written[names[0]]
    for cut in range(1, len(names)):
        if all(upstream[late].issuperset(names[:cut]) for late in names[cut:]):
            first, rest = names[:cut], names[cut:]
            return arranged(first, upstream, written) + arranged(rest, upstream, written)
    parts = _unrelated(names, upstream)
    if len(parts) == 1:
        # No nesting expresses this order. Within `parallel`, the bindings alone impose it.
        parts = [[name] for name in names]
    return [{"parallel": [arranged(part, upstream, written) for part in parts]}]


def _unrelated(names: Sequence[str], upstream: Mapping[str, frozenset[str]]) -> list[list[str]]:
    """The steps in groups, such that none rests on a step of another group."""
    parts: list[list[str]] = []
    for name in names:
        joined = [part for part in parts if not upstream[name].isdisjoint(part)]
        parts = [part for part in parts if part not in joined]
        parts.append([*(member for part in joined for member in part), name])
    return parts
