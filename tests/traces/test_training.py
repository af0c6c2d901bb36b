import json

import pytest
from support.bank import task, write_suite
from support.model_server import call
from support.traces import asks, did, gets, grade, says, user, write

import misstep

PAY, WRONG = (call("deposit", account_id="A1", amount=amount) for amount in (5, 6))


@pytest.fixture
def run(cli, server):
    tasks = [task([PAY, "Paid."], "good", calls=[PAY]), task([WRONG, "Paid."], "bad", calls=[PAY])]
    return cli.run(write_suite(tasks, instructions="Be kind."), *server.flags).path


def amount(message):
    return json.loads(message["tool_calls"][0]["function"]["arguments"])["amount"]


def test_passing_episodes_become_supervised_examples(cli, run):
    example = cli("export", run, "--format", "finetune").json
    roles = [message["role"] for message in example["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant"]
    assert amount(example["messages"][2]) == 5
    assert "deposit" in [tool["function"]["name"] for tool in example["tools"]]
    assert "no episode passed" in cli.refused(
        "export", run, "--format", "finetune", "--task", "bad"
    )


def test_a_repaired_failure_becomes_a_preference_pair(cli, run):
    pair = cli("export", run, "--format", "preferences").json
    assert [message["role"] for message in pair["input"]["messages"]] == ["system", "user"]
    assert [amount(*pair[side]) for side in ("preferred_output", "non_preferred_output")] == [5, 6]


def test_trl_takes_arguments_as_objects_and_no_null_text(cli, run):
    example = cli("export", run, "--format", "trl").json
    asked, result = example["messages"][2:4]
    assert (asked["content"], asked["tool_calls"][0]["function"]["arguments"]) == ("", PAY["args"])
    assert (result["role"], result["name"]) == ("tool", "deposit")
    pair = cli("export", run, "--format", "trl-preferences").json
    assert [message["role"] for message in pair["prompt"]] == ["system", "user"]
    sides = [pair[side][0]["tool_calls"][0]["function"] for side in ("chosen", "rejected")]
    assert [side["arguments"]["amount"] for side in sides] == [5, 6]
    assert pair["tools"] == example["tools"]


def test_trl_leaves_out_arguments_that_are_no_object(cli):
    broken = asks("deposit", {})
    broken["tool_calls"][0]["function"]["arguments"] = '{"amount": '
    chat = [
        user("Pay"),
        broken,
        gets("Error: bad JSON"),
        *did("deposit", **PAY["args"]),
        says("Ok"),
    ]
    suite = write_suite([task([], calls=[PAY])])
    ran = grade(cli, write("t.json", chat), "--suite", suite)
    assert ran.outcomes == ["passed"]
    assert "TRL takes only objects" in cli.refused("export", ran.path, "--format", "trl")


def test_stepping_a_world_gives_its_reward():
    with misstep.Environment(write_suite([task([], calls=[PAY])], instructions="Be kind.")) as env:
        for action, reward in ((WRONG, 0), (PAY, 1)):
            env.reset("t")
            env.step(WRONG)  # dropped by the next reset
            first = env.reset("t")
            assert (first.instructions, first.tools[0].name) == ("Be kind.", "get_account")
            step = env.step(action)
            assert (json.loads(step.text)["balance"], step.done) == (106 - reward, False)
            last = env.step("Paid.")
            assert (last.done, last.reward, bool(last.episode["misstep"])) == (
                True,
                reward,
                not reward,
            )
        with pytest.raises(misstep.InputError, match="call reset"):
            env.step("Hello?")


def test_an_environment_has_users_faults_and_limits():
    talk = {**task([], "talk", calls=[PAY]), "replies": ["Five, please."]}
    with misstep.Environment(write_suite([talk]), max_steps=3) as env:
        env.reset("talk", faults="P1")
        assert env.step("How much?").text == "Five, please."
        assert env.step(PAY).text.startswith("Error")
        assert "105" in env.step(PAY).text
        assert env.step(PAY).episode["stop"] == "step_limit"


def test_an_environment_offers_the_chosen_tasks():
    suite = write_suite([task([], name, calls=[PAY]) for name in "abc"])
    with misstep.Environment(suite, limit=2) as env:
        assert env.tasks == ["a", "b"]
        with pytest.raises(misstep.InputError, match="task 'c'"):
            env.reset("c")
