import json
from pathlib import Path

import pytest
from support.bank import task, write_agent, write_suite
from support.model_server import call

from misstep.core.errors import InputError, SearchLimitReached
from misstep.core.matching import ordered_matching
from misstep.core.settings import Settings
from misstep.runner.dask.worker import bundle_suite

ALIASES = "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(30)
)
PAY = call("deposit", account_id="A1", amount=5)


@pytest.mark.parametrize(
    ("suite", "words"),
    [
        (ALIASES, "aliases expand"),
        ("a: " + "[" * 50_000, "nested"),
        ("a: " + "[" * 101 + "]" * 101, "100 levels"),
        ("state: deep.json\ntasks: []", "nested"),
        ("tools: [{openapi: aliases.yaml}]\ntasks: []", "aliases expand"),
    ],
    ids=["aliases", "endless nesting", "nesting", "state", "spec"],
)
def test_a_document(cli, suite, words):
    Path("suite.yaml").write_text(suite)
    Path("aliases.yaml").write_text(ALIASES)
    Path("deep.json").write_text("[" * 2_000_000)
    assert words in cli.refused("run", "suite.yaml", "--agent", "idle")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"expect": {"calls": [PAY | {"retry": 21}]}}, "20"),
        ({"expect": {"calls": [{"wait": 2e9}]}}, "1000000000"),
        ({"expect": {"checkpoints": [{"name": "c", "weight": 2e9, "says": ["x"]}]}}, "1000000000"),
        ({"faults": [{"tool": "deposit", "kind": "P1", "times": 1001}]}, "1000"),
    ],
    ids=["retry", "wait", "weight", "times"],
)
def test_a_number(cli, more, words):
    suite = write_suite([task([], calls=[PAY]) | more])
    assert words in cli.refused("run", suite, "--agent", "idle").replace(",", "")


@pytest.mark.parametrize(
    ("suite", "option"), [("maze", "per_level=10001"), ("workflows", "latency=21")]
)
def test_an_option(cli, suite, option):
    assert option.partition("=")[0] in cli.refused("run", suite, "--agent", "idle", "-o", option)


def test_the_steps_of_a_plan(cli):
    step = {"wait": 1}
    for _ in range(5):
        step = {"for_each": [1] * 99, "do": [step]}
    ran = cli.run(write_suite([task([], calls=[step])]), "--agent", "idle")
    assert (ran.outcomes, "10,000 steps" in ran.only["error"]) == (["errored"], True)


def test_the_routes_through_a_plan(cli):
    fork = {"one_of": [[PAY], [call("deposit", account_id="A2", amount=5)]]}
    ran = cli.run(write_suite([task([], calls=[fork] * 40)]), "--agent", "idle")
    assert ran.outcomes == ["failed"]  # every route makes a call
    agent = write_agent("async def agent(ctx):\n    await ctx.call('list_plans', {})")
    episode = cli.run("bank", "--agent", agent).only
    assert (episode["outcome"], "more routes than" in episode["error"]) == ("errored", True)


def test_the_search_for_an_order():
    assert ordered_matching([list(range(30))] * 31, [()] * 31) is None
    fits = [list(range(21))] * 20 + [
        [0, 30],
        [21, 31],
    ]  # the first item takes what a late one needs
    with pytest.raises(SearchLimitReached):
        ordered_matching([*fits, [30], [31]], [()] * 24)


def test_waits(cli):
    agent = write_agent("async def agent(ctx):\n    while True:\n        ctx.wait(1)")
    episode = cli.run(write_suite([task([], calls=[PAY])]), "--agent", agent).only
    assert (episode["stop"], "10,000 times" in episode["error"]) == ("step_limit", True)


def test_the_files_for_a_cluster():
    suite = write_suite([task([], calls=[PAY])])
    with (suite / "large.bin").open("wb") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(InputError, match="at most 500 MB"):
        bundle_suite(str(suite), Settings())


def looped(step):
    for _ in range(6):
        step = {"for_each": list(range(20)), "do": [step]}
    return json.dumps([step])


@pytest.mark.parametrize(
    ("plan", "words", "outcome"),
    [
        ("- say: " + "x" * 20_001, "20,000 characters", "failed"),
        ("[" * 101, "nested", "failed"),
        (looped({"wait": 0}), "2,000 steps", "errored"),
        (looped({"tool": "list_plans"}), "200 calls", "errored"),
        (looped({"say": "x" * 9000}), "1,000,000 bytes", "errored"),
        ("- wait: 2592001", "30 days", "failed"),
        ("- say: ${'x'" + " | [@, @]" * 80 + "}", "too much data", "failed"),
        (looped({"say": "${'x'" + " | [@, @]" * 14 + " | length(@)}"}), "too much data", "errored"),
    ],
    ids=["length", "nesting", "steps", "calls", "words", "waiting", "data at once", "data in all"],
)
def test_a_plan_that_a_model_wrote(cli, server, plan, words, outcome):
    suite = write_suite([task([plan], calls=[PAY])])
    episode = cli.run(suite, "--agent", "plan", *server.flags).only
    told = server.requests[-1].body["messages"][2:]
    assert episode["outcome"] == outcome
    assert words in f"{episode['error']} {told}"


def noted(pattern):
    """A task whose deposit must have a note that fits, and an agent that writes a long one."""
    step = call("deposit", account_id="A1", amount=5, note="a" * 60 + "!")
    return write_suite([task([step], calls=[step | {"compare": {"note": {"regex": pattern}}}])])


def test_a_pattern_that_never_ends(cli, server):
    episode = cli.run(noted("^(a|aa)+$"), *server.flags).only
    assert (episode["outcome"], "limit of 2 s" in episode["error"]) == ("errored", True)


def test_a_pattern_whose_repeats_are_vast(cli):
    assert "100,000 characters" in cli.refused("run", noted("(a{9999}){9999}"), "--agent", "idle")
