import pytest
from support.shared import shared
from support.spans import (
    ASK,
    FIRST,
    FOUND,
    LOOKUP,
    ONE_CALL,
    SECOND,
    TOOL,
    chat,
    message,
    otlp,
    span,
    tool,
)
from support.traces import calls, grade, graded, spoken, write

HISTORY = [*ASK, message("assistant", LOOKUP), FOUND, message("assistant", "Here")]
THANKS = message("user", "Thanks")
TWO_TURNS = [("user", "Find x"), ("agent", "Here"), ("user", "Thanks"), ("agent", "Bye")]


def in_session(*spans, key="session.id", value="s1"):
    return [{**s, "attributes": {**s["attributes"], key: value}} for s in spans]


def turn(trace, start, inputs, *reply):
    return span(trace, start, start + 5, chat(inputs, *reply), trace=trace)


LATER = turn("u", 40, [*HISTORY, THANKS], "Bye")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("session.id", "s1"),
        ("gen_ai.conversation.id", "s1"),
        ("langfuse.session.id", "s1"),
        ("traceloop.association.properties.thread_id", "s1"),
        ("metadata", '{"thread_id": "s1"}'),
    ],
)
def test_the_traces_of_a_session_are_one_episode(cli, key, value):
    episode = graded(cli, in_session(LATER, SECOND, TOOL, FIRST, key=key, value=value))
    assert (calls(episode), spoken(episode)) == (ONE_CALL, TWO_TURNS)
    assert (episode["task"], episode["metrics"]["input_tokens"]) == ("trace", 30)


def test_a_conversation_may_lie_in_several_files_and_come_twice(cli):
    write("logs/a.jsonl", otlp(in_session(LATER)), otlp([TOOL]), otlp([TOOL, SECOND]))
    write("logs/b/c.json", otlp(in_session(FIRST, LATER)))
    write("logs/d.json", otlp(in_session(turn("v", 2, ASK, "No"), value="s2")))
    ours, other = grade(cli, "logs").episodes
    assert (ours["task"], calls(ours), spoken(ours)) == ("s1", ONE_CALL, TWO_TURNS)
    assert (other["task"], spoken(other)) == ("d", [("user", "Find x"), ("agent", "No")])


def test_the_resource_may_name_the_session(cli):
    request = otlp([FIRST, TOOL, SECOND, LATER])
    session = {"key": "session.id", "value": {"stringValue": "s1"}}
    request["resourceSpans"][0]["resource"] = {"attributes": [session]}
    assert spoken(graded(cli, request)) == TWO_TURNS


def test_each_request_and_tool_may_be_a_trace_of_its_own(cli):
    apart = [{**s, "trace_id": s["name"]} for s in (FIRST, TOOL, SECOND, LATER)]
    episode = graded(cli, in_session(*apart))
    assert (calls(episode), spoken(episode)) == (ONE_CALL, TWO_TURNS)


@pytest.mark.parametrize("kept", [0, 1], ids=["no memory", "a window"])
def test_the_user_may_say_the_same_twice(cli, kept):
    yes = message("user", "yes")
    turns = [
        turn(f"t{n}", 10 * n, [message("assistant", f"Step {n - 1}")] * kept + [yes], f"Step {n}")
        for n in (1, 2)
    ]
    said = [text for _, text in spoken(graded(cli, in_session(*turns)))]
    assert said == ["yes", "Step 1", "yes", "Step 2"]


def test_a_turn_that_failed_and_was_tried_again_counts_once(cli):
    failed = turn("u0", 32, [*HISTORY, THANKS])
    del failed["attributes"]["gen_ai.output.messages"]
    assert spoken(graded(cli, in_session(FIRST, TOOL, SECOND, failed, LATER))) == TWO_TURNS


@pytest.mark.parametrize("start", [12, 32], ids=["within the turn", "between turns"])
def test_a_side_request_in_a_trace_of_its_own_is_not_the_user(cli, start):
    side = turn("side", start, [message("user", "Write a title")], "Finding x")
    assert spoken(graded(cli, in_session(FIRST, TOOL, SECOND, side, LATER))) == TWO_TURNS


def test_a_sub_agents_own_conversation_id_does_not_split_the_chat(cli):
    inner = span("inner", 12, 13, chat([message("user", "Brief")], "Done"), "tool")
    spans = [*in_session(inner, key="gen_ai.conversation.id", value="sub"), TOOL]
    assert spoken(graded(cli, spans + in_session(FIRST, SECOND, LATER))) == TWO_TURNS


def test_the_agent_that_is_handed_the_chat_speaks_to_the_user(cli):
    transfer = {"type": "tool_call", "id": "h", "name": "transfer_to_billing", "arguments": {}}
    relayed = [*ASK, message("user", "For context:", "[triage] called a tool")]
    spans = [
        span("first", 1, 2, chat(ASK, transfer)),
        span("hand-off", 3, 9, tool("transfer_to_billing", {}, "ok", "h")),
        span("billing", 4, 5, chat(relayed, "Here"), "hand-off"),
    ]
    episode = graded(cli, spans)
    assert (calls(episode), spoken(episode)) == ([("transfer_to_billing", {}, "ok")], TWO_TURNS[:2])


def test_a_hand_off_is_a_call_where_the_model_is_not_traced(cli):
    handoff = span("handoff to Billing Desk", 1, 2, {"openinference.span.kind": "TOOL"})
    assert calls(graded(cli, [handoff])) == [("transfer_to_billing_desk", {}, None)]


def test_six_recorded_chats(cli):
    episodes = grade(cli, shared("opsdesk", "traces", "six_chats.otlp.jsonl.gz")).episodes
    turns = [[actor for actor, _ in spoken(episode)] for episode in episodes]
    assert turns == [["user", "agent"] * n for n in (2, 4, 2, 1, 1, 1)]
    assert [len(calls(episode)) for episode in episodes] == [3, 4, 4, 3, 4, 3]
    assert calls(episodes[2])[1] == ("transfer_to_billing", {}, '{"assistant": "Billing"}')
    assert all(result for episode in episodes for _, _, result in calls(episode))
    assert not any("gaps" in episode["details"]["imported"] for episode in episodes)
