"""Tables of metrics by tags: a suite's own, and those that a user asks for."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import gta, traject
from support.contests import episode, episodes, write_run

import misstep
from misstep.core.records import Misstep

FORMAT_1_RUN = Path(__file__).parents[1] / "shipping" / "format1" / "run.db"


def figures(table):
    """A table's figures, by player, each tag's value and metric."""
    return {(f["player"], *f["tags"].values(), f["metric"]): f for f in table["figures"]}


def values(table):
    return {key: f["estimate"] and f["estimate"]["value"] for key, f in figures(table).items()}


def tables(cli, *arguments):
    return cli("report", *arguments, "--tables", "--json").json["tables"]


def words(text):
    return " ".join(text.replace("│", "").split())


def test_every_figure_is_the_one_in_the_summarys_slices(cli):
    chance = random.Random(0)
    played = [
        episode(
            f"t{number}{suffix}",
            chance.choice("+++--!?"),
            trial,
            faults=faults,
            tags={"area": f"a{number % 3}", "mode": mode},
            metrics={"usage": chance.random(), "calls": chance.randrange(9)},
            weights={"usage": chance.randrange(1, 4)},
        )
        for number in range(9)
        for mode, suffix in (("dual", ""), ("solo", "@solo"))
        for faults in ("P0", "P1")
        for trial in range(2)
    ]
    run = write_run("a", played)
    summary = cli("report", run, "--json").json
    for tag in ("area", "faults", "mode"):
        (table,) = tables(cli, run, "--by", tag, "--metric", "success,usage,calls,pass^2")
        assert len(table["figures"]) == 4 * len(summary["slices"][tag])
        for (_, value, metric), figure in figures(table).items():
            assert figure["estimate"] == pytest.approx(summary["slices"][tag][value].get(metric))
            if metric == "success":
                assert figure["bounds"] == pytest.approx(summary["slice_bounds"][tag][value])
        assert any("Solo episodes" in note for note in table["notes"]) == (tag != "mode")


def test_errored_and_unclear_episodes_are_neither_passes_nor_failures(cli):
    marks = {"a": "+-?!", "b": "?", "c": "!"}
    played = [
        episode(f"{t}{n}", m, tags={"area": t}) for t in marks for n, m in enumerate(marks[t])
    ]
    result = cli("report", write_run("m", played), "--by", "area")
    assert result.status == 3
    assert (
        "a openai/m 50.0% (9.5–90.5) n=2 [33.3–66.7%] b openai/m unclear [0.0–100.0%] Each"
        in words(result.out)
    )
    assert "2 errored and 2 unclear, and so neither passed nor failed" in words(result.out)


def test_several_agents_get_the_suites_table_in_every_format(cli):
    flags = ["-o", "per_level=1", "-o", "levels=C1,C2", "--faults", "P0,P1", "--out", "m"]
    out = words(cli("run", "maze", "--agent", "reference", "--agent", "idle", *flags).out)
    assert "maze: Success, by level and faults level Run P0 P1 C1 agent reference 100.0%" in out
    runs = sorted(Path().glob("m-*.db"))
    (table,) = cli("compare", *runs, "--json").json["tables"]
    found = values(table)
    assert found["agent reference", "(all)", "P1", "recovery_rate"] == 1
    assert found["agent idle", "C2", "P1", "recovery_rate"] is None  # it never met its fault
    assert found["agent idle", "C2", "P1", "success"] == 0 and table["notes"] == []
    assert "| C2 | agent idle | – | – |" in cli("compare", *runs, "--markdown").out
    rows = list(csv.DictReader(io.StringIO(cli("compare", *runs, "--csv").out)))
    assert [row["value"] for row in rows] == [
        str(v) if v is not None else "" for v in found.values()
    ]
    assert "maze: Recovery cost" in cli("report", runs[0]).out
    assert "maze: Recovery cost" in cli("report", runs[0], "--markdown").out
    assert misstep.open_run(runs[0]).summary["tables"][0]["by"] == table["by"]


def test_trajects_ceiling_is_of_the_tasks_in_the_table(cli, monkeypatch):
    lyrics, (request, missing) = traject.PARALLEL["Music"]
    monkeypatch.setitem(traject.PARALLEL, "Music", [lyrics, (request, [*missing, traject.OSLO])])
    traject.write_data()
    flags = ["--data", "data", "--agent", "reference"]
    both, by_calls = cli.run("traject/parallel", *flags).summary["tables"]
    assert both["by"] == {"wording": ["simple", "hard"]}
    assert figures(both)["agent reference", "hard", "traject.em"]["ceiling"] == 3 / 4
    ceilings = {key[1:]: figure["ceiling"] for key, figure in figures(by_calls).items()}
    assert [ceilings[calls, "hard", "traject.em"] for calls in "12"] == [None, 1 / 2]
    for figure in by_calls["figures"]:
        assert figure["estimate"]["value"] == (figure["ceiling"] or 1)
    chain = cli.run("traject/sequential", *flags)
    out = words(cli("report", chain.path, "--tables").out)
    assert "ceiling 66.7%" in out  # its gold repeats a tool, which Inclusion counts once
    assert "Not measured: Traj-Satisfy (use --judge-model)" in out


def test_one_agents_runs_of_simple_and_hard_share_a_row(cli):
    def run(wording, solvable):
        played = episodes(
            "+", metrics={"traject.em": 1, "traject.max_em": float(solvable == "yes")}
        )
        return write_run(
            wording + solvable, played, suite=f"traject/parallel-{wording}", model="x/m"
        )

    simple, hard, other = run("simple", "yes"), run("hard", "yes"), run("hard", "no")
    out = words(cli("report", simple, hard, "--tables").out)
    assert "x/m 100.0% (20.7–100.0) n=1 100.0% (20.7–100.0) n=1" in out and "ceiling" not in out
    assert "ceiling, x/m (hardno.db) 0.0%" in words(cli("report", hard, other, "--tables").out)


def test_pass_hats_go_by_domain_and_mode_in_runs_and_baselines(cli):
    played = episodes("+++++ ++++- -----", tags={"mode": "dual"})
    played += [episode("t0@solo", mark, n, tags={"mode": "solo"}) for n, mark in enumerate("+?")]
    telecom = write_run("a", played, suite="tau2/telecom")
    airline = write_run("b", episodes("+ -", tags={"mode": "oracle"}), suite="tau2/airline")
    (table,) = tables(cli, telecom, airline)
    found = values(table)
    assert list(table["metrics"]) == [f"pass^{k}" for k in range(1, 6)]
    assert found["openai/a", "telecom", "dual", "pass^2"] == pytest.approx((1 + 0.6) / 3)
    assert found["openai/b", "airline", "oracle", "pass^1"] == 0.5
    assert found["openai/b", "airline", "oracle", "pass^2"] is None
    assert figures(table)["openai/a", "telecom", "solo", "pass^2"]["bounds"] == [0, 1]
    cli("report", telecom, "--save-baseline", "base.json")
    (own,), (saved,) = tables(cli, telecom), tables(cli, "base.json")
    assert [f | {"run": "a.db"} for f in saved["figures"]] == own["figures"]


def test_a_baseline_without_tags_gives_what_it_holds(cli):
    played = [
        episode(n, m, tags={"area": n}, metrics={"subtask_completion": 1}) for n, m in ("a+", "b-")
    ]
    run = write_run("m", played, suite="workflows")
    cli("report", run, "--save-baseline", "base.json")
    saved = json.loads(Path("base.json").read_text())
    for task in saved["tasks"].values():
        del task["cells"][0]["tags"]
    Path("base.json").write_text(json.dumps(saved))
    (table,) = cli("compare", "base.json", run, "--json").json["tables"]
    found = values(table)
    assert found["openai/m (base.json)", "(all)", "success"] == 0.5
    assert found["openai/m (base.json)", "(all)", "subtask_completion"] is None
    assert found["openai/m (m.db)", "b", "subtask_completion"] == 1
    assert not any("same tasks" in note for note in table["notes"])


def test_vakra_has_the_plain_mean_and_the_first_stage_that_broke(cli):
    def failed(name, capability, blame, category, kind):
        made = episode(name, "-", tags={"capability": capability})
        return replace(made, misstep=Misstep(0, blame, category, kind, ""))

    played = [episode(f"p{n}", tags={"capability": str(n)}) for n in (1, 2, 3, 4)]
    played += [
        failed("a", "1", "agent", "tool_selection", "wrong_tool"),
        failed("b", "1", "agent", "arguments", "missing_argument"),
        failed("c", "1", "agent", "arguments", "wrong_value"),
        failed("d", "2", "task", "arguments", "missing_information"),
        episode("e", "?", tags={"capability": "3"}),
    ]
    scores, stages = tables(cli, write_run("m", played, suite="vakra/all"))
    mean = figures(scores)["openai/m", "(mean)", "success"]
    assert mean["estimate"]["value"] == (1 / 4 + 1 / 2 + 1 + 1) / 4
    assert mean["bounds"] == [(1 / 4 + 1 / 2 + 1 / 2 + 1) / 4, mean["estimate"]["value"]]
    assert list(values(stages).values())[:10] == [1 / 4, 1 / 4, 1 / 4, 0, 0, 0, 0, 0, 0, 1 / 2]
    scores, _ = tables(cli, write_run("few", played[:3], suite="vakra/all"))
    assert "The mean needs every capability: 1, 2, 3, 4." in scores["notes"]


def test_gta_has_its_own_figures_with_those_that_are_derived(cli):
    ran = cli.run(*gta.atomic_data(gta.receipt()), "--agent", "reference")
    (table,) = ran.summary["tables"]
    measured = {f["metric"]: f["estimate"] for f in table["figures"] if f["estimate"]}
    assert list(measured) == ["gta.inst_acc", "gta.tool_acc", "gta.arg_acc", "gta.summ_acc"]
    assert measured.items() <= ran.summary["metrics"].items()


@pytest.mark.parametrize(
    ("other", "changed", "note"),
    [
        (episodes("+"), (), "same tasks (openai/a has 2; openai/b has 1; 1 in common)"),
        (episodes("+ !"), (), "same tasks (openai/a has 2; openai/b has 1; 1 in common)"),
        (episodes("+ +", faults="P1"), (), "same fault conditions"),
        (episodes("+ +"), ["t1"], "different versions of 1 task"),
    ],
)
def test_runs_that_are_not_alike_are_said_not_to_be(cli, other, changed, note):
    (table,) = tables(cli, write_run("a", "+ -"), write_run("b", other, changed))
    assert note in table["notes"][0]


def test_unknown_names_are_refused_and_known_ones_are_not_measured(cli):
    run = write_run("a", episodes("+", tags={"area": "x"}, metrics={"mine": 3}))
    assert "unknown tag 'aera'. Did you mean 'area'?" in cli.refused("report", run, "--by", "aera")
    assert "unknown metric 'min'. Did you mean 'mine'?" in cli.refused(
        "compare", run, run, "--metric", "min"
    )
    (table,) = tables(cli, run, "--metric", "mine, cost", "--metric", "pass^3")
    assert list(values(table).values()) == [3, None, None]
    assert table["notes"] == ["Not measured: cost, pass^3."]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report", "a.db", "--csv", "--json"], "choose one of"),
        (["report", "a.db", "--junit", "--by", "area"], "JUnit holds no table"),
        (["report", "a.db", "--tables", "--min-success", "1"], "with tables, report takes only"),
        (["run", "--dry-run", "--csv"], "a dry run measures nothing"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(cli, arguments, message):
    assert message in cli.refused(*arguments)


def test_a_run_prints_the_table_that_it_is_asked_for(cli):
    flags = ["run", "shop", "--agent", "idle", "--limit", "1"]
    assert "shop, by faults faults Run calls P0 agent idle 0.00" in words(
        cli(*flags, "--metric", "calls", "--by", "faults").out
    )
    (row,) = csv.DictReader(io.StringIO(cli(*flags, "--csv").out))
    assert (row["metric"], row["value"], row["n"]) == ("success", "0.0", "1")


def test_a_run_of_the_first_release_has_tables(cli):
    Path("old.db").write_bytes(FORMAT_1_RUN.read_bytes())
    (table,) = tables(cli, "old.db", "--by", "faults")
    slices = cli("report", "old.db", "--json").json["slices"]["faults"]
    assert [f["estimate"] for f in table["figures"]] == [s.get("success") for s in slices.values()]


def test_outside_text_stays_text_and_wide_tables_fit_100_columns(cli):
    metrics = {f"metric_{n}": 0.5 for n in range(9)}
    tags = {"area": "=1+1|[red]\x1b[2J"}
    run = write_run("a", episodes("+ -", metrics=metrics, tags=tags), model="x/" + "long-" * 20)
    asked = ["report", run, "--by", "area", "--metric", ",".join(metrics)]
    out = cli(*asked).out
    assert max(map(len, out.splitlines())) <= 100 and out.count("50.0% n=2") == 9
    assert "[red]" in out and "\x1b" not in out
    assert r"=1+1\|\[red\]" in cli(*asked, "--markdown").out
    assert next(csv.DictReader(io.StringIO(cli(*asked, "--csv").out)))["tag.area"].startswith("'=")
