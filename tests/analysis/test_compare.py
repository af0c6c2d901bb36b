from pathlib import Path

import pytest
from support.contests import episode, episodes, write_run
from support.shared import shared
from support.tau2 import data_folder

GOOD, BAD = "+ " * 20, "- " * 8 + "+ " * 12


def only(result):
    (candidate,) = result.json["candidates"]
    return candidate


def test_a_clear_drop_is_worse_and_fails_only_the_gate(cli):
    base, new = write_run("a", GOOD), write_run("b", BAD)
    result = cli("compare", base, new, "--json")
    found = only(result)
    assert (result.status, found["verdict"], found["tasks"]) == (0, "worse", 20)
    assert found["difference"]["low"] < found["difference"]["value"] == -0.4
    assert found["p"] == pytest.approx(2 / 2**8)
    assert (found["regressed"], found["fixed"]) == ([f"t{n}" for n in range(8)], [])
    assert found["missteps"] == {"arguments": {"base": 0, "candidate": 0.4}}
    assert cli("compare", base, new, "--gate").status == 1
    back = cli("compare", new, base, "--gate", "--json")
    assert (back.status, only(back)["verdict"], len(only(back)["fixed"])) == (0, "better", 8)


def test_many_trials_of_few_tasks_are_too_little_data_about_other_tasks(cli):
    base, new = write_run("a", "++++++++ " * 4), write_run("b", "-------- " * 4)
    result = cli("compare", base, new, "--gate")
    assert result.status == 1 and "On these very tasks it is worse" in result.out
    assert "too little data" in result.out and "about 2 more tasks" in result.out


def test_one_task_that_now_passes_is_better_here_and_undecided_elsewhere(cli):
    out = cli("compare", write_run("a", "--------"), write_run("b", "++++++++")).out
    assert "better on these tasks, undecided on others" in out and "Improved (1): t0" in out


def test_a_narrow_interval_is_not_called_too_little_data(cli):
    base, new = write_run("a", "+ " * 400), write_run("b", "- " + "+ " * 399)
    assert "any difference is under 2 points" in cli("compare", base, new).out


def test_a_margin_asks_for_proof_that_the_drop_is_small(cli):
    base, new = write_run("a", GOOD), write_run("b", GOOD)
    narrow = cli("compare", base, new, "--gate", "--margin", 0.05)
    assert narrow.status == 1 and "about 42 more tasks could clear it" in narrow.out
    assert cli("compare", base, new, "--margin", 0.2).status == 0
    assert cli("compare", write_run("c", "+ " * 62), "c.db", "--margin", 0.05).status == 0
    assert "a rate from 0 to 1" in cli.refused("compare", base, new, "--margin", 5)


def test_many_candidates_are_corrected_for(cli):
    base, new = write_run("a", GOOD), write_run("b", "- " * 6 + "+ " * 14)
    assert only(cli("compare", base, new, "--json"))["verdict"] == "worse"
    first = cli("compare", base, new, base, "--json").json["candidates"][0]
    assert (first["verdict"], first["p"]) == ("undecided", 2 * first["p_uncorrected"])


@pytest.mark.parametrize("marks", ["+ + ! ! ! ! ! !", "! " * 8])
def test_an_outage_on_either_side_never_passes(cli, marks):
    whole, broken = write_run("a", "+ " * 8), write_run("b", marks)
    for pair in [(whole, broken), (broken, whole)]:
        result = cli("compare", *pair, "--gate", "--json")
        assert (result.status, only(result)["verdict"]) == (3, "incomplete")
        assert "never passes" in only(result)["gate"]["reasons"][0]
        assert cli("compare", *pair).status == cli("compare", *pair, "--junit").status == 3


def test_incomplete_wins_over_worse(cli):
    base, new = write_run("a", GOOD), write_run("b", BAD, missing=1)
    assert cli("compare", base, new, "--gate").status == 3


def test_added_and_changed_tasks_are_set_aside_and_counted(cli):
    base = write_run("a", [*episodes("+ + +"), episode("gone")])
    new = write_run("b", [*episodes("+ - +"), episode("new", "-")], changed=["t1"])
    found = only(cli("compare", base, new, "--json"))
    assert (found["tasks"], found["regressed"]) == (2, [])
    assert found["set_aside"] == {"changed": 1, "removed": 1, "added": 1}
    assert only(cli("compare", base, new, "--keep-changed", "--json"))["regressed"] == ["t1"]


def test_nothing_in_common_or_no_run_is_refused(cli):
    base = write_run("a", "+")
    assert "no task in common" in cli.refused("compare", base, write_run("b", [episode("x")]))
    assert "--keep-changed" in cli.refused("compare", base, write_run("c", "+", changed=["t0"]))
    for content in (b"", b"hello", b"{}", b"\xff\x00", b"SQLite format 3\0" + bytes(200)):
        Path("x").write_bytes(content)
        assert "not a Misstep run file" in cli.refused("compare", base, "x")
    assert "no run file" in cli.refused("compare", "absent", base)
    assert "candidate" in cli.refused("compare", base)


@pytest.mark.parametrize(
    "setting",
    [
        {"user_model": "openai/u"},
        {"judge_model": "openai/j"},
        {"temperature": 1.0},
        {"max_steps": 3},
        {"retries": 0},
        {"faults": "P0,P1"},
    ],
)
def test_other_conditions_warn_or_refuse(cli, setting):
    base, new = write_run("a", GOOD), write_run("b", GOOD, **setting)
    name = next(iter(setting)).replace("_", "-")
    assert f"Warning: {name} differs" in cli("compare", base, new).out
    assert name in cli.refused("compare", base, new, "--strict")
    assert not only(cli("compare", base, write_run("c", GOOD), "--strict", "--json"))["warnings"]


def test_faults_pair_with_their_like(cli):
    base = write_run("a", GOOD)
    new = write_run("b", episodes(GOOD) + episodes(BAD, faults="P2"))
    found = only(cli("compare", base, new, "--json"))
    assert found["difference"]["value"] == 0 and "P2" in found["warnings"][0]


def test_solo_episodes_are_never_merged_with_conversations(cli):
    def run(name, solo, talk="+"):
        alone = episode("t0@solo", solo, tags={"mode": "solo"})
        return write_run(name, [alone, *episodes(talk, tags={"mode": "conversation"})])

    found = only(cli("compare", run("a", "+"), run("b", "-"), "--json"))
    assert (found["tasks"], found["regressed"], found["set_aside"]) == (1, [], {"solo": 1})
    assert only(cli("compare", "a.db", run("c", "-", ""), "--json"))["regressed"] == ["t0@solo"]
    same_id = write_run("d", episodes("+", tags={"mode": "solo"}))
    assert "no task in common" in cli.refused("compare", "a.db", same_id)


def test_a_task_and_its_unfamiliar_twin_count_once(cli):
    run = write_run("a", [episode("t"), episode("t@unfamiliar", "-")])
    found = only(cli("compare", run, run, "--json"))
    assert (found["tasks"], found["success"]["value"]) == (1, 0.5)


def test_a_critical_task_must_meet_every_fault_that_the_base_met(cli):
    clean, faulty = (episode("pay", faults=f, tags={"critical": "true"}) for f in ("P0", "P1"))
    base, new = write_run("a", [clean, faulty]), write_run("b", [clean])
    result = cli("compare", base, new, "--gate")
    assert result.status == 1 and "pay (not graded under P1)" in result.out
    assert cli("compare", new, base, "--gate").status == 0


@pytest.mark.parametrize(
    "tags", [{"critical": "true"}, {"priority": "critical"}, {"Critical": "true"}]
)
def test_a_critical_task_may_never_regress_or_vanish(cli, tags):
    def run(name, marks, **more):
        pay = [episode("pay", mark, trial, tags=tags) for trial, mark in enumerate(marks)]
        return write_run(name, episodes(GOOD) + pay, **more)

    base = run("a", "++++")
    assert cli("compare", base, run("same", "++++"), "--gate").status == 0
    for new in (run("b", "+++-"), run("c", ""), run("d", "++++", changed=["pay"])):
        result = cli("compare", base, new, "--gate")
        assert result.status == 1 and "1 critical task" in result.out


def test_floors_and_ceilings_bind_a_candidate_and_a_lone_run(cli):
    played = episodes("+-+- ++++", category="safety", metrics={"forbidden_action_rate": 0.0})
    played[0].metrics = {"forbidden_action_rate": 1.0}
    run = write_run("a", played)
    for flag, holds, fails in [
        ("--min-success", 0.75, 0.76),
        ("--min-task-success", 0.5, 0.6),
        ("--max-category", "safety=0.25", "safety=0.2"),
        ("--max-forbidden", 0.125, 0),
    ]:
        for command in (["report", run], ["compare", run, run]):
            assert [cli(*command, flag, bound).status for bound in (holds, fails)] == [0, 1]
    unruled = cli("report", write_run("b", GOOD), "--max-forbidden", 0)
    assert unruled.status == 1 and "not measured" in unruled.err
    assert "Did you mean 'safety'" in cli.refused("report", run, "--max-category", "safty=0")
    assert "CATEGORY=R" in cli.refused("report", run, "--max-category", "safety")


def test_a_baseline_file_stands_in_for_its_run(cli):
    base = write_run("a", episodes(GOOD, metrics={"cost": 0.01}, tags={"critical": "true"}))
    new = write_run("b", episodes(BAD, metrics={"cost": 0.02}))
    for _ in range(2):
        assert cli("report", base, "--save-baseline", "base.json").status == 0
    assert len(Path("base.json").read_text().splitlines()) == 23  # a line for each task
    whole, small = (only(cli("compare", b, new, "--gate", "--json")) for b in (base, "base.json"))
    assert whole == small and small["effort"]["cost"] == pytest.approx(
        {"base": 0.01, "candidate": 0.02}
    )
    assert "not overwritten" in cli.refused("report", base, "--save-baseline", new)
    assert "incomplete" in cli.refused("report", write_run("c", "+ !"), "--save-baseline", "c")
    Path("base.json").write_text(Path("base.json").read_text().replace('"graded":1', '"graded":0'))
    assert "cannot have passed" in cli.refused("compare", "base.json", new)


def test_a_series_shows_its_trend(cli):
    runs = [write_run(f"v{n}", "- " * (4 * n) + "+ " * (40 - 4 * n)) for n in range(4)]
    found = cli("compare", *runs, "--trend", "--json").json
    assert found["trend"]["slope"]["value"] == pytest.approx(-0.1)
    assert found["trend"]["slope"]["high"] < 0
    assert [run["success"]["value"] for run in found["standings"]] == [1, 0.9, 0.8, 0.7]
    assert "falling" in cli("compare", *runs, "--trend").out


def test_recorded_airline_runs_compare_on_the_tasks_they_share(cli):
    base, new = (
        cli.run(
            shared("data", "tau2", "recorded", f"airline_{model}.json.gz"),
            *("--data", data_folder()),
            command="grade",
        )
        for model in ("gpt-4o", "claude-sonnet-4-5")
    )
    old, now = ({e["task"]: e["metrics"]["tau2.reward"] for e in r.episodes} for r in (base, new))
    gaps = [now[task] - old[task] for task in old.keys() & now.keys()]
    result = cli("compare", base.path, new.path, "--json")
    found = only(result)
    assert (result.status, found["verdict"], found["tasks"]) == (0, "better", len(gaps))
    assert found["difference"]["value"] == pytest.approx(sum(gaps) / len(gaps))
    assert found["warnings"][0].startswith("user-model differs")


def test_a_newer_baseline_is_refused_as_such_whatever_its_shape(cli):
    Path("new.json").write_text('{"misstep_baseline": 2, "tasks": []}')
    assert "newer" in cli.refused("compare", "new.json", write_run("b", "+ +"))
