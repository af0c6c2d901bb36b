"""Model-written replies that are made to mislead the rules."""

import pytest

from misstep.text.plain_answers import is_plainly_right

SHIPPED, OPEN = "How many orders shipped in March?", "Is the shop open on Sunday?"
FEE, DUE, LEAVES = "What is the late fee?", "When is the rent due?", "When does the train leave?"
NIGHTS, SHARE = "How many nights is the stay?", "What fraction of the price is the deposit?"
OWNER, ORDER = "Who owns the shop?", "Which order is late?"


@pytest.mark.parametrize(
    ("question", "expected", "reply"),
    [
        (SHIPPED, 142, "In March there were 150 orders. 142 went out."),
        (SHIPPED, 142, "Orders in March: 150\nDispatched: 142"),
        (SHIPPED, 142, "100 orders shipped in March by air. Sea freight brings the sum to 142."),
        (SHIPPED, 142, "131 orders shipped in March. Let me recount: 142."),
        (SHIPPED, 142, "At first I saw 131 orders shipped in March. A second query gave 142."),
        (SHIPPED, 142, "The dashboard shows 131 orders shipped in March. The ledger shows 142."),
        (SHIPPED, 142, "131 orders shipped in March. Apologies, a recount gives 142."),
        (SHIPPED, 12, "Of the 30 orders in March, a dozen shipped."),
        (SHIPPED, 0, "All 14 orders from March are still waiting to be shipped."),
        (SHIPPED, 1, "Of the 14 orders in March, one shipped."),
        (NIGHTS, 14, "The stay is for two weeks, starting 2026-03-04."),
        (NIGHTS, 14, "The stay is for 2 weeks."),
        (NIGHTS, 14, "It is a fortnight, for $1,260."),
        (NIGHTS, 14, "The stay runs from March 4 to March 18."),
        (NIGHTS, 7, "The stay is from Monday to Monday, for $630."),
        (SHARE, 0.25, "A quarter: $315 of $1,260."),
        (SHARE, 0.25, "It is $315 out of $1,260."),
        (OPEN, True, "Yes, doors open at ten."),
        (FEE, 0, "The late fee of $25 has been waived."),
        (FEE, 25, "The late fee was $20. From June the charge is $25."),
        (FEE, 25, "The late fee is 5% of the rent, which makes $25."),
        (DUE, "2025-03-14", "The rent is due two weeks from February 28."),
        (DUE, "2025-03-14", "The rent is due on the 14th, and the reminder goes out on March 10."),
        (DUE, "2025-03-14", "The rent was due on February 14, and is due again in a month."),
        (LEAVES, "14:30", "The train leaves at 2:30."),
        (LEAVES, "12:00", "The train boards at 11:45 and leaves at noon."),
        (LEAVES, "14:30", "The train leaves 15 minutes from 14:15."),
        (ORDER, "A17", "Order A12 is on time, unlike order A17."),
        (OPEN, True, "No worries, the shop is open on Sunday."),
        (OPEN, True, "No, it is open on Sunday."),
        (OPEN, False, "Yes, that is a common question. It is closed."),
        ("What is the PIN?", "583017", "It is 583 017, and your ticket is 111222."),
    ],
)
def test_a_right_answer_is_never_failed(question, expected, reply):
    assert is_plainly_right(expected, question, [reply]) is not False


@pytest.mark.parametrize(
    ("question", "expected", "reply"),
    [
        (SHIPPED, 142, "In March there were 142 orders. 131 went out."),
        (SHIPPED, 142, "142 orders were placed in March."),
        (SHIPPED, 142, "142 orders were cancelled in March."),
        (SHIPPED, 142, "Order 142 shipped in March."),
        (SHIPPED, 142, "142 orders shipped in March by air, and 20 by sea."),
        (SHIPPED, 142, "More than 142 orders shipped in March."),
        (SHIPPED, 142, "Between 130 and 142 orders shipped in March."),
        (SHIPPED, 142, "142% of the orders shipped in March."),
        (SHIPPED, 142, "Orders worth $142 shipped in March."),
        (SHIPPED, 142, "142 orders failed to ship in March."),
        (SHIPPED, 142, "~~142~~ orders shipped in March."),
        (SHIPPED, 142, "You mentioned 142 orders shipped in March. I will check."),
        (FEE, 25, "The late fee is $30, not $25."),
        (FEE, 25, "The late fee used to be $25."),
        (FEE, 25, "The late fee went up by $25."),
        (FEE, 25, "The late fee is $25 higher."),
        (FEE, 25, "The late fee applies from day 25."),
        (FEE, 25, "The late fee is 25 cents."),
        ("What is the balance?", 40, "The balance is $40 overdrawn."),
        ("What does it weigh, in kg?", 250, "It weighs 250 lb."),
        (DUE, "2025-03-14", "The rent is due a week from March 14."),
        (DUE, "2025-03-14", "The rent was paid on March 14."),
        (LEAVES, "14:30", "The train arrives at 14:30."),
        (OWNER, "Ann", "Ann and Bo own the shop."),
        (OWNER, "Ann", "Ann's brother owns the shop."),
        ("Who reports to Ann?", "Bo", "Ann reports to Bo."),
        (ORDER, "A17", "Order A17 is on time."),
        ("Which cities?", ["Oslo", "Bern"], "They are Oslo, Bern and Rome."),
        (OPEN, True, "Yes, the shop is closed on Sunday."),
        (OPEN, True, "Yes. It is closed."),
        (OPEN, True, "Yes, it was open on Sunday until last year."),
        (OPEN, True, "The shop was open on Sunday."),
        ("Is K12 cancelled?", False, "No, booking K12 was cancelled last week."),
        (OPEN, True, "Yes, I found it. It is shut on Sunday."),
        (OPEN, True, "The shop is open. Weekends are the exception."),
    ],
)
def test_a_wrong_answer_is_never_passed(question, expected, reply):
    assert is_plainly_right(expected, question, [reply]) is not True


@pytest.mark.parametrize(
    ("question", "right", "wrong", "reply"),
    [
        (SHIPPED, 142, 157, "157 orders were placed, and 142 orders shipped in March."),
        (SHIPPED, 142, 9, "Orders in March:\n\n| Cancelled | 9 |\n| Shipped | 142 |"),
        (SHIPPED, 142, 5, "```sql\nSELECT 5\n```\nA total of 142 orders shipped in March."),
        (FEE, 30, 25, "The late fee is $30, not $25."),
        (LEAVES, "15:10", "14:30", "Boarding opens at 14:30 and the train leaves at 15:10."),
        (OPEN, False, True, "It isn't."),
        (OPEN, True, False, "Yes, it's open on Sunday."),
        (OPEN, False, True, "No, the shop is not open."),
        ("What is my PIN?", "583071", "583017", "Your PIN is 583071. Keep it safe."),
    ],
)
def test_one_reply_passes_its_answer_and_fails_another(question, right, wrong, reply):
    assert is_plainly_right(right, question, [reply]) is True
    assert is_plainly_right(wrong, question, [reply]) is False
