"""Lenient getters for the fields of other tools' JSON.

Anything in a trace may be absent or renamed, so each `get_…` takes several keys, and reads the
first whose value is not null.
"""

import math

from misstep.core.values import Json, JsonObject, encode
from misstep.files.json_files import MAX_DOCUMENT_BYTES, TOO_LARGE, LimitExceeded, parse_lenient

MAX_COUNT = 2**53


class TextBudget:
    """The text that one trace may hold, once what it shares is written out each time."""

    left = MAX_DOCUMENT_BYTES

    def take(self, text: str) -> str:
        self.left -= len(text)
        if self.left < 0:
            raise LimitExceeded(f"written out, {TOO_LARGE}")
        return text


def get_first(data: Json, *keys: str) -> Json:
    """Return the value of the first of these keys that has one, or None."""
    if isinstance(data, dict):
        for key in keys:
            if (value := data.get(key)) is not None:
                return value
    return None


def get_object(data: Json, *keys: str) -> JsonObject:
    """Return the value if it is an object, and `{}` otherwise."""
    value = get_first(data, *keys)
    return value if isinstance(value, dict) else {}


def get_list(data: Json, *keys: str) -> list[Json]:
    """Return the value if it is a list, and `[]` otherwise."""
    value = get_first(data, *keys)
    return value if isinstance(value, list) else []


def get_text(data: Json, *keys: str) -> str:
    """Return the value as text if it is a string or an integer, and empty text otherwise."""
    if isinstance(data, dict):
        for key in keys:
            if (value := data.get(key)) is not None:
                return str(value) if isinstance(value, (str, int)) else ""
    return ""


def as_number(value: Json) -> float | None:
    """Return the value as a finite float, or None if it is no number."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def get_count(data: Json, *keys: str) -> int:
    """Return the value as an integer from 0 to `MAX_COUNT`, and 0 if it is no number."""
    value = get_first(data, *keys)
    return 0 if value is None else min(max(0, int(as_number(value) or 0)), MAX_COUNT)


def as_text(value: Json) -> str:
    """Return text as it is, null as empty text, and anything else as JSON."""
    return value if isinstance(value, str) else "" if value is None else encode(value).decode()


def parse_if_json(value: Json) -> Json:
    """Return the object or list that a text holds, if it holds one, and otherwise the value."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return parse_lenient(value)
        except ValueError:
            return value
    return value
