"""Anthropic's Messages and token counting."""

import json
import re
from itertools import accumulate, groupby
from typing import NamedTuple

from anthropic.types import message_count_tokens_params, message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_create_params

from support.model_server import Http
from support.vendors.conversation import (
    THINKING_TOKENS,
    THOUGHT,
    Conversation,
    Refused,
    Stream,
    digest,
    find_model,
    new_id,
    pieces,
    text_of,
    tokens,
)
from support.vendors.shapes import Leeway, fields, mismatches

HOSTS, PREFIX, KEY = ("api.anthropic.com",), "/v1", "ANTHROPIC_API_KEY"
OLD_VERSION, NEW_VERSION = "2023-06-01", "2026-10-21"
CONTEXT_BETA = "context-management-2025-06-27"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
SAMPLING = ("temperature", "top_p", "top_k")
MAX_BREAKPOINTS = 4


class Model(NamedTuple):
    max_tokens: int = 128_000
    thinking: tuple = ("adaptive", "disabled")  # the types that it takes
    efforts: tuple = ("low", "medium", "high", "xhigh", "max")
    thinks_unasked: bool = False
    display: str = "omitted"
    sampling: bool = False
    forced_choice: bool = True
    binds_thinking: bool = False
    prefill: bool = False


_CURRENT = Model(thinks_unasked=True, forced_choice=False, binds_thinking=True)
_OLDER = Model(64_000, ("enabled", "disabled"), (), display="summarized", sampling=True)
MODELS = {
    "claude-opus-5-5": _CURRENT._replace(thinking=("adaptive",)),
    "claude-sonnet-5-5": _CURRENT._replace(thinking=("adaptive", "between_tools")),
    "claude-haiku-5-5": _CURRENT._replace(forced_choice=True),
    "claude-opus-5": Model(thinks_unasked=True),
    **dict.fromkeys(("claude-opus-4-8", "claude-opus-4-7"), Model()),
    **dict.fromkeys(
        ("claude-opus-4-6", "claude-sonnet-4-6"),
        _OLDER._replace(
            max_tokens=128_000,
            thinking=("adaptive", "enabled", "disabled"),
            efforts=("low", "medium", "high", "max"),
        ),
    ),
    **dict.fromkeys(("claude-sonnet-4-5", "claude-haiku-4-5"), _OLDER._replace(prefill=True)),
    "claude-opus-4-1": _OLDER._replace(max_tokens=32_000, prefill=True),
}


class Block(NamedTuple):
    """One piece of the prompt: a tool, or a block of the system prompt or of a message."""

    role: str
    content: dict  # without its cache_control
    path: str
    cached: bool


def error(message, status=400, kind="invalid_request_error"):
    body = {"type": "error", "error": {"type": kind, "message": message}}
    return Refused(Http(status, body | {"request_id": new_id("req_")}))


def count_tokens(server, request):
    shapes = message_count_tokens_params, beta_count_params
    _, blocks, _ = _admit(
        server, request, request.body, *(s.MessageCountTokensParams for s in shapes)
    )
    return {"input_tokens": sum(tokens(block.content) for block in blocks)}


def messages(server, request):
    body = request.body
    shapes = (s.MessageCreateParamsStreaming for s in (message_create_params, beta_create_params))
    streamed = body | {"stream": body.get("stream") or True}
    model, blocks, dropped = _admit(server, request, streamed, *shapes)
    reply = server.reply_to(_conversation(body, blocks))

    thinking, content = body.get("thinking") or {}, []
    asked = thinking.get("type") in ("adaptive", "enabled") if thinking else model.thinks_unasked
    thinks = asked and not _is_forced(body) and reply.step is not None
    if thinks:
        text = THOUGHT if (thinking.get("display") or model.display) == "summarized" else ""
        content.append({"type": "thinking", "thinking": text, "signature": _sign(text, blocks)})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for made in reply.calls:
        call = {"id": new_id("toolu_"), "name": made.tool, "input": made.args}
        content.append({"type": "tool_use", **call})
    ending = {
        "stop_reason": reply.ending or ("tool_use" if reply.calls else "end_turn"),
        "stop_sequence": None,
        "stop_details": {"type": "refusal", "category": None}
        if reply.ending == "refusal"
        else None,
        **reply.extra,
    }
    output = tokens(reply.step) + THINKING_TOKENS * thinks
    message = {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "usage": _input_usage(server, body, blocks) | {"output_tokens": output},
        **({"input_transformations": dropped} if dropped else {}),
    }
    return Stream(list(_events(message, ending)), reply) if body.get("stream") else message | ending


def _admit(server, request, body, shape, beta_shape):
    """Check every rule. Returns the model, the prompt that it sees, and the dropped thinking."""
    headers = request.headers
    key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
    if key != server.keys[KEY]:
        message = "invalid x-api-key" if key else "x-api-key header is required"
        raise error(message, 401, "authentication_error")
    if (version := headers.get("anthropic-version")) not in (OLD_VERSION, NEW_VERSION):
        fault = f'"{version}" is not a valid version' if version else "header is required"
        raise error(f"anthropic-version: {fault}")
    betas = set(re.findall(r"[^,\s]+", headers.get("anthropic-beta", "")))
    _check_types(server, body, betas, beta_shape if betas else shape)
    if not isinstance(model := find_model(server.models, body["model"]), Model):
        raise error(f"model: {body['model']}", 404, "not_found_error")
    _check_options(body, model, version)
    _check_thinking_options(body, model)
    _check_tools(body.get("tools", []))
    blocks = list(_blocks(body))
    _check_blocks(body, blocks, model)
    _check_calls(blocks)
    return model, *_check_signatures(body, blocks, model)


def _check_types(server, body, betas, shape):
    if "context_management" in body and CONTEXT_BETA not in betas:
        raise error("context_management: Extra inputs are not permitted")
    for name in body.keys() & {"betas", "user_profile_id", "workspace_id"}:  # the SDK's headers
        raise error(f"{name}: Extra inputs are not permitted")
    sampled = SAMPLING if "max_tokens" in fields(shape) else ()
    rest = {name: value for name, value in body.items() if name not in sampled}
    for kind, path in mismatches(rest, shape, Leeway(unlisted=server.unlisted)):
        fault = {"unknown": "Extra inputs are not permitted", "missing": "Field required"}
        raise error(f"{'.'.join(map(str, path))}: {fault.get(kind, 'Input should be valid')}")
    if "block_binding" in body.get("thinking", {}) and BINDING_BETA not in betas:
        raise error("thinking.adaptive.block_binding: Extra inputs are not permitted")


def _is_forced(body):
    return body.get("tool_choice", {}).get("type") in ("any", "tool")


def _check_options(body, model, version):
    if body.get("max_tokens", 0) > model.max_tokens:
        raise error(
            f"max_tokens: {body['max_tokens']} > {model.max_tokens}, which is the maximum allowed "
            f"number of output tokens for {body['model']}"
        )
    for name in body.keys() & SAMPLING:
        if version == NEW_VERSION:
            raise error(f"{name}: Extra inputs are not permitted")
        if not model.sampling and (name, body[name]) != ("temperature", 1):
            raise error(f"`{name}` is deprecated for this model.")
    if {"temperature", "top_p"} <= body.keys():
        raise error("`temperature` and `top_p` cannot both be specified for this model.")
    if _is_forced(body) and not model.forced_choice:
        raise error('tool_choice: type "tool" and "any" are not supported for this model.')
    if _is_forced(body) and not body.get("tools"):
        raise error("tool_choice may only be specified while providing tools")


def _check_thinking_options(body, model):
    thinking = body.get("thinking", {})
    if (kind := thinking.get("type")) and kind not in model.thinking:
        if kind == "adaptive":
            raise error("adaptive thinking is not supported on this model")
        raise error(
            f'"thinking.type.{kind}" is not supported for this model. Use "thinking.type.adaptive" '
            'and "output_config.effort" to control thinking behavior.'
        )
    if (effort := body.get("output_config", {}).get("effort")) and effort not in model.efforts:
        what = f"effort level '{effort}'" if model.efforts else "the effort parameter"
        raise error(f"This model does not support {what}.")
    if kind in ("enabled", "adaptive") and body.get("temperature", 1) != 1:
        raise error("`temperature` may only be set to 1 when thinking is enabled.")
    if kind == "enabled":
        if thinking["budget_tokens"] < 1024:
            raise error("thinking.enabled.budget_tokens: Input should be at least 1024")
        if thinking["budget_tokens"] >= body.get("max_tokens", model.max_tokens):
            raise error("`max_tokens` must be greater than `thinking.budget_tokens`.")
        if _is_forced(body):
            raise error("Thinking may not be enabled when tool_choice forces tool use.")


def _check_pattern(value, pattern, path):
    if not re.fullmatch(pattern, value):
        raise error(f"{path}: String should match pattern '^{pattern}$'")


def _check_tools(tools):
    names = [tool["name"] for tool in tools if "name" in tool]
    if len(set(names)) < len(names):
        raise error("tools: Tool names must be unique.")
    for index, tool in enumerate(tools):
        if (schema := tool.get("input_schema")) is None:
            continue
        _check_pattern(tool["name"], "[a-zA-Z0-9_-]{1,128}", f"tools.{index}.custom.name")
        path = f"tools.{index}.custom.input_schema"
        if schema.keys() & {"oneOf", "allOf", "anyOf"}:
            raise error(
                f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level"
            )
        if schema.get("type") != "object":
            raise error(f"{path}.type: Input should be 'object'")
        pattern = "^[a-zA-Z0-9_.-]{1,64}$"
        if not all(re.fullmatch(pattern, name) for name in schema.get("properties") or {}):
            raise error(f"{path}.properties: Property keys should match pattern '{pattern}'")


def _blocks(body):
    groups = [
        ("tools", body.get("tools", []), "tools"),
        ("instructions", body.get("system") or [], "system"),
        *(
            (m["role"], m["content"], f"messages.{i}.content")
            for i, m in enumerate(body["messages"])
        ),
    ]
    for role, content, path in groups:
        listed = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for index, block in enumerate(listed):
            rest = {name: value for name, value in block.items() if name != "cache_control"}
            yield Block(role, rest, f"{path}.{index}", bool(block.get("cache_control")))


def _of_type(blocks, kind):
    return [block for block in blocks if block.content.get("type") == kind]


def _check_blocks(body, blocks, model):
    if not body["messages"]:
        raise error("messages: at least one message is required")
    for index, message in enumerate(body["messages"]):
        if not (message["content"] or message.get("output_config")):  # it may only set the effort
            raise error(
                f"messages.{index}: all messages must have non-empty content except for the "
                "optional final assistant message"
            )
    for block in _of_type(blocks, "text"):
        if not (text := block.content["text"]).strip():
            need = "contain non-whitespace text" if text else "be non-empty"
            raise error(f"{block.path.partition('.')[0]}: text content blocks must {need}")
    if blocks[-1].role == "assistant" and not model.prefill:
        raise error(
            "This model does not support assistant message prefill. The conversation must end "
            "with a user message."
        )
    found = sum(block.cached for block in blocks) + bool(body.get("cache_control"))
    if found > MAX_BREAKPOINTS:
        raise error(f"A maximum of 4 blocks with cache_control may be provided. Found {found}.")


def _check_calls(blocks):
    """Each call's result must be among the first blocks of the next user turn."""
    seen, waiting, answering = set(), {}, False
    for role, content, path, _ in [*blocks, Block("user", {}, "", False)]:
        kind = content.get("type")
        if kind == "tool_result":
            if role != "user" or not waiting.pop(content["tool_use_id"], None):
                raise error(
                    f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: "
                    f"{content['tool_use_id']}. Each `tool_result` block must have a corresponding "
                    "`tool_use` block in the previous message."
                )
            if content.get("is_error") and not content.get("content"):
                raise error(f"{path}.tool_result: content cannot be empty if `is_error` is true")
            if any(p.get("text") == "" for p in content.get("content", []) if isinstance(p, dict)):
                raise error("messages: text content blocks must be non-empty")
            answering = True
        elif waiting and (role != "assistant" or answering):
            raise error(
                f"{min(waiting.values()).partition('.content')[0]}: `tool_use` ids were found "
                f"without `tool_result` blocks immediately after: {', '.join(waiting)}. Each "
                "`tool_use` block must have a corresponding `tool_result` block in the next "
                "message."
            )
        elif kind == "tool_use":
            _check_pattern(id := content["id"], "[a-zA-Z0-9_-]+", f"{path}.tool_use.id")
            if id in seen:
                raise error(f"{path}: `tool_use` ids must be unique")
            seen.add(id)
            waiting[id], answering = path, False


def _binding(before):
    """What a thinking block is tied to: the rest of the prompt, and the thinking before it."""
    prompt = [(b.role, b.content) for b in before if b.content.get("type") != "thinking"]
    return digest(prompt), digest([b.content for b in _of_type(before, "thinking")[-1:]])


def _sign(text, before):
    prompt, previous = _binding(before)
    return f"{prompt}.{previous}.{digest([prompt, previous, text])}"


def _check_signatures(body, blocks, model):
    """Returns the blocks that stand, and a note for each stale one that was dropped."""
    binding = body.get("thinking", {}).get("block_binding") or {}
    kept, dropped = [], []
    for block in blocks:
        if block.content.get("type") == "thinking":
            invalid = f"{block.path}: Invalid `signature` in `thinking` block"
            *bound, seal = block.content["signature"].split(".")
            if seal != digest([*bound, block.content["thinking"]]):
                raise error(invalid)
            prompt, previous = _binding(kept)
            # The oldest thinking may be left out, but none from the middle.
            stale = prompt != bound[0] or (_of_type(kept, "thinking") and previous != bound[1])
            if stale and model.binds_thinking:
                if binding.get("prefix_mismatch_behavior") != "drop_block":
                    raise error(
                        f"{invalid}. The block is bound to a different conversation. Remove the "
                        "block, or set `thinking.block_binding.prefix_mismatch_behavior` to "
                        f'"drop_block". That setting requires the `{BINDING_BETA}` value in the '
                        "`anthropic-beta` header."
                    )
                reason = "prefix_binding_mismatch"
                dropped.append({"type": "thinking_dropped", "path": block.path, "reason": reason})
                continue
        kept.append(block)
    return kept, dropped


def _conversation(body, blocks):
    texts = _of_type(blocks, "text")
    users = groupby((b for b in texts if b.role == "user"), lambda b: b.path.rpartition(".")[0])
    return Conversation(
        body["model"],
        "\n".join(b.content["text"] for b in texts if b.role in ("instructions", "system")),
        [text_of([block.content for block in message]) for _, message in users],
        {t["name"]: t["input_schema"] for t in body.get("tools", []) if "input_schema" in t},
        [text_of(block.content.get("content")) for block in _of_type(blocks, "tool_result")],
        sum(role == "assistant" for role, _ in groupby(block.role for block in blocks)),
    )


def _input_usage(server, body, blocks):
    """Read the longest cached prefix, and write the rest up to the last breakpoint."""
    sizes = [0, *accumulate(tokens(block.content) for block in blocks)]
    keys = list(accumulate(blocks, lambda key, b: digest([key, b[:2]]), initial=body["model"]))
    marks = [end for end, block in enumerate(blocks, 1) if block.cached]
    marks += [len(blocks)] * bool(body.get("cache_control"))
    last = max(marks, default=0)
    read = max((sizes[end] for end in range(last + 1) if keys[end] in server.stored), default=0)
    server.stored |= {keys[end]: "cached" for end in marks}
    written = sizes[last] - read
    hour = written * ((body.get("cache_control") or {}).get("ttl") == "1h")
    return {
        "input_tokens": sizes[-1] - sizes[last] + 3,  # the opening of the reply is never cached
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": written - hour,
            "ephemeral_1h_input_tokens": hour,
        },
    }


def _events(message, ending):
    usage = message["usage"]
    opened = (
        message | dict.fromkeys(ending) | {"content": [], "usage": usage | {"output_tokens": 1}}
    )
    yield {"type": "message_start", "message": opened}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, deltas = _block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    totals = {name: count for name, count in usage.items() if name != "cache_creation"}
    yield {"type": "message_delta", "delta": ending, "usage": totals}
    yield {"type": "message_stop"}


def _block_deltas(block):
    """The fields that a block starts with, and the deltas that fill them."""
    if (kind := block["type"]) == "tool_use":
        args = block["input"]
        text = args if isinstance(args, str) else json.dumps(args) if args else ""
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in ["", *pieces(text)]]
        return {"input": {}}, deltas
    deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
    if kind == "text":
        return {"text": ""}, deltas
    signature = {"type": "signature_delta", "signature": block["signature"]}
    return {"thinking": "", "signature": ""}, [*deltas, signature]


ROUTES = {"/messages": messages, "/messages/count_tokens": count_tokens}
