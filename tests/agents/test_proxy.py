"""The proxy is driven by the vendors' own SDKs, and by the frameworks in examples/."""

import shlex
import sys
from pathlib import Path

import pytest
from support.bank import task, write_agent, write_suite
from support.model_server import Http, call
from support.outside import calls_of

EXAMPLES = Path(__file__).parents[2] / "examples"
FIND, DEPOSIT = call("find", owner="ben"), call("deposit", account_id="B1", amount=7)

CHAT = """
import json, openai
async def agent(ctx):
    chat = openai.AsyncOpenAI(base_url=ctx.model_url, api_key="x").chat.completions
    messages = [{"role": "user", "content": ctx.prompt}]
    while True:
        async with chat.stream(model="theirs", messages=messages, top_p=0.5, temperature=1) as s:
            message = (await s.get_final_completion()).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = await ctx.call(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result.text})
"""
RESPONSES = """
import json, openai
async def agent(ctx):
    responses = openai.AsyncOpenAI(base_url=ctx.model_url, api_key="x").responses
    items = [{"role": "user", "content": ctx.prompt}]
    while True:
        async with responses.stream(model="theirs", input=items) as stream:
            response = await stream.get_final_response()
        if response.output_text:
            return response.output_text
        items += [call.model_dump() for call in response.output]
        for call in response.output:
            text = (await ctx.call(call.name, json.loads(call.arguments))).text
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": text})
"""
MESSAGES = """
import anthropic
async def agent(ctx):
    client = anthropic.AsyncAnthropic(base_url=ctx.model_url.removesuffix("/v1"), api_key="x")
    turns = [{"role": "user", "content": ctx.prompt}]
    while True:
        async with client.messages.stream(model="theirs", max_tokens=99, messages=turns) as stream:
            blocks = (await stream.get_final_message()).content
        if blocks[-1].type == "text":
            return blocks[-1].text
        results = []
        for block in blocks:
            text = (await ctx.call(block.name, block.input)).text
            results.append({"type": "tool_result", "tool_use_id": block.id, "content": text})
        turns += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]
"""


def suite():
    return write_suite([task([FIND, DEPOSIT, "Paid 7."], calls=[FIND, DEPOSIT], says=[7])])


def assert_recorded(ran, server):
    episode = ran.only
    assert episode["outcome"] == "passed", episode
    metrics = episode["metrics"]
    assert (metrics["turns"], metrics["tokens"]) == (3, 330)
    assert metrics["cost"] == pytest.approx(300 * 1e-6 + 30 * 2e-6)
    assert calls_of(episode)[0]["id"] == "c0_0"
    assert {request.body["model"] for request in server.requests} == {"scripted"}
    assert server.requests[1].body["messages"][-1]["content"] == '["B1"]'


@pytest.mark.parametrize("source", [CHAT, RESPONSES, MESSAGES], ids=["chat", "responses", "claude"])
def test_each_protocol_reaches_the_chosen_model(cli, server, source):
    ran = cli.run(suite(), "--agent", write_agent(source), *server.flags, "--price", "1,2")
    assert_recorded(ran, server)


@pytest.mark.parametrize(
    "agent",
    [
        f"command:{shlex.join([sys.executable, str(EXAMPLES / 'openai_agents_sdk.py')])}",
        f"python:{EXAMPLES / 'pydantic_ai_agent.py'}:agent",
        f"python:{EXAMPLES / 'langgraph_agent.py'}:agent",
    ],
    ids=["openai-agents", "pydantic-ai", "langgraph"],
)
def test_the_examples(cli, server, agent):
    assert_recorded(cli.run(suite(), "--agent", agent, *server.flags, "--price", "1,2"), server)
    offered = {t["function"]["name"]: t["function"] for t in server.requests[0].body["tools"]}
    assert offered["deposit"]["description"] == "Pay money into an account."
    assert offered["deposit"]["parameters"]["properties"]["amount"]["type"] == "integer"


def test_the_models_own_protocol_goes_through_whole(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "real-key")
    cli.run(suite(), "--agent", write_agent(CHAT), *server.flags, "--temperature", 0.2)
    first = server.requests[0]
    assert (first.body["top_p"], first.body["temperature"]) == (0.5, 0.2)
    assert first.headers["authorization"] == "Bearer real-key"


def test_an_outage_is_not_the_agents_failure(cli, server):
    server.respond = lambda _: Http(503, {})
    ran = cli.run(suite(), "--agent", write_agent(CHAT), *server.flags, "--retries", 0)
    assert (ran.outcomes, len(server.requests)) == (["errored"], 1)


def test_the_step_limit_counts_model_turns(cli, server):
    episode = cli.run(suite(), "--agent", write_agent(CHAT), *server.flags, "--max-steps", 2).only
    assert (episode["stop"], len(calls_of(episode)), len(server.requests)) == ("step_limit", 2, 2)


@pytest.mark.parametrize("source", [CHAT, MESSAGES], ids=["translated", "whole"])
def test_a_models_signed_thinking_goes_back_to_it(cli, server, source):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    use = {"type": "tool_use", "id": "u1", "name": "find", "input": FIND["args"]}

    def respond(request):
        first = len(request.body["messages"]) == 1
        content = [thought, use] if first else [{"type": "text", "text": "B1"}]
        return {"type": "message", "content": content, "usage": {"output_tokens": 1}}

    server.respond = respond
    agent = write_agent(source.replace("for block in blocks", "for block in blocks[1:]"))
    flags = ("--model", "anthropic/scripted", "--base-url", server.url, "--agent", agent)
    assert cli.run(write_suite([task([], calls=[FIND])]), *flags).outcomes == ["passed"]
    assert server.requests[1].body["messages"][1]["content"][0] == thought
