"""OpenAI's models, and the rules that its two protocols share."""

import re
from typing import NamedTuple

from support.model_server import Http
from support.vendors.conversation import (
    THINKING_TOKENS,
    Conversation,
    Refused,
    find_model,
    text_of,
    tokens,
)
from support.vendors.shapes import mismatches, subschemas

HOSTS, PREFIX, KEY = ("api.openai.com", "eu.api.openai.com"), "/v1", "OPENAI_API_KEY"
MAX_TOOLS = 128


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


def unsupported(param, advice=""):
    message = f"Unsupported parameter: '{param}' is not supported with this model.{advice}"
    return error(message, param, "unsupported_parameter")


def admit(server, request, shape, leeway):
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


def will_reason(model, body, effort, param):
    """Check the effort and the sampling settings, and say whether the model will reason."""
    if effort and not model.efforts:
        raise unsupported(param)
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
            raise unsupported(name)
    return reasons


def check_length(value, limit, param):
    if len(value) > limit:
        kind = "string" if isinstance(value, str) else "array"
        message = (
            f"Invalid '{param}': {kind} too long. Expected maximum length {limit}, but got "
            f"length {len(value)} instead."
        )
        raise error(message, param, f"{kind}_above_max_length")


def check_name(name, param):
    if not re.fullmatch(r"[a-zA-Z0-9_-]+", name):
        message = (
            f"Invalid '{param}': string does not match pattern. Expected a string that matches "
            "the pattern '^[a-zA-Z0-9_-]+$'."
        )
        raise error(message, param, "invalid_value")
    check_length(name, 64, param)


def check_function(function, param):
    check_name(function["name"], f"{param}.name")
    for fault in _schema_faults(function.get("parameters") or {}, function.get("strict")):
        message = f"Invalid schema for function '{function['name']}': {fault}"
        raise error(message, f"{param}.parameters", "invalid_function_parameters")


def check_format(form, param):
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


def conversation_of(body, messages, functions, results, turns):
    system = [text_of(m.get("content")) for m in messages if m["role"] in ("system", "developer")]
    return Conversation(
        body["model"],
        "\n".join(filter(None, [body.get("instructions"), *system])),
        [text_of(m["content"]) for m in messages if m["role"] == "user"],
        {function["name"]: function.get("parameters") for function in functions},
        [text_of(result) for result in results],
        turns,
    )


def usage_of(prompt, reply, reasons, read, written):
    thinking = THINKING_TOKENS * reasons
    output = tokens(reply.step) + thinking
    return {
        read: tokens(prompt),
        f"{read}_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        written: output,
        f"{written}_details": {"reasoning_tokens": thinking},
        "total_tokens": tokens(prompt) + output,
    }
