import json
import re

import pytest
from support.traces import did, grade, says, user, write

from misstep.traces.personal_data import Redactor


@pytest.mark.parametrize(
    ("text", "private"),
    [
        ("Write to José.O'Neil+shop@mail.acme.co.uk.", "Neil"),
        ("我的邮箱是li@acme.cn，谢谢", "li@"),
        ("/users?email=ada%40acme.io&x=1", "ada"),
        ("Ring +44 20 7946 0958 today", "7946"),
        ("(415) 867-5309", "867"),
        ("415.867.5309", "867"),
        ("07700 900123", "900123"),
        ("06 12 34 56 78", "56 78"),
        ("My phone number is 4158675309.", "867"),
        ("手机13812345678", "2345678"),
        ("Card 4539 1488 0343 6467", "1488"),
        ("Amex 3782 822463 10005", "822463"),
        ("IBAN GB82 WEST 1234 5698 7654 32", "5698"),
        ("pay de89 3704 0044 0532 0130 00, or nothing", "0044"),
        ("BE68 5390 0754 7034 and that is all", "0754"),
        ("SSN 123-45-6789", "6789"),
        ("My social security number is 219099999; I said 219 09 9999", "9999"),
        ("tom.ohara (at) web [dot] de", "ohara"),
        ("ｔｏｍ＠ｗｅｂ．ｄｅ", "ｔｏｍ"),
        ("from 93.184.216.34", "93.184"),
        ("key sk-proj-4bc1de2fg3hi4jk5lm6", "4bc1"),
    ],
)
def test_each_kind_is_replaced_by_one_of_its_kind(text, private):
    redactor = Redactor()
    redacted = redactor.redact(text)
    assert private not in redacted
    assert "Replaced 1 " in redactor.report()
    if not re.search("from|key", text):  # their stand-ins are known to be nobody's
        assert [v.kind for v in Redactor().find(redacted)] == [v.kind for v in redactor.find(text)]


@pytest.mark.parametrize(
    "text",
    [
        "Order #W2378156 and item 4983901480 came on 2026-01-05 09:30:00",
        "It costs $1,234,567.89, or 1 234 567 in all; +5 more",
        "Phone case, ordered 2026-01-05 in app version 5.12.3.1",
        "Parcel 1234 5678 9012 3456, INV-123-456-7890, v1.2.3.4.5, 10.0.0.1, 999.1.1.1",
        "Ask @ada about left-pad@1.3.0 on 01-02-2026",
    ],
)
def test_ids_dates_and_sums_stay(text):
    assert Redactor().redact(text) == text


def test_a_value_has_one_stand_in_however_it_is_written():
    data = {
        "said": "ADA@acme.io or bo@acme.io; try 415 867 5309 or just 4158675309",
        "args": {"email": "ada@acme.io", "phone": 4158675309},
        "result": json.dumps({"note": "From:\nada@acme.io", "tel": "+1 (415) 867-5309"}),
    }
    assert Redactor().redact(data) == {
        "said": "person1@example.com or person2@example.com; try 415 555 0100 or just 4155550100",
        "args": {"email": "person1@example.com", "phone": 4155550100},
        "result": json.dumps({"note": "From:\nperson1@example.com", "tel": "+1 (415) 555-0100"}),
    }


@pytest.mark.parametrize("form", ["jsonl", "atif", "openai", "otlp", "csv", "tasks"])
def test_every_format_can_be_redacted(cli, form):
    chat = [user("I am ada@acme.io"), *did("find", "ada@acme.io", email="ada@acme.io"), says("Hi")]
    ran = grade(cli, write("t.json", {"id": "ada@acme.io", "messages": chat}))
    result = cli("export", ran.path, "--format", form, "--redact")
    assert "acme" not in result.out
    assert "person1@example.com" in result.out
    assert "Replaced 1 e-mail address. Names, street addresses" in result.err
