"""Another shape for a tool's arguments: some or all of them move into one object."""

from typing import NamedTuple

from misstep.core.parameters import properties, required
from misstep.core.values import Json, JsonObject, digest, type_name
from misstep.worlds.schema_parts import parts_of
from misstep.worlds.unfamiliar.words import distinct

# Keywords that tie parameters together by name, so that they cannot be moved apart.
_ENTANGLING = ("allOf", "anyOf", "oneOf", "not", "if", "$ref", "dependentRequired", "dependencies")
_DEFINITIONS = ("$defs", "definitions")


class Box(NamedTuple):
    name: str
    keys: list[str]  # the parameters inside it

    def packed(self, args: JsonObject) -> JsonObject:
        outside = {key: value for key, value in args.items() if key not in self.keys}
        inside = {key: value for key, value in args.items() if key in self.keys}
        return {**outside, self.name: inside} if inside else outside

    def unpacked(self, args: JsonObject, schema: JsonObject) -> JsonObject:
        """Raises ValueError if one of the schema's parameters is on the wrong side."""
        outside = dict(args)
        inside: Json = outside.pop(self.name, None)
        if not isinstance(inside, dict | None):
            raise ValueError(f"{self.name} must be an object, not of type {type_name(inside)}")
        for key in properties(schema):
            if key in self.keys and key in outside:
                raise ValueError(f"{key} belongs inside {self.name}")
            if key not in self.keys and key in (inside or ()):
                raise ValueError(f"{key} belongs outside {self.name}")
        return outside | (inside or {})

    def schema(self, flat: JsonObject) -> JsonObject:
        outer = _object(flat, [key for key in properties(flat) if key not in self.keys])
        outer["properties"][self.name] = inner = _object(flat, self.keys)
        outer["required"] += [self.name] if inner["required"] else []
        return outer | {key: flat[key] for key in _DEFINITIONS if key in flat}


def box_for(schema: JsonObject, tool: str, seed: str) -> Box | None:
    """For half of the tools that have both kinds, the optional parameters move; else all do."""
    fields = properties(schema)
    if not fields or _is_entangled(schema):
        return None
    optional = [key for key in fields if key not in required(schema)]
    heads = int(digest([seed, tool])[0], 16) < 8
    if heads and 0 < len(optional) < len(fields):
        return Box(distinct("options", fields), optional)
    return Box(distinct("request", fields), list(fields))


def _is_entangled(schema: JsonObject) -> bool:
    targets = (str(part["$ref"]) for part in parts_of(schema) if "$ref" in part)
    defined = tuple(f"#/{key}/" for key in _DEFINITIONS)
    points_at_root = any(not target.startswith(defined) for target in targets)
    return points_at_root or any(key in schema for key in _ENTANGLING)


def _object(flat: JsonObject, keys: list[str]) -> JsonObject:
    schema = {
        "type": "object",
        "properties": {key: flat["properties"][key] for key in keys},
        "required": [key for key in keys if key in required(flat)],
    }
    return schema | {key: flat[key] for key in ("additionalProperties",) if key in flat}
