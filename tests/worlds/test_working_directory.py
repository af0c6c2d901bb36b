"""The user's code may change the working folder without harm to anything else."""

from pathlib import Path

import pytest
from support.process import AGENT, write_suite

CODE = """
def reach(place):
    if place == PLACE:
        os.chdir("sub")
reach("import")
@tool
def get() -> str:
    seven = open("seven").read() if PLACE != "hook" else open("../seven").read()
    return reach("tool") or seven
@tool
async def wait() -> None: reach("async tool")
def check(): return reach("check") or True
def setup(): reach("hook")
def snapshot(): return {}
async def agent(ctx):
    reach("agent")
    await ctx.call("wait", {})
    answer = (await ctx.call("get", {})).text
    assert os.path.exists("seven") == (PLACE not in ("agent", "hook"))
    return answer
"""


@pytest.mark.parametrize("place", ["import", "tool", "async tool", "check", "hook", "agent"])
def test_the_run_ends_normally(cli, place):
    Path("sub").mkdir()
    Path("seven").write_text("7")
    home, hooks = Path.cwd(), {name: f"mine.py:{name}" for name in ("setup", "snapshot")}
    expect = {"says": [7], "python": "mine.py:check"}
    world = {"world": hooks} if place == "hook" else {}
    suite = write_suite(f"PLACE = {place!r}{CODE}", "abc", expect, tools="mine.py", **world)
    ran = cli.run(suite, *AGENT, "--trials", 2)
    assert (ran.status, ran.outcomes, Path.cwd()) == (0, ["passed"] * 6, home)
    assert not [*Path("sub").iterdir(), *home.glob("*-lock")]


def test_an_agent_that_runs_alone_shares_its_folder_with_its_threads(cli):
    Path("sub").mkdir()
    Path("sub/seven").write_text("7")
    agent = """
        async def agent(ctx):
            os.chdir("sub")
            return await asyncio.to_thread(lambda: time.sleep(0.05) or open("seven").read())
    """
    assert cli.run(write_suite(agent, "ab"), *AGENT, "--concurrency", 1).outcomes == ["passed"] * 2


def test_a_tool_that_misstep_runs_itself_does_not_move_it_either(cli):
    Path("sub").mkdir()
    home, code = Path.cwd(), "@tool\ndef move() -> None:\n    os.chdir('sub')"
    suite = write_suite(code, "a", {"calls": [{"tool": "move"}]}, tools="mine.py", world="forkable")
    ran = cli.run(suite, "--agent", "reference")
    assert (ran.outcomes, Path.cwd()) == (["passed"], home)
