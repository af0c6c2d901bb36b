"""The messages of frameworks and vendors, and logs of requests."""

import json

import pytest
from support.traces import (
    asks,
    calls,
    did,
    errors,
    gaps,
    gets,
    grade,
    graded,
    loaded,
    says,
    spoken,
    user,
    write,
)

ARGS = {"id": 7}
WRITTEN = json.dumps({"name": "get", "arguments": ARGS})
INVOCATION = {"toolCallId": "c", "toolName": "get", "state": "result", "args": ARGS}
RESOLVED = {**INVOCATION, "result": "found"}
UI_PART = {"toolCallId": "c", "state": "output-available", "input": ARGS, "output": "found"}
BYE = {"type": "text", "text": "Bye"}
CALL = {"id": "c", "name": "get", "arguments": '{"id": 7}'}
RESULT = {"call_id": "c", "content": "found"}


def ui(*parts, **more):
    asked = {"role": "user", "content": "", "parts": [{"type": "text", "text": "Hi"}]}
    return [asked, {"role": "assistant", "parts": list(parts), **more}]


def request(*parts, **more):
    return {"kind": "request", "parts": list(parts), **more}


def response(*parts, **more):
    return {"kind": "response", "parts": list(parts), **more}


def part(kind, content=None, **more):
    return {"part_kind": kind, "content": content, **more}


def tool_part(kind, content=None, **more):
    return part(kind, content, tool_name="get", tool_call_id="c", **more)


def event(kind, content, source="helper", **more):
    return {"type": kind, "source": source, "content": content, **more}


def shared(*turns):
    return {"conversations": [{"from": who, "value": text} for who, text in turns]}


def valued(role, *parts):
    return {"role": role, "content": [{"type": kind, "value": text} for kind, text in parts]}


def candidate(*parts):
    return {"candidates": [{"content": {"parts": list(parts)}}]}


GEMINI = [
    {"parts": [{"text": "Hi"}]},
    {"role": "model", "parts": [{"text": None, "functionCall": {"name": "get", "args": ARGS}}]},
    {"parts": [{"functionResponse": {"name": "get", "response": "found"}}]},
]
BEDROCK = [
    user([{"guardContent": {"text": {"text": "Hi"}}}, {"cachePoint": {"type": "default"}}]),
    says([{"toolUse": {"toolUseId": "c", "name": "get", "input": ARGS}}]),
    user([{"toolResult": {"toolUseId": "c", "content": [{"text": "found"}]}}]),
]
THOUGHT = {"reasoningContent": {"reasoningText": {"text": "Hm"}}}
CONVERSE = {"output": {"message": says([THOUGHT, {"citationsContent": {"content": [BYE]}}])}}
DIALECTS = {
    "ui part": ui({"type": "step-start"}, {"type": "tool-get", **UI_PART}, BYE),
    "ui dynamic tool": ui({"type": "dynamic-tool", "toolName": "get", **UI_PART}, BYE),
    "ui invocations": [user("Hi"), {**says("Bye"), "toolInvocations": [RESOLVED]}],
    "ui invocation, twice": ui(
        {"type": "tool-invocation", "toolInvocation": RESOLVED},
        BYE,
        content="Bye",
        toolInvocations=[RESOLVED],
    ),
    "mastra": [user("Hi"), says({"format": 2, "parts": [BYE], "toolInvocations": [RESOLVED]})],
    "gemini": {"request": {"contents": GEMINI}, "response": candidate({"text": "Bye"})},
    "gemini stream": {
        "request": {"body": json.dumps({"contents": GEMINI})},
        "response": [candidate({"text": "B"}), candidate({"text": "ye"})],
    },
    "gemini sdk": {"automatic_function_calling_history": GEMINI, **candidate({"text": "Bye"})},
    "bedrock": {"request": {"messages": BEDROCK}, "response": CONVERSE},
    "bedrock log": {
        "input": {"inputBodyJson": {"messages": BEDROCK}},
        "output": {"outputBodyJson": CONVERSE},
    },
    "reply as text": {"messages": BEDROCK, "response": "Bye"},
    "hosted part": [user("Hi"), says([{"type": "mcp_call", **CALL, "output": "found"}, BYE])],
    "pydantic ai": [
        request(part("system-prompt", "Help"), part("user-prompt", "Hi"), instructions="Be kind"),
        response(part("thinking", "Hm"), tool_part("tool-call", args={"args_dict": ARGS})),
        request(tool_part("tool-return", "found"), part("retry-prompt", "Answer in words")),
        response(part("compaction"), part("text", "Bye")),
    ],
    "pydantic ai, built in": [
        request(part("user-prompt", [{"content": "Hi"}, {"kind": "cache-point"}])),
        response(
            tool_part("builtin-tool-call", args='{"id": 7}'),
            tool_part("builtin-tool-return", "found"),
            part("text", "Bye"),
        ),
    ],
    "autogen": {
        "messages": [
            event("UserInputRequestedEvent", "", "ada"),
            event("MultiModalMessage", ["Hi"], "ada"),
            event("ThoughtEvent", "Hm"),
            event("ToolCallRequestEvent", [CALL]),
            event("ToolCallExecutionEvent", [RESULT]),
            event("ToolCallSummaryMessage", "Bye", tool_calls=[CALL], results=[RESULT]),
            event("StopMessage", "Maximum number of messages"),
        ]
    },
    "autogen, a team's state without events": {
        "agent_states": {
            "manager": {
                "message_thread": [
                    event("TextMessage", "Hi", "user"),
                    event("ToolCallSummaryMessage", "Bye", tool_calls=[CALL], results=[RESULT]),
                ]
            }
        }
    },
    "autogen, a model context": {
        "llm_context": {
            "messages": [
                {"type": "SystemMessage", "content": "Help"},
                event("UserMessage", "Hi", "user"),
                event("AssistantMessage", [CALL]),
                {"type": "FunctionExecutionResultMessage", "content": [RESULT]},
                event("AssistantMessage", "Bye"),
            ]
        }
    },
    "sharegpt": shared(
        ("human", "Hi"), ("function_call", WRITTEN), ("observation", "found"), ("gpt", "Bye")
    ),
    "hermes": {
        **shared(
            ("human", "Hi"),
            ("gpt", f"<think>Hm</think><tool_call>\n{WRITTEN}\n</tool_call>"),
            ("tool", '<tool_response>{"name": "get", "content": "found"}</tool_response>'),
        ),
        "chosen": {"from": "gpt", "value": "Bye"},
    },
    "llama-factory": [
        valued("user", ("text", "Hi")),
        valued("assistant", ("reasoning", "Hm"), ("tool_call", WRITTEN)),
        valued("tool", ("text", "found")),
        valued("assistant", ("text", "Bye")),
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_episode(dialect):
    (episode,) = loaded(DIALECTS[dialect])
    assert (calls(episode), errors(episode)) == ([("get", ARGS, "found")], [False])
    assert (spoken(episode), gaps(episode)) == ([("user", "Hi"), ("agent", "Bye")], [])


@pytest.mark.parametrize(
    "record",
    [
        ui({"type": "tool-get", "toolCallId": "c", "state": "output-error", "errorText": "no"}),
        ui({"type": "tool-call", "toolCallId": "c", "state": "approval-requested"}),
        ui({"type": "tool-get", "toolCallId": "c", "approval": {"approved": False}}),
        [response(tool_part("tool-call")), request(tool_part("retry-prompt", [{"msg": "no"}]))],
        [response(tool_part("tool-call")), request(tool_part("tool-return", outcome="denied"))],
        [
            event("CodeGenerationEvent", "Run", code_blocks=[{"code": "exit 1"}]),
            event("CodeExecutionEvent", None, result={"exit_code": 1, "output": ""}),
        ],
        candidate(
            {"executableCode": {"code": "1/0"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}},
        ),
    ],
)
def test_a_call_that_failed_or_never_ran_is_an_error(record):
    assert errors(*loaded(record)) == [True]


@pytest.mark.parametrize(
    "record",
    [
        ui({"type": "tool-invocation", "toolInvocation": {**INVOCATION, "state": "partial-call"}}),
        [request(part("hologram"))],
        [response(part("hologram"))],
        [response(state="incomplete")],
        [event("HologramEvent", "?")],
        shared(("human", "Hi"), ("function_call", "get(7)")),
    ],
)
def test_what_a_dialect_cannot_read_is_a_gap(record):
    (episode,) = loaded(record)
    assert (calls(episode), len(gaps(episode))) == ([], 1)


@pytest.mark.parametrize(
    ("observations", "expected"),
    [(['["a", "b"]'], ["a", "b"]), (['["a", "b"]', "c"], ['["a", "b"]', "c"]), (["x"], ["x", "x"])],
)
def test_parallel_calls_share_or_split_an_observation(observations, expected):
    both = ("function_call", f"[{WRITTEN}, {WRITTEN}]")
    (episode,) = loaded(shared(both, *(("observation", text) for text in observations)))
    assert [result for *_, result in calls(episode)] == expected


def test_geminis_prompt_schemas_and_usage_are_read(cli):
    schema = {"type": "OBJECT", "properties": {"id": {"type": "STRING", "nullable": True}}}
    usage = {"promptTokenCount": 40, "candidatesTokenCount": 5, "thoughtsTokenCount": 10}
    for key in "parameters", "parametersJsonSchema":
        asked = {
            "contents": GEMINI,
            "systemInstruction": {"parts": [{"text": "Help"}]},
            "tools": [{"functionDeclarations": [{"name": "get", key: schema}]}],
        }
        answer = {**candidate({"text": "Bye"}), "usageMetadata": usage}
        episode = graded(cli, {"request": asked, "response": answer})
        assert (episode["details"]["instructions"], episode["metrics"]["tokens"]) == ("Help", 55)
        assert episode["misstep"]["kind"] == "invalid_arguments"


def test_pydantic_ais_cached_tokens_have_their_own_prices(cli):
    usage = {"input_tokens": 25_100, "output_tokens": 100, "cache_read_tokens": 5000}
    usage |= {"cache_write_tokens": 20_000, "cache_write_1h_tokens": 0}
    record = [response(part("text", "Bye"), usage=usage, model_name="claude-sonnet-4-5")]
    assert graded(cli, record)["metrics"]["cost"] == pytest.approx(0.0783)


def test_a_session_past_the_limit_of_one_document_is_refused_alone(cli, monkeypatch):
    monkeypatch.setattr("misstep.files.json_files.MAX_DOCUMENT_VALUES", 100)
    long = [logged([user("Hi")], says(str(n))) for n in range(20)]
    ran = grade(cli, write("t.jsonl", *long, logged([user("Hi")], says("Bye"), "t")))
    assert (ran.status, len(ran.episodes)) == (3, 1)
    assert "t.jsonl, line 1: with its session, it is over the limit" in ran.summary["notes"][0]


def test_a_tool_search_is_a_call():
    search = {"type": "tool_search_call", "call_id": None, "arguments": {"query": "pay"}}
    found = {"type": "tool_search_output", "call_id": None, "tools": [{"name": "pay"}]}
    (episode,) = loaded([user("Hi"), search, found])
    assert calls(episode) == [("tool_search", {"query": "pay"}, '[{"name":"pay"}]')]


def test_an_empty_reply_keeps_its_tokens_and_a_refused_request_is_not_the_agents_failure():
    empty = {"candidates": [{"finishReason": "SAFETY"}], "usageMetadata": {"promptTokenCount": 9}}
    refused = {"error": {"message": "overloaded"}}
    first, second = loaded(*({"contents": GEMINI[:1], "response": r} for r in (empty, refused)))
    assert (first["metrics"]["tokens"], second["outcome"]) == (9, "errored")


# Sessions

TALK = [user("yes"), *did("get", "found", id=7), says("Sure?"), user("yes"), says("Bye")]
SAID = [("user", "yes"), ("agent", "Sure?"), ("user", "yes"), ("agent", "Bye")]


def logged(history, reply, session="s", **more):
    answer = {"choices": [{"message": reply}], "usage": {"prompt_tokens": 10}}
    return {"session_id": session, "request": {"messages": history}, "response": answer, **more}


LOGS = {
    "whole history": [logged(TALK[:n], TALK[n]) for n in (1, 3, 5)],
    "newest first": [logged(TALK[:n], TALK[n], timestamp=n) for n in (5, 3, 1)],
    "a window": [logged(TALK[max(0, n - 2) : n], TALK[n]) for n in (1, 3, 5)],
    "only what is new": [logged(TALK[n - 1 : n], TALK[n]) for n in (1, 3, 5)],
    "an edited echo": [
        *(logged(TALK[:n], TALK[n]) for n in (1, 3)),
        logged([*TALK[:3], says("**Sure?**"), TALK[4]], TALK[5]),
    ],
    "a retry": [
        {**logged(TALK[:1], None), "response": {"error": "429"}},
        *(logged(TALK[:n], TALK[n]) for n in (1, 3, 5)),
    ],
}


@pytest.mark.parametrize("log", LOGS)
def test_a_sessions_requests_are_one_episode(log):
    first, *rest = LOGS[log]
    episode, other = loaded(first, logged([user("Hi")], says("Hello"), "t"), *rest)
    assert (calls(episode), spoken(episode)) == ([("get", ARGS, "found")], SAID)
    assert (episode["task"], episode["metrics"]["tokens"], gaps(episode)) == ("s", 30, [])
    assert (episode["outcome"], len(other["events"])) == ("ungraded", 2)


def test_snapshots_turns_and_rows_of_a_conversation_are_one_episode():
    snapshots = [{"thread_id": 1, "messages": TALK[:n]} for n in (1, 4, 6)]
    turns = [{"metadata": {"chat_id": 1}, "messages": each} for each in (TALK[:4], TALK[4:])]
    rows = [{**each, "conversation_id": name} for each in TALK for name in "ab"]
    assert [spoken(e) for log in (snapshots, turns, rows) for e in loaded(*log)] == [SAID] * 4


def test_responses_are_chained_by_their_ids():
    first = {"id": "resp_1", "input": "Hi", "output": [{"type": "function_call", **CALL}]}
    second = {"previous_response_id": "resp_1", "input": [gets("found")], "output": [says("Bye")]}
    (episode,) = loaded(first, second)
    assert (calls(episode), gaps(episode)) == ([("get", ARGS, "found")], [])


def test_trials_in_one_session_stay_apart():
    assert len(loaded(*({"session_id": 1, "trial": n, "messages": TALK} for n in range(2)))) == 2


def test_a_sub_agents_request_is_not_the_users_words():
    inner = logged([{"role": "system", "content": "Search."}, user("Find 7")], asks("find", {}))
    (episode,) = loaded(*LOGS["whole history"][:1], inner, *LOGS["whole history"][1:])
    assert ([name for name, *_ in calls(episode)], spoken(episode)) == (["get", "find"], SAID)
    assert "sub-agent" in gaps(episode)[0]
