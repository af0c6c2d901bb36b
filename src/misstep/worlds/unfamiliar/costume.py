"""One tool in disguise, with the way from its real arguments to the shown ones and back."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from misstep.core.errors import unknown
from misstep.core.manuals import Example, read_manual
from misstep.core.parameters import properties, required
from misstep.core.values import Json, JsonObject, digest, type_name
from misstep.core.world import ToolSpec
from misstep.worlds.unfamiliar.recipe import Recipe
from misstep.worlds.unfamiliar.words import distinct, parameter_alias, renamed_in

# Keywords that tie parameters together by name. Such a tool keeps its parameters as they are.
_ENTANGLING = ("allOf", "anyOf", "oneOf", "not", "if", "$ref", "dependentRequired", "dependencies")
_KEPT = ("$defs", "definitions")


class Costume:
    def __init__(self, real: ToolSpec, name: str, recipe: Recipe, seed: str) -> None:
        self.real, self.name, self.recipe = real, name, recipe
        schema = real.parameters
        self.fields = {} if any(key in schema for key in _ENTANGLING) else properties(schema)
        self.aliases: dict[str, str] = {}
        for key in self.fields:
            alias = distinct(parameter_alias(key, seed), self.fields, self.aliases.values())
            self.aliases[key] = alias if recipe.parameters else key
        self._real_names = {alias: key for key, alias in self.aliases.items()}
        self.box, self.boxed = self._box(seed) if recipe.shapes else ("", [])
        self.is_altered = bool(self.boxed or (recipe.parameters and self.fields))

    def _box(self, seed: str) -> tuple[str, list[str]]:
        """The object that some of the parameters move into, and which: the optional ones or all."""
        optional = [key for key in self.fields if key not in required(self.real.parameters)]
        if 0 < len(optional) < len(self.fields) and digest([seed, self.real.name]) < "8":
            return distinct("options", self._real_names), optional
        return distinct("request", self._real_names), list(self.fields)

    def dress(self, args: JsonObject) -> JsonObject:
        """Real arguments, as the agent would write them."""
        shown = {self.aliases.get(k, k): v for k, v in args.items() if k not in self.boxed}
        inside = {self.aliases[k]: v for k, v in args.items() if k in self.boxed}
        return {**shown, self.box: inside} if inside else shown

    def undress(self, args: JsonObject) -> JsonObject:
        """The real arguments. Raises ValueError, in the agent's terms, if there are none such."""
        if not self.is_altered:
            return args
        inside: Json = args.get(self.box) if self.boxed else None
        if not isinstance(inside, dict | None):
            raise ValueError(f"{self.box} must be an object, not of type {type_name(inside)}")
        outside = {key: value for key, value in args.items() if not self.boxed or key != self.box}
        return self._real(outside, False) | self._real(inside or {}, True)

    def _real(self, args: JsonObject, boxed: bool) -> JsonObject:
        known = {a: k for a, k in self._real_names.items() if (k in self.boxed) == boxed}
        is_open = self.real.parameters.get("additionalProperties") is not False
        for key in args:
            if key not in known and (key in self.fields or key in self._real_names or not is_open):
                choices = [*known, self.box] if self.boxed and not boxed else known
                raise ValueError(unknown("argument", key, choices))
        return {known.get(key, key): value for key, value in args.items()}

    def spec(
        self, tools: Mapping[str, str], examples: Sequence[Example] | None, docs: str
    ) -> ToolSpec:
        """The tool as it is shown. `examples` are real ones; None keeps those that it has."""
        names = {**tools, **({} if docs == "stale" else self.aliases)}
        manual = read_manual(self.real.description)
        purpose = renamed_in(manual.purpose, names)
        errors = tuple((status, renamed_in(words, names)) for status, words in manual.errors)
        if docs in ("vague", "none"):
            purpose, errors = (
                re.split(r"(?<=[.!?])\s|\n", purpose)[0] if docs == "vague" else "",
                (),
            )
        kept = manual.examples if examples is None else examples
        if examples is None and docs in ("vague", "none"):
            kept = ()
        shown = tuple(e if docs == "stale" else e._replace(args=self.dress(e.args)) for e in kept)
        text = manual._replace(purpose=purpose, examples=shown, errors=errors).text()
        schema = _documented(self._schema(), names, docs in ("full", "stale"))
        return replace(self.real, name=self.name, description=text, parameters=schema)

    def _schema(self) -> JsonObject:
        real = self.real.parameters
        if not self.is_altered:
            return real
        schema = self._object([key for key in self.fields if key not in self.boxed])
        if self.boxed:
            schema["properties"][self.box] = inner = self._object(self.boxed)
            schema["required"] += [self.box] if inner["required"] else []
        return schema | {key: real[key] for key in _KEPT if key in real}

    def _object(self, keys: list[str]) -> JsonObject:
        real = self.real.parameters
        schema = {
            "type": "object",
            "properties": {self.aliases[key]: self.fields[key] for key in keys},
            "required": [self.aliases[key] for key in keys if key in required(real)],
        }
        return schema | {key: real[key] for key in ("additionalProperties",) if key in real}


def _documented(schema: Json, names: Mapping[str, str], described: bool) -> Json:
    """The schema with the new names in its descriptions, or with no descriptions."""
    if isinstance(schema, list):
        return [_documented(item, names, described) for item in schema]
    if not isinstance(schema, dict):
        return schema
    done = {}
    for key, value in schema.items():
        if key not in ("description", "title") or not isinstance(value, str):
            is_data = key in ("default", "const", "enum", "examples")
            done[key] = value if is_data else _documented(value, names, described)
        elif described and key == "description":
            done[key] = renamed_in(value, names)
    return done
