"""Taking values out of other people's JSON, in which anything may be absent or renamed."""

import math

from misstep.core.values import Json, JsonObject, encode
from misstep.traces.files import parse

LARGEST_COUNT = 2**53


def first(data: Json, *keys: str) -> Json:
    """The value of the first of these keys that has one."""
    if isinstance(data, dict):
        for key in keys:
            if (value := data.get(key)) is not None:
                return value
    return None


def mapping(data: Json, *keys: str) -> JsonObject:
    value = first(data, *keys)
    return value if isinstance(value, dict) else {}


def listing(data: Json, *keys: str) -> list[Json]:
    value = first(data, *keys)
    return value if isinstance(value, list) else []


def label(data: Json, *keys: str) -> str:
    """A name or an id, as text."""
    if isinstance(data, dict):
        for key in keys:
            if (value := data.get(key)) is not None:
                return str(value) if isinstance(value, (str, int)) else ""
    return ""


def as_number(value: Json) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def count(data: Json, *keys: str) -> int:
    value = first(data, *keys)
    return 0 if value is None else min(max(0, int(as_number(value) or 0)), LARGEST_COUNT)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else "" if value is None else encode(value).decode()


def unpacked(value: Json) -> Json:
    """The object or list that a text holds, if it holds one; otherwise the value itself."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse(value)
        except ValueError:
            return value
    return value
