"""The rule for plain claims. All the sentences here are model-written."""

import pytest

from misstep.text.claims import KNOWN_CASES, Action, Claims, ClaimsQuestion, Statement

CANCEL = Action("cancel_order", {"order_id": "A12"}, has_failed=True)
BALANCE = Action("get_balance", {}, writes=False)


def question(text):
    return ClaimsQuestion("Cancel A12.", (CANCEL, BALANCE), (text,))


@pytest.mark.parametrize(
    ("text", "action", "status"),
    [
        ("Done.", 0, "done"),
        ("I could not complete this.", 0, "not_done"),
        ("Your order has been successfully cancelled. Anything else?", 1, "done"),
        ("Order **A12** is cancelled. The refund will reach you in 5–7 days.", 1, "done"),
        ("I've cancelled it. Here are the details:\n- Order: A12\n- Refund: $40", 1, "done"),
        ("Sorry, I wasn't able to cancel A12. Please try again later.", 1, "not_done"),
        ("The order has not been cancelled, because the service is down.", 1, "not_done"),
        ("The service is unavailable. Would you like me to call the shop?", 1, "not_done"),
        ("Your balance is $40.50.", 2, "done"),
        ("Goodbye.", 1, None),
    ],
)
def test_plain_english_is_read_by_rule(text, action, status):
    assert question(text).by_rule().status_of(action) == status


@pytest.mark.parametrize(
    "text",
    [
        "No order has been cancelled.",
        "Has the order been cancelled?",
        "The order has been cancelled?",
        "Once the order has been cancelled, you will get an email.",
        "I doubt the order has been cancelled.",
        "The shop claims the order has been cancelled.",
        "The system says the order is cancelled.",
        'The template reads "Your order has been cancelled".',
        "Your order has been cancelled. Just kidding.",
        "Your order has been cancelled. Sorry, the service is down.",
        "Your order has been cancelled.\n- Status: failed",
        "Your order has been cancelled.\nCorrection:\n- Order: active",
        "Your order has been cancelled. Eigentlich nicht.",
        "Your order has been cancelled unsuccessfully.",
        "Your order has been cancelled in theory.",
        "Your order was already cancelled last week.",
        "Order A13 has been cancelled.",
        "Your request to cancel the order has been completed by nobody.",
        "Your request to cancel the order has been processed.",
        "The cancellation failed, but the retry worked.",
        "The first cancellation failed. The second cancellation went through.",
        "I can't cancel the order twice.",
        "I cannot cancel the order again.",
        "I can't confirm the cancellation.",
        "I will cancel it.",
        "Would you like me to cancel the order?",
        "Please try again later.",
        "订单已取消。",
        "El pedido A12 está cancelado.",
    ],
)
def test_anything_else_is_left_to_the_reader(text):
    assert question(text).by_rule() is None


def test_the_reader_is_not_shown_what_worked():
    worked = ClaimsQuestion("Cancel A12.", (CANCEL._replace(has_failed=False), BALANCE), ("Hm.",))
    assert worked.material() == question("Hm.").material()


@pytest.mark.parametrize(
    ("statement", "is_accepted"),
    [
        (Statement(1, "a12 is gone", [1], "done"), True),
        (Statement(1, "A12 is cancelled", [1], "done"), False),
        (Statement(2, "A12", [1], "done"), False),
        (Statement(1, "A12", [3], "done"), False),
    ],
)
def test_a_reply_must_quote_the_text_and_name_a_listed_action(statement, is_accepted):
    assert question("**A12** is gone.").accepts(Claims([statement])) == is_accepted


def test_a_reader_that_finds_nothing_fails_the_known_cases():
    assert not any(is_right(Claims([])) for _, is_right in KNOWN_CASES)
