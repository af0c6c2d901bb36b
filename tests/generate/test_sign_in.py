"""Generating from tools that work only after a sign-in and a hand-off."""

import json
from pathlib import Path

import pytest
from support.generating import calls_of, generate_with, tasks_in

TOOLS = '''
from misstep import State, ToolError, tool


def _refuse(why):
    REFUSAL


def _problem(state, order_id=None):
    if not state["session"]:
        return "Wer sind Sie?"
    if order_id and state["orders"].get(order_id, {}).get("customer_id") != state["session"]["id"]:
        return "That is not your order"


@tool
def list_orders(state: State):
    """List the customer's orders."""
    if problem := _problem(state):
        return _refuse(problem)
    mine = [(k, o) for k, o in state["orders"].items() if not _problem(state, k)]
    return [{"id": key, "item": order["item"]} for key, order in mine]


@tool
def get_order(state: State, order_id: str):
    """Get an order."""
    problem = _problem(state, order_id)
    return _refuse(problem) if problem else state["orders"][order_id]


@tool(writes=True)
def refund_order(state: State, order_id: str):
    """Refund a delivered order."""
    if problem := _problem(state, order_id):
        return _refuse(problem)
    if not state["session"].get("billing"):
        return _refuse("Billing does that")
    if state["orders"][order_id]["status"] != "delivered":
        return _refuse("Only a delivered order can be refunded")
    state["orders"][order_id]["status"] = "refunded"


@tool(writes=True)
def transfer_to_billing(state: State):
    """Pass the customer to Billing."""
    if problem := _problem(state):
        return _refuse(problem)
    state["session"]["billing"] = True


@tool(writes=True)
def sign_in(state: State, email: str, pin: str):
    """Sign a customer in."""
    for key, row in state["customers"].items():
        if (row["email"], row["pin"]) == (email, pin):
            state["session"]["id"] = key
            return "Welcome."
    return _refuse("Wrong details")
'''
CUSTOMERS = {
    "C1": {"email": "ada@example.com", "pin": "4821"},
    "C2": {"email": "ben@example.com", "pin": "7730"},
}
ORDERS = {
    f"A{number}": dict(zip(("customer_id", "item", "total", "status"), row, strict=True))
    for number, row in enumerate(
        [
            ("C1", "Lamp", 49, "delivered"),
            ("C1", "Chair", 219, "pending"),
            ("C2", "Desk", 749, "delivered"),
            ("C2", "Tray", 25, "pending"),
        ],
        11,
    )
}
REFUSALS = {
    "raised": "raise ToolError(why)",
    "object": "return {'error': why}",
    "text": "return why",
}
INVENTOR = """
import json
async def agent(ctx):
    for tool, args in json.load(open("calls.json"))[ctx.prompt]:
        await ctx.call(tool, args)
    return "Answer: a grand piano, which was delivered to the Moon"
"""


def shop(refusal):
    Path("tools.py").write_text(TOOLS.replace("REFUSAL", REFUSALS[refusal]))
    Path("state.json").write_text(
        json.dumps({"customers": CUSTOMERS, "orders": ORDERS, "session": {}})
    )
    return "tools.py"


@pytest.mark.parametrize("refusal", REFUSALS)
def test_each_task_signs_in_as_the_owner(cli, refusal):
    report = generate_with(cli, shop(refusal), "--kinds", "question,change", "--count", 6)
    assert report["tools"]["comes_after"] == {
        "list_orders": ["sign_in"],
        "get_order": ["sign_in"],
        "refund_order": ["sign_in", "transfer_to_billing"],
        "transfer_to_billing": ["sign_in"],
    }
    assert set(report["kinds"]) == {"question", "change"}
    for task in tasks_in():
        sign_in, *calls = calls_of(task)
        assert all(value in task["prompt"] for value in sign_in.args.values())
        for order in filter(None, (ORDERS.get(call.args.get("order_id")) for call in calls)):
            assert CUSTOMERS[order["customer_id"]] == sign_in.args


def test_an_invented_answer_passes_no_question(cli):
    generate_with(cli, shop("object"), "--kinds", "question,roundup", "--count", 3)
    plans = {task["prompt"]: [(c.tool, c.args) for c in calls_of(task)] for task in tasks_in()}
    Path("calls.json").write_text(json.dumps(plans))
    Path("agent.py").write_text(INVENTOR)
    outcomes = cli.run("out", "--agent", "python:agent.py:agent").outcomes
    assert len(outcomes) == 3
    assert "passed" not in outcomes
    assert set(cli.run("out", "--agent", "reference").outcomes) == {"passed"}


def test_a_refusal_is_for_its_stated_reason(cli):
    generate_with(cli, shop("raised"), "--kinds", "refusal", "--count", 3)
    said = {t["tags"]["refused_for"]: t["expect"]["calls"][-1]["say"] for t in tasks_in()}
    assert said == {
        "status": "I cannot do that: Only a delivered order can be refunded",
        "owner": "I cannot do that: That is not your order",
        "missing": "I cannot do that: That is not your order",
    }


def test_tools_that_nobody_can_sign_in_to_give_no_task(cli):
    source = shop("text")
    Path("state.json").write_text(json.dumps({"customers": {}, "orders": ORDERS, "session": {}}))
    assert "gives no task" in cli.refused("generate", source, "--out", "out")
