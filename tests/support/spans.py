"""Small spans to write tests with."""

import base64
import json

LOOKUP = {"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {"q": "x"}}
FOUND = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "found"}]}
ONE_CALL = [("lookup", {"q": "x"}, "found")]


def span(name, start, end, attributes, parent="root", trace="t"):
    ids = {"trace_id": trace, "span_id": name, "parent_span_id": parent}
    return {**ids, "name": name, "start_time": start, "end_time": end, "attributes": attributes}


def message(role, *parts):
    parts = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "parts": parts}


def chat(inputs, *reply):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.tool.definitions": json.dumps([{"name": "lookup"}, {"name": "unused"}]),
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps([message("assistant", *reply)]),
        "gen_ai.usage.input_tokens": 10,
    }


def tool(name, args, result, call_id=None):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": json.dumps(args),
        "gen_ai.tool.call.result": result,
    }


def openinference_tool(name, given, result, **more):
    kind = {"openinference.span.kind": "TOOL", "tool.name": name}
    return {**kind, "input.value": given, "output.value": result, **more}


ASK = [message("user", "Find x")]
FIRST = span("first", 1, 10, chat(ASK, LOOKUP))
TOOL = span("tool", 11, 20, tool("lookup", {"q": "x"}, "found", "c1"))
SECOND = span("second", 21, 30, chat([*ASK, message("assistant", LOOKUP), FOUND], "Here"))
OPENINFERENCE_FIRST = {
    "openinference.span.kind": "LLM",
    "llm.token_count.prompt": 10,
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.content": "Find x",
    "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "lookup",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"q": "x"}',
}
OPENINFERENCE_TOOL = openinference_tool("lookup", "{'q': 'x'}", "found")


def otlp(spans):
    def typed(value):
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}

    converted = [
        {
            "traceId": s["trace_id"],
            "spanId": s["span_id"],
            "name": s["name"],
            "startTimeUnixNano": str(s["start_time"]),
            "attributes": [{"key": k, "value": typed(v)} for k, v in s["attributes"].items() if v],
        }
        for s in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": converted}]}]}


def as_protobuf(spans):
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    request = otlp(spans)
    for each in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key, size in ("traceId", 16), ("spanId", 8):
            each[key] = base64.b64encode(each[key].encode().ljust(size)).decode()
    return ParseDict(request, TracesData()).SerializeToString()
