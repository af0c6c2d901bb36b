"""An operation of a spec: its tool, and where each argument goes in a request."""

import re
from typing import NamedTuple

from misstep.core.values import MISSING, Json, JsonObject
from misstep.core.world import Response, ToolSpec
from misstep.worlds.openapi.styles import Encoding
from misstep.worlds.schemas import Validator
from misstep.worlds.source import invalid_arguments

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON = "application/json"
PATH_PARAMETER = re.compile(r"\{([^{}]+)\}")


class Argument(NamedTuple):
    name: str  # on the wire
    place: str  # a parameter's `in`; or `field` of the body, or the whole `body`
    schema: Json
    required: bool  # for a field, whenever there is a body
    encoding: Encoding = Encoding()


class Operation(NamedTuple):
    spec: ToolSpec
    method: str
    path: str
    arguments: dict[str, Argument]
    media_type: str
    returns: Json  # the schema of a successful response; None if it has no body
    example: Json
    validator: Validator
    form: dict[str, Encoding]  # of each field of a form, a multipart body or a `querystring`

    def refusal(self, args: JsonObject) -> Response | None:
        if refusal := self.validator.refusal(self.spec.name, args):
            return refusal
        if self._body_fields(args) and (lacking := self._lacking(args)):
            return invalid_arguments(self.spec.name, f'"{lacking[0]}" is a required property')
        return None

    def given(self, args: JsonObject, place: str) -> JsonObject:
        """The arguments that go in one place, under their names there."""
        known = self.arguments.items()
        return {arg.name: args[key] for key, arg in known if arg.place == place and key in args}

    def body(self, args: JsonObject) -> Json:
        if whole := self.given(args, "body"):
            return whole["body"]
        has_fields = any(arg.place == "field" for arg in self.arguments.values())
        # Where an empty body would lack a required field, a call without fields means no body.
        return self._body_fields(args) if has_fields and not self._lacking(args) else MISSING

    def _body_fields(self, args: JsonObject) -> JsonObject:
        extra = {key: value for key, value in args.items() if key not in self.arguments}
        return {**extra, **self.given(args, "field")}

    def _lacking(self, args: JsonObject) -> list[str]:
        """The required fields of the body that the call leaves out."""
        known = self.arguments.items()
        return [k for k, arg in known if arg.place == "field" and arg.required and k not in args]
