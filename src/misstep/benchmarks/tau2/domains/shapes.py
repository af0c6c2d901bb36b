"""Creating records from loose values, with the conversions and refusals that upstream's have."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from misstep.core.values import Json, JsonObject, brief

# Returns the value as it is stored, or raises ValueError.
Shape = Callable[[Json], Json]

_WHOLE = re.compile(r"\s*([+-]?[0-9]+(?:_[0-9]+)*)(?:\.0+)?\s*")
_TRUE = ("1", "on", "t", "true", "y", "yes")
_FALSE = ("0", "off", "f", "false", "n", "no")


class Default(NamedTuple):
    """A field that may be left out."""

    shape: Shape
    value: Json


def _refusal(wanted: str, value: Json) -> ValueError:
    return ValueError(f"should be {wanted}, not {brief(value, 60)}")


def text(value: Json) -> str:
    if not isinstance(value, str):
        raise _refusal("a string", value)
    return value


def whole(value: Json) -> int:
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if isinstance(value, str) and (match := _WHOLE.fullmatch(value)):
        return int(match[1])
    raise _refusal("an integer", value)


def real(value: Json) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise _refusal("a number", value) from None


def flag(value: Json) -> bool:
    word = value.lower() if isinstance(value, str) else value
    if word not in (0, 1, *_TRUE, *_FALSE):
        raise _refusal("true or false", value)
    return word in (1, *_TRUE)


def moment(value: Json) -> str:
    """A date, or a date and a time with a space between."""
    return str(value).replace("T", " ")


def choice(*members: str) -> Shape:
    def check(value: Json) -> Json:
        if value not in members:
            raise _refusal(f"one of {', '.join(members)}", value)
        return value

    return check


def nullable(shape: Shape, default: Json = None) -> Default:
    return Default(lambda value: None if value is None else shape(value), default)


def list_of(shape: Shape) -> Shape:
    def check(value: Json) -> Json:
        if not isinstance(value, list):
            raise _refusal("a list", value)
        return [shape(item) for item in value]

    return check


def map_of(shape: Shape) -> Shape:
    def check(value: Json) -> Json:
        if not isinstance(value, Mapping):
            raise _refusal("an object", value)
        return {key: shape(item) for key, item in value.items()}

    return check


def variant(key: str, shapes: Mapping[str, Shape]) -> Shape:
    """One of several records, told apart by a field."""
    kinds = choice(*shapes)
    return lambda value: shapes[kinds(value.get(key))](value)


def record(title: str, /, **fields: Shape | Default) -> Shape:
    """These fields, in this order. Other keys are dropped."""
    shapes = {name: f.shape if isinstance(f, Default) else f for name, f in fields.items()}
    defaults = {name: f.value for name, f in fields.items() if isinstance(f, Default)}

    def create(value: Json) -> JsonObject:
        if not isinstance(value, dict):
            raise _refusal(f"an object ({title})", value)
        given, made = {**defaults, **value} if defaults else value, {}
        for name, shape in shapes.items():
            try:
                if name not in given:
                    raise ValueError("is required")
                made[name] = shape(given[name])
            except ValueError as error:
                raise ValueError(f"validation error for {title}: {name} {error}") from None
        return made

    return create


def closed_record(title: str, /, **fields: Shape | Default) -> Shape:
    """A record that refuses other keys."""
    known = record(title, **fields)

    def create(value: Json) -> Json:
        made = known(value)
        if extra := sorted(value.keys() - fields.keys()):
            raise ValueError(f"validation error for {title}: {extra[0]} is not one of its fields")
        return made

    return create


def texts(*names: str) -> dict[str, Shape]:
    return dict.fromkeys(names, text)
