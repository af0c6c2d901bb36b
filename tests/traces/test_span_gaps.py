import json

import pytest
from support.spans import (
    ASK,
    FIRST,
    ONE_CALL,
    OPENINFERENCE_FIRST,
    SECOND,
    TOOL,
    chat,
    message,
    span,
)
from support.traces import calls, graded, spoken


def gaps(cli, *spans):
    return graded(cli, list(spans))["details"]["imported"].get("gaps", [])


def changed(original, **attributes):
    named = {f"gen_ai.{key.replace('_', '.')}": value for key, value in attributes.items()}
    return {**original, "attributes": original["attributes"] | named}


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.operation.name": "run_skill", "input.value": "{}"},
        {"openinference.span.kind": "ACTION", "output.value": "done"},
        {"acme.tool_name": "refund"},
        {"llm.response.text": "Done"},
        {"mcp.method.name": "tools/call"},
    ],
)
def test_an_unknown_span_that_may_hold_a_step(cli, attributes):
    expected = ['the span "odd", of an unknown kind, may hold a call or a reply']
    assert gaps(cli, FIRST, TOOL, SECOND, span("odd", 15, 16, attributes)) == expected
    assert gaps(cli, FIRST, TOOL, SECOND, span("odd", 15, 16, attributes, "tool")) == []


@pytest.mark.parametrize(
    "attributes",
    [
        {"http.method": "POST", "code.function.name": "call_tool"},
        {"db.system": "postgresql", "db.statement": "SELECT 1"},
        {"gen_ai.operation.name": "embeddings", "input.value": "x"},
        {"openinference.span.kind": "RETRIEVER", "output.value": "x"},
    ],
)
def test_other_work_is_no_gap(cli, attributes):
    assert gaps(cli, FIRST, TOOL, SECOND, span("other", 15, 16, attributes)) == []


@pytest.mark.parametrize(
    ("spans", "words"),
    [
        ([{**FIRST, "droppedAttributesCount": 3}], "dropped attributes"),
        ([{**FIRST, "dropped_events_count": 1}], "dropped events"),
        ([changed(FIRST, output_messages='[{"role": "assistant", "pa')], "cut a value"),
        ([changed(FIRST, output_truncated=True)], "cut a value"),
        ([changed(TOOL, tool_call_arguments='{"q": "a long')], "cut the input"),
        ([changed(TOOL, tool_call_result="__REDACTED__")], "cut or hid"),
        ([changed(TOOL, tool_call_arguments=None)], "arguments of a call of lookup"),
        ([changed(FIRST, output_messages=None)], "reply of the model's was not recorded"),
        ([changed(FIRST, input_messages=[{"role": "critic"}])], "was not read"),
        ([SECOND], "an earlier call"),
        ([{**FIRST, "flags": 256}], "had not ended"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_trace_that_is_not_whole_says_so(cli, spans, words):
    assert any(words in gap for gap in gaps(cli, *spans))


def test_a_value_that_was_cut_is_not_read_as_words(cli):
    cut = changed(FIRST, input_messages=json.dumps(ASK)[:-9])
    assert spoken(graded(cli, [cut, TOOL])) == []


def test_a_guardrails_request_is_not_the_conversation(cli):
    guard = span("guard", 0, 1, {"openinference.span.kind": "GUARDRAIL", "input.value": "Rules"})
    check = span("check", 0, 1, chat([message("user", "Is it safe?")], "Yes"), "guard")
    assert spoken(graded(cli, [guard, check, FIRST, TOOL])) == [("user", "Find x")]


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_call_among_openinferences_parts_counts_once(cli, is_listed):
    attributes = {k: v for k, v in OPENINFERENCE_FIRST.items() if is_listed or "calls" not in k}
    attributes["llm.output_messages.0.message.contents.0.message_content.type"] = "tool_use"
    for key, value in OPENINFERENCE_FIRST.items():
        attributes[key.replace("tool_calls.0", "contents.0")] = value
    assert calls(graded(cli, [span("first", 1, 10, attributes), TOOL])) == ONE_CALL
