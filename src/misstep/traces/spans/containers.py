"""Spans, out of OTLP JSON, Jaeger's and Zipkin's exports, and flat or nested lists."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct

from misstep.core.values import Json, JsonObject
from misstep.traces.loose import as_number, first, label, listing, mapping, unpacked

_HOLDERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "spans", "child_spans", "children"),
    *("resourceLogs", "scopeLogs", "logRecords", "data", "trace", "traces", "result"),
)
_SPAN_IDS = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE_IDS = ("traceId", "trace_id", "traceID", "context.trace_id")
_ATTRIBUTES = ("attributes", "tags", "span_attributes")
_NAMES = ("name", "operationName", "span_name")


class Span(Struct, eq=False):
    trace: str
    id: str
    parent: str
    name: str
    start: float  # in the file's own unit
    end: float
    attributes: JsonObject  # by dotted name
    events: list[tuple[str, JsonObject]]
    error: str | None


def holds_spans(data: Json) -> bool:
    return next(_records(data), None) is not None


def spans_in(data: Json) -> list[Span]:
    """Each span once. Log records that belong to one join its events."""
    spans: dict[tuple[str, str], Span] = {}
    logs = []
    for record in _records(data):
        if any(key in record for key in _NAMES):
            span = _span(record)
            spans.setdefault((span.trace, span.id), span)
        else:
            logs.append(record)
    for record in logs:
        if owner := spans.get((label(record, *_TRACE_IDS), label(record, *_SPAN_IDS))):
            owner.events.append(_event(record))
    return list(spans.values())


def _records(data: Json) -> Iterator[JsonObject]:
    if isinstance(data, list):
        for item in data:
            yield from _records(item)
    elif isinstance(data, dict) and "role" not in data and "messages" not in data:
        is_zipkin = "traceId" in data and "id" in data
        has_id = is_zipkin or first(data, *_SPAN_IDS) or first(data.get("context"), "span_id")
        if has_id and any(key in data for key in (*_NAMES, "body")):
            yield data
        for key in _HOLDERS:
            if key in data:
                yield from _records(data[key])


def _span(record: JsonObject) -> Span:
    ids = {**mapping(record, "context"), **record}
    attributes = _attributes(first(record, *_ATTRIBUTES))
    # A table of spans, as Phoenix writes one, has a column for each attribute.
    columns = (key for key in record if key.startswith("attributes."))
    attributes |= {key.removeprefix("attributes."): record[key] for key in columns}
    attributes.setdefault("openinference.span.kind", record.get("span_kind"))
    events = list(map(_event, listing(record, "events", "span_events", "logs")))
    start = _time(first(record, *_both_cases("startTimeUnixNano", "startTime"), "timestamp"))
    end = _time(first(record, *_both_cases("endTimeUnixNano", "endTime")))
    references = listing(record, "references") or [None]
    return Span(
        trace=label(ids, *_TRACE_IDS),
        id=label(ids, *_SPAN_IDS, "id"),
        parent=label(record, *_both_cases("parentSpanId", "parentId"))
        or label(references[0], "spanID")
        or label(record.get("parentSpanContext"), "spanId"),
        name=label(record, *_NAMES),
        start=start,
        end=end or start + _time(record.get("duration")),
        attributes=attributes,
        events=events,
        error=_error(record, attributes, events),
    )


def _both_cases(*names: str) -> list[str]:
    return [*names, *("".join(f"_{c.lower()}" if c.isupper() else c for c in n) for n in names)]


def _time(value: Json) -> float:
    if isinstance(value, list) and len(value) == 2:  # seconds and nanoseconds, from JavaScript
        return _time(value[0]) + _time(value[1]) / 1e9
    if isinstance(value, int) or (isinstance(value, str) and value.isdecimal()):
        return int(value)  # a float would lose the nanoseconds
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return as_number(value) or 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _error(
    record: JsonObject, attributes: JsonObject, events: list[tuple[str, JsonObject]]
) -> str | None:
    status = mapping(record, "status")
    code = label(status, "code", "status_code") or label(record, "status_code", "status")
    code = (code or label(attributes, "otel.status_code")).upper()
    flagged = first(attributes, "error.type", "error") not in (None, False, "false", "")
    if not (code == "2" or code.endswith("ERROR") or flagged):
        return None
    raised = next((fields for name, fields in events if name == "exception"), {})
    return (
        label(status, "message", "description")
        or label(record, "status_message")
        or label(raised, "exception.message")
        or label(attributes, "otel.status_description", "error.type")
        or "failed"
    )


def _event(record: JsonObject) -> tuple[str, JsonObject]:
    fields = _attributes(first(record, "attributes", "fields"))
    body = unpacked(_value(record.get("body")) or fields.get("gen_ai.event.content"))
    name = label(record, "name", "eventName", "event_name") or label(fields, "event.name", "event")
    return name, fields | body if isinstance(body, dict) else fields


def _attributes(given: Json) -> JsonObject:
    if isinstance(given, list):
        return {label(pair, "key"): _value(first(pair, "value")) for pair in given}
    given = unpacked(given)
    return dict(_dotted(given, "")) if isinstance(given, dict) else {}


def _dotted(attributes: JsonObject, prefix: str) -> Iterator[tuple[str, Json]]:
    """An object may be a group of attributes or one's value, so it is given both ways."""
    for key, value in attributes.items():
        yield prefix + key, value
        if isinstance(value, dict) and prefix.count(".") < 4:
            yield from _dotted(value, f"{prefix}{key}.")


def _value(value: Json) -> Json:
    """The plain form of OTLP's typed value."""
    if not isinstance(value, dict):
        return value
    for kind, inner in value.items():
        match kind.replace("_v", "V"):
            case "arrayValue":
                return list(map(_value, listing(inner, "values")))
            case "kvlistValue":
                return _attributes(listing(inner, "values"))
            case "intValue":
                return int(inner) if str(inner).isdecimal() else as_number(inner)
            case "stringValue" | "boolValue" | "doubleValue" | "bytesValue":
                return inner
    return value or None
