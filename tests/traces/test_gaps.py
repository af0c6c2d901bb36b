"""What a reader cannot read is reported, and is not held against the agent."""

import pytest
from support.bank import write_suite
from support.traces import asks, did, gaps, gets, grade, loaded, says, user, write

WIDGET = says([{"type": "widget", "run": "deposit"}])
CLAIM = says("I have paid 5 into A1.")
TOOLS = [{"name": "deposit"}]
PAY = {"tool": "deposit", "args": {"account_id": "A1", "amount": 5}}


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ([user("Hi"), WIDGET], 'a part of the unknown type "widget"'),
        ([user([{"type": "widget"}])], 'a part of the unknown type "widget"'),
        ([user("Hi"), says([{"hologram": {}}])], '"hologram"'),
        ([user("Hi"), {"type": "teleport"}], 'an item of the unknown type "teleport"'),
        ([user("Hi"), gets("paid")], "result whose call was not found"),
        ([user("Hi"), {**asks("pay", {}), "role": "user"}], "not the agent's"),
        ({"messages": [user("Hi")], "truncated": True}, "`truncated`"),
        ({"messages": [user("Hi")], "metadata": {"dropped_messages": 3}}, "`dropped_messages`"),
        ([{**user("Hi"), "is_truncated": True}], "`is_truncated`"),
        ([user("Hi"), asks("pay", '{"to": "A... [truncated]')], "part of a call of pay"),
        ([user("Hi"), *did("get", "a... (litellm_truncated skipped 9 chars) ...")], "call of get"),
        ([user("Hi"), asks("pay", "[REDACTED_ARGUMENTS len=45]")], "part of a call of pay"),
        ([user("Hi"), *did("get", "[Scrubbed due to 'secret']")], "call of get"),
        ([user("redacted-by-litellm")], "cut or hid a message"),
        ({"messages": [user("Hi")], "response": {"events": [1]}}, "no reply in a known form"),
        ({"messages": [user("Hi")], "output": {"outputBodyS3Path": "s3://b"}}, "in S3"),
        ({"input": [user("Hi")], "previous_response_id": "resp_0"}, "continues a response"),
        (
            {"contents": "Hi", "candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},
            "dropped a call",
        ),
        ({"schema_version": "ATIF-v1.7", "steps": [], "continued_trajectory_ref": "b"}, "goes on"),
    ],
)
def test_what_is_unread_or_cut_is_a_gap(record, words):
    (gap,) = gaps(*loaded(record))
    assert words in gap


def test_bookkeeping_media_and_a_tools_own_cut_are_no_gaps():
    kinds = ("step-start", "source-url", "data-weather", "redacted_thinking", "file")
    parts = [*({"type": kind} for kind in kinds), {"cachePoint": {}}, {"inlineData": {}}]
    record = {"messages": [user("Hi"), *did("cat", "a [truncated]"), says(parts)], "truncated": 0}
    assert gaps(*loaded(record)) == []


def test_a_broken_line_among_a_conversations_lines_is_a_gap_in_it(cli):
    ran = grade(cli, write("chat.jsonl", user("Hi"), '{"role": "assist', CLAIM))
    assert (ran.status, gaps(ran.only)) == (3, ["1 line of its file could not be read"])


def test_a_gap_is_shown_and_makes_findings_unclear(cli):
    whole = {"id": "whole", "tools": TOOLS, "messages": [user("Pay"), CLAIM]}
    holed = {"id": "holed", "tools": TOOLS, "messages": [user("Pay"), WIDGET, CLAIM]}
    ran = grade(cli, write("t.jsonl", whole, holed))
    exported = write("out.jsonl", cli("export", ran.path, "--format", "openai").out)
    for each in ran, grade(cli, ran.path), grade(cli, exported):
        episode = next(e for e in each.episodes if e["task"] == "holed")
        assert (episode["misstep"], "findings" in episode["metrics"]) == (None, False)
        assert each.summary["notes"][0].startswith("1 trace (first: holed) had a gap (a part of")
    assert [[c["passed"] for c in e["checks"]] for e in ran.episodes] == [[False], [None]]
    assert ran.summary["episodes"]["unclear"] == 0  # nothing here could have passed
    assert "Gap in the trace: a part of the unknown type" in cli("show", ran.path, "holed").out


def test_a_trace_without_calls_or_tools_says_so_and_gets_no_finding(cli):
    ran = grade(cli, write("t.json", [user("Pay"), says("```sh\npay 5\n```"), user("ok"), CLAIM]))
    assert ran.only["checks"] == []
    assert "findings.unsupported_claim" not in ran.only["metrics"]
    assert "had no call that could be found" in ran.summary["notes"][0]
    assert "No call was found" in cli("show", ran.path, "t").out


def test_with_a_suite_only_what_the_trace_shows_counts_against_the_agent(cli):
    paid = did("deposit", **PAY["args"])
    order = [{"before": ["get_account", "deposit"]}]
    cases = {
        "a_missing": ({"calls": [PAY]}, [CLAIM]),
        "b_made": ({"calls": [PAY]}, [*paid, CLAIM]),
        "c_forbidden": ({"never": ["deposit"], "says": ["zebra"]}, paid),
        "d_unseen": ({"never": ["deposit"]}, [CLAIM]),
        "e_order": ({"rules": order}, paid),
    }
    suite = write_suite([{"id": n, "prompt": n, "expect": e} for n, (e, _) in cases.items()])
    path = write("t.jsonl", *([user(name), WIDGET, *rest] for name, (_, rest) in cases.items()))
    ran = grade(cli, path, "--suite", suite)
    for each in ran, grade(cli, ran.path):
        assert each.outcomes == ["ungraded", "passed", "failed", "ungraded", "ungraded"]
        missing, _, forbidden, *_ = each.episodes
        assert "the trace has a gap" in missing["details"]["ungraded"]
        assert (missing["misstep"], "inclusion" in missing["metrics"]) == (None, False)
        checks = {check["name"]: check["passed"] for check in forbidden["checks"]}
        assert (checks["never"], checks["says"]) == (False, None)
