"""Reading a server's usage figures, any of which may be nonsense."""

import json
import math
from collections.abc import Callable
from functools import wraps

from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject, decode

MAX_REPORTED = 10**9  # tokens or dollars, in one reply

UsageReader = Callable[[JsonObject], Usage]


def decode_response(payload: str | bytes) -> Json:
    """Parse a response. NaN and infinity, which Python's servers write, are kept as text."""
    try:
        return decode(payload)
    except ValueError:
        try:
            lenient = json.loads(payload, parse_constant=str, parse_float=_finite_or_text)
            return decode(json.dumps(lenient))
        except RecursionError:
            raise ValueError("JSON is nested too deeply") from None


def _finite_or_text(number: str) -> float | str:
    return float(number) if math.isfinite(float(number)) else number


def is_amount(value: Json) -> bool:
    """Whether it is a number of tokens or dollars that one reply could have taken."""
    return type(value) in (int, float) and 0 <= value <= MAX_REPORTED


def tokens(counts: JsonObject | None, name: str) -> int:
    """One count in a reply's usage. Servers leave out, or null, what they do not count."""
    value = counts.get(name) if counts else None
    if value is None:
        return 0
    if not is_amount(count := int(value) if isinstance(value, str) else value):
        raise ValueError(f"{name} is no count")
    return int(count)


def all_or_nothing(read: UsageReader) -> UsageReader:
    """With one impossible count the reply is uncounted, since the rest would understate it."""

    @wraps(read)
    def read_usage(response: JsonObject) -> Usage:
        try:
            usage = read(response)
        except (ValueError, AttributeError):
            return Usage()
        return usage if usage.input_tokens or usage.output_tokens or usage.cost else Usage()

    return read_usage
