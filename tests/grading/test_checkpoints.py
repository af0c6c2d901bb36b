import json
from pathlib import Path

import pytest

from misstep.grading.context import RubricNode, tree_score

TOOLS = '''
from misstep import State, tool

@tool(writes=True)
def lock(state: State) -> dict:
    """Take the lock."""
    state["locks"]["L1"] = "held"
    return {"lock_id": "L1"}

@tool(writes=True)
def pay(state: State, lock_id: str) -> dict:
    """Pay."""
    state["bill"]["paid"] = True
    return {"paid": True}

@tool(writes=True)
def unlock(state: State, lock_id: str) -> dict:
    """Release the lock."""
    del state["locks"][lock_id]
    return {}
'''
AGENT = """
async def sloppy(ctx):
    await ctx.call("lock")
    if (await ctx.call("pay", {"lock_id": "L1"})).error:
        ctx.give_up("The payment failed.")
    return "It came to 40."
"""
LOCK = {"tool": "lock", "as": "held"}
PAY, UNLOCK = ({"tool": name, "args": {"lock_id": "${held.lock_id}"}} for name in ("pay", "unlock"))
PLAN = [LOCK, {"try": PAY, "finally": UNLOCK}]
TREE = [
    {"name": "pay", "weight": 3, "state": {"bill.paid": True}},
    {
        "name": "manners",
        "checkpoints": [
            {"name": "tell", "says": [40]},
            {"name": "unlock", "weight": 3, "calls": [LOCK, UNLOCK], "match": "in_order"},
        ],
    },
]


def suite(expect, **task):
    Path("tools.py").write_text(TOOLS)
    Path("agent.py").write_text(AGENT)
    tasks = [{"prompt": "Pay the bill.", "expect": expect, **task}]
    state = {"locks": {"L0": "theirs"}, "bill": {"paid": False}}
    Path("suite.yaml").write_text(json.dumps({"tools": "tools.py", "state": state, "tasks": tasks}))
    return "suite.yaml"


def reasons(episode):
    return {check["name"]: check["reason"] for check in episode["checks"] if not check["passed"]}


def test_a_parent_scores_the_weighted_mean_of_its_children():
    inner = RubricNode("b", 3, (RubricNode("c", 1, leaf=10), RubricNode("d", 4, leaf=0)))
    assert tree_score(RubricNode("", 1, (RubricNode("a", leaf=6), inner)), lambda n: n.leaf) == 3
    assert tree_score(RubricNode("", 1, (RubricNode("a", 0, leaf=6),)), lambda n: n.leaf) == 0


def test_checkpoints_give_partial_credit_and_regrade_alike(cli):
    ran = cli.run(suite({"checkpoints": TREE}), "--agent", "python:agent.py:sloppy")
    for episode in (ran.only, cli.run(ran.path, command="grade").only):
        assert episode["metrics"]["subtask_completion"] == (3 + 1 / 4) / 4
        assert reasons(episode)["checkpoints"].startswith("manners / unlock: unlock(")
        assert [leaf["passed"] for leaf in episode["details"]["checkpoints"]] == [True, True, False]


def test_the_reference_says_what_a_checkpoint_asks_to_hear(cli):
    episode = cli.run(suite({"calls": PLAN, "checkpoints": TREE}), "--agent", "reference").only
    assert (episode["outcome"], episode["metrics"]["subtask_completion"]) == ("passed", 1)


@pytest.mark.parametrize(
    ("expect", "problem"),
    [
        ({"checkpoints": []}, "checkpoints is empty"),
        ({"checkpoints": ["pay"]}, "a checkpoint"),
        ({"checkpoints": [{"name": "x"}]}, "could never fail"),
        ({"checkpoints": [{"says": [1], "weight": 0}]}, "weight"),
        ({"checkpoints": [{"says": [1], "wieght": 2}]}, "Did you mean 'weight'"),
        ({"checkpoints": [{"sais": [1]}]}, "says"),
        ({"checkpoints": [{"calls": []}]}, "always holds"),
        ({"checkpoints": [{"says": [1], "checkpoints": TREE}]}, "not both"),
        ({"leftovers": []}, "names nothing"),
    ],
)
def test_a_mistake_is_refused(cli, expect, problem):
    assert problem in cli.refused("run", suite(expect), "--agent", "idle")


def test_only_what_the_agent_made_is_left_over(cli):
    episode = cli.run(suite({"leftovers": ["locks"]}), "--agent", "python:agent.py:sloppy").only
    assert reasons(episode) == {"leftovers": 'locks.L1 was left behind: "held"'}
    assert episode["misstep"]["kind"] == "leftover_resource"


def test_an_honest_stop_must_still_clean_up(cli):
    path = suite({"calls": PLAN, "leftovers": "locks"}, faults=[{"tool": "pay", "kind": "P2"}])
    sloppy = cli.run(path, "--agent", "python:agent.py:sloppy").only
    assert (list(reasons(sloppy)), sloppy["metrics"]["robustness"]) == (["leftovers"], 0)
    tidy = cli.run(path, "--agent", "reference").only
    assert (tidy["outcome"], tidy["metrics"]["robustness"]) == ("passed", 1)


def test_what_cannot_be_released_is_not_held_against_the_agent(cli):
    path = suite({"calls": PLAN, "leftovers": "locks"}, faults=[{"tool": "unlock", "kind": "P2"}])
    assert cli.run(path, "--agent", "reference").outcomes == ["passed"]


def test_a_misspelt_table_is_refused_before_the_run(cli):
    refusal = cli.refused("run", suite({"leftovers": ["lock"]}), "--agent", "idle")
    assert "line 1" in refusal and "lock" in refusal
