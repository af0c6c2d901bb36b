import json

import pytest
from support.bank import write_suite
from support.model_server import call, completion, turn_of

from misstep.agents.listing import read_listing
from misstep.agents.react import read_step

DEPOSIT = call("deposit", account_id="A1", amount=5)
ONE = '{"tool": "a: b", "args": {"x": "}"}}'


@pytest.fixture
def play(cli, server):
    def run(agent, *replies):
        server.respond = lambda request: completion(
            replies[min(turn_of(request), len(replies) - 1)]
        )
        path = write_suite([{"id": "t", "prompt": "Pay in 5.", "expect": {"calls": [DEPOSIT]}}])
        return cli.run(path, *server.flags, "--agent", agent, "--max-steps", 4).only

    return run


@pytest.mark.parametrize("agent", ["direct", "cot"])
def test_one_completion_lists_the_calls(play, server, agent):
    episode = play(agent, json.dumps({"thought": "Pay.", "calls": [DEPOSIT]}))
    assert (episode["outcome"], episode["events"][1]["text"]) == ("passed", "Pay.")
    (request,) = server.requests
    assert "tools" not in request.body
    assert "Pay money into an account." in request.body["messages"][0]["content"]


def test_a_reply_with_no_list_is_a_failure_that_keeps_its_cost(play):
    episode = play("direct", "I would rather {not.")
    assert (episode["outcome"], episode["metrics"]["tokens"]) == ("failed", 110)


@pytest.mark.parametrize(
    "text",
    [
        f'{{"calls": [{ONE}]}}',
        f"Sure [1], here's the list:\n```json\n[{ONE}]\n```",
        f'A draft: {{"calls": []}}. Rather: {{"calls": [{ONE}]}}',
        ONE,
        "{'calls': [{'name': 'a: b', 'arguments': {'x': '}'},}]}",
        '{"tool list": [{"tool name": "a: b", '
        '"required_parameters": [{"name": "x", "value": "}"}]}]}',
    ],
)
def test_listings_as_models_write_them(text):
    assert [(made.name, made.args) for made in read_listing(text)[1]] == [("a: b", {"x": "}"})]


def test_an_unreadable_entry_is_a_malformed_call():
    _, calls = read_listing('{"calls": ["find", {"tool": "find", "args": [1]}]}')
    assert [(made.name, made.refusal) for made in calls] == [("find", "malformed")] * 2


def test_react_sees_real_observations_and_can_mend_a_bad_input(play, server):
    action = 'Thought: pay\nAction: deposit\nAction Input: {"account_id": "A1", "amount": 5}'
    invented = f"{action}\nObservation: invented\nFinal Answer: Paid."
    episode = play("react", "Action: deposit\nAction Input: A1", invented, "Final Answer: Done.")
    assert (episode["outcome"], episode["events"][-1]["text"]) == ("passed", "Done.")
    said = [message["content"] for message in server.requests[-1].body["messages"][2:]]
    assert "must be one JSON object" in said[1]
    assert said[2:] == [action, 'Observation: {"balance":105}']


def test_react_that_only_thinks_meets_the_step_limit(play):
    assert play("react", "Thought: hmm")["stop"] == "step_limit"


@pytest.mark.parametrize(
    "text",
    [
        'Action: a: b\nAction Input: {"x": "}"}',
        '**Thought:** t\n**Action:** `a: b`\n**Action Input:**\n```json\n{"x": "}"}\n```',
        'Thought 1: t\nAction 1: a: b[{"x": "}"}]',
        f"Action:\n```json\n{ONE}\n```",
    ],
)
def test_actions_as_models_write_them(text):
    made = read_step(text).call
    assert (made.name, made.args, made.refusal) == ("a: b", {"x": "}"}, None)


@pytest.mark.parametrize(
    "text", ["Yes.", "Thought: t\nAction: None\nFinal Answer: Yes.", "Action: Finish[Yes.]"]
)
def test_answers_as_models_write_them(text):
    assert read_step(text).answer == "Yes."
