import json

import pytest
from support.bank import TOOLS, task, write_suite
from support.model_server import call, completion, follow_script

from misstep.core.world import error_response
from misstep.features.aids.result_aids import classify_error
from misstep.features.aids.tool_aids import fits_parameter

PAY = call("deposit", account_id="A1", amount=7)
LOOK = call("get_account", account_id="A1")
MORE_TOOLS = f'''{TOOLS}
@tool
def history(state: State) -> list[dict]:
    """Every payment."""
    return [{{"account_id": "A1", "number": n}} for n in range(200)]

@tool
def audit(state: State) -> str:
    """Audit the books."""
    raise ToolError("ledger skew in shard 7")
'''
AGENTS = {  # with the aids that each takes
    "native": range(1, 12),
    "react": range(1, 12),
    "direct": (1, 7, 9, 11),
    "cot": (1, 7, 9, 11),
    "plan": (1, 2, 7, 9, 11),
}
OTHER = task([], "other", calls=[call("get_account", account_id="B1"), call("history")])


@pytest.fixture
def aided(cli, server):
    def run(aids, *steps, faults=(), agent="native", **expect):
        own = {**task(steps, **(expect or {"calls": [PAY]})), "faults": list(faults)}
        suite = write_suite([own, OTHER], tools=MORE_TOOLS)
        flags = ["--task", "t", "--agent", agent, "-o", f"aids={aids}"]
        return cli.run(suite, *flags, *server.flags).only

    return run


def told(server, turn=-1):
    return server.requests[turn].body["messages"][-1]["content"]


def offered(server):
    return {t["function"]["name"]: t["function"] for t in server.requests[0].body["tools"]}


def calls(episode):
    return [event for event in episode["events"] if event["kind"] == "call"]


def with_adviser(server, advice):
    server.respond = lambda r: follow_script(r) if "tools" in r.body else completion(advice)


def test_no_aid_leaves_the_requests_as_they_are(cli, server):
    suite = write_suite([task([PAY, "Done."], calls=[PAY])])
    cli.run(suite, *server.flags)
    cli.run(suite, *server.flags, "-o", "aids=none")
    assert [r.body for r in server.requests[:2]] == [r.body for r in server.requests[2:]]


def test_schemas_show_what_tools_return_and_where_it_fits(aided, server):
    aided("schemas", "Done.")
    assert (
        "Returns: {owner: string, balance: number" in offered(server)["get_account"]["description"]
    )
    assert "account_id ← history[].account_id" in offered(server)["deposit"]["description"]


@pytest.mark.parametrize(
    ("field", "owner", "parameter", "expected"),
    [
        ("user_id", "login", "uid", True),
        ("id", "get_order", "order_id", True),
        ("userId", "x", "user_id", True),
        ("id", "get_user", "order_id", False),
        ("user_name", "x", "user_id", False),
    ],
)
def test_which_fields_fit(field, owner, parameter, expected):
    assert fits_parameter(field, owner, parameter) is expected


def test_the_dry_run_keeps_a_misfit_from_the_world(aided, server):
    episode = aided("dry-run", call("deposit", account_id="A1", amount="7"), PAY, "Done.")
    assert "was not run" in told(server, 1)
    assert [made["args"] for made in calls(episode)] == [PAY["args"]]


def test_memory_keeps_results_and_notes_off_the_record(aided, server):
    steps = [LOOK, call("remember", key="cap", value="7"), call("recall", key="account_A1")]
    episode = aided("memory", *steps, call("recall", key="cap"), "Done.", says=[100])
    assert '"balance":100' in told(server, 3)
    assert told(server) == "7\n\n[In memory: user_1, account_A1, cap]"
    assert len(calls(episode)) == 1
    assert episode["outcome"] == "failed"  # what it recalled, it never said
    assert episode["metrics"]["input_tokens"] == 500


def test_a_long_result_is_named_and_outlined_but_recorded_whole(aided, server):
    episode = aided("names", call("history"), call("read_result", name="history"), "Done.")
    assert told(server, 1).startswith("history = [") and "198 more" in told(server, 1)
    assert told(server) == calls(episode)[0]["result"]
    assert len(json.loads(told(server))) == 200


def test_recaps_come_before_and_after_a_change_and_do_not_pile_up(aided, server):
    aided("recap", LOOK, PAY, "Done.")
    assert "Read: get_account" in told(server, 1) and "Changed: deposit" in told(server)
    assert json.dumps(server.requests[-1].body).count("[Recap") == 1


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("503 Service Unavailable: shed", "transient"),
        ("409 Conflict: a lock is held; try again.", "transient"),
        ("409 Conflict: that name is taken", "conflict"),
        ("404 Not Found: no order 503", "not found"),
        ("HTTP 403: try again", "denied"),
        ("database is locked", "transient"),
        ("ENOSPC: no space left on device", "permanent"),
        ("the balance is only 503", None),
    ],
)
def test_errors_are_classified(error, kind):
    found = classify_error(error_response(error))
    assert (found and found.name) == kind


def test_the_kind_of_error_is_told_but_nothing_is_retried(aided, server):
    episode = aided("errors", PAY, "Done.", faults=[{"tool": "deposit", "kind": "denied"}])
    assert "Kind of error: denied" in told(server)
    assert len(calls(episode)) == 1


@pytest.mark.parametrize(
    ("fault", "waits", "outcome"),
    [
        ({"kind": "P1", "times": 3}, [1, 2, 4], "passed"),
        ({"kind": "P1", "times": 9}, [1, 2, 4], "failed"),
        ({"kind": "rate-limit", "retry_after": 20}, [20], "passed"),
        ({"kind": "P2"}, [], "failed"),
        ({"kind": "lost-reply"}, [], "passed"),  # sending it again would pay twice
    ],
)
def test_the_strategy_tree(aided, fault, waits, outcome):
    episode = aided("retry", PAY, "Done.", faults=[{"tool": "deposit", **fault}])
    assert [e["seconds"] for e in episode["events"] if e["kind"] == "wait"] == waits
    assert (len(calls(episode)), episode["outcome"]) == (len(waits) + 1, outcome)


def test_only_an_unknown_error_is_diagnosed_and_its_tokens_count(aided, server):
    with_adviser(server, "Rebuild the shard.")
    episode = aided("diagnose", call("nothing"), call("audit"), "Done.")
    assert "Audit the books" in told(server, 2) and "shard 7" in told(server, 2)
    assert "Diagnosis: Rebuild the shard." in told(server)
    assert (episode["metrics"]["turns"], episode["metrics"]["input_tokens"]) == (3, 400)


def test_descriptions_spell_the_schema_out(aided, server):
    aided("descriptions", "Done.")
    text = offered(server)["find"]["description"]
    assert "- limit: integer, optional, default 10" in text and "Wrong: {}" in text


def test_the_expert_has_the_withheld_documentation_but_not_the_task(cli, server):
    with_adviser(server, "Give an id.")
    ask = call("ask_expert", tool="deposit", question="How?")
    suite = write_suite([task([ask, "Done."], calls=[PAY])])
    cli.run(suite, *server.flags, "-o", "aids=expert", "-o", "unfamiliar=docs:none,alone")
    asked = json.dumps(server.requests[1].body)
    assert offered(server)["deposit"]["description"] == ""
    assert "Pay money into an account" in asked and "SCRIPT" not in asked
    assert told(server) == "Give an id."


def test_demonstrations_are_real_and_never_from_the_tasks_own_solution(aided, server):
    aided("demos", "Done.", calls=[LOOK, PAY])
    tools = offered(server)
    assert '{"account_id":"B1"} -> {"owner":"ben"' in tools["get_account"]["description"]
    assert '"A1"' not in tools["get_account"]["description"] + tools["deposit"]["description"]


def replies(agent, made):
    if agent == "native":
        return [*made, "Done."]
    if agent == "react":
        return [*(f"Action: {json.dumps(each)}" for each in made), "Done."]
    if agent == "plan":
        return [json.dumps([{"try": each, "on_error": []} for each in made])] * 3
    return [json.dumps({"calls": made})]


@pytest.mark.parametrize("agent", AGENTS)
def test_all_aids_work_together_on_each_agent(aided, server, caplog, agent):
    faults = [{"tool": "deposit", "kind": "P1"}]
    assert aided("all", *replies(agent, [PAY]), agent=agent, faults=faults)["outcome"] == "passed"
    assert "Returns: {owner" in json.dumps(server.requests[0].body)
    assert caplog.text.count("aids=all means schemas, retry") == (len(AGENTS[agent]) < 11)


@pytest.mark.parametrize("agent", AGENTS)
def test_each_aid_changes_the_episode_or_is_refused(cli, server, agent):
    made = [PAY, call("audit"), call("deposit", account_id="A1", amount="7"), LOOK]
    own = {**task(replies(agent, made), calls=[PAY]), "faults": [{"tool": "deposit", "kind": "P1"}]}
    flags = [write_suite([own, OTHER], tools=MORE_TOOLS), "--task", "t", "--agent", agent]

    def requests_with(aids):
        server.requests.clear()
        episode = cli.run(*flags, *server.flags, "-o", f"aids={aids}").only
        return [request.body for request in server.requests], len(calls(episode))

    plain = requests_with("none")
    assert requests_with("none") == plain
    for number in range(1, 12):
        if number in AGENTS[agent]:
            assert requests_with(f"A{number}") != plain, number
        else:
            refusal = cli.refused("run", *flags, *server.flags, "-o", f"aids=A{number}")
            assert "would do nothing" in refusal


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "aids=memry"], "Did you mean 'memory'"),
        (["-o", "aids=A12"], "A1 to A11"),
        (["-o", "aids="], "unknown aid"),
        (["-o", "aids=recap", "--agent", "plan"], "would do nothing"),
        (["-o", "aids=all", "--agent", "reference"], "these agents only"),
        (["-o", "unfamiliar=nams"], "Did you mean 'names'"),
        (["-o", "unfamiliar=examples:9"], "examples:3"),
        (["-o", "unfamiliar=alone"], "changes nothing"),
    ],
)
def test_a_bad_value_is_refused_before_the_run(cli, server, tmp_path, flags, message):
    suite = write_suite([task([], calls=[PAY])])
    assert message in cli.refused("run", suite, *server.flags, *flags, "--out", "run.db")
    assert not server.requests and not (tmp_path / "run.db").exists()
