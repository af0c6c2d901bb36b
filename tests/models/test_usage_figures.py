"""Impossible usage figures never spoil a run file, or hide spending from the cap."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.model_server import Http, completion

GOOD = '"prompt_tokens": 1000000, "completion_tokens": 0'
BAD_COUNTS = [
    '{"prompt_tokens": -5, "completion_tokens": 1000000000000000000000000000000, "cost": -1e308}',
    '{"prompt_tokens": -5, "completion_tokens": 1, "cost": 0}',
    '{"prompt_tokens": NaN, "completion_tokens": 1}',
    '{"prompt_tokens": 1e999, "completion_tokens": 1}',
    '{"prompt_tokens": "many", "completion_tokens": [1]}',
    '{"prompt_tokens": true, "completion_tokens": 1}',
    '{"cost": 0}',
    '"lots"',
]


@pytest.fixture
def suite():
    tasks = [{"id": name, "prompt": "Say 7.", "expect": {"says": [7]}} for name in "abc"]
    Path("suite.yaml").write_text(json.dumps({"name": "s", "tasks": tasks}))
    return "suite.yaml"


def report(server, usage):
    body = json.dumps(completion("7") | {"usage": "USAGE"}).replace('"USAGE"', usage)
    server.respond = lambda _: Http(200, body.encode())
    return [*server.flags, "--price", "1,1", "--concurrency", 1]


@pytest.mark.parametrize("usage", BAD_COUNTS)
def test_impossible_counts_are_no_counts(cli, server, suite, usage):
    flags = report(server, usage)
    ran = cli.run(suite, *flags)
    assert (ran.status, ran.outcomes) == (0, ["passed"] * 3)
    assert "cost" not in ran.summary["metrics"]
    capped = cli("run", suite, *flags, "--max-cost", 1)
    assert (capped.status, len(server.requests)) == (3, 4)
    assert "--max-cost cannot be enforced" in capped.err


@pytest.mark.parametrize("cost", ["-1", "-1e308", "1e308", "NaN", "-Infinity", '"free"', "true"])
def test_an_impossible_cost_gives_way_to_the_price(cli, server, suite, cost):
    ran = cli.run(suite, *report(server, f'{{{GOOD}, "cost": {cost}}}'), "--max-cost", 1.5)
    assert (ran.status, [episode["metrics"]["cost"] for episode in ran.episodes]) == (3, [1, 1])


@pytest.mark.parametrize("figure", ["null", "-1e308", "1e308", "-5", "1" + "0" * 400])
def test_a_run_file_that_holds_them_opens(cli, server, suite, figure):
    path = cli.run(suite, *report(server, f"{{{GOOD}}}")).path
    with closing(sqlite3.connect(path)) as db, db:
        if len(figure) < 10:
            db.execute("UPDATE run SET header = replace(header, ?, ?)", spoiled("spent", 3, figure))
        for column in ("scores", "record"):
            update = f"UPDATE episodes SET {column} = replace({column}, ?, ?) WHERE task != 'c'"
            assert db.execute(update, spoiled("cost", 1, figure)).rowcount == 2
    assert [episode["metrics"].get("cost") for episode in cli.episodes(path)] == [None, None, 1]
    summary = cli("report", path, "--json").json
    assert (summary["episodes"]["passed"], summary["metrics"]["cost"]["value"]) == (3, 1)
    assert cli("resume", path).status == 0


def spoiled(name, dollars, figure):
    return f'"{name}":{dollars}.0', f'"{name}":{figure}'


def test_a_traces_impossible_costs_are_left_out(cli):
    usage = {"prompt_tokens": 10**30, "completion_tokens": -1, "cost": 1e308}
    turn = [
        {"role": "user", "content": "Hi."},
        {"role": "assistant", "content": "7", "usage": usage},
    ]
    Path("chats.jsonl").write_text(json.dumps({"messages": turn * 2}))
    ran = cli.run("chats.jsonl", command="grade")
    assert (ran.status, "cost" in ran.only["metrics"]) == (0, False)
