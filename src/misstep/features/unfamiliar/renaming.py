"""One tool under another name and shape: its aliases, its schema and its documentation."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from misstep.core.errors import unknown
from misstep.core.schema import (
    KEYED_BY_PROPERTY,
    in_place_subschemas,
    item_schemas,
    map_subschemas,
    properties,
    property_schemas,
    required,
    resolve_ref,
    subschemas,
)
from misstep.core.tool_docs import ToolDocs, ToolExample, parse_tool_docs
from misstep.core.values import Json, JsonObject, digest, type_name
from misstep.core.world import ToolSpec
from misstep.features.unfamiliar import DocsLevel, ToolChanges
from misstep.text.words import SYNONYMS, name_parts

# Keywords that tie parameters together by name, so that they cannot be moved apart.
_CROSS_FIELD_KEYWORDS = (
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "$ref",
    "dependentRequired",
    "dependencies",
)
_DEFINITIONS = ("$defs", "definitions")

_TOKEN = re.compile(r"[\w-]+")
# Made-up prefixes, so that a new name reads like one from another vendor's API.
_VENDORS = ("arlo", "brix", "corvo", "dyne", "eska", "fenn", "gavo", "hux")


class RenamedTool:
    """One tool as the agent is shown it, with its arguments translated both ways."""

    def __init__(self, real: ToolSpec, name: str, changes: ToolChanges, seed: str) -> None:
        self.real, self.name = real, name
        self._parameters = RenamedParameters(real.parameters, seed) if changes.parameters else None
        self._aliases = self._parameters.aliases if self._parameters else {}
        self._flat = self._parameters.schema() if self._parameters else real.parameters
        self._nesting = _choose_nesting(self._flat, real.name, seed) if changes.shapes else None

    def shown_arguments(self, args: JsonObject) -> JsonObject:
        """Return real arguments as the agent would write them."""
        flat = self._parameters.shown(args) if self._parameters else args
        return self._nesting.packed(flat) if self._nesting else flat

    def real_arguments(self, args: JsonObject) -> JsonObject:
        """Return the real arguments. Raises ValueError, in the agent's terms, if there are none."""
        flat = self._nesting.unpacked(args, self._flat) if self._nesting else args
        return self._parameters.real(flat) if self._parameters else flat

    def shown_error(self, error: str, tools: Mapping[str, str]) -> str:
        """Return an error in the agent's terms. `tools` has the alias of each tool."""

        def heading(found: re.Match[str]) -> str:
            if not found[1]:
                return f"for {self.name}:"
            path = ".".join(self._aliases.get(key, key) for key in found[1].split("."))
            return f"for {self.name}: {path}:"

        # The engine's own refusals start by naming the tool and the field, without quotes.
        error = re.sub(rf"for {re.escape(self.real.name)}:(?: ([^\s:]+):)?", heading, error)
        return replace_names(error, {**tools, **self._aliases})

    def spec(
        self, tools: Mapping[str, str], examples: Sequence[ToolExample] | None, docs: DocsLevel
    ) -> ToolSpec:
        """Return the tool as it is shown. `examples` are real ones; None keeps those it has."""
        names = tools if docs == "stale" else {**tools, **self._aliases}
        tool_docs = _reduce_docs(parse_tool_docs(self.real.description), docs)
        examples = tool_docs.examples if examples is None else examples
        if docs != "stale":
            examples = [each._replace(args=self.shown_arguments(each.args)) for each in examples]
        errors = tuple((status, replace_names(words, names)) for status, words in tool_docs.errors)
        text = ToolDocs(replace_names(tool_docs.purpose, names), tuple(examples), errors).text()
        schema = self._nesting.schema(self._flat) if self._nesting else self._flat
        schema = map_subschemas(schema, lambda part: _with_description(part, names, docs))
        return replace(self.real, name=self.name, description=text, parameters=schema)


def _reduce_docs(tool_docs: ToolDocs, docs: DocsLevel) -> ToolDocs:
    if docs == "vague":
        return ToolDocs(re.split(r"(?<=[.!?])\s|\n", tool_docs.purpose)[0])
    return ToolDocs("") if docs == "none" else tool_docs


def _with_description(schema: JsonObject, names: Mapping[str, str], docs: DocsLevel) -> JsonObject:
    """Return the schema with the new names in its description, or with no description."""
    bare = {key: held for key, held in schema.items() if key not in ("description", "title")}
    if docs in ("full", "stale") and isinstance(words := schema.get("description"), str):
        return {**bare, "description": replace_names(words, names)}
    return bare


def _field_names(schemas: list[JsonObject]) -> list[str]:
    names = (name for schema in schemas for name in (*properties(schema), *required(schema)))
    return list(dict.fromkeys(names))


class RenamedParameters:
    """New names for the fields of a tool's arguments, at every depth.

    A field has one alias throughout a tool. The keys of a free map are data, and stay.
    """

    def __init__(self, schema: JsonObject, seed: str) -> None:
        self._root = schema
        self.aliases: dict[str, str] = {}
        fields = _field_names(subschemas(schema))
        for name in fields:
            alias = _parameter_alias(name, seed)
            self.aliases[name] = unique_alias(alias, fields, self.aliases.values())

    def schema(self) -> JsonObject:
        """Return the tool's schema under the new names."""
        renamed: JsonObject = map_subschemas(self._root, self._renamed)
        return renamed

    def _renamed(self, schema: JsonObject) -> JsonObject:
        return {key: self._keyword(key, held, schema) for key, held in schema.items()}

    def _keyword(self, key: str, held: Json, schema: JsonObject) -> Json:
        """Return the value of one keyword of a schema, under the new names."""
        match key, held:
            case "required", list():
                return self._names(held)
            case _, dict() if key in KEYED_BY_PROPERTY:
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
        """Return real arguments under the new names."""
        return dict(self._shown(args, self._root))

    def _shown(self, value: Json, schema: Json) -> Json:
        if not isinstance(value, dict | list) or not (schemas := self._applying(schema)):
            return value
        if isinstance(value, list):
            return [self._shown(item, item_schemas(schemas)) for item in value]
        fields = _field_names(schemas)
        shown = {}
        for key, item in value.items():
            name = self.aliases[key] if key in fields else key
            shown[name] = self._shown(item, property_schemas(key, schemas))
        return shown

    def real(self, args: JsonObject) -> JsonObject:
        """Return the real arguments. Raises ValueError for an old name, or one not allowed."""
        try:
            return dict(self._real(args, self._root))
        except RecursionError:
            raise ValueError("the arguments are nested too deeply") from None

    def _real(self, value: Json, schema: Json) -> Json:
        if not isinstance(value, dict | list) or not (schemas := self._applying(schema)):
            return value
        if isinstance(value, list):
            return [self._real(item, item_schemas(schemas)) for item in value]
        fields = {self.aliases[name]: name for name in _field_names(schemas)}
        is_closed = all(each.get("additionalProperties") is False for each in schemas)
        real = {}
        for key, item in value.items():
            if key not in fields and (is_closed or key in fields.values()):
                raise ValueError(unknown("argument", key, fields))
            name = fields.get(key, str(key))
            real[name] = self._real(item, property_schemas(name, schemas))
        return real

    def _applying(self, schema: Json) -> list[JsonObject]:
        """Return every schema for the same value, through references and alternatives."""
        found: dict[int, JsonObject] = {}
        waiting = [schema]
        for each in waiting:
            if isinstance(each, list):
                waiting += each
            elif isinstance(each, dict) and id(each) not in found:
                found[id(each)] = each
                waiting += [*in_place_subschemas(each), resolve_ref(each.get("$ref"), self._root)]
        return list(found.values())


class NestedArguments(NamedTuple):
    """Another shape for a tool's arguments: some or all of them move into one object."""

    name: str
    keys: list[str]  # the parameters inside it

    def packed(self, args: JsonObject) -> JsonObject:
        """Return flat arguments in the nested shape."""
        outside = {key: value for key, value in args.items() if key not in self.keys}
        inside = {key: value for key, value in args.items() if key in self.keys}
        return {**outside, self.name: inside} if inside else outside

    def unpacked(self, args: JsonObject, schema: JsonObject) -> JsonObject:
        """Return flat arguments. Raises ValueError if a parameter is on the wrong side."""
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
        """Return a flat schema in the nested shape."""
        outer = _object_schema(flat, [key for key in properties(flat) if key not in self.keys])
        outer["properties"][self.name] = inner = _object_schema(flat, self.keys)
        outer["required"] += [self.name] if inner["required"] else []
        return outer | {key: flat[key] for key in _DEFINITIONS if key in flat}


def _choose_nesting(schema: JsonObject, tool: str, seed: str) -> NestedArguments | None:
    """Return the seed's nesting for a tool, or None if its parameters cannot be moved apart.

    For half of the tools that have both kinds, the optional parameters move; else all do.
    """
    fields = properties(schema)
    if not fields or _has_cross_field_rules(schema):
        return None
    optional = [key for key in fields if key not in required(schema)]
    heads = int(digest([seed, tool])[0], 16) < 8
    if heads and 0 < len(optional) < len(fields):
        return NestedArguments(unique_alias("options", fields), optional)
    return NestedArguments(unique_alias("request", fields), list(fields))


def _has_cross_field_rules(schema: JsonObject) -> bool:
    targets = (str(part["$ref"]) for part in subschemas(schema) if "$ref" in part)
    defined = tuple(f"#/{key}/" for key in _DEFINITIONS)
    points_at_root = any(not target.startswith(defined) for target in targets)
    return points_at_root or any(key in schema for key in _CROSS_FIELD_KEYWORDS)


def _object_schema(flat: JsonObject, keys: list[str]) -> JsonObject:
    schema = {
        "type": "object",
        "properties": {key: flat["properties"][key] for key in keys},
        "required": [key for key in keys if key in required(flat)],
    }
    return schema | {key: flat[key] for key in ("additionalProperties",) if key in flat}


def _synonyms_for(name: str, seed: str) -> list[str]:
    words = [word for word in name_parts(name, digits=True) if word.isalnum()] or ["it"]
    return [Random(f"{seed}/{w}").choice(SYNONYMS[w]) if w in SYNONYMS else w for w in words]


def tool_alias(name: str, opaque: bool, seed: str) -> str:
    """Return a tool's new name: a hash if `opaque`, else synonyms after a made-up prefix."""
    if opaque:
        return f"op_{digest([seed, name])[:6]}"
    first, *rest = _synonyms_for(name, seed)
    return "_".join([Random(seed).choice(_VENDORS), *rest, first])


def _parameter_alias(name: str, seed: str) -> str:
    """Return a parameter's new name, in synonyms and camel case."""
    first, *rest = _synonyms_for(name, seed)
    alias = first + "".join(word.capitalize() for word in rest)
    return f"{alias}Value" if alias.lower() == name.lower() else alias


def unique_alias(alias: str, *taken: Collection[str]) -> str:
    """Return the alias, numbered if it is taken."""
    numbered = chain([alias], (f"{alias}{number}" for number in count(2)))
    return next(name for name in numbered if not any(name in names for names in taken))


def replace_names(text: str, aliases: Mapping[str, str]) -> str:
    """Return the text with new names for old. A name that is a plain word must stand in quotes."""

    def swap(token: re.Match[str]) -> str:
        name, (start, end) = token[0], token.span()
        if name not in aliases:
            return name
        marked = text[start - 1 : start] in ("`", "'", '"') or text[end : end + 1] == "("
        return aliases[name] if marked or len(name_parts(name, digits=True)) > 1 else name

    return _TOKEN.sub(swap, text)
