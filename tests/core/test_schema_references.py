import pytest

from misstep.core.errors import EpisodeError
from misstep.core.schema import SchemaValidator, resolve_ref

TEXT = {"type": "string"}
ROOT = {
    "$id": "urn:example:root",
    "properties": {"a/b c": TEXT, "pair": {"prefixItems": [{}, TEXT]}},
    "$defs": {
        "anchored": {"$anchor": "name", "type": "integer"},
        "inner": {"$id": "urn:example:inner", "$defs": {"flag": {"type": "boolean"}}},
    },
}


@pytest.mark.parametrize(
    ("reference", "kind"),
    [
        ("#/properties/a~1b%20c", "string"),
        ("#/properties/pair/prefixItems/1", "string"),
        ("#name", "integer"),
        ("urn:example:root#/$defs/anchored", "integer"),
        ("urn:example:inner#/$defs/flag", "boolean"),
        ("#/$defs/flag", "boolean"),
    ],
)
def test_a_reference_is_resolved_by_pointer_anchor_or_id(reference, kind):
    assert resolve_ref(reference, ROOT)["type"] == kind


@pytest.mark.parametrize("root", [ROOT, {"properties": [3], "$defs": {"a": 7}, "$id": 1}, None])
@pytest.mark.parametrize(
    "reference",
    ["#/absent", "#/properties/pair/prefixItems/x", "#other", "other.json#/a", "//[", 7],
)
def test_a_reference_that_names_nothing_gives_none(root, reference):
    assert resolve_ref(reference, root) is None


def test_a_pointer_leads_through_a_document_that_is_no_valid_schema():
    assert resolve_ref("#/items/0", {"items": [TEXT], "properties": 3}) is TEXT


def test_references_that_double_by_anchor_are_counted_before_validation():
    def schema(levels):
        links = [{"$anchor": f"a{n}", "allOf": [{"$ref": f"#a{n + 1}"}] * 2} for n in range(levels)]
        last = {"$anchor": f"a{levels}", "required": ["id"]}
        definitions = {link["$anchor"]: link for link in (*links, last)}
        return {"$id": "urn:example:tool", "$ref": "#a0", "$defs": definitions}

    assert "id" in SchemaValidator(schema(9)).problem({})
    with pytest.raises(EpisodeError, match="steps"):
        SchemaValidator(schema(40)).problem({})
