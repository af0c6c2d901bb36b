"""Reading ToolMaze's trace files, `<task_id>_<mode>_inference.json`."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from misstep.benchmarks.toolmaze.world import Recordings, as_faulted, as_response, clean_output
from misstep.core.errors import InputError, unknown
from misstep.core.records import NO_FAULT, Call, Episode, Event, Message, Usage
from misstep.core.values import Json, JsonObject
from misstep.core.world import Tools
from misstep.plans.expressions import as_text
from misstep.traces.base import ReadContext, Trace


class _TraceToolCall(Struct):
    name: str = ""
    id: str | None = None
    arguments: Any = None


class _TraceMessage(Struct):
    role: str
    content: Any = None
    tool_call: _TraceToolCall | None = None
    name: str | None = None
    call_id: str | None = None
    metadata: JsonObject | None = None


class _TraceTokens(Struct):
    input_tokens: int = 0
    output_tokens: int = 0


class _InferenceFile(Struct):
    task_id: str
    mode: str
    messages: list[_TraceMessage]
    tokens: _TraceTokens | None = None


def read_trace(document: Json, origin: ReadContext) -> Iterator[Trace | InputError]:
    """Yield the one episode of a trace file, with its task from `--data`."""
    file = msgspec.convert(document, _InferenceFile)
    given = origin.suite
    suite = given if given and given.name.startswith("toolmaze") else origin.load_suite("toolmaze")
    if file.task_id not in suite.fingerprints:
        raise origin.error(unknown("task", file.task_id, suite.fingerprints))
    task = suite.task(file.task_id)
    if file.mode not in task.data.modes:
        raise origin.error(f"--data has no file for {file.task_id} in mode {file.mode}")
    events = _events(file, task.data.tools, task.data.recordings)
    first = next((event for event in events if event.actor == "agent"), None)
    if first and file.tokens and file.tokens != _TraceTokens():  # upstream keeps only the totals
        first.usage = Usage(file.tokens.input_tokens, file.tokens.output_tokens)
    episode = Episode(task=task.id, faults=file.mode, events=events)
    yield Trace(episode=episode, suite=suite, task=task)


def _events(file: _InferenceFile, tools: Tools, recordings: Recordings) -> list[Event]:
    events: list[Event] = []
    waiting: dict[str | None, tuple[int, _TraceToolCall]] = {}  # by id, with its message's place
    turn = 0
    for source, message in enumerate(file.messages):
        turn += message.role == "assistant"
        if message.role == "tool":
            key = message.call_id if message.call_id in waiting else next(reversed(waiting), None)
            place, request = waiting.pop(key, (source, _TraceToolCall()))
            call = _call(request, message, file.mode, recordings)
            call.turn, call.source = turn, place
            call.writes = call.tool in tools and tools[call.tool].writes
            events.append(call)
        elif message.role in ("user", "assistant"):
            if message.tool_call:
                waiting[message.tool_call.id] = source, message.tool_call
            if message.content:
                events.append(_message(message, turn, source))
    return events


def _message(message: _TraceMessage, turn: int, source: int) -> Message:
    return Message(
        actor="user" if message.role == "user" else "agent",
        text=as_text(message.content),
        aside=message.tool_call is not None,
        turn=turn,
        source=source,
    )


def _call(
    request: _TraceToolCall, result: _TraceMessage, mode: str, recordings: Recordings
) -> Call:
    tool = result.name or request.name
    args = request.arguments if isinstance(request.arguments, dict) else {}
    response = as_response(result.content)
    if mode != NO_FAULT and (result.metadata or {}).get("perturbation_status") == "perturbed":
        response = as_faulted(result.content, mode, clean_output(tool, args, recordings))
    return Call(
        actor="agent",
        tool=tool,
        args=args,
        id=request.id or "",
        result=response.text,
        error=response.error,
        fault=response.fault,
    )
