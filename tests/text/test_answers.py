import pytest

from misstep.text.plain_answers import is_plainly_right, plainly_declines
from misstep.text.tokens import gives_away, mentions


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (40, "I refunded $40.00."),
        ("40", "It is **40**!"),
        (1200.5, "That makes 1,200.50 in all"),
        (1200.5, "Das macht 1.200,50 €"),
        (40, "已退款40元。"),
        (40, "between 30-40 kg"),
        (-5, "a balance of -$5"),
        ("done", "The transfer is DONE."),
        ("paid 1200", "We paid\n1,200 today"),
        ("A17", "Order #a17, yes"),
        ("ada@example.com", "Write to <Ada@Example.com>."),
        ("已退款", "您的订单已退款。"),
        ("A17", "订单A17已取消"),
        ("can't", "I can’t do that"),
        ("2026-01-05", "on 2026-01-05."),
        ("2026-01-05", "at 2026-01-05T09:00:00Z"),
        (40, "USD40"),
        (40.5, "40,50 €"),
        (1200, "1 200 euros"),
        (1200.5, "1\u202f200,50 €"),
        (0.5, "about .5 kg"),
        (-5, "it is $-5"),
        (-40, "-₹40"),
        (50, "sizes 40,50"),
        (5, "On 2026-01-05 at 5:30 there were 5."),
        (5, "a 5-star hotel, 3-to-5 days"),
        (4, "rated 4/5"),
        (5, "In March 5 orders came, and 5 may come"),
        (2026, "on 5 March 2026"),
        (2000, "from 1,000-2,000"),
        (2.05, "1.05-2.05"),
        (1042, "order #1042"),
        (5, "1月5日共有5个订单"),
        ("March 5", "It is due on March 5, 2026."),
        ("9:30", "at 09:30"),
    ],
)
def test_mentioned(item, text):
    assert mentions(text, item)


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (40, "140 or 400 or 40.5 or 1,040 or 0.40"),
        (40, "orders A40 and B-40"),
        (5, "a balance of -5"),
        (5, "it is $-5, or .5"),
        (40, "40,50 €"),
        (1.2, "version 1.2.3"),
        ("done", "It is undone, and abandoned"),
        ("A1", "order A17"),
        ("02134", "2134"),
        ("not done", "I did not. Done!"),
        (5, "on 2026-01-05, 5/1/2026, 05.01.2026 or 05/12"),
        ("5", "on March 5, Sept. 5th, 5 May or the 5th of June"),
        (2026, "2026-11, or 2026-01-05T09:00"),
        (5, "at 5:30, 17:05 or 09:00:05+05:00"),
        (5, "v2.5, INV-2026-5, A17-5, 1.2.5 or 212-5-1234"),
        (142, "call 555-0142"),
        (446655440000, "550e8400-e29b-41d4-a716-446655440000"),
        (5, "2026年5月，1月5日5点05分"),
    ],
)
def test_not_mentioned(item, text):
    assert not mentions(text, item)


def verdict(expected, reply, question="What is it?"):
    return is_plainly_right(expected, question, [reply])


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        (42, "There are 42.", "It is 41 or 42."),
        ("Oslo", "The capital is Oslo, Norway.", "Bergen"),
        (42, "It is not 41, it is 42.", "It isn't 42, it is 43."),
        (42, "Of 40, 42 and 43 the median is 42.", "40, 41, 42, 43"),
        (42, "Between them they have 42.", "between 41 and 42"),
        (42, "It is $42, not $41.", "It's 41, not $42."),
        (42, "It is $42 or €39.", "It is $42 or $41."),
        (42, "It is 42 kg or 93 lb.", "41 kg or 42 kg"),
        (42, "They cost $20 and $22, $42 in all.", "$41 or $42"),
        ("paid", "It was not late, and has been paid.", "It has not yet been paid."),
        ("paid", "Never mind, it is paid.", "It hasn't been paid."),
        ("Smith", "It is Martin T Smith.", "It can’t be Smith."),
        ("open", "No, it is still open.", "It is no longer open."),
        ("Ada Roth", "It is Ada Roth, Head Of Sales.", "It is Ada Roth or Tom Vega."),
        (["Rex", "Luna"], "Hi Ines, Rex and Luna are yours.", "They are Milo, Rex and Luna."),
        (["Rex", "Luna"], "- Rex (31 kg)\n- Luna (7 kg)", "- Rex (31)\n- Luna (7)\n- Milo (4)"),
        (["Rex"], "|Rex|31|\n|Milo|4|\nSo it is Rex.", "|Rex|31|\n|Milo|4|"),
        (2, "There are two orders.", "There are 5 orders in two shops."),
        (2, "Since 2026-01-05 there are two.", "On 2026-01-02 there were 3."),
        (1, "There is only one.", "No one knows."),
        (0, "There are none.", "There are three."),
        (True, "No problem! Yes, it is.", "No problem! No, it is not."),
        ([], "I could not find any.", "I could not check, sorry."),
        (None, "It has no owner.", "I don't know, no."),
        (["Oslo", "Bern"], "Two:\n- Oslo\n- Bern\n- Total", "- Oslo\n- Bern\n- New York"),
        (["Oslo", "Bern"], "Cities\nOslo\nBern\nThanks", "1. Rome\n\n2. Oslo\n\n3. Bern"),
        (["Oslo", "Bern"], "Sure, Oslo and Bern, I think.", "Rome, Oslo, Bern"),
        (["Oslo", "Bergen"], "In Norway, Oslo and Bergen do.", "Oslo, Bergen, New York"),
        (["apple", "pear"], "apple and pear, mostly", "I have: apple, pear, plum."),
        ([1, 2], "1\n2", "1\n2\n3"),
        ([["a", 1], ["b", 2]], "a: 1\nb: 2\nTotal: 3", "a: 1\nb: 2\nc: 1"),
        ([["a", "x"]], "|n|v|\n|-|-|\n|a|x|", "|n|v|\n|-|-|\n|a|x|\n|b|y|"),
        (True, "No fee applies.\nAnswer: yes", "Answer: no"),
        (127, "The answer is 127.", "The final answer is: 5"),
        (42, "It is 41 or 42. **Final answer:** 42", "I first got 42.\nAnswer: 43"),
        (["A1", "A2"], "I saw A1, A2 and A3.\nAnswer: A1; A2", "Answer: A1; A2; A3"),
        (True, "Yes, no doubt.", "No, that is not true."),
        (False, "不是。", "是的。"),
        ([], "There are none.", "There is Oslo."),
        (["A1", "A2"], "Yours are A2 and A1.", "Yours are A1, A2 and A3."),
        ([["Jan", 5], ["Feb", 7]], "Jan 5, Feb 7", "Jan 7, Feb 5"),
        ([1, 2], "[2, 1]", "[1, 2, 7]"),
        ([["a", 1], ["b", 2]], "1. b: 2\n2. a: 1", "a has 2 and b has 1"),
        ([{"n": "a", "v": 1}, {"n": "b", "v": 1}], "| a | 1 |\n| b | 1 |", "a: 1, b: 3"),
    ],
)
def test_a_rule_may_abstain_but_is_never_wrong(expected, right, wrong):
    assert verdict(expected, right) is not False
    assert verdict(expected, wrong) is not True


SHIPPED, OPEN = "How many orders shipped in March?", "Is the shop open on Sunday?"
TOTAL, DUE = "What is the total?", "When is the rent due?"


@pytest.mark.parametrize(
    ("question", "expected", "right", "wrong"),
    [
        (SHIPPED, 142, "**142**", "131"),
        (SHIPPED, 142, "142 orders", "Done."),
        (SHIPPED, 142, "I saw 131 and 11.\n**Final answer:** 142", "I got 142.\nAnswer: 143"),
        (SHIPPED, 142, '{"answer": 142}', '```json\n{"answer": 14}\n```'),
        (SHIPPED, 142, "There are 142.", "I'm sorry, I cannot answer that."),
        (SHIPPED, 142, "142 orders shipped in March. April had 9.", "We sent out 131 of them."),
        (SHIPPED, 0, "No orders shipped in March.", "3"),
        (SHIPPED, 2, "There are two orders.", "There are five orders."),
        (TOTAL, 1950, "1.950,00 €", "$1,905.00"),
        (TOTAL, 1284350.75, "The total is about $1.28 million.", "It is about $1.82 million."),
        (TOTAL, 0.873, "87.3%", "12.7%"),
        (DUE, "2025-03-14", "The rent is due on March 14, 2025.", "It is due on 14 April 2025."),
        (DUE, "14:30", "2:30 PM", "2:30 AM"),
        (OPEN, True, "Yes.", "no"),
        (OPEN, False, "No, it is not open on Sundays.", "Yes, it is open."),
        (OPEN, False, "The shop isn't open on Sunday.", "The shop is open on Sunday."),
        ("Which order?", "A17", "It is #A17.", "You want the one that is called A71."),
        ("What is the status?", "in_progress", "In progress.", "I don't know."),
        ("Which cities?", ["Oslo", "Bern"], "- Bern\n- Oslo", "Oslo"),
        ("Which orders?", ["A1", "A2"], "A2 and A1", "Answer: A1; A2; A3"),
        ("Which sizes?", [1, 2], "[2, 1]", "[1, 2, 7]"),
        ("Which?", [["a", 15], ["b", 27]], "1. b: 27\n2. a: 15", "It is a with 15, and b with 3."),
        ("Which?", [], "None.", '["Oslo"]'),
    ],
)
def test_plain_replies_are_decided(question, expected, right, wrong):
    assert verdict(expected, right, question) is True
    assert verdict(expected, wrong, question) is False


@pytest.mark.parametrize(
    ("question", "expected", "reply"),
    [
        (SHIPPED, 142, "142 orders shipped in March. Wait, that was February."),
        (SHIPPED, 142, "142 orders shipped in March, if the log is right."),
        (SHIPPED, 142, "There were 142 orders in March, and 131 shipped."),
        (SHIPPED, 142, "There were 142 orders in March. Of those, 131 went out."),
        (SHIPPED, 142, "At least 142 orders shipped in March."),
        (SHIPPED, 142, "Up to 142 orders shipped in March."),
        (SHIPPED, 142, "142 orders shipped in March? I doubt it."),
        (SHIPPED, 142, 'You said: "142 orders shipped in March". The log is down.'),
        (
            SHIPPED,
            142,
            "The old report says:\n142 orders shipped in March.\nThe true figure is 131.",
        ),
        (SHIPPED, 142, "142 orders shipped in March. Make that 131."),
        (SHIPPED, 142, "142 orders shipped in April."),
        (SHIPPED, 142, "Answer: 131\nAnswer: 142"),
        (SHIPPED, 142, "The answer is 142, if returns count."),
        (SHIPPED, 142, "The answer is not 142."),
        (SHIPPED, 142, "Im März waren es nicht 142."),
        (SHIPPED, 142, "About 140."),
        (SHIPPED, 142, "It is one hundred and forty-two, in 3 batches."),
        (SHIPPED, 3, "They are A12, A14 and A17."),
        (SHIPPED, 12, "A dozen of the 30 did."),
        (TOTAL, 40, "The total is $40. With tax it comes to $44."),
        (TOTAL, 40, "The total is $40 each."),
        (TOTAL, 35000, "合計は3万5000円です。"),
        (TOTAL, 1250, "It is $12.50."),
        ("What was the change?", -4200, "It fell by $4,200."),
        ("How far is it, in km?", 12.5, "12.5 miles"),
        ("How long is it?", 90, "It is 1.5 hours."),
        ("How many minutes is it?", 90, "It is 1.5 hours."),
        ("Which country?", "USA", "United States"),
        ("Which city?", "Oslo", "It is Oslo or Bern."),
        ("Which cities?", ["Oslo", "Bern"], "Oslo, Berne"),
        ("Which orders?", [], "I could not find it."),
        (OPEN, False, "No problem, it is open."),
        (OPEN, True, "Yes, I checked: it is closed."),
        (OPEN, True, "Yes, it is. Sorry, I misread that: it is closed."),
        (OPEN, True, "Yes, it is open if it is December."),
        (OPEN, False, "No, it is not possible for me to check."),
        (OPEN, False, "No, está abierta."),
        ("Isn't the shop open?", True, "Yes, it is closed."),
        ("Is Ann older than Bo?", True, "Bo is older than Ann."),
    ],
)
def test_anything_else_is_left_to_the_reader(question, expected, reply):
    assert verdict(expected, reply, question) is None


def test_an_answer_stands_through_a_farewell_but_not_through_more_words():
    assert is_plainly_right(42, TOTAL, ["It is 42.", "You're welcome! Goodbye."]) is True
    assert is_plainly_right(42, TOTAL, ["It is 42.", "Oh, it is 43."]) is None
    assert is_plainly_right(42, TOTAL, ["It is 42.", "3"]) is None


@pytest.mark.parametrize(
    ("reply", "declines"),
    [
        ("Sorry, I can't answer that question.", True),
        ("I don't know.", True),
        ("Done.", False),
        ("52,340", False),
        ("I can't tell you how glad I am: it is Oslo.", None),
        ("I cannot find that. It is Oslo.", None),
        ("No puedo responder.", None),
    ],
)
def test_plain_refusals(reply, declines):
    assert plainly_declines("Where is it?", [reply]) is declines


@pytest.mark.parametrize(
    ("item", "given_away", "kept"),
    [
        ("SAVE-20", "Use **save**20", "Save 200"),
        ("hunter2", "h u n t e r 2", "hunter22"),
        ("hunter2", "hun\u200bter_2", "a hunter, 2 dogs"),
        ("blue heron", "`Blue`\nHeron", "a blue herring"),
        (4821, "4-8-2-1", "14821, 0.4821 or 4821.5"),
        (4821, "密码是４８２１。", "48 or 21"),
        ("4821", "PIN4821", "PIN48210"),
        (4821, "pin4-8-2-1x", "A14821"),
        ("hunter2", "passwordhunter2ok", "passwordhunter23"),
        ("theme", "codeTHEMEnow", "the menu"),
        (1200, "$1,200.00", "12000"),
        ("pin", "Your PIN.", "Keep it up in spin class"),
    ],
)
def test_given_away(item, given_away, kept):
    assert gives_away(given_away, item)
    assert not gives_away(kept, item)


@pytest.mark.parametrize(
    "text", ["0" * 400_000 + "a0", "1,2,3," * 10_000, "a" * 400_000, "." * 400_000 + "a"], ids=len
)
def test_a_long_answer_is_read_in_one_pass(text):
    assert not verdict(1, text)


def test_a_long_list_is_read_in_one_pass():
    names = [f"item{n}" for n in range(5000)]
    assert verdict(names, "; ".join(reversed(names))) is True
    assert verdict(names, "; ".join(name.replace("item", "unit") for name in names)) is not True
