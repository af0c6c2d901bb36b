"""The attributes that Langfuse's, MLflow's and LangSmith's SDKs write, under the shared names."""

from contextlib import suppress

from misstep.core.values import Json, JsonObject
from misstep.files.json_files import parse_lenient
from misstep.traces.json_access import get_count, get_first, get_list, get_text, parse_if_json

KIND, INPUT, OUTPUT = "openinference.span.kind", "input.value", "output.value"
# No convention has these two.
USAGE = "misstep.usage"  # an object that `read_usage` takes
CHILDREN = "misstep.children"  # the ids of the spans that a record says its trace has

_KINDS = {
    **dict.fromkeys(("GENERATION", "CHAT_MODEL"), "LLM"),
    **dict.fromkeys(("SPAN", "EVENT", "UNKNOWN", "WORKFLOW", "TASK", "PARSER", "MEMORY"), "CHAIN"),
}


def shared_kind(name: str) -> str | None:
    """Return OpenInference's name for a platform's type of span."""
    return _KINDS.get(name.upper(), name.upper()) or None


def with_shared_names(attributes: JsonObject) -> JsonObject:
    """Return the attributes, and a platform's own under each shared name that is not yet taken."""
    mappings = []
    if "mlflow.spanType" in attributes or "mlflow.traceRequestId" in attributes:
        attributes = {key: decoded(value) for key, value in attributes.items()}
        mappings.append(_from_mlflow)
    if "langsmith.span.kind" in attributes:
        mappings.append(_from_langsmith)
    if any(key.startswith("langfuse.") for key in attributes):
        mappings.append(_from_langfuse)
    for mapping in mappings:
        shared = mapping(attributes)
        attributes = {key: value for key, value in shared.items() if value is not None} | attributes
    return attributes


def decoded(value: Json) -> Json:
    """Return a value that was written as JSON, even if it is a text or a number."""
    if isinstance(value, str):
        with suppress(ValueError):
            return parse_lenient(value)
    return value


def _from_mlflow(fields: JsonObject) -> JsonObject:
    # MLflow 2 lists a request's messages and its reply together.
    chat = get_list(fields, "mlflow.chat.messages")
    has_reply = bool(chat) and get_text(chat[-1], "role") == "assistant"
    return {
        KIND: shared_kind(get_text(fields, "mlflow.spanType")),
        INPUT: fields.get("mlflow.spanInputs"),
        OUTPUT: fields.get("mlflow.spanOutputs"),
        USAGE: fields.get("mlflow.chat.tokenUsage"),
        "llm.input_messages": chat[:-1] if has_reply else None,
        "llm.output_messages": chat[-1:] if has_reply else None,
        "llm.tools": fields.get("mlflow.chat.tools"),
        "llm.model_name": fields.get("mlflow.llm.model"),
        "llm.cost.total": get_first(fields.get("mlflow.llm.cost"), "total_cost"),
    }


def _from_langsmith(fields: JsonObject) -> JsonObject:
    given, returned = (decoded(fields.get(f"gen_ai.{n}")) for n in ("prompt", "completion"))
    return {
        KIND: shared_kind(get_text(fields, "langsmith.span.kind")),
        INPUT: run_input(given),
        OUTPUT: run_output(returned),
    }


def run_input(inputs: Json) -> Json:
    """Return what a LangSmith run was given. LangChain wraps a tool's arguments, as one text."""
    is_wrapped = isinstance(inputs, dict) and inputs.keys() == {"input"}
    return inputs["input"] if is_wrapped and isinstance(inputs["input"], str) else inputs


def run_output(outputs: Json) -> Json:
    """Return what a LangSmith run returned. Anything but an object is wrapped in one."""
    is_wrapped = isinstance(outputs, dict) and outputs.keys() in ({"output"}, {"outputs"})
    return get_first(outputs, "output", "outputs") if is_wrapped else outputs or None


def _from_langfuse(fields: JsonObject) -> JsonObject:
    def own(*names: str) -> Json:
        return get_first(fields, *(f"langfuse.{name}" for name in names))

    given, returned = (own(f"observation.{n}", f"trace.{n}") for n in ("input", "output"))
    kind = shared_kind(get_text(fields, "langfuse.observation.type"))
    failed = own("observation.level") == "ERROR"
    is_empty = given is None and returned is None
    costs = parse_if_json(own("observation.cost_details"))
    return {
        KIND: None if kind == "CHAIN" and is_empty else kind,
        INPUT: given,
        OUTPUT: returned,
        USAGE: _langfuse_usage(parse_if_json(own("observation.usage_details"))),
        "llm.model_name": own("observation.model.name"),
        "llm.cost.total": get_first(costs, "total") or None,
        "error": (own("observation.status_message") or True) if failed else None,
    }


def _langfuse_usage(details: Json) -> Json:
    """Return Langfuse's counts in a usual form. Each kind of token has a count of its own."""
    if not isinstance(details, dict) or not details.keys() & {"input", "output"}:
        return details or None
    if get_text(details, "unit") not in ("", "TOKENS"):
        return None

    def total(*words: str) -> int:
        return sum(get_count(details, key) for key in details if any(w in key for w in words))

    sent, output = get_count(details, "input"), get_count(details, "output")
    if get_count(details, "total") != sent + output:  # or else the other counts are parts of these
        sent, output = total("input", "prompt_details"), total("output", "completion_details")
    return {
        "input_tokens": sent,
        "output_tokens": output,
        "cache_read_tokens": total("cache_read", "cached"),
        "cache_write_tokens": total("cache_creation", "cache_write"),
    }
