"""What went to a model in a span, and what came back, under each convention."""

from msgspec import Struct

from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject
from misstep.traces.loose import as_number, count, first, label, listing, mapping, unpacked
from misstep.traces.spans.attributes import list_at, nested
from misstep.traces.spans.containers import Span, SpanEvent

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "call_llm", "completion")
_AGENT_OPERATIONS = ("invoke_agent", "invoke_workflow")
# In order: GenAI today, OpenInference, GenAI's indexed attributes, and Vercel's AI SDK.
_INPUTS = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages")
_OUTPUTS = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
_TOOLS = ("gen_ai.tool.definitions", "llm.tools", "llm.request.functions", "ai.prompt.tools")
_TOKENS_IN = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_TOKENS_OUT = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
CACHE_READ = "gen_ai.usage.cache_read.input_tokens"
# Both names are in use, and a tool may read only one.
CACHE_WRITE = ("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens")
CACHE_WRITE_1H = "misstep.usage.cache_write_1h.input_tokens"  # the conventions have none
_CACHED = (
    CACHE_READ,
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
)


class Exchange(Struct, eq=False):
    """Messages are in any dialect that `read_message` takes."""

    span: Span
    inputs: list[Json]
    outputs: list[Json]
    tools: list[Json]
    usage: Usage | None
    model: str


def kind_of(span: Span) -> str:
    """`model`, `tool`, `agent`, or empty for any other span."""
    fields = span.attributes
    kind = label(fields, "openinference.span.kind", "traceloop.span.kind").lower()
    operation = label(fields, "gen_ai.operation.name", "llm.request.type")
    if kind == "agent" or operation in _AGENT_OPERATIONS:
        return "agent"
    if kind == "llm" or operation in _MODEL_OPERATIONS:
        return "model"
    named = first(fields, "gen_ai.tool.name", "ai.toolCall.name")
    if kind == "tool" or operation == "execute_tool" or named:
        return "tool"
    unlabelled = not operation and kind != "embedding" and "embed" not in span.name.lower()
    signs = ("gen_ai.request.model", "gen_ai.output.messages", "gen_ai.prompt.0.role")
    chose = any(event.name == "gen_ai.choice" for event in span.events)
    return "model" if unlabelled and (chose or first(fields, *signs)) else ""


def exchange_of(span: Span) -> Exchange:
    fields = dict(span.attributes)
    for name, more in span.events:
        if name.startswith(("gen_ai.client.", "gen_ai.content.")):
            fields |= more
    sent, chosen = _event_messages(span)
    request = unpacked(fields.get("gcp.vertex.agent.llm_request"))
    inputs = list_at(fields, *_INPUTS) or sent or listing(request, "contents")
    if system := unpacked(fields.get("gen_ai.system_instructions")):
        inputs = [{"role": "system", "content": system}, *inputs]
    outputs = list_at(fields, *_OUTPUTS) or chosen[:1] or _framework_outputs(fields)
    tools = _definitions(fields) or listing(first(request, "config"), "tools")
    return Exchange(
        span,
        [_plain_message(message, "user") for message in inputs],
        [_plain_message(message, "assistant") for message in outputs],
        tools,
        _usage(fields),
        label(fields, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"),
    )


def _definitions(fields: JsonObject) -> list[Json]:
    # Zipkin's exporter for JavaScript joins the items of a list with commas.
    joined = unpacked(f"[{label(fields, *_TOOLS)}]")
    if isinstance(joined, list) and joined and isinstance(joined[0], dict):
        return joined
    tools = list_at(fields, *_TOOLS)
    return [first(_opened(tool, "tool"), "json_schema") or tool for tool in tools]


def _usage(fields: JsonObject) -> Usage | None:
    read, written = count(fields, *_TOKENS_IN), count(fields, *_TOKENS_OUT)
    cost = as_number(first(fields, "operation.cost", "gen_ai.usage.cost", "llm.cost.total"))
    if not (read or written):
        return None
    return Usage(
        read,
        written,
        count(fields, *_CACHED),
        cost,
        cache_write_tokens=count(fields, *CACHE_WRITE),
        cache_write_1h_tokens=count(fields, CACHE_WRITE_1H),
    )


def _plain_message(message: Json, role: str) -> Json:
    """Without OpenInference's wrappers, and with a role."""
    if not isinstance(message, dict):
        return {"role": role, "content": message}
    message = _opened(message, "message")
    plain = {**message, "role": label(message, "role") or label(message, "type") or role}
    if plain["role"].endswith(("_call", "_output", "reasoning")):
        return message
    if contents := listing(message, "contents"):
        plain["content"] = [_opened(part, "message_content") for part in contents]
    elif _is_parts(content := unpacked(message.get("content"))):
        plain["content"] = content
    if isinstance(calls := unpacked(message.get("tool_calls")), list):
        plain["tool_calls"] = [_opened(call, "tool_call") for call in calls]
    if name := message.get("function_call_name"):
        plain["function_call"] = {
            "name": name,
            "arguments": message.get("function_call_arguments_json"),
        }
    if plain["role"] == "tool":
        plain.setdefault("tool_call_id", message.get("id"))
    return plain


def _opened(data: Json, wrapper: str) -> Json:
    """What is inside `{wrapper: {…}}` or `{"wrapper.…": …}`; else the data itself."""
    if isinstance(data, dict) and any(key.startswith(f"{wrapper}.") for key in data):
        data = nested(data)
    return mapping(data, wrapper) or data


def _is_parts(content: Json) -> bool:
    """Whether a list is a message's parts, rather than data that happens to be a list."""
    marks = {"toolUse", "toolResult", "reasoningContent", "text", "tool_use_id", "input"}
    return isinstance(content, list) and any(
        isinstance(part, dict) and marks & part.keys() and (len(part) == 1 or "type" in part)
        for part in content
    )


def _event_messages(span: Span) -> tuple[list[Json], list[Json]]:
    """Messages as events, one each. Pydantic AI once listed them in an attribute."""
    listed = unpacked(span.attributes.get("events"))
    events = span.events + [
        SpanEvent(label(event, "event.name"), event)
        for event in (listed if isinstance(listed, list) else [])
    ]
    sent, chosen = [], []
    for name, fields in events:
        if name == "gen_ai.choice":
            chosen.append(_choice(fields))
        elif name.startswith("gen_ai.") and name.endswith(".message"):
            sent.append({"role": name.split(".")[1], **fields})
    return sent, chosen


def _choice(fields: JsonObject) -> Json:
    message = unpacked(fields.get("message"))
    if isinstance(message, dict) and message.keys() & {"role", "content", "tool_calls"}:
        return {"tool_calls": fields.get("tool_calls"), **message}
    return fields if message is None else {"content": fields["message"]}


def _framework_outputs(fields: JsonObject) -> list[Json]:
    """Google's ADK and Vercel's AI SDK have attributes of their own."""
    if content := mapping(unpacked(fields.get("gcp.vertex.agent.llm_response")), "content"):
        return [content]
    text, calls = fields.get("ai.response.text"), fields.get("ai.response.toolCalls")
    return [{"content": text, "tool_calls": calls}] if text or calls else []
