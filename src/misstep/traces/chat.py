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
from misstep.traces.builder import TraceBuilder
from misstep.traces.conversations import RunConversations, export_metadata, openai_messages
from misstep.traces.exchanges import Exchange, find_request, is_any_message, read_exchange
from misstep.traces.histories import History, instructions_of
from misstep.traces.json_access import as_text, get_count, get_first, get_object, get_text
from misstep.traces.messages import read_numbered
from misstep.traces.sessions import Session, SessionPool
from misstep.traces.usage import find_usage

_SESSION_KEYS = (
    *("conversation_id", "conversationId", "thread_id", "threadId"),
    *("session_id", "sessionId", "chat_id", "chatId", "conversation"),
)
# A record with none of these has no such id, in itself or in what it holds.
_TYING_KEYS = frozenset(
    (
        *_SESSION_KEYS,
        "id",
        "previous_response_id",
        "metadata",
        "requestMetadata",
        "request",
        "body",
        "response",
    )
)
_TIME_KEYS = ("timestamp", "created_at", "createdAt", "created", "startTime", "start_time")


def _session(data: Json) -> str:
    """Return the id of the conversation that a record or a message belongs to, if it gives one."""
    if isinstance(data, list):
        return _session(data[-1]) if data else ""
    request = get_object(data, "request", "body")
    holders = (
        data,
        get_first(data, "metadata", "requestMetadata"),
        request,
        request.get("metadata"),
    )
    for given in (get_first(holder, *_SESSION_KEYS) for holder in holders if holder):
        if name := get_text({"id": given}, "id") or get_text(given, "id"):
            return name
    return ""


def _ids(data: Json) -> list[str]:
    """Return the ids that tie a record to others. Attempts at a task stay apart."""
    if isinstance(data, dict) and _TYING_KEYS.isdisjoint(data):
        return []
    response = get_first(data, "response") or data
    own = get_text(response, "id")
    ids = [_session(data), own if own.startswith("resp_") else "", _previous(data)]
    if not any(ids):
        return []
    about = _about(data)
    attempt = f"{get_text(about, 'task_id', 'task')}\n{get_count(about, 'trial')}"
    return [f"{name}\n{attempt}" for name in ids if name]


def _about(data: Json) -> JsonObject:
    return {**get_object(data, "metadata"), **data} if isinstance(data, dict) else {}


def _previous(data: Json) -> str:
    holders = (data, get_first(data, "request", "body"), get_first(data, "response"))
    return next(filter(None, (get_text(each, "previous_response_id") for each in holders)), "")


def _read(data: Json, context: ReadContext) -> Iterator[Trace]:
    records = data.records if isinstance(data, Session) else [data]
    if len(records) > 1:
        yield _read_records(_in_time_order(records), _session(records[0]))
        return
    data = records[0]
    conversations: dict[str, list[Json]] = {}
    for each in data if isinstance(data, list) else ():  # as in a table of messages
        conversations.setdefault(_session(each), []).append(each)
    if len(conversations) > 1 and "" not in conversations and all(map(_is_row, data)):
        yield from (_read_records([rows], name) for name, rows in conversations.items())
    else:
        yield _read_records([data], "")


def _is_row(message: JsonObject) -> bool:
    """Return whether a message stands alone. A list of Pydantic AI's is always one history."""
    return "kind" not in message


def _in_time_order(records: list[Json]) -> list[Json]:
    times = [get_first(each, *_TIME_KEYS) for each in records]
    if {type(time) for time in times} in ({str}, {int}, {float}, {int, float}):
        return [records[place] for place in sorted(range(len(records)), key=times.__getitem__)]
    return records


def _read_records(records: list[Json], session: str) -> Trace:
    """Return one conversation's records as a trace."""
    builder, exchanges = TraceBuilder(), list(map(read_exchange, records))
    if len(exchanges) == 1:
        _read_exchange(exchanges[0], exchanges[0].history, builder)
    else:
        _read_requests(exchanges, builder)
    if _previous(records[0]):
        builder.gaps.append("it continues a response that the log does not hold")
    about, last = _about(records[0]), exchanges[-1]
    task = get_text(about, "task_id", "task") or session or get_text(about, "custom_id", "id")
    trace = builder.build(task, get_count(about, "trial"))
    episode = trace.episode
    restore_marks(episode, about.get(MARKS_KEY))
    if last.response is not records[-1] and (error := get_first(last.response, "error")):
        episode.outcome, episode.stop = "errored", "error"
        episode.error = get_text(error, "message") or as_text(error)
    return trace


def _read_requests(exchanges: list[Exchange], into: TraceBuilder) -> None:
    """Read each request's new messages. One with its own prompt and history is a sub-agent's."""
    main = History()
    histories = {instructions_of(exchanges[0]): main}
    for exchange in exchanges:
        prompt = instructions_of(exchange)
        if prompt not in histories:
            is_main = not prompt.strip() or main.shares_a_message(exchange)
            histories[prompt] = main if is_main else History()
        new = histories[prompt].add(exchange)
        if histories[prompt] is main:
            _read_exchange(exchange, new, into)
            continue
        start, instructions = len(into.events), into.instructions[:]
        _read_exchange(exchange, new, into)
        into.events[start:] = [event for event in into.events[start:] if event.actor == "agent"]
        into.instructions = instructions
        into.mark_aside(start)
        into.gaps.append(
            "a request with a prompt and history of its own was taken for a sub-agent's"
        )


def _read_exchange(exchange: Exchange, new: list[tuple[int, Json]], into: TraceBuilder) -> None:
    start = len(into.events)
    if system := exchange.system:
        into.instructions.append(system)
    into.model = into.model or exchange.model
    into.add_tools(exchange.tools)
    into.gaps += exchange.gaps
    after = exchange.history[-1][0] + 1 if exchange.history else 0
    read_numbered(chain(new, enumerate(exchange.replies, after)), into)
    usage = find_usage(exchange.about) or find_usage(exchange.response)
    if exchange.replies and not any(event.actor == "agent" for event in into.events[start:]):
        into.begin_turn(usage)  # an empty reply is paid for too
    into.end_turn()
    into.set_total_usage(usage, start)


READER = TraceReader(
    "messages of OpenAI, Anthropic, Gemini, Bedrock, LangChain, LangGraph, Vercel's AI SDK, "
    "Pydantic AI, AutoGen, ShareGPT and LLaMA-Factory",
    lambda data: bool(find_request(data)),
    _read,
    is_piece=is_any_message,
    pool=lambda: SessionPool(_ids),
    is_pooled=lambda data: bool(_ids(data)),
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
