"""Sample values that fit a JSON Schema. The same seed gives the same value."""

import math
import re
import string
import uuid
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from random import Random
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from misstep.core.values import MISSING, Json, JsonObject
from misstep.worlds.openapi.document import OpenApiDocument, dict_or_empty, list_or_empty

# Past either of these only required fields are filled in, and past twice that, nothing is.
MAX_FULL_DEPTH, MAX_FULL_VALUES = 3, 300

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
}

_ADJECTIVES = (
    "amber",
    "cedar",
    "coral",
    "maple",
    "misty",
    "north",
    "quiet",
    "royal",
    "sunny",
    "wild",
)
_NOUNS = ("bay", "brook", "cove", "field", "grove", "hill", "lake", "park", "peak", "ridge")

MAX_PATTERN_LENGTH = 1000
_ALPHABET = string.ascii_letters + string.digits + "-_ ."
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}

_FORMATS["dateTime"] = _FORMATS["date-time"]


def schema_type(schema: JsonObject) -> str:
    """The type of a merged schema, even if it is only implied."""
    given = schema.get("type")
    kinds = [k for k in (given if isinstance(given, list) else [given]) if k not in (None, "null")]
    implied = "object" if schema.get("properties") else "array" if "items" in schema else ""
    return str(kinds[0]) if kinds else implied


class SchemaSampler:
    def __init__(self, document: OpenApiDocument, seed: str) -> None:
        self.document, self.random = document, Random(seed)
        self._made = 0

    def value(self, schema: Json, name: str = "value", depth: int = 0) -> Json:
        self._made += 1
        if depth > 2 * MAX_FULL_DEPTH or self._made > 2 * MAX_FULL_VALUES:
            return None
        whole = self.document.merged(schema, choose=True)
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
        """A string or a number, drawn from about `spread` values."""
        if schema_type(whole) in ("integer", "number"):
            return self._number(whole, spread)
        if isinstance(pattern := whole.get("pattern"), str):
            return sample_pattern(pattern, self.random) or name
        if whole.get("format") == "uuid":
            return str(uuid.UUID(int=self.random.getrandbits(128), version=4))
        word = _word(name, self.random.randrange(spread), spread)
        if form := _FORMATS.get(str(whole.get("format"))):
            month, day = self.random.randint(1, 12), self.random.randint(1, 28)
            return form.format(word=word, month=month, day=day)
        word = word.ljust(int(min(_bound(whole, "minLength", 0), 1000)), "x")
        return word[max(0, len(word) - int(_bound(whole, "maxLength", len(word)))) :]

    def _stated(self, whole: JsonObject) -> Json:
        if "const" in whole:
            return whole["const"]
        if whole.get("default") is not None:
            return whole["default"]
        choices = [choice for choice in list_or_empty(whole.get("enum")) if choice is not None]
        return self.random.choice(choices) if choices else MISSING

    def _has_room(self, depth: int) -> bool:
        return depth < MAX_FULL_DEPTH and self._made < MAX_FULL_VALUES

    def _object(self, whole: JsonObject, depth: int) -> JsonObject:
        return {
            name: self.value(schema, name, depth + 1)
            for name, schema in whole["properties"].items()
            if name in whole["required"] or (self._has_room(depth) and not _is_extra(name, schema))
        }

    def _number(self, whole: JsonObject, spread: int) -> float:
        low, high = _range(whole)
        low = max(low, min(1, high))  # positive, if the schema allows it
        step = _bound(whole, "multipleOf", 1) or 1
        first, last = math.ceil(low / step), math.floor(min(high, low + spread * step) / step)
        return self.random.randint(first, last) * step if first <= last else (low + high) / 2


def _word(name: str, number: int, spread: int) -> str:
    """Names are ones that a person might have chosen, since requests quote them."""
    if spread == len(_ADJECTIVES) * len(_NOUNS) and name.lower().endswith(
        ("name", "title", "email")
    ):
        first, second = divmod(number, len(_NOUNS))
        return f"{_ADJECTIVES[first]}-{_NOUNS[second]}"
    return f"{name}-{number}"


def _is_extra(name: str, schema: Json) -> bool:
    """Whether a successful response would leave this optional field out."""
    return name.lower().startswith("error") or dict_or_empty(schema).get("writeOnly") is True


def _range(schema: JsonObject) -> tuple[float, float]:
    """The bounds, each moved in by 1 if exclusive. Before 3.1, a flag says that it is."""
    low = _bound(schema, "minimum", -math.inf) + (schema.get("exclusiveMinimum") is True)
    high = _bound(schema, "maximum", math.inf) - (schema.get("exclusiveMaximum") is True)
    above = _bound(schema, "exclusiveMinimum", -math.inf)
    below = _bound(schema, "exclusiveMaximum", math.inf)
    return max(low, above + 1), min(high, below - 1)


def _bound(schema: JsonObject, key: str, otherwise: float) -> float:
    value: float = schema.get(key, otherwise)
    return value if type(value) in (int, float) and abs(value) < 1e15 else otherwise


def sample_pattern(pattern: str, random: Random) -> str | None:
    """None if the pattern cannot be read. Look-arounds and back-references are ignored."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pieces = _pieces(_parser.parse(pattern), random)
        return "".join(islice(pieces, MAX_PATTERN_LENGTH))
    except (re.error, RecursionError, OverflowError):
        return None


def _pieces(nodes: Any, random: Random) -> Iterator[str]:
    """It yields at every step, if only an empty string, so that the caller can cut it short."""
    for code, value in nodes:
        if code.name.endswith("REPEAT"):
            least, most, inner = value
            for _ in range(max(least, min(most, 4))):
                yield ""
                yield from _pieces(inner, random)
        elif code.name in ("SUBPATTERN", "BRANCH"):
            inner = random.choice(value[1]) if code.name == "BRANCH" else value[-1]
            yield from _pieces(inner, random)
        elif code.name in ("IN", "ANY", "NOT_LITERAL"):
            yield _one_of(value if code.name == "IN" else [], random)
        else:
            yield chr(value) if code.name == "LITERAL" else ""


def _one_of(members: Any, random: Random) -> str:
    if not members:
        return random.choice(string.ascii_lowercase)
    return random.choice(_fitting(tuple(members)))


@lru_cache(maxsize=256)
def _fitting(members: Any) -> list[str]:
    negated = members[0][0].name == "NEGATE"
    fitting = [c for c in _ALPHABET if any(_holds(member, c) for member in members) != negated]
    literals = [chr(value) for code, value in members if code.name == "LITERAL"]
    return fitting or literals or ["x"]


def _holds(member: Any, character: str) -> bool:
    code, value = member
    if code.name == "CATEGORY":
        found = re.match(_CATEGORIES[value.name.rpartition("_")[2]], character)
        return bool(found) != ("NOT" in value.name)
    low, high = value if code.name == "RANGE" else (value, value)
    return code.name != "NEGATE" and bool(low <= ord(character) <= high)
