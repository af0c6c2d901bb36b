"""The reader of OpenTelemetry spans, on which the readers of other trees of runs are built."""

from collections.abc import Iterable, Iterator

from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.otel.assembler import Assembler
from misstep.traces.otel.pool import SpanPool
from misstep.traces.otel.spans import Span, holds_spans, spans_in
from misstep.traces.otel.tree import SpanTree


def read_conversation(traces: Iterable[list[Span]], context: ReadContext) -> Iterator[Trace]:
    """Yield the episode of one of a `SpanPool`'s records."""
    assembler = Assembler()
    for spans in traces:
        assembler.add(SpanTree(spans))
    yield assembler.build()


READER = TraceReader(
    "OpenTelemetry GenAI and OpenInference spans, as OTLP, Jaeger, Zipkin or a flat list",
    holds_spans,
    read_conversation,
    pool=lambda: SpanPool(spans_in),
)
