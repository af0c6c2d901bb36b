"""Gemini's generateContent, streamGenerateContent and countTokens."""

import base64
import json
import re
from itertools import groupby
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import pydantic
from google.genai import types
from pydantic.alias_generators import to_camel

from support.model_server import Http
from support.vendors.conversation import (
    THINKING_TOKENS,
    THOUGHT,
    Conversation,
    Refused,
    Stream,
    find_model,
    new_id,
    pieces,
    tokens,
)
from support.vendors.shapes import subschemas

HOSTS, PREFIX, KEY = ("generativelanguage.googleapis.com",), "/v1(?:beta|alpha)?", "GEMINI_API_KEY"
_PLACEHOLDERS = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")
PLACEHOLDERS = {*_PLACEHOLDERS, *map(base64.urlsafe_b64decode, _PLACEHOLDERS)}  # encoded or not
PROMPT_BLOCKED = "PROMPT_BLOCKED"  # an ending that stands for `promptFeedback.blockReason`


class Model(NamedTuple):
    levels: tuple = ()  # its thinking levels; Gemini 3 has them, and needs signatures


MODELS = {
    "gemini-3.8-flash": Model(("LOW", "MEDIUM", "HIGH")),
    "gemini-3.1-pro-preview": Model(("LOW", "MEDIUM", "HIGH")),
    "gemini-3-flash-preview": Model(("MINIMAL", "LOW", "MEDIUM", "HIGH")),
    "gemini-2.5-pro": Model(),
    "gemini-2.5-flash": Model(),
}


class Body(pydantic.BaseModel, extra="forbid", alias_generator=to_camel, populate_by_name=True):
    model: str | None = None
    contents: list[types.Content] = []
    system_instruction: types.Content | None = None
    tools: list[types.Tool] = []
    tool_config: types.ToolConfig | None = None
    generation_config: types.GenerationConfig = types.GenerationConfig()
    safety_settings: list[types.SafetySetting] = []
    cached_content: str | None = None

    @property
    def functions(self):
        return [function for tool in self.tools for function in tool.function_declarations or []]

    @property
    def thinking(self):
        return self.generation_config.thinking_config or types.ThinkingConfig()

    @property
    def size(self):
        prompt = {"contents", "system_instruction", "tools"}
        return tokens(self.model_dump(mode="json", include=prompt, exclude_none=True))


def error(message, status=400, kind="INVALID_ARGUMENT", **extra):
    body = {"code": status, "message": message, "status": kind, **extra}
    return Refused(Http(status, {"error": body}))


def count_tokens(server, request, name):
    if not (whole := request.body.get("generateContentRequest")):
        for field in request.body.keys() - {"contents", "model"}:
            raise _unknown(field)
    _, body = _admit(server, request, name, whole or request.body)
    return {"totalTokens": body.size}


def generate(server, request, name, method):
    model, body = _admit(server, request, name, request.body)
    _check_calls(body.contents)
    _check_signatures(server, body.contents, model)
    reply = server.reply_to(_conversation(name, body))

    streamed = method == "streamGenerateContent"
    thinks = body.thinking.thinking_budget != 0
    parts = _parts(server, reply, model, thinks and body.thinking.include_thoughts, streamed)
    counts = {
        "promptTokenCount": body.size,
        "candidatesTokenCount": tokens(reply.step) if parts else 0,
        "thoughtsTokenCount": THINKING_TOKENS * thinks,
    }
    usage = {k: n for k, n in counts.items() if n} | {"totalTokenCount": sum(counts.values())}
    early = {"promptTokenCount": body.size, "totalTokenCount": body.size}
    head = {"modelVersion": name, "responseId": new_id(""), "usageMetadata": early}
    if reply.ending == PROMPT_BLOCKED:
        chunks = [head | {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT", **reply.extra}}]
    else:
        groups = [[part] for part in parts] if streamed and parts else [parts]
        contents = [{"role": "model", **({"parts": group} if group else {})} for group in groups]
        chunks = [head | {"candidates": [{"content": content, "index": 0}]} for content in contents]
        chunks[-1]["candidates"][0] |= {"finishReason": reply.ending or "STOP", **reply.extra}
        chunks[-1]["usageMetadata"] = usage
    if not streamed:
        return chunks[0]
    return Stream(chunks, reply) if _query(request, "alt") == "sse" else Http(200, chunks)


def _query(request, name):
    return parse_qs(urlsplit(request.path).query).get(name, [None])[0]


def _unknown(name, path=""):
    place = f" at '{path}'" if path else ""
    return error(f'Invalid JSON payload received. Unknown name "{name}"{place}: Cannot find field.')


def _admit(server, request, name, raw):
    """Check the key, the types, the options and the tools. Returns the model and the body."""
    key = request.headers.get("x-goog-api-key") or _query(request, "key")
    if request.host not in HOSTS:
        key = key or request.headers.get("authorization", "").removeprefix("Bearer ")  # Vertex
    if not key:
        raise error("Method doesn't allow unregistered callers.", 403, "PERMISSION_DENIED")
    if key != server.keys[KEY]:
        info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "API_KEY_INVALID"}
        raise error("API key not valid. Please pass a valid API key.", details=[info])
    if not isinstance(model := find_model(server.models, name), Model):
        raise error(f"models/{name} is not found for API version v1beta.", 404, "NOT_FOUND")
    try:
        body = Body.model_validate_json(json.dumps(raw))
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]
        *path, field = map(str, fault["loc"])
        if fault["type"] == "extra_forbidden":
            raise _unknown(field, ".".join(path)) from None
        raise error(f"Invalid value at '{'.'.join([*path, field])}'") from None
    _check_thinking(body.thinking, model)
    _check_functions(body.functions)
    _check_contents(body.contents)
    body.contents = list(_turns(body.contents))
    return model, body


def _check_thinking(thinking, model):
    if (level := thinking.thinking_level) is None:
        return
    if not model.levels:
        raise error("Thinking level is not supported for this model.")
    if level.value not in model.levels:
        raise error(f"Thinking level {level.value} is not supported for this model.")
    if thinking.thinking_budget is not None:
        raise error("You can only set only one of thinking budget and thinking level.")


def _check_functions(functions):
    names = [function.name for function in functions]
    for index, function in enumerate(functions):
        path = f"* GenerateContentRequest.tools[0].function_declarations[{index}]"
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", function.name or ""):
            raise error(f"{path}.name: Invalid function name.")
        if names.count(function.name) > 1:
            raise error(f"Duplicate function declaration found: {function.name}")
        if function.parameters is None:
            continue
        # Unlike `parametersJsonSchema`, this field takes only a subset of OpenAPI's schemas.
        schema = function.parameters.model_dump(mode="json", by_alias=True, exclude_none=True)
        for _, inner in subschemas(schema):
            for name in inner.keys() & {"additionalProperties", "defs", "ref"}:
                raise _unknown(name, f"tools[0].function_declarations[{index}].parameters")
            if inner.get("type") == "ARRAY" and "items" not in inner:
                raise error(f"{path}.parameters.items: missing field.")
        for name in schema.get("properties", {}):
            if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}", name):
                raise error(f"{path}.parameters.properties[{name}]: Invalid parameter name.")


def _check_contents(contents):
    if not contents:
        raise error("* GenerateContentRequest.contents: contents is not specified")
    for index, content in enumerate(contents):
        path = f"* GenerateContentRequest.contents[{index}].parts"
        if content.role not in (None, "user", "model"):
            raise error("Please use a valid role: user, model.")
        if not content.parts:
            raise error(f"{path}: contents.parts must not be empty.")
        for number, part in enumerate(content.parts):
            if not part.model_dump(exclude_none=True, exclude={"thought", "thought_signature"}):
                raise error(
                    f"{path}[{number}].data: required oneof field 'data' must have one "
                    "initialized field"
                )
            if part.function_response and not part.function_response.name:
                raise error(f"{path}[{number}].function_response.name: Name cannot be empty.")
        if content.role != "model" and all(part.text == "" for part in content.parts):
            raise error("Unable to submit request because it must have a text parameter.")


def _turns(contents):
    """The model's consecutive contents are one turn: Google's SDK sends one for each chunk."""
    for role, group in groupby(contents, lambda content: content.role):
        if role == "model":
            yield types.Content(role=role, parts=[part for c in group for part in c.parts])
        else:
            yield from group


def _check_calls(contents):
    calls = [sum(bool(part.function_call) for part in c.parts) for c in contents]
    results = [sum(bool(part.function_response) for part in c.parts) for c in contents]
    for called, answered in zip([0, *calls], [*results, 0], strict=True):
        if answered and not called:
            raise error(
                "Please ensure that function response turn comes immediately after a function "
                "call turn."
            )
        if called != answered:
            raise error(
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )
    if calls[0]:
        raise error(
            "Please ensure that function call turn comes immediately after a user turn or after a "
            "function response turn."
        )


def _is_from_user(content):
    return content.role != "model" and not any(part.function_response for part in content.parts)


def _check_signatures(server, contents, model):
    """Since the user last spoke, the first call of each step needs its signature."""
    start = max((i for i, content in enumerate(contents) if _is_from_user(content)), default=0)
    for index, content in enumerate(contents):
        for signature in filter(None, (part.thought_signature for part in content.parts)):
            if signature not in server.stored and signature not in PLACEHOLDERS:
                raise error("Corrupted thought signature.")
        first = next((part for part in content.parts if part.function_call), None)
        if model.levels and index > start and first and not first.thought_signature:
            raise error(
                "Function call is missing a thought_signature in functionCall parts. This is "
                "required for tools to work correctly. Additional data, function call "
                f"`default_api:{first.function_call.name}` , position {index + 1}."
            )


def _conversation(name, body):
    def text(content):
        return "".join(part.text or "" for part in content.parts or [])

    results = [p.function_response for c in body.contents for p in c.parts if p.function_response]
    return Conversation(
        name,
        text(body.system_instruction or types.Content()),
        [text(content) for content in body.contents if content.role != "model" and text(content)],
        {
            function.name: function.parameters_json_schema
            or (function.parameters and function.parameters.json_schema.model_dump(mode="json"))
            for function in body.functions
        },
        [_result_text(result.response or {}) for result in results],
        sum(content.role == "model" for content in body.contents),
    )


def _result_text(response):
    """A result is always an object. One that only wraps a value stands for that value."""
    wrapped = len(response) == 1 and response.keys() <= {"output", "result", "content", "error"}
    value = next(iter(response.values())) if wrapped else response
    return value if isinstance(value, str) else json.dumps(value)


def _parts(server, reply, model, summarise, streamed):
    if reply.step is None:
        return []
    split = pieces if streamed else lambda text: [text] * bool(text)
    thoughts = [{"text": piece, "thought": True} for piece in split(THOUGHT) if summarise]
    texts = [{"text": piece} for piece in split(reply.text)]
    calls = [{"functionCall": {"name": made.tool, "args": made.args}} for made in reply.calls]
    if model.levels:
        for call in calls:
            call["functionCall"]["id"] = new_id("")
        if streamed or not (texts or calls):
            (calls or texts).append({"text": ""})  # a stream closes with an empty part
    if calls or model.levels:
        signature = new_id("signature-").encode()
        server.stored[signature] = "signed"
        signed = calls[0] if calls else texts[-1]
        signed["thoughtSignature"] = base64.b64encode(signature).decode()
    return thoughts + texts + calls


ROUTES = {
    "/models/([^/:]+):(generateContent|streamGenerateContent)": generate,
    "/models/([^/:]+):countTokens": count_tokens,
}
