import json

import pytest
from support.bank import task, write_suite
from support.model_server import call, completion, turn_of

from misstep.agents.react import parse_call_list, parse_react_step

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
    assert [(made.name, made.args) for made in parse_call_list(text)[1]] == [("a: b", {"x": "}"})]


def test_an_unreadable_entry_is_a_malformed_call():
    _, calls = parse_call_list('{"calls": ["find", {"tool": "find", "args": [1]}]}')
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
    made = parse_react_step(text).call
    assert (made.name, made.args, made.refusal) == ("a: b", {"x": "}"}, None)


@pytest.mark.parametrize(
    "text",
    [
        "Yes.",
        "Thought: t\nAction: None\nFinal Answer: Yes.",
        "Action: Finish[Yes.]",
        "Thought: I know now. Final Answer: Yes.",
        "```\nThought: t\nFinal Answer: Yes.\n```",
        "Action: Final Answer\nAction Input: Yes.",
        'Action: final_answer\nAction Input: {"answer": "Yes."}',
        '```json\n{"action": "Final Answer", "action_input": "Yes."}\n```',
    ],
)
def test_answers_as_models_write_them(text):
    assert parse_react_step(text).answer == "Yes."


PAY = '{"account_id": "A1", "amount": 5}'
PYTHON = 'deposit(account_id="A1", amount=5)'
NAMED = f'{{"name": "deposit", "arguments": {PAY}}}'
ENTRY = f'{{"tool": "deposit", "args": {PAY}}}'
LOOK = '{"tool": "list_plans", "args": {}}'
ACTION = f"Action: deposit\nAction Input: {PAY}"
AS_WRITTEN = {
    "direct": [
        f"I'll look [see (1)]. Here's the list:\n```json\n[{LOOK},\n{ENTRY}]\n```\nThat's it!",
        f"1. Look:\n```json\n{LOOK}\n```\n2. Pay:\n```json\n{ENTRY}\n```",
        f"<tool_call>\n{NAMED}\n</tool_call>",
        f"[list_plans(), {PYTHON}]",
        f"```python\n# It's simple\nlist_plans()\n{PYTHON}\n```",
        f'{{"calls": [\n  {ENTRY}, // that\'s the payment\n], "done": true}}',
        '{calls: [{tool: "deposit", args: {account_id: "A1", amount: 5}}]}',
        f'{{"plan": [{{"type": "tool_use", "name": "deposit", "input": {PAY}}}]}}',
        json.dumps([{"type": "function", "function": {"name": "deposit", "arguments": PAY}}]),
        f'{{"calls": {ENTRY}}}',
        f'{{"calls": [{ENTRY}]}}\nIt will return [{{"name": "ada", "balance": 105}}].',
        f'{{"thought": "Two\nlines", "calls": [{ENTRY}]}}',
        f"Perhaps {ENTRY}? Yes.</think>\n{ENTRY}",
        "See [a](b), {c}. " * 60 + ENTRY,
    ],
    "react": [
        f"```\nThought: pay\n{ACTION}\n```",
        f"Thought: I should pay. Action: deposit Action Input: {PAY}",
        f"{ACTION}\n\n{ACTION}",
        f"{ACTION}\nNow I'll wait for the result.",
        f"Action: {PYTHON}",
        f"Action: deposit {PAY}",
        'Action: deposit\nAction Input: account_id="A1", amount=5',
        "Action: deposit\nAction Input: ```python\n{'account_id': 'A1', 'amount': 5,}\n```",
        f'Action:\n```\n{{"action": "deposit", "action_input": {PAY}}}\n```',
        f"Let me pay.\n<tool_call>\n{NAMED}\n</tool_call>",
        f"Thought: pay\n```json\n{NAMED}\n```",
        DEPOSIT,  # which the server has parsed
    ],
    "plan": [
        f"Here is the plan: [{ENTRY}] Let me know!",
        f"My approach:\n- Pay in 5.\n\n- tool: deposit\n  args: {PAY}\n\nThat is all: it's short.",
        f'```yaml title=plan\n- {ENTRY}\n```\nIt gives:\n```json\n{{"balance": 105}}\n```',
        f"```yaml\nname: pay\nsteps:\n  - {ENTRY}\n```",
        f"1. The plan:\n   ```yaml\n   - tool: deposit\n     args: {PAY}\n   ```",
        "[{'tool': 'deposit', 'args': {'account_id': 'A1', 'amount': 5}, 'compare': None}]",
    ],
}


@pytest.mark.parametrize("agent", AS_WRITTEN)
def test_replies_as_models_write_them_are_read_at_the_first_try(cli, server, agent):
    replies = AS_WRITTEN[agent]
    tasks = [task([each, "Done."], f"t{n}", calls=[DEPOSIT]) for n, each in enumerate(replies)]
    ran = cli.run(write_suite(tasks), *server.flags, "--agent", agent)
    assert [replies[int(e["task"][1:])] for e in ran.episodes if e["outcome"] != "passed"] == []
    assert len(server.requests) == len(replies) * (2 if agent == "react" else 1)


@pytest.mark.parametrize(
    "text",
    [
        "I would not use deposit(account_id='A1') here.",
        "It is down. Action: none of ours.",
        'The owner is {"name": "ada"}.',
        '[{"name": "ada"}, {"name": "ben"}]',
    ],
)
def test_prose_and_other_data_make_no_call(text):
    assert parse_call_list(text, ["deposit"]).calls == []
    assert parse_react_step(text, ["deposit"]).answer == text


def test_a_call_that_cannot_be_read_is_malformed_and_the_rest_stand():
    broken = '{"tool": "find", "args": {"limit": 2 * 3, "owner": {"name": "ada"}}}'
    calls = parse_call_list(f'{{"calls": [{broken}, {ENTRY}, {{"tool": "find", "ar').calls
    assert [made.refusal for made in calls] == ["malformed", None, "malformed"]


def test_thinking_that_was_cut_off_is_neither_run_nor_taken_for_an_answer(play):
    assert play("direct", f"<think>Perhaps {ENTRY}, or")["metrics"]["calls"] == 0
    assert play("react", f"<think>Perhaps\n{ACTION}", ACTION, "Done.")["outcome"] == "passed"
