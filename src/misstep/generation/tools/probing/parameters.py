"""What a tool takes, as far as its schema tells.

A nested body is flattened: each single value that it needs is a parameter, with a path.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from misstep.core.errors import Location
from misstep.core.parameters import properties, required, target, types
from misstep.core.paths import dotted
from misstep.core.shapes import as_list
from misstep.core.values import Json, JsonObject
from misstep.generation.tools.names import DESTINATIONS, ID_LIKE, IDS, SOURCES, last_term, terms
from misstep.generation.tools.probing.results import ENVELOPES

Role = Literal[
    "record",  # it names one
    "choice",
    "number",
    "flag",
    "text",
    "query",  # words to search by
    "place",  # the folder that the tools work in
    "opaque",  # an object whose schema names no field, or that nests without end
]

MOST_NESTED = 6  # objects and lists

_QUERIES = ("query", "q", "search", "keyword", "term", "pattern")
_PLACES = ("repo", "repository", "directory", "dir", "root", "workspace", "cwd", "folder")
_QUALIFIERS = ("new", "old", "other", "parent", *SOURCES, *DESTINATIONS)


@dataclass
class Parameter:
    path: Location  # such as ("parcels", 0, "weight"). A list gets one item
    schema: JsonObject = field(repr=False)
    description: str
    role: Role
    required: bool
    choices: tuple[Json, ...] = ()
    kinds: tuple[str, ...] = ()  # of the record that it names, the likeliest first
    named_by: str = ""  # that record's field, where it is not the id

    @cached_property
    def key(self) -> str:
        return dotted(self.path)

    @cached_property
    def name(self) -> str:
        return [key for key in self.path if isinstance(key, str)][-1]

    @cached_property
    def holders(self) -> tuple[str, ...]:
        """The names of the objects that it lies in, less those that only wrap."""
        names = [key for key in self.path if isinstance(key, str)][:-1]
        return tuple(name for name in names if last_term(name) not in ENVELOPES)

    @property
    def terms(self) -> tuple[str, ...]:
        return terms(self.name)

    @property
    def is_list(self) -> bool:
        return isinstance(self.path[-1], int)

    @property
    def is_new(self) -> bool:
        """Whether it gives what is to replace something, as `new_item_id` does."""
        return "new" in self.terms

    @property
    def is_id(self) -> bool:
        *first, last = self.terms
        return last in IDS or (bool(first) and last in ("reference", "slug"))

    @property
    def noun(self) -> str:
        """What it is the id or the name of: "item" for `new_item_id` and for `item.id`."""
        parts = self.terms[:-1] if self.terms[-1] in (*ID_LIKE, "name") else self.terms
        if not parts and self.is_id and self.holders:
            parts = terms(self.holders[-1])
        return " ".join(term for term in parts if term not in _QUALIFIERS)


def read_parameters(schema: JsonObject) -> list[Parameter]:
    wanted = required(schema)
    # Arguments that go together, as an optional body's required fields do, are all given.
    if isinstance(together := schema.get("dependentRequired"), dict):
        wanted += [name for key in together for name in (key, *as_list(together[key]))]
    return [
        parameter
        for name, inner in properties(schema).items()
        for parameter in _flattened((name,), inner, schema, name in wanted)
    ]


def nested(parameters: Iterable[Parameter], values: Mapping[str, Json]) -> JsonObject:
    """A call's arguments, from a value for each key."""
    args: JsonObject = {}
    for parameter in parameters:
        if parameter.key in values:
            args = _with_value(args, parameter.path, values[parameter.key])
    return args


def _with_value(holder: Json, path: Location, value: Json) -> Json:
    if not path:
        return value
    if isinstance(path[0], int):
        return [_with_value(holder[0] if holder else None, path[1:], value)]
    holder = holder or {}
    return {**holder, path[0]: _with_value(holder.get(path[0]), path[1:], value)}


def _flattened(
    path: Location, schema: Json, root: JsonObject, is_required: bool, description: str = ""
) -> Iterator[Parameter]:
    schema = _resolved(schema, root)
    description = description or str(schema.get("description", ""))
    fields, is_list = properties(schema), "array" in types(schema)
    if len(path) > MOST_NESTED or ("object" in types(schema) and not fields):
        yield Parameter(path, schema, description, "opaque", is_required)
    elif is_list:
        yield from _flattened((*path, 0), schema.get("items"), root, is_required, description)
    elif fields:
        for name in required(schema) or _telling_fields(fields):
            yield from _flattened((*path, name), fields.get(name), root, is_required)
    else:
        listed = schema.get("enum") or ([schema["const"]] if "const" in schema else None)
        choices = tuple(c for c in listed or _quoted_choices(description) if c is not None)
        parameter = Parameter(path, schema, description, "choice", is_required, choices)
        if not choices:
            parameter.role = _role(parameter)
        yield parameter


def _telling_fields(fields: Mapping[str, JsonObject]) -> list[str]:
    """What to fill in of an object that requires nothing: two plain fields that are not ids."""
    plain = [
        name
        for name, schema in fields.items()
        if last_term(name) not in (*IDS, "at")
        and not schema.get("readOnly")
        and {"string", "integer", "number"} & set(types(schema))
    ]
    return plain[:2] or list(fields)[:1]


def _role(parameter: Parameter) -> Role:
    allowed, parts = types(parameter.schema), parameter.terms
    if "boolean" in allowed:
        return "flag"
    if "string" not in allowed and {"integer", "number"} & set(allowed):
        return "number"
    if parts[-1] in _QUERIES:
        return "query"
    return "place" if parts[0] in _PLACES and parts[-1] in (*_PLACES, "path") else "text"


def _resolved(schema: Json, root: JsonObject, depth: int = 0) -> JsonObject:
    """The schema, with a local reference followed, `allOf` merged and the first option taken."""
    if not isinstance(schema, dict) or depth > MOST_NESTED:
        return {}
    merged = dict(schema)
    for part in _parts(schema, root):
        part = _resolved(part, root, depth + 1)
        fields, wanted = properties(merged) | properties(part), required(merged) + required(part)
        merged = part | merged | {"properties": fields, "required": list(dict.fromkeys(wanted))}
    return {key: value for key, value in merged.items() if key not in ("anyOf", "oneOf")}


def _parts(schema: JsonObject, root: JsonObject) -> Iterator[Json]:
    if "$ref" in schema:
        yield target(schema["$ref"], root)
    if isinstance(schema.get("allOf"), list):
        yield from schema["allOf"]
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        yield next((option for option in options if types(option) != ["null"]), None)


def _quoted_choices(description: str) -> list[str]:
    """As in: Either "lost" or "damaged"."""
    gives_examples = re.search(r"(?i)\b(such as|e\.g|for example|as in|like)\b", description)
    if gives_examples or not re.search(r"(?i)\b(or|one of)\b", description):
        return []
    found = re.findall(r"(?<!\w)['\"`]([\w -]{1,40})['\"`](?!\w)", description)
    return found if len(found) > 1 else []
