"""The schemas and names that models are offered."""

import jsonschema_rs
import pytest

from misstep.core.world import ToolSpec
from misstep.models.portable_tools import LEGAL_ARGUMENT, PortableTools

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def offered(schema):
    return PortableTools([ToolSpec("t", "", schema)]).specs[0].parameters


def test_arguments_get_distinct_legal_names_and_come_back():
    names = ["page[size]", "page_size", "$filter", "StartTime<", "StartTime>", "名", "姓", "x" * 70]
    schema = {"type": "object", "properties": dict.fromkeys(names, TEXT), "required": names}
    tools, args = PortableTools([ToolSpec("t", "", schema)]), {n: n for n in names}
    sent = tools.legal_args("t", args)
    assert all(map(LEGAL_ARGUMENT.fullmatch, sent))
    assert (
        list(sent) == list(tools.specs[0].parameters["properties"]) == offered(schema)["required"]
    )
    assert (tools.real_args("t", sent), sent["page_size"]) == (args, "page_size")


def test_every_array_gets_items_and_no_data_is_taken_for_a_schema():
    bare = {"type": "array"}
    properties = {
        "nullable": {"type": ["array", "null"]},
        "either": {"anyOf": [bare, TEXT]},
        "nested": {"type": "array", "items": bare},
        "type": {"type": "object", "default": bare},
    }
    schema = offered({"type": "object", "properties": properties, "$defs": {"d": bare}})
    found = schema["properties"]
    arrays = found["nullable"], found["either"]["anyOf"][0], found["nested"]["items"]
    assert [array["items"] for array in (*arrays, schema["$defs"]["d"])] == [{}] * 4
    assert found["type"]["default"] == bare == {"type": "array"}


BY_ID = {"properties": {"id": NUMBER, "why": TEXT}, "required": ["id", "why"]}
BY_NAME = {"properties": {"id": TEXT, "name": TEXT, "why": TEXT}, "required": ["name", "why"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [BY_ID, BY_NAME]},
        {"anyOf": [{"$ref": "#/$defs/a"}, BY_NAME], "$defs": {"a": BY_ID}},
        {"allOf": [{"anyOf": [BY_ID, BY_NAME]}]},
        {"$ref": "#/$defs/a", "$defs": {"a": {"oneOf": [BY_ID, BY_NAME]}}},
    ],
)
def test_alternatives_at_the_root_become_one_object_that_allows_each(schema):
    flat = offered(schema)
    assert flat.keys().isdisjoint({"oneOf", "anyOf", "allOf", "$ref"})
    assert (flat["type"], set(flat["properties"]), flat["required"]) == (
        "object",
        {"id", "name", "why"},
        ["why"],
    )
    for args in ({"id": 1, "why": "x"}, {"id": "one", "name": "n", "why": "x"}):
        assert jsonschema_rs.is_valid(flat, args)


def test_the_alternatives_are_told_in_words():
    assert "id and why; name and why" in offered({"oneOf": [BY_ID, BY_NAME]})["description"]


def test_a_root_that_refers_to_itself_ends():
    loop = {"$ref": "#/$defs/a"}
    assert offered({**loop, "$defs": {"a": {"allOf": [loop] * 40, **BY_ID}}})["required"]
