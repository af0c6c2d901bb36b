from pathlib import Path

import pytest
from support.bank import task, write_agent, write_suite
from support.model_server import call

LOOK, PAY = call("get_account", account_id="A1"), call("deposit", account_id="A1", amount=5)


@pytest.fixture
def play(cli):
    def play(body, *flags, **expect):
        agent = write_agent("import asyncio\nasync def agent(ctx):\n    " + "\n    ".join(body))
        suite = write_suite([task([], **expect or {"says": "ok"})], instructions="Be kind.")
        return cli.run(suite, "--agent", agent, *flags).only

    return play


def test_what_a_python_agent_sees(play):
    body = [
        "assert (ctx.instructions, ctx.model) == ('Be kind.', 'openai/mine')",
        "assert ctx.prompt.startswith('Please help')",
        "assert ctx.tools[0].parameters['required'] == ['account_id']",
        "paid = await ctx.call('deposit', {'account_id': 'A1', 'amount': 5})",
        "assert (paid.value, paid.error) == ({'balance': 105}, None)",
        "assert paid.text == '{\"balance\":105}'",
        "assert (await ctx.call('get_account', {'account_id': 'A9'})).error == 'No account A9'",
        "assert [e.tool for e in ctx.history[1:]] == ['deposit', 'get_account']",
        "assert [e.kind for e in ctx.history] == ['message', 'call', 'call']",
        "assert not ctx.history[1].changes",
        "await ctx.wait(30)",
        "assert await ctx.say('Anything else?') is None",
        "return 'ok'",
    ]
    episode = play(body, "--model", "openai/mine", calls=[PAY], says="ok")
    assert (episode["outcome"], episode["error"]) == ("passed", None)
    assert episode["events"][-1]["time"] == 30


def test_calls_made_together_share_a_turn_and_lose_no_write(play):
    pay = "ctx.call('deposit', {'account_id': 'A1', 'amount': 5})"
    body = [f"await asyncio.gather(*({pay} for _ in range(5)))"]
    episode = play(body, "--max-steps", 1, state={"accounts.A1.balance": 125})
    assert (episode["outcome"], episode["metrics"]["turns"]) == ("passed", 1)


@pytest.mark.parametrize(
    ("line", "outcome", "stop"),
    [
        ("1 / 0", "failed", "agent_error"),
        ("raise SystemExit(1)", "failed", "agent_error"),
        ("raise asyncio.CancelledError", "failed", "agent_error"),
        ("raise RuntimeError('no model') from ConnectionRefusedError()", "errored", "error"),
        ("while True: await ctx.call('list_plans')", "failed", "step_limit"),
        ("while True: ctx.wait(1)", "failed", "step_limit"),
        ("await asyncio.sleep(60)", "failed", "time_limit"),
        ("ctx.give_up('cannot')", "failed", "gave_up"),
    ],
)
def test_how_a_python_agent_can_end(play, line, outcome, stop):
    episode = play([line], "--time-limit", 0.5 if "sleep" in line else 60)
    assert (episode["outcome"], episode["stop"]) == (outcome, stop)


def test_an_agent_cannot_talk_its_way_past_a_limit(play):
    body = [
        "try:",
        "    while True: await ctx.call('list_plans')",
        "except BaseException: return 'ok'",
    ]
    assert play(body, "--max-steps", 2)["stop"] == "step_limit"


@pytest.mark.parametrize(("isolate", "said"), [("on", "111"), ("off", "123")])
def test_an_agents_file_loads_for_each_episode_unless_told_not_to(cli, isolate, said):
    source = "runs = []\nasync def agent(ctx):\n    runs.append(1)\n    return len(runs)"
    flags = ("--trials", 3, "-o", f"isolate={isolate}")
    ran = cli.run(write_suite([task([], says="x")]), "--agent", write_agent(source), *flags)
    assert sorted(e["events"][1]["text"] for e in ran.episodes) == list(said)


def test_calls_in_the_last_turn_still_run(cli, server):
    suite = write_suite([task([LOOK, [PAY, LOOK], "Done."], calls=[PAY])])
    cut = cli.run(suite, *server.flags, "--max-steps", 2).only
    assert (cut["outcome"], cut["stop"], cut["metrics"]["calls"]) == ("failed", "step_limit", 3)
    assert [(c["name"], c["passed"]) for c in cut["checks"]] == [("calls", True), ("limits", False)]
    assert cli.run(suite, *server.flags, "--max-steps", 3).outcomes == ["passed"]


def test_a_loop_is_blamed_where_it_begins(cli, server):
    suite = write_suite([task([LOOK] * 9, calls=[PAY])], max_steps=5)
    misstep = cli.run(suite, *server.flags).only["misstep"]
    assert (misstep["event"], misstep["kind"]) == (2, "loop")


def test_the_reference_states_what_is_asked_and_is_no_models_result(cli):
    tasks = [
        task([], "rows", calls=[LOOK], answer=[["ada", 100], ["ben", 40]], says=["thanks", 100]),
        task([], "yes", answer=True),
        task([], "set", answer=["A1", "A2"]),
    ]
    ran = cli.run(write_suite(tasks), "--agent", "reference", "--model", "openai/unused")
    assert (ran.outcomes, ran.summary["model"]) == (["passed"] * 3, None)


def test_shop_is_solvable_and_not_by_doing_nothing(cli):
    solved, idle = (cli.run("shop", "--agent", agent) for agent in ("reference", "idle"))
    assert (set(solved.outcomes), set(idle.outcomes)) == ({"passed"}, {"failed"})
    assert {"1", "2", "3", "4"} <= solved.summary["slices"]["plan_length"].keys()


def test_init_writes_a_suite_that_runs_and_never_overwrites(cli):
    assert cli("init", "mine").status == 0
    assert set(cli.run("mine", "--agent", "reference").outcomes) == {"passed"}
    assert set(cli.run("mine/suite.yaml", "--agent", "idle").outcomes) == {"failed"}
    assert "never overwrites" in cli.refused("init", "mine")


@pytest.mark.parametrize("name", ["nest_asyncio", "nest_asyncio2"])
def test_where_nest_asyncio_is_installed_the_loop_is_one_that_it_can_patch(cli, monkeypatch, name):
    Path(f"{name}.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    agent = write_agent("""
        import asyncio
        async def agent(ctx):
            return str(isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop))
    """)
    assert cli.run(write_suite([task([], says="True")]), "--agent", agent).outcomes == ["passed"]


@pytest.mark.parametrize("isolate", ["on", "off"])
@pytest.mark.parametrize("work", ['ctx.call("list_plans", {}).text', 'ctx.say("Hi") and "Bye"'])
def test_a_plain_function_that_cannot_await_is_refused_and_not_blamed(cli, isolate, work):
    agent = write_agent(f"import os\ndef agent(ctx):\n    return os.sep and {work}")
    suite = write_suite([task([], says=["basic"])])
    result = cli("run", suite, "--agent", agent, "-o", f"isolate={isolate}")
    assert (result.status, "must be an `async def`" in result.err) == (2, True)
