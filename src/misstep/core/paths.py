"""Dotted paths into state, such as `orders.A17.items.0.sku`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from misstep.core.errors import Location, unknown
from misstep.core.frozen import FrozenDict, FrozenList, Rows, Snapshot, freeze, freeze_entry
from misstep.core.values import MISSING, Json, type_name


def dotted(path: Iterable[str | int]) -> str:
    return ".".join(map(str, path))


def _key(value: Any, name: str | int) -> str | int | None:
    """The key or index under which a container holds this name, if it does."""
    if isinstance(value, Mapping) and name in value:
        return name
    if not str(name).removeprefix("-").isdecimal():
        return None
    number = int(name)
    if isinstance(value, list):
        return number % len(value) if -len(value) <= number < len(value) else None
    return number if isinstance(value, Mapping) and number in value else None


def walk(root: Any, path: str) -> tuple[Location, Any, list[str]]:
    """Follow a path as far as it exists: the keys taken, the value reached and the parts left.

    A key may hold dots itself, as e-mail addresses do.
    """
    taken: list[str | int] = []
    value, parts = root, path.split(".")
    while parts:
        for size in range(1, len(parts) + 1):
            key = _key(value, ".".join(parts[:size]))
            if key is not None:
                break
        else:
            break
        taken.append(key)
        value, parts = value[key], parts[size:]
    return tuple(taken), value, parts


def lookup(root: Any, path: str) -> Json:
    """The value at a dotted path, or MISSING."""
    _, value, left = walk(root, path)
    return MISSING if left else value


def why_absent(root: Any, path: str) -> str:
    """Explain where a path leaves the state."""
    taken, value, left = walk(root, path)
    where = dotted(taken) or "the state"
    if isinstance(value, Mapping):
        keys = [str(key) for key, _ in zip(value, range(2000), strict=False)]
        return f"{where} has an {unknown('key', left[0], keys)}"
    if isinstance(value, list):
        return f"{where} is a list of {len(value)}, with no item {left[0]!r}"
    return f"{where} is a {type_name(value)}, so it has no {left[0]!r}"


def assign(state: Snapshot, path: Sequence[str | int], value: Json) -> Snapshot:
    """A new snapshot with a value set at the path, or removed if the value is MISSING."""
    name, rest = str(path[0]), path[1:]
    if rest:
        return {**state, name: _assigned(state.get(name, Rows({})), rest, value)}
    if value is MISSING:
        return {key: entry for key, entry in state.items() if key != name}
    return {**state, name: freeze_entry(value)}


def _assigned(holder: Any, path: Sequence[str | int], value: Json) -> Any:
    if not path:
        return value if value is MISSING else freeze(value)
    key = _key(holder, path[0])
    child = _assigned(FrozenDict() if key is None else holder[key], path[1:], value)
    key = path[0] if key is None else key
    if isinstance(holder, Rows):
        return holder.edited({key: child})
    if isinstance(holder, list):
        kept = [] if child is MISSING else [child]
        return FrozenList([*holder[: int(key)], *kept, *holder[int(key) + 1 :]])
    merged = {**holder, key: child}
    return FrozenDict({name: item for name, item in merged.items() if item is not MISSING})
