"""New names for the fields of a tool's arguments, at every depth."""

import re

from misstep.core.errors import unknown
from misstep.core.parameters import properties, required, target
from misstep.core.values import Json, JsonObject
from misstep.worlds.schema_parts import (
    BY_FIELD,
    for_items,
    for_key,
    for_the_same_value,
    parts_of,
    rewritten,
)
from misstep.worlds.unfamiliar.words import distinct, parameter_alias


def _fields(schemas: list[JsonObject]) -> list[str]:
    names = (name for schema in schemas for name in (*properties(schema), *required(schema)))
    return list(dict.fromkeys(names))


class Renaming:
    """A field has one alias throughout a tool. The keys of a free map are data, and stay."""

    def __init__(self, schema: JsonObject, seed: str) -> None:
        self._root = schema
        self.aliases: dict[str, str] = {}
        fields = _fields(parts_of(schema))
        for name in fields:
            alias = parameter_alias(name, seed)
            self.aliases[name] = distinct(alias, fields, self.aliases.values())

    def schema(self) -> JsonObject:
        renamed: JsonObject = rewritten(self._root, self._renamed)
        return renamed

    def _renamed(self, schema: JsonObject) -> JsonObject:
        return {key: self._keyword(key, held, schema) for key, held in schema.items()}

    def _keyword(self, key: str, held: Json, schema: JsonObject) -> Json:
        match key, held:
            case "required", list():
                return self._names(held)
            case _, dict() if key in BY_FIELD:
                return {self._alias(name): self._names(inner) for name, inner in held.items()}
            case "$ref", str():
                return re.sub(r"(?<=/properties/)[^/]+", lambda name: self._alias(name[0]), held)
            case "discriminator", {"propertyName": str(name)}:
                return {**held, "propertyName": self._alias(name)}
            case "default" | "const", _:
                return self._shown(held, schema)
            case "enum" | "examples", list():
                return [self._shown(value, schema) for value in held]
        return held

    def _alias(self, name: str) -> str:
        return self.aliases.get(name, name)

    def _names(self, held: Json) -> Json:
        return [self._alias(str(name)) for name in held] if isinstance(held, list) else held

    def shown(self, args: JsonObject) -> JsonObject:
        """Real arguments, under the new names."""
        return dict(self._shown(args, self._root))

    def _shown(self, value: Json, schema: Json) -> Json:
        if not isinstance(value, dict | list) or not (schemas := self._applying(schema)):
            return value
        if isinstance(value, list):
            return [self._shown(item, for_items(schemas)) for item in value]
        fields = _fields(schemas)
        return {
            self.aliases[key] if key in fields else key: self._shown(item, for_key(key, schemas))
            for key, item in value.items()
        }

    def real(self, args: JsonObject) -> JsonObject:
        """The real arguments. Raises ValueError for an old name, or one that is not allowed."""
        try:
            return dict(self._real(args, self._root))
        except RecursionError:
            raise ValueError("the arguments are nested too deeply") from None

    def _real(self, value: Json, schema: Json) -> Json:
        if not isinstance(value, dict | list) or not (schemas := self._applying(schema)):
            return value
        if isinstance(value, list):
            return [self._real(item, for_items(schemas)) for item in value]
        fields = {self.aliases[name]: name for name in _fields(schemas)}
        is_closed = all(each.get("additionalProperties") is False for each in schemas)
        real = {}
        for key, item in value.items():
            if key not in fields and (is_closed or key in fields.values()):
                raise ValueError(unknown("argument", key, fields))
            name = fields.get(key, str(key))
            real[name] = self._real(item, for_key(name, schemas))
        return real

    def _applying(self, schema: Json) -> list[JsonObject]:
        """Every schema that speaks of the same value, through references and alternatives."""
        found: dict[int, JsonObject] = {}
        waiting = [schema]
        for each in waiting:
            if isinstance(each, list):
                waiting += each
            elif isinstance(each, dict) and id(each) not in found:
                found[id(each)] = each
                waiting += [*for_the_same_value(each), target(each.get("$ref"), self._root)]
        return list(found.values())
