"""An OpenAPI document: its `$ref`s, which are never fetched, and its schemas as JSON Schema."""

import logging
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from random import Random
from urllib.parse import unquote

from misstep.core.errors import InputError
from misstep.core.schema import resolve_ref
from misstep.core.terminal import printable
from misstep.core.values import Json, JsonObject, digest, shorten
from misstep.worlds.config import read_spec
from misstep.worlds.sampler import SchemaSampler

MAX_FILES = 2000

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SIZES = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_NESTING = {"properties", "additionalProperties", "items", "prefixItems", "allOf", "oneOf", "anyOf"}
# The keywords that are copied, if their value has the right type.
_COPIED_KEYWORDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS, (int, float)),
    **dict.fromkeys(_SIZES, (int,)),
    **dict.fromkeys(("description", "format", "pattern"), (str,)),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), (str,)),
    **dict.fromkeys(("default", "const"), (str, int, float, bool, list, dict)),
    "enum": (list,),
    "uniqueItems": (bool,),
}


def dict_or_empty(value: Json) -> JsonObject:
    """Return the value if it is an object. Real specs have nulls and stray values anywhere."""
    return value if isinstance(value, dict) else {}


def list_or_empty(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


class OpenApiDocument:
    """An OpenAPI document, with the files beside or below it that it refers to."""

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, path.resolve().parent
        self.root = dict_or_empty(read_spec(path))
        self.version = version = str(self.root.get("openapi") or self.root.get("swagger") or "")
        if not version.startswith(("2", "3")):
            found = f"says version {version}" if version else "has no `openapi` or `swagger` key"
            raise InputError(f"{path} is not OpenAPI 2.0, 3.0, 3.1 or 3.2: it {found}")
        self._files: dict[str, Json] = {"": self.root}
        self._missed: set[str] = set()
        self._read_referenced_files()
        self.fingerprint = digest(self._files)

    def _read_referenced_files(self) -> None:
        """Load each local file that is referred to, and make every `$ref` relative to the root."""
        pending: list[tuple[str, Json]] = [("", self.root)]
        while pending:
            home, node = pending.pop()
            children = node.values() if isinstance(node, dict) else list_or_empty(node)
            pending += [(home, child) for child in children if isinstance(child, dict | list)]
            if isinstance(node, dict) and isinstance(node.get("$ref"), str):
                file, _, pointer = node["$ref"].partition("#")
                name = self._local_name(file, home) if file else home
                if name is None:
                    continue
                node["$ref"] = f"{name}#{pointer}"
                if name not in self._files:
                    if len(self._files) >= MAX_FILES:
                        raise InputError(f"{self.path} refers to over {MAX_FILES:,} files")
                    self._files[name] = read_spec(self._folder / name)
                    pending.append((name, self._files[name]))

    def _local_name(self, file: str, home: str) -> str | None:
        try:
            path = (self._folder / Path(home).parent / unquote(file)).resolve()
            if ":" in file or not path.is_relative_to(self._folder) or not path.is_file():
                return None
        except (OSError, ValueError):
            return None
        return "" if path == self.path.resolve() else path.relative_to(self._folder).as_posix()

    def target(self, reference: str) -> Json:
        """Return what a `$ref` points at. One that cannot be followed stands for anything."""
        file, _, pointer = reference.partition("#")
        node = resolve_ref(f"#{pointer}", self._files.get(file))
        if node is None and reference not in self._missed:
            self._missed.add(reference)
            if len(self._missed) <= 3:
                note = f"{self.path}: the $ref {shorten(reference)} is remote or absent; ignored"
                logging.getLogger("misstep").warning(printable(note))
        return {} if node is None else node

    def resolved(self, node: Json) -> JsonObject:
        """Return the object that a node is or refers to. Keys beside a `$ref` win."""
        found, seen = dict_or_empty(node), set[str]()
        while isinstance(reference := found.get("$ref"), str):
            if reference in seen:  # a ring, which names nothing
                return {}
            seen.add(reference)
            own = {key: value for key, value in found.items() if key != "$ref"}
            found = {**dict_or_empty(self.target(reference)), **own}
        return found

    def merged(self, schema: Json, *, choose: bool = False) -> JsonObject:
        """Return a schema with its `allOf` folded in; with `choose`, its first alternative too."""
        whole: JsonObject = {}
        properties: JsonObject = {}
        required: list[Json] = []
        pending, seen = [schema], set()
        while pending:
            if id(node := pending.pop(0)) in seen:
                continue
            seen.add(id(node))
            part = self.resolved(node)
            whole = {**part, **whole}
            for name, inner in dict_or_empty(part.get("properties")).items():
                properties.setdefault(name, inner)
            required += list_or_empty(part.get("required"))
            options = list_or_empty(part.get("oneOf") or part.get("anyOf")) if choose else []
            useful = [option for option in options if dict_or_empty(option).get("type") != "null"]
            pending += [*list_or_empty(part.get("allOf")), *useful[:1]]
        whole.pop("allOf", None)
        return {**whole, "properties": properties, "required": required}

    def sampler(self, seed: str) -> SchemaSampler:
        """Return a sampler for this document's schemas."""
        return SchemaSampler(Random(seed), partial(self.merged, choose=True))


class SchemaConverter:
    """Converts the schemas of every OpenAPI version to JSON Schema 2020-12.

    Each definition is converted once, and shared by the tools that need it.
    """

    def __init__(self, document: OpenApiDocument) -> None:
        self.document = document
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._definitions: dict[str, tuple[Json, set[str]]] = {}

    def standalone(self, schema: JsonObject) -> JsonObject:
        """Return the schema, with every definition that it reaches under `$defs`. Cycles stay."""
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
        node = dict_or_empty(node)
        if isinstance(node.get("$ref"), str) and _is_small(found := self.document.resolved(node)):
            node = found
        schema = {k: v for k, v in node.items() if type(v) in _COPIED_KEYWORDS.get(k, ())}
        schema = {**_type_keyword(node), **schema, **self._parts(node, needs)}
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

        given = dict_or_empty(node.get("properties"))
        hidden = {name for name, schema in given.items() if not self.is_writable(schema)}
        required = [name for name in list_or_empty(node.get("required")) if isinstance(name, str)]
        parts: JsonObject = {
            "properties": {k: self._convert(v, needs) for k, v in given.items() if k not in hidden},
            "required": [name for name in dict.fromkeys(required) if name not in hidden],
            "allOf": each(list_or_empty(node.get("allOf"))),
            # Alternatives that only a discriminator tells apart overlap, which `oneOf` forbids.
            "anyOf": each(list_or_empty(node.get("oneOf") or node.get("anyOf"))),
            "prefixItems": each(list_or_empty(node.get("prefixItems"))),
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
    """Return whether a schema is a plain value's, which reads better in place than as a `$ref`."""
    return _NESTING.isdisjoint(schema) and len(str(schema)) < 1000


def _type_keyword(node: JsonObject) -> JsonObject:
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
