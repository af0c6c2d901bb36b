"""Leaving an argument out is the same as passing its default."""

from misstep.core.values import Json, JsonObject
from misstep.core.world import Tools


def with_defaults(tool: str, args: JsonObject, tools: Tools) -> JsonObject:
    """The arguments with every omitted default filled in, in nested objects too."""
    spec = tools.get(tool)
    filled: JsonObject = _filled(args, spec.parameters) if spec else args
    return filled


def _filled(value: Json, schema: Json) -> Json:
    if not (isinstance(value, dict | list) and isinstance(schema, dict)):
        return value
    if isinstance(forms := schema.get("anyOf"), list):
        forms = [form for form in forms if form != {"type": "null"}]
        if len(forms) == 1:  # an optional value; among several forms, none is sure to be meant
            value = _filled(value, forms[0])
    if isinstance(value, list):
        return [_filled(item, schema.get("items")) for item in value]
    if not isinstance(known := schema.get("properties"), dict):
        return value
    omitted = {n: p for n, p in known.items() if n not in value and isinstance(p, dict)}
    whole = value | {name: p["default"] for name, p in omitted.items() if "default" in p}
    return {name: _filled(item, known.get(name)) for name, item in whole.items()}
