from pathlib import Path

from support.bank import task, write_suite
from support.model_server import call, completion
from support.traces import asks, calls, did, grade, graded, says, user, write

from misstep.traces.loader import READERS

PAY = call("deposit", account_id="A1", amount=5)
TASKS = [
    {"id": "pay", "prompt": "Pay 5 into A1.", "expect": {"calls": [PAY]}},
    {"id": "rest", "prompt": "Do nothing.", "expect": {"calls": []}},
]


def paying(amount, result="ok"):
    return did("deposit", result, account_id="A1", amount=amount)


def test_traces_pair_by_id_prompt_or_file_name_and_are_graded_in_full(cli):
    write("in/a.json", {"task_id": "pay", "trial": 4, "messages": [user("Hi"), *paying(5)]})
    write("in/b.json", [user("pay 5  into A1."), *paying(6)])
    write("in/deep/rest.json", [user("Hello"), says("Hello")])
    write("in/stray.json", [user("Hello"), says("Hello")])
    ran = grade(cli, "in", "--suite", write_suite(TASKS))
    assert [(e["task"], e["trial"], e["outcome"]) for e in ran.episodes] == [
        ("pay", 0, "failed"),
        ("pay", 4, "passed"),
        ("rest", 0, "passed"),
        ("stray", 0, "ungraded"),
    ]
    wrong = ran.episodes[0]
    assert (wrong["misstep"]["event"], wrong["misstep"]["kind"]) == (1, "wrong_value")
    assert "accounts.A1.balance: expected 105, found 106" in wrong["checks"][0]["reason"]
    assert "1 trace (first: stray) fit no task" in ran.summary["notes"][0]


def test_a_task_can_be_named_and_a_floor_applies(cli):
    path, suite = write("t.json", [user("Hi"), *paying(6)]), write_suite(TASKS)
    ran = grade(cli, path, "--suite", suite, "--task", "pay", "--min-success", 0.5)
    assert (ran.status, ran.outcomes) == (1, ["failed"])
    assert "Did you mean 'pay'" in cli.refused("grade", path, "--suite", suite, "--task", "pya")


def test_a_call_that_failed_in_the_trace_changes_nothing_in_the_replay(cli):
    messages = [user("Pay 5 into A1."), *paying(5, "Error: busy"), *paying(5)]
    assert graded(cli, messages, "--suite", write_suite(TASKS))["outcome"] == "passed"


def test_the_replay_supplies_what_the_trace_lacks_and_a_regrade_starts_afresh(cli):
    path = write("t.json", [user("Pay 5 into A1."), asks("deposit", PAY["args"])])
    empty = write_suite(TASKS, folder="empty", state={"accounts": {}})
    first = grade(cli, path, "--suite", empty)
    assert calls(first.only)[0][2] == "Error: No account A1"
    second = grade(cli, first.path, "--suite", write_suite(TASKS))
    assert (second.outcomes, calls(second.only)[0][2]) == (["passed"], '{"balance":105}')


LIVE_TOOLS = '''
from pathlib import Path
from misstep import tool

@tool(writes=True)
def deposit(account_id: str, amount: int) -> str:
    """Pay in, for real."""
    Path("touched").touch()
    return "ok"
'''


def test_a_live_world_is_never_written_to(cli):
    suite = write_suite(TASKS, tools=LIVE_TOOLS, state=None)
    path = write("t.jsonl", *([user("Pay 5 into A1."), *paying(amount)] for amount in (5, 6)))
    assert grade(cli, path, "--suite", suite).outcomes == ["passed", "failed"]
    assert not Path("touched").exists()


def test_an_imported_run_is_regraded_by_its_suite_as_it_is_now_and_never_resumed(cli):
    path = write("t.jsonl", {"model": "m", "messages": [user("Pay 5 into A1."), *paying(6)]}, "{")
    first = grade(cli, path, "--suite", write_suite(TASKS))
    write_suite([{**TASKS[0], "expect": {"state": {"accounts.A1.balance": 106}}}])
    second = grade(cli, first.path)
    assert (first.outcomes, second.outcomes) == (["failed"], ["passed"])
    assert (second.status, second.summary["suite"], second.summary["model"]) == (3, "bank", "m")
    assert "imported" in cli.refused("resume", first.path)


def test_our_own_export_reads_back_with_its_grades_or_against_a_suite(cli, server):
    suite = write_suite([task([PAY, "Done."], calls=[PAY])])
    played = cli.run(suite, "--model", "openai/m", "--base-url", server.url)
    path = write("out.jsonl", cli("export", played.path).out)
    for ran in grade(cli, path), grade(cli, path, "--suite", suite):
        del ran.only["details"]["imported"]
        assert ran.only == played.only
    write_suite([task([PAY, "Done."], calls=[])])
    assert grade(cli, path, "--suite", suite).outcomes == ["failed"]


def test_a_plug_in_that_does_not_load_stops_no_other_format(cli, monkeypatch):
    monkeypatch.setitem(READERS.built_in, "acme", "acme_formats:READER")
    result = cli("grade", write("t.json", [user("Hi")]))
    assert result.status == 0
    assert "acme files cannot be read" in result.err
    assert "No module named 'acme_formats'" in result.err


def test_a_call_that_only_the_replay_refuses_is_noted_and_an_agents_own_tool_is_let_be(cli):
    messages = [user("Do nothing."), *did("think"), *did("deposit", account_id="Z9", amount=1)]
    ran = grade(cli, write("t.json", messages), "--suite", write_suite(TASKS))
    assert [event["error"] for event in ran.only["events"][1:]] == [None, "No account Z9"]
    assert "failed in the replay" in ran.summary["notes"][0]


def test_a_judged_task_needs_a_judge_and_asks_the_one_that_is_named(cli, server):
    suite = write_suite([{"id": "t", "prompt": "Hi", "expect": {"judge": "It is polite."}}])
    given = [write("t.json", [user("Hi"), says("Go away.")]), "--suite", suite]
    assert "--judge-model" in cli.refused("grade", *given, "--out", "r.db")
    assert not Path("r.db").exists()
    server.respond = lambda _: completion('{"reason": "It is rude.", "verdict": "fail"}')
    ran = grade(cli, *given, "--judge-model", "openai/j", "--judge-base-url", server.url)
    assert "It is rude." in ran.only["checks"][0]["reason"]
