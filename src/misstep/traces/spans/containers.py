"""Spans, out of OTLP JSON, Jaeger's, Zipkin's and Phoenix's exports, and flat or nested lists."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from misstep.core.values import Json, JsonObject
from misstep.traces.loose import as_number, first, label, listing, mapping, unpacked
from misstep.traces.spans.attributes import attributes_of, group_under, plain_value

_HOLDERS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "spans", "child_spans", "children"),
    *("resourceLogs", "scopeLogs", "logRecords", "data", "trace", "traces", "result"),
)
_SPAN_IDS = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE_IDS = ("traceId", "trace_id", "traceID", "context.trace_id")
_PARENT_IDS = ("parentSpanId", "parent_span_id", "parentId", "parent_id")
_NAMES = ("name", "operationName", "span_name")
_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time", "timestamp")
_ENDS = ("endTimeUnixNano", "end_time_unix_nano", "endTime", "end_time")
_ISO_DURATION = re.compile(r"PT(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")


class SpanEvent(NamedTuple):
    name: str
    attributes: JsonObject


class Span(Struct, eq=False):
    trace: str
    id: str
    parent: str
    name: str
    start: float  # in the file's own unit
    end: float
    attributes: JsonObject  # by dotted name
    events: list[SpanEvent]
    error: str | None


class _Record(NamedTuple):
    """A span or a log record. One that is nested may leave its trace and its parent unsaid."""

    fields: JsonObject
    trace: str
    id: str
    holder: str  # the id of the span that it is nested in


def holds_spans(data: Json) -> bool:
    return next(_records(data), None) is not None


def spans_in(data: Json) -> list[Span]:
    """Each span once. Log records that belong to one join its events."""
    spans: dict[tuple[str, str], Span] = {}
    logs = []
    for record in _records(data):
        if any(key in record.fields for key in _NAMES):
            spans.setdefault((record.trace, record.id), _span(record))
        else:
            logs.append(record)
    for record in logs:
        if owner := spans.get((record.trace, record.id)):
            owner.events.append(_event(record.fields))
    return list(spans.values())


def _records(data: Json, trace: str = "", holder: str = "") -> Iterator[_Record]:
    if isinstance(data, list):
        for item in data:
            yield from _records(item, trace, holder)
    elif isinstance(data, dict) and "role" not in data and "messages" not in data:
        context = data.get("context")
        trace = label(data, *_TRACE_IDS) or label(context, *_TRACE_IDS) or trace
        zipkin_id = label(data, "id") if "traceId" in data else ""
        own = label(data, *_SPAN_IDS) or label(context, *_SPAN_IDS) or zipkin_id
        if own and any(key in data for key in (*_NAMES, "body")):
            yield _Record(data, trace, own, holder)
        for key in _HOLDERS:
            if key in data:
                yield from _records(data[key], trace, own or holder)


def _span(record: _Record) -> Span:
    fields = record.fields
    attributes = attributes_of(first(fields, "attributes", "tags", "span_attributes"))
    # A table of spans, as Phoenix writes one, has a column for each attribute.
    attributes |= attributes_of(group_under("attributes", fields))
    if kind := label(fields, "span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    events = list(map(_event, listing(fields, "events", "span_events", "logs")))
    events += map(_annotation, listing(fields, "annotations"))
    start = _time(first(fields, *_STARTS))
    return Span(
        trace=record.trace,
        id=record.id,
        parent=_parent(fields) or record.holder,
        name=label(fields, *_NAMES),
        start=start,
        end=_time(first(fields, *_ENDS)) or start + _duration(fields.get("duration")),
        attributes=attributes,
        events=events,
        error=_error(fields, attributes, events),
    )


def _parent(fields: JsonObject) -> str:
    jaeger_reference = next(iter(listing(fields, "references")), None)
    return (
        label(fields, *_PARENT_IDS)
        or label(jaeger_reference, "spanID")
        or label(fields.get("parentSpanContext"), "spanId")
    )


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


def _duration(value: Json) -> float:
    if isinstance(value, str) and (iso := _ISO_DURATION.fullmatch(value)):
        hours, minutes, seconds = (as_number(part) or 0 for part in iso.groups())
        return 3600 * hours + 60 * minutes + seconds
    return _time(value)


def _error(fields: JsonObject, attributes: JsonObject, events: list[SpanEvent]) -> str | None:
    status = mapping(fields, "status")
    code = label(status, "code", "status_code") or label(fields, "status_code", "status")
    code = (code or label(attributes, "otel.status_code")).upper()
    flag = first(attributes, "error.type", "error")  # Zipkin's `error` holds the message
    if not (code == "2" or code.endswith("ERROR") or flag not in (None, False, "false", "")):
        return None
    raised = next((event.attributes for event in events if event.name == "exception"), {})
    return (
        label(status, "message", "description")
        or label(fields, "status_message")
        or label(raised, "exception.message")
        or label(attributes, "otel.status_description")
        or (flag if isinstance(flag, str) and flag not in ("", "true", "false") else "failed")
    )


def _event(record: Json) -> SpanEvent:
    fields = attributes_of(first(record, "attributes", "fields"))
    body = unpacked(plain_value(first(record, "body")) or fields.get("gen_ai.event.content"))
    name = label(record, "name", "eventName", "event_name") or label(fields, "event.name", "event")
    return SpanEvent(name, fields | body if isinstance(body, dict) else fields)


def _annotation(record: Json) -> SpanEvent:
    """Zipkin holds an event as text: `"name": {…}`, which Python's exporter puts in braces."""
    text = label(record, "value")
    if text.startswith("{"):
        text = text[1:-1]
    name, _, fields = text.partition(":")
    return SpanEvent(name.strip('" '), attributes_of(fields))
