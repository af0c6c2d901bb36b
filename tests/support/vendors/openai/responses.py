"""OpenAI's Responses."""

from itertools import groupby

from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from support.vendors.conversation import (
    THOUGHT,
    Stream,
    digest,
    new_id,
    pieces,
)
from support.vendors.openai.rules import (
    MAX_TOOLS,
    admit,
    check_format,
    check_function,
    check_length,
    check_name,
    conversation_of,
    error,
    unsupported,
    usage_of,
    will_reason,
)
from support.vendors.shapes import Leeway

ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs"}


def answer_responses(server, request):
    optional = {"strict", "parameters", "id", "status", "annotations", "logprobs", "detail"}
    leeway = Leeway(optional=optional, nulls=True)
    model, body = admit(server, request, ResponseCreateParamsStreaming, leeway), request.body
    reasoning = body.get("reasoning") or {}
    reasons = will_reason(model, body, reasoning.get("effort"), "reasoning.effort")
    _check_response_options(body, model)
    items = _input_items(server, body)
    _check_items(server, items)
    added = [tool for i in items if i["type"] == "additional_tools" for tool in i["tools"]]
    tools = (body.get("tools") or []) + added
    check_length(tools, MAX_TOOLS, "tools")
    functions, namespaces = [], {}
    for index, tool in enumerate(tools):
        for function in tool["tools"] if tool["type"] == "namespace" else [tool]:
            if function["type"] == "function":
                check_function(function, f"tools[{index}]")
                functions.append(function)
                if function is not tool:
                    namespaces[function["name"]] = {"namespace": tool["name"]}
    messages = [item for item in items if item["type"] == "message"]
    results = [item["output"] for item in items if item["type"] == "function_call_output"]
    turns = sum(by_model for by_model, _ in groupby(items, _is_the_models))
    reply = server.reply_to(conversation_of(body, messages, functions, results, turns))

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
        "usage": usage_of(prompt, reply, reasons, "input_tokens", "output_tokens"),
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
        raise unsupported("reasoning.summary")
    if not model.efforts and "reasoning.encrypted_content" in (body.get("include") or []):
        raise error("Encrypted content is not supported with this model.", "include")
    if body.get("max_output_tokens") in range(16):
        message = (
            "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
        )
        raise error(message, "max_output_tokens", "integer_below_min_value")
    check_format((body.get("text") or {}).get("format") or {}, "text.format.schema")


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
            check_length(item["call_id"], 64, f"{param}.call_id")
            check_name(item["name"], f"{param}.name")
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
