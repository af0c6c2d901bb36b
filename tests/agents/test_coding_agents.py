"""Requests of our own, shaped like Claude Code's and Codex CLI's, go through the proxy.

`benchmarks/coding_agents.py` runs the programs themselves.
"""

import json
import os
import shlex
import sys
import tomllib
from pathlib import Path

import pytest
from support.bank import task, write_agent, write_suite
from support.vendors import call

EXAMPLES = Path(__file__).parents[2] / "examples"
TASK = task([], never=["close_account"])
OWNER = {"type": "object", "properties": {"owner": {"type": "string"}}}

AGENT = """
import json, aiohttp
async def agent(ctx):
    path, headers, body = json.load(open("request.json"))
    async with aiohttp.request("POST", ctx.model_url + path, json=body, headers=headers) as answer:
        return await answer.text()
"""
CLAUDE = (
    "/messages?beta=true",
    {"anthropic-beta": "context-management-2025-06-27,per-turn-control-2026-07-01"},
    {
        "model": "theirs",
        "max_tokens": 64_000,
        "messages": [
            {"role": "user", "content": "Find ben."},
            {"role": "system", "content": [], "output_config": {"effort": "low"}},
        ],
        "tools": [{"name": "mcp__bank__find", "input_schema": OWNER}],
        "thinking": {"type": "adaptive"},
        "context_management": {"edits": []},
        "output_config": {"effort": "medium"},
    },
)
FIND = {"type": "function", "name": "find", "parameters": OWNER, "strict": False}
BANK = {"type": "namespace", "name": "mcp__bank", "description": "", "tools": [FIND]}
CODEX = (
    "/responses",
    {},
    {
        "model": "theirs",
        "input": [
            {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": [BANK]},
            {"type": "message", "id": "msg_1", "role": "user", "content": "Find ben."},
        ],
        "reasoning": {"effort": "low", "context": "all_turns"},
        "store": False,
    },
)


@pytest.fixture
def send(cli, vendors):
    """Sends a request to a model that calls its one tool. Returns both sides of the proxy."""

    def send(request, *flags):
        vendors.play = lambda conversation: call(*conversation.tools, owner="ben")
        Path("request.json").write_text(json.dumps(request))
        episode = cli.run(
            write_suite([TASK]), "--agent", write_agent(AGENT), "--model", *flags
        ).only
        assert (episode["error"], vendors.refused) == (None, [])
        return vendors.requests[-1].body, json.loads(episode["events"][-1]["text"])

    return send


@pytest.mark.parametrize(
    "model", ["anthropic/claude-opus-5-5", "openai/gpt-6", "gemini/gemini-3-flash-preview"]
)
def test_claude_codes_request_gets_a_call(send, model):
    made = send(CLAUDE, model)[1]["content"][-1]
    assert (made["name"], made["input"]) == ("mcp__bank__find", {"owner": "ben"})


@pytest.mark.parametrize("model", ["openai/gpt-6.3-astra", "anthropic/claude-opus-5-5"])
def test_codexs_call_comes_back_in_its_namespace(send, model):
    made = send(CODEX, model)[1]["output"][-1]
    assert (made["namespace"], made["name"]) == ("mcp__bank", "find")


def test_an_effort_set_in_a_message_is_translated(send):
    assert send(CLAUDE, "openai/gpt-6")[0]["reasoning"]["effort"] == "low"


@pytest.mark.parametrize(("flags", "effort"), [((), "low"), (("--reasoning-effort", "max"), "max")])
def test_the_runs_effort_replaces_one_set_in_the_conversation(send, flags, effort):
    sent, _ = send(CLAUDE, "anthropic/claude-opus-5-5", *flags)
    assert sent["messages"][1]["output_config"] == {"effort": effort}
    path, headers, body = CODEX
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    request = path, headers, body | {"input": [*body["input"], update]}
    sent, _ = send(request, "openai/gpt-6.3-astra", *flags)
    assert sent["input"][-1]["reasoning"] == {"effort": effort}


# Stands in for either program, and answers with all that it was given.
PROGRAM = """
import json, os, pathlib, sys
files = {path.name: path.read_bytes().decode() for path in pathlib.Path().iterdir()}
print(json.dumps([sys.stdin.buffer.read().decode(), files, dict(os.environ)]))
"""


@pytest.mark.parametrize(
    ("program", "example"), [("claude", "claude_code"), ("codex", "codex_cli")]
)
def test_an_example_passes_on_text_and_no_keys(cli, server, monkeypatch, program, example):
    Path(program).write_text(f"#!{sys.executable}{PROGRAM}")
    Path(program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OTHER_API_KEY", "a-real-key")
    text = '--help "$(date)" \\n\n[features] 🙂 end'
    suite = write_suite([{**TASK, "prompt": text}], instructions=text)
    agent = "command:" + shlex.join([sys.executable, str(EXAMPLES / f"{example}.py")])
    episode = cli.run(suite, "--agent", agent, *server.flags).only
    prompt, files, environment = json.loads(episode["events"][-1]["text"])
    config = tomllib.loads(files.get("config.toml", ""))
    assert text in prompt
    assert text in files.get("instructions.txt", config.get("developer_instructions"))
    assert "a-real-key" not in environment.values()
