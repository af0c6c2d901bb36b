"""OpenAI chat completions, which vLLM, Ollama, OpenRouter and many others speak too."""

from typing import ClassVar

from misstep.core.chat import Reply, Request, ToolCall, ToolReply, Turn
from misstep.core.records import Attachment, Usage
from misstep.core.values import Json, JsonObject
from misstep.core.world import ToolSpec
from misstep.models.client import provider
from misstep.models.endpoint import Endpoint
from misstep.models.wire import CallReader, ToolNames, arguments_text, data_url, given, tokens

# Fields of a reply that servers refuse in a request.
_NOT_SENT_BACK = {"annotations", "audio", "function_call", "refusal", "tool_calls", "index"}


class OpenAIChat:
    default_url: ClassVar[str] = "https://api.openai.com/v1"
    url_env: ClassVar[str] = "OPENAI_BASE_URL"
    key_envs: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)

    def path(self, model: str) -> str:
        return "/chat/completions"

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def tool(self, spec: ToolSpec, name: str) -> JsonObject:
        function = {"name": name, "description": spec.description, "parameters": spec.parameters}
        return {"type": "function", "function": function}

    def body(self, request: Request, tools: Json, names: ToolNames, to: Endpoint) -> JsonObject:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        messages += [_message(turn, names) for turn in request.turns]
        fields = given(
            model=to.name,
            messages=messages,
            tools=tools,
            tool_choice=tools and request.tool_choice,
            temperature=to.temperature,
            reasoning_effort=to.reasoning_effort,
            seed=request.seed,
        )
        if to.max_tokens:
            fields[self._limit_name(to.base_url or self.default_url)] = to.max_tokens
        return fields

    def _limit_name(self, url: str) -> str:
        """OpenAI's reasoning models refuse the older name; some other servers ignore the newer."""
        official = url.startswith(self.default_url) or ".openai.azure.com" in url
        return "max_completion_tokens" if official else "max_tokens"

    def reply(self, data: JsonObject, calls: CallReader) -> Reply:
        choice = data["choices"][0]
        message, usage = choice["message"], _usage(data.get("usage") or {})
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise ValueError("the choice holds an error")
        cut = calls.hit_limit(choice.get("finish_reason") == "length", usage.output_tokens)
        text = _text(message.get("content")) or message.get("refusal") or ""
        echo = _returnable(message) | {"role": "assistant", "content": text}
        entries, made, echoed = message.get("tool_calls") or [], [], []
        for entry in entries:
            function, last = entry["function"], entry is entries[-1]
            name, arguments = function.get("name"), function.get("arguments")
            call = calls.read(entry.get("id"), name, arguments, cut=cut and last)
            made.append(call)
            echoed.append(_returnable(entry) | _call(call, calls.names))
        if made:
            echo["content"], echo["tool_calls"] = text or None, echoed
        reasoning = _text(message.get("reasoning_content") or message.get("reasoning"))
        return Reply(text, tuple(made), reasoning, usage, cut, [echo])


def _returnable(fields: JsonObject) -> JsonObject:
    return {k: v for k, v in fields.items() if v is not None and k not in _NOT_SENT_BACK}


def _text(content: Json) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content if isinstance(content, str) else ""


def _usage(usage: JsonObject) -> Usage:
    cost: Json = usage.get("cost")
    return Usage(
        tokens(usage, "prompt_tokens"),
        tokens(usage, "completion_tokens"),
        tokens(usage.get("prompt_tokens_details"), "cached_tokens"),
        float(cost) if type(cost) in (int, float) else None,
    )


def _call(call: ToolCall, names: ToolNames) -> JsonObject:
    function = {"name": names.legal(call.name), "arguments": arguments_text(call)}
    return {"id": call.id, "type": "function", "function": function}


def _message(turn: Turn, names: ToolNames) -> Json:
    if isinstance(turn, ToolReply):
        return {"role": "tool", "tool_call_id": turn.call.id, "content": turn.text}
    if isinstance(turn, Reply):
        if turn.echo:
            return turn.echo[0]
        made = [_call(call, names) for call in turn.calls]
        if not made:
            return {"role": "assistant", "content": turn.text}
        return {"role": "assistant", "content": turn.text or None, "tool_calls": made}
    if not turn.attachments:
        return {"role": "user", "content": turn.text}
    parts = [{"type": "text", "text": turn.text}, *map(_part, turn.attachments)]
    return {"role": "user", "content": parts}


def _part(file: Attachment) -> JsonObject:
    if file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": data_url(file)}}
    return {"type": "file", "file": {"filename": file.name, "file_data": data_url(file)}}


connect = provider(OpenAIChat())
