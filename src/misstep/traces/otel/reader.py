"""Assembling an episode from one trace's spans.

A call may show in a model's output, in a tool's span or two, and in every later input. The first of
these that is not history makes the call; the others only fill in its result.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeGuard

from misstep.core.errors import InputError
from misstep.core.records import Call, Event, Message, Usage, calls_in
from misstep.core.values import Json, digest
from misstep.files.json_files import MAX_TRACE_DEPTH
from misstep.traces.base import MARKS_KEY, ReadContext, Trace, TraceReader, restore_marks
from misstep.traces.json_access import as_text, get_count, get_first, get_text, parse_if_json
from misstep.traces.messages import MAX_OPEN_CALLS, OpenCalls, TraceBuilder, read_message
from misstep.traces.otel.spans import (
    UNNAMED,
    ModelSpan,
    Span,
    ToolSpan,
    holds_spans,
    read_model_span,
    read_tool_span,
    span_kind,
    spans_in,
)

# How agents that act in text, as smolagents' and ReAct's do, are told what came of it.
_OBSERVATION = re.compile(r"(Call id: \S+\s+)?(Observation:\s*|(?=Error:))")

_MAX_LOOKBACK = 16  # how many turns back a second record of one request or call is looked for


def _read(data: Json, context: ReadContext) -> Iterator[Trace | InputError]:
    traces: dict[str, list[Span]] = defaultdict(list)
    for span in spans_in(data):
        traces[span.trace].append(span)
    trees = {name: SpanTree(spans) for name, spans in traces.items()}
    trees = {name: tree for name, tree in trees.items() if _is_about_an_agent(tree)}
    if not trees:
        raise ValueError("none of its spans has GenAI or OpenInference attributes")
    for name, tree in trees.items():
        try:
            yield _SpanAssembler(tree).build(name if len(trees) > 1 else "")
        except ValueError as error:
            yield context.error(f"trace {name}: {error}")


READER = TraceReader(
    "OpenTelemetry GenAI and OpenInference spans, as OTLP JSON, Jaeger, Zipkin or a flat list",
    holds_spans,
    _read,
    is_piece=holds_spans,
)


# Ordering the spans


class SpanTree:
    """The spans of one trace, in order of their start, with their kinds and parents."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._by_id = {span.id: span for span in spans}
        self.kinds = {span: span_kind(span) for span in spans}
        self.spans = sorted(spans, key=lambda span: (span.start, len(list(self.ancestors(span)))))

    def ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(MAX_TRACE_DEPTH):  # parents may form a ring
            if (parent := self._by_id.get(span.parent)) is None or parent is span:
                return
            yield (span := parent)

    def enclosing(self, span: Span) -> Span | None:
        """Return the nearest span round this one that is a model's, a tool's or an agent's."""
        return next((outer for outer in self.ancestors(span) if self.kinds[outer]), None)

    def in_tool(self, span: Span) -> bool:
        return any(self.kinds[outer] == "tool" for outer in self.ancestors(span))

    def steps(self) -> list[ModelSpan | ToolSpan]:
        """Return the model requests and tool runs, in order."""
        requests = {request.span: request for request in self._distinct_requests()}
        steps = (
            read_tool_span(span) if self.kinds[span] == "tool" else requests.get(span)
            for span in self.spans
        )
        return [step for step in steps if step]

    def _distinct_requests(self) -> list[ModelSpan]:
        """Return each request once. A framework and a client library may both record it."""
        inside: dict[Span | None, list[ModelSpan]] = defaultdict(list)
        for span in reversed(self.spans):
            if self.kinds[span] == "model":
                own, inner = read_model_span(span), _without_duplicates(inside.pop(span, [])[::-1])
                # A span round several requests is no request itself.
                requests = [_merge_duplicates(own, *inner)] if len(inner) < 2 else inner
                inside[self.enclosing(span)] += reversed(requests)
        # Two instrumentations need not share their parents.
        found = (request for requests in inside.values() for request in requests)
        return _without_duplicates(sorted(found, key=lambda request: request.span.start))


def _is_about_an_agent(tree: SpanTree) -> bool:
    kinds = (get_text(span.attributes, "openinference.span.kind") for span in tree.spans)
    return any(tree.kinds.values()) or any(kind in ("CHAIN", "RETRIEVER") for kind in kinds)


def _overlap(one: Span, other: Span) -> bool:
    return one.start < other.end and other.start < one.end


def _without_duplicates(requests: list[ModelSpan]) -> list[ModelSpan]:
    kept: list[ModelSpan] = []
    for request in requests:
        recent = range(max(0, len(kept) - _MAX_LOOKBACK), len(kept))
        duplicate = next((n for n in recent if _are_duplicates(kept[n], request)), None)
        if duplicate is None:
            kept.append(request)
        else:
            kept[duplicate] = _merge_duplicates(kept[duplicate], request)
    return kept


def _are_duplicates(one: ModelSpan, other: ModelSpan) -> bool:
    ids = {e.span.attributes.get("gen_ai.response.id") for e in (one, other)} - {None}
    sizes = {e.usage.output_tokens for e in (one, other) if e.usage}
    if len(ids) > 1 or len(sizes) > 1 or not _overlap(one.span, other.span):
        return False
    replies = _reply_events(one), _reply_events(other)
    contents = [list(map(_content_key, events)) for events in replies]
    if not contents[0] or contents[0] != contents[1]:
        return False
    return all(
        a.id == b.id or not (a.id and b.id)
        for a, b in zip(*replies, strict=True)
        if isinstance(a, Call) and isinstance(b, Call)
    )


def _reply_events(request: ModelSpan) -> list[Event]:
    builder = TraceBuilder()
    for message in request.outputs:
        read_message(message, builder, begun=True)
    return builder.events


def _content_key(event: Event) -> str:
    if isinstance(event, Call):
        return digest([event.tool, event.args])
    return event.text.strip() if isinstance(event, Message) else ""


def _usage_rank(usage: Usage | None) -> tuple[bool, int]:
    """Rank a record by what it tells of the cost: a stated cost, then the cache's tokens."""
    if usage is None:
        return False, -1
    return usage.cost is not None, usage.cached_tokens + usage.cache_write_tokens


def _merge_duplicates(one: ModelSpan, other: ModelSpan | None = None) -> ModelSpan:
    """Merge two records of one request, keeping the fuller version of each part."""
    if other is None:
        return one
    fuller = max(one, other, key=lambda request: len(_reply_events(request)))
    return ModelSpan(
        one.span,
        one.inputs or other.inputs,
        fuller.outputs,
        other.tools or one.tools,
        max(one.usage, other.usage, key=_usage_rank),
        other.model or one.model,
    )


# Assembling the episode


class _PastResult(NamedTuple):
    """A tool's result, as a later request's input repeats it."""

    place: int  # how many events came before it
    call_id: str
    content: Json
    failed: bool
    tool: str


class _InputHistory(TraceBuilder):
    """The conversation in a request's input. Only its results and last messages can be new."""

    def __init__(self, messages: list[Json]) -> None:
        super().__init__()
        self.results: list[_PastResult] = []
        for message in messages:
            with suppress(ValueError):
                read_message(message, self)
        by_agent = [place for place, event in enumerate(self.events) if event.actor == "agent"]
        self.replied = by_agent[-1] + 1 if by_agent else 0  # the place after its last reply
        said = [(place, e) for place, e in enumerate(self.events) if isinstance(e, Message)]
        self.first_message = next((event.text for _, event in said if event.actor == "user"), "")
        self.new_messages = [(place, event.text) for place, event in said if place >= self.replied]

    def add_result(self, call_id: str, result: Json, failed: bool = False, tool: str = "") -> None:
        self.results.append(_PastResult(len(self.events), call_id, result, failed, tool))


class _SpanAssembler:
    """Builds the episode of one span tree."""

    def __init__(self, tree: SpanTree) -> None:
        self.tree, self.builder = tree, TraceBuilder()
        self.steps = tree.steps()
        # Asked for by the model, and not yet seen in a tool's span.
        self.awaited = OpenCalls()
        self.runs: dict[Span, tuple[ToolSpan, Call]] = {}
        self.last: ModelSpan | None = None
        self.first_message: str | None = None  # the first message of the main conversation
        self.seen_messages: set[tuple[int, str]] = set()

    def build(self, name: str) -> Trace:
        builder = self.builder
        if prompt := self._stated_prompt():
            builder.add_user_message(prompt)
        for step in self.steps:
            if isinstance(step, ModelSpan):
                self._add_request(step)
            else:
                self._add_tool_run(step)
        if not builder.events or not _is_reply(builder.events[-1]):
            self._add_stated_answer()
        self._mark_unseen()
        root = self.tree.spans[0].attributes
        trace = builder.build(
            get_text(root, "misstep.task") or name, get_count(root, "misstep.trial")
        )
        restore_marks(trace.episode, parse_if_json(root.get(MARKS_KEY)))
        return trace

    def _outermost(self) -> Iterator[Span]:
        tree = self.tree
        return (s for s in tree.spans if tree.kinds[s] in ("agent", "") and not tree.enclosing(s))

    def _stated_prompt(self) -> str:
        """Return what the agent was given, which a framework may reword before a model sees it."""
        begun = self.steps[0].span.start if self.steps else math.inf
        for span in (s for s in self._outermost() if s.start <= begun):
            given = parse_if_json(span.attributes.get("input.value"))
            text = given if isinstance(given, str) else get_text(given, "task", "input", "query")
            if text and not text.startswith(("{", "[")):
                return text
            if news := _InputHistory(read_model_span(span).inputs).new_messages:
                return news[-1][1]
        return ""

    def _add_stated_answer(self) -> None:
        """Add the answer in the agent's own span, or all that it did if no step is traced."""
        for span in self._outermost():
            outputs = read_model_span(span).outputs
            for message in () if self.steps else outputs:
                read_message(message, self.builder)
            said = parse_if_json(get_first(span.attributes, "final_result", "output.value"))
            replies = filter(_is_reply, _InputHistory(outputs).events)
            answers = [said] if isinstance(said, str) else [reply.text for reply in replies]
            if answers and (self.steps or not outputs):
                self.builder.begin_turn()
                self.builder.add_text(answers[-1])
            if answers or outputs:
                return

    def _add_request(self, request: ModelSpan) -> None:
        builder, history = self.builder, _InputHistory(request.inputs)
        inner = self.tree.in_tool(request.span)
        if self.last and not self.last.outputs and not self.runs:
            self._recall_calls(history)
        self._take_results(history)
        self._add_new_messages(history, inner)
        builder.instructions = builder.instructions or history.instructions
        builder.model = builder.model or request.model
        builder.add_tools(request.tools)
        start = len(builder.events)
        builder.end_turn()
        builder.begin_turn(request.usage)
        for message in request.outputs:
            read_message(message, builder, begun=True)
        for _, call in calls_in(builder.events[start:]):
            self.awaited.add(call)
        if inner:
            builder.mark_aside(start)
        self.last = request

    def _take_results(self, history: _InputHistory) -> None:
        """Add the results in a request's input.

        An id may be reused, so the latest result goes first. Those with none go in order.
        """
        results = [result for result in reversed(history.results) if result.call_id]
        if not self.runs:
            results += [r for r in history.results if not r.call_id and r.place >= history.replied]
        for result in results:
            self.builder.add_result(result.call_id, result.content, result.failed, result.tool)

    def _recall_calls(self, history: _InputHistory) -> None:
        """Add the last reply's calls from the next input, where replies are not recorded."""
        turn = history.events[history.replied - 1].turn if history.replied else None
        for event in history.events:
            if isinstance(event, Call) and event.turn == turn:
                self.builder.add_call(event.id, event.tool, event.raw or event.args)

    def _add_new_messages(self, history: _InputHistory, inner: bool) -> None:
        """Add the user's new messages, but not a sub-agent's brief or the prompt once more."""
        builder = self.builder
        is_first = self.first_message is None and not inner and bool(history.new_messages)
        if is_first:
            self.first_message = history.first_message
        for place, text in history.new_messages:
            if history.replied and (observed := _OBSERVATION.match(text)):
                builder.add_result("", text[observed.end() :])
            elif (
                history.first_message == self.first_message
                and not inner
                and (place, text) not in self.seen_messages
            ):
                self.seen_messages.add((place, text))
                if not (is_first and any(event.actor == "user" for event in builder.events)):
                    builder.add_user_message(text)

    def _add_tool_run(self, run: ToolSpan) -> None:
        if (call := self._known_call(run)) is None:  # a code agent's, or its model is not traced
            if self.last is None:
                self.builder.begin_turn()
            call = self.builder.add_call(run.id, run.tool, run.args)
        self.runs[run.span] = (run, call)
        if not call.args and call.refusal is None:
            call.args = run.args or {}
        outcome = run.result if run.result is not None else run.error
        if call.result is None and outcome is not None:
            self.builder.set_result(call, outcome)
        call.error = call.error or run.error

    def _known_call(self, run: ToolSpan) -> Call | None:
        if outer := self._wrapped(run):
            return outer
        duplicate = self._beside(run)
        if duplicate and run.id:
            return duplicate
        return self._asked_for(run, duplicate) or duplicate

    def _wrapped(self, run: ToolSpan) -> Call | None:
        """Return the call of the tool span round this one, if both record the same run."""
        span = self.tree.enclosing(run.span)
        if span not in self.runs:
            return None
        outer, call = self.runs[span]
        if "mcp.method.name" in run.span.attributes and outer.tool.endswith(run.tool):
            return call
        return call if outer.tool == run.tool and _same_id(outer.id, run.id) else None

    def _asked_for(self, run: ToolSpan, duplicate: Call | None) -> Call | None:
        """Return the model's call for this run: by id, else by arguments, else by name alone."""
        fitting = [
            call
            for call in self.awaited
            if (run.id and call.id == run.id)
            or (call.tool == run.tool and (call.result is None or _same_args(run, call)))
        ]
        call = min(
            fitting,
            key=lambda c: (not run.id or c.id != run.id, not _same_args(run, c), -c.turn),
            default=None,
        )
        if call and duplicate and not _same_args(run, call):
            return None
        if call:
            self.awaited.discard(call)
        return call

    def _beside(self, run: ToolSpan) -> Call | None:
        """Return the call of a span that another instrumentation made at the same time."""
        for seen, (other, call) in enumerate(reversed(self.runs.values())):
            if call.turn < self.builder.turn - _MAX_LOOKBACK:
                break
            if seen == MAX_OPEN_CALLS:
                if _overlap(other.span, run.span):
                    raise ValueError(f"over the limit of {MAX_OPEN_CALLS:,} tools run at one time")
                break
            if other.tool != run.tool or not _overlap(other.span, run.span):
                continue
            foreign = _convention(other.span) != _convention(run.span)
            same = run.id == other.id if run.id and other.id else foreign
            if same and (run.args is None or _same_args(run, call)):
                return call
        return None

    def _mark_unseen(self) -> None:
        """Mark as asides all but the model's last message between two of the user's turns."""
        later = False
        for event in reversed(self.builder.events):
            if event.actor == "user":
                later = False
            elif isinstance(event, Message) and not event.aside:
                event.aside, later = later, True


def _is_reply(event: Event) -> TypeGuard[Message]:
    return isinstance(event, Message) and event.actor == "agent" and not event.aside


def _same_id(one: str, other: str) -> bool:
    return one == other or not (one and other)


def _same_args(run: ToolSpan, call: Call) -> bool:
    """Return whether the arguments match. A sole one may be recorded without its name."""
    one, other = run.args, call.args
    if one and len(one) == len(other) == 1 and UNNAMED in (*one, *other):
        return as_text(*one.values()) == as_text(*other.values())
    return digest(one) == digest(other)


def _convention(span: Span) -> tuple[bool, ...]:
    names = ("openinference.span.kind", "traceloop.span.kind", "gen_ai.tool.name")
    return tuple(span.attributes.get(name) is not None for name in names)
