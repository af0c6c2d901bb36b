"""Anthropic's Messages protocol, from the server's side."""

import secrets
from collections.abc import Iterator

from misstep.agents.outside.dialects import common
from misstep.core.chat import Reply, Request, ToolCall, Turn
from misstep.core.values import JsonObject, encode


def read(body: JsonObject) -> Request:
    tools = [tool for tool in body.get("tools") or () if "input_schema" in tool]
    return Request(
        common.text_of(body.get("system")),
        [turn for message in body["messages"] for turn in _turns(message)],
        tuple(map(common.tool_spec, tools)),
        common.forced(body.get("tool_choice")),
    )


def _turns(message: JsonObject) -> Iterator[Turn]:
    content = message["content"]
    blocks = content if isinstance(content, list) else []
    if message["role"] == "assistant":
        calls = [
            ToolCall(b["name"], b["input"], b["id"]) for b in blocks if b["type"] == "tool_use"
        ]
        yield Reply(common.text_of(content), tuple(calls))
        return
    results = [block for block in blocks if block["type"] == "tool_result"]
    for block in results:
        yield common.result(block["tool_use_id"], block.get("content"), bool(block.get("is_error")))
    if not results or len(results) < len(blocks):
        yield common.said(content)


def write(reply: Reply, model: str) -> JsonObject:
    blocks: list[JsonObject] = [{"type": "text", "text": reply.text}] if reply.text else []
    blocks += [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": c.args} for c in reply.calls
    ]
    stop = "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn"
    usage = reply.usage
    return {
        "id": f"msg_{secrets.token_hex(8)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - usage.cached_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
        },
    }


def stream(whole: JsonObject) -> Iterator[bytes]:
    return map(common.event, _events(whole))


def _events(whole: JsonObject) -> Iterator[JsonObject]:
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        blank, deltas = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {key: whole.get(key) for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": whole.get("usage")}
    yield {"type": "message_stop"}


def _split(block: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """The fields that a block starts without, and the deltas that fill them."""
    if "input" in block:
        text = encode(block["input"]).decode()
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    keys = [key for key in ("text", "thinking", "signature") if key in block]
    return dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]


DIALECT = common.Dialect("/v1/messages", read, write, stream)
