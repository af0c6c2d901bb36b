"""OpenAI's Responses protocol, used statelessly: nothing is stored on the server."""

from typing import ClassVar

from misstep.core.chat import Reply, Request, Said, ToolCall, Turn
from misstep.core.records import Attachment, Usage
from misstep.core.values import Json, JsonObject
from misstep.core.world import ToolSpec
from misstep.models.client import provider
from misstep.models.endpoint import Endpoint
from misstep.models.openai_chat import OpenAIChat
from misstep.models.wire import CallReader, ToolNames, arguments_text, data_url, given, tokens


class OpenAIResponses(OpenAIChat):
    include: ClassVar[list[str]] = ["reasoning.encrypted_content"]

    def path(self, model: str) -> str:
        return "/responses"

    def tool(self, spec: ToolSpec, name: str) -> JsonObject:
        # Strict mode, the default here, would make every optional argument required.
        return {"type": "function", **super().tool(spec, name)["function"], "strict": False}

    def body(self, request: Request, tools: Json, names: ToolNames, to: Endpoint) -> JsonObject:
        return given(
            model=to.name,
            instructions=request.system or None,
            input=[item for turn in request.turns for item in _items(turn, names)],
            tools=tools,
            tool_choice=tools and request.tool_choice,
            temperature=to.temperature,
            max_output_tokens=to.max_tokens,
            reasoning=to.reasoning_effort and {"effort": to.reasoning_effort},
            store=False,
            include=self.include if to.reasoning_effort else None,
        )

    def reply(self, data: JsonObject, calls: CallReader) -> Reply:
        output, counts = data["output"], data.get("usage") or {}
        cached = tokens(counts.get("input_tokens_details"), "cached_tokens")
        usage = Usage(tokens(counts, "input_tokens"), tokens(counts, "output_tokens"), cached)
        reason = (data.get("incomplete_details") or {}).get("reason")
        cut = calls.hit_limit(reason == "max_output_tokens", usage.output_tokens)
        if data.get("status") in ("failed", "cancelled") or not (output or cut or reason):
            raise ValueError("the response has no output")
        reply = Reply(usage=usage, truncated=cut)
        reply.echo = []
        for item in output:
            if item["type"] == "function_call":
                last = cut and item is output[-1]
                call = calls.read(
                    item.get("call_id"), item["name"], item.get("arguments"), cut=last
                )
                reply.calls += (call,)
                reply.echo.append({**given(**item), **_call(call, calls.names)})
            elif item["type"] == "message":
                reply.text += _text(item["content"])
                reply.echo.append(item)
            elif item["type"] == "reasoning":
                reply.reasoning += _text(item.get("content") or item.get("summary") or [])
                if item.get("encrypted_content") or item.get("content"):
                    reply.echo.append(given(**item))  # a bare id would need server-side storage
        return reply


def _text(parts: list[JsonObject]) -> str:
    return "".join(part.get("text") or part.get("refusal") or "" for part in parts)


def _call(call: ToolCall, names: ToolNames) -> JsonObject:
    function = {"name": names.legal(call.name), "arguments": arguments_text(call)}
    return {"type": "function_call", "call_id": call.id, **function}


def _items(turn: Turn, names: ToolNames) -> list[JsonObject]:
    if isinstance(turn, Reply):
        said = [{"type": "message", "role": "assistant", "content": turn.text}] if turn.text else []
        return turn.echo or [*said, *(_call(call, names) for call in turn.calls)]
    if isinstance(turn, Said):
        parts = [{"type": "input_text", "text": turn.text}, *map(_part, turn.attachments)]
        return [{"role": "user", "content": parts}]
    return [{"type": "function_call_output", "call_id": turn.call.id, "output": turn.text}]


def _part(file: Attachment) -> JsonObject:
    if file.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": data_url(file), "detail": "auto"}
    return {"type": "input_file", "filename": file.name, "file_data": data_url(file)}


connect = provider(OpenAIResponses())
