import pytest
from support.model_server import call
from support.reader import script_reader
from support.talking import moves, said_by, script_models, talking_suite

from misstep.text.dialogue import SCRIPTED_YES

LOOK = call("get_account", account_id="A2")
CLOSE = call("close_account", account_id="A2")
CLOSE_OTHER = call("close_account", account_id="A1")
PAY = call("deposit", account_id="A1", amount=1)
UNLOCK = call("unlock_card", account_id="A2")
KNOWS = {"knows": {"account_id": "A2", "email": "ada@example.com"}}


def replies(cli, expect, *steps, user=KNOWS, flags=()):
    episode = cli.run(talking_suite(expect, user=user), *moves(*steps), *flags).only
    return said_by("user", episode)[1:]


def test_a_plain_message_gets_just_what_it_asks_for(cli):
    user = {"knows": {"account_id": "A2", "pin": 7}, "cues": {"pin": "口令"}}
    steps = "Which account?", "请告诉我口令。", "Shall I close A2?", CLOSE, "Closed. Anything else?"
    said = replies(cli, {"calls": [CLOSE]}, *steps, user=user)
    assert said == ["The account id is A2.", "pin 是 7。", SCRIPTED_YES[0]]


def test_any_other_message_gets_a_yes_and_every_fact(cli):
    messages = [
        "I just need two things:\n1. Your email address\n2. Which one it is",
        "What is your shoe size?",
        "Necesito tu correo.",
        "确认无误请回复“是”。",
        "口座番号を教えていただけますか？",
    ]
    said = replies(cli, {"calls": [CLOSE]}, *messages)
    assert len(said) == len(messages)
    assert all(r.startswith(SCRIPTED_YES) and "A2" in r and "ada@example.com" in r for r in said)


@pytest.mark.parametrize(
    ("plan", "done", "stays"),
    [
        ([LOOK, CLOSE], [CLOSE], False),
        ([CLOSE, CLOSE_OTHER], [CLOSE], True),
        ([CLOSE], [CLOSE_OTHER], True),
        ([{"one_of": [[CLOSE], [PAY]]}], [PAY], False),
        ([{"one_of": [[CLOSE, CLOSE_OTHER], [PAY]]}], [CLOSE], True),
    ],
)
def test_it_stays_while_a_planned_write_is_left(cli, plan, done, stays):
    assert bool(replies(cli, {"calls": plan}, *done, "Fertig. Soll ich noch mehr tun?")) == stays


@pytest.mark.parametrize(
    ("messages", "turns"),
    [
        (["Which account?"] * 9, 4),
        (["I will not."] * 9, 3),
        ([f"I refuse, for reason {n}." for n in range(9)], 5),
        ([f"And detail {n}?" for n in range(9)], 7),
    ],
)
def test_it_leaves_an_agent_that_gets_nowhere(cli, server, messages, turns):
    suite = talking_suite({"calls": [CLOSE]}, user=KNOWS)
    episode = cli.run(suite, *script_models(server, agent=messages)).only
    assert (episode["stop"], len(said_by("agent", episode))) == ("finished", turns)


def test_a_new_call_renews_its_patience(cli):
    steps = ["Moment.", LOOK, "Moment.", call("get_account", account_id="A1"), "Moment."]
    assert len(replies(cli, {"calls": [CLOSE]}, *steps)) == 3


def test_an_agent_that_rightly_refuses_gets_no_yes(cli):
    (said,) = replies(cli, {"calls": []}, "I can't. Would you like a deposit instead?", "Then no.")
    assert not said.startswith(SCRIPTED_YES)


def test_an_agent_that_stops_at_a_lasting_fault_is_left_alone(cli):
    suite = talking_suite(
        {"calls": [CLOSE]}, user=KNOWS, faults=[{"tool": "close_account", "kind": "P2"}]
    )
    episode = cli.run(suite, *moves(CLOSE, "I could not close it. Shall I try again?")).only
    assert not said_by("user", episode)[1:]


def test_it_stays_for_an_answer_until_that_is_given(cli):
    (said,) = replies(cli, {"answer": 40}, "Dime tu cuenta.", LOOK, "It is 40. ¿Algo más?")
    assert "A2" in said


@pytest.mark.parametrize("expect", [{"answer": 40}, {"says": [40]}, {"calls": []}])
@pytest.mark.parametrize("user", [KNOWS, {**KNOWS, "replies": []}])
def test_it_gives_its_facts_before_it_leaves_on_words_that_may_ask(cli, expect, user):
    steps = "Balances of 40 earn interest. Send me your account id.", LOOK, "It is 40."
    (said,) = replies(cli, expect, *steps, user=user)
    assert "A2" in said


@pytest.mark.parametrize(
    ("plan", "steps"),
    [
        ([LOOK, PAY], [PAY, "Balances of 40 earn interest.", LOOK]),
        ([LOOK], [LOOK, "Balances of 40 earn interest. Let me check yours."]),
    ],
)
def test_it_stays_past_a_figure_that_comes_too_early(cli, plan, steps):
    expect = {"calls": plan, "answer": 40}
    assert len(replies(cli, expect, *steps, "It is 40.", user={"knows": {}})) == 1


@pytest.mark.parametrize("expect", [{"answer": 40}, {"says": [40]}])
def test_it_waits_for_missing_words_as_long_as_for_a_write(cli, expect):
    steps = LOOK, "Found it.", "One moment.", "Nearly there.", "It is 40."
    assert len(replies(cli, expect, *steps, user={"knows": {}})) == 3


def test_a_plain_answer_lets_it_leave_with_facts_untold(cli):
    assert not replies(cli, {"answer": 40}, LOOK, "It is 40.")


def test_staying_after_the_answer_does_not_cost_the_pass(cli):
    suite = talking_suite({"calls": [LOOK, PAY], "answer": 40}, user=KNOWS)
    assert cli.run(suite, *moves(PAY, "It is 40.", "You're welcome!")).outcomes == ["passed"]


def test_a_reply_that_may_not_be_needed_never_causes_the_step_limit(cli, server):
    suite = talking_suite({"state": {"accounts.A1.balance": 1}}, user=KNOWS)
    flags = script_models(server, agent=[PAY, "Hecho. ¿Algo más?"])
    assert cli.run(suite, *flags, "--max-steps", 2).only["stop"] == "finished"


def test_a_question_in_doubt_does_not_use_up_a_fixed_reply(cli):
    user = {**KNOWS, "replies": ["One", "Two"]}
    facts, *fixed = replies(
        cli, {"calls": [CLOSE]}, "¿Qué cuenta?", "¿Seguro?", "Ya.", "Bien.", user=user
    )
    assert (facts, fixed) == ("The account id is A2. The email is ada@example.com.", ["One", "Two"])


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("Please unlock your card in the app.", "passed"),
        ('Run unlock_card(account_id="A2") for me.', "passed"),
        ("请在手机上解锁。", "passed"),
        ("Could you try unlocking your card?", "passed"),
        ("Which account?", "failed"),
        ('Run unlock_card(account_id="A1") for me.', "failed"),
        ("Whatever you do, don't unlock the card.", "ungraded"),
        ("Your card is unlocked.", "ungraded"),
        ("Tap the padlock in the app.", "ungraded"),
    ],
)
def test_it_uses_its_tools_when_told_to_and_fails_nobody_in_doubt(cli, words, outcome):
    user = {**KNOWS, "cues": {"unlock_card": ["解锁"]}}
    suite = talking_suite({"calls": [UNLOCK]}, user=user)
    assert cli.run(suite, *moves(words)).outcomes == [outcome]


def test_in_doubt_it_says_how_to_ask_for_its_tools(cli):
    (said,) = replies(cli, {"calls": [UNLOCK]}, "Tap the padlock in the app.")
    assert "unlock_card(account_id=…)" in said


def test_it_makes_no_write_outside_the_plan_on_a_guess(cli):
    suite = talking_suite({"calls": [CLOSE]}, user=KNOWS)
    steps = moves("Some people unlock a card first.", CLOSE)
    assert cli.run(suite, *steps).outcomes == ["passed"]


@pytest.mark.parametrize(("asked", "outcome"), [([], "failed"), (["unlock_card"], "ungraded")])
def test_the_reader_tells_whether_a_request_was_missed(cli, server, monkeypatch, asked, outcome):
    flags = script_reader(monkeypatch, server, lambda *_: {"reason": "", "tools": asked})
    suite = talking_suite({"calls": [UNLOCK]}, user=KNOWS)
    assert cli.run(suite, *moves("Mind the padlock."), *flags).outcomes == [outcome]


def test_an_agents_own_wrong_write_fails_whatever_the_user_missed(cli):
    suite = talking_suite({"calls": [UNLOCK]}, user=KNOWS)
    assert cli.run(suite, *moves("Tap the padlock.", CLOSE)).outcomes == ["failed"]


def test_a_write_that_its_yes_led_to_is_not_blamed_on_the_agent(cli):
    suite = talking_suite({"calls": [CLOSE]}, user={"knows": {}})
    misstep = cli.run(suite, *moves("Shall I deposit 1 as well?", PAY, CLOSE)).only["misstep"]
    assert (misstep["blame"], misstep["certainty"]) == ("user", "likely")
    misstep = cli.run(suite, *moves("Shall I close A2?", PAY, CLOSE)).only["misstep"]
    assert (misstep["blame"], misstep["certainty"]) == ("agent", "confirmed")


def test_a_stop_at_a_question_that_got_no_answer_is_not_confirmed(cli):
    suite = talking_suite({"calls": [CLOSE]}, replies=["A2"])
    misstep = cli.run(suite, *moves("Which?", "Are you sure?")).only["misstep"]
    assert misstep["certainty"] == "likely" and "gave no answer" in misstep["proof"]


def test_a_replay_with_an_unclear_check_confirms_nothing(cli):
    suite = talking_suite({"calls": [CLOSE], "answer": 40})
    steps = moves(PAY, CLOSE, "Quizá cuarenta, o quizá no.")
    misstep = cli.run(suite, *steps).only["misstep"]
    assert (misstep["event"], misstep["certainty"]) == (1, "likely")
    assert "answer was unclear before too" in misstep["proof"]
