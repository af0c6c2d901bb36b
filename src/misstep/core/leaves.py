"""The scalars inside a JSON value."""

from collections.abc import Iterator

from misstep.core.errors import Location
from misstep.core.values import Json

Scalar = str | int | float


def leaves(value: Json, path: Location = ()) -> Iterator[tuple[Location, Json]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value


def field_name(path: Location) -> str:
    """The last key on a path: `items.0.tags.2` is one of the `tags`."""
    return next((part for part in reversed(path) if isinstance(part, str)), "")


def is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def scalars(value: Json) -> set[Scalar]:
    """The texts and numbers: what can be followed from a result into a later call."""
    return {leaf for _, leaf in leaves(value) if is_number(leaf) or (leaf and leaf is not True)}
