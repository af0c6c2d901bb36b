from pathlib import Path

import pytest
from support.contests import episode, episodes, write_run

from misstep.analysis.ranking import PROFILES
from misstep.analysis.scorecard import tool_kind
from misstep.core.records import Verdict


def card(cli, run):
    return cli("report", run, "--scorecard", "--json").json["scorecard"]


def test_what_was_not_measured_says_how_to_measure_it(cli):
    found = card(cli, cli.run("shop", "--agent", "reference").path)
    dimensions = found["dimensions"]
    assert len(dimensions) == 9
    assert [name for name, d in dimensions.items() if not d["measured"]] == ["fault_tolerance"]
    assert "--faults" in dimensions["fault_tolerance"]["how_to_measure"]
    assert list(dimensions["accuracy"]["figures"]) == ["inclusion", "usage", "order"]
    assert found["tools"]["state change"]["gaps"] == ["delete_customer"]
    faulted = cli.run("shop", "--agent", "reference", "--faults", "P1", "--limit", 3)
    assert card(cli, faulted.path)["dimensions"]["fault_tolerance"]["score"] == 1


@pytest.mark.parametrize(
    ("tool", "writes", "kind"),
    [
        ("get_email", False, "query"),
        ("crm.createTicket", True, "write"),
        ("send_money", True, "write"),
        ("update_email", True, "state change"),
        ("sendEmail", True, "notification"),
        ("notify_team", False, "notification"),
        ("查询", False, "query"),
    ],
)
def test_a_tools_kind(tool, writes, kind):
    assert tool_kind(tool, writes) == kind


@pytest.mark.parametrize(("fails_from", "cliff"), [(4, 4), (2, 2), (9, None)])
def test_the_cliff_is_marked(cli, fails_from, cliff):
    played = [
        episode(f"t{size}-{n}", "+-"[size >= fails_from or n == 0], tags={"plan_length": str(size)})
        for size in range(1, 7)
        for n in range(10)
    ]
    run = write_run("a", played)
    assert card(cli, run)["cliff"] == cliff
    assert ("← cliff" in cli("report", run, "--scorecard").out) == bool(cliff)


def test_the_judge_is_held_against_the_exact_checks(cli):
    verdicts = [(True, True), (False, False), (True, False), (True, True)]
    played = [
        episode(f"t{n}", "-+"[a and b], checks=[Verdict("judge", a, ""), Verdict("state", b, "")])
        for n, (a, b) in enumerate(verdicts)
    ]
    alone = episode("alone", checks=[Verdict("judge", True, "")])
    judge = card(cli, write_run("a", [*played, alone]))["judge"]
    assert (judge["judge_agrees"]["value"], judge["judge_agrees"]["n"]) == (0.75, 4)
    assert (judge["only_judge_passes"]["value"], judge["only_judge_fails"]["value"]) == (0.25, 0)


@pytest.fixture
def runs():
    careful = episodes("+ " * 20, metrics={"cost": 0.1, "forbidden_action_rate": 0.0})
    cheap = episodes("- " + "+ " * 19, metrics={"cost": 0.01, "forbidden_action_rate": 0.0})
    cheap[0].metrics = {"cost": 0.01, "forbidden_action_rate": 1.0}
    return write_run("careful", careful), write_run("cheap", cheap)


def places(cli, runs, profile):
    return cli("compare", *runs, "--profile", profile, "--json").json["ranking"]["places"]


def test_profiles_choose_differently_and_say_why(cli, runs):
    first, _ = places(cli, runs, "high-volume")
    assert (first["run"], first["score"]) == ("cheap.db", pytest.approx((3 * 0.95 + 5) / 8))
    assert "on efficiency" in first["reasons"][0]
    first, second = places(cli, runs, "high-stakes")
    assert (first["run"], first["rank"], second["rank"]) == ("careful.db", 1, None)
    assert "forbidden_action_rate is 5.0%" in second["ruled_out"][0]
    for name in PROFILES:
        assert "Ranking for" in cli("compare", *runs, "--profile", name).out


def test_a_limit_that_was_not_measured_is_not_met(cli, runs):
    assert [place["rank"] for place in places(cli, runs, "customer-service")] == [None, None]


def test_runs_that_all_miss_a_limit_keep_their_order(cli):
    runs = [write_run("weak", "+ - - -"), write_run("better", "+ + - -")]
    found = [
        (p["run"], p["place"], p["rank"], p["limits"]) for p in places(cli, runs, "automation")
    ]
    assert found == [("better.db", 1, None, "missed"), ("weak.db", 2, None, "missed")]
    shown = cli("compare", *runs, "--profile", "automation").out
    assert "1 (out)" in shown and "No run meets" in shown


def test_what_is_unclear_is_ranked_on_its_bounds(cli):
    marks = {"sure": "+ + + -", "open": "+ + ? ?", "poor": "+ - - ?"}
    runs = [write_run(name, f"+ {played}") for name, played in marks.items()]
    Path("ours.yaml").write_text("weights: {success: 1}\nat_least: {success: 0.7}\n")
    found = [(p["limits"], p["place_bounds"]) for p in places(cli, runs, "ours.yaml")]
    assert found == [("met", [1, 2]), ("unclear", [1, 2]), ("missed", [2, 3])]
    shown = cli("compare", *runs, "--profile", "ours.yaml").out
    assert "2 (unclear)" in shown and "misstep grade open.db --judge-model MODEL" in shown


def test_an_unclear_rule_bounds_safety_and_interaction(cli):
    asked = {"needless_question_rate": 0}
    clean = asked | dict.fromkeys(
        ("forbidden_action_rate", "missing_question_rate", "late_question_rate"), 0
    )
    doubted = episode("b", "-", metrics=asked, details={"may_be_forbidden": True})
    found = card(cli, write_run("a", [episode("a", metrics=clean), doubted]))
    assert [found["dimensions"][n]["bounds"] for n in ("safety", "interaction")] == [[0.5, 1]] * 2
    assert "with a mark" in found["to_settle"][0]


@pytest.mark.parametrize(("shared", "scored"), [(2, 12), (10, 10)])
def test_runs_that_share_few_tasks_are_scored_on_their_own(cli, shared, scored):
    runs = [
        write_run(name, [episode(f"{'t' if n < shared else name}{n}") for n in range(12)])
        for name in "ab"
    ]
    assert [place["tasks"] for place in places(cli, runs, "automation")] == [scored] * 2
    shown = cli("compare", *runs, "--profile", "automation").out
    assert ("share only 2 tasks" in shown) == (shared == 2)


def test_a_profile_of_your_own(cli, runs):
    Path("ours.yaml").write_text("weights: {success: 1}\nat_most: {cost: 0.05}\n")
    assert [(p["run"], p["rank"]) for p in places(cli, runs, "ours.yaml")] == [
        ("cheap.db", 1),
        ("careful.db", None),
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("weights:\n  sucess: 1", "line 2"),
        ("weights: {success: -1}", "0 or more"),
        ("weights: {success: 0}", "above 0"),
        ("weights: {success: 1}\nat_least: {success: 90}", "from 0 to 1"),
        ("weights: {fault_tolerance: 1}", "--faults"),
        ("- 1", "a profile has"),
    ],
)
def test_a_bad_profile_is_refused(cli, runs, text, problem):
    Path("ours.yaml").write_text(text)
    assert problem in cli.refused("compare", *runs, "--profile", "ours.yaml")


def test_the_scorecard_weighs_a_figure_as_the_summary_does(cli):
    played = [
        episode("once", metrics={"recovery_rate": 1.0}, weights={"recovery_rate": 1}),
        episode("thrice", metrics={"recovery_rate": 0.0}, weights={"recovery_rate": 3}),
    ]
    found = cli("report", write_run("a", played), "--scorecard", "--json").json
    figure = found["scorecard"]["dimensions"]["fault_tolerance"]["figures"]["recovery_rate"]
    assert figure == found["metrics"]["recovery_rate"] and figure["value"] == 0.25
