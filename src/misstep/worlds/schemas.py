"""Checking arguments against a JSON Schema that someone else wrote."""

from collections.abc import Iterator
from functools import cached_property

import jsonschema_rs

from misstep.core.parameters import target
from misstep.core.values import Json, JsonObject, encode, shorten
from misstep.core.world import Response
from misstep.worlds.schema_parts import REFERENCES, for_items, for_key, for_the_same_value
from misstep.worlds.source import invalid_arguments

# Forty definitions that each name the next twice would take days to check.
MOST_STEPS = 20_000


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
        """What is wrong with the arguments, in words for the model. None if too slow to tell."""
        if self._has_references and not _is_quick(self.schema, args):
            return None
        try:
            error = next(self._compiled.iter_errors(args), None) if self._compiled else None
        except ValueError as unreadable:
            return str(unreadable)
        if error is None:
            return None
        path = ".".join(map(str, error.instance_path))
        return shorten(f"{path}: {error.message}" if path else error.message, 300)

    def refusal(self, tool: str, args: JsonObject) -> Response | None:
        problem = self.problem(args)
        return invalid_arguments(tool, problem) if problem else None


def _is_quick(root: JsonObject, args: JsonObject) -> bool:
    """Count the work first, since a check cannot be interrupted once it has begun."""
    steps: list[tuple[Json, Json]] = [(root, args)]
    for schema, value in steps:
        if isinstance(schema, list):
            steps += ((each, value) for each in schema)
        elif isinstance(schema, dict):
            targets = [target(schema[key], root) for key in REFERENCES if key in schema]
            if None in targets:  # an anchor, say: there is no telling what lies behind it
                return False
            steps += ((each, value) for each in (*targets, *for_the_same_value(schema)))
            steps += _inside(schema, value)
        if len(steps) > MOST_STEPS:
            return False
    return True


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
