"""OpenAI's Responses protocol, from the server's side."""

import secrets
import time
from collections.abc import Iterator

from misstep.agents.outside.dialects import common
from misstep.agents.outside.dialects.common import SYSTEM_ROLES
from misstep.core.chat import Reply, Request, Turn
from misstep.core.values import JsonObject

# The fields that an item starts without, when it is streamed.
_BLANK: dict[str, JsonObject] = {"message": {"content": []}, "function_call": {"arguments": ""}}


def read(body: JsonObject) -> Request:
    if body.get("previous_response_id") or body.get("conversation"):
        raise ValueError("the proxy stores no conversation, so send all of it as `input`")
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    system = [common.text_of(item["content"]) for item in items if item.get("role") in SYSTEM_ROLES]
    tools = [tool for tool in body.get("tools") or () if tool.get("type") == "function"]
    return Request(
        "\n\n".join(filter(None, [body.get("instructions"), *system])),
        _turns(items),
        tuple(map(common.tool_spec, tools)),
        common.forced(body.get("tool_choice")),
    )


def _turns(items: list[JsonObject]) -> list[Turn]:
    turns: list[Turn] = []
    for item in items:
        if item.get("type") == "function_call":
            last = turns[-1] if turns else None
            if not isinstance(last, Reply):
                turns.append(last := Reply())
            last.calls += (common.past_call(item["call_id"], item["name"], item.get("arguments")),)
        elif item.get("type") == "function_call_output":
            turns.append(common.result(item["call_id"], item.get("output")))
        elif item.get("role") == "assistant":
            turns.append(Reply(common.text_of(item["content"])))
        elif item.get("role") == "user":
            turns.append(common.said(item["content"]))
    return turns


def write(reply: Reply, model: str) -> JsonObject:
    usage = reply.usage
    return {
        "id": f"resp_{secrets.token_hex(8)}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "incomplete" if reply.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
        "output": [{**item, "status": "completed"} for item in _output(reply)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        },
    }


def _output(reply: Reply) -> Iterator[JsonObject]:
    if reply.text or not reply.calls:
        parts = [{"type": "output_text", "text": reply.text, "annotations": []}]
        name = f"msg_{secrets.token_hex(8)}"
        yield {"type": "message", "id": name, "role": "assistant", "content": parts}
    for call in reply.calls:
        made = {"call_id": call.id, "name": call.name, "arguments": common.arguments_of(call)}
        yield {"type": "function_call", "id": f"fc_{secrets.token_hex(8)}", **made}


def stream(whole: JsonObject) -> Iterator[bytes]:
    for number, (kind, fields) in enumerate(_events(whole)):
        yield common.event({"type": f"response.{kind}", "sequence_number": number, **fields})


def _events(whole: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    yield "created", {"response": {**whole, "status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item.get("id")}
        yield "output_item.added", {**at, "item": {**item, **_BLANK.get(item["type"], {})}}
        if item["type"] == "function_call":
            arguments = item["arguments"]
            yield "function_call_arguments.delta", {**at, "delta": arguments}
            yield (
                "function_call_arguments.done",
                {**at, "name": item["name"], "arguments": arguments},
            )
        for place, part in enumerate(item["content"] if item["type"] == "message" else ()):
            yield from _part_events(part, {**at, "content_index": place})
        yield "output_item.done", {**at, "item": item}
    yield "incomplete" if whole.get("status") == "incomplete" else "completed", {"response": whole}


def _part_events(part: JsonObject, at: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    is_text = part["type"] == "output_text"
    yield "content_part.added", {**at, "part": {**part, "text": ""} if is_text else part}
    if is_text:
        yield "output_text.delta", {**at, "delta": part["text"], "logprobs": []}
        yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
    yield "content_part.done", {**at, "part": part}


DIALECT = common.Dialect("/responses", read, write, stream)
