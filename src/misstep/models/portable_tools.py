"""Rewriting tools' names and schemas so that every vendor accepts them, and mapping calls back.

The strictest vendor's rule is applied to all, so that every model is offered the same tools. Calls
are still checked against the real schema.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from misstep.core.schema import resolve_ref
from misstep.core.values import (
    Json,
    JsonObject,
    cache_by_identity,
    digest,
    encode,
    shorten,
    to_plain,
)
from misstep.core.world import ToolSpec

LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
LEGAL_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")

_ALTERNATIVES = ("anyOf", "oneOf")
_NOT_AT_ROOT = (*_ALTERNATIVES, "allOf", "$ref", "enum", "const", "not", "if", "then", "else")
_SCHEMAS = (*_ALTERNATIVES, "allOf", "items", "prefixItems", "additionalProperties", "not")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


class NameMap:
    """A two-way map between real names and distinct ones that fit a vendor's rule."""

    def __init__(
        self, names: Collection[str], rule: re.Pattern[str], respell: Callable[[str], str]
    ) -> None:
        self._respell = respell
        self._real = {name: name for name in names if rule.fullmatch(name)}
        self._legal = dict(self._real)
        for name in names:
            self.legal(name)

    def legal(self, name: str) -> str:
        if name not in self._legal:
            legal = self._respell(name)
            if len(legal) > 64 or legal in self._real:
                legal = f"{legal[:55]}_{digest(name)[:8]}"
            self._legal[name], self._real[legal] = legal, name
        return self._legal[name]

    def real(self, name: str) -> str:
        return self._real.get(name, name)


def _as_tool_name(name: str) -> str:
    legal = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    return legal if re.match("[A-Za-z_]", legal) else f"_{legal}"


def _as_argument_name(name: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", name)) or "argument"


def tool_names(names: Collection[str]) -> NameMap:
    """Return the map between these tools' names and those that a model sees."""
    return NameMap(names, LEGAL_NAME, _as_tool_name)


class PortableTools:
    """A set of tools as a model is offered them. Methods take a tool's real name."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self.names = tool_names([spec.name for spec in specs])
        self.specs: list[ToolSpec] = []
        self._renamed: dict[str, dict[str, str]] = {}  # for each tool, legal arguments by real
        for spec in specs:
            schema, self._renamed[spec.name] = _portable_schema(spec.parameters)
            self.specs.append(replace(spec, name=self.names.legal(spec.name), parameters=schema))

    def legal_args(self, tool: str, args: JsonObject) -> JsonObject:
        """Return the arguments under the names that the model sees."""
        renamed = self._renamed.get(tool)
        return {renamed.get(name, name): value for name, value in args.items()} if renamed else args

    def real_args(self, tool: str, args: JsonObject) -> JsonObject:
        """Return the model's arguments under their real names."""
        if not (renamed := self._renamed.get(tool)):
            return args
        real = {legal: name for name, legal in renamed.items()}
        return {real.get(name, name): value for name, value in args.items()}


@cache_by_identity
def _portable_schema(parameters: JsonObject) -> tuple[JsonObject, dict[str, str]]:
    """Return a tool's schema as it is offered, and the arguments that were renamed in it."""
    root = to_plain(parameters)
    schema = {key: value for key, value in root.items() if key not in _NOT_AT_ROOT}
    flattener = _SchemaFlattener(root)
    properties, required = flattener.arguments(root)
    names = NameMap(properties, LEGAL_ARGUMENT, _as_argument_name)
    renamed = {name: names.legal(name) for name in properties if names.legal(name) != name}
    schema["type"] = "object"
    schema["properties"] = {
        renamed.get(name, name): _with_description(argument, f"Also called {name}.")
        if name in renamed
        else argument
        for name, argument in properties.items()
    }
    if required:
        schema["required"] = [renamed.get(name, name) for name in required]
    if dependent := _object_at(root, "dependentRequired"):
        schema["dependentRequired"] = {
            renamed.get(name, name): [renamed.get(other, other) for other in others]
            for name, others in dependent.items()
        }
    if choices := flattener.choices(renamed):
        schema = _with_description(schema, f"Give one of these sets of arguments: {choices}.")
    _add_items(schema)
    return schema, renamed


class _FlatArguments(NamedTuple):
    """The arguments that a schema names, and those that it requires."""

    properties: JsonObject
    required: list[str]


class _SchemaFlattener:
    """Finds every argument that a schema or its branches name, and those that all require."""

    def __init__(self, root: JsonObject) -> None:
        self.root = root
        self._referenced: dict[str, _FlatArguments] = {}

    def arguments(self, schema: Json) -> _FlatArguments:
        if not isinstance(schema, dict):
            return _FlatArguments({}, [])
        properties, required = (
            dict(_object_at(schema, "properties")),
            [*_list_at(schema, "required")],
        )
        for part in (*map(self.arguments, _list_at(schema, "allOf")), self._follow(schema)):
            for name, argument in part.properties.items():
                both = isinstance(properties.get(name), dict) and isinstance(argument, dict)
                properties[name] = argument | properties[name] if both else argument
            required += part.required
        for keyword in _ALTERNATIVES:
            either = _merge_alternatives(
                [self.arguments(branch) for branch in _list_at(schema, keyword)]
            )
            properties |= {n: p for n, p in either.properties.items() if n not in properties}
            required += either.required
        return _FlatArguments(properties, list(dict.fromkeys(map(str, required))))

    def choices(self, renamed: dict[str, str]) -> str:
        """Return, in words, the sets of arguments that the root's alternatives require."""
        branches = [branch for keyword in _ALTERNATIVES for branch in _list_at(self.root, keyword)]
        sets = [[renamed.get(n, n) for n in self.arguments(branch).required] for branch in branches]
        distinct = list(dict.fromkeys(" and ".join(names) for names in sets))
        return shorten("; ".join(distinct), 500) if len(distinct) > 1 and all(distinct) else ""

    def _follow(self, schema: JsonObject) -> _FlatArguments:
        reference = schema.get("$ref")
        if not isinstance(reference, str):
            return _FlatArguments({}, [])
        if reference not in self._referenced:
            self._referenced[reference] = _FlatArguments({}, [])  # in case it refers to itself
            self._referenced[reference] = self.arguments(resolve_ref(reference, self.root))
        return self._referenced[reference]


def _merge_alternatives(branches: list[_FlatArguments]) -> _FlatArguments:
    forms: dict[str, dict[bytes, Json]] = defaultdict(dict)
    for name, argument in (pair for branch in branches for pair in branch.properties.items()):
        forms[name][encode(argument)] = argument
    properties = {
        name: {"anyOf": list(each.values())} if len(each) > 1 else each.popitem()[1]
        for name, each in forms.items()
    }
    required = (n for n in properties if all(n in branch.required for branch in branches))
    return _FlatArguments(properties, list(required))


def _with_description(schema: Json, sentence: str) -> JsonObject:
    fields: JsonObject = schema if isinstance(schema, dict) else {}
    return fields | {"description": f"{fields.get('description') or ''} {sentence}".strip()}


def _add_items(root: JsonObject) -> None:
    """Give every array `items`, in place. OpenAI refuses one without."""
    for schema in _of_type(root, "array"):
        schema.setdefault("items", {})


def closed_schema(schema: JsonObject) -> JsonObject:
    """Return a copy whose objects allow no extra properties, as Anthropic demands of a reply's."""
    copy: JsonObject = to_plain(schema)
    for inner in _of_type(copy, "object"):
        if "properties" in inner:
            inner.setdefault("additionalProperties", False)
    return copy


def _of_type(root: JsonObject, kind: str) -> Iterator[JsonObject]:
    waiting = [root]
    while waiting:
        schema = waiting.pop()
        if kind in (schema.get("type"), *_list_at(schema, "type")):
            yield schema
        waiting += (inner for inner in _subschemas(schema) if isinstance(inner, dict))


def _subschemas(schema: JsonObject) -> Iterator[Json]:
    for keyword in _SCHEMAS:
        yield from _list_at(schema, keyword) or [schema.get(keyword)]
    for keyword in _SCHEMAS_BY_NAME:
        yield from _object_at(schema, keyword).values()


def _list_at(schema: JsonObject, keyword: str) -> list[Json]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _object_at(schema: JsonObject, keyword: str) -> JsonObject:
    return value if isinstance(value := schema.get(keyword), dict) else {}
