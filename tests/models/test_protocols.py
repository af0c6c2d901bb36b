"""Each adapter against its vendor's SDK types: they build the replies and check the requests.

Each asks for a stream, and is answered with plain JSON, as some servers do.
"""

from collections.abc import Iterator

import pytest
from anthropic import types as anthropic
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google.genai import types as gemini
from openai.types.chat import ChatCompletion
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import Response
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter
from support.bank import task, write_suite
from support.model_server import call, completion

LOOKS = [call("get_account", account_id="A1"), call("get_account", account_id="A9")]
SIGNATURE = "c2lnbmVk"


def dumped(model, data):
    return model.model_validate(data).model_dump(mode="json", by_alias=True, exclude_none=True)


def exhausted(value):
    """Pydantic checks an Iterable field only as it is read."""
    if isinstance(value, dict):
        return {key: exhausted(item) for key, item in value.items()}
    return [exhausted(item) for item in value] if isinstance(value, list | Iterator) else value


def conforms(params):
    def check(body):
        adapter = TypeAdapter(params)
        assert exhausted(adapter.validate_python(body)) == body  # an unknown field would be dropped

    return check


def chat(first):
    return dumped(ChatCompletion, completion(LOOKS if first else "ok"))


def responses(first):
    calls = [
        {"type": "function_call", "call_id": f"c{n}", "name": "get_account", "arguments": text}
        for n, text in enumerate(['{"account_id": "A1"}', '{"account_id": "A9"}'])
    ]
    summary = [{"type": "summary_text", "text": "Hmm."}]
    thought = {"type": "reasoning", "id": "r", "summary": summary, "encrypted_content": SIGNATURE}
    text = [{"type": "output_text", "text": "ok", "annotations": []}]
    said = {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "status": "completed",
        "content": text,
    }
    fixed = {"id": "x", "created_at": 0, "model": "m", "object": "response", "tools": []}
    fixed |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    reply = dumped(Response, {**fixed, "output": [thought, *calls] if first else [said]})
    return {**reply, "usage": {"input_tokens": 100, "output_tokens": 10}}


def messages(first):
    calls = [
        {"type": "tool_use", "id": f"c{n}", "name": look["tool"], "input": look["args"]}
        for n, look in enumerate(LOOKS)
    ]
    thought = {"type": "thinking", "thinking": "Hmm.", "signature": SIGNATURE}
    content = [thought, *calls] if first else [{"type": "text", "text": "ok"}]
    usage = {"input_tokens": 30, "cache_read_input_tokens": 70, "output_tokens": 10}
    fixed = {"id": "x", "model": "m", "role": "assistant", "type": "message", "usage": usage}
    return dumped(anthropic.Message, {**fixed, "content": content})


def generated(first):
    calls = [{"functionCall": {"name": look["tool"], "args": look["args"]}} for look in LOOKS]
    calls[0]["thoughtSignature"] = SIGNATURE
    parts = [{"text": "Hmm.", "thought": True}, *calls] if first else [{"text": "ok"}]
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 6, "thoughtsTokenCount": 4}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return dumped(
        gemini.GenerateContentResponse, {"candidates": [candidate], "usageMetadata": usage}
    )


def check_gemini(body):
    assert body.keys() == {"systemInstruction", "contents", "tools", "generationConfig"}
    for content in (body["systemInstruction"], *body["contents"]):
        gemini.Content.model_validate(content)  # these types refuse unknown fields
    gemini.Tool.model_validate(body["tools"][0])
    gemini.GenerationConfig.model_validate(body["generationConfig"])
    assert [len(content["parts"]) for content in body["contents"]] == [1, 3, 2]


PROTOCOLS = {
    "openai": (chat, conforms(CompletionCreateParamsStreaming), "/v1/chat/completions"),
    "openai-responses": (responses, conforms(ResponseCreateParamsStreaming), "/v1/responses"),
    "anthropic": (messages, conforms(MessageCreateParamsStreaming), "/v1/messages"),
    "gemini": (generated, check_gemini, "/v1beta/models/m:streamGenerateContent?alt=sse"),
}
KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


@pytest.mark.parametrize("provider", PROTOCOLS)
def test_a_conversation_with_parallel_calls(cli, server, monkeypatch, provider):
    reply, check, path = PROTOCOLS[provider]
    monkeypatch.setenv("KEY", "k")
    server.respond = lambda _: reply(len(server.requests) == 1)
    url = server.url.removesuffix("/v1") if provider == "gemini" else server.url
    flags = [
        "--base-url",
        url,
        "--api-key-env",
        "KEY",
        "--max-tokens",
        99,
        "--reasoning-effort",
        "low",
    ]
    suite = write_suite([task([], calls=LOOKS, says="ok")], instructions="Be kind.")
    episode = cli.run(suite, "--model", f"{provider}/m", *flags).only
    assert (episode["outcome"], episode["metrics"]["tokens"]) == ("passed", 220)
    last = server.requests[-1]
    check(last.body)
    assert last.path == path
    assert last.headers[KEY_HEADERS.get(provider, "authorization")] in ("k", "Bearer k")
    assert all(text in str(last.body) for text in ("Be kind.", "No account A9", "balance"))
    if provider != "openai":
        assert SIGNATURE in str(last.body)
        assert episode["events"][1]["reasoning"] == "Hmm."


def test_anthropics_partial_input_is_not_run(cli, server):
    cut = {**messages(True), "stop_reason": "max_tokens"}
    server.respond = lambda _: cut if len(server.requests) == 1 else messages(False)
    suite = write_suite([task([], says="ok")])
    events = cli.run(suite, "--model", "anthropic/m", "--base-url", server.url).only["events"]
    assert [event.get("refusal") for event in events[1:3]] == [None, "cut_off"]
