"""An episode is graded on what its own agent did."""

import pytest
from support.bank import task, write_agent, write_suite


def test_an_agent_that_blocks_does_not_use_up_other_episodes_time(cli):
    agent = write_agent(
        """
        import time

        async def agent(ctx):
            for _ in range(2):
                await ctx.call("list_plans")
                time.sleep(0.1)
            await ctx.call("list_plans")
            return "done"
        """
    )
    suite = write_suite([task([], says=["done"])])
    ran = cli.run(suite, "--agent", agent, "--trials", 12, "--time-limit", 1.5)
    assert ran.outcomes == ["passed"] * 12


@pytest.mark.parametrize(
    ("args", "outcome"),
    [({"account_id": "A1"}, "passed"), ({"account_id": "Z9"}, "failed"), ({}, "failed")],
)
@pytest.mark.parametrize("world", ["forkable", "live"])
def test_a_look_up_with_any_arguments_must_have_worked(cli, world, args, outcome):
    agent = write_agent(f"async def agent(ctx): await ctx.call('get_account', {args})")
    suite = write_suite([task([], calls=[{"tool": "get_account"}])], world=world)
    assert cli.run(suite, "--agent", agent).outcomes == [outcome]


def test_a_heap_in_a_tool_that_claims_to_read_leaks_into_no_other_episode(cli):
    tools = """
    import heapq
    from misstep import State, tool

    @tool
    def next_job(state: State) -> int:
        return heapq.heappop(state["queue"])
    """
    tasks = [task([], calls=[{"tool": "next_job"}])]
    suite = write_suite(tasks, tools=tools, state={"queue": [1, 2, 3, 4, 5]})
    ran = cli.run(suite, "--agent", "reference", "--trials", 2)
    assert [episode["events"][1]["result"] for episode in ran.episodes] == ["1", "1"]
