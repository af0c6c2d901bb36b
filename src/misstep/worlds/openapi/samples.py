"""Made-up values that fit a schema. The same seed gives the same value."""

import math
import uuid
from random import Random

from misstep.core.values import MISSING, Json, JsonObject
from misstep.worlds.openapi.document import Document, listing, mapping
from misstep.worlds.openapi.patterns import matching

# Past either of these only required fields are filled in, and past twice that, nothing is.
_DEPTH, _VALUES = 3, 300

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
_FORMATS["dateTime"] = _FORMATS["date-time"]
_FIRSTS = ("amber", "cedar", "coral", "maple", "misty", "north", "quiet", "royal", "sunny", "wild")
_SECONDS = ("bay", "brook", "cove", "field", "grove", "hill", "lake", "park", "peak", "ridge")


def kind_of(schema: JsonObject) -> str:
    """The type of a merged schema, even if it is only implied."""
    given = schema.get("type")
    kinds = [k for k in (given if isinstance(given, list) else [given]) if k not in (None, "null")]
    implied = "object" if schema.get("properties") else "array" if "items" in schema else ""
    return str(kinds[0]) if kinds else implied


class Sampler:
    def __init__(self, document: Document, seed: str) -> None:
        self.document, self.random = document, Random(seed)
        self._made = 0

    def value(self, schema: Json, name: str = "value", depth: int = 0) -> Json:
        self._made += 1
        if depth > 2 * _DEPTH or self._made > 2 * _VALUES:
            return None
        whole = self.document.merged(schema, choose=True)
        if (stated := self._stated(whole)) is not MISSING:
            return stated
        match kind_of(whole):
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
        if kind_of(whole) in ("integer", "number"):
            return self._number(whole, spread)
        if isinstance(pattern := whole.get("pattern"), str):
            return matching(pattern, self.random) or name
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
        choices = [choice for choice in listing(whole.get("enum")) if choice is not None]
        return self.random.choice(choices) if choices else MISSING

    def _has_room(self, depth: int) -> bool:
        return depth < _DEPTH and self._made < _VALUES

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
    if spread == len(_FIRSTS) * len(_SECONDS) and name.lower().endswith(("name", "title", "email")):
        first, second = divmod(number, len(_SECONDS))
        return f"{_FIRSTS[first]}-{_SECONDS[second]}"
    return f"{name}-{number}"


def _is_extra(name: str, schema: Json) -> bool:
    """Whether a successful response would leave this optional field out."""
    return name.lower().startswith("error") or mapping(schema).get("writeOnly") is True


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
