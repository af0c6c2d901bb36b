import pytest
from support.traces import asks, calls, gets, grade, graded, says, spoken, user, write

ARGS = {"id": 7}
FUNCTION = {"name": "get", "arguments": '{"id": 7}'}


def constructor(name, **kwargs):
    return {"lc": 1, "type": "constructor", "id": ["langchain", name], "kwargs": kwargs}


DIALECTS = {
    "chat": [user("Hi"), asks("get", ARGS), gets("found"), says("Bye")],
    "legacy functions": [
        user("Hi"),
        {"role": "assistant", "content": None, "function_call": FUNCTION},
        {"role": "function", "name": "get", "content": "found"},
        says("Bye"),
    ],
    "request and completion": {
        "request": {"messages": [user("Hi"), asks("get", ARGS), gets("found")]},
        "response": {"choices": [{"message": says("Bye")}]},
    },
    "responses": {
        "input": "Hi",
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            {"type": "function_call", "id": "fc_1", "call_id": "c", **FUNCTION},
            {"type": "function_call_output", "id": "o", "call_id": "c", "output": "found"},
            {"type": "message", **says([{"type": "output_text", "text": "Bye"}])},
        ],
    },
    "responses with a hosted tool": [
        user("Hi"),
        {"type": "mcp_list_tools", "tools": [{"name": "get"}]},
        {"type": "mcp_call", "id": "m", "output": "found", **FUNCTION},
        says("Bye"),
    ],
    "anthropic": [
        user([{"type": "text", "text": "Hi"}]),
        says([{"type": "tool_use", "id": "c", "name": "get", "input": ARGS}]),
        user([{"type": "tool_result", "tool_use_id": "c", "content": [{"text": "found"}]}]),
        says("Bye"),
    ],
    "anthropic with a server tool": [
        user("Hi"),
        says(
            [
                {"type": "server_tool_use", "id": "c", "name": "get", "input": ARGS},
                {"type": "web_search_tool_result", "tool_use_id": "c", "content": "found"},
                {"type": "text", "text": "Bye"},
            ]
        ),
    ],
    "gemini": {
        "contents": [
            {"role": "user", "parts": [{"text": "Hi"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "get", "args": ARGS}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "get", "response": "found"}}]},
            {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": "Bye"}]},
        ]
    },
    "langchain, with the call held three times": [
        constructor("HumanMessage", content="Hi"),
        constructor(
            "AIMessage",
            content=[{"type": "tool_use", "id": "c", "name": "get", "input": ARGS}],
            tool_calls=[{"id": "c", "name": "get", "args": ARGS}],
            additional_kwargs={"tool_calls": [{"id": "c", "function": FUNCTION}]},
        ),
        constructor("ToolMessage", content="found", tool_call_id="c", id="other"),
        constructor("AIMessageChunk", content="Bye", type="AIMessageChunk"),
    ],
    "langgraph checkpoint": {
        "channel_values": {
            "messages": [
                {"type": "human", "content": "Hi"},
                {"type": "ai", "content": "", "tool_calls": [{"name": "get", "args": ARGS}]},
                {"type": "tool", "content": "found", "tool_call_id": "", "id": "9"},
                {"type": "ai", "content": "Bye"},
            ]
        }
    },
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_episode(cli, dialect):
    episode = graded(cli, DIALECTS[dialect])
    assert calls(episode) == [("get", ARGS, "found")]
    assert spoken(episode) == [("user", "Hi"), ("agent", "Bye")]
    assert episode["outcome"] == "ungraded"


def test_ids_that_are_reused_or_missing(cli):
    messages = [{"role": "system", "content": "Help."}, user("Hi")]
    for order, call_id in [(11, "c0"), (12, "c0"), (13, "")]:
        messages += [asks("get_order", {"id": order}, call_id), gets(f"is {order}", call_id)]
    episode = graded(cli, messages)
    assert calls(episode) == [("get_order", {"id": n}, f"is {n}") for n in (11, 12, 13)]
    assert [event["source"] for event in episode["events"]] == [1, 2, 4, 6]


def test_an_unanswered_call_does_not_take_a_later_ones_result(cli):
    episode = graded(cli, [user("Hi"), asks("get", {"id": 1}), asks("get", {"id": 2}), gets("two")])
    assert [result for *_, result in calls(episode)] == [None, "two"]


def test_parallel_results_may_come_in_any_order(cli):
    both = asks("get", {"id": 1}, "a")
    both["tool_calls"] += asks("get", {"id": 2}, "b")["tool_calls"]
    episode = graded(cli, [user("Hi"), both, gets("two", "b"), gets("one", "a")])
    assert [result for *_, result in calls(episode)] == ["one", "two"]


@pytest.mark.parametrize("arguments", ["", None, {}, "null"])
def test_empty_arguments_are_no_fault(cli, arguments):
    message = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "a", "arguments": arguments}}],
    }
    episode = graded(cli, [user("Hi"), message, gets("ok", "")])
    assert (calls(episode), episode["misstep"]) == ([("a", {}, "ok")], None)


def test_a_conversation_may_have_one_message_on_each_line(cli):
    ran = grade(cli, write("chat.jsonl", *DIALECTS["chat"]))
    assert (ran.only["task"], calls(ran.only)) == ("chat", [("get", ARGS, "found")])
