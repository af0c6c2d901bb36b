from support.bank import task, write_suite
from support.contests import write_run


def test_a_label_names_the_run_everywhere(cli):
    suite = write_suite([task([], says=["x"])])
    ran = cli("run", suite, "--agent", "idle", "--label", "main", "--out", "a.db")
    assert "main: " in ran.out and "played by agent idle" in ran.out
    assert cli.run("a.db", command="grade").summary["player"] == "main"
    cli("grade", "a.db", "--label", "regraded", "--out", "b.db")
    cli("report", "a.db", "--save-baseline", "a.json")
    found = cli("compare", "a.json", "b.db", "--json", "--metric", "success").json
    assert (found["base"]["player"], found["candidates"][0]["player"]) == ("main", "regraded")
    assert {figure["player"] for figure in found["tables"][0]["figures"]} == {"main", "regraded"}
    ranking = cli("compare", "a.db", "b.db", "--json", "--profile", "automation").json["ranking"]
    assert {place["player"] for place in ranking["places"]} == {"main", "regraded"}
    assert cli("verify", "a.db", "--json").json["player"] == "agent idle"  # of a changed agent


def test_each_of_several_runs_adds_what_sets_it_apart(cli):
    words = ("run", write_suite([task([], says=["x"])]), "--agent", "idle", "--agent", "reference")
    found = cli(*words, "--label", "pr", "--json").json
    assert [run["player"] for run in found["standings"]] == ["pr, idle", "pr, reference"]


def test_a_blank_label_is_none_and_a_label_holds_no_secret(cli, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-4711")
    runs = write_run("m-1B", "+", label=" "), write_run("m-7B", "+", label="x hunter2-4711")
    assert cli("report", runs[0], "--json").json["player"] == "openai/m-1B"
    assert b"hunter2" not in runs[1].read_bytes()
    assert "x [SHOP_TOKEN]" in cli("report", *runs).out
