from pathlib import Path

import pytest
from support.contests import graded_suite


def models(*names):
    return [word for name in names for word in ("--model", f"openai/{name}")]


def test_each_model_gets_a_run_and_then_the_comparison(cli, server):
    prices = ["--price", "10,0", "--price", "1,0", "--price", "20,0"]
    flags = [*graded_suite(server), *models("p10", "p4", "p9"), *prices]
    result = cli("run", *flags, "--out", "try.db", "--volume", 1000, "--gate", "--json")
    assert result.status == 1
    assert [c["verdict"] for c in result.json["candidates"]] == ["worse", "undecided"]
    standings = result.json["standings"]
    assert [run["run"] for run in standings][:2] == ["try-1-openai-p10.db", "try-2-openai-p4.db"]
    assert [run["frontier"] for run in standings] == [True, True, False]
    assert [run["monthly_cost"]["value"] for run in standings] == pytest.approx([1, 0.1, 2])
    bill = cli("report", standings[2]["run"], "--volume", 1000, "--json").json["monthly_cost"]
    assert bill["value"] == pytest.approx(2)


def test_a_bad_second_model_is_refused_before_the_first_spends(cli, server):
    flags = [*graded_suite(server), *models("p10")]
    assert "provider" in cli.refused("run", *flags, "--model", "nonsense")
    assert "once for each" in cli.refused("run", *flags, *models("p1"), "--price", "1,1")
    assert "nothing to compare" in cli.refused("run", *flags, "--gate")
    assert "temperature" in cli.refused("run", *flags, "--vary", "temperature=hot")
    assert not server.requests and not Path("runs").exists()


def test_settings_vary(cli, server):
    varied = ["--vary", "temperature=0", "--vary", "temperature=1"]
    result = cli("run", *graded_suite(server, 2), *models("p10"), *varied, "--json")
    assert [request.body["temperature"] for request in server.requests] == [0, 0, 1, 1]
    assert result.json["candidates"][0]["player"] == "openai/p10, temperature=1"


def test_a_scripted_agent_runs_once_and_is_not_named_as_a_model(cli, server):
    agents = ["--agent", "reference", "--agent", "native"]
    found = cli("run", *graded_suite(server, 2), *models("p10", "p0"), *agents, "--json").json
    players = [run["player"] for run in found["standings"]]
    assert players == ["agent reference", "openai/p10", "openai/p0"]


def test_a_floor_binds_the_first_model_too(cli, server):
    flags = [*graded_suite(server, 4), *models("p0", "p10")]
    assert cli("run", *flags, "--min-success", 0.5).status == 1


def test_a_clear_loser_stops_early_and_can_be_resumed(cli, server):
    flags = [*graded_suite(server, 50), *models("p10", "p3"), "--trials", 2, "--early-stop"]
    result = cli("run", *flags, "--json")
    (found,) = result.json["candidates"]
    assert (result.status, found["verdict"], found["stopped_early"]) == (3, "worse", True)
    assert len(server.requests) <= 0.5 * 200
    paths = [result.json["base"]["run"], found["run"]]
    assert cli("compare", *paths, "--json").json == result.json
    assert cli("compare", *paths[::-1], "--gate").status == 3
    assert [cli("resume", path).status for path in paths] == [0, 0]
    (found,) = cli("compare", *paths, "--json").json["candidates"]
    assert (found["tasks"], found["stopped_early"], len(server.requests)) == (50, False, 200)


def test_close_rivals_run_to_the_end_without_the_loser(cli, server):
    flags = [*graded_suite(server, 40), *models("p10", "p9", "p0"), "--early-stop"]
    close, loser = cli("run", *flags, "--json").json["candidates"]
    assert (close["tasks"], close["verdict"]) == (40, "undecided")
    assert (loser["tasks"], loser["verdict"]) == (16, "worse")


def test_against_a_baseline_only_a_loser_stops(cli, server):
    suite = graded_suite(server, 40)
    cli("report", cli.run(*suite, *models("p5")).path, "--save-baseline", "base.json")
    gate = ["--baseline", "base.json", "--gate", "--early-stop", "--concurrency", 4, "--json"]
    better, worse = (cli("run", *suite, *models(name), *gate) for name in ("p10", "p0"))
    assert (better.status, better.json["candidates"][0]["tasks"]) == (0, 40)
    assert (worse.status, worse.json["candidates"][0]["verdict"]) == (3, "worse")
    assert worse.json["candidates"][0]["tasks"] < 30
    server.requests.clear()
    reworded = graded_suite(server, 40, instructions="Be brief.")
    assert "--keep-changed" in cli.refused("run", *reworded, *models("p5"), *gate)
    assert not server.requests
    assert cli("run", *reworded, *models("p5"), *gate, "--keep-changed").status == 0


def test_a_dry_run_spends_nothing(cli, server):
    flags = [*server.flags, "--trials", 3, "--task", "two-totals", "--price", "1,10", "--dry-run"]
    (found,) = cli("run", "shop", *flags, "--json").json["dry_run"]
    played = cli.run("shop", "--agent", "reference", "--task", "two-totals").only["metrics"]
    assert (found["episodes"], found["tool_calls"]) == (3, 3 * played["calls"])
    assert found["model_calls"] == found["tool_calls"] + 3
    priced = (found["input_tokens"] + 10 * found["output_tokens"]) / 1e6
    assert found["cost"] == pytest.approx(priced, rel=0.01)
    assert not server.requests and not Path("runs").exists()
    assert "no price" in cli("run", "shop", *server.flags, "--dry-run").out
