"""OpenAI chat completions, from the server's side."""

import secrets
import time
from collections.abc import Iterator

from misstep.agents.outside.dialects import common
from misstep.agents.outside.dialects.common import SYSTEM_ROLES
from misstep.core.chat import Reply, Request, Turn
from misstep.core.values import JsonObject


def read(body: JsonObject) -> Request:
    messages = body["messages"]
    system = [common.text_of(m.get("content")) for m in messages if m["role"] in SYSTEM_ROLES]
    tools = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
    return Request(
        "\n\n".join(system),
        [_turn(message) for message in messages if message["role"] not in SYSTEM_ROLES],
        tuple(map(common.tool_spec, tools)),
        common.forced(body.get("tool_choice")),
    )


def _turn(message: JsonObject) -> Turn:
    content = message.get("content")
    if message["role"] == "tool":
        return common.result(message.get("tool_call_id") or "", content)
    if message["role"] != "assistant":
        return common.said(content)
    calls = [
        common.past_call(call["id"], call["function"]["name"], call["function"].get("arguments"))
        for call in message.get("tool_calls") or ()
        if "function" in call
    ]
    return Reply(common.text_of(content), tuple(calls))


def write(reply: Reply, model: str) -> JsonObject:
    message: JsonObject = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["content"] = reply.text or None
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": common.arguments_of(call)},
            }
            for call in reply.calls
        ]
    finish = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
    usage = reply.usage
    return {
        "id": f"chatcmpl-{secrets.token_hex(8)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        },
    }


def stream(whole: JsonObject) -> Iterator[bytes]:
    chunk = {**whole, "object": "chat.completion.chunk", "usage": None}
    ends = []
    for index, choice in enumerate(whole["choices"]):
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{**call, "index": place} for place, call in enumerate(calls)]
        choices = [{"index": index, "delta": delta, "finish_reason": None}]
        yield common.event({**chunk, "choices": choices})
        ends.append({"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")})
    yield common.event({**chunk, "choices": ends, "usage": whole.get("usage")})
    yield b"data: [DONE]\n\n"


DIALECT = common.Dialect("/chat/completions", read, write, stream)
