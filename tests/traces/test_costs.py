"""One request in each format: 100 fresh, 20,000 cache-written and 5,000 cached tokens, 100 out."""

import json

import pytest
from support.traces import grade, graded, says, user, write

MODEL, COST, COST_FOR_AN_HOUR = "claude-sonnet-4-5", 0.0783, 0.1233
APART = {"cache_creation_input_tokens": 20_000, "cache_read_input_tokens": 5000}
ANTHROPIC = {"input_tokens": 100, "output_tokens": 100, **APART}
BEDROCK = {"inputTokens": 100, "outputTokens": 100, "totalTokens": 25_200}
BEDROCK |= {"cacheReadInputTokens": 5000, "cacheWriteInputTokens": 20_000}
DETAILS = {"cached_tokens": 5000, "cache_write_tokens": 20_000}
CHAT = {"prompt_tokens": 25_100, "completion_tokens": 100}
WHOLE = {"input_tokens": 25_100, "output_tokens": 100, "total_tokens": 25_200}
INSPECT = {"input_tokens_cache_read": 5000, "input_tokens_cache_write": 20_000}
AN_HOUR = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 20_000}


def chat(usage, model=MODEL):
    return {"model": model, "messages": [user("Hi"), says("Hello")], "usage": usage}


def langchain(**details):
    usage = {**WHOLE, "input_token_details": {"cache_read": 5000, **details}}
    reply = {"type": "ai", "content": "Hello", "usage_metadata": usage}
    return [user("Hi"), {**reply, "response_metadata": {"model_name": MODEL}}]


def atif(metrics, totals=None):
    steps = [{"source": "agent", "message": "Hello", "metrics": metrics}]
    about = {"schema_version": "ATIF-v1.7", "agent": {"model_name": MODEL}}
    return {**about, "steps": steps, "final_metrics": totals}


def inspect_log(usage):
    sample = {"id": 1, "messages": [user("Hi"), says("Hello")], "model_usage": {MODEL: usage}}
    return {"eval": {"model": f"anthropic/{MODEL}"}, "samples": [sample]}


def span(counts, prefix="gen_ai.usage.", name="s", model=MODEL, **more):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.output.messages": json.dumps([says("Hello")]),
        **{prefix + key: value for key, value in counts.items()},
    }
    times = {"start_time": 1, "end_time": 2}
    return {
        "trace_id": "t",
        "span_id": name,
        "name": name,
        **times,
        "attributes": attributes | more,
    }


GENAI = {"input_tokens": 25_100, "output_tokens": 100, "cache_read.input_tokens": 5000}
OPENINFERENCE = {"completion": 100, "prompt_details.cache_read": 5000}
OPENINFERENCE |= {"prompt_details.cache_write": 20_000}
VERCEL = {"inputTokens": 25_100, "outputTokens": 100}
VERCEL_DETAILS = {"cacheReadTokens": 5000, "cacheWriteTokens": 20_000}
VERCEL_5 = {"inputTokens": 100, "outputTokens": 100, "totalTokens": 200, "cachedInputTokens": 5000}
FIRST_CHUNK = json.dumps({"anthropic": {"usage": {**ANTHROPIC, "output_tokens": 1}}})
RECORDS = {
    "anthropic": chat(ANTHROPIC),
    "openai chat": chat({**CHAT, "prompt_tokens_details": DETAILS}),
    "openai responses": chat({**WHOLE, "input_tokens_details": DETAILS}),
    "openai batch": {
        "body": {"messages": [user("Hi")]},
        "response": {
            "body": {
                "model": MODEL,
                "choices": [{"message": says("Hello")}],
                "usage": {**CHAT, "prompt_tokens_details": DETAILS},
            }
        },
    },
    "litellm": chat({**CHAT, **APART, "prompt_tokens_details": {"cached_tokens": 5000}}),
    "litellm, writes apart": chat({**CHAT, **APART, "prompt_tokens": 5100}),
    "bedrock": chat(BEDROCK, f"global.anthropic.{MODEL}-20250929-v1:0"),
    "langchain": langchain(cache_creation=20_000),
    "langchain by lifetime": langchain(cache_creation=0, ephemeral_5m_input_tokens=20_000),
    "atif": atif({**CHAT, "cached_tokens": 5000, "extra": {"cache_creation_input_tokens": 20_000}}),
    "atif totals": atif(
        None,
        {f"total_{name}": n for name, n in CHAT.items()}
        | {"extra": {f"total_{name}": n for name, n in APART.items()}},
    ),
    "inspect": inspect_log({**WHOLE, **INSPECT, "input_tokens": 100}),
    "inspect, included": inspect_log({**WHOLE, **INSPECT}),
    "genai": span({**GENAI, "cache_write.input_tokens": 20_000}),
    "genai, earlier": span({**GENAI, "cache_creation.input_tokens": 20_000}),
    "genai, apart": span(ANTHROPIC),
    "openllmetry": span({**CHAT, **APART}),
    "openinference": span({**OPENINFERENCE, "prompt": 25_100}, "llm.token_count."),
    "openinference, apart": span({**OPENINFERENCE, "prompt": 100}, "llm.token_count."),
    "vercel": chat({**VERCEL, "inputTokenDetails": VERCEL_DETAILS}),
    "vercel span": span({**VERCEL, "inputTokenDetails": VERCEL_DETAILS}, "ai.usage."),
    "vercel 5 span": span(VERCEL_5, "ai.usage.", **{"ai.response.providerMetadata": FIRST_CHUNK}),
    "two spans of one request": [span(CHAT), span({**CHAT, **APART}, name="inner")],
}
FOR_AN_HOUR = [
    chat({**ANTHROPIC, "cache_creation": AN_HOUR}),
    chat({**BEDROCK, "cacheDetails": [{"ttl": "1h", "inputTokens": 20_000}]}),
    langchain(cache_creation=0, **AN_HOUR),
]


@pytest.mark.parametrize("form", RECORDS)
def test_a_cached_request_costs_the_same_in_every_format(cli, form):
    metrics = graded(cli, RECORDS[form])["metrics"]
    assert (metrics["input_tokens"], metrics["output_tokens"]) == (25_100, 100)
    assert metrics["cost"] == pytest.approx(COST)


@pytest.mark.parametrize("record", FOR_AN_HOUR)
def test_writes_that_are_kept_for_an_hour_cost_more(cli, record):
    assert graded(cli, record)["metrics"]["cost"] == pytest.approx(COST_FOR_AN_HOUR)


@pytest.mark.parametrize(
    "record",
    [
        chat({**ANTHROPIC, "input_tokens": 30_000}),
        chat({**BEDROCK, "inputTokens": 30_000, "totalTokens": 55_100}),
        span({**ANTHROPIC, "input_tokens": 30_000, "total_tokens": 55_100}),
    ],
)
def test_cached_tokens_are_added_to_an_input_that_could_have_held_them(cli, record):
    assert graded(cli, record)["metrics"]["input_tokens"] == 55_000


def test_geminis_thinking_is_output(cli):
    model, asked = "models/gemini-2.5-flash", [{"role": "user", "parts": [{"text": "Hi"}]}]
    contents = [*asked, {"role": "model", "parts": [{"text": "Hello"}]}]
    camel = {"promptTokenCount": 6000, "cachedContentTokenCount": 5000}
    camel |= {"candidatesTokenCount": 12, "thoughtsTokenCount": 62}
    snake = {"prompt_token_count": 6000, "cached_content_token_count": 5000}
    snake |= {"candidates_token_count": 12, "thoughts_token_count": 62}
    in_total = {"prompt_tokens": 6000, "completion_tokens": 12, "total_tokens": 6074}
    adk = {"gcp.vertex.agent.llm_response": json.dumps({"usage_metadata": snake})}
    for record in (
        {"contents": contents, "response": {"modelVersion": model, "usageMetadata": camel}},
        chat({**in_total, "prompt_tokens_details": {"cached_tokens": 5000}}, model),
        span({"input_tokens": 6000, "output_tokens": 12}, model=model, **adk),
    ):
        cost = graded(cli, record)["metrics"]["cost"]
        assert cost == pytest.approx((1000 * 0.3 + 5000 * 0.03 + 74 * 2.5) / 1e6)


@pytest.mark.parametrize(
    ("record", "cost"), [(chat(ANTHROPIC), COST), (FOR_AN_HOUR[0], COST_FOR_AN_HOUR)]
)
def test_an_atif_export_is_priced_the_same_from_its_tokens(cli, record, cost):
    path = grade(cli, write("first.json", record)).path
    exported = json.loads(cli("export", path, "--format", "atif").out)
    del exported["steps"][-1]["metrics"]["cost_usd"], exported["final_metrics"]
    assert graded(cli, exported)["metrics"]["cost"] == pytest.approx(cost)


@pytest.mark.parametrize("model", ["ollama/gpt-oss-20b", "claude-opus-4-10"])
def test_a_model_whose_price_cannot_be_known_needs_one_stated(cli, model):
    record = chat(ANTHROPIC, model)
    assert "cost" not in graded(cli, record)["metrics"]
    stated = graded(cli, record, "--price", "3,15,0.3,3.75")
    assert stated["metrics"]["cost"] == pytest.approx(COST)
