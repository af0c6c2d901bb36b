"""Finding one's way in a JSON Schema: the schemas inside it, and the values that they speak of."""

from collections.abc import Callable, Iterable

from misstep.core.parameters import properties, target
from misstep.core.values import Json, JsonObject

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

# JSON Schema's keywords, by what they hold.
_FOR_THE_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_FOR_ITEMS = ("items", "prefixItems", "additionalItems", "contains")
BY_FIELD = ("properties", "dependentSchemas", "dependentRequired", "dependencies")
_BY_OTHER_NAME = ("patternProperties", "$defs", "definitions")


def rewritten(schema: Json, change: Callable[[JsonObject], JsonObject]) -> Json:
    """A copy in which `change` has been applied to the schema, and then to each one inside it."""
    if isinstance(schema, list):
        return [rewritten(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(change(schema))
    for key, held in copy.items():
        if key in (*_FOR_THE_SAME_VALUE, *_FOR_ITEMS, "additionalProperties"):
            copy[key] = rewritten(held, change)
        elif key in (*BY_FIELD, *_BY_OTHER_NAME) and isinstance(held, dict):
            copy[key] = {name: rewritten(inner, change) for name, inner in held.items()}
    return copy


def parts_of(schema: JsonObject) -> list[JsonObject]:
    """The schema and all those inside it."""
    parts = []

    def note(part: JsonObject) -> JsonObject:
        parts.append(part)
        return part

    rewritten(schema, note)
    return parts


def possible_targets(reference: str, root: JsonObject) -> list[Json]:
    """All that a reference may name: by a pointer or an anchor, in the root or under an `$id`."""
    address, _, fragment = reference.partition("#")
    parts = parts_of(root)
    if fragment and not fragment.startswith("/"):
        names = {"$anchor": fragment, "$dynamicAnchor": fragment, "$id": f"#{fragment}"}
        return [part for part in parts if any(part.get(k) == name for k, name in names.items())]
    if not address and (found := target(reference, root)) is not None:
        return [found]
    ending = address.rpartition("/")[2]
    homes = (part for part in parts if str(part.get("$id", "")).rstrip("#").endswith(ending))
    return [target(f"#{fragment}", home) for home in homes]


def for_the_same_value(schema: JsonObject) -> list[Json]:
    """Alternatives and conditions, each a schema or a list of them. References are not followed."""
    held = [schema[key] for key in _FOR_THE_SAME_VALUE if key in schema]
    return [*held, *_held_in(schema, "dependentSchemas"), *_held_in(schema, "dependencies")]


def for_items(schemas: list[JsonObject]) -> list[Json]:
    return [schema[key] for schema in schemas for key in _FOR_ITEMS if key in schema]


def for_key(key: str, schemas: list[JsonObject]) -> list[Json]:
    if declared := [fields[key] for fields in map(properties, schemas) if key in fields]:
        return declared
    patterned = [inner for schema in schemas for inner in _held_in(schema, "patternProperties")]
    return [*patterned, *(schema.get("additionalProperties") for schema in schemas)]


def _held_in(schema: JsonObject, keyword: str) -> Iterable[Json]:
    return held.values() if isinstance(held := schema.get(keyword), dict) else ()
