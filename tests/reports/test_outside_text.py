"""Text from a tool or a model never starts a line of the terminal's output."""

import json
import re
from pathlib import Path

import pytest
from support.model_server import Http

FORGED = "x\n::error::FORGED\nFORGED 100%\u2028FORGED ##[error]" + " FORGED" * 120
CODE = f'''
from misstep import tool

@tool
def echo(text: str) -> str:
    """Echo."""
    return text

async def calls(ctx):
    await ctx.call("echo", {{"text": {FORGED!r}}})
    await ctx.call("FORGED", {{}})
    return "<think>Hm.</think>FORGED" + {FORGED!r}

async def raises(ctx):
    raise ValueError({FORGED!r})
'''


@pytest.fixture
def suite():
    Path("code.py").write_text(CODE)
    tasks = [{"id": "a", "prompt": "Go.", "expect": {"says": [7]}}]
    Path("suite.json").write_text(json.dumps({"name": "s", "tools": "code.py", "tasks": tasks}))
    return "suite.json"


def assert_quoted(*results):
    text = "".join(result.out + result.err for result in results)
    assert "FORGED" in text
    assert re.findall(r"^\s*(?:::|FORGED).*|##\[", text, re.MULTILINE) == []
    assert text.splitlines() == text.split("\n")[:-1]


@pytest.mark.parametrize("width", [50, 400])
@pytest.mark.parametrize("agent", ["calls", "raises"])
def test_a_run_and_its_reports(cli, suite, monkeypatch, agent, width):
    monkeypatch.setattr("misstep.cli.output._PIPED_WIDTH", width)
    assert_quoted(
        cli("run", suite, "--agent", f"python:code.py:{agent}", "--out", "run.db"),
        cli("show", "run.db", "a", "--all"),
        cli("report", "run.db", "--all"),
        cli("report", "run.db", "--markdown"),
    )


@pytest.mark.parametrize("status", [400, 401])
def test_a_models_error(cli, suite, server, status):
    server.respond = lambda _: Http(status, {"error": {"message": FORGED}})
    assert_quoted(cli("run", suite, *server.flags), cli("check", *server.flags))


def test_an_error_message(cli, suite):
    Path("code.py").write_text(f"raise ValueError({FORGED!r})")
    assert_quoted(cli("run", suite, "--agent", "idle"))
