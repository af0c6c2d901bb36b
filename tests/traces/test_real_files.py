import json
import re

import pytest
from support.shared import shared
from support.tau2 import data_folder
from support.traces import calls, grade, spoken, write


def expected_counts():
    table = shared("data", "traces", "SOURCE.md").read_text(encoding="utf-8")
    return {name: int(n) for name, n in re.findall(r"(?m)^\| `(\S+)` \| (\d+) \|", table)}


@pytest.fixture
def everything(cli):
    return grade(cli, shared("data", "traces"))


def test_every_file_gives_its_count_of_calls(everything):
    expected, folder = expected_counts(), f"{shared('data', 'traces')}/"
    found = {}
    for episode in everything.episodes:
        name = episode["details"]["imported"]["file"].removeprefix(folder)
        found[name] = found.get(name, 0) + len(calls(episode))
        assert spoken(episode)[0][0] == "user"
    assert (everything.status, len(expected), found) == (0, 30, expected)


@pytest.mark.parametrize("form", ["jsonl", "atif", "openai", "otlp"])
def test_every_file_survives_each_export(cli, everything, form):
    again = grade(cli, write("out.jsonl", cli("export", everything.path, "--format", form).out))

    def gist(ran):
        return [(e["task"], e["trial"], calls(e)) for e in ran.episodes]

    assert gist(again) == gist(everything)


@pytest.mark.parametrize(
    "name",
    [
        "inspect/zstd_scripted.eval",
        "otel_genai/current_scripted.otlp.json",
        "otel_genai/older_events_scripted.otlp.json",
    ],
)
def test_three_libraries_records_of_one_dialogue_agree(cli, name):
    for episode in grade(cli, shared("data", "traces", name)).episodes:
        made = [event for event in episode["events"] if event["kind"] == "call"]
        assert [(c["tool"], c["args"].get("amount"), bool(c["error"])) for c in made] == [
            ("get_order", None, False),
            ("get_order", None, False),
            ("refund", 900, True),
            ("refund", 90, False),
        ]
        assert json.loads(made[1]["result"])["order_id"] == "A-1043"
        assert episode["metrics"]["tokens"] == 720
        assert spoken(episode)[-1] == ("agent", "I refunded 90 for order A-1042.")


def test_each_call_with_a_reused_id_gets_the_result_that_follows_it(cli):
    path = shared("data", "traces", "openai_chat", "airline_reused_ids.json")
    messages = json.loads(path.read_bytes())
    made = [event for event in grade(cli, path).only["events"] if event["kind"] == "call"]
    assert [c["result"] for c in made] == [messages[c["source"] + 1]["content"] for c in made]


def test_a_real_trace_is_graded_against_a_real_eval_set(cli):
    folder = shared("data", "traces")
    trace = folder / "otel_genai" / "older_indexed.jaeger.json.gz"
    suite = ["--suite", folder / "adk" / "helm.evalset.json", "--task", "c9a03cc4_case_1"]
    assert grade(cli, trace, *suite).only["misstep"]["kind"] == "missing_argument"


def test_tau_bench_runs_replay_on_the_retail_world_to_their_recorded_rewards(cli):
    suite = ["--suite", "tau2/retail", "--data", data_folder()]
    ran = grade(cli, *sorted(shared("data", "labelled").glob("agentrx_*")), *suite)
    differing = [
        episode["task"]
        for episode in ran.episodes
        if (episode["outcome"] == "passed") != episode["metrics"]["recorded.reward"]
    ]
    # τ² refuses to swap an item for itself, which these two did and τ-bench allowed.
    assert (len(ran.episodes), differing) == (74, ["36", "37"])
    assert ran.summary["notes"][0].startswith("2 traces (first: 36)")
