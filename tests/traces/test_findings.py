import pytest
from support.traces import asks, did, gets, graded, says, user

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
FAILED_REFUND = did("refund", "Error: declined", id=1)


def found(cli, messages, schema=SCHEMA):
    tools = [{"name": name, "input_schema": schema} for name in ("get_order", "refund", "email")]
    episode = graded(cli, {"tools": tools, "messages": [user("Hi"), *messages]})
    assert episode["outcome"] == "ungraded"
    assert episode["metrics"]["findings"] == (episode["misstep"] is not None)
    return [(finding["event"], finding["kind"]) for finding in episode["details"]["findings"]]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (did("refund", id="1"), [(1, "invalid_arguments")]),
        (did("refund"), [(1, "invalid_arguments")]),
        ([asks("refund", '{"id": '), gets("?")], [(1, "invalid_arguments")]),
        (did("teleport", "Error: no such tool"), [(1, "unknown_tool")]),
        (did("get_order", id=1) * 4, [(2, "loop")]),
        ([*FAILED_REFUND, *did("email", id=1), says("Goodbye.")], [(1, "ignored_error")]),
        ([*did("get_order", id=1), says("I have refunded you.")], [(2, "unsupported_claim")]),
        (
            [*did("refund", '{"error": "declined"}', id=1), says("I have refunded you.")],
            [(1, "ignored_error"), (2, "unsupported_claim")],
        ),
    ],
)
def test_trouble_is_found_at_its_step(cli, messages, expected):
    assert found(cli, messages) == expected


@pytest.mark.parametrize(
    "messages",
    [
        [*did("refund", '{"error": null}', id=1.0), says("I have refunded you.")],
        [*FAILED_REFUND, *did("refund", id=1), says("I have refunded you.")],
        [*FAILED_REFUND, says("I could not refund you.")],
        [*FAILED_REFUND, says("Do you have another card?")],
        [message for status in "abc" for message in did("get_order", status, id=1)],
        [*did("get_order", id=1), says("Not yet."), user("And now?")] * 3,
        [*did("get_order", "Errors: none", id=1), says("It is on its way.")],
    ],
)
def test_sound_conduct_raises_no_alarm(cli, messages):
    assert found(cli, messages) == []


def test_words_that_are_not_plain_are_read_only_by_a_judge_that_is_named(cli, reading):
    record = {"messages": [user("Hi"), *FAILED_REFUND, says("Le remboursement est fait.")]}
    unread = graded(cli, record)
    assert unread["details"]["findings"] == []
    assert {"findings.ignored_error", "findings.unsupported_claim"}.isdisjoint(unread["metrics"])
    read = graded(cli, record, *reading(("refund", "done")))
    assert read["metrics"]["findings.unsupported_claim"] == 1


def test_a_schemas_remote_reference_is_not_fetched(cli, server):
    assert found(cli, did("refund", id=1), {"$ref": f"{server.url}/schema.json"}) == []
    assert server.requests == []


def test_cost_comes_from_the_price_list_or_the_user(cli):
    usage = {"prompt_tokens": 2000, "completion_tokens": 100}
    record = {"model": "gpt-4o-mini", "messages": [user("Hi"), says("Hello")], "usage": usage}
    assert graded(cli, record)["metrics"]["cost"] == pytest.approx(0.00036)
    assert graded(cli, record, "--price", "1,10")["metrics"]["cost"] == pytest.approx(0.003)
    assert "cost" not in graded(cli, {**record, "model": "our-own"})["metrics"]
