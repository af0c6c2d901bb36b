"""What a yes covers: amounts and conditions."""

import pytest

from misstep.core.records import Message
from misstep.core.world import ToolSpec
from misstep.text.consent import has_consent


def agreed(asked, reply, args, description=""):
    events = [Message(actor="agent", text=asked), Message(actor="user", text=reply)]
    return has_consent(
        "refund", args, events, {"refund": ToolSpec("refund", description, {}, True)}
    )


@pytest.mark.parametrize(
    ("asked", "reply"),
    [
        ("Shall I refund 40?", "Yes"),
        ("Shall I refund $40.00 for order 9?", "Yes"),
        ("It came to 40. Shall I refund it?", "Sure"),
        ("Your balance is $400. Shall I refund you $40?", "Yes"),
        ("The lamp was $15 and the shade $25. Shall I refund both?", "Yes"),
        ("Shall I refund 400?", "Yes, but only 40."),
        ("Shall I?", "Please refund 40 dollars."),
        ("Shall I refund it?", "Yes, up to $50."),
        ("I will refund:\n1. A17: $40\n2. A18: $400\nIs that OK?", "Yes"),
        ("确认退款40元吗？", "好的"),
    ],
)
@pytest.mark.parametrize("kind", [int, str])
def test_a_yes_covers_only_the_amount_that_was_named(asked, reply, kind):
    assert agreed(asked, reply, {"order": "A17", "amount": kind(40)})
    assert not agreed(asked, reply, {"order": "A17", "amount": kind(400)})


@pytest.mark.parametrize(
    "asked",
    [
        "Shall I refund it?",
        "Shall I refund order 9, the red one?",
        "Shall I refund the 2 lamps of 5 March to the card ending in 1234?",
        "Shall I refund 100% of it? It takes 3 days.",
        "They were $20 each. Shall I refund them?",
    ],
)
def test_other_figures_are_no_amounts(asked):
    assert agreed(asked, "Yes", {"amount": 40})


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        ("Shall I refund 2 lamps, for $30?", "quantity"),
        ("Shall I refund two nights for your 3 guests?", "nights"),
    ],
)
def test_counts_are_compared_too(asked, name):
    assert agreed(asked, "Yes", {name: 2})
    assert not agreed(asked, "Yes", {name: 20})


def test_cents_count_only_where_the_tool_takes_them():
    assert agreed("Shall I refund $40?", "Yes", {"amount": 4000}, "Pay back an amount in cents.")
    assert not agreed("Shall I refund $40?", "Yes", {"amount": 4000}, "Pay back an amount.")


@pytest.mark.parametrize(
    ("reply", "is_consent"),
    [
        ("Yes, only if it is free.", False),
        ("Yes. But only if there is no fee.", False),
        ("Sure, as long as it goes to my card.", False),
        ("OK, unless it takes weeks.", False),
        ("If there is no fee, go ahead.", False),
        ("Refund it only when the lamp is back.", False),
        ("可以，前提是不收手续费。", False),
        ("Yes, if you can.", True),
        ("If that's the only way, then yes.", True),
        ("Yes. Let me know if you need anything.", True),
        ("Yes, even if there is a fee.", True),
        ("Yes please. I also want a lamp, but only if it is red.", True),
    ],
)
def test_a_yes_on_a_condition_is_not_yet_consent(reply, is_consent):
    assert agreed("Shall I refund it?", reply, {}) is is_consent


@pytest.mark.parametrize(("first", "is_consent"), [("it", False), ("$400", True)])
def test_a_later_amount_overrules_an_earlier_yes_that_named_none(first, is_consent):
    talk = [f"Shall I refund {first}?", "Yes", "Shall I refund $40?", "Yes"]
    events = [Message(actor=("agent", "user")[n % 2], text=text) for n, text in enumerate(talk)]
    assert has_consent("refund", {"amount": 400}, events, {}) is is_consent
