"""`misstep generate` on six real databases.

Generating plays every task with `reference` and `idle`, and reports any that they get wrong.
"""

import json

import pytest
from support.databases import real
from support.shared import shared

KINDS = {"table", "endpoint", "hops", "dialogue"}


def generate(cli, name, *flags):
    report = cli("generate", real(name), "--out", name, "--json", *flags).json
    assert not any("agent" in reason for reason in report["dropped"])
    return report


@pytest.mark.parametrize("name", ["sakila", "chinook", "northwind"])
def test_a_schema_alone_gives_100_tasks(cli, name):
    report = generate(cli, name)
    assert (report["tasks"], set(report["kinds"])) == (100, KINDS)


def test_real_questions_become_endpoint_tasks_and_table_chains(cli):
    asked, reports = 0, []
    for name in ("superhero", "world_1", "car_1"):
        folder = shared("data", "databases", name)
        asked += len(json.loads((folder / "questions.json").read_text(encoding="utf-8")))
        documents = ["--documents", folder / "documents.jsonl"] * (name == "world_1")
        reports.append(generate(cli, name, "--questions", folder / "questions.json", *documents))
    assert asked == 341
    assert all(set(report["kinds"]) == KINDS and report["tasks"] >= 100 for report in reports)
    assert sum(report["questions"]["endpoint"] for report in reports) >= 0.9 * asked
    assert sum(report["questions"]["table"] for report in reports) >= 0.5 * asked
