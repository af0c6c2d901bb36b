"""Formats that wrap a conversation: Inspect, ATIF, τ-bench and ADK."""

import json
import zipfile

from support.bank import write_suite
from support.traces import calls, did, grade, graded, says, spoken, user, write


def sample(epoch, **more):
    call = {"id": "c", "function": "helper", "arguments": {}}
    error = {"type": "timeout", "message": "too slow"}
    messages = [
        user("attachment://k"),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "function": "helper", "content": "", "error": error},
    ]
    events = [
        {"event": "tool", **call},
        {"event": "tool", "id": "d", "function": "ls", "arguments": {}, "result": "a.txt"},
    ]
    parts = {"messages": messages, "events": events, "attachments": {"k": "Hi"}}
    return {"id": "s1", "epoch": epoch, **parts, **more}


def test_an_inspect_archive_keeps_ids_epochs_scores_errors_and_sub_agents_calls(cli):
    with zipfile.ZipFile("log.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": {"model": "openai/m"}}))
        archive.writestr("samples/a.json", json.dumps(sample(1, scores={"m": {"value": "C"}})))
        archive.writestr("samples/b.json", json.dumps(sample(2, error={"message": "outage"})))
        archive.writestr("samples/c.json", "{")
    ran = grade(cli, "log.eval")
    first, second = ran.episodes
    assert (ran.status, ran.summary["model"]) == (3, "openai/m")
    assert "log.eval, samples/c.json" in ran.summary["notes"][0]
    assert (first["task"], first["trial"], first["metrics"]["recorded.m"]) == ("s1", 0, 1)
    assert calls(first) == [("helper", {}, "too slow"), ("ls", {}, "a.txt")]
    assert (spoken(first), first["events"][1]["error"]) == ([("user", "Hi")], "too slow")
    assert (second["trial"], second["outcome"], second["error"]) == (1, "errored", "outage")


def test_atif_takes_in_sub_agents_and_leaves_out_copied_context(cli):
    def step(tool, result, **more):
        made = [{"tool_call_id": "c", "function_name": tool, "arguments": {}}]
        observation = {"results": [result]}
        return {"source": "agent", "tool_calls": made, "observation": observation, **more}

    inner = [{"source": "user", "message": "Go"}, step("ls", {"content": "a"})]
    handed_over = {"content": "b", "subagent_trajectory_ref": [{"trajectory_id": "sub"}]}
    trajectory = {
        "schema_version": "ATIF-v1.7",
        "session_id": "s",
        "subagent_trajectories": [{"trajectory_id": "sub", "steps": inner}],
        "steps": [
            {"source": "user", "message": [{"type": "text", "text": "Hi"}]},
            step("old", {"content": ""}, is_copied_context=True),
            step("delegate", handed_over, metrics={"prompt_tokens": 5, "cost_usd": 0.5}),
            {"source": "agent", "message": "Bye"},
        ],
    }
    episode = graded(cli, trajectory)
    assert calls(episode) == [("delegate", {}, "b"), ("ls", {}, "a")]
    assert spoken(episode) == [("user", "Hi"), ("agent", "Bye")]
    assert (episode["task"], episode["metrics"]["cost"]) == ("s", 0.5)


def tau_record(trial, amount, answer):
    actions = [
        {"name": "find", "kwargs": {"owner": "ada"}},
        {"name": "deposit", "kwargs": {"account_id": "gone", "amount": 1}},
        {"name": "deposit", "kwargs": {"account_id": "A1", "amount": 1000}},
    ]
    traj = [user("Pay in"), *did("deposit", account_id="A1", amount=amount), says(answer)]
    info = {"task": {"actions": actions, "outputs": ["1100"]}}
    return {"task_id": 0, "trial": trial, "reward": 1.0, "info": info, "traj": traj}


def test_tau_bench_records_are_graded_by_their_own_references(cli):
    suite = write_suite([{"id": "0", "prompt": "Unrelated", "expect": {"calls": []}}])
    crashed = {"task_id": 0, "trial": 3, "reward": 0.0, "info": {"error": "429"}, "traj": []}
    records = [tau_record(2, 1000, "Now 1,100."), tau_record(0, 9, "Now 1100"), crashed]
    path = write("results.json", [*records, tau_record(1, 1000, "Done")])
    direct, plain = grade(cli, path, "--suite", suite), grade(cli, path)
    assert plain.outcomes == ["ungraded"] * 3 + ["errored"]
    for ran in direct, grade(cli, plain.path, "--suite", suite), grade(cli, direct.path):
        assert [(e["task"], e["trial"]) for e in ran.episodes] == [("0", n) for n in range(4)]
        assert ran.outcomes == ["failed", "failed", "passed", "errored"]
        assert [e["misstep"]["category"] for e in ran.episodes[:2]] == ["arguments", "answer"]
        assert [e["metrics"]["recorded.reward"] for e in ran.episodes] == [1, 1, 1, 0]


def eval_set():
    turn = {
        "userContent": {"parts": [{"text": "Look up A1"}]},
        "intermediateData": {"toolUses": [{"name": "get_account", "args": {"account_id": "A1"}}]},
    }
    return {"evalSetId": "s", "evalCases": [{"evalId": "look", "conversation": [turn]}]}


def test_an_adk_eval_set_is_a_suite_to_grade_traces_against(cli):
    attempts = [[user("look up  A1"), *did("get_account", account_id=a)] for a in ("A1", "A2")]
    suite = write("set.evalset.json", eval_set())
    ran = grade(cli, write("traces.jsonl", *attempts), "--suite", suite)
    assert ran.outcomes == grade(cli, ran.path).outcomes == ["passed", "failed"]


def test_an_adk_eval_set_is_a_tasks_file(cli):
    write("bank/set.evalset.json", eval_set())
    suite = write_suite("set.evalset.json")
    assert cli.run(suite, "--agent", "reference").outcomes == ["passed"]
    assert cli.run(suite, "--agent", "idle").outcomes == ["failed"]
