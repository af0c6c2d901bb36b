"""One trace's spans as steps in order, with each model request counted once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from misstep.core.records import Call, Event, Message, Usage
from misstep.core.values import digest
from misstep.traces.files import MOST_DEPTH
from misstep.traces.messages import read_message
from misstep.traces.spans.containers import Span
from misstep.traces.spans.exchanges import Exchange, exchange_of, kind_of
from misstep.traces.spans.tool_runs import ToolRun, tool_run_of
from misstep.traces.transcript import Transcript

NEARBY = 16  # how many turns back a second record of one request or call is looked for


class Tree:
    def __init__(self, spans: Sequence[Span]) -> None:
        self._by_id = {span.id: span for span in spans}
        self.kinds = {span: kind_of(span) for span in spans}
        self.spans = sorted(spans, key=lambda span: (span.start, len(list(self.ancestors(span)))))

    def ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(MOST_DEPTH):  # parents may form a ring
            if (parent := self._by_id.get(span.parent)) is None or parent is span:
                return
            yield (span := parent)

    def enclosing(self, span: Span) -> Span | None:
        """The nearest span round this one that is a model's, a tool's or an agent's."""
        return next((outer for outer in self.ancestors(span) if self.kinds[outer]), None)

    def in_tool(self, span: Span) -> bool:
        return any(self.kinds[outer] == "tool" for outer in self.ancestors(span))

    def steps(self) -> list[Exchange | ToolRun]:
        exchanges = {exchange.span: exchange for exchange in self._distinct_exchanges()}
        steps = (
            tool_run_of(span) if self.kinds[span] == "tool" else exchanges.get(span)
            for span in self.spans
        )
        return [step for step in steps if step]

    def _distinct_exchanges(self) -> list[Exchange]:
        """A framework and a client library may each record a request: nested, or side by side."""
        inside: dict[Span | None, list[Exchange]] = defaultdict(list)
        for span in reversed(self.spans):
            if self.kinds[span] == "model":
                own, inner = exchange_of(span), _without_twins(inside.pop(span, [])[::-1])
                # A span round several requests is no request itself.
                requests = [_merged(own, *inner)] if len(inner) < 2 else inner
                inside[self.enclosing(span)] += reversed(requests)
        # Two instrumentations need not share their parents.
        found = (exchange for exchanges in inside.values() for exchange in exchanges)
        return _without_twins(sorted(found, key=lambda exchange: exchange.span.start))


def overlap(one: Span, other: Span) -> bool:
    return one.start < other.end and other.start < one.end


def _without_twins(exchanges: list[Exchange]) -> list[Exchange]:
    kept: list[Exchange] = []
    for exchange in exchanges:
        recent = range(max(0, len(kept) - NEARBY), len(kept))
        twin = next((n for n in recent if _are_twins(kept[n], exchange)), None)
        if twin is None:
            kept.append(exchange)
        else:
            kept[twin] = _merged(kept[twin], exchange)
    return kept


def _are_twins(one: Exchange, other: Exchange) -> bool:
    ids = {e.span.attributes.get("gen_ai.response.id") for e in (one, other)} - {None}
    sizes = {e.usage.output_tokens for e in (one, other) if e.usage}
    if len(ids) > 1 or len(sizes) > 1 or not overlap(one.span, other.span):
        return False
    replies = _reply(one), _reply(other)
    if not replies[0] or [_gist(e) for e in replies[0]] != [_gist(e) for e in replies[1]]:
        return False
    return all(
        a.id == b.id or not (a.id and b.id)
        for a, b in zip(*replies, strict=True)
        if isinstance(a, Call) and isinstance(b, Call)
    )


def _reply(exchange: Exchange) -> list[Event]:
    transcript = Transcript()
    for message in exchange.outputs:
        read_message(message, transcript, begun=True)
    return transcript.events


def _gist(event: Event) -> str:
    if isinstance(event, Call):
        return digest([event.tool, event.args])
    return event.text.strip() if isinstance(event, Message) else ""


def _detail(usage: Usage | None) -> tuple[bool, int]:
    """How much a record tells of what a request cost: a stated cost, then the cache's tokens."""
    if usage is None:
        return False, -1
    return usage.cost is not None, usage.cached_tokens + usage.cache_write_tokens


def _merged(one: Exchange, other: Exchange | None = None) -> Exchange:
    """Two records of one request, with the fuller version of each part."""
    if other is None:
        return one
    fuller = max(one, other, key=lambda exchange: len(_reply(exchange)))
    return Exchange(
        one.span,
        one.inputs or other.inputs,
        fuller.outputs,
        other.tools or one.tools,
        max(one.usage, other.usage, key=_detail),
        other.model or one.model,
    )
