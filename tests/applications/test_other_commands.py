"""The commands beside `run`, on a suite with an application: each works, or says why not."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.model_server import call, completion, script

import misstep
from misstep.core.errors import InputError

SIGN_IN, LEND = call("sign_in", name="Jo"), call("lend", book="B1")
TASK = {
    "id": "lend",
    "prompt": script(SIGN_IN, LEND, "Lent."),
    "expect": {"calls": [SIGN_IN, LEND]},
}


def test_the_audit_keeps_each_sign_in_apart_and_reads_the_applications_prompt(cli, desk):
    plan = [call("sign_in", name="front"), LEND]  # a name that only its prompt holds
    sound = {"id": "sound", "prompt": "Lend B1 to yourself.", "expect": {"calls": plan}}
    unsigned = {"id": "unsigned", "prompt": "Lend me B1.", "expect": {"calls": [LEND]}}
    report = json.loads(cli("audit", desk.suite(sound, unsigned), "--json").out)
    assert [(f["task"], f["kind"]) for f in report["findings"]] == [("unsigned", "reference_fails")]
    assert report["mutants"]["caught"] == report["mutants"]["tried"] > 0
    assert desk.server.requests == []


def test_a_live_application_is_not_started_by_the_audit(cli, desk):
    suite = desk.suite(TASK, world="live")
    Path("desk_app.py").write_text("open('started', 'w').close()")
    assert "The application is live" in cli("audit", suite).out
    assert "misstep init" in cli.refused("tools", suite)
    assert not Path("started").exists()


def test_its_tools_are_offered_to_no_other_agent(cli, desk):
    suite = desk.suite(TASK)
    assert "inside its application" in cli.refused("serve", suite, "--task", "lend", "--http")
    with pytest.raises(InputError, match="inside its application"):
        misstep.Environment(suite)
    assert cli("run", suite, "--dry-run").status == 0


@pytest.mark.parametrize("settings", [{}, {"agent": "reference"}])
def test_training_data_has_the_applications_own_prompt_and_tools(cli, desk, settings):
    misstep.run(suite := desk.suite(TASK), out="run.db", **settings)
    Path(suite).unlink()
    example = json.loads(cli("export", "run.db", "--format", "finetune").out)
    assert example["messages"][0] == {"role": "system", "content": "You are front."}
    tools = {tool["function"]["name"]: tool["function"] for tool in example["tools"]}
    assert tools["lend"]["parameters"]["required"] == ["book"]
    assert "wait" not in tools


def test_a_sub_agents_calls_are_not_exported_as_its_callers(cli, desk):
    ask = call("ask_archive", request=script(shelve := call("shelve", book="B1"), "Shelved."))
    suite = desk.suite({"prompt": script(ask, "Done."), "expect": {"calls": [ask, shelve]}})
    misstep.run(suite, out="run.db")
    assert "sub-agent" in cli.refused("export", "run.db", "--format", "finetune")


def test_each_task_is_a_test_under_pytest(desk):
    idle = {**TASK, "id": "idle", "prompt": script("We are closed.")}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "misstep",
        f"--misstep={desk.suite(TASK, idle)}",
    ]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # the others are slow to load
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    assert "1 failed, 1 passed" in done.stdout, done


def test_verify_runs_the_application_again_on_another_model(cli, desk):
    respond = desk.server.respond
    desk.server.respond = lambda r: respond(r) if r.body["model"] == "new" else completion("No.")
    run = cli.run(desk.suite(TASK)).path
    (task,) = cli("verify", run, "--model", "openai/new", "--trials", 1, "--json").json["tasks"]
    assert (task["before"], task["after"], task["verdict"]) == (0, 1, "undecided")
