"""The layouts in which Zipkin, Vercel's AI SDK, Phoenix and nested exports hold spans."""

import json

import pytest
from support.traces import calls, grade, graded, spoken, write

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
TALK = [("user", "Find x"), ("agent", "Here")]


def errors(episode):
    return [event["error"] for event in episode["events"] if event["kind"] == "call"]


def zipkin(name, start, tags, annotations=()):
    ids = {"traceId": "t", "id": f"{start:016x}", "parentId": "0" * 16}
    notes = [{"timestamp": start, "value": value} for value in annotations]
    return {**ids, "name": name, "timestamp": start, "duration": 5, "tags": tags} | {
        "annotations": notes
    }


@pytest.mark.parametrize("form", ['{"%s": %s}', '"%s":%s'], ids=["python", "specification"])
def test_zipkin_holds_events_as_text_and_an_error_in_a_tag(cli, form):
    asked = {"tool_calls": [{"id": "c", "function": {"name": "lookup", "arguments": "{}"}}]}
    events = [
        form % ("gen_ai.user.message", json.dumps({"content": "Find x"})),
        form % ("gen_ai.choice", json.dumps({"message": json.dumps(asked)})),
    ]
    chat = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": "3"}
    failed = {"gen_ai.tool.name": "lookup", "otel.status_code": "ERROR", "error": "no luck"}
    spans = [zipkin("tool", 20, failed, ["exception"]), zipkin("chat", 10, chat, events)]
    episode = graded(cli, [spans])  # its API lists each trace as a list
    assert (spoken(episode), errors(episode)) == (TALK[:1], ["no luck"])
    assert episode["metrics"]["input_tokens"] == 3


def vercel_request(start, history, **response):
    tools = [{"type": "function", "name": name, "inputSchema": SCHEMA} for name in ("lookup", "b")]
    attributes = {
        "gen_ai.request.model": "m",
        "ai.prompt.messages": json.dumps(history),
        "ai.prompt.tools": ",".join(map(json.dumps, tools)),
        **{f"ai.response.{key}": value for key, value in response.items()},
    }
    return zipkin("ai.generateText.doGenerate", start, attributes)


@pytest.mark.parametrize(
    ("key", "result", "tool_span", "outcome"),
    [
        ("args", {"result": "found"}, {"ai.toolCall.result": '"found"'}, ("found", None)),
        ("input", {"output": {"type": "json", "value": [1]}}, None, ("[1]", None)),
        ("input", {"output": {"type": "error-text", "value": "busy"}}, None, ("busy", "busy")),
    ],
    ids=["version 4", "version 5", "version 5, failed"],
)
def test_vercels_ai_sdk(cli, key, result, tool_span, outcome):
    named = {"toolCallId": "c", "toolName": "lookup"}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "Find x"}]},
        {"role": "assistant", "content": [{"type": "tool-call", **named, key: {"q": "x"}}]},
        {"role": "tool", "content": [{"type": "tool-result", **named, **result}]},
    ]
    asked = json.dumps([{**named, key: '{"q": "x"}'}])
    spans = [
        zipkin("ai.generateText", 1, {"ai.prompt": "{}", "ai.response.text": "Here"}),
        vercel_request(10, history[:1], toolCalls=asked),
        vercel_request(30, history, text="Here"),
    ]
    if tool_span:
        run = {"ai.toolCall.name": "lookup", "ai.toolCall.id": "c", **tool_span}
        spans.append(zipkin("ai.toolCall", 20, run))
    episode = graded(cli, spans)
    assert (calls(episode), errors(episode)) == ([("lookup", {"q": "x"}, outcome[0])], [outcome[1]])
    assert (spoken(episode), episode["events"][1]["offered"]) == (TALK, ["lookup", "b"])


def phoenix_table(*rows):
    """Every row has every column, as in a data frame."""
    table = [
        {
            "name": kind,
            "span_kind": kind,
            "start_time": f"2026-01-01T00:00:0{number}.000Z",
            "context.trace_id": "t",
            "context.span_id": f"s{number}",
            **{f"attributes.{name}": value for name, value in attributes.items()},
        }
        for number, (kind, attributes) in enumerate(rows)
    ]
    blank = {column: None for row in table for column in row}
    return [blank | row for row in table]


def test_phoenixs_table(cli):
    asked = {"tool_call.function.name": "lookup", "tool_call.function.arguments": '{"q": 1}'}
    definition = json.dumps({"function": {"name": "lookup", "parameters": SCHEMA}})
    request = {
        "openinference.span.kind": "LLM",
        "llm.input_messages": [{"message.role": "user", "message.content": "Find x"}],
        "llm.output_messages": [{"message.role": "assistant", "message.tool_calls": [asked]}],
        "llm.tools": [{"tool.json_schema": definition}],
        "llm.token_count.prompt": 7.0,
    }
    run = {"tool.name": "lookup", "input.value": '{"q": 1}', "output.value": "found"}
    answer = {
        "llm.output_messages": [{"message": {"role": "assistant", "content": "Here"}}],
        "gen_ai": {"usage": {"input_tokens": 5}},
    }
    rows = phoenix_table(("LLM", request), ("TOOL", run), ("LLM", answer))
    episode = grade(cli, write("spans.jsonl", *rows)).only
    assert (calls(episode), spoken(episode)) == ([("lookup", {"q": 1}, "found")], TALK)
    assert episode["metrics"]["input_tokens"] == 12
    assert episode["misstep"]["kind"] == "invalid_arguments"


def nest(second, duration, attributes, *children):
    return {
        "span_id": f"s{second}",
        "span_name": "step",
        "timestamp": f"2026-01-01T00:00:{second:02}Z",
        "duration": duration,
        "span_attributes": attributes,
        "child_spans": children,
    }


def test_nested_spans_inherit_their_trace_and_parent(cli):
    def says(text):
        return {"openinference.span.kind": "LLM", "llm.output_messages.0.message.content": text}

    helper = {"openinference.span.kind": "TOOL", "tool.name": "helper", "output.value": "done"}
    steps = [
        nest(1, "PT5S", helper, nest(2, "PT1S", says("Inner words"))),
        nest(10, "PT1M2.5S", says("Here")),
        nest(20, "PT1S", says("Here") | {"llm.token_count.prompt": "4"}),  # the same request
    ]
    root = nest(0, "PT2M", {"openinference.span.kind": "AGENT", "input.value": "Find x"}, *steps)
    traces = [{"trace_id": name, "spans": [root]} for name in "ab"]
    episodes = grade(cli, write("traces.json", traces)).episodes
    assert [episode["task"] for episode in episodes] == ["a", "b"]
    for episode in episodes:
        assert (calls(episode), spoken(episode)) == ([("helper", {}, "done")], TALK)
        assert (episode["metrics"]["turns"], episode["metrics"]["input_tokens"]) == (3, 4)
