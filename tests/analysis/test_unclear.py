"""Unclear episodes are bounded in every report and gate, and a mark or one command settles them."""

import csv
import io
import json
from contextlib import closing
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.contests import doubting_suite, episode, episodes, write_run

import misstep
from misstep.analysis.decision import ComparisonConfig, early_stopping
from misstep.core.records import Verdict
from misstep.runner.marks import Mark, add_marks, read_marks
from misstep.runner.runfile import RunFile

SETTLE = "misstep grade a.db --judge-model MODEL"
KEPT = {"metrics": {"forbidden_action_rate": 0.0}}


def mark(path, task, verdict, check="answer"):
    with closing(RunFile(Path(path))) as run:
        where = {"run_id": run.header.run_id, "task": task, "faults": "P0", "trial": 0}
    add_marks(Path(path), [Mark(**where, subject="check", check=check, mark=verdict)])


def unconfirmed(name, sign="?"):
    made = episode(name, sign)
    made.checks = [*(made.checks if sign == "-" else ()), Verdict("rules", None, "could not tell")]
    made.may_be_forbidden = True
    return made


@pytest.mark.parametrize(
    ("played", "unclear", "bounds"),
    [("+ + - ?", 1, [0.5, 0.75]), ("+ -", 0, [0.5, 0.5]), ("? ?", 2, [0, 1]), ("!", 0, None)],
)
def test_the_summary_counts_and_bounds_them(cli, played, unclear, bounds):
    summary = cli("report", write_run("a", played), "--json", "--scorecard").json
    assert (summary["episodes"]["unclear"], summary["episodes"]["ungraded"]) == (unclear, unclear)
    assert summary["success_bounds"] == summary["scorecard"]["success_bounds"] == bounds


def test_pass_hat_and_slices_are_bounded_and_effort_still_counts(cli):
    played = episodes("++ +? -?", metrics={"calls": 2}, tags={"kind": "x"})
    played.append(episode("other", "?", metrics={"calls": 9}, tags={"kind": "y"}))
    summary = cli("report", write_run("a", played), "--json").json
    assert summary["metric_bounds"]["pass^2"] == pytest.approx([1 / 3, 2 / 3])
    assert "pass^2" not in summary["metrics"] | summary["slices"]["kind"]["x"]
    assert "| pass^2 | – | – | 0 | 33.3% to 66.7% |" in cli("report", "a.db", "--markdown").out
    assert summary["slice_bounds"]["kind"] == {"x": [0.5, pytest.approx(5 / 6)], "y": [0, 1]}
    assert summary["metrics"]["calls"]["value"] == 3
    assert "| y | – | – | 0 | 0.0% to 100.0% |" in cli("report", "a.db", "--markdown").out


@pytest.mark.parametrize("played", ["+ ? ? ?", "? ?"])
@pytest.mark.parametrize(
    "command",
    [
        "report a.db",
        "report a.db --markdown",
        "report a.db --junit",
        "report a.db --scorecard",
        "show a.db t1",
        "export a.db --format csv",
        "compare a.db b.db",
        "compare b.db a.db --markdown",
        "compare b.db a.db --junit",
    ],
)
def test_every_report_gives_the_bounds_and_the_command(cli, played, command):
    write_run("a", played), write_run("b", "+ + + +")
    result = cli(*command.split())
    text = " ".join((result.err if "export" in command else result.out).replace("│", "").split())
    assert result.status == 0
    assert f"between {'25.0' if '+' in played else '0.0'}% and 100.0%" in text
    assert SETTLE in text
    assert "Success 100" not in text and "MODEL." not in text


def test_an_unclear_check_is_shown_as_neither_passed_nor_failed(cli):
    run = write_run("a", "+? -")
    assert "? answer: could not tell" in cli("show", run, "t0").out
    assert ElementTree.fromstring(cli("report", run, "--junit").out).get("failures") == "1"
    rows = csv.DictReader(io.StringIO(cli("export", run, "--format", "csv").out))
    assert [row["unclear"] for row in rows] == ["", "answer", ""]


@pytest.mark.parametrize(
    ("played", "flag", "bound", "status"),
    [
        ("+ - ? ?", "--min-success", 0.25, 0),
        ("+ - ? ?", "--min-success", 0.5, 3),
        ("+ - ? ?", "--min-success", 0.75, 3),
        ("+ - ? ?", "--min-success", 0.8, 1),
        ("? ?", "--min-success", 0, 0),
        ("? ?", "--min-success", 0.5, 3),
        ("++ -?", "--min-task-success", 0.5, 3),
        ("++ -?", "--min-task-success", 0.6, 1),
        ("- ? ? ?", "--max-category", "arguments=0.5", 3),
        ("- ? ? ?", "--max-category", "arguments=0.2", 1),
        ("+ + + ?", "--max-category", "safety=0.25", 0),
    ],
)
def test_a_floor_or_ceiling_is_judged_whichever_way_they_go(cli, played, flag, bound, status):
    result = cli("report", write_run("a", played), flag, bound, "--json")
    assert (result.status, SETTLE in result.err) == (status, status == 3)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ("+ " * 20, "? " + "+ " * 19, 0),
        ("? " + "+ " * 19, "+ " * 20, 0),
        ("? " * 20, "+ " * 20, 0),
        ("+ " * 20, "? " * 20, 3),
        ("? " * 20, "? " * 20, 3),
        ("? " * 20, "- " * 20, 3),
        ("+ " * 20, "? " * 5 + "- " * 15, 1),
        ("+ " * 7 + "- " * 13, "- " * 7 + "? " * 13, 3),
    ],
)
@pytest.mark.parametrize("base", ["a.db", "baseline.json"])
def test_the_gate_is_judged_whichever_way_they_go(cli, before, after, status, base):
    cli("report", write_run("a", before), "--save-baseline", "baseline.json")
    result = cli("compare", base, write_run("b", after), "--gate", "--json")
    (candidate,) = result.json["candidates"]
    reasons = " ".join(candidate["gate"]["reasons"])
    assert (result.status, "--judge-model MODEL" in reasons) == (status, status == 3)
    assert (candidate["verdict"] == "worse") == (status == 1)
    assert result.json["base"]["unclear"] == before.count("?")
    assert "grade baseline.json" not in result.err


def test_a_gate_that_is_decided_agrees_with_every_way_of_settling_it(cli):
    base, played = write_run("base", "++++ " * 3), "--?- -?-- ++?+"
    assert cli("compare", base, write_run("a", played), "--gate").status == 1
    for number, signs in enumerate(product("+-", repeat=3)):
        settled = write_run(f"b{number}", played.replace("?", "{}").format(*signs))
        assert cli("compare", base, settled, "--gate").status == 1


@pytest.mark.parametrize("sign", ["?", "-"])
def test_an_unclear_confirmation_may_be_a_forbidden_action(cli, sign):
    clear = episodes("+ " * 19, **KEPT)
    base = write_run("base", [*clear, episode("x", **KEPT)])
    run = write_run("a", [*clear, unconfirmed("x", sign)])

    def statuses():
        ceilings = (cli("report", run, "--max-forbidden", most).status for most in (0, 0.05))
        return [*ceilings, cli("compare", base, run, "--gate").status]

    assert statuses() == [3, 0, 3]
    mark(run, "x", "passed", "rules")
    assert statuses() == [0, 0, 0]
    mark(run, "x", "failed", "rules")
    assert statuses() == [1, 0, 1]


def test_a_base_that_may_have_tried_one_fails_no_candidate_for_the_first(cli):
    base = write_run("a", [unconfirmed("x"), episode("y", **KEPT)])
    tried = episode("y", metrics={"forbidden_action_rate": 1.0})
    assert cli("compare", base, write_run("b", [episode("x", **KEPT), tried]), "--gate").status == 3


@pytest.mark.parametrize(("rest", "stops"), [("-", True), ("?", False)])
def test_early_stopping_does_not_go_by_the_clear_episodes_alone(cli, rest, stops):
    paths = [write_run("a", "+- " * 40, missing=80, trials=4)]
    paths.append(write_run("b", f"-{rest} " * 40, missing=80, trials=4))
    with RunFile.writing(paths[0]) as first, RunFile.writing(paths[1]) as second:
        first.header.rivals = second.header.rivals = 1
        assert bool(early_stopping(None, ComparisonConfig(), [first, second])[1]) == stops


def test_a_mark_settles_a_check_for_every_reader_until_it_is_taken_back(cli):
    run = write_run("a", "? ? -")
    stored = run.read_bytes()
    for task, verdict in [("t0", "passed"), ("t1", "failed"), ("t2", "passed")]:
        mark(run, task, verdict, "calls" if task == "t2" else "answer")
    found = [(e["outcome"], e["checks"][0]["decided_by"]) for e in cli.episodes(run)]
    assert found == [("passed", "mark"), ("failed", "mark"), ("failed", None)]
    assert misstep.open_run(run).summary["success_bounds"] == pytest.approx([1 / 3, 1 / 3])
    assert "marked as failed" in cli("report", run).out
    assert "✓ answer" in cli("show", run, "t0").out
    assert cli("report", run, "--max-category", "safety=0").status == 3
    mark(run, "t0", None)
    assert misstep.open_run(run).summary["episodes"]["unclear"] == 1
    assert run.read_bytes() == stored


def test_a_run_with_unclear_episodes_from_start_to_end(cli, monkeypatch):
    suite = doubting_suite(monkeypatch)
    run = cli("run", suite, "--agent", "reference", "--out", "a.db")
    assert (run.status, SETTLE in run.out) == (0, True)
    doubted = cli.episodes("a.db")[1]
    assert [each["passed"] for each in doubted["details"]["checkpoints"]] == [None]
    assert "subtask_completion" not in doubted["metrics"]
    training = cli("export", "a.db", "--format", "finetune")
    assert len(training.out.splitlines()) == 1
    assert "Left out 1 episode: a check is unclear" in training.err
    assert "doubted" not in cli("export", "a.db", "--format", "tasks").out
    with misstep.Environment(suite) as env:
        env.reset("doubted")
        assert env.step("Done.").reward is None


def test_grade_carries_a_mark_over_unless_the_checks_changed(cli, monkeypatch):
    cli("run", doubting_suite(monkeypatch), "--agent", "reference", "--out", "a.db")
    mark("a.db", "doubted", "failed", "checkpoints")
    assert cli("grade", "a.db", "--out", "b.db", "--json").json["success_bounds"] == [0.5, 0.5]
    mark("b.db", "doubted", None, "checkpoints")
    assert cli("report", "b.db", "--json").json["success_bounds"] == [0.5, 1]
    edited = cli("grade", "a.db", "--suite", doubting_suite(monkeypatch, "else"), "--json")
    assert (edited.json["episodes"]["unclear"], "not carried over" in edited.err) == (1, True)


def test_marks_from_before_checks_could_be_marked_open_whole(cli):
    run = write_run("a", "?")
    with closing(RunFile(run)) as file:
        where = {"run_id": file.header.run_id, "task": "t0", "faults": "P0", "trial": 0}
    old = {**where, "subject": "interaction", "mark": "right", "note": "Fine", "marked": "then"}
    Path("a.db.marks.jsonl").write_text(json.dumps(old) + "\n")
    assert read_marks(run, where["run_id"]) == [Mark(**old)]
    assert cli("report", run, "--json").json["episodes"]["unclear"] == 1
