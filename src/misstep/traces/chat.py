"""Plain conversations: reading a list of messages or a record that holds one, and exporting one."""

from collections.abc import Iterator
from itertools import chain

from misstep.core.values import Json, JsonObject, encode
from misstep.models.formats.base import without_none
from misstep.traces.base import (
    MARKS_KEY,
    ExportedRun,
    ReadContext,
    Trace,
    TraceReader,
    restore_marks,
)
from misstep.traces.conversations import RunConversations, export_metadata, openai_messages
from misstep.traces.json_access import get_count, get_first, get_list, get_object, get_text
from misstep.traces.messages import TraceBuilder, is_message, read_messages, text_of
from misstep.traces.usage import find_usage

_LISTS = ("messages", "input", "contents", "items", "conversation", "history", "trajectory")
# Where a log or a LangGraph checkpoint keeps the object that holds the messages.
_HOLDERS = ("request", "body", "values", "channel_values", "state", "outputs", "output")


def _holds_messages(data: Json) -> bool:
    return isinstance(data, list) and any(map(is_message, data[:20]))


def _find_request(data: Json) -> JsonObject:
    """Return the object that holds the conversation, or `{}` if there is none."""
    if not isinstance(data, dict):
        return {"messages": data} if _holds_messages(data) else {}
    for holder in chain([data], map(data.get, _HOLDERS)):
        if isinstance(holder, dict) and any(_holds_messages(holder.get(key)) for key in _LISTS):
            return holder
    return data if _reply_messages(data) else {}


def _find_response(data: Json) -> Json:
    """Return the response that was stored beside its request, or else the record itself."""
    response = get_object(data, "response") or data
    return get_object(response, "body") or response


def _reply_messages(data: Json) -> list[Json]:
    """Return the messages of a record's response."""
    response = _find_response(data)
    if choices := get_list(response, "choices"):
        return [{**get_object(choices[0], "message"), "role": "assistant"}]
    if response is not data and is_message(response):
        return [response]
    return output if _holds_messages(output := get_first(response, "output")) else []


def _read(data: Json, context: ReadContext) -> Iterator[Trace]:
    request, builder = _find_request(data), TraceBuilder()
    held = (request[key] for key in _LISTS if _holds_messages(request.get(key)))
    messages: list[Json] = next(held, [])
    if not messages and isinstance(prompt := request.get("input"), str):
        builder.add_user_message(prompt)
    if system := get_first(request, "system", "instructions"):
        builder.instructions.append(text_of(system))
    response = _find_response(data)
    names = (
        get_text(part, "model", "modelId", "modelVersion") for part in (request, data, response)
    )
    builder.model = next(filter(None, names), "")
    builder.add_tools(get_first(request, "tools", "functions"))
    read_messages([*messages, *_reply_messages(data)], builder)
    about = {**get_object(data, "metadata"), **data} if isinstance(data, dict) else {}
    task = get_text(about, "task_id", "task", "custom_id", "id")
    trace = builder.build(task, get_count(about, "trial"))
    builder.set_total_usage(find_usage(about) or find_usage(response))
    restore_marks(trace.episode, about.get(MARKS_KEY))
    yield trace


READER = TraceReader(
    "OpenAI chat and Responses, Anthropic, Gemini, LangChain and LangGraph messages",
    lambda data: bool(_find_request(data)),
    _read,
    is_piece=is_message,
)


def export_openai(run: ExportedRun) -> Iterator[bytes]:
    """Yield each episode as a line that holds OpenAI chat messages."""
    conversations = RunConversations(run)
    for episode in conversations:
        messages = openai_messages(conversations.instructions(episode), episode.events)
        record = without_none(
            model=conversations.model(episode), messages=messages, metadata=export_metadata(episode)
        )
        yield encode(record) + b"\n"
