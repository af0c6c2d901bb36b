"""A tiny suite to write tests against."""

import json
from pathlib import Path
from textwrap import dedent

from support.model_server import script

TOOLS = '''
from misstep import State, ToolError, tool

@tool
def get_account(state: State, account_id: str) -> dict:
    """Look up one account."""
    if account_id not in state["accounts"]:
        raise ToolError(f"No account {account_id}")
    return state["accounts"][account_id]

@tool
def find(state: State, owner: str, limit: int = 10) -> list[str]:
    """The ids of an owner's accounts."""
    return [key for key, row in state["accounts"].items() if row["owner"] == owner][:limit]

@tool
def list_plans() -> list[str]:
    """The kinds of account on offer."""
    return ["basic", "plus"]

@tool(writes=True)
def deposit(state: State, account_id: str, amount: int, note: str = "") -> dict:
    """Pay money into an account."""
    account = get_account(state, account_id)
    account["balance"] += amount
    account["payments"].append({"amount": amount, "note": note})
    return {"balance": account["balance"]}

@tool(writes=True)
def close_account(state: State, account_id: str) -> str:
    """Close an account."""
    get_account(state, account_id)["open"] = False
    return "closed"
'''

STATE = {
    "accounts": {
        key: {"owner": owner, "balance": balance, "open": True, "payments": []}
        for key, owner, balance in [("A1", "ada", 100), ("A2", "ada", 5), ("B1", "ben", 40)]
    }
}


def write_suite(tasks, *, tools=TOOLS, folder="bank", **top):
    """Write a suite into the current folder, and return its path."""
    path = Path(folder)
    path.mkdir(exist_ok=True)
    (path / "tools.py").write_text(dedent(tools), encoding="utf-8")
    suite = {"name": "bank", "tools": "tools.py", "state": STATE, **top, "tasks": tasks}
    text = json.dumps(
        {k: v for k, v in suite.items() if v is not None}, indent=1, ensure_ascii=False
    )
    (path / "suite.yaml").write_text(text, encoding="utf-8")
    return path


def task(steps, task_id="t", **expect):
    """A task on which the stand-in model takes these steps."""
    return {"id": task_id, "prompt": script(*steps), "expect": expect}


def write_agent(source):
    """Write an agent whose function is named `agent`, and return its `--agent` value."""
    Path("my_agent.py").write_text(dedent(source), encoding="utf-8")
    return "python:my_agent.py:agent"
