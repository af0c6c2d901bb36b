"""Finding the request and the response in a logged record, as each vendor and gateway writes it."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from misstep.core.values import Json, JsonObject
from misstep.traces.gaps import flagged_cuts
from misstep.traces.json_access import get_first, get_list, get_object, get_text, parse_if_json
from misstep.traces.logs import autogen, pydantic_ai, sharegpt
from misstep.traces.logs.common import Dialect, message
from misstep.traces.messages import is_message
from misstep.traces.parts import text_of

_DIALECTS = (pydantic_ai.DIALECT, autogen.DIALECT, sharegpt.DIALECT)
_LISTS = (
    *("messages", "input", "contents", "items", "conversation", "conversations"),
    *("history", "trajectory", "message_history", "message_thread", "all_messages"),
)
# Where a log, a LangGraph checkpoint or AutoGen's state keeps the object that holds the messages.
_HOLDERS = (
    *("request", "body", "values", "channel_values", "state", "outputs", "output"),
    *("llm_context", "task_result"),
)
_PLAIN_ROLES = ("system", "user", "assistant", "tool")
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")


class Exchange(NamedTuple):
    """What one record holds of a conversation. Messages are in the shared formats."""

    about: JsonObject  # the record's own fields, over those of its metadata
    request: JsonObject
    response: Json  # the record itself, if it stores none apart
    history: list[tuple[int, Json]]  # each message with its place in the record
    replies: list[Json]  # the response's messages
    gaps: list[str]

    @property
    def system(self) -> str:
        """The system prompt, where it is given apart from the messages."""
        given = get_first(self.request, *_SYSTEM_KEYS)
        given = given or get_first(self.request.get("config"), *_SYSTEM_KEYS)
        return text_of(get_first(given, "parts") or given)

    @property
    def tools(self) -> Json:
        holders = (self.request, get_first(self.request, "toolConfig"), self.request.get("config"))
        given = (get_first(holder, "tools", "functions") for holder in holders)
        return parse_if_json(next(filter(None, given), None))

    @property
    def model(self) -> str:
        keys = ("model", "modelId", "modelVersion", "model_version")
        names = (get_text(part, *keys) for part in (self.request, self.about, self.response))
        return next(filter(None, names), "").removeprefix("models/")


def is_any_message(data: Json) -> bool:
    """Return whether the data is a message, in a shared format or in a framework's own."""
    return is_message(data) or _dialect([data]) is not None


def read_exchange(data: Json) -> Exchange:
    """Return the parts of a record that holds a conversation."""
    request, response = find_request(data), find_response(data)
    held: list[Json] = next(
        (request[key] for key in _LISTS if _holds_messages(request.get(key))), []
    )
    if not held and (prompt := get_first(request, "input", "contents")):
        held = [prompt if is_message(prompt) else message("user", prompt)]
    # Gemini's SDK runs tools by itself, and gives the history that it came to.
    held = get_list(response, "automatic_function_calling_history") or held
    dialect = _dialect(held)
    history = list(dialect.translate(held) if dialect else enumerate(held))
    about = {**get_object(data, "metadata"), **data} if isinstance(data, dict) else {}
    replies = _replies(data, response)
    if chosen := get_text(about.get("chosen"), "value"):  # of a pair of preferences
        replies = [message("assistant", chosen)]
    gaps = flagged_cuts(about)
    if response is not data and not replies and not get_first(response, "error"):
        gaps.append("its response holds no reply in a known form")
    if get_first(about.get("output"), "outputBodyS3Path"):
        gaps.append("its response is stored in S3")
    return Exchange(about, request, response, history, replies, gaps)


def _dialect(messages: list[Json]) -> Dialect | None:
    objects = [each for each in messages if isinstance(each, dict) and not _is_plain(each)]
    if not objects:
        return None
    return next((each for each in _DIALECTS if any(map(each.is_message, objects))), None)


def _is_plain(data: JsonObject) -> bool:
    return data.get("role") in _PLAIN_ROLES and not isinstance(data.get("content"), list)


def _holds_messages(data: Json) -> bool:
    return isinstance(data, list) and any(map(is_any_message, data[:20]))


def find_request(data: Json) -> JsonObject:
    """Return the object that holds the conversation, or `{}` if there is none."""
    if not isinstance(data, dict):
        return {"messages": data} if _holds_messages(data) else {}
    if _holds_messages(data.get("messages")):
        return data
    team = get_object(data, "agent_states").values()  # AutoGen's, whose manager has the thread
    for holder in chain([data], map(data.get, _HOLDERS), _request_bodies(data), team):
        if isinstance(holder, dict) and any(_holds_messages(holder.get(key)) for key in _LISTS):
            return holder
    return next(_request_bodies(data), data) if _replies(data, find_response(data)) else {}


def _request_bodies(data: JsonObject) -> Iterator[JsonObject]:
    """Yield a request that is stored apart: as it is, as text, or in Bedrock's logs and batches."""
    request = parse_if_json(get_first(data, "request", "modelInput"))
    logged = get_first(data.get("input"), "inputBodyJson")
    bodies = (parse_if_json(get_first(request, "body")), request, logged)
    return (body for body in bodies if body and isinstance(body, dict))


def find_response(data: Json) -> Json:
    """Return the response that was stored beside its request, or else the record itself."""
    logged = get_first(get_first(data, "output"), "outputBodyJson")
    response = parse_if_json(get_first(data, "response", "modelOutput") or logged)
    response = parse_if_json(get_first(response, "body")) or response
    if isinstance(response, list) and response and get_list(response[0], "candidates"):
        return _joined_stream(response)
    return response or data


def _joined_stream(chunks: list[Json]) -> JsonObject:
    """Return the chunks of one of Gemini's streams as one response."""
    candidates = [each for chunk in chunks for each in get_list(chunk, "candidates")[:1]]
    parts: list[Json] = []
    for part in chain.from_iterable(get_list(each.get("content"), "parts") for each in candidates):
        last = parts[-1] if parts else {}
        if part.get("text") and last.get("text") and part.get("thought") == last.get("thought"):
            parts[-1] = {**last, "text": last["text"] + part["text"]}
        else:
            parts.append(part)
    return {**chunks[-1], "candidates": [{**candidates[-1], "content": {"parts": parts}}]}


def _replies(data: Json, response: Json) -> list[Json]:
    """Return the messages of a record's response."""
    output = get_first(response, "output")
    if first := next(iter(get_list(response, "choices", "candidates")), None):
        reply = get_object(first, "message", "content")
        reason = get_text(first, "finish_reason", "finishReason")
        return [{"finish_reason": reason, **reply, "role": "assistant"}] if reply or reason else []
    inner = get_first(output if response is data else output or response, "message")
    if is_message(inner):  # Bedrock's, or Ollama's
        return [{**inner, "stop_reason": get_first(response, "stopReason")}]
    if response is data:
        return output if _holds_messages(output) else []
    if isinstance(response, str):
        return [message("assistant", response)] if "request" in data or "messages" in data else []
    found = [response] if is_message(response) else output or response
    return found if _holds_messages(found) else []
