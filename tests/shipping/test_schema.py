"""The JSON Schema that editors use must agree with the parser."""

import json
from pathlib import Path

import jsonschema_rs
import pytest
from support.bank import task, write_suite

import misstep
from misstep.core.faults import FAULT_KINDS, _FaultInput
from misstep.files.documents import read_document
from misstep.grading.checks import CHECKS
from misstep.plans import syntax
from misstep.suites import suite_file, task_parser

PACKAGE = Path(misstep.__file__).parent
SCHEMA = json.loads((PACKAGE / "suite.schema.json").read_text(encoding="utf-8"))
PARTS = SCHEMA["$defs"]


@pytest.mark.parametrize(
    ("part", "shape"),
    [
        (SCHEMA, suite_file.SuiteInput),
        (PARTS["task"], task_parser._TaskInput),
        (PARTS["user"], task_parser._UserInput),
        (PARTS["fault"], _FaultInput),
        (PARTS["step"]["anyOf"][0], syntax._CallInput),
    ],
)
def test_it_has_the_parsers_keys(part, shape):
    assert set(part["properties"]) == set(shape.__struct_encode_fields__)


def test_it_has_every_fault_kind():
    assert PARTS["fault"]["properties"]["kind"]["enum"] == ["P0", *FAULT_KINDS]


def test_it_has_every_check():
    checks = PARTS["task"]["properties"]["expect"]["properties"]
    assert set(checks) == {"match", *CHECKS.names()}


def test_it_takes_our_suites_and_refuses_a_typo():
    files = [*PACKAGE.rglob("suite.yaml"), *Path(__file__).parent.rglob("suite.yaml")]
    assert len(files) >= 2
    for file in files:
        jsonschema_rs.validate(SCHEMA, read_document(file).data)
    typo = write_suite([task([], calls=[{"tool": "find", "arg": {}}])]) / "suite.yaml"
    assert not jsonschema_rs.is_valid(SCHEMA, read_document(typo).data)
