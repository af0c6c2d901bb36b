"""A conversation: a list of messages, or a request or state that holds one."""

from collections.abc import Iterator
from itertools import chain

from misstep.core.values import Json, JsonObject
from misstep.traces import marks
from misstep.traces.formats import Origin, Reader, Trace
from misstep.traces.loose import count, first, label, listing, mapping
from misstep.traces.messages import is_message, read_messages, text_of
from misstep.traces.transcript import Transcript
from misstep.traces.usage import usage_in

_LISTS = ("messages", "input", "contents", "items", "conversation", "history", "trajectory")
# Where a log or a LangGraph checkpoint keeps the object that holds the messages.
_HOLDERS = ("request", "body", "values", "channel_values", "state", "outputs", "output")


def _holds_messages(data: Json) -> bool:
    return isinstance(data, list) and any(map(is_message, data[:20]))


def _request(data: Json) -> JsonObject:
    """The object that holds the conversation; empty if there is none."""
    if not isinstance(data, dict):
        return {"messages": data} if _holds_messages(data) else {}
    for holder in chain([data], map(data.get, _HOLDERS)):
        if isinstance(holder, dict) and any(_holds_messages(holder.get(key)) for key in _LISTS):
            return holder
    return data if _reply(data) else {}


def _response(data: Json) -> Json:
    """The response that was stored beside its request; else the record itself."""
    response = mapping(data, "response") or data
    return mapping(response, "body") or response


def _reply(data: Json) -> list[Json]:
    """The messages of a record's response."""
    response = _response(data)
    if choices := listing(response, "choices"):
        return [{**mapping(choices[0], "message"), "role": "assistant"}]
    if response is not data and is_message(response):
        return [response]
    return output if _holds_messages(output := first(response, "output")) else []


def _read(data: Json, origin: Origin) -> Iterator[Trace]:
    request, transcript = _request(data), Transcript()
    held = (request[key] for key in _LISTS if _holds_messages(request.get(key)))
    messages: list[Json] = next(held, [])
    if not messages and isinstance(prompt := request.get("input"), str):
        transcript.hear(prompt)
    if system := first(request, "system", "instructions"):
        transcript.instructions.append(text_of(system))
    response = _response(data)
    names = (label(part, "model", "modelId", "modelVersion") for part in (request, data, response))
    transcript.model = next(filter(None, names), "")
    transcript.offer(first(request, "tools", "functions"))
    read_messages([*messages, *_reply(data)], transcript)
    about = {**mapping(data, "metadata"), **data} if isinstance(data, dict) else {}
    task = label(about, "task_id", "task", "custom_id", "id")
    trace = transcript.trace(task, count(about, "trial"))
    transcript.total_usage(usage_in(about) or usage_in(response))
    marks.restore_marks(trace.episode, about.get(marks.KEY))
    yield trace


READER = Reader(
    "OpenAI chat and Responses, Anthropic, Gemini, LangChain and LangGraph messages",
    lambda data: bool(_request(data)),
    _read,
    is_piece=is_message,
)
