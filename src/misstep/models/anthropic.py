"""Anthropic's Messages protocol."""

from typing import ClassVar

from misstep.core.chat import Reply, Request, Said, ToolCall, ToolReply, Turn
from misstep.core.errors import ContextFull
from misstep.core.records import Attachment, Usage
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import ToolSpec
from misstep.models.client import provider
from misstep.models.endpoint import Endpoint
from misstep.models.wire import CallReader, ToolNames, base64_of, by_speaker, given, tokens

DEFAULT_MAX_TOKENS = 8192  # the protocol demands a limit


class Anthropic:
    default_url: ClassVar[str] = "https://api.anthropic.com"
    url_env: ClassVar[str] = "ANTHROPIC_BASE_URL"
    key_envs: ClassVar[tuple[str, ...]] = ("ANTHROPIC_API_KEY",)

    def path(self, model: str) -> str:
        return "/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return given(**{"anthropic-version": "2023-06-01", "x-api-key": key or None})

    def tool(self, spec: ToolSpec, name: str) -> JsonObject:
        return {"name": name, "description": spec.description, "input_schema": spec.parameters}

    def body(self, request: Request, tools: Json, names: ToolNames, to: Endpoint) -> JsonObject:
        turns = by_speaker(request.turns, lambda turn: _blocks(turn, names))
        choice = {"auto": {"type": "auto"}, "required": {"type": "any"}, None: None}
        return given(
            model=to.name,
            system=request.system or None,
            messages=[
                {"role": "assistant" if is_model else "user", "content": blocks}
                for is_model, blocks in turns
            ],
            tools=tools,
            tool_choice=tools and choice[request.tool_choice],
            max_tokens=to.max_tokens or DEFAULT_MAX_TOKENS,
            temperature=to.temperature,
            output_config=to.reasoning_effort and {"effort": to.reasoning_effort},
        )

    def reply(self, data: JsonObject, calls: CallReader) -> Reply:
        blocks, counts = data["content"], data.get("usage") or {}
        if data.get("stop_reason") == "model_context_window_exceeded":
            raise ContextFull("the reply ran out of context")
        cached = tokens(counts, "cache_read_input_tokens")
        fresh = tokens(counts, "input_tokens") + tokens(counts, "cache_creation_input_tokens")
        usage = Usage(fresh + cached, tokens(counts, "output_tokens"), cached)
        reply = Reply(usage=usage, truncated=data.get("stop_reason") == "max_tokens")
        reply.echo = []
        for block in blocks:
            if block["type"] == "tool_use":
                call = calls.read(block.get("id"), block["name"], block.get("input"))
                if reply.truncated and block is blocks[-1]:  # its input parses, but is partial
                    call = calls.cut_off(call.id, call.name, encode(block.get("input")).decode())
                reply.calls += (call,)
                reply.echo.append({**given(**block), **_call(call, calls.names)})
            elif block["type"] != "text" or block["text"].strip():
                reply.text += block.get("text", "")
                reply.reasoning += block.get("thinking", "")
                reply.echo.append(given(**block))
        return reply


def _call(call: ToolCall, names: ToolNames) -> JsonObject:
    return {"type": "tool_use", "id": call.id, "name": names.legal(call.name), "input": call.args}


def _blocks(turn: Turn, names: ToolNames) -> list[JsonObject]:
    if isinstance(turn, ToolReply):
        result = {"tool_use_id": turn.call.id, "content": turn.text, "is_error": turn.failed}
        return [{"type": "tool_result", **result}]
    text = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
    if isinstance(turn, Said):
        return [*map(_part, turn.attachments), *text]
    return turn.echo or [*text, *(_call(call, names) for call in turn.calls)]


def _part(file: Attachment) -> JsonObject:
    source = {"type": "base64", "media_type": file.media_type, "data": base64_of(file)}
    return {
        "type": "image" if file.media_type.startswith("image/") else "document",
        "source": source,
    }


connect = provider(Anthropic())
