"""Training data holds what the agent saw, and what cannot be rebuilt is left out aloud."""

import json
from pathlib import Path

import pytest
from support.bank import TOOLS, task, write_agent, write_suite
from support.model_server import call, completion, turn_of
from support.traces import did, grade, says, user, write

PAY, WRONG = (call("deposit", account_id="A1", amount=amount) for amount in (5, 6))
LOOK = call("get_account", account_id="A1")
TASKS = [task([PAY, "Paid."], "good", calls=[PAY]), task([WRONG, "Paid."], "bad", calls=[PAY])]


def export(cli, run, form="finetune"):
    result = cli("export", run.path, "--format", form)
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()], result.err


def refusal(cli, run, form="finetune"):
    return " ".join(cli.refused("export", run.path, "--format", form).split())


def calls(message):
    functions = [made["function"] for made in message.get("tool_calls", ())]
    return [call(f["name"], **json.loads(f["arguments"])) for f in functions]


def gist(messages):
    """The messages without their call ids, and with arguments as values."""
    return [(m["role"], m["content"] or None, calls(m)) for m in messages]


def tools(example):
    return [tool["function"]["name"] for tool in example["tools"]]


def test_a_changed_or_moved_suite_gives_no_training_data(cli, server):
    run = cli.run(write_suite(TASKS, instructions="Be kind."), *server.flags)
    write_suite(TASKS, instructions="Be curt.")
    for form in "finetune", "preferences":
        assert "Left out 1 episode: the task, or the suite's" in refusal(cli, run, form)
    records, notes = export(cli, run, "openai")
    assert [record["messages"][0]["role"] for record in records] == ["user", "user"]
    assert "No system prompt for 2 episodes: the suite changed" in notes
    Path("bank").rename("moved")
    for form in "finetune", "preferences":
        assert "cannot be loaded: there is no suite file" in refusal(cli, run, form)
    assert "No system prompt for 2 episodes: the suite of" in export(cli, run, "openai")[1]


def test_only_tasks_whose_setup_changed_are_left_out(cli):
    kept, edited = (task([], name, calls=[PAY]) for name in ("kept", "edited"))
    run = cli.run(write_suite([kept, edited, task([], "gone", calls=[PAY])]), "--agent=reference")
    write_suite([{**kept, "expect": {"calls": [WRONG]}}, {**edited, "instructions": "Hurry."}])
    examples, notes = export(cli, run)
    assert len(examples) == 1
    assert "Left out 2 episodes" in notes


@pytest.mark.parametrize(
    ("faults", "steps"),
    [
        ("rate-limit", [PAY, [LOOK, call("wait", seconds=600)], PAY, "Paid."]),
        ("P2", [PAY, PAY, [LOOK, call("give_up", reason="The deposit failed; nothing was paid.")]]),
    ],
)
def test_an_example_is_what_the_model_was_sent(cli, server, faults, steps):
    suite = write_suite([task(steps, calls=[PAY])], instructions="Be kind.")
    run = cli.run(suite, *server.flags, "--faults", faults, "-o", "hint=on")
    (example,), _ = export(cli, run)
    *before, last = example["messages"]
    sent = server.requests[-1].body
    assert (gist(before), example["tools"]) == (gist(sent["messages"]), sent["tools"])
    assert (calls(last) or last["content"]) == steps[-1]


def test_a_wait_in_an_agents_code_is_a_turn_of_its_own(cli):
    suite = write_suite([task([], calls=[LOOK, PAY])])
    run = cli.run(suite, "--agent", "reference", "--faults", "P0,rate-limit")
    (calm, limited), _ = export(cli, run)
    assert tools(calm) == tools(limited)
    assert tools(calm)[-2:] == ["wait", "give_up"]
    messages = limited["messages"]
    at = next(n for n, m in enumerate(messages) if "Retry after" in (m["content"] or ""))
    (wait,) = calls(messages[at + 1])
    assert f"Retry after {wait['args']['seconds']} s." in messages[at]["content"]
    assert calls(messages[at + 3]) == calls(messages[at - 1])


HASTY = """
async def agent(ctx):
    await ctx.call("deposit", {"account_id": "A1", "amount": 5})
    ctx.give_up("The deposit failed.")
"""


@pytest.mark.parametrize(("faults", "due"), [("P1", "deposit"), ("rate-limit", "wait")])
def test_a_pair_prefers_a_retry_only_after_its_wait(cli, faults, due):
    run = cli.run(write_suite(TASKS[:1]), "--agent", write_agent(HASTY), "--faults", faults)
    (pair,), _ = export(cli, run, "preferences")
    assert [made["tool"] for made in calls(*pair["preferred_output"])] == [due]
    assert calls(*pair["non_preferred_output"]) == [call("give_up", reason="The deposit failed.")]


def test_a_pair_holds_no_result_from_its_own_turn(cli, server):
    turns = {"first": [WRONG, LOOK], "second": [LOOK, WRONG]}
    suite = write_suite([task([turn, "Paid."], name, calls=[PAY]) for name, turn in turns.items()])
    (pair,), notes = export(cli, cli.run(suite, *server.flags), "preferences")
    assert [message["role"] for message in pair["input"]["messages"]] == ["user"]
    assert "Left out 1 episode: the repair may rest on the result" in notes


def test_unfamiliar_and_aided_episodes_are_left_out(cli, server):
    suite = write_suite(TASKS[:1])
    examples, notes = export(cli, cli.run(suite, "--agent", "reference", "-o", "unfamiliar=all"))
    assert len(examples) == 1
    assert "Left out 1 episode: the tools were renamed" in notes
    assert "(-o aids)" in refusal(cli, cli.run(suite, *server.flags, "-o", "aids=A7"))


OWN_WAIT = '''
@tool
def wait(ticket: str) -> str:
    """Join the queue."""
    return "queued"
'''


def test_what_the_format_cannot_say_is_left_out(cli, server):
    suite = write_suite([task([json.dumps([PAY])], calls=[PAY])])
    assert "(--agent plan)" in refusal(cli, cli.run(suite, "--agent", "plan", *server.flags))
    for seconds, source, why in (90_000, TOOLS, "longer than"), (5, TOOLS + OWN_WAIT, "name wait"):
        suite = write_suite([task([], calls=[{"wait": seconds}, PAY])], tools=source)
        assert why in refusal(cli, cli.run(suite, "--agent", "reference"))


def test_a_trace_is_exported_with_its_own_prompt_or_not_at_all(cli):
    suite = write_suite(TASKS[:1], instructions="Be kind.")
    system = {"role": "system", "content": "Be brief."}
    trace = [system, user("Pay."), *did("deposit", "ok", **PAY["args"]), says("Paid.")]
    (example,), _ = export(cli, grade(cli, write("good.json", trace), "--suite", suite))
    assert example["messages"][0] == system
    assert "deposit" in tools(example)
    records = cli("export", cli.run(suite, "--agent", "reference").path).out
    again = grade(cli, write("records.jsonl", records), "--suite", suite)
    assert "hold no system prompt" in refusal(cli, again)


def test_a_pair_prefers_no_tool_that_has_left_the_pool(cli, server):
    server.respond = lambda request: completion(["How much?", WRONG, "Paid."][turn_of(request)])
    talk = {**TASKS[0], "prompt": "Pay money in.", "replies": ["Five. What kinds are on offer?"]}
    run = cli.run(write_suite([talk]), *server.flags, "--pool", "dynamic", "--top-k", 1)
    assert "a tool that was not on offer" in refusal(cli, run, "preferences")
