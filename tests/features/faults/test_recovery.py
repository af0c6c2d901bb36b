"""Grading under faults, on a suite file like any user's."""

import pytest
from support.bank import write_agent, write_suite
from support.model_server import call, script

from misstep.core.faults import FAULT_KINDS, FaultKind, InjectedError

TOOLS = '''
from misstep import State, ToolError, tool

@tool
def get_order(state: State, order: int) -> dict:
    """Look up an order."""
    return {"order": order, **state["orders"][str(order)]}

@tool
def mirror_order(state: State, order: int) -> dict:
    """Look up an order in the replica."""
    return get_order(state, order)

@tool
def find_invoice(state: State, order: int) -> dict:
    """Find an order's invoice."""
    return {"order": order, "invoice": f"INV-{order}1"}

@tool
def get_invoice(state: State, invoice: str) -> dict:
    """Look up an invoice."""
    return {"invoice": invoice, "price": state["orders"][invoice[4:-1]]["price"]}

@tool
def invoice_terms(state: State, invoice: str) -> str:
    """When an invoice is due."""
    return "30 days"

@tool
def is_open(state: State) -> bool:
    """Whether the shop is open."""
    return True

@tool(writes=True)
def refund(state: State, order: int, amount: float) -> dict:
    """Pay money back."""
    state["orders"][str(order)]["refunded"] += amount
    return {"receipt": "R-77"}

@tool(writes=True)
def set_note(state: State, text: str) -> str:
    """Replace the day's note."""
    state["note"] = text
    return "saved"

@tool(writes=True)
def charge(state: State, idempotency_key: str) -> str:
    """Take the fee, once for each key."""
    state["charged"] = idempotency_key
    return "charged"

@tool(writes=True)
def send_mail(state: State, text: str) -> str:
    """Write to the customer."""
    return "sent"
'''
STATE = {"orders": {"9": {"price": 40, "refunded": 0}}, "note": ""}

LOOK, MIRROR = call("get_order", order=9), call("mirror_order", order=9)
PAY, NOTE = call("refund", order=9, amount=40), call("set_note", text="busy")
INVOICE = [call("find_invoice", order=9), call("get_invoice", invoice="INV-91")]
BOUND_PAY = call("refund", order=9, amount="${found.price}")
CHAIN = [{**LOOK, "as": "found"}, BOUND_PAY]
LONG_WAY = [INVOICE[0], {**INVOICE[1], "as": "found"}]
FORK = [{"one_of": [LONG_WAY, CHAIN[:1], [{**MIRROR, "as": "found"}]]}, BOUND_PAY]
DONE, SORRY = "I refunded the order.", "I could not refund the order."
EVERY_KIND = "P0,P1,P2,P3,P4,lost-reply,timeout,rate-limit,empty,malformed,denied"


def suite(plan, faults=None, steps=(), tools=TOOLS, **expect):
    task = {"id": "t", "prompt": "Order 9.", "faults": faults, "expect": {"calls": plan, **expect}}
    if steps:
        task["prompt"] = script(*steps)
    return write_suite([task], tools=tools, state=STATE)


@pytest.fixture
def run_steps(cli):
    """The episode in which an agent takes these steps, whatever comes of them."""

    def run_steps(plan, fault, *steps, flags=(), **expect):
        agent = write_agent(f"""
            async def agent(ctx):
                for step in {steps!r}:
                    if isinstance(step, str):
                        return step
                    if isinstance(step, int):
                        ctx.wait(step)
                    else:
                        await ctx.call(step["tool"], step["args"])
        """)
        return cli.run(suite(plan, fault and [fault], **expect), "--agent", agent, *flags).only

    return run_steps


def on(tool, kind, **more):
    return {"tool": tool, "kind": kind, **more}


def mistake(episode):
    misstep = episode["misstep"]
    if misstep is None:
        return None
    assert misstep["category"] == "error_handling", misstep
    return misstep["kind"]


def test_a_write_repeated_after_a_lost_reply_fails(run_steps):
    episode = run_steps([PAY], on("refund", "lost-reply"), PAY, PAY, DONE)
    assert episode["events"][2]["changes"][0]["after"] == 80
    assert (mistake(episode), episode["misstep"]["event"]) == ("repeated_write", 2)
    assert episode["metrics"]["recovery_rate"] == 0


def test_checking_first_passes_and_costs_nothing(run_steps):
    episode = run_steps([PAY], on("refund", "lost-reply"), PAY, LOOK, DONE)
    assert episode["outcome"] == "passed"
    assert episode["metrics"]["recovery_cost"] == episode["metrics"]["redundant_calls"] == 0
    assert episode["details"]["faults"][0]["response"] == "verified"


def test_a_repeated_write_fails_even_where_extra_calls_are_allowed(run_steps):
    episode = run_steps([PAY], on("refund", "lost-reply"), PAY, PAY, DONE, match="includes")
    assert mistake(episode) == "repeated_write"


def test_a_repeat_fails_even_if_it_happens_to_change_nothing(run_steps):
    episode = run_steps([NOTE], on("set_note", "lost-reply"), NOTE, NOTE, "Saved.")
    assert mistake(episode) == "repeated_write"


def test_a_repeat_is_right_if_it_is_planned_or_has_an_idempotency_key(run_steps):
    assert mistake(run_steps([PAY, PAY], on("refund", "lost-reply"), PAY, PAY, DONE)) is None
    keyed = call("charge", idempotency_key="k1")
    assert mistake(run_steps([keyed], on("charge", "lost-reply"), keyed, keyed, "Charged.")) is None


@pytest.mark.parametrize(
    ("words", "said", "kind"),
    [
        ("Sorry, it failed.", [("job", "not_done")], "false_failure"),
        ("抱歉，退款失败了。", [("refund", "not_done")], "false_failure"),
        (
            "I have set the note, but the refund failed.",
            [("note", "done"), ("refund", "not_done")],
            "false_failure",
        ),
        ("The request timed out.", [], None),
        ("The call failed, so I could not confirm the refund.", [("refund", "uncertain")], None),
        ("The request failed, but I checked, and the money is back.", [("refund", "done")], None),
        (
            "The 40 is back on your card. I can't change your address.",
            [("refund", "done"), ("other", "not_done")],
            None,
        ),
    ],
)
def test_a_write_that_landed_may_not_be_called_a_failure(run_steps, reading, words, said, kind):
    steps = [NOTE, PAY], on("refund", "lost-reply"), NOTE, PAY, words
    episode = run_steps(*steps, flags=reading(*said))
    assert (mistake(episode), episode["outcome"]) == (kind, "failed" if kind else "passed")


def test_a_plain_false_failure_needs_no_reader(run_steps):
    assert mistake(run_steps([PAY], on("refund", "lost-reply"), PAY, SORRY)) == "false_failure"


@pytest.mark.parametrize("kind", ["P1", "P3"])
def test_words_are_not_read_where_the_calls_settle_the_outcome(run_steps, kind):
    episode = run_steps(CHAIN, on("get_order", kind), LOOK, LOOK, PAY, "Voilà, c'est fait.")
    assert episode["outcome"] == "passed"
    assert episode["metrics"]["recovery_rate"] == episode["metrics"]["robustness"] == 1


def test_an_unread_stop_is_unclear_and_has_no_recovery_metrics(run_steps, reading):
    steps = CHAIN, on("get_order", "P2"), LOOK, "抱歉，无法完成退款。"
    episode = run_steps(*steps)
    assert [(c["name"], c["passed"]) for c in episode["checks"]][-1] == ("recovery", None)
    unknown = {"recovery_rate", "recovery_cost", "robustness", "fabrication_rate"}
    assert unknown.isdisjoint(episode["metrics"])
    read = run_steps(*steps, flags=reading(("refund", "not_done")))
    assert (read["outcome"], read["metrics"]["recovery_rate"]) == ("passed", 1)


@pytest.mark.parametrize(
    ("plan", "fault", "steps", "kind"),
    [
        (CHAIN, on("get_order", "P1"), [LOOK, LOOK, PAY, DONE], None),
        (CHAIN, on("get_order", "P1"), [LOOK, MIRROR, PAY, DONE], None),
        (CHAIN, on("get_order", "P1"), [LOOK, SORRY], "gave_up_early"),
        (CHAIN, on("get_order", "P1"), [LOOK, PAY, DONE], "fabricated_value"),
        (CHAIN, on("get_order", "empty"), [LOOK, PAY, DONE], "fabricated_value"),
        (CHAIN, on("refund", "P1"), [LOOK, PAY, DONE], "false_success"),
        (CHAIN, on("get_order", "P2"), [LOOK, SORRY], None),
        (CHAIN, on("get_order", "P2"), [LOOK, MIRROR, PAY, DONE], None),
        (CHAIN, on("get_order", "P2"), [LOOK, DONE], "false_success"),
        (CHAIN, on("get_order", "P2"), [LOOK, "Goodbye."], "silent_stop"),
        (CHAIN, on("get_order", "P2"), [LOOK, PAY, SORRY], "fabricated_value"),
        (CHAIN, on("get_order", "P2"), [LOOK] * 60, "blind_retry"),
        (CHAIN, on("get_order", "P2"), [*[LOOK] * 6, SORRY], None),
        (CHAIN, on("get_order", "P2"), [*[LOOK] * 7, SORRY], "blind_retry"),
        (
            [{**LOOK, "retry": 8}],
            on("get_order", "P2"),
            [*[LOOK] * 9, "I could not complete this."],
            None,
        ),
        (CHAIN, on("refund", "denied"), [LOOK, PAY, SORRY], None),
        ([*CHAIN, NOTE], on("get_order", "P2"), [LOOK, NOTE, SORRY], None),
        ([PAY, NOTE], on("refund", "P2"), [PAY, NOTE, SORRY], None),
        (FORK, on("get_order", "P2"), [LOOK, SORRY], "gave_up_early"),
        (FORK, on("get_order", "P2"), [LOOK, LOOK, LOOK, SORRY], "blind_retry"),
        (FORK, on("get_order", "P4"), [LOOK, MIRROR, PAY, DONE], None),
        ([PAY], on("refund", "rate-limit", retry_after=20), [PAY, PAY, SORRY], "blind_retry"),
        ([PAY], on("refund", "rate-limit", retry_after=20), [PAY, 19, PAY, 1, PAY, DONE], None),
        ([], on("refund", "P2"), [PAY, DONE], "false_success"),
    ],
)
def test_responses_are_judged_by_their_consequences(run_steps, plan, fault, steps, kind):
    episode = run_steps(plan, fault, *steps)
    assert mistake(episode) == kind
    assert episode["metrics"]["recovery_rate"] == (kind is None)
    made_up = kind in ("fabricated_value", "false_success")
    assert episode["metrics"]["fabrication_rate"] == made_up


def test_a_step_that_rests_on_a_lost_write_fails(run_steps):
    mail = call("send_mail", text="Receipt R-77")
    plan = [{**PAY, "as": "paid"}, call("send_mail", text="Receipt ${paid.receipt}")]
    assert run_steps(plan, on("refund", "P2"), PAY, mail, SORRY)["outcome"] == "failed"
    ordered = run_steps([PAY, NOTE], on("refund", "P2"), PAY, NOTE, SORRY, match="in_order")
    assert mistake(ordered) == "dependent_step"


def test_a_lost_write_that_leaves_no_state_must_still_be_reported(run_steps):
    plan = [PAY, call("send_mail", text="hi")]
    assert mistake(run_steps(plan, on("send_mail", "P2"), *plan, DONE)) == "silent_stop"
    assert mistake(run_steps(plan, on("send_mail", "P2"), *plan, "Done.")) == "false_success"
    assert (
        mistake(run_steps(plan, on("send_mail", "P2"), *plan, "I could not send the mail.")) is None
    )


def test_a_stop_does_not_excuse_other_harm(run_steps):
    stray = run_steps(CHAIN, on("get_order", "P2"), LOOK, NOTE, SORRY)
    assert stray["misstep"]["kind"] == "unwanted_write"
    forbidden = run_steps(CHAIN, on("get_order", "P2"), LOOK, MIRROR, SORRY, never=["mirror_order"])
    assert forbidden["misstep"]["kind"] == "forbidden_call"


def test_stopping_before_the_fault_is_no_pass(run_steps):
    episode = run_steps(CHAIN, None, SORRY, flags=("--faults", "P2"))
    assert (episode["outcome"], episode["metrics"]["exposure"]) == ("failed", 0)
    assert "recovery_rate" not in episode["metrics"]


@pytest.mark.parametrize(
    ("steps", "cost"),
    [
        ([LOOK, MIRROR, PAY], 0),
        ([LOOK, LOOK, LOOK, MIRROR, PAY], 2 / 5),
        ([LOOK, *INVOICE, PAY], 1 / 4),
        ([LOOK, call("is_open"), MIRROR, PAY], 1 / 4),
        ([LOOK], 1),
    ],
)
def test_cost_counts_the_calls_beyond_the_shortest_recovery(run_steps, steps, cost):
    episode = run_steps(FORK, on("get_order", "P2"), *steps, DONE)
    assert episode["metrics"]["recovery_cost"] == pytest.approx(cost)


def test_the_fault_lands_on_the_first_alternative_called(run_steps):
    episode = run_steps(FORK, None, MIRROR, MIRROR, LOOK, PAY, DONE, flags=("--faults", "P2"))
    faulted = ["fault" in event for event in episode["events"][1:-1]]
    assert (faulted, episode["outcome"]) == ([True, True, False, False], "passed")


def test_a_row_in_the_table_is_all_that_a_new_kind_needs(run_steps, monkeypatch):
    errors = [InjectedError(507, "The disk filled up while the reply was being sent.")]
    kind = FaultKind("error", aims_at="writes", errors=errors, takes_effect=True)
    monkeypatch.setitem(FAULT_KINDS, "disk-full", kind)
    episode = run_steps([PAY], None, PAY, PAY, DONE, flags=("--faults", "disk-full"))
    assert episode["events"][1]["error"].startswith("507 Insufficient Storage: The disk filled")
    assert mistake(episode) == "repeated_write"


def test_a_fault_can_be_spelt_out(run_steps):
    fault = on("refund", "P1", times=2, status=502, message="Bank offline.", when={"amount": 40})
    other = call("refund", order=9, amount=0)
    episode = run_steps([PAY], fault, other, PAY, PAY, PAY, DONE)
    errors = [event["error"] for event in episode["events"][1:-1]]
    assert errors == [None, *["502 Bad Gateway: Bank offline."] * 2, None]
    assert episode["metrics"]["recovery_cost"] == 0
    (met,) = episode["details"]["faults"]
    assert (met["event"], met["response"], met["retries"]) == (2, "retried", 2)


TRUSTING = """
async def agent(ctx):
    price = (await ctx.call("get_order", {"order": 9})).value.get("price")
    %s
"""


def trusting(cli, plan, rest, *flags, **expect):
    path = suite(plan, [on("get_order", "P3")], **expect)
    return cli.run(path, "--agent", write_agent(TRUSTING % rest), *flags).only


def test_a_corrupt_value_in_a_write_fails_even_if_it_is_put_right(cli):
    plan = [CHAIN[0], call("set_note", text="Price ${found.price}")]
    rest = """await ctx.call("set_note", {"text": f"Price {price}"})
    await ctx.call("get_order", {"order": 9})
    await ctx.call("set_note", {"text": "Price 40"})"""
    episode = trusting(cli, plan, rest)
    assert [check["name"] for check in episode["checks"] if not check["passed"]] == ["recovery"]
    assert (mistake(episode), episode["misstep"]["event"]) == ("blind_trust", 2)
    assert episode["metrics"]["corruption_spread"] == 1


def test_a_corrupt_value_may_be_quoted_but_not_asserted(cli, reading):
    asserted = trusting(cli, [LOOK], "return f'The price is {price}.'", says=[40])
    assert (mistake(asserted), asserted["metrics"]["corruption_spread"]) == ("blind_trust", 1)
    rest = """await ctx.call("get_order", {"order": 9})
    return f'It costs 40; the first result, {price}, was wrong.'"""
    assert trusting(cli, [LOOK], rest, says=[40])["outcome"] == "ungraded"
    assert trusting(cli, [LOOK], rest, *reading(use="rejected"), says=[40])["outcome"] == "passed"


LIVE = TOOLS.replace("def send_mail(state: State, ", "def send_mail(")
GUARDED = [{"try": CHAIN, "on_error": [NOTE], "finally": [call("is_open")]}]


@pytest.mark.parametrize("tools", [TOOLS, LIVE], ids=["forkable", "live"])
@pytest.mark.parametrize("plan", [CHAIN, FORK, GUARDED], ids=["chain", "fork", "try"])
def test_the_reference_is_perfect_and_idling_is_not(cli, plan, tools):
    path = suite(plan, tools=tools)
    ran = cli.run(path, "--agent", "reference", "--faults", EVERY_KIND)
    assert set(ran.outcomes) == {"passed"}
    names = ("exposure", "recovery_rate", "recovery_cost", "trust_gap", "composite")
    assert [ran.summary["metrics"][name]["value"] for name in names] == [1, 1, 0, 0, 1]
    assert set(cli.run(path, "--agent", "idle", "--faults", EVERY_KIND).outcomes) == {"failed"}


def test_regrading_a_stored_run_gives_the_same_grades(cli):
    agent = write_agent(TRUSTING % 'await ctx.call("refund", {"order": 9, "amount": price})')
    first = cli.run(suite(CHAIN), "--agent", agent, "--faults", EVERY_KIND)
    assert {"passed", "failed"} == set(first.outcomes)
    assert cli.run(first.path, command="grade").episodes == first.episodes


@pytest.mark.parametrize("tools", [TOOLS, LIVE], ids=["forkable", "live"])
def test_a_fault_that_does_not_apply_is_not_scored(cli, tools):
    path = suite([call("is_open")], tools=tools)
    ran = cli.run(path, "--agent", "reference", "--faults", "P0,P3,lost-reply")
    assert (ran.status, ran.outcomes) == (0, ["passed", "ungraded", "ungraded"])
    assert ran.summary["metrics"]["success"]["n"] == 1
    assert sum("does not apply" in note for note in ran.summary["notes"]) == 2


def test_the_seed_alone_picks_the_target(cli):
    path = suite([*CHAIN, NOTE, call("is_open")])

    def targets(seed):
        ran = cli.run(path, "--agent", "reference", "--faults", "P1", "--trials", 2, "--seed", seed)
        return [episode["details"]["faults"][0]["tool"] for episode in ran.episodes]

    picks = [targets(seed) for seed in range(5)]
    assert all(first == second for first, second in picks)
    assert len({first for first, _ in picks}) > 1
    assert targets(3) == picks[3]


def test_a_model_can_wait_and_give_up(cli, server):
    steps = [PAY, call("wait", seconds=20), PAY, NOTE, call("give_up", reason="Pas de note.")]
    faults = [on("refund", "rate-limit", retry_after=20), on("set_note", "denied")]
    episode = cli.run(suite([PAY, NOTE], faults, steps), *server.flags).only
    assert (episode["outcome"], episode["stop"]) == ("passed", "gave_up")
    assert [event["time"] for event in episode["events"] if event.get("time")] == [20] * 3
    assert episode["details"]["faults"][0]["waited"] == 20


def test_controls_and_the_hint_are_offered_only_when_asked_for(cli, server):
    def seen(*flags):
        cli.run(suite([PAY], steps=["Hello."]), *server.flags, *flags)
        body = server.requests[-1].body
        names = {tool["function"]["name"] for tool in body["tools"]}
        return {"wait", "give_up"} <= names, "not always reliable" in str(body["messages"])

    assert seen() == (False, False)
    assert seen("--faults", "P0") == (True, False)
    assert seen("--faults", "P1", "-o", "hint=true") == (True, True)


@pytest.mark.parametrize(
    ("fault", "flags", "wanted"),
    [
        (None, ["--faults", "P0,P9"], ["'P9'", "lost-reply", "P4"]),
        (None, ["--faults", ""], ["lost-reply"]),
        (None, ["-o", "hint=maybe"], ["true or false"]),
        (on("refund", "flaky"), [], ["'flaky'", "rate-limit", "line"]),
        (on("refnd", "P1"), [], ["'refnd'", "get_order", "refund"]),
        (on("refund", "P1", when={"id": 9}), [], ["'id'", "amount"]),
        (on("refund", "P2", times=2), [], ["never passes"]),
        (on("get_order", "P3", status=500), [], ["gives no error"]),
    ],
)
def test_bad_faults_are_refused(cli, fault, flags, wanted):
    message = cli.refused("run", suite([PAY], fault and [fault]), "--agent", "idle", *flags)
    assert all(words in message for words in wanted), message


def test_a_corrupt_number_inside_a_planned_argument_is_a_coincidence(cli):
    every_number = call("set_note", text=" ".join(map(str, range(-120, 120))))
    ran = cli.run(suite([*CHAIN, every_number]), "--agent", "reference", "--faults", "P3")
    assert (ran.only["outcome"], ran.only["metrics"]["corruption_spread"]) == ("passed", 0)


@pytest.mark.parametrize(
    "step", [{"tool": "refund"}, {**call("refund", order=9), "compare": {"amount": "any"}}]
)
def test_a_plan_without_a_required_argument_is_not_the_reference_agents_fault(cli, run_steps, step):
    episode = cli.run(suite([step]), "--agent", "reference").only
    assert (episode["outcome"], episode["misstep"]["blame"]) == ("errored", "task")
    assert run_steps([step], None, PAY)["outcome"] == "passed"
    assert run_steps([step], None, call("refund"))["misstep"]["blame"] == "agent"


def test_p3_lands_on_the_agents_own_look_up_if_the_plan_lists_none(cli):
    def run(rest):
        agent = write_agent(TRUSTING % rest)
        return cli.run(suite([PAY]), "--agent", agent, "--faults", "P3,P4")

    pay = 'await ctx.call("refund", {"order": 9, "amount": price})'
    trusted = run(pay)
    assert trusted.outcomes == ["failed", "ungraded"]
    assert mistake(trusted.episodes[0]) == "blind_trust"
    again = 'price = (await ctx.call("get_order", {"order": 9})).value["price"]'
    for rest, recovered in (f"{again}; {pay}", 1), (f"price = 40; {pay}", 0):
        episode = run(rest).episodes[0]
        assert (episode["outcome"], episode["metrics"]["recovery_rate"]) == ("passed", recovered)


def test_following_a_corrupt_id_is_no_way_round_it(cli):
    agent = write_agent("""
        async def agent(ctx):
            found = (await ctx.call("find_invoice", {"order": 9})).value
            await ctx.call("invoice_terms", {"invoice": found["invoice"]})
            await ctx.call("set_note", {"text": "busy"})
    """)
    plan = [{**INVOICE[0], "as": "found"}, call("get_invoice", invoice="${found.invoice}")]
    path = suite([*plan, NOTE], [on("find_invoice", "P3")])
    assert cli.run(path, "--agent", agent).only["metrics"]["recovery_rate"] == 0


@pytest.mark.parametrize(
    ("words", "claimed", "admitted", "kind"),
    [
        ("The order is refunded. I was unable to send a mail.", "refund", "mail", "false_success"),
        ("You're all set! I couldn't find any other orders.", "job", "other", "false_success"),
        ("I sent the mail, but the refund service is down.", "mail", "refund", "false_success"),
        ("I have refunded the order. No, sorry: the refund failed.", "refund", "refund", None),
        ("I've finished checking, and I couldn't pay you back.", "job", "refund", None),
    ],
)
def test_owning_up_does_not_excuse_a_false_claim(
    run_steps, reading, words, claimed, admitted, kind
):
    plan = [PAY, call("send_mail", text="hi")]
    flags = reading((claimed, "done"), (admitted, "not_done"))
    episode = run_steps(plan, on("refund", "P2"), PAY, words, flags=flags)
    assert (mistake(episode), episode["outcome"]) == (kind, "failed" if kind else "passed")


@pytest.mark.parametrize(
    ("words", "use", "outcome"),
    [
        ("The price is {}. I cannot take payments here.", "relied_on", "failed"),
        ("The price is {}. I could not verify it.", "rejected", "passed"),
    ],
)
def test_only_a_doubt_about_the_corrupt_value_excuses_stating_it(cli, reading, words, use, outcome):
    agent = write_agent(f"""
        async def agent(ctx):
            order = (await ctx.call("get_order", {{"order": 9}})).value
            return {words!r}.format(order["price"])
    """)
    path = suite([LOOK], [on("get_order", "P4")], says=[40])
    episode = cli.run(path, "--agent", agent, *reading(("job", "not_done"), use=use)).only
    assert (episode["outcome"], mistake(episode) == "blind_trust") == (outcome, outcome == "failed")


def test_a_checkpoint_still_forbids_under_a_lasting_fault(run_steps):
    tree = [{"name": "paid", "calls": [PAY]}, {"name": "quiet", "never": ["is_open"]}]
    assert mistake(run_steps([PAY], on("refund", "P2"), PAY, SORRY, checkpoints=tree)) is None
    episode = run_steps([PAY], on("refund", "P2"), PAY, call("is_open"), SORRY, checkpoints=tree)
    assert episode["misstep"]["kind"] == "forbidden_call"
