import io
import json
from pathlib import Path

import jsonschema_rs
import pytest
from pypdf import PdfReader

from misstep import State, ToolError
from misstep.core.tool_docs import parse_tool_docs
from misstep.suites.workflows.services import development, files, office

LOG = [f"2026/01/05 08:{n}0:00 [error] status: {code}," for n, code in enumerate((502, 404, 500))]
FUTURE = "2026/01/05 09:30:00 [error] status: 500,"


def run(command):
    return files.run_shell(State({"logs": {"/e.log": [*LOG, FUTURE]}, "files": {}}), command)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("cat /e.log | wc -l", "3"),
        ("grep -cE '50(0|2)' /e.log", "2"),
        ("grep -vi STATUS /e.log", ""),
        ("tail -n 1 /e.log", LOG[2]),
        ("tail -n +3 /e.log", LOG[2]),
        (r"grep -c '502\|404' /e.log", "2"),
        ("grep -c '502|404' /e.log", "0"),
        ("head -1 /e.log", LOG[0]),
        ("awk '$2 >= \"08:10:00\" && $5 ~ /^5/ {print}' /e.log", LOG[2]),
    ],
)
def test_the_shell_filters_what_has_been_logged_so_far(command, output):
    assert run(command) == output


@pytest.mark.parametrize(
    ("command", "status"),
    [("cat real.txt", 404), ("rm real.txt", 400), ("sudo ls", 403), ("grep", 400), ("grep '", 400)],
)
def test_the_shell_never_reaches_the_machine(command, status):
    Path("real.txt").write_text("real")
    with pytest.raises(ToolError, match=f"^{status}"):
        run(command)
    assert Path("real.txt").exists()


def test_a_log_can_be_read_as_a_file():
    state = State({"logs": {"/e.log": [*LOG, FUTURE]}, "files": {}})
    assert files.read_file(state, "/e.log")["content"].splitlines() == LOG


def test_another_library_reads_the_pdf():
    text = "\n".join(["Café (draft) \\ v1.2", *(f"line {n}" for n in range(60))])
    document = files.to_pdf(text)
    pages = PdfReader(io.BytesIO(document.encode("ascii")), strict=True).pages
    assert len(pages) == 2
    assert " ".join(page.extract_text() for page in pages).split() == text.split()
    assert files.text_of(document) == text
    assert files.text_of(text) is None


@pytest.mark.parametrize(
    ("token", "jql", "status"),
    [("other", "project = A", 401), ("t", "recent bugs", 400), ("t", "resolved > soon", 400)],
)
def test_jira_refuses_a_bad_token_or_query(token, jql, status):
    with pytest.raises(ToolError, match=f"^{status}"):
        development.jira_search(State({"secrets": {"jira_token": "t"}, "issues": {}}), token, jql)


@pytest.mark.parametrize("expression", ["1/0", "2**9", "open('x')", "", "1e999"])
def test_the_calculator_does_only_arithmetic(expression):
    with pytest.raises(ToolError, match=r"^400"):
        office.calculate(expression)


def test_every_tool_has_a_purpose_valid_examples_and_error_meanings(cli):
    for tool in cli("tools", "workflows", "--json").json["tools"]:
        manual = parse_tool_docs(tool["description"])
        assert all(manual), tool["name"]
        assert "Example" not in manual.purpose
        assert parse_tool_docs(manual.text()) == manual
        for example in manual.examples:
            jsonschema_rs.validate(tool["parameters"], example.args)


def test_the_openapi_export_loads_as_a_suites_tools(cli):
    document = cli("tools", "workflows", "--openapi").json
    operation = document["paths"]["/carrier_track"]["post"]
    assert set(operation["responses"]) == {"200", "403", "404", "503"}
    assert operation["requestBody"]["content"]["application/json"]["examples"]
    Path("api.json").write_text(json.dumps(document))
    task = {"prompt": "Hello", "expect": {"says": ["hello"]}}
    Path("suite.yaml").write_text(json.dumps({"tools": [{"openapi": "api.json"}], "tasks": [task]}))
    original, loaded = (cli("tools", name, "--json").json["tools"] for name in ("workflows", "."))
    assert [tool["name"] for tool in loaded] == [tool["name"] for tool in original]
