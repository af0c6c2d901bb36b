"""Codex CLI's rollouts: items of the Responses API, among events that mostly repeat them.

Each sub-agent has a rollout of its own, which names its parent's.
"""

import heapq
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from misstep.core.records import Usage, calls_in
from misstep.core.values import Json, JsonObject, digest
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import get_first, get_object, get_text, parse_if_json
from misstep.traces.logs.common import lines_of, may_hold_content, message
from misstep.traces.messages import is_message, read_message
from misstep.traces.parts import parts_of, text_of
from misstep.traces.sessions import Session, SessionPool
from misstep.traces.usage import read_usage

_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_BOOKKEEPING = (
    *_LINES,
    *("world_state", "inter_agent_communication", "inter_agent_communication_metadata"),
)
_IGNORED_ITEMS = (
    *("ghost_snapshot", "compaction_summary", "context_compaction", "compaction_trigger"),
    "agent_message",  # from one agent to another
)
# What the program adds in the user's role: text wholly inside a tag, and a project's instructions.
_ADDED = re.compile(
    r"<([a-z_]+)\b[^>]*>.*</\1>|</?image\b[^>]*>|# AGENTS\.md instructions.*", re.DOTALL
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,9})$", re.MULTILINE)


class _Thread(Struct):
    """One agent's rollout."""

    about: JsonObject
    lines: list[JsonObject]

    @property
    def parent(self) -> str:
        return _parent(self.about)

    @property
    def is_sub_agent(self) -> bool:
        return bool(self.parent or get_first(self.about.get("source"), "subagent"))


class _Step(Struct):
    """A reply of the model's, or one input to it."""

    time: str
    items: list[JsonObject]
    is_reply: bool
    is_sub_agents: bool
    usage: Usage | None = None


def _is_line(data: Json) -> bool:
    if not isinstance(data, dict):
        return False
    return (data.get("type") in _LINES and "payload" in data) or _is_old_header(data)


def _is_old_header(line: JsonObject) -> bool:
    """Return whether this begins an early rollout, whose items have no wrapper."""
    keys = {"id", "timestamp", "instructions"}
    return ("record_type" in line and len(line) == 1) or keys <= line.keys() <= {*keys, "git"}


def _header(line: JsonObject) -> JsonObject:
    if line.get("type") == "session_meta":
        return get_object(line, "payload")
    return line if "id" in line and _is_old_header(line) else {}


def _parent(about: JsonObject) -> str:
    spawn = get_first(get_first(about.get("source"), "subagent"), "thread_spawn")
    return get_text(about, "parent_thread_id") or get_text(spawn, "parent_thread_id")


def _ids(lines: Json) -> set[str]:
    headers = filter(None, map(_header, lines_of(lines)))
    return {name for each in headers for name in (get_text(each, "id"), _parent(each)) if name}


def _read(files: Session, context: ReadContext) -> Iterator[Trace]:
    threads: dict[str, _Thread] = {}
    for each in chain(*map(_threads, files.records)):
        if (known := threads.setdefault(get_text(each.about, "id"), each)) is not each:
            held = set(map(digest, known.lines))  # a copy of the file, or a later part of it
            known.lines += [line for line in each.lines if digest(line) not in held]
    families: dict[str, list[_Thread]] = {}
    for name, thread in threads.items():
        root = _root_of(name, threads)
        family = families.setdefault(root, [])
        family.insert(0 if name == root else len(family), thread)
    for name, family in families.items():
        yield _read_family(family, name if len(families) > 1 else "")


def _root_of(name: str, threads: dict[str, _Thread]) -> str:
    """Return the id of a thread's furthest ancestor among these. Parents may form a ring."""
    seen = {name}
    while (parent := threads[name].parent) in threads and parent not in seen:
        seen.add(parent)
        name = parent
    return name


def _threads(record: Json) -> list[_Thread]:
    """Split a file at each header, but for the copy of its parent's that a fork holds."""
    threads = [_Thread({}, [])]
    for line in lines_of(record):
        about, last = _header(line), threads[-1]
        own = (last.parent, get_text(last.about, "id"), get_text(last.about, "forked_from_id"))
        if about and not last.about:
            last.about = about
        elif about and get_text(about, "id") not in own:
            threads.append(_Thread(about, []))
        threads[-1].lines.append(line)
    return threads


def _read_family(family: list[_Thread], task: str) -> Trace:
    """Read a thread, which comes first, with those of its sub-agents."""
    builder, about = TraceBuilder(), family[0].about
    instructions = get_first(about, "base_instructions", "instructions")
    if text := get_text(instructions, "text") or text_of(instructions):
        builder.instructions.append(text)
    seen: set[str] = set()
    steps = [_steps(thread, _own_lines(thread, seen), builder) for thread in family]
    for place, step in enumerate(heapq.merge(*steps, key=lambda step: step.time)):
        builder.source = place
        start = len(builder.events)
        if step.is_reply:
            builder.begin_turn(step.usage)
        for item in step.items:
            read_message(item, builder, begun=True)
        builder.end_turn()
        if step.is_sub_agents:
            builder.mark_aside(start)
    spawns = (call for _, call in calls_in(builder.events) if call.tool == "spawn_agent")
    if sum(isinstance(call.value, dict) for call in spawns) >= len(family):  # a refusal is text
        builder.gaps.append(
            "a sub-agent's calls are in a file that was not given; grade the folder"
        )
    builder.check_results()
    return builder.build(task)


def _own_lines(thread: _Thread, seen: set[str]) -> list[JsonObject]:
    """Return a thread's lines, without the history that a fork copies from an earlier thread."""
    keys = [digest(line.get("payload", line)) for line in thread.lines]
    own = [line for line, key in zip(thread.lines, keys, strict=True) if key not in seen]
    if not thread.is_sub_agent:
        seen.update(keys)
    return own


def _steps(thread: _Thread, lines: list[JsonObject], into: TraceBuilder) -> list[_Step]:
    payloads = [get_object(line, "payload") or line for line in lines]
    typed = {get_text(each, "message") for each in payloads if each.get("type") == "user_message"}
    steps: list[_Step] = []
    reply, total = None, None
    for line, payload in zip(lines, payloads, strict=True):
        kind, time = get_text(line, "type"), get_text(line, "timestamp")
        counts = get_object(payload, "info") if payload.get("type") == "token_count" else {}
        if counts and counts.get("total_token_usage", counts) != total:  # else it is a repeat
            total = counts.get("total_token_usage", counts)
            if reply is None or reply.usage:  # some versions write it before the reply
                steps.append(reply := _Step(time, [], True, thread.is_sub_agent))
            reply.usage = read_usage(counts.get("last_token_usage"))
        elif kind == "turn_context":
            into.model = into.model or get_text(payload, "model")
        elif kind == "response_item" or (payload is line and is_message(line)):
            if _is_reply(payload):
                if reply is None or steps[-1] is not reply:
                    steps.append(reply := _Step(time, [], True, thread.is_sub_agent))
                reply.items.append(payload)
            elif items := list(_inputs(payload, typed, thread.is_sub_agent)):
                steps.append(_Step(time, items, False, thread.is_sub_agent))
        elif kind not in _BOOKKEEPING and may_hold_content(line):
            into.add_unknown("a line", kind)
    return steps


def _is_reply(item: JsonObject) -> bool:
    kind = get_text(item, "type")
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call")


def _inputs(item: JsonObject, typed: Iterable[str], is_sub_agents: bool) -> Iterator[JsonObject]:
    """Yield an input to the model, less what the program or another agent put in it."""
    if "role" in item and is_sub_agents:
        return
    if item.get("role") == "user":
        texts = ((part, get_text(part, "text")) for part in parts_of(item))
        if own := [p for p, text in texts if text in typed or not _ADDED.fullmatch(text.strip())]:
            yield message("user", own)
    elif get_text(item, "type").endswith("_output"):
        yield {**item, "is_error": _has_failed(item.get("output"))}
    elif item.get("type") not in _IGNORED_ITEMS:
        yield item


def _has_failed(output: Json) -> bool:
    """Return whether a command's output gives an exit code other than 0."""
    if code := get_first(get_first(parse_if_json(output), "metadata"), "exit_code"):
        return bool(code)
    found = _EXIT_CODE.search(text_of(output).partition("\nOutput:")[0][:500])
    return found is not None and int(found[1]) != 0


READER = TraceReader(
    "Codex CLI's rollouts",
    lambda data: any(map(_is_line, lines_of(data)[:20])),
    _read,
    is_piece=_is_line,
    owns_file=True,
    pool=lambda: SessionPool(_ids),
)
