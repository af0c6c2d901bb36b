"""`misstep serve`, with the official SDK as the client."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from subprocess import PIPE

import pytest
from mcp import Client, StdioServerParameters
from support.bank import TOOLS, write_suite
from support.model_server import call
from support.outside import call_over_mcp

DEPOSIT = call("deposit", account_id="B1", amount=7)


def arguments(**expect):
    tasks = [{"id": "pay", "prompt": "Pay Ben 7.", "expect": {"calls": [DEPOSIT], **expect}}]
    suite = write_suite(tasks, tools=f"print('noise')\n{TOOLS}")
    return ["-m", "misstep", "serve", str(suite), "--task", "pay", "--out", "served.db"]


async def solve(target, mode, answer):
    async with Client(target, mode=mode) as client:
        assert "Pay Ben 7." in client.instructions
        assert "deposit" in [tool.name for tool in (await client.list_tools()).tools]
        (account,) = json.loads((await client.call_tool("find", {"owner": "ben"})).content[0].text)
        assert (await client.call_tool("deposit", {"account_id": account})).is_error
        await client.call_tool("deposit", {"account_id": account, "amount": 7})
        if answer:
            assert not (await client.call_tool("submit_answer", {"text": answer})).is_error


@contextmanager
def serving(words):
    command = [sys.executable, *words, "--http", "--json"]
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            yield process, next(line for line in process.stderr if "http://" in line).split()[-1]
        finally:
            process.kill()


@pytest.mark.parametrize(("mode", "answer"), [("legacy", None), ("auto", "It is now 47.")])
def test_over_stdio(cli, mode, answer):
    words = arguments(says=[47]) if answer else arguments()
    asyncio.run(solve(StdioServerParameters(command=sys.executable, args=words), mode, answer))
    assert [episode["outcome"] for episode in cli.episodes("served.db")] == ["passed"]


def test_over_http():
    with serving(arguments(says=[47])) as (process, url):
        asyncio.run(solve(url, "auto", "It is now 47."))
        assert json.load(process.stdout)["episodes"]["passed"] == 1
        assert process.wait() == 0


def test_ctrl_c_grades_what_was_done(cli):
    with serving([*arguments(), "--faults", "lost-reply"]) as (process, url):
        assert call_over_mcp(url, "deposit", **DEPOSIT["args"])["isError"]
        call_over_mcp(url, "deposit", **DEPOSIT["args"])
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert cli.episodes("served.db")[0]["misstep"]["category"] == "error_handling"


def test_it_needs_one_known_task(cli):
    suite = arguments()[3]
    assert "--task" in cli.refused("serve", suite)
    assert "Did you mean 'pay'" in cli.refused("serve", suite, "--task", "pai")
    assert "one kind" in cli.refused("serve", suite, "--task", "pay", "--faults", "P0,P1")
