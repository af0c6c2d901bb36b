"""Checking arguments against a JSON Schema that someone else wrote."""

from functools import cached_property

import jsonschema_rs

from misstep.core.values import JsonObject, shorten
from misstep.core.world import Response
from misstep.worlds.source import invalid_arguments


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

    def problem(self, args: JsonObject) -> str | None:
        """What is wrong with the arguments, in words meant for the model."""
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
