"""Google's Gemini protocol (`generateContent`)."""

from typing import ClassVar
from urllib.parse import quote

from misstep.core.chat import Reply, Request, ToolCall, ToolReply, Turn
from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject
from misstep.core.world import ToolSpec
from misstep.models.client import provider
from misstep.models.endpoint import Endpoint
from misstep.models.wire import CallReader, ToolNames, base64_of, by_speaker, given, tokens


class Gemini:
    default_url: ClassVar[str] = "https://generativelanguage.googleapis.com"
    url_env: ClassVar[str] = "GOOGLE_GEMINI_BASE_URL"
    key_envs: ClassVar[tuple[str, ...]] = ("GEMINI_API_KEY", "GOOGLE_API_KEY")

    def path(self, model: str) -> str:
        return f"/v1beta/models/{quote(model.removeprefix('models/'))}:generateContent"

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def tool(self, spec: ToolSpec, name: str) -> JsonObject:
        # `parameters` takes only a subset of JSON Schema.
        schema = spec.parameters
        return {"name": name, "description": spec.description, "parametersJsonSchema": schema}

    def body(self, request: Request, tools: Json, names: ToolNames, to: Endpoint) -> JsonObject:
        turns = by_speaker(request.turns, lambda turn: _parts(turn, names))
        config = given(
            temperature=to.temperature,
            maxOutputTokens=to.max_tokens,
            seed=request.seed,
            thinkingConfig=to.reasoning_effort and _thinking(to.reasoning_effort),
        )
        must_call = tools and request.tool_choice == "required"
        return given(
            systemInstruction={"parts": [{"text": request.system}]} if request.system else None,
            contents=[{"role": "model" if own else "user", "parts": parts} for own, parts in turns],
            tools=tools and [{"functionDeclarations": tools}],
            toolConfig={"functionCallingConfig": {"mode": "ANY"}} if must_call else None,
            generationConfig=config or None,
        )

    def reply(self, data: JsonObject, calls: CallReader) -> Reply:
        counts = data.get("usageMetadata") or {}
        output = tokens(counts, "candidatesTokenCount") + tokens(counts, "thoughtsTokenCount")
        cached = tokens(counts, "cachedContentTokenCount")
        reply = Reply(usage=Usage(tokens(counts, "promptTokenCount"), output, cached))
        candidate = data["candidates"][0]
        reply.truncated, reply.echo = candidate.get("finishReason") == "MAX_TOKENS", []
        if candidate.get("finishReason") == "MALFORMED_FUNCTION_CALL":
            attempt = candidate.get("finishMessage")
            return Reply(text=attempt or "Malformed function call", usage=reply.usage)
        for part in (candidate.get("content") or {}).get("parts") or ():
            if asked := part.get("functionCall"):
                call = calls.read(asked.get("id"), asked["name"], asked.get("args"))
                reply.calls += (call,)
                reply.echo.append({**part, **_call(call, calls.names)})
                continue
            if part.get("thought"):
                reply.reasoning += part.get("text", "")
            else:
                reply.text += part.get("text", "")
            reply.echo.append(part)
        return reply


def _thinking(effort: str) -> JsonObject:
    """Newer models take a level, and older ones a number of tokens."""
    if effort.lstrip("-").isdecimal():
        return {"thinkingBudget": int(effort)}
    return {"thinkingLevel": effort.upper()}


def _call(call: ToolCall, names: ToolNames) -> JsonObject:
    return {"functionCall": {"id": call.id, "name": names.legal(call.name), "args": call.args}}


def _parts(turn: Turn, names: ToolNames) -> list[JsonObject]:
    if isinstance(turn, ToolReply):
        response = {"error" if turn.failed else "output": turn.text}
        name = names.legal(turn.call.name)
        return [{"functionResponse": {"id": turn.call.id, "name": name, "response": response}}]
    text = [{"text": turn.text}] if turn.text else []
    if isinstance(turn, Reply):
        return turn.echo or [*text, *(_call(call, names) for call in turn.calls)]
    files = [{"mimeType": file.media_type, "data": base64_of(file)} for file in turn.attachments]
    return [*({"inlineData": file} for file in files), *text]


connect = provider(Gemini())
