"""An operation of a spec: its tool, and where each argument goes in a request."""

import re
from typing import NamedTuple

from misstep.core.values import MISSING, Json, JsonObject
from misstep.core.world import Response, ToolSpec
from misstep.worlds.schemas import Validator

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON = "application/json"
PATH_PARAMETER = re.compile(r"\{([^{}]+)\}")


class Argument(NamedTuple):
    name: str  # on the wire
    place: str  # path, query, header, cookie; `field` of the body, or the whole `body`
    schema: Json
    required: bool
    separator: str | None = None  # between a list's items; None repeats the name
    deep: bool = False  # an object is written as name[key]=value


class Operation(NamedTuple):
    spec: ToolSpec
    method: str
    path: str
    arguments: dict[str, Argument]
    media_type: str
    returns: Json  # the schema of a successful response; None if it has no body
    example: Json
    validator: Validator

    def refusal(self, args: JsonObject) -> Response | None:
        return self.validator.refusal(self.spec.name, args)

    def given(self, args: JsonObject, place: str) -> JsonObject:
        """The arguments that go in one place, under their names there."""
        known = self.arguments.items()
        return {arg.name: args[key] for key, arg in known if arg.place == place and key in args}

    def body(self, args: JsonObject) -> Json:
        if whole := self.given(args, "body"):
            return whole["body"]
        extra = {key: value for key, value in args.items() if key not in self.arguments}
        has_fields = any(arg.place == "field" for arg in self.arguments.values())
        return {**extra, **self.given(args, "field")} if has_fields else MISSING
