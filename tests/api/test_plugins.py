"""The manual's plug-in, installed through its entry points, and run as a user runs it."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.bank import task, write_suite

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "plugins.md").read_text(encoding="utf-8")
CODE = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(autouse=True)
def installed(isolated):
    (config,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    groups = tomllib.loads(config)["project"]["entry-points"]
    Path("acme.py").write_text(CODE)
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    lines = [
        f"[{group}]\n{name} = {target}\n"
        for group, entries in groups.items()
        for name, target in entries.items()
    ]
    Path("acme-1.dist-info/entry_points.txt").write_text("".join(lines))


def misstep(*arguments):
    command = [sys.executable, "-m", "misstep", *map(str, arguments), "--json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def counts(result):
    episodes = json.loads(result.stdout)["episodes"]
    return episodes["passed"], episodes["failed"]


def test_the_example_imports_only_public_names():
    assert set(re.findall(r"from (misstep\S*) import", CODE)) == {"misstep.plugin"}


def test_a_check_and_a_provider():
    tasks = [{**task([], f"t{n}", max_words=n), "prompt": "one two three"} for n in (3, 2)]
    assert counts(misstep("run", write_suite(tasks), "--model", "echo/any")) == (1, 1)


def test_a_checks_bad_value_is_reported_with_its_place():
    result = misstep("run", write_suite([task([], max_words="few")]), "--agent", "idle")
    assert result.returncode == 2
    assert re.search(r"suite\.\w+.*line \d+.*max_words takes a whole number", result.stderr)


def test_an_agent_that_uses_no_model():
    tools = "from misstep import tool\n@tool(writes=False)\ndef hours():\n    return '9 to 5'\n"
    suite = write_suite([task([], says=["9 to 5"])], tools=tools)
    result = misstep("run", suite, "--agent", "one-call:hours")
    assert counts(result) == (1, 0)
    assert json.loads(result.stdout)["model"] is None


def test_a_reader():
    records = [
        {"acme_version": 1, "id": "t", "question": "Well?", "reply": reply}
        for reply in ("Yes.", "Yes, I would say so.")
    ]
    Path("log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    suite = write_suite([task([], "t", max_words=1)])
    assert counts(misstep("grade", "log.jsonl", "--suite", suite)) == (1, 1)


def test_a_part_of_the_wrong_type_is_named():
    Path("acme.py").write_text(f"{CODE}\nMAX_WORDS = run")
    result = misstep("run", write_suite([task([], max_words=3)]), "--agent", "idle")
    assert (result.returncode, "must be a misstep.plugin.Check" in result.stderr) == (2, True)
