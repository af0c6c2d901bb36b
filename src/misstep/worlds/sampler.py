"""Sample values that fit a JSON Schema. The same seed gives the same value.

Suites name the ids that the OpenAPI mock draws from here, so a change must keep those draws.
"""

import math
import re
import string
import uuid
import warnings
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from rstr.xeger import Xeger

from misstep.core.schema import properties, required, types
from misstep.core.values import MISSING, Json, JsonObject

# Past either of these only required fields are filled in, and past twice that, nothing is.
MAX_FULL_DEPTH, MAX_FULL_VALUES = 3, 300
MAX_PATTERN_LENGTH = 1000
MAX_PATTERN_CANDIDATES = 10**6  # characters that are listed to choose from, in all

_FORMATS = {
    "date-time": "2025-{month:02}-{day:02}T09:00:00Z",
    "date": "2025-{month:02}-{day:02}",
    "time": "09:{day:02}:00Z",
    "email": "{word}@example.com",
    "uri": "https://example.com/{word}",
    "url": "https://example.com/{word}",
    "hostname": "{word}.example.com",
    "ipv4": "192.0.2.{day}",
    "ipv6": "2001:db8::{day}",
    "byte": "c2FtcGxl",
    "placeholder": "<{name}>",  # our own
}
_FORMATS["dateTime"] = _FORMATS["date-time"]

# The two halves of a made-up name, such as `cedar-lake`.
_FIRSTS = ("amber", "cedar", "coral", "maple", "misty", "north", "quiet", "royal", "sunny", "wild")
_SECONDS = ("bay", "brook", "cove", "field", "grove", "hill", "lake", "park", "peak", "ridge")

_READABLE = string.ascii_letters + string.digits + "-_ ."
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?=[^()]*\)")  # Xeger would write out what it looks for
_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": True, "null": None}


def schema_type(schema: JsonObject) -> str:
    """Return the type of a flattened schema, even if it is only implied."""
    given = schema.get("type")
    kinds = [k for k in (given if isinstance(given, list) else [given]) if k not in (None, "null")]
    implied = "object" if schema.get("properties") else "array" if "items" in schema else ""
    return str(kinds[0]) if kinds else implied


class SchemaSampler:
    """Makes values that fit a schema, from real ones where it is given some.

    `flatten` folds a schema's references and alternatives into one plain schema.

        sampler = SchemaSampler(Random(0))
        sampler.value({"type": "integer", "maximum": 10}, hints=[5, 20])  # 5
    """

    def __init__(self, random: Random, flatten: Callable[[Json], JsonObject] = dict) -> None:
        self.random, self._flatten = random, flatten
        self._made = 0

    def value(
        self, schema: Json, name: str = "value", depth: int = 0, hints: Sequence[Json] = ()
    ) -> Json:
        """Return one of the hints that is within the schema's bounds, or else a made-up value."""
        self._made += 1
        if depth > 2 * MAX_FULL_DEPTH or self._made > 2 * MAX_FULL_VALUES:
            return None
        whole = self._flatten(schema or {})
        if fitting := [hint for hint in hints if _is_within_bounds(hint, whole)]:
            return self.random.choice(fitting)
        if (stated := self._stated(whole)) is not MISSING:
            return stated
        match schema_type(whole):
            case "object":
                return self._object(whole, depth)
            case "array":
                count = _bound(whole, "minItems", 0) or int(self._has_room(depth))
                count = min(count, _bound(whole, "maxItems", 20), 20)
                return [self.value(whole.get("items"), name, depth + 1) for _ in range(int(count))]
            case "boolean":
                return self.random.random() < 0.5
        return self.scalar(whole, name, 100)

    def scalar(self, whole: JsonObject, name: str, spread: int) -> Json:
        """Return a string or a number, drawn from about `spread` values."""
        if schema_type(whole) in ("integer", "number"):
            return self._number(whole, spread)
        if isinstance(pattern := whole.get("pattern"), str):
            return sample_pattern(pattern, self.random) or name
        if whole.get("format") == "uuid":
            return str(uuid.UUID(int=self.random.getrandbits(128), version=4))
        word = _word(name, self.random.randrange(spread), spread)
        if form := _FORMATS.get(str(whole.get("format"))):
            month, day = self.random.randint(1, 12), self.random.randint(1, 28)
            return form.format(name=name, word=word, month=month, day=day)
        word = word.ljust(int(min(_bound(whole, "minLength", 0), 1000)), "x")
        return word[max(0, len(word) - int(_bound(whole, "maxLength", len(word)))) :]

    def _stated(self, whole: JsonObject) -> Json:
        if "const" in whole:
            return whole["const"]
        if whole.get("default") is not None:
            return whole["default"]
        listed = whole["enum"] if isinstance(whole.get("enum"), list) else []
        choices = [choice for choice in listed if choice is not None]
        return self.random.choice(choices) if choices else MISSING

    def _has_room(self, depth: int) -> bool:
        return depth < MAX_FULL_DEPTH and self._made < MAX_FULL_VALUES

    def _object(self, whole: JsonObject, depth: int) -> JsonObject:
        return {
            name: self.value(schema, name, depth + 1)
            for name, schema in properties(whole).items()
            if name in required(whole) or (self._has_room(depth) and not _is_extra(name, schema))
        }

    def _number(self, whole: JsonObject, spread: int) -> float:
        low, high = _range(whole)
        low = max(low, min(1, high))  # positive, if the schema allows it
        step = _bound(whole, "multipleOf", 1) or 1
        first, last = math.ceil(low / step), math.floor(min(high, low + spread * step) / step)
        return self.random.randint(first, last) * step if first <= last else (low + high) / 2


def _word(name: str, number: int, spread: int) -> str:
    """Return a word for a field. Names are ones a person might choose, as requests quote them."""
    if spread == len(_FIRSTS) * len(_SECONDS) and name.lower().endswith(("name", "title", "email")):
        first, second = divmod(number, len(_SECONDS))
        return f"{_FIRSTS[first]}-{_SECONDS[second]}"
    return f"{name}-{number}"


def _is_extra(name: str, schema: JsonObject) -> bool:
    """Return whether a successful response would leave this optional field out."""
    return name.lower().startswith("error") or schema.get("writeOnly") is True


def _range(schema: JsonObject) -> tuple[float, float]:
    """Return the bounds, each moved in by 1 if exclusive. Before 3.1, a flag says that it is."""
    low = _bound(schema, "minimum", -math.inf) + (schema.get("exclusiveMinimum") is True)
    high = _bound(schema, "maximum", math.inf) - (schema.get("exclusiveMaximum") is True)
    above = _bound(schema, "exclusiveMinimum", -math.inf)
    below = _bound(schema, "exclusiveMaximum", math.inf)
    return max(low, above + 1), min(high, below - 1)


def _bound(schema: JsonObject, key: str, otherwise: float) -> float:
    value: float = schema.get(key, otherwise)
    return value if type(value) in (int, float) and abs(value) < 1e15 else otherwise


def sample_pattern(pattern: str, random: Random) -> str | None:
    """Return a short string that matches a regular expression, or None if it cannot make one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            text = Xeger(_ReadableChoices(random)).xeger(_LOOKAROUND.sub("", pattern))
    except (re.error, LookupError, RecursionError, OverflowError):
        return None
    return text[:MAX_PATTERN_LENGTH]


class _ReadableChoices(Random):
    """Xeger's source of chance: few repeats, readable characters, and a limit on its work."""

    def __init__(self, random: Random) -> None:
        self._source, self._repeats, self._candidates = random, 0, 0

    def randint(self, a: int, b: int) -> int:
        self._repeats += (count := max(a, min(b, 4)))
        if self._repeats > MAX_PATTERN_LENGTH:
            raise OverflowError
        return count

    def choice(self, seq: Any) -> Any:
        self._candidates += len(seq)
        if self._candidates > MAX_PATTERN_CANDIDATES:
            raise OverflowError
        if isinstance(seq[0], str):  # in a fixed order, as a negated class comes in a set's
            preferred = string.ascii_lowercase if isinstance(seq, str) else _READABLE
            allowed = set(seq)
            seq = [char for char in preferred if char in allowed] or sorted(allowed)
        return self._source.choice(seq)


def placeholder_value(schema: Json) -> Json:
    """Return an example for a model to read, with text such as `<order_id>` for lack of a hint."""
    return SchemaSampler(Random(0), _as_placeholder).value(schema, "text")


def _as_placeholder(schema: Json) -> JsonObject:
    """Return the schema with only what is required, and its plainest value where it has one."""
    schema = schema if isinstance(schema, dict) else {}
    listed = [schema[key] for key in ("examples", "enum") if isinstance(schema.get(key), list)]
    stated = next((each[0] for each in listed if each), schema.get("const", schema.get("default")))
    kind = next(iter(types(schema)), "object" if properties(schema) else "string")
    if stated is not None:
        return {"const": stated}
    if kind in _PLACEHOLDERS:
        return {"const": schema.get("minimum", _PLACEHOLDERS[kind])}
    fields = {name: properties(schema).get(name) for name in required(schema)}
    if kind in ("object", "array"):
        return {"minItems": 1, **schema, "type": kind, "properties": fields}
    return {"format": "placeholder"}


def _is_within_bounds(value: Json, schema: JsonObject) -> bool:
    low, high = _range(schema)
    return type(value) not in (int, float) or low <= value <= high
