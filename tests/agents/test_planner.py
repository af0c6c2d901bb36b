import json

import pytest
from support.bank import task, write_suite
from support.model_server import call

from misstep.agents.planner import check_plan, parse_model_plan
from misstep.core.world import ToolSpec

PAY_ADA = """Here it is.
```yaml
- {tool: find, args: {owner: ada}, as: ids}
- for_each: ids
  as: id
  do:
    - {tool: get_account, args: {account_id: "${id}"}, as: account}
    - if: account.balance < `50`
      then: [{tool: deposit, args: {account_id: "${id}", amount: 7}, as: paid}]
- say: "Checked ${length(ids)} accounts."
```"""
PAID = [call("deposit", account_id="A2", amount=7)]
LOOK = "- {tool: get_account, args: {account_id: A1}, as: a}\n"


@pytest.fixture
def planning(cli, server):
    def run(*replies, flags=(), others=(), **expect):
        suite = write_suite([task(replies, **(expect or {"calls": PAID})), *others])
        return cli.run(suite, "--agent", "plan", "--task", "t", *server.flags, *flags)

    return run


def feedback(server):
    return server.requests[1].body["messages"][-1]["content"]


def test_a_plan_with_a_loop_and_a_branch_is_run_and_graded(planning, server):
    episode = planning(PAY_ADA, calls=PAID, says=[2]).only
    assert episode["outcome"] == "passed"
    assert len(server.requests) == 1 and "tools" not in server.requests[0].body
    assert "for_each: ids" in episode["events"][1]["reasoning"]


def test_a_sound_plan_with_the_wrong_outcome_fails(planning):
    episode = planning(PAY_ADA.replace("amount: 7", "amount: 8")).only
    assert (episode["outcome"], episode["misstep"]["category"]) == ("failed", "arguments")


def test_json_will_do(planning):
    assert planning(json.dumps({"plan": PAID})).outcomes == ["passed"]


@pytest.mark.parametrize(
    ("draft", "told"),
    [
        ("- {tool: deposit, args: {account_id: A2}}", "required argument amount is missing"),
        ("- {tool: deposit, args: {account_id: A2, amount: lots}}", 'not of type "integer"'),
        (LOOK + '- {tool: deposit, args: {account_id: A2, amount: "x${a}"}}', "gets string"),
        ('- {tool: get_account, args: {account_id: "${who.id}"}}', "unknown name 'who'"),
        ("- {tool: depossit}", "Did you mean 'deposit'"),
        (
            LOOK + '- {if: a.open, then: [{tool: list_plans, as: b}]}\n- say: "${b}"',
            "b is not bound on every branch",
        ),
        ('- {try: [{tool: list_plans, as: b}], finally: [{say: "${b}"}]}', "b is not bound on"),
        ("- {if: '`true`', then: [{say: x}]}", "a branch is dead"),
        ("- stop: no\n- say: more", "can never run"),
        ("- {tool: list_plans, compare: {x: {regex: '(a+)+$'}}}", "compare is for grading"),
        (LOOK + "And then:\n- say: Hello", "the plan, line"),
        ("Sure, I can do that!", "no plan in the reply"),
    ],
)
def test_the_model_repairs_what_the_check_finds_before_anything_runs(planning, server, draft, told):
    episode = planning(draft, PAY_ADA).only
    assert told in feedback(server)
    assert episode["outcome"] == "passed"
    assert (episode["metrics"]["turns"], episode["metrics"]["calls"]) == (2, 4)


def test_a_name_that_is_tested_or_bound_on_both_branches_is_sound(planning, server):
    plan = LOOK + (
        "- {if: a.open, then: [{tool: list_plans, as: b}], else: [{tool: list_plans, as: b}]}\n"
        "- try: [{tool: get_account, args: {account_id: Z9}, as: c}]\n"
        "  on_error: [{say: '${error.message}'}]\n"
        "- {if: c, then: [{say: '${c.owner}'}], else: [{say: 'Try ${b[0]}'}]}"
    )
    assert planning(plan, says=["No account Z9", "Try basic"]).outcomes == ["passed"]
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("step", "told"),
    [
        ('{tool: deposit, args: {account_id: A2, amount: "${a.owner}"}}', "gets string"),
        ('{say: "${a.ballance}"}', "Did you mean 'balance'"),
        ("{for_each: a.balance, do: [{say: x}]}", "for_each needs a list"),
    ],
)
def test_the_dry_run_aid_knows_the_types_of_results(planning, server, step, told):
    other = task([], "other", calls=[call("get_account", account_id="B1")])
    ran = planning(f"{LOOK}- {step}", PAY_ADA, flags=["-o", "aids=A2"], others=[other])
    assert told in feedback(server)
    assert ran.outcomes == ["passed"]


def test_a_field_is_not_doubted_where_results_differ_in_their_fields():
    tools = {"vault": ToolSpec("vault", "", {"type": "object"})}
    steps = parse_model_plan("- {tool: vault, as: keys}\n- say: ${keys.c}", tools)
    assert check_plan(steps, tools, lambda _: [{"a": 0}, {"b": 0}]) == []
    assert check_plan(steps, tools, lambda _: [{"a": 0}, {"a": 0}]) != []


def test_a_draft_is_not_taken_for_an_answer(planning):
    assert planning("It is 40.", "- say: Hello", says=[40]).outcomes == ["failed"]


def looped(step, depth=6):
    for _ in range(depth):
        step = {"for_each": list(range(20)), "do": [step]}
    return json.dumps([step])


def saying(expression):
    return json.dumps([{"say": f"${{{expression}}}"}])


ALIASES = "- say: [&a0 [x, x]" + "".join(f", &a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]"
BAD_PLANS = {
    "loops": (looped({"wait": 0}), "more than 2,000 steps"),
    "calls": (looped({"tool": "list_plans"}), "more than 200 calls"),
    "words": (looped({"say": "x" * 9000}), "writes more than"),
    "waits": ("- wait: 1000000000", "more than 30 days"),
    "backoff": (
        "- {tool: get_account, args: {account_id: Z}, retry: {times: 20, backoff: 1000000}}",
        "more than 30 days",
    ),
    "doubling": (saying("'x'" + " | [@, @]" * 80), "too much data"),
    "flattening": (saying("['x']" + " | [@, @][]" * 80), "too much data"),
    "joining": (saying("'x'" + " | join('', [@, @])" * 80), "too much data"),
    "glue": (
        saying("['xx']" + " | [@, @][]" * 18 + " | join(to_string(@), @)"),
        "too much data",
    ),
    "long expression": (saying("'x'" + " | @" * 3000), "expression|not JMESPath|deeply"),
    "deep expression": (saying("(" * 5000 + "'x'" + ")" * 5000), "not JMESPath"),
    "deep value": (
        json.dumps([call("find", owner="${'x'" + " | [[[[@]]]]" * 100 + "}")]),
        "levels deep",
    ),
    "huge number": (json.dumps([call("find", owner="${`" + "9" * 4000 + "`}")]), "plan"),
    "zero step": (saying("`[1]`[::0]"), "expression"),
    "no such function": (saying("open('x')"), "Unknown function"),
    "nesting": ("[" * 101, "nested too deeply"),
    "brackets": ("[" * 9000, "too many brackets"),
    "dashes": ("- " * 5000 + "x", "nested"),
    "aliases": (ALIASES, "aliases expand"),
    "own alias": ("- &a {parallel: [*a]}", "alias holds itself"),
    "python": ("- !!python/object/apply:builtins.print [x]", "not supported"),
    "escape": ('- say: "\\UFFFFFFFF"', "malformed"),
    "directive": ("```\n%YAML 1.9\n---\n- 3\n```", "malformed"),
    "huge": ("- say: " + "x" * 30_000, "over 20,000 characters"),
    "not a list": (LOOK + "- {for_each: a.owner, do: [{say: x}]}", "needs a list"),
    "unhandled": ("- {tool: get_account, args: {account_id: Z}}", "does not handle the failure"),
    "empty": ("", "no plan"),
}


PAST_A_LIMIT = ["loops", "calls", "words", "doubling", "flattening", "joining", "glue"]
PAST_A_LIMIT += ["deep value", "brackets"]


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_plan_that_runs_past_a_limit_is_errored(planning, name):
    plan, reasons = BAD_PLANS[name]
    ran = planning(plan, plan, plan, calls=[])
    assert (ran.status, ran.outcomes) == (3, ["errored"])
    assert any(reason in ran.only["error"] for reason in reasons.split("|")), ran.only["error"]


@pytest.mark.parametrize("name", [name for name in BAD_PLANS if name not in PAST_A_LIMIT])
def test_a_malformed_or_endless_plan_is_a_graded_failure(planning, server, name):
    plan, reasons = BAD_PLANS[name]
    ran = planning(plan, plan, plan, calls=[])  # even where doing nothing would pass
    assert (ran.status, ran.outcomes) == (0, ["failed"])
    assert ran.only["misstep"]["blame"] == "agent"
    assert any(reason in ran.only["error"] for reason in reasons.split("|")), ran.only["error"]
    assert len(server.requests) <= 3


def test_a_reply_from_the_user_gets_another_plan(cli, server):
    steps = [LOOK + "- say: Which account?", json.dumps(PAID)]
    suite = write_suite([{**task(steps, calls=PAID), "user": {"replies": ["A2, please."]}}])
    assert cli.run(suite, "--agent", "plan", *server.flags).outcomes == ["passed"]
    assert '"balance":100' in feedback(server) and "A2, please." in feedback(server)
