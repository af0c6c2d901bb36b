"""Whose doing it is when a tool raises."""

import json
from pathlib import Path

import pytest

TOOLS = '''
import errno, json, os, sqlite3, urllib.error
from misstep import State, tool

def status(code):
    return urllib.error.HTTPError("/", code, "no", {{}}, None)

@tool
def get_order(state: State, order_id: str) -> dict:
    """Look up an order."""
    if order_id == "A1":
        return state["orders"][order_id]
    {otherwise}

@tool
def count(state: State) -> int:
    """Count the orders."""
    return len(state["ordrs"])
'''


def play(cli, otherwise, call="'get_order', {'order_id': 'ZZ'}", planned="A1", **keys):
    Path("tools.py").write_text(TOOLS.format(otherwise=otherwise.replace("\n", "\n    ")))
    Path("agent.py").write_text(f"async def agent(ctx):\n    return (await ctx.call({call})).text")
    expect = {"calls": [{"tool": "get_order", "args": {"order_id": planned}}], "says": [7000]}
    suite = {"tools": "tools.py", "state": {"orders": {"A1": {"total": 7000}}}, **keys}
    Path("suite.yaml").write_text(
        json.dumps({**suite, "tasks": [{"prompt": "How much?", "expect": expect}]})
    )
    return cli.run(".", "--agent", "python:agent.py:agent").only


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("return state['orders'][order_id]", "KeyError: 'ZZ'"),
        ("return state['orders'].get(order_id).copy()", "AttributeError"),
        ("return int(order_id)", "ValueError"),
        ("return next(iter([]))", "StopIteration"),
        ("for found in []: pass\nreturn found", "UnboundLocalError"),
        ("open(f'orders/{order_id}.json')", "FileNotFoundError"),
        ("open('_'.join(order_id.lower()))", "FileNotFoundError"),
        ("sqlite3.connect('').execute(f'select {order_id}')", "no such column"),
        ("raise status(404)", "404"),
        ("raise status(403)", "403"),
    ],
)
@pytest.mark.parametrize("world", ["forkable", "live"])
def test_an_exception_on_the_agents_arguments_goes_back_to_it(cli, code, error, world):
    episode = play(cli, code, world=world)
    assert (episode["outcome"], episode["misstep"]["blame"]) == ("failed", "agent")
    assert error in episode["events"][-1]["text"]


@pytest.mark.parametrize(
    "code",
    [
        "raise ConnectionResetError",
        "raise TimeoutError",
        "raise status(429)",
        "raise RuntimeError('no order') from status(503)",
        "try: raise ConnectionRefusedError\nexcept OSError: raise KeyError(order_id)",
        "raise ExceptionGroup('both', [KeyError(), TimeoutError()])",
        "raise OSError(errno.ENOSPC, 'No space left on device')",
        "sqlite3.connect('no/such/folder.db')",
        "raise sqlite3.OperationalError('database is locked')",
        "sqlite3.connect('').execute('select * from orders where id = ?', [order_id])",
        "return ordrs",
        "import no_such_module",
        "return json.lods(order_id)",
        "return os.environ['NO_SUCH_KEY']",
        "open('orders.json')",
        "raise NotImplementedError",
        "raise SystemExit",
    ],
)
def test_an_outage_or_a_bug_is_not_held_against_the_agent(cli, code):
    episode = play(cli, code)
    assert episode["outcome"] == "errored"
    assert "the tool get_order raised" in episode["error"]


def test_a_tool_without_arguments_cannot_raise_on_them(cli):
    assert play(cli, "pass", call="'count', {}")["outcome"] == "errored"


@pytest.mark.parametrize(("world", "planned"), [("forkable", "B2"), ("live", "ZZ")])
def test_a_tool_that_raises_for_the_reference_too_is_broken(cli, world, planned):
    episode = play(cli, "return state['ordrs']", planned=planned, world=world)
    assert (episode["outcome"], episode["misstep"]["blame"]) == ("errored", "task")
    assert "KeyError: 'ordrs'" in episode["error"]
