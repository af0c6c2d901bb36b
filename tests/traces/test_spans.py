import json

import pytest
from support.spans import (
    ASK,
    FIRST,
    FOUND,
    LOOKUP,
    ONE_CALL,
    OPENINFERENCE_FIRST,
    OPENINFERENCE_TOOL,
    SECOND,
    TOOL,
    chat,
    message,
    openinference_tool,
    otlp,
    span,
    tool,
)
from support.traces import calls, grade, graded, spoken, write


def assert_one_lookup(episode):
    assert calls(episode) == ONE_CALL
    assert spoken(episode) == [("user", "Find x"), ("agent", "Here")]
    assert episode["metrics"]["input_tokens"] == 20


def test_offered_tools_and_history_are_not_calls(cli):
    assert_one_lookup(graded(cli, otlp([SECOND, TOOL, FIRST])))


def test_without_a_tool_span_the_next_input_gives_the_result(cli):
    assert_one_lookup(graded(cli, [FIRST, SECOND]))


@pytest.mark.parametrize("parents", [("first", "tool"), ("root", "root"), ("agent", "agent")])
def test_doubly_instrumented_calls_count_once(cli, parents):
    twins = [
        span("agent", 0, 40, {"openinference.span.kind": "AGENT"}),
        span("first again", 2, 9, OPENINFERENCE_FIRST, parents[0]),
        span("tool again", 12, 19, OPENINFERENCE_TOOL, parents[1]),
    ]
    assert_one_lookup(graded(cli, [FIRST, TOOL, SECOND, FIRST, *twins]))


def test_a_second_record_may_lack_the_arguments_name(cli):
    twin = span("tool again", 12, 19, openinference_tool("lookup", "x", "found"))
    assert_one_lookup(graded(cli, [FIRST, TOOL, twin, SECOND]))


def test_parallel_equal_calls_that_are_each_recorded_twice(cli):
    spans = [span("first", 1, 10, chat(ASK, LOOKUP, {**LOOKUP, "id": "c2"}))]
    for start, call_id in (11, "c2"), (21, "c1"):
        own = tool("lookup", {"q": "x"}, "found", call_id)
        spans += [span(f"{call_id}{n}", start + n, start + 5, own) for n in range(2)]
    assert calls(graded(cli, spans)) == ONE_CALL * 2


def test_the_same_call_made_twice_counts_twice(cli):
    together = [span(name, 1, 5, OPENINFERENCE_TOOL) for name in "ab"]
    later = span("c", 6, 9, tool("lookup", {"q": "x"}, "found"))
    assert calls(graded(cli, [*together, later])) == ONE_CALL * 3


def test_a_reused_id_is_a_new_call(cli):
    again = {**LOOKUP, "arguments": {"q": "y"}}
    history = [*ASK, message("assistant", LOOKUP), FOUND]
    other = {"role": "tool", "parts": [{**FOUND["parts"][0], "response": "other"}]}
    last = chat([*history, message("assistant", again), other], "Here")
    spans = [FIRST, span("b", 21, 30, chat(history, again)), span("c", 31, 40, last)]
    assert calls(graded(cli, spans)) == [*ONE_CALL, ("lookup", {"q": "y"}, "other")]


def test_a_code_agents_calls_come_from_its_tool_spans(cli):
    def run(name, start, **given):
        parameters = {"tool.parameters": json.dumps({"q": {"type": "string"}})}
        given = json.dumps({"args": [], "kwargs": {}, **given})
        return span(name, start, start + 1, openinference_tool("lookup", given, name, **parameters))

    code = "for q in 'xy': print(lookup(q))"
    history = [*ASK, message("assistant", code), message("user", "Observation:\na b")]
    spans = [span("first", 1, 10, chat(ASK, code)), run("a", 11, args=["x"])]
    spans += [run("b", 13, kwargs={"q": "y"}), span("last", 21, 30, chat(history, "Here"))]
    episode = graded(cli, spans)
    assert calls(episode) == [("lookup", {"q": "x"}, "a"), ("lookup", {"q": "y"}, "b")]
    assert spoken(episode) == [("user", "Find x"), ("agent", "Here")]


def test_a_sub_agents_calls_count_and_its_words_are_asides(cli):
    delegate = {"type": "tool_call", "id": "d", "name": "helper", "arguments": {}}
    brief = [message("user", "Please look up x")]
    spans = [
        span("outer", 1, 2, chat(ASK, delegate)),
        span("helper", 3, 50, tool("helper", {}, "x is found")),
        span("inner", 4, 5, chat(brief, LOOKUP), "helper"),
        {**TOOL, "parent_span_id": "helper"},
        span("inner end", 21, 30, chat(brief, "x is found"), "helper"),
        span("outer end", 51, 60, chat([*ASK, message("assistant", delegate)], "Here")),
    ]
    episode = graded(cli, spans)
    assert calls(episode) == [("helper", {}, "x is found"), *ONE_CALL]
    assert spoken(episode) == [("user", "Find x"), ("agent", "Here")]


def test_calls_of_an_earlier_trace_in_the_history_are_not_counted_again(cli):
    history = [*ASK, message("assistant", LOOKUP), FOUND, message("assistant", "Here")]
    later = span("later", 40, 50, chat([*history, message("user", "Thanks")], "Bye"), trace="u")
    first, second = grade(cli, write("two.json", [FIRST, SECOND, later])).episodes
    assert (first["task"], calls(first), second["task"], calls(second)) == ("t", ONE_CALL, "u", [])
    assert spoken(second) == [("user", "Thanks"), ("agent", "Bye")]


@pytest.mark.parametrize(
    "lines",
    [
        [otlp([FIRST]), otlp([TOOL, SECOND])],
        [FIRST, TOOL, SECOND],
        [json.dumps(s, indent=4) for s in (FIRST, TOOL, SECOND)],
    ],
    ids=["collector batches", "a span on each line", "console exporter"],
)
def test_a_trace_may_be_spread_over_a_file(cli, lines):
    assert_one_lookup(grade(cli, write("spans.jsonl", *lines)).only)


def test_messages_may_be_log_records_beside_the_spans(cli):
    def record(name, body):
        ids = {"traceId": "t", "spanId": "bare"}
        return {**ids, "eventName": name, "body": {"stringValue": json.dumps(body)}}

    call = {"id": "c1", "function": {"name": "lookup", "arguments": '{"q": "x"}'}}
    records = [
        record("gen_ai.user.message", {"content": "Find x"}),
        record("gen_ai.choice", {"index": 0, "message": {"tool_calls": [call]}}),
    ]
    spans = otlp([span("bare", 1, 2, {"gen_ai.operation.name": "chat"})])
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    episode = grade(cli, write("all.jsonl", spans, logs)).only
    assert (calls(episode), spoken(episode)) == (
        [("lookup", {"q": "x"}, None)],
        [("user", "Find x")],
    )


def test_parents_in_a_ring_do_not_hang(cli):
    ring = [{**FIRST, "parent_span_id": "second"}, {**SECOND, "parent_span_id": "first"}]
    assert calls(graded(cli, ring))[0][:2] == ONE_CALL[0][:2]


def test_spans_that_are_not_about_an_agent_are_refused(cli):
    path = write("web.json", [span("GET /", 1, 2, {"http.method": "GET"})])
    assert "none of its spans has GenAI" in cli.refused("grade", path)


def test_the_agents_own_span_gives_the_prompt_and_an_answer_that_ended_in_a_call(cli):
    stated = {"input.value": '{"task": "Find x"}', "output.value": "Here"}
    agent = span("root", 0, 40, {"openinference.span.kind": "AGENT", **stated}, parent=None)
    reworded = span("first", 1, 10, chat([message("user", "New task: Find x")], LOOKUP))
    episode = graded(cli, [agent, reworded, TOOL])
    assert (calls(episode), spoken(episode)) == (ONE_CALL, [("user", "Find x"), ("agent", "Here")])
