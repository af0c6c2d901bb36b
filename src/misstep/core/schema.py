"""A tool's JSON Schema: reading it, and validating and normalising arguments by it.

Someone else wrote the schema, so it may hold anything.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING
from uuid import UUID

import msgspec

from misstep.core.errors import EpisodeError
from misstep.core.values import (
    Json,
    JsonObject,
    cache_by_identity,
    decode,
    encode,
    leaves,
    shorten,
    type_name,
)
from misstep.core.world import Response, Tools, ToolSpec, invalid_arguments

if TYPE_CHECKING:
    import jsonschema_rs
    import referencing


_REF_KEYWORDS = ("$ref", "$dynamicRef", "$recursiveRef")
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)  # from walking a broken schema

# JSON Schema's keywords, by what they hold.
_IN_PLACE_KEYWORDS = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ITEM_KEYWORDS = ("items", "prefixItems", "additionalItems", "contains")
KEYED_BY_PROPERTY = ("properties", "dependentSchemas", "dependentRequired", "dependencies")
_KEYED_BY_NAME = ("patternProperties", "$defs", "definitions")

# Forty definitions that each name the next twice would take days to check.
MAX_STEPS = 20_000
MAX_STEPS_PER_VALUE = 100  # more, for each value in the arguments

_UNCHECKED = "a call's arguments could not be checked against the tool's schema"

MAX_REFERENCES = 200  # schemas that one value may be described by, since references can loop

# The words that Pydantic, and so most MCP servers, take for a boolean.
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


# Reading a schema


def properties(schema: Json) -> dict[str, JsonObject]:
    """Return the schema of each declared property."""
    found = schema.get("properties") if isinstance(schema, dict) else None
    fields = found.items() if isinstance(found, dict) else ()
    return {name: field if isinstance(field, dict) else {} for name, field in fields}


def required(schema: Json) -> list[str]:
    """Return the names of the required properties."""
    names = schema.get("required") if isinstance(schema, dict) else None
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def types(schema: Json) -> list[str]:
    """Return the types that a schema allows; none if it does not say."""
    if not isinstance(schema, dict):
        return []
    if given := schema.get("type"):
        return [str(kind) for kind in given] if isinstance(given, list) else [str(given)]
    options = schema.get("anyOf") or schema.get("oneOf")
    each = [types(option) for option in options] if isinstance(options, list) else []
    return list(dict.fromkeys(kind for kinds in each for kind in kinds)) if all(each) else []


def resolve_ref(reference: Json, root: Json) -> Json:
    """Return what a `$ref` names within `root`, or None. Nothing is ever fetched."""
    targets = _ref_resolver(root).targets(reference) if isinstance(reference, str) else []
    return targets[0] if targets else None


class _RefResolver:
    """Resolves the references of one document, by pointer, anchor or `$id`."""

    def __init__(self, root: Json) -> None:
        import referencing  # slow to import, and most schemas have no reference

        self._root, self._known = root, dict[str, list[Json]]()
        # Opaque, so that a pointer may lead through parts that are no valid schema.
        self._plain: referencing.Registry[Json] = referencing.Registry().with_resource(
            "", referencing.Resource.opaque(root)
        )

    def targets(self, reference: str) -> list[Json]:
        """Return all that the reference may name: in the root, or else under any `$id`."""
        if reference not in self._known:
            found = _look_up(reference, self._plain) or _look_up(reference, self._indexed)
            self._known[reference] = found
        return self._known[reference]

    @cached_property
    def _indexed(self) -> "referencing.Registry[Json]":
        from referencing import Resource
        from referencing.jsonschema import DRAFT202012

        registry = self._plain
        with suppress(*_MALFORMED):
            resource = Resource.from_contents(self._root, DRAFT202012)
            registry = registry.with_resource("", resource).crawl()
        return registry


_ref_resolver = cache_by_identity(_RefResolver)


def _look_up(reference: str, registry: "referencing.Registry[Json]") -> list[Json]:
    from referencing.exceptions import Unresolvable

    found = {}
    for base in registry:
        with suppress(Unresolvable, *_MALFORMED):
            target = registry.resolver(base).lookup(reference).contents
            found[id(target)] = target
    return list(found.values())


def map_subschemas(schema: Json, change: Callable[[JsonObject], JsonObject]) -> Json:
    """Return a copy with `change` applied to the schema, and then to each one inside it."""
    if isinstance(schema, list):
        return [map_subschemas(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(change(schema))
    for key, held in copy.items():
        if key in (*_IN_PLACE_KEYWORDS, *_ITEM_KEYWORDS, "additionalProperties"):
            copy[key] = map_subschemas(held, change)
        elif key in (*KEYED_BY_PROPERTY, *_KEYED_BY_NAME) and isinstance(held, dict):
            copy[key] = {name: map_subschemas(inner, change) for name, inner in held.items()}
    return copy


def subschemas(schema: JsonObject) -> list[JsonObject]:
    """Return the schema and all those inside it."""
    parts = []

    def note(part: JsonObject) -> JsonObject:
        parts.append(part)
        return part

    map_subschemas(schema, note)
    return parts


def in_place_subschemas(schema: JsonObject) -> list[Json]:
    """Return the alternatives and conditions on the same value, without following references.

    Each is a schema or a list of them.
    """
    held = [schema[key] for key in _IN_PLACE_KEYWORDS if key in schema]
    return [
        *held,
        *_schemas_under(schema, "dependentSchemas"),
        *_schemas_under(schema, "dependencies"),
    ]


def item_schemas(schemas: list[JsonObject]) -> list[Json]:
    """Return what these schemas say of an array's items, each a schema or a list of them."""
    return [schema[key] for schema in schemas for key in _ITEM_KEYWORDS if key in schema]


def property_schemas(key: str, schemas: list[JsonObject]) -> list[Json]:
    """Return the schemas that may apply to one key of an object."""
    if declared := [fields[key] for fields in map(properties, schemas) if key in fields]:
        return declared
    patterned = [
        inner for schema in schemas for inner in _schemas_under(schema, "patternProperties")
    ]
    return [*patterned, *(schema.get("additionalProperties") for schema in schemas)]


def _schemas_under(schema: JsonObject, keyword: str) -> Iterable[Json]:
    return held.values() if isinstance(held := schema.get(keyword), dict) else ()


# Validating arguments


class SchemaValidator:
    """Validates arguments against one schema. An invalid schema accepts everything."""

    def __init__(self, schema: JsonObject) -> None:
        self.schema = schema

    @cached_property
    def _compiled(self) -> "jsonschema_rs.Validator | None":
        import jsonschema_rs  # slow to import, and most suites need none

        for simplify in (dict, _without_patterns):
            with suppress(ValueError, jsonschema_rs.ReferencingError):
                schema = simplify(self.schema)
                return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
        return None

    @cached_property
    def _has_references(self) -> bool:
        text = encode(self.schema)
        return any(keyword.encode() in text for keyword in _REF_KEYWORDS)

    def problem(self, args: JsonObject) -> str | None:
        """Return what is wrong with the arguments, in words for the model, or None.

        Raises `EpisodeError` if checking them would pass a limit.
        """
        if self._compiled is None:
            return None
        if self._has_references:
            _check_step_limit(self.schema, args)
        try:
            error = next(self._compiled.iter_errors(args), None)
        except ValueError as unreadable:
            return str(unreadable)
        if error is None:
            return None
        if _hit_backtrack_limit(error):
            raise EpisodeError(f"{_UNCHECKED}: a `pattern` in it backtracks too much")
        path = ".".join(map(str, error.instance_path))
        return shorten(f"{path}: {error.message}" if path else error.message, 300)

    def refusal(self, tool: str, args: JsonObject) -> Response | None:
        """Return the error response for invalid arguments, or None if they are valid."""
        problem = self.problem(args)
        return invalid_arguments(tool, problem) if problem else None


def _without_patterns(node: Json) -> Json:
    """Return a schema with no `pattern`, since one in another dialect would void all its checks."""
    if isinstance(node, dict):
        kept = (key for key in node if not (key == "pattern" and isinstance(node[key], str)))
        return {key: _without_patterns(node[key]) for key in kept}
    return list(map(_without_patterns, node)) if isinstance(node, list) else node


def _hit_backtrack_limit(error: "jsonschema_rs.ValidationError") -> bool:
    """Return whether a pattern's search was cut short, here or in one of the alternatives."""
    from jsonschema_rs import ValidationErrorKind

    inner = (each for errors in getattr(error.kind, "context", ()) for each in errors)
    is_cut = isinstance(error.kind, ValidationErrorKind.BacktrackLimitExceeded)
    return is_cut or any(map(_hit_backtrack_limit, inner))


def _check_step_limit(root: JsonObject, args: JsonObject) -> None:
    """Raise `EpisodeError` if validation would take too long, as it cannot be interrupted."""
    steps: list[tuple[Json, Json, tuple[str, ...]]] = [(root, args, ())]
    limit = MAX_STEPS + MAX_STEPS_PER_VALUE * sum(1 for _ in leaves(args))
    targets = _ref_resolver(root).targets
    for schema, value, followed in steps:
        if isinstance(schema, list):
            steps += ((each, value, followed) for each in schema)
        elif isinstance(schema, dict):
            # A ring ends where it began, as when a subtype names the `oneOf` that lists it.
            names = {str(schema[key]) for key in _REF_KEYWORDS if key in schema}.difference(
                followed
            )
            steps += ((targets(name), value, (*followed, name)) for name in names)
            steps += ((each, value, followed) for each in in_place_subschemas(schema))
            steps += ((inner, item, ()) for inner, item in _child_checks(schema, value))
        if len(steps) > limit:
            raise EpisodeError(f"{_UNCHECKED}: its `$ref`s take over {limit:,} steps")


def _child_checks(schema: JsonObject, value: Json) -> Iterator[tuple[Json, Json]]:
    """Yield each item, field or key of the value, with a schema that it is checked against."""
    if isinstance(value, list):
        for inner in (*item_schemas([schema]), schema.get("unevaluatedItems")):
            yield from ((inner, item) for item in value if inner)
    elif isinstance(value, dict):
        for key, item in value.items():
            inners = (*property_schemas(key, [schema]), schema.get("unevaluatedProperties"))
            yield from ((inner, item) for inner in inners if inner)
            if names := schema.get("propertyNames"):
                yield names, key


# Normalising arguments


def normalize_arguments(
    tool: str, args: JsonObject, tools: Tools, *, convert: bool = True
) -> JsonObject:
    """Return the arguments with defaults filled in, and dates, UUIDs and sets in canonical form.

    With `convert`, text also becomes the type that the schema asks for, as `"1"` becomes `1`.
    """
    if (spec := tools.get(tool)) is None:
        return args
    normalized: JsonObject = ValueNormalizer(spec.parameters, convert=convert).of(
        args, spec.parameters
    )
    return normalized


def with_defaults(tool: str, args: JsonObject, tools: Tools) -> JsonObject:
    """Return the arguments as they were written, with every omitted default filled in."""
    if (spec := tools.get(tool)) is None:
        return args
    candidate = ValueNormalizer(spec.parameters, convert=False, canonical=False)
    filled: JsonObject = candidate.of(args, spec.parameters)
    return filled


@cache_by_identity
def has_formats(spec: ToolSpec) -> bool:
    """Return whether two different texts could be one value to this tool."""
    return b'"format"' in encode(spec.parameters)


class ValueNormalizer:
    """Normalises values by parts of one schema. What it cannot parse stays as it is."""

    def __init__(
        self, root: JsonObject, *, convert: bool = True, canonical: bool = True, lax: bool = False
    ) -> None:
        """`lax` also takes a boolean for 0 or 1, and the other way round."""
        self.root, self.convert, self.canonical, self.lax = root, convert, canonical, lax
        self.malformed: list[tuple[Json, str]] = []  # values that are not in their schema's format

    def of(self, value: Json, schema: Json) -> Json:
        """Return the value normalised by `schema`, which is a part of the root schema."""
        forms = list(self._forms(schema))
        if self.convert and forms and not any(_has_allowed_type(value, form) for form in forms):
            value = self._converted(value, forms)
        fitting = [form for form in forms if _has_allowed_type(value, form)]
        if len(fitting) != 1:  # among several forms, none is sure to be meant
            return value
        form = fitting[0]
        if isinstance(value, list):
            leading = form.get("prefixItems")
            items = dict(enumerate(leading)) if isinstance(leading, list) else {}
            read = [self.of(item, items.get(n, form.get("items"))) for n, item in enumerate(value)]
            return sorted(read, key=str) if self.canonical and form.get("uniqueItems") else read
        if isinstance(value, dict):
            known, other = properties(form), form.get("additionalProperties")
            defaults = {name: part["default"] for name, part in known.items() if "default" in part}
            whole = value | {name: item for name, item in defaults.items() if name not in value}
            return {name: self.of(item, known.get(name, other)) for name, item in whole.items()}
        return self._canonical(value, form) if self.canonical and isinstance(value, str) else value

    def _forms(self, schema: Json) -> Iterator[JsonObject]:
        """Yield the alternatives that a schema allows, with references followed."""
        waiting = [schema]
        for _ in range(MAX_REFERENCES):
            if not waiting or not isinstance(form := waiting.pop(0), dict):
                return
            choice = next((key for key in ("anyOf", "oneOf") if key in form), "")
            if "$ref" in form:
                waiting.append(
                    _inline_keyword(form, "$ref", [resolve_ref(form["$ref"], self.root)])
                )
            elif isinstance(form.get("allOf"), list):
                waiting.append(_inline_keyword(form, "allOf", form["allOf"]))
            elif isinstance(form.get(choice), list) and "properties" not in form:
                waiting += (_inline_keyword(form, choice, [option]) for option in form[choice])
            else:
                yield form

    def _converted(self, value: Json, forms: list[JsonObject]) -> Json:
        for form in forms:
            for candidate in self._conversions(value, form):
                if _has_allowed_type(candidate, form):
                    return candidate
        return value

    def _conversions(self, value: Json, form: JsonObject) -> Iterator[Json]:
        if isinstance(value, str):
            for read in (int, decode, _parse_number, lambda text: _BOOLEANS[text.strip().lower()]):
                with suppress(ValueError, KeyError):
                    yield read(value)
        elif isinstance(value, bool):
            yield from [int(value)] if self.lax else []
        elif isinstance(value, int | float):
            with suppress(ValueError, OverflowError, OSError):
                if form.get("format") == "date-time":
                    yield datetime.fromtimestamp(value, UTC).isoformat()
                elif form.get("format") == "duration":
                    yield msgspec.to_builtins(timedelta(seconds=value))
            yield str(value)
            yield from [bool(value)] if self.lax and value in (0, 1) else []

    def _canonical(self, text: str, form: JsonObject) -> str:
        if spell := _CANONICAL_FORMS.get(name := str(form.get("format"))):
            try:
                return spell(text)
            except (ValueError, ArithmeticError):
                self.malformed.append((text, name))
        return text


def _inline_keyword(form: JsonObject, keyword: str, parts: list[Json]) -> JsonObject:
    """Return the schema with one keyword replaced by the schemas that it stands for."""
    merged = {key: value for key, value in form.items() if key != keyword}
    for part in (part for part in parts if isinstance(part, dict)):
        fields = properties(part) | properties(merged)
        merged = part | merged | ({"properties": fields} if fields else {})
    return merged


def _has_allowed_type(value: Json, form: JsonObject) -> bool:
    """Return whether the value is of a type that the schema allows."""
    listed = [form["const"]] if "const" in form else form.get("enum")
    allowed = types(form) or (list(map(type_name, listed)) if isinstance(listed, list) else [])
    kind = type_name(value)
    is_whole = kind == "number" and value % 1 == 0
    return not allowed or kind in allowed or (is_whole and "integer" in allowed)


def _parse_number(text: str) -> Json:
    return decode(repr(float(text)))  # which refuses infinity and NaN


def _canonical_datetime(text: str) -> str:
    moment = datetime.fromisoformat(text.upper())
    return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()


def _canonical_date(text: str) -> str:
    moment = datetime.fromisoformat(text.upper())
    if moment.time() != time():
        raise ValueError(text)
    return moment.date().isoformat()


def _canonical_time(text: str) -> str:
    moment = datetime.combine(date(2000, 1, 2), time.fromisoformat(text.upper()))
    return _canonical_datetime(moment.isoformat()).partition("T")[2]


_CANONICAL_FORMS: dict[str, Callable[[str], str]] = {
    "date-time": _canonical_datetime,
    "date": _canonical_date,
    "time": _canonical_time,
    "partial-time": _canonical_time,
    "duration": lambda text: msgspec.to_builtins(msgspec.convert(text, timedelta, strict=False)),
    "uuid": lambda text: str(UUID(text)),
    "decimal": lambda text: str(Decimal(text).normalize()),
}
