"""A damaged spec gives tools that answer, or an error that names the file."""

import asyncio
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from support.damage import damaged, seeded

from misstep.core.errors import InputError
from misstep.core.schema import SchemaValidator
from misstep.core.state import Clock
from misstep.core.values import encode
from misstep.core.world import WorldStart
from misstep.worlds import mcp, openapi

PET = {
    "type": "object",
    "required": ["name"],
    "properties": {
        "id": {"type": "integer", "readOnly": True, "minimum": 1, "multipleOf": 1},
        "name": {"type": "string", "maxLength": 9, "pattern": "^[A-Z][a-z]{2,5}$"},
        "kind": {"enum": ["cat", "dog"], "default": "cat", "nullable": True},
        "born": {"type": "string", "format": "date"},
        "friends": {"type": "array", "minItems": 0, "items": {"$ref": "#/$defs/pet"}},
        "home": {"oneOf": [{"type": "null"}, {"allOf": [{"additionalProperties": {}}]}]},
    },
}
ONE = {"content": {"application/json": {"schema": {"$ref": "#/$defs/pet"}}}}
MANY = {"schema": {"type": "array", "items": {"$ref": "#/$defs/pet"}}}
QUERY = {"name": "name", "in": "query", "style": "form", "explode": False, "type": "string"}
API = {
    "openapi": "3.0.0",
    "$defs": {"pet": PET},
    "paths": {
        "/pets": {
            "get": {"summary": "List", "parameters": [QUERY], "responses": {"200": MANY}},
            "post": {"operationId": "add", "requestBody": ONE, "responses": {"201": ONE}},
        },
        "/pets/{id}": {
            "parameters": [{"name": "id", "in": "path", "required": True, "schema": {}}],
            "get": {"responses": {"200": ONE}},
            "put": {"parameters": [{"name": "pet", "in": "body", "schema": PET}]},
            "delete": {"responses": {"204": {}}},
        },
    },
}
ADD = {"name": "add", "description": "Add.", "annotations": {"readOnlyHint": False}}
TOOL_LIST = {"result": {"tools": [ADD | {"inputSchema": PET | {"$defs": {"pet": PET}}}]}}
ARGUMENTS = [{}, {"id": 1}, {"name": "Rex"}, {"id": 1, "name": "Rex", "friends": [{"name": "Tom"}]}]


async def call_everything(source):
    async with source.open(WorldStart({}, Clock(), "0/t")) as world:
        return [await world.call(tool, args) for tool in source.tools for args in ARGUMENTS]


def check(reader, key, text):
    Path("spec.json").write_text(text)
    try:
        source = reader.read_source({key: "spec.json"}, Path(), ())
    except InputError as error:
        assert "spec.json" in str(error)
        return
    assert encode(list(source.tools.values()))
    for response in asyncio.run(call_everything(source)):
        assert isinstance(response.error or response.text, str)


@seeded
@given(st.data())
def test_an_openapi_spec(data):
    check(openapi, "openapi", damaged(data, API))


@seeded
@given(st.data())
def test_a_saved_tool_list(data):
    check(mcp, "mcp", damaged(data, TOOL_LIST))


def test_a_pattern_in_another_dialect_voids_no_other_check():
    name = {"type": "string", "pattern": r"^[\w-.]+$"}
    validator = SchemaValidator({"properties": {"pattern": name}, "required": ["pattern"]})
    assert validator.problem({"pattern": "a-b"}) is None
    assert "string" in validator.problem({"pattern": 5})
    assert "required" in validator.problem({})
