"""Langfuse's traces and observations, as spans: from its API, its exports or an ingestion batch.

The API spells a field as `traceId`, and exports and the Python SDK as `trace_id`.
"""

from collections.abc import Iterator

from misstep.core.values import Json, JsonObject
from misstep.traces.base import TraceReader
from misstep.traces.json_access import get_first, get_list, get_object, get_text, parse_if_json
from misstep.traces.otel.attributes import attributes_of
from misstep.traces.otel.platforms import CHILDREN, decoded, with_shared_names
from misstep.traces.otel.pool import SpanPool
from misstep.traces.otel.reader import read_conversation
from misstep.traces.otel.spans import Span, read_error, read_moment

_HOLDERS = ("trace", "traces", "observations", "data", "batch")
_TRACE_IDS = ("traceId", "trace_id")
_STARTS = ("startTime", "start_time")
_SESSIONS = ("sessionId", "session_id")
_OF_A_TRACE = {"observations", "htmlPath", "html_path", "bookmarked"}
_EVENTS = ("trace", "span", "generation", "event", "observation", "agent", "tool", "chain", "score")
_TRACE = "trace"  # stands for the type of a trace's own record


def _type_of(data: JsonObject) -> str:
    """Return an observation's type, `trace` or `score`; or empty text for anything else."""
    if not get_text(data, "id") or "role" in data:
        return ""
    if not get_first(data, *_TRACE_IDS):
        is_row = get_first(data, "projectId", "project_id") and {"input", "tags"} <= data.keys()
        return _TRACE if "timestamp" in data and (is_row or _OF_A_TRACE & data.keys()) else ""
    if get_first(data, "dataType", "data_type"):
        return "score"
    kind = get_text(data, "type")
    return kind if kind.isupper() and get_first(data, *_STARTS) else ""


def _records(data: Json) -> Iterator[tuple[str, JsonObject]]:
    """Yield each trace, observation and score, with its type."""
    if isinstance(data, list):
        for item in data:
            yield from _records(item)
    elif isinstance(data, dict):
        event, _, action = get_text(data, "type").partition("-")
        if (
            event in _EVENTS
            and action in ("create", "update")
            and (body := get_object(data, "body"))
        ):
            times = {"timestamp": data.get("timestamp")} if event == _TRACE else {}
            yield get_text(body, "type") or event, times | body
        elif kind := _type_of(data):
            yield kind, data
        for key in _HOLDERS:
            if key in data:
                yield from _records(data[key])


class _RecordReader:
    """Turns records into spans. It remembers their traces, which an update may omit."""

    def __init__(self) -> None:
        self._traces: dict[str, str] = {}

    def spans_in(self, data: Json) -> Iterator[Span]:
        for kind, record in _records(data):
            if kind == _TRACE:
                yield _trace_span(record)
            elif kind != "score":
                yield self._observation_span(kind, record)

    def _observation_span(self, kind: str, record: JsonObject) -> Span:
        own, attributes = get_text(record, "id"), _attributes(kind, record)
        self._traces[own] = get_text(record, *_TRACE_IDS) or self._traces.get(own, own)
        return Span(
            trace=self._traces[own],
            id=own,
            parent=get_text(record, "parentObservationId", "parent_observation_id"),
            name=get_text(record, "name"),
            start=read_moment(get_first(record, *_STARTS)),
            end=read_moment(get_first(record, "endTime", "end_time")),
            attributes=attributes,
            error=read_error({}, attributes, []),
        )


def _trace_span(record: JsonObject) -> Span:
    """Return a trace's own record, which has its session and often the user's words."""
    own, start = get_text(record, "id"), read_moment(record.get("timestamp"))
    attributes = with_shared_names(_own_attributes("span", record))
    if named := [each for each in get_list(record, "observations") if isinstance(each, str)]:
        attributes[CHILDREN] = named
    return Span(own, f"trace {own}", "", get_text(record, "name"), start, start, attributes)


def _attributes(kind: str, record: JsonObject) -> JsonObject:
    """Return an observation's attributes. One that came as OTLP keeps its own in its metadata."""
    metadata = parse_if_json(record.get("metadata"))
    original = attributes_of(get_first(metadata, "attributes"))
    if call_id := get_text(metadata, "tool_call_id"):
        original.setdefault("tool_call.id", call_id)
    return with_shared_names(original | _own_attributes(kind, record))


def _own_attributes(kind: str, record: JsonObject) -> JsonObject:
    """Return a record's fields as the attributes that Langfuse's SDK would have sent."""

    def field(*keys: str) -> Json:
        return next(filter(None, (parse_if_json(record.get(key)) for key in keys)), None)

    cost = field("totalCost", "total_cost", "calculatedTotalCost", "calculated_total_cost")
    fields = {
        "type": kind,
        "input": _content(record.get("input")),
        "output": _content(record.get("output")),
        "level": field("level"),
        "status_message": field("statusMessage", "status_message"),
        "model.name": field("model", "providedModelName", "provided_model_name"),
        "usage_details": field("usageDetails", "usage_details", "usage"),
        "cost_details": field("costDetails", "cost_details") or {"total": cost},
    }
    named = {f"langfuse.observation.{key}": value for key, value in fields.items()}
    named["session.id"] = field(*_SESSIONS)
    return {key: value for key, value in named.items() if value is not None}


def _content(value: Json) -> Json:
    """Return an input or an output. Text may be in quotes, and an absent one may be empty."""
    if isinstance(value, str) and value.startswith('"'):
        value = decoded(value)
    return None if value == "" else value


READER = TraceReader(
    "Langfuse's traces and observations, from its API or its exports",
    lambda data: any(_records(data)),
    read_conversation,
    pool=lambda: SpanPool(_RecordReader().spans_in),
)
