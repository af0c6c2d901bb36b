"""Endpoints: named queries whose parameters are bound."""

from typing import Literal

from misstep.core.shapes import Shape
from misstep.core.values import JsonObject, encode
from misstep.core.world import Response, ToolSpec, failed
from misstep.worlds.schemas import Validator
from misstep.worlds.sql.database import Database, QueryFailed
from misstep.worlds.sql.operations import MOST_ROWS

ParameterType = Literal["string", "integer", "number"]


class Endpoint(Shape, omit_defaults=True):
    description: str
    sql: str  # with `:name` for each parameter
    parameters: dict[str, ParameterType] = {}


class EndpointTool:
    def __init__(self, name: str, endpoint: Endpoint, database: Database) -> None:
        schema = {
            "type": "object",
            "properties": {key: {"type": kind} for key, kind in endpoint.parameters.items()},
            "required": list(endpoint.parameters),
            "additionalProperties": False,
        }
        self.spec = ToolSpec(name, endpoint.description, schema)
        self._sql, self._database, self._validator = endpoint.sql, database, Validator(schema)

    def call(self, args: JsonObject) -> Response:
        if refusal := self._validator.refusal(self.spec.name, args):
            return refusal
        try:
            columns, rows = self._database.query(self._sql, args, MOST_ROWS + 1)
        except QueryFailed as error:
            return failed(str(error))
        reply: JsonObject = {"columns": columns, "rows": rows[:MOST_ROWS]}
        if len(rows) > MOST_ROWS:
            reply["truncated"] = True
        return Response(encode(reply).decode())
