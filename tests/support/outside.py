"""Outside agents that need only the standard library, so that they start fast."""

import json
import shlex
import sys
from pathlib import Path
from textwrap import dedent
from urllib.request import Request, urlopen

PRELUDE = """
import json, os, sys, time
from urllib.request import Request, urlopen
task = json.load(sys.stdin)
def post(url, body):
    headers = {"Content-Type": "application/json"}
    return json.load(urlopen(Request(url, json.dumps(body).encode(), headers)))
def rpc(method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return post(task["mcp_url"], body)["result"]
def call(tool, **args):
    return rpc("tools/call", name=tool, arguments=args)
"""


def program(source):
    """Write a program, and return its `--agent` value."""
    Path("program.py").write_text(PRELUDE + dedent(source), encoding="utf-8")
    return f"command:{shlex.quote(sys.executable)} -S program.py"


def call_over_mcp(url, tool, **args):
    params = {"name": tool, "arguments": args}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    with urlopen(Request(url, body.encode(), headers)) as response:
        return json.load(response)["result"]


def calls_of(episode):
    return [event for event in episode["events"] if event["kind"] == "call"]


def suite_of(tools, *tasks, **top):
    """Write a suite of these tool sources, and return its path."""
    named = [{"id": f"t{n}", "prompt": "Please.", **task} for n, task in enumerate(tasks)]
    Path("suite.yaml").write_text(json.dumps({"tools": tools, "tasks": named, **top}, indent=1))
    return "suite.yaml"


def scripted(*steps):
    """The `--agent` value of an agent that makes these calls."""
    lines = [f"    await ctx.call({step['tool']!r}, {step['args']!r})" for step in steps]
    Path("scripted.py").write_text("\n".join(["async def agent(ctx):", *lines]))
    return "python:scripted.py:agent"
