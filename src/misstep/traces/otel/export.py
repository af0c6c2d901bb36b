"""Exporting episodes as OTLP JSON, under the GenAI conventions."""

import hashlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from misstep.core.records import Call, Episode, Usage
from misstep.core.values import Json, JsonObject, encode
from misstep.models.providers import BUILT_IN, provider_info
from misstep.traces.base import MARKS_KEY, ExportedRun, marks_of
from misstep.traces.conversations import (
    ExportedTurn,
    RunConversations,
    arguments_of,
    exported_turns,
)
from misstep.traces.usage import CACHE_READ, CACHE_WRITE, CACHE_WRITE_1H

_SPAN_NANOSECONDS = (
    1_000_000  # nanoseconds; episodes keep their order of events, not the time of day
)
_INTERNAL, _CLIENT, _ERROR = 1, 3, 2


class _ModelName(NamedTuple):
    """A model's provider and name, as the GenAI conventions give them."""

    provider: str | None
    name: str | None


def export_otlp(run: ExportedRun) -> Iterator[bytes]:
    """Yield one JSON document, with a trace for each episode."""
    conversations, now = RunConversations(run), time.time_ns()
    resource = {"attributes": _attributes({"service.name": "misstep", "misstep.suite": run.name})}
    yield b'{"resourceSpans":['
    for number, episode in enumerate(conversations):
        model = _model_name(conversations.model(episode), episode.is_imported)
        spans = _spans(episode, model, conversations.instructions(episode), now)
        scope = {"scope": {"name": "misstep"}, "spans": spans}
        yield (b"," if number else b"") + encode({"resource": resource, "scopeSpans": [scope]})
    yield b"]}\n"


def _model_name(given: str | None, is_imported: bool) -> _ModelName:
    """Split a model's name into its provider and the rest.

    In a run any prefix is a provider, perhaps a plug-in's. In a trace it may be part of the name.
    """
    prefix, slash, name = (given or "").partition("/")
    if prefix in BUILT_IN or (slash and not is_imported):
        return _ModelName(provider_info(prefix).otel_name, name or given)
    return _ModelName(None, given)


def _spans(episode: Episode, model: _ModelName, system: str, now: int) -> list[JsonObject]:
    key = [episode.task, episode.faults, episode.trial, now]
    trace = hashlib.sha256(encode(key)).hexdigest()[:32]
    about = {f"misstep.{n}": getattr(episode, n) for n in ("task", "trial", "faults", "outcome")}
    about["gen_ai.provider.name"] = model.provider
    about[MARKS_KEY] = marks_of(episode)
    root = {
        "name": "invoke_agent",
        "kind": _INTERNAL,
        "attributes": _attributes({"gen_ai.operation.name": "invoke_agent", **about}),
    }
    spans = [root, *_steps(episode, model, system)]
    for place, span in enumerate(spans):
        span |= {
            "traceId": trace,
            "spanId": f"{place + 1:016x}",
            "parentSpanId": root["spanId"] if place else "",
            "startTimeUnixNano": str(now + place * _SPAN_NANOSECONDS),
            "endTimeUnixNano": str(now + (place + 1 if place else len(spans)) * _SPAN_NANOSECONDS),
        }
    return spans


def _steps(episode: Episode, model: _ModelName, system: str) -> Iterator[JsonObject]:
    history = [_message("system", [_text(system)])] if system else []
    for turn in exported_turns(episode.events):
        if turn.actor == "user":
            history.append(_message("user", [_text(turn.text)]))
            continue
        reply = _message("assistant", list(_parts(turn)))
        yield _chat_span(turn, history, reply, model)
        history.append(reply)
        for key, call in turn.calls.items():
            yield _tool_span(key, call)
            if call.result is not None:
                result = {"type": "tool_call_response", "id": key, "response": call.result}
                history.append(_message("tool", [result]))


def _chat_span(
    turn: ExportedTurn, history: list[Json], reply: JsonObject, model: _ModelName
) -> JsonObject:
    finish = {"finish_reason": "tool_call" if turn.calls else "stop"}
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": model.name,
        "gen_ai.input.messages": history,
        "gen_ai.output.messages": [reply | finish],
        **(_tokens(turn.usage) if turn.usage else {}),
    }
    name = f"chat {model.name}" if model.name else "chat"
    return {"name": name, "kind": _CLIENT, "attributes": _attributes(attributes)}


def _tokens(usage: Usage) -> JsonObject:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        CACHE_READ: usage.cached_tokens or None,
        **dict.fromkeys(CACHE_WRITE, usage.cache_write_tokens or None),
        CACHE_WRITE_1H: usage.cache_write_1h_tokens or None,
    }


def _tool_span(call_id: str, call: Call) -> JsonObject:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.tool,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": arguments_of(call),
        "gen_ai.tool.call.result": call.result,
    }
    return {
        "name": f"execute_tool {call.tool}",
        "kind": _INTERNAL,
        "attributes": _attributes(attributes),
        "status": {} if call.error is None else {"code": _ERROR, "message": call.error},
    }


def _parts(turn: ExportedTurn) -> Iterator[JsonObject]:
    if turn.reasoning:
        yield {"type": "reasoning", "content": turn.reasoning}
    if turn.text:
        yield _text(turn.text)
    for key, call in turn.calls.items():
        arguments = call.args or arguments_of(call)
        yield {"type": "tool_call", "id": key, "name": call.tool, "arguments": arguments}


def _text(text: str) -> JsonObject:
    return {"type": "text", "content": text}


def _message(role: str, parts: list[JsonObject]) -> JsonObject:
    return {"role": role, "parts": parts}


def _attributes(values: JsonObject) -> list[JsonObject]:
    return [{"key": k, "value": _typed(value)} for k, value in values.items() if value is not None]


def _typed(value: Json) -> JsonObject:
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"stringValue": value if isinstance(value, str) else encode(value).decode()}
