"""The worked cases of ToolMaze's scoring, both imported and played."""

import json
from pathlib import Path

import pytest
from support.model_server import call, completion, turn_of
from support.shared import shared

# The cases that upstream passes, and that are sound. Each other pass goes through a hole.
STRICT_PASSES = {1, 2, 5, 7, 8, 12, 13, 16, 20, 24}


@pytest.fixture
def worked():
    """The cases, written out in upstream's layout, each as a task of its own."""
    worked = json.loads(shared("data", "toolmaze", "metric_cases.json").read_text())
    for case in worked["cases"]:
        task, trace = case["task"], case["trace"]
        name = task["task_id"] = trace["task_id"] = f"case_{case['id']}"
        task["user_input"]["query"] = name
        stem, level = f"{name}_{trace['mode']}", task["complexity"].lower()
        files = {f"data/perturbed_tasks/{level}/{stem}": task, f"traces/{stem}_inference": trace}
        for path, content in files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(f"{path}.json").write_text(json.dumps(content))
    return worked


def test_imported_traces_score_as_upstream_does(cli, worked):
    ran = cli.run("traces", "--data", "data", command="grade")
    episodes = {episode["task"]: episode for episode in ran.episodes}
    assert len(episodes) == 24
    for case in worked["cases"]:
        episode = episodes[f"case_{case['id']}"]
        found = {
            **episode["details"]["toolmaze"],
            "passed": episode["outcome"] == "passed",
            "rc": episode["metrics"].get("toolmaze.rc"),
        }
        assert {key: found[key] for key in case["expected"]} == pytest.approx(case["expected"]), (
            case
        )
    for mode, expected in worked["aggregate"].items():
        figures = ran.summary["slices"]["faults"][mode]
        assert figures["success"]["n"] == expected.pop("runs")
        found = {name: figures.get(f"toolmaze.{name}", {}).get("value") for name in expected}
        assert found == pytest.approx(expected), mode


def test_the_strict_score_closes_the_holes(cli, worked):
    ran = cli.run("traces", "--data", "data", command="grade")
    metrics = {int(e["task"].removeprefix("case_")): e["metrics"] for e in ran.episodes}
    strict = {number: each.get("strict_success") for number, each in metrics.items()}
    assert {number for number in strict if strict[number]} == STRICT_PASSES
    # Both end with "Finished." after a step has failed, which may or may not claim success.
    assert {number for number in strict if strict[number] is None} == {6, 15}
    assert metrics[12]["recovery_cost"] == 0 < metrics[12]["toolmaze.rc"]
    assert metrics[7]["recovery_cost"] == pytest.approx(0.4)


def test_replaying_the_calls_meets_the_same_faults(cli, server, worked):
    results = {
        case["task"]["task_id"]: [m for m in case["trace"]["messages"] if m["role"] == "tool"]
        for case in worked["cases"]
    }

    def respond(request):
        calls, turn = results[request.body["messages"][1]["content"]], turn_of(request)
        return completion(call(calls[turn]["name"]) if turn < len(calls) else "Finished.", turn)

    server.respond = respond
    played = [
        e for e in cli.run("toolmaze", "--data", "data", *server.flags).episodes if e["events"]
    ]
    assert len(played) == 24
    for episode in played:
        met = ["fault" in event for event in episode["events"] if event["kind"] == "call"]
        marks = [result["metadata"]["perturbation_status"] for result in results[episode["task"]]]
        assert met == [mark == "perturbed" for mark in marks], episode["task"]


def test_the_reference_passes_every_case_both_ways(cli, worked):
    metrics = cli.run("toolmaze", "--data", "data", "--agent", "reference").summary["metrics"]
    names = ("success", "strict_success", "toolmaze.prr", "recovery_rate", "recovery_cost")
    assert [metrics[name]["value"] for name in names] == [1, 1, 1, 1, 0]
