"""A span's attributes, which may be typed pairs, nested objects or dotted and numbered names."""

from collections.abc import Iterator

from misstep.core.values import Json, JsonObject
from misstep.traces.json_access import as_number, get_first, get_list, get_text, parse_if_json

MAX_GROUP_DEPTH = 4  # dots in the name of a group of attributes
MAX_NAME_DEPTH = 10  # dots in a name that is turned into nested objects


def attributes_of(given: Json) -> JsonObject:
    """Return attributes by dotted name, from a list of keys and values or from an object."""
    if isinstance(given, list):
        return {get_text(pair, "key"): untyped(get_first(pair, "value")) for pair in given}
    given = parse_if_json(given)
    return dict(_flatten(given, "")) if isinstance(given, dict) else {}


def _flatten(attributes: JsonObject, prefix: str) -> Iterator[tuple[str, Json]]:
    """Yield each dotted name and its value.

    An object may be a group of attributes or the value of one, so it is given both ways.
    """
    for key, value in attributes.items():
        if value is not None:
            yield prefix + key, value
        if isinstance(value, dict) and prefix.count(".") < MAX_GROUP_DEPTH:
            yield from _flatten(value, f"{prefix}{key}.")


def untyped(value: Json) -> Json:
    """Return one of OTLP's typed values as plain JSON."""
    if not isinstance(value, dict):
        return value
    for kind, inner in value.items():
        match kind.replace("_v", "V"):
            case "arrayValue":
                return list(map(untyped, get_list(inner, "values")))
            case "kvlistValue":
                return attributes_of(get_list(inner, "values"))
            case "intValue":
                return int(inner) if str(inner).isdecimal() else as_number(inner)
            case "stringValue" | "boolValue" | "doubleValue" | "bytesValue":
                return inner
    return value or None


def list_at(attributes: JsonObject, *names: str) -> list[Json]:
    """Return a list that is one attribute's value, or is spread over `name.0.…`, `name.1.…`."""
    for name in names:
        value = parse_if_json(attributes.get(name))
        if not isinstance(value, list):
            value = get_list(value, "messages") or unflatten(group_under(name, attributes)) or value
        if isinstance(value, list) and value:
            return value
        if isinstance(value, str) and value:
            return [value]
    return []


def group_under(name: str, attributes: JsonObject) -> JsonObject:
    """Return the attributes whose names begin with `name.`, without that prefix."""
    prefix = f"{name}."
    return {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}


def unflatten(flat: JsonObject, depth: int = 0) -> Json:
    """Return dotted names as nested objects, and numbered ones as lists."""
    groups: dict[str, JsonObject] = {}
    whole: JsonObject = {}
    for key, value in flat.items():
        head, dot, rest = key.partition(".")
        if dot and depth < MAX_NAME_DEPTH:
            groups.setdefault(head, {})[rest] = value
        else:
            whole[key] = value
    whole |= {head: unflatten(group, depth + 1) for head, group in groups.items()}
    numbered = sorted((key for key in whole if key.isdecimal()), key=int)
    return [whole[key] for key in numbered] if numbered else whole
