"""Reading a tool's JSON Schema, which someone else wrote and which may hold anything."""

from contextlib import suppress
from urllib.parse import unquote

from misstep.core.values import Json, JsonObject

_DEEPEST = 4
_BLANKS = {"integer": 1, "number": 1, "boolean": True, "null": None}


def properties(schema: Json) -> dict[str, JsonObject]:
    found = schema.get("properties") if isinstance(schema, dict) else None
    fields = found.items() if isinstance(found, dict) else ()
    return {name: field if isinstance(field, dict) else {} for name, field in fields}


def required(schema: Json) -> list[str]:
    names = schema.get("required") if isinstance(schema, dict) else None
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def types(schema: Json) -> list[str]:
    """The types that it allows; none if it does not say."""
    if not isinstance(schema, dict):
        return []
    if given := schema.get("type"):
        return [str(kind) for kind in given] if isinstance(given, list) else [str(given)]
    options = schema.get("anyOf") or schema.get("oneOf")
    each = [types(option) for option in options] if isinstance(options, list) else []
    return list(dict.fromkeys(kind for kinds in each for kind in kinds)) if all(each) else []


def target(reference: Json, root: JsonObject) -> Json:
    """What a local JSON pointer names, or None."""
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        with suppress(LookupError, TypeError, ValueError):
            found: Json = root
            for part in reference.split("/")[1:]:
                key = unquote(part).replace("~1", "/").replace("~0", "~")
                found = found[int(key) if isinstance(found, list) else key]
            return found
    return None


def placeholder(schema: Json, name: str = "text", depth: int = 0) -> Json:
    """A value of the right shape, with text such as `<order_id>` where there is no telling."""
    schema = schema if isinstance(schema, dict) and depth <= _DEEPEST else {}
    for key in ("examples", "enum"):
        if isinstance(listed := schema.get(key), list) and listed:
            return listed[0]
    if (stated := schema.get("const", schema.get("default"))) is not None:
        return stated
    kind = next(iter(types(schema)), "object" if properties(schema) else "string")
    if kind == "object":
        fields = properties(schema)
        return {key: placeholder(fields.get(key), key, depth + 1) for key in required(schema)}
    if kind == "array":
        return [placeholder(schema.get("items"), name, depth + 1)]
    return schema.get("minimum", _BLANKS[kind]) if kind in _BLANKS else f"<{name}>"
