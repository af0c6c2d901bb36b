"""MLflow's traces, of versions 2 and 3: a trace's JSON, or a row of `search_traces`' table."""

from collections.abc import Iterator

from misstep.core.values import Json, JsonObject
from misstep.traces.base import TraceReader
from misstep.traces.json_access import get_first, get_list, get_object, get_text, parse_if_json
from misstep.traces.otel.attributes import attributes_of
from misstep.traces.otel.pool import SpanPool
from misstep.traces.otel.reader import read_conversation
from misstep.traces.otel.spans import Span, spans_in

_IDS = ("trace_id", "request_id")
_METADATA = ("trace_metadata", "request_metadata")


def _traces(data: Json) -> Iterator[tuple[JsonObject, list[Json]]]:
    """Yield what is said about each trace, and its spans."""
    if isinstance(data, list):
        for item in data:
            yield from _traces(item)
    elif isinstance(data, dict):
        about = get_object(data, "info", "trace_info") or data
        spans = get_list(data.get("data"), "spans") or get_list(data, "spans")
        is_ours = get_text(about, *_IDS) and any(key in about for key in _METADATA)
        if is_ours and (spans or "trace" not in data):
            yield about, spans
        elif inner := get_first(data, "traces", "trace"):
            yield from _traces(parse_if_json(inner))


def _spans_in(data: Json) -> Iterator[Span]:
    for about, records in _traces(data):
        trace = get_text(about, *_IDS)
        labels = attributes_of(about.get("tags")) | attributes_of(get_first(about, *_METADATA))
        session = get_text(labels, "mlflow.trace.session", "session_id")
        if not (spans := list(spans_in(list(map(parse_if_json, records))))):
            raise ValueError(f"the trace {trace} was saved without its spans")
        for span in spans:
            span.trace = trace
            if session:
                span.attributes["session.id"] = session
        yield from spans


READER = TraceReader(
    "MLflow's traces",
    lambda data: any(_traces(data)),
    read_conversation,
    pool=lambda: SpanPool(_spans_in),
)
