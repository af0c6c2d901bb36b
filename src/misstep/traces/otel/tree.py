"""Putting spans in order, and finding the requests that two instrumentations both recorded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from misstep.core.records import Call, Event, Message, Usage
from misstep.core.values import digest
from misstep.files.json_files import MAX_TRACE_DEPTH
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import get_text
from misstep.traces.messages import read_message
from misstep.traces.otel.platforms import KIND
from misstep.traces.otel.spans import Span
from misstep.traces.otel.steps import (
    ModelSpan,
    ToolSpan,
    is_handoff,
    read_model_span,
    read_tool_span,
    span_kind,
)

_HELPERS = ("GUARDRAIL", "EVALUATOR", "RETRIEVER", "RERANKER", "EMBEDDING")
MAX_LOOKBACK = 16  # how many turns back a second record of one request or call is looked for


class SpanTree:
    """The spans of a trace and of any that ran within it, in order, with kinds and parents."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._by_id = {(span.trace, span.id): span for span in spans}
        self.kinds = {span: span_kind(span) for span in spans}
        self.spans = sorted(
            spans, key=lambda span: (span.start, len(list(self.ancestors(span))), span.end)
        )

    def ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(MAX_TRACE_DEPTH):  # parents may form a ring
            if (parent := self._by_id.get((span.trace, span.parent))) is None or parent is span:
                return
            yield (span := parent)

    def enclosing(self, span: Span) -> Span | None:
        """Return the nearest span round this one that is a model's, a tool's or an agent's."""
        return next((outer for outer in self.ancestors(span) if self.kinds[outer]), None)

    def is_inner(self, span: Span) -> bool:
        """Return whether a tool or a guardrail runs this span, out of the user's sight.

        An agent that was handed the conversation is not inner.
        """
        return any(
            (self.kinds[outer] == "tool" and not is_handoff(outer))
            or get_text(outer.attributes, KIND) in _HELPERS
            for outer in self.ancestors(span)
        )

    def outermost(self) -> Iterator[Span]:
        """Yield the spans that stand for the whole run: its root's, and its agent's."""
        for span in self.spans:
            if self.kinds[span] in ("model", "tool") or self.enclosing(span):
                continue
            is_part = any(KIND in outer.attributes for outer in self.ancestors(span))
            is_helper = get_text(span.attributes, KIND) in _HELPERS
            if self.kinds[span] or not (is_part or is_helper):
                yield span

    def is_unfinished(self) -> bool:
        """Return whether a span's parent is still to come. A span is sent when it ends."""
        children = (span for span in self.spans if span.parent and span.has_local_parent)
        return any((span.trace, span.parent) not in self._by_id for span in children)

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


def overlap(one: Span, other: Span) -> bool:
    return one.start < other.end and other.start < one.end


def _without_duplicates(requests: list[ModelSpan]) -> list[ModelSpan]:
    kept: list[ModelSpan] = []
    for request in requests:
        recent = range(max(0, len(kept) - MAX_LOOKBACK), len(kept))
        duplicate = next((n for n in recent if _are_duplicates(kept[n], request)), None)
        if duplicate is None:
            kept.append(request)
        else:
            kept[duplicate] = _merge_duplicates(kept[duplicate], request)
    return kept


def _are_duplicates(one: ModelSpan, other: ModelSpan) -> bool:
    ids = {e.span.attributes.get("gen_ai.response.id") for e in (one, other)} - {None}
    sizes = {e.usage.output_tokens for e in (one, other) if e.usage}
    if len(ids) > 1 or len(sizes) > 1 or not overlap(one.span, other.span):
        return False
    replies = _reply_events(one), _reply_events(other)
    contents = [list(map(content_key, events)) for events in replies]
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


def content_key(event: Event) -> str:
    """Return what is the same in any two records of an event."""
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
