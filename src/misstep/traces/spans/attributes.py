"""A span's attributes, which each exporter flattens, nests or types in its own way."""

from collections.abc import Iterator

from misstep.core.values import Json, JsonObject
from misstep.traces.loose import as_number, first, label, listing, unpacked

_DEEPEST_GROUP = 4  # dots in the name of a group of attributes
_DEEPEST_NAME = 10  # dots in a name that is turned into nested objects


def attributes_of(given: Json) -> JsonObject:
    """By dotted name, from a list of keys and values, or from an object."""
    if isinstance(given, list):
        return {label(pair, "key"): plain_value(first(pair, "value")) for pair in given}
    given = unpacked(given)
    return dict(_dotted(given, "")) if isinstance(given, dict) else {}


def _dotted(attributes: JsonObject, prefix: str) -> Iterator[tuple[str, Json]]:
    """An object may be a group of attributes or one's value, so it is given both ways."""
    for key, value in attributes.items():
        if value is not None:
            yield prefix + key, value
        if isinstance(value, dict) and prefix.count(".") < _DEEPEST_GROUP:
            yield from _dotted(value, f"{prefix}{key}.")


def plain_value(value: Json) -> Json:
    """OTLP's typed value, without its type."""
    if not isinstance(value, dict):
        return value
    for kind, inner in value.items():
        match kind.replace("_v", "V"):
            case "arrayValue":
                return list(map(plain_value, listing(inner, "values")))
            case "kvlistValue":
                return attributes_of(listing(inner, "values"))
            case "intValue":
                return int(inner) if str(inner).isdecimal() else as_number(inner)
            case "stringValue" | "boolValue" | "doubleValue" | "bytesValue":
                return inner
    return value or None


def list_at(attributes: JsonObject, *names: str) -> list[Json]:
    """A list that is one attribute's value, or is spread over `name.0.…`, `name.1.…`."""
    for name in names:
        value = unpacked(attributes.get(name))
        if not isinstance(value, list):
            value = listing(value, "messages") or nested(group_under(name, attributes)) or value
        if isinstance(value, list) and value:
            return value
        if isinstance(value, str) and value:
            return [value]
    return []


def group_under(name: str, attributes: JsonObject) -> JsonObject:
    """What follows `name.` in each name that begins so, with its value."""
    prefix = f"{name}."
    return {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}


def nested(flat: JsonObject, depth: int = 0) -> Json:
    """Dotted names as nested objects, and numbered ones as lists."""
    groups: dict[str, JsonObject] = {}
    whole: JsonObject = {}
    for key, value in flat.items():
        head, dot, rest = key.partition(".")
        if dot and depth < _DEEPEST_NAME:
            groups.setdefault(head, {})[rest] = value
        else:
            whole[key] = value
    whole |= {head: nested(group, depth + 1) for head, group in groups.items()}
    numbered = sorted((key for key in whole if key.isdecimal()), key=int)
    return [whole[key] for key in numbered] if numbered else whole
