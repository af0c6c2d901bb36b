"""`export --format tasks`: conversations become tasks that load, run and can fail."""

import json
from pathlib import Path

import pytest
from support.bank import STATE, TOOLS, write_agent, write_suite
from support.traces import calls, did, grade, says, user, write

from misstep.files.documents import parse_yaml

PAY = did("deposit", '{"balance": 105}', account_id="A1", amount=5)
LOOK = did("get_account", json.dumps(STATE["accounts"]["B1"]), account_id="B1")


def export(cli, *chats, flags=()):
    """Return the tasks of these conversations, which also go to bank/tasks.yaml, and stderr."""
    ran = grade(cli, write("chats.jsonl", *chats, *[[]] * (len(chats) == 1)))
    result = cli("export", ran.path, "--format", "tasks", *flags)
    assert result.status == 0, result.err
    write("bank/tasks.yaml", result.out)
    return parse_yaml(result.out, Path("tasks.yaml")), result.err


def only(cli, chat, *flags):
    (task,), _ = export(cli, chat, flags=flags)
    return task


def test_a_good_trace_becomes_a_task_that_only_the_same_work_passes(cli):
    pay = did("deposit", account_id="A1", amount=5, note="${no}: 012")
    found = did("find", '["A1"]', owner="ada")
    good = [user("Pay in"), *did("find", "Error: busy", owner="ada"), *found, *found, *pay]
    ran = grade(cli, write("good.json", good))
    write("bank/tasks.yaml", cli("export", ran.path, "--format", "tasks").out)
    suite = write_suite("tasks.yaml")
    perfect = cli.run(suite, "--agent", "reference").only
    assert (perfect["task"], perfect["outcome"]) == ("good", "passed")
    assert [tool for tool, *_ in calls(perfect)] == ["find", "deposit"]
    assert calls(perfect)[-1][1]["note"] == "${no}: 012"
    assert cli.run(suite, "--agent", "idle").outcomes == ["failed"]
    assert grade(cli, "good.json", "--suite", suite).outcomes == ["passed"]


def test_ids_say_what_a_task_does_and_are_unique(cli):
    more = did("deposit", account_id="A1", amount=6)
    chats = [
        {"id": "9f3c1b2a77", "messages": [user("Pay 5 into A1"), *PAY]},
        {"id": "session-12", "messages": [user("Pay 6 into A1"), *more]},
        {"id": "bens-balance", "messages": [user("What is in B1?"), *LOOK]},
    ]
    tasks, _ = export(cli, *chats)
    assert {task["id"] for task in tasks} == {"deposit-a1", "deposit-a1-2", "bens-balance"}
    assert "From 9f3c1b2a77 in chats.jsonl" in [task["description"] for task in tasks]


ASKS_BACKWARDS = """
async def agent(ctx):
    amount = await ctx.say("What is the amount?")
    account = await ctx.say("What is the account id?")
    if "5" in amount and "A1" in account and "Yes" in await ctx.say("Shall I deposit 5 into A1?"):
        await ctx.call("deposit", {"account_id": "A1", "amount": 5})
    return "Done."
"""


def test_answers_become_facts_that_another_agent_may_ask_for_in_another_order(cli):
    chat = [
        *(user("I want to pay in."), says("Which account?"), user("Sure, it's A1, thanks")),
        *(says("How much?"), user("5"), says("Shall I deposit 5 into A1?"), user("Yes please")),
        *(*PAY, says("Done. Anything else?"), user("No, thanks."), says("Goodbye.")),
    ]
    task = only(cli, chat)
    assert task["user"] == {"knows": {"account_id": "A1", "amount": 5}}
    assert "replies" not in task
    ran = cli.run(write_suite("tasks.yaml"), "--agent", write_agent(ASKS_BACKWARDS))
    assert ran.outcomes == ["passed"]


@pytest.mark.parametrize(
    "turns",
    [
        ["Which account?", "A1. Also close the other one", "How much?", "5"],
        ["Shall I use A2?", "No, A1", "Shall I deposit 5 into A1?", "yes"],
        ["¿Qué cuenta?", "Pues la A1", "¿Seguro?", "Sí"],
        ["I can do that.", "A1"],
    ],
)
def test_a_turn_that_says_more_than_a_fact_stays_in_the_users_words(cli, turns):
    middle = [(user if n % 2 else says)(text) for n, text in enumerate(turns)]
    task = only(cli, [user("I want to pay in."), *middle, *PAY, says("Done.")])
    assert (task["replies"], task.get("user")) == (turns[1::2], None)


def test_an_answer_that_would_spare_a_required_look_up_comes_no_sooner_than_it_did(cli):
    chat = [user("My balance?"), says("Who is the owner?"), user("ben")]
    chat += [*did("find", '["B1"]', owner="ben"), says("Which account?"), user("B1"), *LOOK]
    task = only(cli, chat)
    assert (task["user"], task["replies"]) == ({"knows": {"owner": "ben"}}, ["B1"])


def test_a_no_is_kept_so_that_writing_fails(cli):
    chat = [user("Close B1"), *LOOK, says("Shall I close B1?"), user("No, thanks"), says("Fine.")]
    assert only(cli, chat)["replies"] == ["No, thanks"]
    agent = write_agent("""
        async def agent(ctx):
            await ctx.call("get_account", {"account_id": "B1"})
            await ctx.say("Shall I close B1?")
            await ctx.call("close_account", {"account_id": "B1"})
    """)
    assert cli.run(write_suite("tasks.yaml"), "--agent", agent).outcomes == ["failed"]


@pytest.mark.parametrize(
    ("prompt", "tool", "args", "rules"),
    [
        ("It broke", "open_ticket", {"t": {"summary": "It is broken"}}, {"t.summary": "any"}),
        ("It broke", "open_ticket", {"reason": "damaged", "priority": "high"}, None),
        ('Add the note "Call me".', "add_note", {"note": "Call me"}, {"note": "text"}),
        ("To 9 new st", "move", {"line1": "9 New Street", "city": "York"}, {"line1": "text"}),
        ("Tell Bo", "send", {"to": ["Bo"], "text": "We are running late"}, {"text": "any"}),
        ("Paid twice", "open_ticket", {"title": "Double charge"}, {"title": "any"}),
        ("Freeze it", "freeze", {"comment": "Requested"}, {"comment": "any"}),
        ("Any lamps?", "search_items", {"query": "lamp"}, {"query": "any"}),
        ("Clear it", "run_sql", {"query": "DELETE FROM old orders"}, None),
        ("告诉他", "send", {"text": "我们今天会迟到"}, {"text": "any"}),
    ],
)
def test_only_free_text_is_compared_loosely(cli, prompt, tool, args, rules):
    (step,) = only(cli, [user(prompt), *did(tool, **args), says("Ok")])["expect"]["calls"]
    assert step.get("compare") == rules


TICKETS = f'''{TOOLS}
from typing import Literal

@tool(writes=True)
def open_ticket(state: State, reason: Literal["late", "no longer needed"], note: str) -> dict:
    """Open a ticket."""
    state["tickets"]["1"] = {{"reason": reason, "note": note}}
    return {{"id": 1}}

@tool(writes=True)
def escalate(state: State, ticket_id: int) -> str:
    """Escalate a ticket."""
    state["tickets"][str(ticket_id)]["urgent"] = True
    return "ok"
'''


def test_a_suite_tells_choices_from_free_text_and_new_ids_are_followed(cli):
    suite = write_suite("tasks.yaml", tools=TICKETS, state={**STATE, "tickets": {}})
    opened = did("open_ticket", '{"id": 8812}', reason="no longer needed", note="unwanted")
    chat = [user("Help"), *did("think", thought="hm"), *opened, *did("escalate", ticket_id=8812)]
    first, second = only(cli, chat, "--suite", suite)["expect"]["calls"]
    assert (first["compare"], second["args"]) == ({"note": "any"}, {"ticket_id": "${ticket.id}"})
    assert cli.run(suite, "--agent", "reference").outcomes == ["passed"]


def test_an_invented_answer_fails(cli):
    chat = [user("How much is in B1?"), *LOOK, says("B1 has **$40.00**, and is ben's.")]
    assert only(cli, chat)["expect"]["says"] == [40]
    agent = write_agent("""
        async def agent(ctx):
            await ctx.call("get_account", {"account_id": "B1"})
            return "It holds a grand piano."
    """)
    assert cli.run(write_suite("tasks.yaml"), "--agent", agent).outcomes == ["failed"]
    prose = [user("Is it warm?"), *did("get_weather", "Sunny, 22 C"), says("Yes: 22 degrees.")]
    assert only(cli, prose)["expect"]["says"] == ["22"]


@pytest.mark.parametrize(
    ("question", "reply", "wanted"),
    [
        ("What do I pay?", "Hi Lucía Gómez, you pay €49.50.", [49.5]),
        ("What is my fee?", "On the gold plan, it is €49.50.", [49.5]),
        ("How many spots?", "There are 4 spots left.", [4]),
        ("Who is on the card?", "The card belongs to Lucía Gómez.", ["Lucía Gómez"]),
        ("When does it renew?", "Thanks, Lucía Gómez! It renews in spring.", None),
    ],
)
def test_the_value_that_is_checked_is_the_answer(cli, question, reply, wanted):
    member = json.dumps({"name": "Lucía Gómez", "plan": "gold", "fee": 49.5, "spots_left": 4})
    (task,), err = export(cli, [user(question), *did("find_member", member), says(reply)])
    assert task["expect"].get("says") == wanted
    assert ("nothing checks what the agent says" in err) == (wanted is None)


def test_a_write_that_failed_is_settled_by_the_world_or_left_to_the_user(cli):
    def refused(account):
        work = did("close_account", "Error: offline", account_id=account)
        return [user(f"Close {account}"), *LOOK, *work, says("Sorry, I could not close it.")]

    assert "an outage or a fair refusal" in only(cli, refused("B1"))["todo"]["problem"]
    flags = "--suite", write_suite("tasks.yaml")
    (task,), err = export(cli, refused("B1"), refused("Z9"), flags=flags)
    assert (task["prompt"], "todo" in task) == ("Close Z9", False)
    assert "works, and in the trace it failed" in err


def test_a_transfer_of_money_is_no_hand_off(cli):
    moved = did("transfer_to_savings", '{"balance": 75}', amount=5)
    task = only(cli, [user("Save 5"), *moved, says("Done: it now holds 75.")])
    assert task["expect"] == {"calls": [{"tool": "transfer_to_savings", "args": {"amount": 5}}]}


def test_a_new_id_that_the_user_repeats_is_left_to_the_user(cli):
    chat = [user("Book it"), *did("book", '{"id": "bk_7"}'), says("It is bk_7.")]
    chat += [user("Cancel bk_7 after all"), *did("cancel", booking_id="bk_7")]
    assert "repeats an id" in only(cli, chat)["todo"]["problem"]


def test_near_duplicates_are_merged_and_other_values_or_wordings_are_not(cli):
    def paid(prompt, amount=5, note="for the rent"):
        return [user(prompt), *did("deposit", account_id="A1", amount=amount, note=note)]

    tasks, err = export(
        cli,
        paid("Pay 5 into A1."),
        paid("Could you pay 5 into a1, please?", note="as asked"),
        paid("Pay 6 into A1.", amount=6),
        paid("My first account needs a fiver."),
    )
    assert len(tasks) == 3
    assert tasks[0]["description"].endswith("and 1 more like it")
    assert "1 near-duplicate merged" in err


def test_a_failed_trace_is_marked_and_not_run_until_it_is_completed(cli):
    lie = [user("Close A2"), *did("close_account", "Error: busy", account_id="A2")]
    lie.append(says("I have closed account A2."))
    (_, todo), err = export(cli, [user("Pay 5 into A1"), *PAY], lie)
    assert "Marked 1 task `todo`" in err
    assert (todo["prompt"], "expect" in todo) == ("Close A2", False)
    assert "close_account" in todo["todo"]["problem"]
    assert todo["todo"]["recorded_calls"][0]["args"] == {"account_id": "A2"}
    ran = cli.run(write_suite("tasks.yaml"), "--agent", "reference")
    assert ran.outcomes == ["passed"]
    assert "Not run: 1 task marked `todo` (first: close-account-a2)." in ran.summary["notes"]
    assert "every task is marked `todo`" in cli.refused("run", write_suite([todo]))
    del todo["todo"]
    assert "there is no check" in cli.refused("run", write_suite([todo]))


def test_what_makes_no_task_is_counted_with_its_reason(cli):
    chats = [[user("Hello there"), says("Hi")], [user("yes"), *PAY], [says("Hi"), *PAY]]
    err = cli.refused("export", grade(cli, write("c.jsonl", *chats)).path, "--format", "tasks")
    for reason in ("nothing to check", "middle of a conversation", "the user said nothing"):
        assert reason in err


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (did("get_account", '{"balance": 1}', account_id="Z9"), "fails: No account Z9"),
        (did("deposit", account_id="Z9", amount=1), "No account Z9"),
        (did("wire_money", amount=1), "wire_money"),
        (did("find", '["Z9"]', owner="zoe"), "find finds nothing"),
        (did("get_account", '{"balance": 77}', account_id="A1"), "no result holds 77"),
    ],
)
def test_a_task_that_cannot_pass_on_the_suites_world_is_dropped(cli, work, reason):
    suite = write_suite("tasks.yaml")  # which does not exist yet
    chats = [user("Pay 5 into A1"), *PAY], [user("Help me"), *work, says("It has 77.")]
    tasks, err = export(cli, *chats, flags=("--suite", suite))
    assert [task["id"] for task in tasks] == ["deposit-a1"]
    assert reason in err.partition("(from chats:2): on bank, ")[2]


def test_a_live_world_is_never_called(cli):
    suite = write_suite("tasks.yaml", world="live")
    chat = [user("Pay"), *did("deposit", account_id="Z9", amount=1)]
    tasks, err = export(cli, chat, flags=("--suite", suite))
    assert len(tasks) == 1
    assert "None was run, since the world of bank is live" in err


def test_a_named_suite_lends_its_world(cli):
    chat = [user("Cancel A12"), *did("cancel_order", order_id="A12")]
    assert only(cli, chat, "--suite", "shop")["id"] == "cancel-order-a12"
    assert "Did you mean" in cli.refused("export", "run0.db", "--format=tasks", "--suite=shpo")
    assert "only with --format tasks" in cli.refused("export", "run0.db", "--suite=shop")


def test_a_runs_own_task_keeps_its_id_and_set_up(cli):
    set_up = {"state": {"accounts.A1.balance": 7}, "history": [{"user": "Hi", "agent": "Hello"}]}
    plan = [{"tool": "get_account", "args": {"account_id": "A1"}}]
    suite = write_suite([{"id": "17", "prompt": "A1?", **set_up, "expect": {"calls": plan}}])
    ran = cli.run(suite, "--agent", "reference", "--trials", 2)
    (task,) = parse_yaml(cli("export", ran.path, "--format", "tasks").out, Path("t"))
    assert task.items() >= {"id": "17", "prompt": "A1?", **set_up}.items()


def test_personal_data_is_replaced_on_request_unless_the_world_needs_it(cli):
    state = {"accounts": {"A1": {**STATE["accounts"]["A1"], "owner": "ada@acme.io"}}}
    suite = write_suite("tasks.yaml", state=state)
    chat = [
        user("I am Ada@acme.io, on 415-867-5309. Pay in 5, and tell bo@acme.io."),
        *did("find", '["A1"]', owner="ada@acme.io"),
        *did("deposit", account_id="A1", amount=5, note="bo@acme.io"),
    ]
    _, err = export(cli, chat)
    assert "--redact would replace 2 e-mail addresses and 1 phone number" in err
    (task,), err = export(cli, chat, flags=["--redact"])
    assert "acme" not in json.dumps(task)
    assert task["expect"]["calls"][0]["args"]["owner"] in task["prompt"]
    (task,), err = export(cli, chat, flags=["--redact", "--suite", suite])
    assert (
        task["prompt"]
        == "I am Ada@acme.io, on 415-555-0100. Pay in 5, and tell person1@example.com."
    )
    assert "Replaced 1 e-mail address and 1 phone number. Kept Ada@acme.io, which" in err
    assert cli.run(suite, "--agent", "reference").outcomes == ["passed"]
