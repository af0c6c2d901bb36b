"""Checking arguments against a JSON Schema that someone else wrote."""

from collections.abc import Iterator
from functools import cache, cached_property, partial

import jsonschema_rs

from misstep.core.errors import Errored
from misstep.core.leaves import leaves
from misstep.core.values import Json, JsonObject, encode, shorten
from misstep.core.world import Response
from misstep.worlds.schema_parts import (
    REFERENCES,
    for_items,
    for_key,
    for_the_same_value,
    possible_targets,
)
from misstep.worlds.source import invalid_arguments

# Forty definitions that each name the next twice would take days to check.
MAX_STEPS = 20_000
MAX_STEPS_A_VALUE = 100  # more, for each value in the arguments

_UNCHECKED = "a call's arguments could not be checked against the tool's schema"


class Validator:
    """Compiles its schema on first use. A schema that is itself invalid accepts everything."""

    def __init__(self, schema: JsonObject) -> None:
        self.schema = schema

    @cached_property
    def _compiled(self) -> jsonschema_rs.Validator | None:
        try:
            return jsonschema_rs.validator_for(self.schema, offline=True, validate_formats=False)
        except (ValueError, jsonschema_rs.ReferencingError):
            return None

    @cached_property
    def _has_references(self) -> bool:
        text = encode(self.schema)
        return any(keyword.encode() in text for keyword in REFERENCES)

    def problem(self, args: JsonObject) -> str | None:
        """What is wrong with the arguments, for the model. Raises `Errored` past a limit."""
        if self._compiled is None:
            return None
        if self._has_references:
            _require_quick(self.schema, args)
        try:
            error = next(self._compiled.iter_errors(args), None)
        except ValueError as unreadable:
            return str(unreadable)
        if error is None:
            return None
        if _gave_up(error):
            raise Errored(f"{_UNCHECKED}: a `pattern` in it backtracks too much")
        path = ".".join(map(str, error.instance_path))
        return shorten(f"{path}: {error.message}" if path else error.message, 300)

    def refusal(self, tool: str, args: JsonObject) -> Response | None:
        problem = self.problem(args)
        return invalid_arguments(tool, problem) if problem else None


def _gave_up(error: jsonschema_rs.ValidationError) -> bool:
    """Whether a pattern's search was cut short, here or in one of the alternatives."""
    inner = (each for errors in getattr(error.kind, "context", ()) for each in errors)
    is_cut = isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded)
    return is_cut or any(map(_gave_up, inner))


def _require_quick(root: JsonObject, args: JsonObject) -> None:
    """Count the work first, since a check cannot be interrupted once it has begun."""
    steps: list[tuple[Json, Json, tuple[str, ...]]] = [(root, args, ())]
    limit = MAX_STEPS + MAX_STEPS_A_VALUE * sum(1 for _ in leaves(args))
    behind = cache(partial(possible_targets, root=root))
    for schema, value, followed in steps:
        if isinstance(schema, list):
            steps += ((each, value, followed) for each in schema)
        elif isinstance(schema, dict):
            # A ring ends where it began, as when a subtype names the `oneOf` that lists it.
            names = {str(schema[key]) for key in REFERENCES if key in schema}.difference(followed)
            steps += ((behind(name), value, (*followed, name)) for name in names)
            steps += ((each, value, followed) for each in for_the_same_value(schema))
            steps += ((inner, item, ()) for inner, item in _inside(schema, value))
        if len(steps) > limit:
            raise Errored(f"{_UNCHECKED}: its `$ref`s take over {limit:,} steps")


def _inside(schema: JsonObject, value: Json) -> Iterator[tuple[Json, Json]]:
    if isinstance(value, list):
        for inner in (*for_items([schema]), schema.get("unevaluatedItems")):
            yield from ((inner, item) for item in value if inner)
    elif isinstance(value, dict):
        for key, item in value.items():
            inners = (*for_key(key, [schema]), schema.get("unevaluatedProperties"))
            yield from ((inner, item) for inner in inners if inner)
            if names := schema.get("propertyNames"):
                yield names, key
