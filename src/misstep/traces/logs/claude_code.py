"""Claude Code's session files, and the stream of `claude -p` and the Agent SDK.

A reply is written a block on each line, and each line repeats the reply's usage. Lines in the
user's role also hold results, reminders, summaries and sub-agents' prompts.
"""

import heapq
import re
from collections.abc import Iterable, Iterator

from misstep.core.values import Json, JsonObject, digest
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import get_count, get_first, get_object, get_text
from misstep.traces.logs.common import lines_of, may_hold_content, message
from misstep.traces.messages import read_message
from misstep.traces.parts import parts_of, text_of
from misstep.traces.sessions import Session, SessionPool

_WITHOUT_SESSION = ("summary", "file-history-snapshot")  # a file may begin with these
# Types of line that have fields for words, and hold none of the conversation's.
_BOOKKEEPING = (
    *_WITHOUT_SESSION,
    *("system", "attachment", "progress", "queue-operation", "result", "stream_event"),
)
_ADDED_TAGS = (
    "system-reminder|ide_opened_file|ide_selection|task-notification|teammate-message"
    "|local-command-(?:stdout|stderr|caveat)|bash-(?:input|stdout|stderr)|user-prompt-submit-hook"
)
_ADDED = re.compile(
    rf"<({_ADDED_TAGS})\b.*?(?:</\1>|\Z)|^\[Request interrupted by user.*", re.DOTALL
)
_COMMAND = re.compile(r"<command-(name|args)>(.*?)(?:</command-\1>|\Z)", re.DOTALL)
_NOT_PEOPLE = ("task-notification", "peer", "coordinator", "channel")  # as `origin.kind`


def _is_line(data: Json) -> bool:
    if not isinstance(data, dict) or not (kind := get_text(data, "type")):
        return False
    if "sessionId" in data:
        is_said = "uuid" in data and bool(get_object(data, "message"))
        return (
            is_said or "isSidechain" in data or kind in (*_BOOKKEEPING, "permission-mode", "mode")
        )
    if "session_id" in data:
        return "parent_tool_use_id" in data or (kind, data.get("subtype")) == ("system", "init")
    return kind in _WITHOUT_SESSION and ("leafUuid" in data or "snapshot" in data)


def _session(line: Json) -> str:
    return get_text(line, "sessionId", "session_id")


def _ids(lines: Json) -> set[str]:
    return set(map(_session, lines_of(lines))) - {""}


def _read(files: Session, context: ReadContext) -> Iterator[Trace]:
    lines = heapq.merge(*map(lines_of, files.records), key=lambda line: get_text(line, "timestamp"))
    conversations = _conversations(lines)
    for session, own in conversations.items():
        if any(line.get("type") in ("user", "assistant") for line in own):
            yield _read_conversation(own, session if len(conversations) > 1 else "")


def _conversations(lines: Iterable[JsonObject]) -> dict[str, list[JsonObject]]:
    """Return the lines by session. One that was resumed under a new id stays with the first."""
    found: dict[str, list[JsonObject]] = {}
    by_session: dict[str, list[JsonObject]] = {}
    current: list[JsonObject] = []
    for line in lines:
        session = _session(line)
        if session and session not in by_session and line.keys() & {"uuid", "message", "subtype"}:
            if not found:
                found[session] = current
            elif not (get_text(line, "parentUuid", "logicalParentUuid") or _is_sub_agents(line)):
                current = found[session] = []
            by_session[session] = current
        current = by_session.get(session, current)
        current.append(line)
    return found


def _read_conversation(lines: list[JsonObject], task: str) -> Trace:
    builder, failure = TraceBuilder(), ""
    entries = _joined(_without_repeats(map(_unwrapped, lines)))
    for place, line in enumerate(entries):
        kind, start = get_text(line, "type"), len(builder.events)
        builder.source = place
        if kind == "assistant" and _is_synthetic(line):
            is_error = line.get("isApiErrorMessage") and not _is_sub_agents(line)
            failure = text_of(line["message"].get("content")) if is_error else failure
        elif kind == "assistant":
            read_message({**line["message"], "role": "assistant"}, builder)
            builder.end_turn()
            if _is_sub_agents(line):
                builder.mark_aside(start)
            failure = ""
        elif kind == "user":
            _read_input(line, entries[place + 1 : place + 2], builder)
        elif get_text(queued := line.get("attachment"), "commandMode") == "prompt":
            typed = {**line, **get_object(line, "attachment")}
            _read_input({**typed, "message": {"content": get_first(queued, "prompt")}}, [], builder)
        elif kind not in _BOOKKEEPING and may_hold_content(line):
            builder.add_unknown("a line", kind)
    builder.gaps += _losses(entries)
    builder.check_results()
    trace = builder.build(task)
    if failure:
        trace.episode.outcome, trace.episode.stop, trace.episode.error = "errored", "error", failure
    return trace


def _unwrapped(line: JsonObject) -> JsonObject:
    """Return the sub-agent's line that a line of progress holds, or else the line itself."""
    data = get_object(line, "data")
    if line.get("type") == "progress" and (inner := get_object(data, "message")).get("message"):
        return {**inner, "isSidechain": True, "agentId": data.get("agentId")}
    return line


def _without_repeats(lines: Iterable[JsonObject]) -> Iterator[JsonObject]:
    """Yield each line once. A resumed session's file begins with a copy of the earlier one."""
    seen = set()
    for line in lines:
        content = get_first(line.get("message"), "content") or line.get("attachment")
        key = (get_text(line, "uuid"), digest(content))
        if not (key[0] and key in seen):
            seen.add(key)
            yield line


def _joined(lines: Iterable[JsonObject]) -> list[JsonObject]:
    """Return the lines with each reply on one, at the place of its first."""
    joined: list[JsonObject] = []
    replies: dict[str, JsonObject] = {}
    for line in lines:
        said = get_object(line, "message")
        if line.get("type") != "assistant" or _is_synthetic(line):
            joined.append(line)
            if _is_persons(line) and isinstance(said.get("content"), str):
                replies.clear()  # a gateway may give every reply one id
        elif (reply_id := get_text(said, "id")) and (reply := replies.get(reply_id)):
            reply["content"] += parts_of(said)
            usages = (said.get("usage"), reply.get("usage"))
            reply["usage"] = max(filter(None, usages), key=_output_tokens, default=None)
            reply["stop_reason"] = said.get("stop_reason")
        else:
            replies[reply_id] = {**said, "content": parts_of(said)}
            joined.append({**line, "message": replies[reply_id]})
    return joined


def _output_tokens(usage: Json) -> int:
    return get_count(usage, "output_tokens")


def _is_synthetic(line: JsonObject) -> bool:
    return bool(line.get("isApiErrorMessage")) or line["message"].get("model") == "<synthetic>"


def _is_sub_agents(line: JsonObject) -> bool:
    return bool(line.get("isSidechain") or line.get("parent_tool_use_id"))


def _is_persons(line: JsonObject) -> bool:
    origin = get_text(line.get("origin"), "kind")
    is_added = any(map(line.get, ("isMeta", "isCompactSummary", "isSynthetic")))
    return not (is_added or origin in _NOT_PEOPLE or (_is_sub_agents(line) and origin != "human"))


def _read_input(line: JsonObject, following: list[JsonObject], into: TraceBuilder) -> None:
    """Read a line's results, and those of its words that a person wrote to the agent."""
    parts, words = parts_of(get_object(line, "message")), []
    if results := [part for part in parts if part.get("type") == "tool_result"]:
        read_message(message("tool", results), into)
    # A command that the program answers by itself, such as /model, never reaches the agent.
    answers = (get_first(each.get("message") or each, "content") for each in following)
    is_local = any(text_of(answer).startswith("<local-command-std") for answer in answers)
    for part in parts if _is_persons(line) else ():
        if part.get("type") == "tool_result":
            continue
        if "text" not in part:
            words.append(part)
        elif (text := get_text(part, "text").lstrip()).startswith("<command-"):
            if not is_local:
                words.append({"text": " ".join(said for _, said in _COMMAND.findall(text)).strip()})
        elif text := _ADDED.sub("", text).strip():
            words.append({"text": text})
    if words:
        read_message(message("user", words), into)


def _losses(lines: list[JsonObject]) -> Iterator[str]:
    results = (get_object(line, "toolUseResult", "tool_use_result") for line in lines)
    busy = (result for result in results if result.get("totalToolUseCount") != 0)
    started = {get_text(result, "agentId") for result in busy} - {""}
    held = [line for line in lines if _is_sub_agents(line)]
    is_stream = any(line.get("parent_tool_use_id") for line in held)  # it does not name agents
    if not is_stream and started - {get_text(line, "agentId") for line in held}:
        yield "a sub-agent's calls are in a file that was not given; grade the session's folder"
    spoken = (line for line in lines if line.get("type") in ("user", "assistant"))
    if next(spoken).get("isCompactSummary"):
        yield "it begins with a summary of an earlier part"


READER = TraceReader(
    "Claude Code's sessions and streams",
    lambda data: any(map(_is_line, lines_of(data)[:20])),
    _read,
    is_piece=_is_line,
    owns_file=True,
    pool=lambda: SessionPool(_ids),
)
