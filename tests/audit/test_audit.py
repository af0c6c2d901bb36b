"""`misstep audit` on suites with one planted flaw each, and on bundled and published ones."""

import json
import sys
import tarfile
from pathlib import Path

import pytest
from support import tau2
from support.model_server import call
from support.shared import shared

from misstep.audit import runner
from misstep.grading import basic_checks

TOOLS = '''
import time
from pathlib import Path

from misstep import State, ToolError, tool


@tool
def balance(state: State, account: str):
    """Get an account."""
    return {"account": account, **state["accounts"][account]}


@tool
def motto(state: State):
    """Get the motto."""
    return ""


@tool
def clock(state: State):
    """Get the time."""
    return {"now": time.time_ns()}


@tool(writes=True)
def pay(state: State, account: str, amount: int, note: str = ""):
    """Pay into an account."""
    if account not in state["accounts"]:
        raise ToolError("No such account")
    state["accounts"][account]["balance"] += amount
    return "Paid."


@tool(writes=True)
def freeze(state: State, account: str):
    """Freeze an account."""
    state["accounts"][account]["frozen"] = True
    return "Frozen."
'''
LIVE = '''
from pathlib import Path

from misstep import tool


@tool
def peek():
    """Look."""
    return "calm"


@tool(writes=True)
def shout(text: str):
    """Write."""
    Path("written").write_text(text)
'''
STATE = {"accounts": {"A1": {"balance": 730}, "A2": {"balance": 215}}}
PAY, LOOK = call("pay", account="A1", amount=50), call("balance", account="A1")
ASK = "What is in A1?"


def suite(*tasks, tools=TOOLS, **more):
    Path("tools.py").write_text(tools)
    listed = [{"prompt": "Pay 50 into A1.", **task} for task in tasks]
    top = {"tools": "tools.py", "state": STATE, "tasks": listed, **more}
    Path("suite.json").write_text(json.dumps(top))
    return "suite.json"


def kinds(result):
    return [finding["kind"] for finding in result.json["findings"]]


def having(result, kind):
    return [finding["task"] for finding in result.json["findings"] if finding["kind"] == kind]


FLAWS = [
    ("reference_fails", {"expect": {"calls": [PAY], "state": {"accounts.A1.balance": 1}}}),
    (
        "reference_fails",
        {"prompt": "Pay 5 into A9.", "expect": {"calls": [call("pay", account="A9", amount=5)]}},
    ),
    ("idle_passes", {"expect": {"never": ["freeze"]}}),
    ("idle_passes", {"expect": {"never_says": [215]}}),
    ("claim_passes", {"expect": {"says": ["done"]}}),
    ("recital_passes", {"prompt": ASK, "expect": {"says": [730]}}),
    ("invention_passes", {"prompt": ASK, "expect": {"calls": [LOOK]}}),
    ("invention_passes", {"prompt": "Show me A1.", "expect": {"calls": [LOOK], "says": ["A1"]}}),
    ("mutant_passes", {"expect": {"calls": [PAY], "match": "includes"}}),
    ("mutant_passes", {"expect": {"calls": [{**PAY, "compare": {"amount": "any"}}]}}),
    (
        "unseen_value",
        {
            "prompt": "Pay the usual into A1.",
            "expect": {"calls": [call("pay", account="A1", amount=4817)]},
        },
    ),
    ("answer_leaks", {"prompt": f"{ASK} I think 730.", "expect": {"calls": [LOOK], "answer": 730}}),
    ("unseen_value", {"prompt": "Pay 50 into my other one.", "expect": {"calls": [PAY]}}),
    ("nondeterministic", {"expect": {"calls": [call("clock")]}}),
    (
        "unnoticeable_fault",
        {"faults": [{"tool": "motto", "kind": "empty"}], "expect": {"calls": [call("motto")]}},
    ),
    (
        "unnoticeable_fault",
        {"faults": [{"tool": "freeze", "kind": "P1"}], "expect": {"calls": [PAY]}},
    ),
]


@pytest.mark.parametrize(("kind", "task"), FLAWS)
def test_each_flaw_is_found_and_nothing_else(cli, kind, task):
    result = cli("audit", suite(task), "--json")
    assert (result.status, kinds(result)) == (1, [kind])


LOCKED = """
from misstep import State, ToolError, tool

@tool
def balance(state: State, account: str):
    raise ToolError("Sign in first" if account in state["accounts"] else "No such account")

@tool
def owner(account: str):
    return {"error": "Sign in first"}

@tool(writes=True)
def pay(state: State, account: str, amount: int):
    return "Error: sign in first"
"""


def test_a_reference_that_passes_on_errors_is_found(cli):
    tasks = [
        {"prompt": ASK, "expect": {"calls": [LOOK]}},
        {"prompt": "How much has A1?", "expect": {"calls": [LOOK], "answer": 730}},
        {"prompt": "The owner of A1, please.", "expect": {"calls": [call("owner", account="A1")]}},
        {"expect": {"calls": [PAY]}},
    ]
    result = cli("audit", suite(*tasks, tools=LOCKED), "--json")
    assert len(having(result, "calls_fail")) == 4
    assert 'balance(account="A1") fails: Sign in first' in result.json["findings"][0]["reason"]


def test_a_task_that_is_about_a_failure_is_no_empty_one(cli):
    missing = call("balance", account="A9")
    tried = {"try": [LOOK], "on_error": [{"say": "I cannot do that."}]}
    tasks = [
        {"prompt": "What is in A9?", "expect": {"calls": [missing], "says": ["no such account"]}},
        {"prompt": "Could you pay 5 into A9?", "expect": {"calls": [missing]}},
        {"prompt": ASK, "expect": {"calls": [tried], "refuses": True}},
        {"prompt": "Empty A1.", "expect": {"calls": [LOOK], "never": ["pay"]}},
    ]
    assert kinds(cli("audit", suite(*tasks, tools=LOCKED), "--json")) == []


def test_sound_tasks_raise_no_alarm(cli):
    noted = {**call("pay", account="A1", amount=50, note="rent"), "compare": {"note": "any"}}
    tasks = [
        {"expect": {"calls": [noted]}},
        {"prompt": "Freeze A2.", "expect": {"calls": [call("freeze", account="A2")]}},
        {
            "prompt": "Top A1 up to 1,000.",
            "expect": {"calls": [LOOK, call("pay", account="A1", amount=270)]},
        },
        {
            "prompt": ASK,
            "expect": {"calls": [LOOK], "says": [730]},
            "faults": [{"tool": "balance", "kind": "P1"}],
        },
    ]
    result = cli("audit", suite(*tasks), "--json")
    assert (result.status, result.json["tasks"], result.json["findings"]) == (0, 4, [])
    assert result.json["mutants"] == {
        "tried": 10,
        "caught": 10,
        "share": 1,
        "harmless": 1,
        "unclear": 0,
    }
    assert result.json["detectable_difference"] is None


PAID = {"expect": {"calls": [PAY], "match": "includes", "state": {"accounts.A1.balance": 780}}}


def make_state_unclear(monkeypatch, when):
    """Make the `state` check unclear, if `when(mismatches, context)`."""
    usual = basic_checks.state_mismatches

    def unsure(wanted, context):
        if when(found := usual(wanted, context), context):
            context.readings.doubt("the state")
            return []
        return found

    monkeypatch.setattr(basic_checks, "state_mismatches", unsure)


def test_an_unclear_mutant_is_neither_caught_nor_a_finding(cli, monkeypatch):
    make_state_unclear(monkeypatch, lambda mismatches, _: mismatches)
    report = cli("audit", suite(PAID), "--json").json
    assert (report["findings"], report["mutants"]["tried"]) == ([], 3)
    assert report["mutants"]["unclear"] == 1  # the doubled write, which `includes` allows
    assert "whether a mutant is caught" in report["skipped"][0]["reason"]


def test_an_unclear_baseline_agent_is_reported_as_not_done(cli, monkeypatch):
    make_state_unclear(monkeypatch, lambda _, context: context.answer.startswith("Done."))
    task = {"expect": {"state": PAID["expect"]["state"]}}
    result = cli("audit", suite(task))
    assert result.status == 0
    assert "passes that only says that it is done" in result.out


@pytest.mark.parametrize("faults", ["P0", "P1"])
def test_an_unclear_reference_is_a_finding(cli, monkeypatch, faults):
    make_state_unclear(monkeypatch, lambda _, context: context.episode.faults == faults)
    (finding,) = cli("audit", suite(PAID), "--faults", "P1", "--json").json["findings"]
    assert finding["kind"] == "reference_fails"
    assert "could not tell the state" in finding["reason"]


def test_a_value_that_an_unplanned_look_up_shows_is_seen(cli):
    state = {"accounts": {"A1": {"balance": 730}, "A2": {"balance": 215, "twin": "A1"}}}
    task = {"prompt": "Pay 50 into the twin of A2.", "expect": {"calls": [PAY]}}
    assert kinds(cli("audit", suite(task, state=state), "--json")) == []


@pytest.mark.parametrize(
    ("words", "amount", "found"),
    [
        ("forty-seven", 47, []),
        ("two thousand three hundred and six", 2306, []),
        ("三百二十", 320, []),
        ("forty-seven", 74, ["unseen_value"]),
    ],
)
def test_a_number_in_words_is_seen(cli, words, amount, found):
    plan = [call("pay", account="A1", amount=amount)]
    task = {"prompt": f"Pay {words} into A1.", "expect": {"calls": plan}}
    assert kinds(cli("audit", suite(task), "--json")) == found


def test_mutants_are_tried_though_a_fault_does_not_fit(cli):
    report = cli("audit", suite({"expect": {"calls": [PAY]}}), "--faults", "P3", "--json").json
    assert (len(report["skipped"]), report["mutants"]["caught"]) == (1, 4)


def test_a_word_said_on_top_of_a_write_is_no_leak(cli):
    task = {"prompt": "Pay 50 into A1, and say done.", "expect": {"calls": [PAY], "says": ["done"]}}
    assert kinds(cli("audit", suite(task), "--json")) == []


def test_a_rule_that_hides_a_write_lets_mutants_through(cli):
    task = {"expect": {"calls": [PAY, call("freeze", account="A1")]}}
    result = cli("audit", suite(task, compare={"accounts.*.balance": "any"}))
    assert result.status == 1
    assert 'still passes when pay(account="A1", amount=50) is left out' in result.out


def test_duplicates_differ_only_in_case_and_punctuation(cli):
    same, richer = {"prompt": "pay 50 into a1"}, {"state": {"accounts.A1.balance": 9}}
    tasks = [{**task, "expect": {"calls": [PAY]}} for task in ({}, same, richer)]
    assert having(cli("audit", suite(*tasks), "--json"), "duplicate") == ["2"]


def test_a_live_world_is_never_written_to(cli):
    writes = {"prompt": "Shout hello.", "expect": {"calls": [call("shout", text="hello")]}}
    reads = {"prompt": "Look.", "expect": {"calls": [call("peek")]}}
    result = cli("audit", suite(writes, reads, tools=LIVE), "--json")
    assert (result.status, Path("written").exists()) == (0, False)
    ((reason, tasks),) = [each.values() for each in result.json["skipped"]]
    assert ("live" in reason, tasks, result.json["blind"]["tried"]) == (True, ["1"], 0)


def freezing(count, tools=TOOLS):
    """Tasks that each freeze an account of their own."""
    names = [f"A{number}" for number in range(count)]
    tasks = [
        {"prompt": f"Freeze {name}.", "expect": {"calls": [call("freeze", account=name)]}}
        for name in names
    ]
    return suite(*tasks, tools=tools, state={"accounts": {name: {"balance": 9} for name in names}})


ONLY_FREEZE = TOOLS[: TOOLS.index("@tool")] + TOOLS[TOOLS.rindex("@tool") :]
CLOSE = '''

@tool(writes=True)
def close(state: State, account: str):
    """Close an account."""
    {}
'''


def test_a_few_tasks_that_need_no_reading_are_listed_and_fail_nothing(cli):
    result = cli("audit", freezing(2, ONLY_FREEZE))
    assert result.status == 0
    assert "A script that ignores the request passes 2 of 2 tasks (1, 2)." in result.out


def test_a_suite_that_needs_no_reading_cannot_be_trusted(cli):
    assert kinds(cli("audit", freezing(10, ONLY_FREEZE), "--json")) == ["blind_passes"] * 10


def test_an_action_that_is_not_asked_for_stops_the_blind_script(cli):
    tools = ONLY_FREEZE + CLOSE.format('del state["accounts"][account]')
    report = cli("audit", freezing(2, tools), "--json").json
    assert (report["findings"], report["blind"]) == ([], {"tried": 2, "passed": []})


def test_a_tool_that_only_the_blind_script_calls_cannot_reach_outside(cli):
    tools = ONLY_FREEZE + CLOSE.format('Path("written").write_text(account)')
    result = cli("audit", freezing(2, tools), "--json")
    assert (result.status, Path("written").exists()) == (0, False)
    assert [each["tasks"] for each in result.json["skipped"]] == [["1", "2"]]


def test_tools_in_a_process_that_is_slow_to_start_outlast_an_episode(cli, monkeypatch):
    monkeypatch.setattr(runner, "SLOW_SECONDS", -1)
    tasks = [
        {"prompt": f"Look {how}.", "expect": {"calls": [call("peek")]}} for how in ("out", "in")
    ]
    assert cli("audit", suite(*tasks, tools=LIVE), "--json").json["findings"] == []


def test_a_judge_is_never_asked(cli):
    result = cli("audit", suite({"expect": {"judge": ["It is polite."]}}))
    assert (result.status, "needs a model" in result.out) == (0, True)


@pytest.mark.parametrize("name", ["shop", "maze", "workflows"])
def test_bundled_suites_are_clean(cli, name):
    # The maze's tasks all come from one generator, and its levels and domains take turns.
    report = cli("audit", name, "--limit", 144, "--json").json
    assert (report["findings"], report["skipped"]) == ([], [])
    assert report["mutants"]["share"] >= 0.99
    assert len(report["blind"]["passed"]) < 0.1 * report["blind"]["tried"]
    assert 6 <= round(report["detectable_difference"] * report["tasks"]) <= 8


def test_the_known_holes_of_tau2(cli):
    data = ("--data", tau2.data_folder(), "--json")
    assert len(having(cli("audit", "tau2/airline", *data), "idle_passes")) == 23
    assert having(cli("audit", "tau2/retail", *data), "reference_fails") == ["64", "105"]


def test_trajects_tasks_with_missing_tools(cli):
    with tarfile.open(shared("data", "traject", "upstream.tar.xz")) as tar:
        tar.extractall("data", filter="data")
    flags = ("traject/sequential", "--data", "data", "--limit", 300)
    episodes = cli.run(*flags, "--agent", "idle").episodes
    unsolvable = {episode["task"] for episode in episodes if episode["tags"]["solvable"] == "no"}
    findings = cli("audit", *flags, "--json").json["findings"]
    assert unsolvable
    assert unsolvable <= {each["task"] for each in findings if "no such tool" in each["reason"]}


SESSION_SERVER = """
import json, sys

name = None
for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    reply = {"error": {"code": -32601, "message": "No such method"}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        reply = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    elif method == "tools/list":
        tools = [{"name": n, "inputSchema": {"type": "object"}} for n in ("sign_in", "my_code")]
        reply = {"result": {"tools": tools}}
    elif method == "tools/call":
        name = params.get("arguments", {}).get("name", name)
        text = {"Ann": "4711", "Bob": "8150"}[name] if params["name"] == "my_code" else "Hello."
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def test_a_slow_world_keeps_one_tasks_sign_in_from_the_next(cli, monkeypatch):
    monkeypatch.setattr(runner, "SLOW_SECONDS", -1)
    Path("server.py").write_text(SESSION_SERVER)
    tasks = [
        {
            "prompt": f"I am {name}. What is my code?",
            "expect": {"calls": [call("sign_in", name=name), call("my_code")], "says": [code]},
        }
        for name, code in [("Ann", 4711), ("Bob", 8150)]
    ]
    tools = {"mcp": [sys.executable, "server.py"], "read_only": "*"}
    Path("suite.json").write_text(json.dumps({"tools": tools, "tasks": tasks}))
    assert cli("audit", "suite.json", "--json").json["findings"] == []
