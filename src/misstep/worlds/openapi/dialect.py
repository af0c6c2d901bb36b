"""OpenAPI's schemas of each version, as JSON Schema 2020-12 that stands by itself."""

import re
from collections.abc import Iterable

from misstep.core.values import Json, JsonObject
from misstep.worlds.openapi.document import Document, listing, mapping

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_NESTING = {"properties", "additionalProperties", "items", "prefixItems", "allOf", "oneOf", "anyOf"}
# The keywords that are copied, if their value has the right type.
_PLAIN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS, (int, float)),
    **dict.fromkeys(_SIZES, (int,)),
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), (str,)),
    **dict.fromkeys(("default", "const"), (str, int, float, bool, list, dict)),
    "enum": (list,),
    "uniqueItems": (bool,),
}


class Converter:
    """Each definition is converted once, and shared by the tools that need it."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._definitions: dict[str, tuple[Json, set[str]]] = {}

    def standalone(self, schema: JsonObject) -> JsonObject:
        """The schema, with every definition that it reaches under `$defs`. Cycles stay cycles."""
        needs: set[str] = set()
        converted, definitions = self._convert(schema, needs), {}
        pending = sorted(needs)
        while pending:
            if (name := self._names[reference := pending.pop()]) not in definitions:
                definitions[name], more = self._definition(reference)
                pending += sorted(more)
        return {**converted, "$defs": definitions} if definitions else converted

    def is_writable(self, schema: Json) -> bool:
        return self.document.resolved(schema).get("readOnly") is not True

    def _definition(self, reference: str) -> tuple[Json, set[str]]:
        if reference not in self._definitions:
            needs: set[str] = set()
            target = self.document.target(reference)
            self._definitions[reference] = self._convert(target, needs), needs
        return self._definitions[reference]

    def _convert(self, node: Json, needs: set[str]) -> JsonObject:
        node = mapping(node)
        if isinstance(node.get("$ref"), str) and _is_small(found := self.document.resolved(node)):
            node = found
        schema = {k: v for k, v in node.items() if type(v) in _PLAIN.get(k, ())}
        schema = {**_type(node), **schema, **self._parts(node, needs)}
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if node.get(exclusive) is True and bound in schema:
                schema[exclusive] = schema.pop(bound)
        if isinstance(reference := node.get("$ref"), str):
            needs.add(reference)
            schema["$ref"] = f"#/$defs/{self._name(reference)}"
        nullable = node.get("nullable") is True or node.get("x-nullable") is True
        return _or_null(schema) if nullable else schema

    def _parts(self, node: JsonObject, needs: set[str]) -> JsonObject:
        def each(schemas: Iterable[Json]) -> list[JsonObject]:
            return [self._convert(schema, needs) for schema in schemas]

        given = mapping(node.get("properties"))
        hidden = {name for name, schema in given.items() if not self.is_writable(schema)}
        required = [name for name in listing(node.get("required")) if isinstance(name, str)]
        parts: JsonObject = {
            "properties": {k: self._convert(v, needs) for k, v in given.items() if k not in hidden},
            "required": [name for name in dict.fromkeys(required) if name not in hidden],
            "allOf": each(listing(node.get("allOf"))),
            # Alternatives that only a discriminator tells apart overlap, which `oneOf` forbids.
            "anyOf": each(listing(node.get("oneOf") or node.get("anyOf"))),
            "prefixItems": each(listing(node.get("prefixItems"))),
        }
        parts = {key: part for key, part in parts.items() if part}
        for key in ("items", "additionalProperties"):
            if isinstance(part := node.get(key), dict | bool):
                parts[key] = part if isinstance(part, bool) else self._convert(part, needs)
        if node.get("type") == "array":
            parts.setdefault("items", {})  # some providers insist on it
        return parts

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            stem = re.sub(r"[^\w.-]", "_", reference.rstrip("#").rpartition("/")[2], flags=re.ASCII)
            name = f"{stem}_{len(self._names)}" if stem in self._taken else stem
            self._names[reference] = name
            self._taken.add(name)
        return self._names[reference]


def _is_small(schema: JsonObject) -> bool:
    """A plain value's schema reads better in place than behind a reference."""
    return _NESTING.isdisjoint(schema) and len(str(schema)) < 1000


def _type(node: JsonObject) -> JsonObject:
    given = node.get("type")
    named = given if isinstance(given, list) else [given] if given else []
    kinds = [{"file": "string", "None": "null"}.get(str(kind), kind) for kind in named]
    if not kinds or any(kind not in _TYPES for kind in kinds):
        return {}
    return {"type": kinds[0] if len(kinds) == 1 else kinds}


def _or_null(schema: JsonObject) -> JsonObject:
    restricted = schema.keys() & {"enum", "$ref", "allOf", "anyOf"}
    if isinstance(kind := schema.get("type"), str) and not restricted:
        return {**schema, "type": list(dict.fromkeys([kind, "null"]))}
    about: JsonObject = {k: v for k, v in schema.items() if k in ("description", "default")}
    rest = {key: value for key, value in schema.items() if key not in about}
    return {**about, "anyOf": [rest, {"type": "null"}]}
