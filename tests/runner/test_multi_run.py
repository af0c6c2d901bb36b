from pathlib import Path

import pytest
from support.bank import TOOLS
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
    for form in ([], ["--json"], ["--markdown"], ["--junit"]):
        result = cli("run", *flags, "--min-success", 0.5, *form)
        assert result.status == 1 and "below the floor" in result.out


def test_the_winner_of_a_race_finishes_when_a_profile_is_to_rank_it(cli, server):
    flags = [*graded_suite(server, 30), *models("p0", "p10"), "--early-stop"]
    places = cli("run", *flags, "--profile", "automation", "--json").json["ranking"]["places"]
    assert [(p["player"], p["rank"]) for p in places] == [("openai/p10", 1), ("openai/p0", None)]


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


def test_what_compare_would_refuse_is_refused_before_any_spending(cli, server):
    flags = [*graded_suite(server, 2), *models("p5")]
    cli("report", cli.run(*flags).path, "--save-baseline", "base.json")
    server.requests.clear()
    gated = ["run", *flags, "--baseline", "base.json", "--gate"]
    assert "temperature differs" in cli.refused(*gated, "--strict", "--temperature", 0.7)
    assert "give its run" in cli.refused(*gated, "--profile", "automation")
    varied = ["--vary", "max-steps=3", "--vary", "max-steps=4"]
    assert "max-steps differs" in cli.refused("run", *flags, *varied, "--strict")
    graded_suite(server, 2, rules=[{"at_most": {"deposit": 1}}])
    assert "--keep-changed" in cli.refused(*gated)
    assert not server.requests
    assert cli(*gated, "--keep-changed").status == 0


@pytest.mark.parametrize(
    ("edit", "named", "strict"),
    [
        ({"instructions": "Be brief."}, "instructions differ", 1),
        ({"tools": TOOLS.replace("Look up one", "Find one")}, "tools differ", 1),
        ({"state": {"accounts": {}}}, "state differs", 2),
        ({"max_steps": 3}, "max_steps differs", 2),
    ],
)
def test_an_edit_to_the_whole_suite_is_what_gets_compared(cli, server, edit, named, strict):
    base = cli.run(*graded_suite(server, 9), *models("p10")).path
    cli("report", base, "--save-baseline", "base.json")
    flags = graded_suite(server, 9, **edit)
    suite = Path("bank/suite.yaml")
    suite.write_text(suite.read_text().replace('"prompt": "8"', '"prompt": "18"'))
    new = cli.run(*flags, *models("p0")).path
    regraded = cli.run(base, "--suite", "bank", command="grade").path
    for old in (base, "base.json", regraded):
        result = cli("compare", old, new, "--gate", "--json")
        (found,) = result.json["candidates"]
        assert (result.status, found["tasks"], found["set_aside"]) == (1, 8, {"changed": 1})
        assert [named in warning for warning in found["warnings"]] == [True]
    assert cli("compare", base, new, "--gate", "--strict").status == strict
    assert "9 tasks changed" in cli.refused("resume", base)


def test_a_race_plays_every_task_once_before_any_twice(cli, server):
    flags = [*graded_suite(server, 12), *models("p10", "p0"), "--trials", 4, "--early-stop"]
    (found,) = cli("run", *flags, "--json").json["candidates"]
    assert (found["verdict"], found["tasks"], len(server.requests)) == ("worse", 12, 24)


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
