"""OpenAI's chat completions and Responses."""

import re
from itertools import groupby
from typing import NamedTuple

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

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
from support.vendors.shapes import Leeway, mismatches, subschemas

HOSTS, PREFIX, KEY = ("api.openai.com", "eu.api.openai.com"), "/v1", "OPENAI_API_KEY"
MAX_TOOLS = 128
ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}


class Model(NamedTuple):
    efforts: tuple = ()  # none at all: it is not a reasoning model
    default_effort: str = "none"
    chat_tools_while_reasoning: bool = False


_EFFORTS = ("low", "medium", "high", "xhigh", "max")
MODELS = {
    **dict.fromkeys(
        ("gpt-6", "gpt-6-astra", "gpt-6.2-sol", "gpt-6.3-astra"), Model(_EFFORTS, "medium")
    ),
    **dict.fromkeys(("gpt-6-sol", "gpt-6-luna", "gpt-5.6"), Model(("none", *_EFFORTS), "medium")),
    "gpt-5.4": Model(("none", *_EFFORTS[:4])),
    **dict.fromkeys(("gpt-5", "gpt-5-mini"), Model(("minimal", *_EFFORTS[:3]), "medium", True)),
    **dict.fromkeys(("gpt-4.1", "gpt-4.1-mini", "gpt-4o"), Model()),
}


def error(message, param=None, code=None, status=400):
    body = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return Refused(Http(status, {"error": body}))


def _unsupported(param, advice=""):
    message = f"Unsupported parameter: '{param}' is not supported with this model.{advice}"
    return error(message, param, "unsupported_parameter")


# Rules of both protocols


def _admit(server, request, shape, leeway):
    """Check the key and the types, and return the model that was asked for."""
    key = request.headers.get("authorization", "").removeprefix("Bearer ")
    if request.host not in HOSTS:
        key = key or request.headers.get("api-key")  # Azure's header
    if not key:
        raise error("You didn't provide an API key.", status=401)
    if key != server.keys[KEY]:
        raise error("Incorrect API key provided.", code="invalid_api_key", status=401)
    body = request.body | {"stream": request.body.get("stream") or True}
    for kind, path in mismatches(body, shape, leeway._replace(unlisted=server.unlisted)):
        param = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path)[1:]
        if kind == "unknown" and re.fullmatch(r"input\[\d+\]\.id", param):
            continue  # the types give a user's message no id, and Codex gives one to every item
        message, code = {
            "unknown": ("Unknown parameter:", "unknown_parameter"),
            "missing": ("Missing required parameter:", "missing_required_parameter"),
            "type": ("Invalid type for", "invalid_type"),
            "value": ("Invalid value for", "invalid_value"),
        }[kind]
        raise error(f"{message} '{param}'.", param, code)
    name = body.get("model", "")
    if not isinstance(model := find_model(server.models, name), Model):
        message = f"The model `{name}` does not exist or you do not have access to it."
        raise error(message, code="model_not_found", status=404)
    return model


def _reasons(model, body, effort, param):
    """Check the effort and the sampling settings, and say whether the model will reason."""
    if effort and not model.efforts:
        raise _unsupported(param)
    if effort and (effort not in model.efforts or (effort, param) == ("max", "reasoning_effort")):
        message = f"Unsupported value: '{param}' does not support '{effort}' with this model."
        raise error(message, param, "unsupported_value")
    reasons = (effort or model.default_effort) != "none"
    for name in ("temperature", "top_p"):
        if reasons and body.get(name) not in (None, 1):
            if name == "temperature" and "messages" in body:
                message = (
                    f"Unsupported value: 'temperature' does not support {body[name]} with this "
                    "model. Only the default (1) value is supported."
                )
                raise error(message, name, "unsupported_value")
            raise _unsupported(name)
    return reasons


def _check_length(value, limit, param):
    if len(value) > limit:
        kind = "string" if isinstance(value, str) else "array"
        message = (
            f"Invalid '{param}': {kind} too long. Expected maximum length {limit}, but got "
            f"length {len(value)} instead."
        )
        raise error(message, param, f"{kind}_above_max_length")


def _check_name(name, param):
    if not re.fullmatch(r"[a-zA-Z0-9_-]+", name):
        message = (
            f"Invalid '{param}': string does not match pattern. Expected a string that matches "
            "the pattern '^[a-zA-Z0-9_-]+$'."
        )
        raise error(message, param, "invalid_value")
    _check_length(name, 64, param)


def _check_function(function, param):
    _check_name(function["name"], f"{param}.name")
    for fault in _schema_faults(function.get("parameters") or {}, function.get("strict")):
        message = f"Invalid schema for function '{function['name']}': {fault}"
        raise error(message, f"{param}.parameters", "invalid_function_parameters")


def _check_format(form, param):
    if form.get("strict"):
        for fault in _schema_faults(form.get("schema") or {}, strict=True):
            message = f"Invalid schema for response_format '{form['name']}': {fault}"
            raise error(message, param, "invalid_json_schema")


def _schema_faults(schema, strict):
    if schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"} or (
        schema and schema.get("type") != "object"
    ):
        yield (
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' "
            "at the top level."
        )
    for path, inner in subschemas(schema):
        kinds = inner.get("type", [])
        if "array" in kinds and "items" not in inner:
            yield f"In context={path}, array schema missing items."
        if not strict:
            continue
        for key in inner.keys() & {"oneOf", "allOf", "not", "if"}:
            yield f"In context={path}, '{key}' is not permitted."
        if not inner.keys() & {"type", "anyOf", "$ref"}:
            yield f"In context={path}, schema must have a 'type' key."
        if "object" in kinds and inner.get("additionalProperties") is not False:
            yield (
                f"In context={path}, 'additionalProperties' is required to be supplied and to be "
                "false."
            )
        for name in inner.get("properties", {}).keys() - set(inner.get("required", [])):
            yield (
                f"In context={path}, 'required' is required to be supplied and to be an array "
                f"including every key in properties. Missing '{name}'."
            )


def _conversation(body, messages, functions, results, turns):
    system = [text_of(m.get("content")) for m in messages if m["role"] in ("system", "developer")]
    return Conversation(
        body["model"],
        "\n".join(filter(None, [body.get("instructions"), *system])),
        [text_of(m["content"]) for m in messages if m["role"] == "user"],
        {function["name"]: function.get("parameters") for function in functions},
        [text_of(result) for result in results],
        turns,
    )


def _usage(prompt, reply, reasons, read, written):
    thinking = THINKING_TOKENS * reasons
    output = tokens(reply.step) + thinking
    return {
        read: tokens(prompt),
        f"{read}_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        written: output,
        f"{written}_details": {"reasoning_tokens": thinking},
        "total_tokens": tokens(prompt) + output,
    }


# Chat completions


def chat(server, request):
    leeway = Leeway(nulls=True, nested_extras=True)
    model, body = _admit(server, request, CompletionCreateParamsStreaming, leeway), request.body
    messages, tools = body["messages"], body.get("tools") or []
    reasons = _reasons(model, body, body.get("reasoning_effort"), "reasoning_effort")
    _check_chat_options(body, model, reasons)
    _check_chat_messages(messages)
    functions = [tool["function"] for tool in tools if tool["type"] == "function"]
    for index, function in enumerate(functions):
        _check_function(function, f"tools[{index}].function")
    results = [m["content"] for m in messages if m["role"] == "tool"]
    turns = sum(m["role"] == "assistant" for m in messages)
    reply = server.reply_to(_conversation(body, messages, functions, results, turns))

    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    for made in reply.calls:
        function = {"name": made.tool, "arguments": made.arguments}
        call = {"id": new_id("call_"), "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    finish = reply.ending or ("tool_calls" if reply.calls else "stop")
    ending = {"finish_reason": finish, **reply.extra}
    usage = _usage([messages, tools], reply, reasons, "prompt_tokens", "completion_tokens")
    head = {"id": new_id("chatcmpl-"), "created": 1, "model": body["model"]}
    if not body.get("stream"):
        choice = {"index": 0, "message": message, **ending}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    choices = [{"delta": delta, "finish_reason": None} for delta in _chat_deltas(message)]
    events = [{**head, "choices": [{"index": 0, **c}]} for c in [*choices, {"delta": {}, **ending}]]
    if (body.get("stream_options") or {}).get("include_usage"):
        events = [e | {"usage": None} for e in events] + [{**head, "choices": [], "usage": usage}]
    return Stream([*events, "[DONE]"], reply)


def _check_chat_options(body, model, reasons):
    for name in ("messages", "tools"):
        if body.get(name) == []:
            raise error(f"Invalid '{name}': empty array.", name, "empty_array")
    _check_length(body.get("tools") or [], MAX_TOOLS, "tools")
    if model.efforts and body.get("max_tokens") is not None:
        raise _unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
    if reasons and body.get("tools") and not model.chat_tools_while_reasoning:
        message = (
            f"Function tools with reasoning_effort are not supported for {body['model']} in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'."
        )
        raise error(message, "reasoning_effort")
    for name in ("tool_choice", "parallel_tool_calls"):
        if body.get(name) is not None and not body.get("tools"):
            raise error(f"'{name}' is only allowed when 'tools' are specified.", name)
    if body.get("stream_options") and not body.get("stream"):
        message = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
        raise error(message, "stream_options")
    _check_format((body.get("response_format") or {}).get("json_schema", {}), "response_format")


def _check_chat_messages(messages):
    waiting = []
    for index, message in enumerate([*messages, {"role": "user", "content": ""}]):
        param, calls = f"messages[{index}]", message.get("tool_calls")
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise error(
                    "Invalid parameter: messages with role 'tool' must be a response to a "
                    "preceeding message with 'tool_calls'.",
                    f"{param}.role",
                )
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            raise error(
                "An assistant message with 'tool_calls' must be followed by tool messages "
                "responding to each 'tool_call_id'. The following tool_call_ids did not have "
                f"response messages: {', '.join(waiting)}",
                "messages",
            )
        if calls == []:
            raise error(f"Invalid '{param}.tool_calls': empty array.", param, "empty_array")
        if message.get("content") is None and not calls:
            raise error("Invalid value for 'content': expected a string, got null.", param)
        for number, call in enumerate(calls or []):
            _check_length(call["id"], 40, f"{param}.tool_calls[{number}].id")
            _check_name(call["function"]["name"], f"{param}.tool_calls[{number}].function.name")
            waiting.append(call["id"])


def _chat_deltas(message):
    yield {"role": "assistant", "content": message["content"] and "", "refusal": None}
    for piece in pieces(message["content"] or ""):
        yield {"content": piece}
    for index, call in enumerate(message.get("tool_calls", [])):
        opened = {**call, "index": index, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [opened]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


# Responses


def responses(server, request):
    optional = {"strict", "parameters", "id", "status", "annotations", "logprobs", "detail"}
    leeway = Leeway(optional=optional, nulls=True)
    model, body = _admit(server, request, ResponseCreateParamsStreaming, leeway), request.body
    reasoning = body.get("reasoning") or {}
    reasons = _reasons(model, body, reasoning.get("effort"), "reasoning.effort")
    _check_response_options(body, model)
    items = _input_items(server, body)
    _check_items(server, items)
    added = [tool for i in items if i["type"] == "additional_tools" for tool in i["tools"]]
    tools = (body.get("tools") or []) + added
    _check_length(tools, MAX_TOOLS, "tools")
    functions, namespaces = [], {}
    for index, tool in enumerate(tools):
        for function in tool["tools"] if tool["type"] == "namespace" else [tool]:
            if function["type"] == "function":
                _check_function(function, f"tools[{index}]")
                functions.append(function)
                if function is not tool:
                    namespaces[function["name"]] = {"namespace": tool["name"]}
    messages = [item for item in items if item["type"] == "message"]
    results = [item["output"] for item in items if item["type"] == "function_call_output"]
    turns = sum(by_model for by_model, _ in groupby(items, _is_the_models))
    reply = server.reply_to(_conversation(body, messages, functions, results, turns))

    output = list(_output(reply, reasons, reasoning.get("summary"), namespaces))
    prompt = [body.get("instructions"), items, body.get("tools")]
    response = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if reply.ending else "completed",
        "error": None,
        "incomplete_details": reply.ending and {"reason": reply.ending},
        "output": output,
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools") or [],
        "usage": _usage(prompt, reply, reasons, "input_tokens", "output_tokens"),
        **reply.extra,
    }
    if body.get("store") is not False:
        server.stored |= {response["id"]: items + output} | {i["id"]: i for i in output}
        if reasons and output[1:]:
            server.stored["reasoning before", output[1]["id"]] = output[0]["id"]
    if not body.get("stream"):
        return response
    events = enumerate(_response_events(response))
    return Stream(
        [{"type": f"response.{k}", "sequence_number": n, **e} for n, (k, e) in events], reply
    )


def _check_response_options(body, model):
    if not model.efforts and (body.get("reasoning") or {}).get("summary"):
        raise _unsupported("reasoning.summary")
    if not model.efforts and "reasoning.encrypted_content" in (body.get("include") or []):
        raise error("Encrypted content is not supported with this model.", "include")
    if body.get("max_output_tokens") in range(16):
        message = (
            "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
        )
        raise error(message, "max_output_tokens", "integer_below_min_value")
    _check_format((body.get("text") or {}).get("format") or {}, "text.format.schema")


def _input_items(server, body):
    """The whole conversation, with what the request only refers to filled in."""
    items, given = [], body.get("input") or []
    if previous := body.get("previous_response_id"):
        if previous not in server.stored:
            message = f"Previous response with id '{previous}' not found."
            raise error(message, "previous_response_id", "previous_response_not_found")
        items += server.stored[previous]
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        kind = item.get("type") or ("message" if "role" in item else "item_reference")
        bare = kind == "reasoning" and item.get("id") and not item.get("encrypted_content")
        if bare or kind == "item_reference":
            if item.get("id") not in server.stored:
                message = f"Item with id '{item.get('id')}' not found."
                if body.get("store") is False:
                    message += (
                        " Items are not persisted when `store` is set to false. Try again with "
                        "`store` set to true, or remove this item from your input."
                    )
                raise error(message, "input", status=404)
            item = server.stored[item["id"]]
        items.append({"type": kind} | item)
    if not items:
        raise error("Missing required parameter: 'input'.", "input", "missing_required_parameter")
    return items


def _is_the_models(item):
    return item["type"] in ("reasoning", "function_call") or item.get("role") == "assistant"


def _check_items(server, items):
    ids, called, answered = set(), [], set()
    for index, (item, following) in enumerate(zip(items, [*items[1:], None], strict=True)):
        kind, param = item["type"], f"input[{index}]"
        if item.get("id"):
            _check_item_id(server, item, ids, f"{param}.id")
            ids.add(item["id"])
        if kind == "reasoning":
            _check_reasoning(item, following)
        elif kind == "message" and isinstance(item["content"], list):
            wrong = "input_text" if item["role"] == "assistant" else "output_text"
            if any(part["type"] == wrong for part in item["content"]):
                raise error(f"Invalid value: '{wrong}'.", f"{param}.content", "invalid_value")
        elif kind == "function_call":
            _check_length(item["call_id"], 64, f"{param}.call_id")
            _check_name(item["name"], f"{param}.name")
            called.append(item["call_id"])
        elif kind == "function_call_output":
            if (call_id := item.get("call_id")) not in called:
                message = f"No tool call found for function call output with call_id {call_id}."
                raise error(message, "input")
            answered.add(call_id)
    for call_id in called:
        if call_id not in answered:
            raise error(f"No tool output found for function call {call_id}.", "input")


def _check_item_id(server, item, earlier, param):
    id, kind = item["id"], item["type"]
    if not id.startswith(prefix := ID_PREFIXES.get(kind, "")):
        message = f"Invalid '{param}': '{id}'. Expected an ID that begins with '{prefix}'."
        raise error(message, param, "invalid_value")
    if id in earlier:
        raise error(f"Duplicate item found with id {id}.", "input")
    if (needed := server.stored.get(("reasoning before", id))) and needed not in earlier:
        raise error(
            f"Item '{id}' of type '{kind}' was provided without its required 'reasoning' item: "
            f"'{needed}'.",
            "input",
        )


def _check_reasoning(item, following):
    if sealed := item.get("encrypted_content"):
        id = sealed.partition(".")[0]
        if sealed != _encrypt(item.get("id") or id):
            message = f"The encrypted content for item {item.get('id')} could not be verified."
            raise error(message, code="invalid_encrypted_content")
    if not (following and _is_the_models(following)) or following["type"] == "reasoning":
        raise error(
            f"Item '{item.get('id')}' of type 'reasoning' was provided without its required "
            "following item.",
            "input",
        )


def _encrypt(id):
    return f"{id}.{digest(id)}"


def _output(reply, reasons, summarise, namespaces):
    status = "incomplete" if reply.ending else "completed"
    if reasons:
        id, summary = new_id("rs_"), [{"type": "summary_text", "text": THOUGHT}] * bool(summarise)
        yield {"id": id, "type": "reasoning", "summary": summary, "encrypted_content": _encrypt(id)}
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
        message = {"role": "assistant", "status": status, "content": content}
        yield {"id": new_id("msg_"), "type": "message", **message}
    for made in reply.calls:
        call = {"call_id": new_id("call_"), "name": made.tool, "arguments": made.arguments}
        call |= namespaces.get(made.tool, {})
        yield {"id": new_id("fc_"), "type": "function_call", "status": status, **call}


def _response_events(response):
    blank = {"status": "in_progress", "output": [], "usage": None}
    opened = response | blank | {"error": None, "incomplete_details": None}
    yield "created", {"response": opened}
    yield "in_progress", {"response": opened}
    for index, item in enumerate(response["output"]):
        empty = {
            "reasoning": {"summary": [], "encrypted_content": "incomplete"},
            "message": {"content": [], "status": "in_progress"},
            "function_call": {"arguments": "", "status": "in_progress"},
        }[item["type"]]
        yield "output_item.added", {"output_index": index, "item": item | empty}
        for kind, event in _item_events(item):
            yield kind, {"item_id": item["id"], "output_index": index, **event}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def _item_events(item):
    if item["type"] == "function_call":
        for piece in pieces(item["arguments"]):
            yield "function_call_arguments.delta", {"delta": piece}
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
        return
    key, part_event, text_event, extra = {
        "message": ("content", "content_part", "output_text", {"logprobs": []}),
        "reasoning": ("summary", "reasoning_summary_part", "reasoning_summary_text", {}),
    }[item["type"]]
    for index, part in enumerate(item[key]):
        place = {f"{key}_index": index}
        yield f"{part_event}.added", {**place, "part": part | {"text": ""}}
        for piece in pieces(part["text"]):
            yield f"{text_event}.delta", {**place, "delta": piece, **extra}
        yield f"{text_event}.done", {**place, "text": part["text"], **extra}
        yield f"{part_event}.done", {**place, "part": part}


ROUTES = {"/chat/completions": chat, "/responses": responses}
