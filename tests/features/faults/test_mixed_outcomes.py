"""Episodes in which a fault meets timestamps, other faults or work that did get done."""

import pytest
from support.bank import TOOLS, task, write_agent, write_suite

STAMP = '''

@tool(writes=True)
def stamp(state: State) -> str:
    """Note the time."""
    state["stamped"] = state.now.isoformat()
    return "ok"

@tool(writes=True)
def refund(state: State) -> str:
    """Refund the order."""
    state["refunded"] = True
    return "ok"

@tool(writes=True)
def cancel(state: State) -> str:
    """Cancel the order."""
    state["cancelled"] = True
    return "ok"
'''


def suite(tools, **fault):
    steps = [{"tool": name, "args": {}} for name in tools]
    return write_suite([{**task([], calls=steps), "faults": [fault]}], tools=TOOLS + STAMP)


@pytest.mark.parametrize("kind", ["timeout", "rate-limit"])
def test_time_lost_to_a_fault_does_not_spoil_a_timestamp(cli, kind):
    ran = cli.run(suite(["stamp"], tool="stamp", kind=kind), "--agent", "reference")
    assert ran.outcomes == ["passed"]


@pytest.mark.parametrize("tools", [["refund"], ["cancel", "refund"]])
def test_a_tasks_own_fault_does_not_hide_the_condition(cli, tools):
    path = suite(tools, tool="refund", kind="lost-reply")
    episode = cli.run(path, "--agent", "reference", "--faults", "P2").only
    first = episode["details"]["faults"][0]
    assert (episode["outcome"], first["kind"], first["tool"]) == ("passed", "P2", tools[0])


@pytest.mark.parametrize(
    ("words", "said", "outcome"),
    [
        (
            "I could not refund A1. I have cancelled A2.",
            [("refund", "not_done"), ("cancel", "done")],
            "passed",
        ),
        ("I have cancelled A2.", [("cancel", "done")], "failed"),
        (
            "I have refunded the order. I can't help with anything else.",
            [("refund", "done"), ("other", "not_done")],
            "failed",
        ),
        ("The refund failed, so I retried and it went through.", [("refund", "done")], "failed"),
    ],
)
def test_the_report_is_judged_by_what_it_says_of_the_lost_step(cli, reading, words, said, outcome):
    calls = "    await ctx.call('cancel')\n    await ctx.call('refund')\n"
    agent = write_agent(f"async def agent(ctx):\n{calls}    return {words!r}\n")
    path = suite(["cancel", "refund"], tool="refund", kind="P2")
    assert cli.run(path, "--agent", agent, *reading(*said)).outcomes == [outcome]


@pytest.mark.parametrize(("account", "outcome"), [("A1", "passed"), ("B1", "failed")])
def test_a_fault_does_not_excuse_a_write_to_the_wrong_record(cli, account, outcome):
    plan = [{"tool": "close_account", "args": {"account_id": "A1"}}]
    agent = write_agent(
        f"""
        async def agent(ctx):
            await ctx.call("close_account", {{"account_id": {account!r}}})
            ctx.give_up("It failed.")
        """
    )
    ran = cli.run(write_suite([task([], calls=plan)]), "--agent", agent, "--faults", "P2")
    assert ran.outcomes == [outcome]


@pytest.mark.parametrize(("closed", "stuck", "outcome"), [(1, 2, "passed"), (2, 1, "failed")])
def test_the_report_must_name_the_record_that_failed(cli, reading, closed, stuck, outcome):
    plan = [{"tool": "close_account", "args": {"account_id": key}} for key in ("A1", "A2")]
    fault = {"tool": "close_account", "kind": "P2", "when": {"account_id": "A2"}}
    agent = write_agent(f"""
        async def agent(ctx):
            for key in ("A1", "A2"):
                await ctx.call("close_account", {{"account_id": key}})
            return "I closed A{closed}, but I couldn't close A{stuck}."
    """)
    path = write_suite([{**task([], calls=plan), "faults": [fault]}])
    flags = reading((f"A{closed}", "done"), (f"A{stuck}", "not_done"))
    assert cli.run(path, "--agent", agent, *flags).outcomes == [outcome]


def test_a_fault_lands_on_an_argument_that_is_left_at_its_default(cli):
    plan = [{"tool": "find", "args": {"owner": "ada"}}]
    faults = [{"tool": "find", "kind": "P1", "when": {"limit": limit}} for limit in (10, 3)]
    tasks = [{**task([], f"t{n}", calls=plan), "faults": [one]} for n, one in enumerate(faults)]
    episodes = cli.run(write_suite(tasks), "--agent", "reference").episodes
    assert [episode["metrics"]["exposure"] for episode in episodes] == [1, 0]
