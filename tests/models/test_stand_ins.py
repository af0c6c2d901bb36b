"""The vendors' stand-ins, checked with the vendors' own SDKs as clients."""

import json
import ssl

import anthropic
import httpx2
import openai
import pytest
from google import genai
from google.genai import errors
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter
from support.vendors import Http, Reply, call, script
from support.vendors.anthropic import BINDING_BETA, CONTEXT_BETA
from support.vendors.conversation import THOUGHT

PROMPT = script([call("find", id="A13"), call("find", id="A14")], "Both have shipped.")
ARGS = [{"id": "A13"}, {"id": "A14"}]
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
BARE_ARRAY = {"type": "object", "properties": {"ids": {"type": ["array", "null"]}}}
ALTERNATIVES = {"type": "object", "anyOf": [SCHEMA]}
USER = {"role": "user", "content": PROMPT}
both_ways = pytest.mark.parametrize("stream", [False, True])


def chat_tool(name="find", parameters=SCHEMA, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def responses_tool(name="find", parameters=SCHEMA, **more):
    return {"type": "function", "name": name, "parameters": parameters, **more}


def claude_tool(name="find", schema=SCHEMA):
    return {"name": name, "input_schema": schema}


def gemini_tools(name="find", **schema):
    return [{"functionDeclarations": [{"name": name, **(schema or {"parameters": SCHEMA})}]}]


CHAT = {"model": "gpt-4.1", "messages": [USER], "tools": [chat_tool()]}
RESPONSES = {"model": "gpt-6", "input": [USER], "tools": [responses_tool()], "store": False}
CLAUDE = {"model": "claude-opus-5-5", "messages": [USER], "tools": [claude_tool()]}
ASKED = {"role": "user", "parts": [{"text": PROMPT}]}


def chat(**changes):
    return openai.OpenAI(max_retries=0).chat.completions.create(**CHAT, extra_body=changes)


def respond(**changes):
    return openai.OpenAI(max_retries=0).responses.create(**RESPONSES, extra_body=changes)


def claude(headers=None, **changes):
    messages = anthropic.Anthropic(max_retries=0).messages
    headers = {"anthropic-version": "2023-06-01", **(headers or {})}
    return messages.create(**CLAUDE, max_tokens=4000, extra_body=changes, extra_headers=headers)


def gemini(model="gemini-3.8-flash", **changes):
    with genai.Client() as client:
        config = {"http_options": {"extra_body": changes}}
        return client.models.generate_content(model=model, contents=PROMPT, config=config)


def refusal(ask, **changes):
    with pytest.raises(
        (openai.APIStatusError, anthropic.APIStatusError, errors.APIError)
    ) as caught:
        ask(**changes)
    error = caught.value
    if isinstance(error, errors.APIError):
        return f"{error.code} {error.message}"
    return f"{error.status_code} {error.response.json()['error']['message']}"


@both_ways
def test_a_chat_with_calls(vendors, stream):
    completions = openai.OpenAI().chat.completions

    def ask(messages):
        if not stream:
            return completions.create(**CHAT | {"messages": messages})
        options = {"messages": messages, "stream_options": {"include_usage": True}}
        with completions.stream(**CHAT | options) as events:
            return events.get_final_completion()

    first = ask([USER])
    calls = first.choices[0].message.tool_calls
    assert [json.loads(made.function.arguments) for made in calls] == ARGS
    results = [{"role": "tool", "tool_call_id": made.id, "content": "ok"} for made in calls]
    second = ask([USER, first.choices[0].message.to_dict(), *results])
    assert second.choices[0].message.content == "Both have shipped."
    assert second.usage.prompt_tokens > first.usage.prompt_tokens
    assert {connect.path for connect in vendors.connects} == {"api.openai.com:443"}


@both_ways
def test_responses_with_calls(vendors, stream):
    def ask(**changes):
        answer = openai.OpenAI().responses.create(**RESPONSES | changes, stream=stream)
        return list(answer)[-1].response if stream else answer

    first = ask()
    reasoning, *calls = first.output
    assert (reasoning.summary, [json.loads(made.arguments) for made in calls]) == ([], ARGS)
    results = [
        {"type": "function_call_output", "call_id": c.call_id, "output": "ok"} for c in calls
    ]
    second = ask(input=[USER, *first.output, *results], reasoning={"summary": "auto"})
    assert (second.output[0].summary[0].text, second.output_text) == (THOUGHT, "Both have shipped.")
    stored = ask(store=True)
    assert "No tool output" in refusal(respond, previous_response_id=stored.id)
    assert "'reasoning' item" in refusal(respond, input=[USER, stored.output[1].to_dict()])


def test_openai_streams_are_valid_and_add_up(vendors):
    vendors.play = lambda _: ["One moment.", call("find", id="A13")]
    client = openai.OpenAI()
    events = list(client.responses.create(**RESPONSES, reasoning={"summary": "auto"}, stream=True))
    TypeAdapter(list[ResponseStreamEvent]).validate_python([event.to_dict() for event in events])
    deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert (len(deltas), "".join(deltas)) == (9, f'{THOUGHT}One moment.{{"id": "A13"}}')
    chunks = client.chat.completions.create(**CHAT, stream=True)
    assert {ChatCompletionChunk.model_validate(c.to_dict()).usage for c in chunks} == {None}


def with_results(messages, reply):
    ids = [block.id for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in ids]
    said = {"role": "assistant", "content": [b.to_dict(exclude_none=True) for b in reply.content]}
    return [*messages, said, {"role": "user", "content": results}]


@both_ways
def test_claude_with_calls_and_a_cache(vendors, stream):
    messages = anthropic.Anthropic().messages

    def ask(**changes):
        request = CLAUDE | {"max_tokens": 4000, "cache_control": {"type": "ephemeral"}} | changes
        if not stream:
            return messages.create(**request)
        with messages.stream(**request) as events:
            return events.get_final_message()

    first = ask()
    thinking, *calls = first.content
    assert (thinking.thinking, [made.input for made in calls]) == ("", ARGS)
    summarised = {"type": "adaptive", "display": "summarized"}
    second = ask(messages=with_results([USER], first), thinking=summarised)
    assert (second.content[0].thinking, second.content[1].text) == (THOUGHT, "Both have shipped.")
    size = messages.count_tokens(**CLAUDE).input_tokens
    assert (first.usage.cache_creation_input_tokens, first.usage.cache_read_input_tokens) == (
        size,
        0,
    )
    assert second.usage.cache_read_input_tokens == size
    uncached = claude().usage
    assert (uncached.cache_creation_input_tokens, uncached.cache_read_input_tokens) == (0, 0)


@both_ways
def test_gemini_with_calls(vendors, stream):
    declared = {"name": "find", "parameters_json_schema": SCHEMA}
    config = {"tools": [{"function_declarations": [declared]}]}
    with genai.Client() as client:
        session = client.chats.create(model="gemini-3.8-flash", config=config)

        def ask(message, **more):
            if stream:
                replies = list(session.send_message_stream(message, config | more))
            else:
                replies = [session.send_message(message, config | more)]
            return [part for reply in replies for part in reply.parts]

        parts = ask(PROMPT)
        calls = [part.function_call for part in parts if part.function_call]
        assert [made.args for made in calls] == ARGS
        assert not any(part.thought for part in parts)
        result = genai.types.Part.from_function_response(name="find", response={"output": "ok"})
        parts = ask([result] * len(calls), thinking_config={"include_thoughts": True})
        assert "".join(part.text for part in parts) == f"{THOUGHT}Both have shipped."
        assert client.models.count_tokens(model="gemini-2.5-pro", contents=PROMPT).total_tokens > 20


CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
CHAT_CALLED = {"role": "assistant", "tool_calls": [CHAT_CALL]}
CHAT_RESULT = {"role": "tool", "tool_call_id": "c1", "content": "ok"}
ITEM_CALL = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"}
ITEM_RESULT = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
BARE_REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
USE = {"type": "tool_use", "id": "c1", "name": "find", "input": {}}
USED = {"role": "assistant", "content": [USE]}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "ok"}
TEXT = {"type": "text", "text": "Hello"}
PART_CALL = {"functionCall": {"name": "find", "args": {}}}
CALLED = {"role": "model", "parts": [PART_CALL]}
ANSWERED = {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": {}}}]}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def signed(signature):
    return {"role": "model", "parts": [PART_CALL | {"thoughtSignature": signature}]}


def level(name):
    return {"thinkingConfig": {"thinkingLevel": name}}


RULES = [
    (chat, {"model": "gpt-0"}, "404 The model"),
    (chat, {"top_k": 1}, "Unknown parameter: 'top_k'"),
    (chat, {"seed": "1"}, "Invalid type for 'seed'"),
    (chat, {"model": "gpt-6"}, "Function tools with reasoning_effort"),
    (chat, {"model": "gpt-5.4", "reasoning_effort": "low"}, "Function tools with"),
    (chat, {"model": "gpt-6", "reasoning_effort": "none"}, "does not support 'none'"),
    (chat, {"model": "gpt-5", "max_tokens": 99}, "Use 'max_completion_tokens'"),
    (chat, {"model": "gpt-5", "temperature": 0}, "'temperature' does not support 0"),
    (chat, {"reasoning_effort": "low"}, "'reasoning_effort' is not supported"),
    (chat, {"stream_options": {"include_usage": True}}, "only allowed when 'stream'"),
    (chat, {"tools": []}, "empty array"),
    (chat, {"tools": [chat_tool("a.b")]}, "does not match pattern"),
    (chat, {"tools": [chat_tool(f"t{n}") for n in range(129)]}, "array too long"),
    (chat, {"tools": [chat_tool(parameters=BARE_ARRAY)]}, "array schema missing items"),
    (chat, {"tools": [chat_tool(parameters=ALTERNATIVES)]}, "at the top level"),
    (chat, {"tools": [chat_tool(strict=True)]}, "'additionalProperties' is required"),
    (chat, {"messages": [USER, CHAT_CALLED, USER, CHAT_RESULT]}, "must be followed by tool"),
    (chat, {"messages": [USER, CHAT_RESULT]}, "must be a response to"),
    (chat, {"messages": [USER, {"role": "assistant", "content": None}]}, "got null"),
    (chat, {"messages": [CHAT_CALLED | {"tool_calls": [CHAT_CALL | {"id": "c" * 41}]}]}, "long"),
    (respond, {"seed": 1}, "Unknown parameter: 'seed'"),
    (respond, {"temperature": 0}, "'temperature' is not supported"),
    (respond, {"model": "gpt-4.1", "reasoning": {"effort": "low"}}, "'reasoning.effort' is not"),
    (respond, {"model": "gpt-4.1", "include": ["reasoning.encrypted_content"]}, "Encrypted"),
    (respond, {"tools": [responses_tool(parameters=BARE_ARRAY)]}, "missing items"),
    (respond, {"tools": [chat_tool()]}, "Missing required parameter: 'tools[0].name'"),
    (respond, {"input": [USER, BARE_REASONING, ITEM_CALL, ITEM_RESULT]}, "404 Item with id"),
    (respond, {"input": [BARE_REASONING | {"encrypted_content": "x"}]}, "could not be verified"),
    (respond, {"input": [USER, ITEM_CALL]}, "No tool output found"),
    (respond, {"input": [USER, ITEM_RESULT, ITEM_CALL]}, "No tool call found"),
    (respond, {"input": [USER, ITEM_CALL | {"id": "c1"}, ITEM_RESULT]}, "begins with 'fc'"),
    (claude, {"model": "claude-0"}, "404 model"),
    (claude, {"seed": 1}, "seed: Extra inputs"),
    (claude, {"messages": [user(TEXT | {"id": 1})]}, "messages.0.content.0.id: Extra inputs"),
    (claude, {"max_tokens": "many"}, "max_tokens: Input should be"),
    (claude, {"model": "claude-haiku-4-5", "max_tokens": 64_001}, "64001 > 64000"),
    (claude, {"model": "claude-opus-4-7", "temperature": 0}, "`temperature` is deprecated"),
    (claude, {"tool_choice": {"type": "any"}}, "not supported for this model"),
    (claude, {"context_management": {"edits": []}}, "context_management: Extra inputs"),
    (claude, {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}, "adaptive thinking"),
    (claude, {"model": "claude-haiku-4-5", "output_config": {"effort": "low"}}, "the effort"),
    (claude, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, "thinking.type.enabled"),
    (claude, {"tools": [claude_tool("a.b")]}, "custom.name: String should match"),
    (claude, {"tools": [claude_tool(schema=SCHEMA | {"properties": {"a[b]": {}}})]}, "Property"),
    (claude, {"tools": [claude_tool(schema=ALTERNATIVES)]}, "at the top level"),
    (claude, {"messages": [user(TEXT | {"text": ""})]}, "must be non-empty"),
    (claude, {"messages": [USER, {"role": "assistant", "content": []}, USER]}, "non-empty content"),
    (claude, {"messages": [USER, {"role": "assistant", "content": "So"}]}, "prefill"),
    (claude, {"messages": [USER, USED, user(TEXT, RESULT)]}, "immediately after: c1"),
    (claude, {"messages": [user(RESULT)]}, "unexpected `tool_use_id`"),
    (claude, {"messages": [USER, USED, user(RESULT), USED, user(RESULT)]}, "must be unique"),
    (claude, {"messages": [USER, USED | {"content": [USE | {"id": "a:1"}]}, USER]}, "tool_use.id"),
    (gemini, {"model": "gemini-0"}, "404 models/gemini-0"),
    (gemini, {"temperature": 0}, 'Unknown name "temperature"'),
    (gemini, {"generationConfig": {"seed": "any"}}, "Invalid value"),
    (gemini, {"model": "gemini-2.5-pro", "generationConfig": level("low")}, "Thinking level is"),
    (gemini, {"generationConfig": level("minimal")}, "Thinking level MINIMAL"),
    (gemini, {"tools": gemini_tools("1st")}, "Invalid function name"),
    (gemini, {"tools": gemini_tools(parameters={"type": "array"})}, "items: missing field"),
    (gemini, {"tools": gemini_tools(parameters={"oneOf": []})}, 'Unknown name "oneOf"'),
    (gemini, {"contents": [ASKED, {"role": "model", "parts": []}, ASKED]}, "must not be empty"),
    (gemini, {"contents": [ASKED, CALLED, ANSWERED]}, "missing a thought_signature"),
    (gemini, {"contents": [ASKED, signed("AAAA"), ANSWERED]}, "Corrupted thought signature"),
    (gemini, {"contents": [ASKED, CALLED | {"parts": [PART_CALL] * 2}, ANSWERED]}, "is equal to"),
    (gemini, {"contents": [ASKED, ANSWERED]}, "immediately after a function call turn"),
]


@pytest.mark.parametrize(("ask", "changes", "words"), RULES, ids=[rule[2] for rule in RULES])
def test_a_rule_refuses(vendors, ask, changes, words):
    assert words in refusal(ask, **changes)
    assert [request.status for request in vendors.refused] == [404 if "404" in words else 400]


def test_what_the_rules_leave_open(vendors):
    chat(model="gpt-5.6", reasoning_effort="none", temperature=0)
    claude(model="claude-haiku-4-5-20251001", temperature=0, tool_choice={"type": "any"})
    claude({"anthropic-beta": CONTEXT_BETA}, context_management={"edits": []})
    gemini(contents=[ASKED, signed("skip_thought_signature_validator"), ANSWERED])
    gemini(contents=[ASKED, CALLED, ANSWERED, ASKED])
    gemini("gemini-2.5-pro", contents=[ASKED, CALLED, ANSWERED])
    assert [request.status for request in vendors.requests] == [200] * 6


def test_a_wrong_key_is_refused(vendors, monkeypatch):
    for name in vendors.keys:
        monkeypatch.setenv(name, "wrong")
    found = [refusal(ask)[:17] for ask in (chat, claude, gemini)]
    assert found == ["401 Incorrect API", "401 invalid x-api", "400 API key not v"]


def test_reasoning_needs_the_item_that_followed_it(vendors):
    reasoning = respond().output[0].to_dict()
    assert "required following item" in refusal(respond, input=[USER, reasoning, USER])


def test_thinking_is_bound_to_what_came_before(vendors):
    history = with_results([USER], claude())
    edited = [{"role": "user", "content": "Something else"}, *history[1:]]
    for change in (
        {"system": "Be brief."},
        {"tools": [claude_tool("other")]},
        {"messages": edited},
    ):
        assert "different conversation" in refusal(claude, **{"messages": history} | change)
    drop = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    assert "Extra inputs" in refusal(claude, messages=edited, thinking=drop)
    answer = claude({"anthropic-beta": BINDING_BETA}, messages=edited, thinking=drop)
    assert [note["path"] for note in answer.input_transformations] == ["messages.1.content.0"]
    history[1]["content"][0]["thinking"] = "Edited"
    assert refusal(claude, messages=history).endswith("in `thinking` block")


def test_play_sees_one_conversation_from_every_vendor(vendors):
    seen = []
    vendors.play = lambda conversation: seen.append(conversation[1:]) or "Done."
    chat(messages=[{"role": "system", "content": "Be brief."}, USER, CHAT_CALLED, CHAT_RESULT])
    respond(instructions="Be brief.", input=[USER, ITEM_CALL, ITEM_RESULT])
    claude(system="Be brief.", messages=[USER, USED, user(RESULT)])
    result = {"functionResponse": {"name": "find", "response": {"output": "ok"}}}
    gemini(
        "gemini-2.5-pro",
        systemInstruction={"parts": [{"text": "Be brief."}]},
        contents=[ASKED, CALLED, {"role": "user", "parts": [result]}],
        tools=gemini_tools(parametersJsonSchema=SCHEMA),
    )
    assert seen == [("Be brief.", [PROMPT], {"find": SCHEMA}, ["ok"], 1)] * 4


def test_an_ending_can_be_set(vendors):
    vendors.play = lambda _: Reply(ending="content_filter")
    assert (
        chat().choices[0].finish_reason == respond().incomplete_details.reason == "content_filter"
    )
    vendors.play = lambda _: Reply(call("find"), ending="refusal")
    answer = claude()
    assert (answer.stop_details.type, answer.content[-1].name) == ("refusal", "find")
    vendors.play = lambda _: Reply(ending="SAFETY")
    assert (gemini().candidates[0].finish_reason, gemini().parts) == ("SAFETY", None)
    vendors.play = lambda _: Reply(ending="PROMPT_BLOCKED")
    assert gemini().prompt_feedback.block_reason == "PROHIBITED_CONTENT"


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (Reply("Hello", break_after=2), httpx2.RemoteProtocolError),
        (Reply("Hello", pauses={2: 60}), httpx2.ReadTimeout),
    ],
)
def test_a_stream_can_break_or_fall_silent(vendors, reply, failure):
    vendors.play, lines = lambda _: reply, []
    headers = {"Authorization": f"Bearer {vendors.keys['OPENAI_API_KEY']}"}
    url, body = f"{vendors.url}/v1/chat/completions", CHAT | {"stream": True}
    with httpx2.stream("POST", url, json=body, headers=headers, timeout=1) as response:
        with pytest.raises(failure):
            lines.extend(filter(None, response.iter_lines()))
        assert len(lines) == 2


def test_a_stream_can_end_in_an_error(vendors):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    vendors.play = lambda _: Reply("Hello", break_after=3, last_event=overloaded)
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        list(anthropic.Anthropic().messages.create(**CLAUDE, max_tokens=99, stream=True))


def test_a_hook_answers_before_the_rules(vendors):
    vendors.before = lambda request: Http(429, {"error": {"message": request.body["model"]}})
    assert refusal(chat, model="gpt-0") == "429 gpt-0"


def test_the_proxy_serves_only_the_hosts_that_were_named(vendors):
    trusted = ssl.create_default_context(cafile=vendors.ca_file)
    with httpx2.Client(proxy=vendors.url, verify=trusted) as client:
        with pytest.raises(httpx2.ProxyError, match="403"):
            client.post("https://gateway.test/openai/responses", json={})
        vendors.hosts.add("gateway.test")
        assert client.post("https://gateway.test/openai/responses", json={}).status_code == 401
        assert client.post("https://api.anthropic.com/v1/responses", json={}).status_code == 404
    assert [connect.status for connect in vendors.connects] == [403, 200, 200]
