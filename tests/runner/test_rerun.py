"""`show --rerun` under τ²-bench's rules of play, with scripted models."""

import json
from pathlib import Path

import pytest
from support.model_server import call
from support.talking import requests_to, script_models
from support.tau2 import data_folder, say
from support.tau2_fixture import CANCEL, FINISH, TASKS, write_data

BYE = "###STOP###"
LOOK = call("get_order_details", order_id="#1")
RIGHT = call("cancel_pending_order", **CANCEL)
WRONG = call("cancel_pending_order", order_id="#1", reason="ordered by mistake")


def aloud(text, step):
    function = {"name": step["tool"], "arguments": json.dumps(step["args"])}
    return {"message": {"content": text, "tool_calls": [{"id": "c", "function": function}]}}


def steps_of(episode):
    return [(e["actor"], e.get("text"), e.get("tool"), e.get("args")) for e in episode["events"]]


@pytest.fixture
def rerun(cli, server):
    """Fail with the `first` lines, run again with `then`, and check that the past is kept."""

    def rerun(suite, task, flags, first, then):
        ran = cli.run(suite, "--task", task, *flags, *script_models(server, **first))
        server.requests.clear()
        script_models(server, **then)
        again = cli("show", ran.path, task, "--rerun", "--json").json
        step = ran.only["misstep"]["event"]
        assert steps_of(again)[:step] == steps_of(ran.only)[:step]
        assert {model: len(requests_to(server, model)) for model in then} == {
            model: len(lines) for model, lines in then.items()
        }
        return again

    return rerun


def test_a_conversation_goes_on_from_its_repair(rerun, server):
    agent = [aloud("One moment.", LOOK), "Shall I?", WRONG, "Cancelled."]
    first = {"agent": agent, "user": ["Cancel #1.", "Yes.", BYE]}
    again = rerun("tau2/retail", "cancel", write_data(), first, {"agent": ["Done."], "user": [BYE]})
    assert again["metrics"]["tau2.reward"] == 1
    heard = [message["content"] for message in requests_to(server, "user")[0]["messages"][2:]]
    assert heard == ["Cancel #1.", "Shall I?", "Yes.", "Done."]


def test_calls_that_were_made_together_still_count_as_one_step(rerun):
    flags = (*write_data(), "-o", "steps=9")
    first = {"agent": [[LOOK] * 4, WRONG, "Cancelled."], "user": ["Cancel #1.", BYE]}
    again = rerun("tau2/retail", "cancel", flags, first, {"agent": ["Done."], "user": [BYE]})
    assert again["outcome"] == "passed"


def test_a_tasks_own_history_is_not_said_twice(rerun):
    flags, history = write_data(), [say("user", "Hello."), say("assistant", "What can I do?")]
    task = {**TASKS["cancel"], "initial_state": {"message_history": history}}
    others = [other for name, other in TASKS.items() if name != "cancel"]
    Path("own/data/tau2/domains/retail/tasks.json").write_text(json.dumps([task, *others]))
    first = {"agent": [WRONG, "Cancelled."], "user": ["Cancel #1.", BYE]}
    again = rerun("tau2/retail", "cancel", flags, first, {"agent": ["Done."], "user": [BYE]})
    assert again["outcome"] == "passed"


def test_a_user_who_left_early_gets_another_try(rerun):
    first = {"agent": ["Shall I cancel #1?"], "user": ["Cancel #1.", f"Yes. {BYE}"]}
    then = {"agent": [RIGHT, "Done."], "user": ["Yes.", BYE]}
    assert rerun("tau2/retail", "cancel", write_data(), first, then)["outcome"] == "passed"


def test_a_solo_agent_goes_on_from_its_repair(rerun):
    flags, done = (*write_data(), "-o", "mode=solo"), call("done")
    first = {"agent": [call("update_task_status", **{**FINISH, "status": "pending"}), done]}
    assert rerun("tau2/mock", "finish", flags, first, {"agent": [done]})["outcome"] == "passed"


def test_the_users_own_calls_are_made_again(rerun):
    task = "[mobile_data_issue]user_abroad_roaming_disabled_on[PERSONA:Easy]"
    wrong_line = call("enable_roaming", customer_id="C1001", line_id="L1001")
    looks = [call("check_status_bar"), call("check_network_status")]
    first = {
        "agent": ["What does the phone show?", wrong_line, "Try now."],
        "user": ["I have no data.", looks, "No signal.", BYE],
    }
    flags = ("--data", data_folder(), "-o", "split=small")
    again = rerun("tau2/telecom", task, flags, first, {"agent": ["Try now."], "user": [BYE]})
    assert again["outcome"] == "passed"
