"""LangSmith, Langfuse and MLflow, and the raw inputs and outputs that their spans hold."""

import json

import pytest
from support.shared import shared
from support.spans import ONE_CALL, span
from support.traces import asks, calls, gets, grade, graded, says, spoken, user, write

ASK, CALL, ANSWER = [user("Find x")], asks("lookup", {"q": "x"}), says("Here")
SO_FAR = [*ASK, CALL, gets("found")]
ONE_TURN = [("user", "Find x"), ("agent", "Here")]
TWO_TURNS = [*ONE_TURN, ("user", "Thanks"), ("agent", "Bye")]


def completion(reply):
    return {"choices": [{"message": reply}], "usage": {"prompt_tokens": 10, "completion_tokens": 1}}


# The trace, the second at which it began, the kind, the name, the input and the output.
STEPS = [
    ("a", 1, "llm", "chat", {"messages": ASK}, completion(CALL)),
    ("a", 2, "tool", "lookup", {"q": "x"}, "found"),
    ("a", 3, "llm", "chat", {"messages": SO_FAR}, completion(ANSWER)),
    (
        "b",
        5,
        "llm",
        "chat",
        {"messages": [*SO_FAR, ANSWER, user("Thanks")]},
        completion(says("Bye")),
    ),
]


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


def gaps(episode):
    return episode["details"]["imported"].get("gaps", [])


def assert_two_turns(ran, form):
    episode = ran.only
    assert (ran.status, calls(episode), spoken(episode)) == (0, ONE_CALL, TWO_TURNS)
    assert (episode["metrics"]["tokens"], gaps(episode)) == (33, [])
    assert episode["details"]["imported"]["format"] == form


# LangSmith


def run(trace, second, kind, name, given, returned):
    return {
        "id": f"r{second}",
        "trace_id": trace,
        "session_id": "the project",
        "name": name,
        "run_type": kind,
        "start_time": at(second),
        "inputs": given,
        "outputs": returned if isinstance(returned, dict) else {"output": returned},
        "extra": {"metadata": {"thread_id": "chat"}},
    }


RUNS = [run(*step) for step in STEPS]
CREATED = [{**each, "outputs": None} for each in RUNS]
UPDATES = [{"id": r["id"], "end_time": r["start_time"], "outputs": r["outputs"]} for r in RUNS]


def nested(trace):
    own = [{**each, "trace_id": None} for each in RUNS if each["trace_id"] == trace]
    return {"id": trace, "name": "agent", "run_type": "chain", "child_runs": own}


@pytest.mark.parametrize(
    "lines",
    [
        [RUNS[::-1]],
        [{"runs": RUNS}],
        CREATED + UPDATES,
        [{"post": CREATED}, {"patch": UPDATES}],
        [nested("b"), nested("a")],
        [
            {**r, **{key: json.dumps(r[key]) for key in ("inputs", "outputs", "extra")}}
            for r in RUNS
        ],
    ],
    ids=["list", "page", "updates", "batches", "nested", "bulk export"],
)
def test_langsmith(cli, lines):
    assert_two_turns(grade(cli, write("runs.jsonl", *lines)), "langsmith")


def test_a_langsmith_project_is_no_conversation(cli):
    assert len(grade(cli, write("runs.json", [{**r, "extra": {}} for r in RUNS])).episodes) == 2


def test_a_failed_run_and_the_servers_counts(cli):
    counts = {"prompt_tokens": 7, "completion_tokens": 2, "total_cost": "0.5"}
    first = {**run("a", 1, "llm", "chat", {"messages": ASK}, CALL), **counts}
    failed = run("a", 2, "tool", "lookup", {"input": "{'q': 'x'}"}, None)
    error = "KeyError('x')Traceback (most recent call last): ..."
    episode = graded(cli, [first, {**failed, "error": error}])
    assert [event.get("error") for event in episode["events"]] == [None, "KeyError('x')"]
    assert (episode["metrics"]["tokens"], episode["metrics"]["cost"]) == (9, 0.5)


def test_a_graphs_root_run_alone_gives_its_last_turn_and_a_gap(cli):
    state = {"messages": [user("Hello"), says("Hi"), *SO_FAR, ANSWER]}
    root = run("a", 0, "chain", "graph", {"messages": [["user", "Find x"]]}, state)
    episode = graded(cli, {**root, "child_run_ids": ["r1"]})
    assert (calls(episode), spoken(episode)) == (ONE_CALL, ONE_TURN)
    assert gaps(episode) == ['the file lacks some of the steps of "graph"']


def test_a_helpers_input_and_output_are_not_the_conversation(cli):
    root = run("a", 0, "chain", "agent", {"user": 7}, {})
    helper = {**run("a", 0, "chain", "load", {"query": "SELECT 1"}, "1"), "id": "helper"}
    children = [{**each, "parent_run_id": root["id"]} for each in (helper, *RUNS[:2])]
    assert spoken(graded(cli, [root, *children])) == ONE_TURN[:1]


# Langfuse


def observation(trace, second, kind, name, given, returned):
    about = {"id": f"o{second}", "traceId": trace, "startTime": at(second), "name": name}
    kind = "GENERATION" if kind == "llm" else "TOOL"
    return {**about, "type": kind, "input": given, "output": returned}


OBSERVATIONS = [observation(*step) for step in STEPS]


def trace_record(name, second):
    own = [each for each in OBSERVATIONS if each["traceId"] == name]
    return {"id": name, "timestamp": at(second), "sessionId": "chat", "observations": own}


TRACES = [trace_record("a", 0), trace_record("b", 4)]


def exported(each):
    names = {"traceId": "trace_id", "startTime": "start_time"}
    row = {names.get(key, key): value for key, value in each.items()}
    return row | {key: json.dumps(row[key]) for key in ("input", "output")}


def ingested():
    for each in TRACES:
        yield {"type": "trace-create", "body": {"id": each["id"], "sessionId": "chat"}}
    for each in OBSERVATIONS:
        kind = "generation" if each["type"] == "GENERATION" else "tool"
        yield {"type": f"{kind}-create", "body": {**each, "type": None, "output": None}}
        yield {"type": f"{kind}-update", "body": {"id": each["id"], "output": each["output"]}}


@pytest.mark.parametrize(
    "lines",
    [
        TRACES,
        [{"trace": each, "observations": each["observations"]} for each in TRACES],
        [{"data": [{**each, "sessionId": "chat"} for each in OBSERVATIONS], "meta": {}}],
        [{"batch": list(ingested())}],
    ],
    ids=["traces", "downloads", "observations", "ingestion"],
)
def test_langfuse(cli, lines):
    assert_two_turns(grade(cli, write("traces.jsonl", *lines)), "langfuse")


def test_a_langfuse_export_has_a_folder_for_each_table(cli):
    row = {"timestamp": at(0), "project_id": "p", "session_id": "chat", "input": "", "tags": []}
    write("export/traces/1.jsonl", {**row, "id": "a"}, {**row, "id": "b", "timestamp": at(4)})
    write("export/observations/1.jsonl", *map(exported, OBSERVATIONS))
    write("export/scores/1.jsonl", {"id": "s", "trace_id": "a", "data_type": "NUMERIC"})
    assert_two_turns(grade(cli, "export"), "langfuse")


def test_langfuses_handler_for_langchain(cli):
    offered = {"role": "tool", "content": {"type": "function", "function": {"name": "lookup"}}}
    result = {"role": "lookup", "content": "found"}
    first = observation("a", 1, "llm", "chat", [*ASK, offered], CALL)
    episode = graded(cli, [first, observation("a", 2, "llm", "chat", [*ASK, CALL, result], "Here")])
    assert (calls(episode), spoken(episode), gaps(episode)) == (ONE_CALL, ONE_TURN, [])
    assert episode["events"][1]["offered"] == ["lookup"]


def test_results_go_to_their_calls_when_a_tools_arguments_are_wrapped(cli):
    steps = [observation("a", n, "llm", "chat", ASK, asks("f", {"n": n}, f"c{n}")) for n in (1, 2)]
    steps += [observation("a", n + 2, "tool", "f", {"input": {"n": n}}, str(n)) for n in (1, 2)]
    steps[-1] |= {"level": "ERROR", "statusMessage": "timed out"}
    episode = graded(cli, steps)
    assert calls(episode) == [("f", {"n": 1}, "1"), ("f", {"n": 2}, "2")]
    assert episode["events"][-1]["error"] == "timed out"


# MLflow


def mlflow_span(trace, second, kind, name, given, returned):
    fields = {"spanType": kind.upper(), "spanInputs": given, "spanOutputs": returned}
    attributes = {f"mlflow.{key}": json.dumps(value) for key, value in fields.items()}
    context = {"trace_id": f"0x{trace}", "span_id": f"0x{second}"}
    return {"name": name, "context": context, "start_time": second, "attributes": attributes}


def mlflow_trace(name, id_key, metadata_key):
    info = {id_key: name, metadata_key: {"mlflow.trace.session": "chat"}}
    return {"info": info, "data": {"spans": [mlflow_span(*s) for s in STEPS if s[0] == name]}}


VERSION_2 = [mlflow_trace(name, "request_id", "request_metadata") for name in "ab"]
VERSION_3 = [mlflow_trace(name, "trace_id", "trace_metadata") for name in "ab"]
ROWS = [{**each["info"], "trace": json.dumps(each)} for each in VERSION_3]


@pytest.mark.parametrize("lines", [VERSION_2, VERSION_3, [ROWS]], ids=["2", "3", "table"])
def test_mlflow(cli, lines):
    assert_two_turns(grade(cli, write("traces.jsonl", *lines)), "mlflow")


def test_an_mlflow_trace_without_its_spans(cli):
    assert "without its spans" in cli.refused("grade", write("t.json", VERSION_3[0]["info"]))


# What the three have in common

CACHED = {"cache_creation_input_tokens": 20_000, "cache_read_input_tokens": 5000}
IN_ALL = {"input_tokens": 25_100, "output_tokens": 100, "total_tokens": 25_200}
DETAILS = {"input_token_details": {"cache_creation": 20_000, "cache_read": 5000}}


@pytest.mark.parametrize(
    "more",
    [
        {"usageDetails": {"input": 100, "output": 100, "total": 25_200, **CACHED}},
        {"usageDetails": {"input": 25_100, "output": 100, "total": 25_200, **CACHED}},
        {
            "usage": {
                "input": 100,
                "output": 100,
                "input_cache_creation": 20_000,
                "input_cache_read": 5000,
            }
        },
        {"output": {**ANSWER, "usage_metadata": IN_ALL | DETAILS}},
        {
            "metadata": {
                "attributes": {"mlflow.spanType": "LLM", "mlflow.chat.tokenUsage": IN_ALL | CACHED}
            }
        },
    ],
)
def test_cached_tokens_have_their_own_price(cli, more):
    step = {**observation("a", 1, "llm", "chat", ASK, ANSWER), "model": "claude-sonnet-4-5", **more}
    assert graded(cli, step)["metrics"]["cost"] == pytest.approx(0.0783)


HUMAN = {"lc": 1, "id": ["HumanMessage"], "kwargs": {"content": "Find x"}}
AI = {"lc": 1, "id": ["AIMessage"], "kwargs": {"content": "Here"}}


@pytest.mark.parametrize(
    ("given", "returned"),
    [
        ({"messages": [[HUMAN]]}, {"generations": [[{"message": AI}]]}),
        ({"prompts": ["Find x"]}, {"generations": [[{"text": "Here"}]]}),
        ({"prompt": "Find x"}, {"choices": [{"text": "Here"}]}),
        ({"args": [ASK], "kwargs": {}}, {"content": "Here"}),
        ({"input": "Find x"}, {"output": [ANSWER]}),
        ({"contents": "Find x"}, {"candidates": [{"content": {"parts": [{"text": "Here"}]}}]}),
        ("Find x", [{"type": "text", "text": "Here"}]),
        (ASK[0], {"messages": [ANSWER]}),
    ],
)
def test_a_models_raw_input_and_output(cli, given, returned):
    assert spoken(graded(cli, observation("a", 1, "llm", "chat", given, returned))) == ONE_TURN


def test_langsmiths_own_attributes_on_a_span(cli):
    def attributes(kind, given, returned):
        content = {"gen_ai.prompt": json.dumps(given), "gen_ai.completion": json.dumps(returned)}
        return {"langsmith.span.kind": kind, "gen_ai.operation.name": "chat", **content}

    spans = [span(f"s{n}", n, n, attributes(kind, *io)) for _, n, kind, _, *io in STEPS[:3]]
    spans[1]["name"] = "lookup"
    episode = graded(cli, spans)
    assert (calls(episode), spoken(episode)) == (ONE_CALL, ONE_TURN)


@pytest.mark.parametrize(
    ("name", "count"),
    [("langsmith_runs.jsonl", 3), ("langfuse_openai_agents.json", 1), ("mlflow_trace.json", 2)],
)
def test_real_files(cli, name, count):
    episode = grade(cli, shared("data", "logs", f"{name}.gz")).only
    assert [bool(result) for _, _, result in calls(episode)] == [True] * count
    assert ([actor for actor, _ in spoken(episode)], gaps(episode)) == (["user", "agent"], [])
