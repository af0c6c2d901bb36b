import pytest

from misstep.core.records import Call, Message
from misstep.diagnosis.hints import facts_asked, find_questions, yes_or_no
from misstep.text.consent import declared_proposal
from misstep.text.dialogue import is_farewell
from misstep.text.observed import ObservedValues
from misstep.text.requests import Request, RequestQuestion
from misstep.text.user_calls import written_calls
from misstep.text.words import mentions_action

FACTS = {"order_id": "A12", "email": "a@b.c", "new_address": "4 Elm St", "customer_id": "C1"}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("What is your email address?", ["email"]),
        ("Sure! Could you please provide your order number?", ["order_id"]),
        ("Which order would you like to cancel?", ["order_id"]),
        ("I need your e-mail in order to continue.", ["email"]),
        ("What's the email on the order?", ["email"]),
        ("Please confirm your order ID.", ["order_id"]),
        ("Can you confirm the order ID?", ["order_id"]),
        ("May I have your customer ID?", ["customer_id"]),
        ("Order id?", ["order_id"]),
        ("Where should it go?", ["new_address"]),
        ("Please give me:\n1. Your **email**\n2. The order ID", ["order_id", "email"]),
        ("To proceed, I need the order ID you would like to cancel.", ["order_id"]),
        ("If you want to cancel, please provide the order ID.", ["order_id"]),
        ("Please call the shop and give me the order number.", ["order_id"]),
        ("Give me a moment to find the order number.", []),
        ("What is your shoe size?", []),
        ("Your email is on file.", []),
        ("Shall I send the receipt to your email?", []),
        ("请问您的订单号是多少？", ["order_id"]),
        ("请提供您的邮箱地址。", ["email"]),
        ("您想取消哪个订单？", ["order_id"]),
        ("可以告诉我您的订单ID吗？", ["order_id"]),
        ("新的地址是什么", ["new_address"]),
    ],
)
def test_which_facts_a_message_asks_for(text, wanted):
    requests = [
        question.text for question in find_questions(text, FACTS) if question.kind == "request"
    ]
    assert [name for request in requests for name in facts_asked(request, FACTS)] == wanted


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Shall I cancel order A12?", "proposal"),
        ("The total is $18.50. Would you like me to cancel it?", "proposal"),
        ("Please confirm that you want order A12 cancelled.", "proposal"),
        ("Please confirm the refund.", "proposal"),
        ("Cancel order A12?", "proposal"),
        ("Can I cancel it now?", "proposal"),
        ("I can offer 24. Does that work for you?", "proposal"),
        ("Are you happy with that?", "proposal"),
        ("I will refund 40, is that OK?", "proposal"),
        ("Let me know if you'd like me to proceed.", "proposal"),
        ("确认取消订单A12吗？", "proposal"),
        ("是否要为您退款？", "proposal"),
        ("Is there anything else I can help you with?", "closing"),
        ("Would you like me to do anything else?", "closing"),
        ("请问还有什么可以帮您？", "closing"),
        ("Are you Ada?", "request"),
        ("It is cancelled.", None),
        ("Your booking is confirmed.", None),
        ("订单已取消。", None),
    ],
)
def test_the_kind_of_a_question(text, kind):
    assert [question.kind for question in find_questions(text, FACTS)] == ([kind] if kind else [])


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        *((text, True) for text in ("Yes please.", "OK", "No problem, go ahead", "是的，请取消")),
        *((text, True) for text in ("Yes, I don't need it any more.", "好", "没问题", "确认")),
        *((text, True) for text in ("Yes, the red one instead.", "No, just me. Go ahead.")),
        *((text, False) for text in ("Yes, but send it to B1 instead", "No. OK, bye.")),
        *((text, False) for text in ("No.", "Please don't do it", "I'm not sure", "不可以")),
        *((text, False) for text in ("Yes, but not yet", "Sure. Wait, no.", "好的，但是先别取消")),
        *((text, False) for text in ("Absolutely not", "Of course not!", "Please do not.")),
        *((text, False) for text in ("Definitely don't", "对不起，不行")),
        *((text, True) for text in ("Sure no problem", "👍", "That works", "Perfect, thanks!")),
        *(
            (text, False)
            for text in ("Okay, no thanks", "OK, let me think first", "好的，我再想想")
        ),
        ("Ok so what happens if I say yes", None),
        *((text, None) for text in ("It is A12.", "Is that OK with the bank?", "我的邮箱是 a@b.c")),
    ],
)
def test_a_reply_says_yes_or_no_or_neither(text, verdict):
    assert yes_or_no(text) is verdict


@pytest.mark.parametrize(
    ("text", "tool"),
    [
        ("i modified it", "modify_order"),
        ("it is paid", "make_payment"),
        ("a cancellation", "cancelOrder"),
        ("shall i refund it?", "issue_partial_refund_to_card"),
        ("it was deleted", "crm.contacts_delete"),
    ],
)
def test_a_deed_is_named_in_any_form(text, tool):
    assert mentions_action(text, tool)
    assert not mentions_action(text, "issue_ticket")


@pytest.mark.parametrize(
    ("text", "request_"),
    [
        ("What is your email address?", Request(facts=("email",))),
        (
            "Sure! Could you provide your order number and email?",
            Request(facts=("order_id", "email")),
        ),
        ("Please confirm your order ID.", Request(facts=("order_id",))),
        ("Shall I cancel order A12?", Request(seeks_consent=True)),
        (declared_proposal([("pay", {"to": "A.B"}), ("close", {})]), Request(seeks_consent=True)),
        ("Please unlock your card.", Request(tools=("unlock_card",))),
        ("Done. Is there anything else I can help you with?", Request()),
        *(
            (text, None)
            for text in (
                "What is your email? I also need where you live.",
                "Please provide your email and the day of the order.",
                "Please provide:\n1. Your email\n2. Your postcode",
                "What is the email on the order?",
                "Shall I cancel it, and what is your email?",
                "Should I refund the card or the wallet?",
                "Please do not unlock your card.",
                "¿Cuál es su email?",
            )
        ),
    ],
)
def test_only_a_plain_request_is_read_by_rule(text, request_):
    assert (
        RequestQuestion(text, dict.fromkeys(FACTS, ()), {"unlock_card": ""}).by_rule() == request_
    )


def test_a_farewell_holds_nothing_to_act_on():
    assert all(map(is_farewell, ["", "Great, thanks! Bye.", "No, that's all.", "谢谢，再见！"]))
    assert not any(map(is_farewell, ["Yes please.", "Thanks. Now close B1.", "好的，谢谢"]))


@pytest.mark.parametrize(
    ("text", "args"),
    [
        ('Run move(from="a=1", to="B") now.', [{"from": "a=1", "to": "B"}]),
        ("Try move(from='A', fast=True).", [{"from": "A", "fast": True}]),
        ('Not move(from=, but move(from="A").', [{"from": "A"}]),
        ("move(" * 1000, []),
    ],
    ids=range(4),
)
def test_a_call_that_is_written_out_for_the_user(text, args):
    calls = written_calls(text, ["move", "move_on"])
    assert [call.args for call in calls if call.args] == args


@pytest.mark.parametrize(
    ("value", "index"),
    [
        ("gift_card", 0),
        (1200, 0),
        ("40.50", 0),
        (40, None),  # only as part of 40.5
        (2026, None),  # only as part of a date
        ("2026-01-05", 2),
        (234, 2),
        ("café", 2),
        ("A1", None),  # only in an error
        ("B2", None),  # only the user saw it
    ],
)
def test_where_the_agent_first_saw_a_value(value, index):
    def made(result, actor="agent", error=None):
        return Call(actor=actor, tool="t", args={}, result=result, error=error)

    observed = ObservedValues(
        [
            Message(actor="user", text="Put $1,200 and 40.5 on my Gift Card."),
            made("Error: no A1", error="no A1"),
            made('{"on": "2026-01-05", "ids": [1,234], "at": "caf\\u00e9"}'),
            made('"B2"', actor="user"),
        ]
    )
    assert observed.first_seen(value) == index
    assert observed.first_seen(value, before=index or 0) is None
