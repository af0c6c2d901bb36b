"""Parsing spans: OTLP JSON, Jaeger's, Zipkin's or Phoenix's export, or a flat or nested list."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from misstep.core.values import Json, JsonObject
from misstep.traces.json_access import (
    as_number,
    get_count,
    get_first,
    get_list,
    get_object,
    get_text,
    parse_if_json,
)
from misstep.traces.otel.attributes import attributes_of, group_under, untyped
from misstep.traces.otel.platforms import with_shared_names

_CONTAINER_KEYS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "spans", "child_spans", "children"),
    *("resourceLogs", "scopeLogs", "logRecords", "data", "trace", "traces", "result"),
)
_SPAN_IDS = ("spanId", "span_id", "spanID", "context.span_id")
_TRACE_IDS = ("traceId", "trace_id", "traceID", "context.trace_id")
_PARENT_IDS = ("parentSpanId", "parent_span_id", "parentId", "parent_id")
_NAMES = ("name", "operationName", "span_name")
_SPAN_SIGNS = (*_NAMES, "startTimeUnixNano")  # OTLP leaves out a name that is empty
_STARTS = ("startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time", "timestamp")
_ENDS = ("endTimeUnixNano", "end_time_unix_nano", "endTime", "end_time")
# A conversation's id goes before a session's, since a session may hold several.
_SESSIONS = (
    *("gen_ai.conversation.id", "conversation_id", "thread_id", "session.id", "session_id"),
    *("langfuse.session.id", "gcp.vertex.agent.session_id", "gen_ai.session.id"),
    *(
        f"{prefix}.{name}"
        for prefix in ("traceloop.association.properties", "langsmith.metadata")
        for name in ("conversation_id", "thread_id", "session_id")
    ),
    *("ai.telemetry.metadata.sessionId", "ai.telemetry.metadata.threadId"),
)
# What a recorder dropped at its limits, by the attribute in which Jaeger and Zipkin count it.
DROPPED = {what: f"otel.dropped_{what}_count" for what in ("attributes", "events")}
_EPOCH_SECONDS, _EPOCH_NANOSECONDS = 10**8, 10**17  # the least that a date is, in either unit
_REMOTE_FLAGS, _KNOWN_TO_BE_LOCAL = 0x300, 0x100  # of OTLP, about a span's parent
_ISO_DURATION = re.compile(r"PT(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")


class SpanEvent(NamedTuple):
    """An event or a log record that belongs to a span."""

    name: str
    attributes: JsonObject


class Span(Struct, eq=False):
    """One span, whichever exporter wrote it; or a part of one: a log record or an update."""

    trace: str
    id: str
    parent: str = ""
    name: str = ""
    start: int | float = 0  # in nanoseconds
    end: int | float = 0
    attributes: JsonObject = {}  # by dotted name
    events: list[SpanEvent] = []
    error: str | None = None
    is_log: bool = False
    has_local_parent: bool = False  # the same process should send its parent too


class _RawSpan(NamedTuple):
    """A span or a log record. One that is nested may leave its trace and its parent unsaid."""

    fields: JsonObject
    trace: str
    id: str
    holder: str  # the id of the span that it is nested in
    session: str  # the conversation that its resource names


def holds_spans(data: Json) -> bool:
    """Return whether the data holds a span or a log record, or is an OTLP request without any."""
    is_request = isinstance(data, dict) and ("resourceSpans" in data or "resourceLogs" in data)
    return is_request or next(_raw_spans(data), None) is not None


def spans_in(data: Json) -> Iterator[Span]:
    """Yield the spans and log records in the data. `join_parts` puts them together."""
    for record in _raw_spans(data):
        fields = record.fields
        if any(key in fields for key in _SPAN_SIGNS):
            yield _read_span(record)
        else:
            at = read_moment(get_first(fields, "timeUnixNano", "observedTimeUnixNano"))
            events = [_read_event(fields)]
            yield Span(record.trace, record.id, start=at, end=at, events=events, is_log=True)


def join_parts(parts: Iterable[Span]) -> list[Span]:
    """Return each span once, with its updates applied and its log records among its events."""
    spans: dict[tuple[str, str], Span] = {}
    for part in sorted(parts, key=lambda part: (part.is_log, part.is_log and part.start)):
        span = spans.setdefault((part.trace, part.id), part)
        if span is part:
            continue
        if part.is_log:
            span.events += part.events
            continue
        span.parent, span.name = span.parent or part.parent, span.name or part.name
        span.start, span.end = span.start or part.start, max(span.end, part.end)
        span.events, span.error = span.events or part.events, span.error or part.error
        span.attributes |= part.attributes
    return list(spans.values())


def session_in(attributes: JsonObject) -> str:
    """Return the id of the conversation that these attributes name, or empty text."""
    for holder in (attributes, parse_if_json(attributes.get("metadata"))):
        for key in _SESSIONS if isinstance(holder, dict) else ():
            if key in holder and (session := get_text(holder, key)):
                return session
    return ""


def _raw_spans(
    data: Json, trace: str = "", holder: str = "", session: str = ""
) -> Iterator[_RawSpan]:
    if isinstance(data, list):
        for item in data:
            yield from _raw_spans(item, trace, holder, session)
    elif isinstance(data, dict) and "role" not in data and "messages" not in data:
        context = data.get("context")
        if resource := data.get("resource"):
            session = session_in(attributes_of(get_first(resource, "attributes")))
        trace = get_text(data, *_TRACE_IDS) or get_text(context, *_TRACE_IDS) or trace
        zipkin_id = get_text(data, "id") if "traceId" in data else ""
        own = get_text(data, *_SPAN_IDS) or get_text(context, *_SPAN_IDS) or zipkin_id
        if own and any(key in data for key in (*_SPAN_SIGNS, "body", "eventName")):
            yield _RawSpan(data, trace, own, holder, session)
        for key in _CONTAINER_KEYS:
            if key in data:
                yield from _raw_spans(data[key], trace, own or holder, session)


def _read_span(record: _RawSpan) -> Span:
    fields = record.fields
    attributes = attributes_of(get_first(fields, "attributes", "tags", "span_attributes"))
    # A table of spans, as Phoenix writes one, has a column for each attribute.
    attributes |= attributes_of(group_under("attributes", fields))
    if kind := get_text(fields, "span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    for what, key in DROPPED.items():
        if count := get_first(fields, f"dropped{what.title()}Count", f"dropped_{what}_count"):
            attributes[key] = count
    attributes = with_shared_names(attributes)
    if record.session:
        attributes.setdefault("session.id", record.session)
    events = list(map(_read_event, get_list(fields, "events", "span_events", "logs")))
    events += map(_read_annotation, get_list(fields, "annotations"))
    start = _time(get_first(fields, *_STARTS))
    return Span(
        trace=record.trace,
        id=record.id,
        parent=_parent(fields) or record.holder,
        name=get_text(fields, *_NAMES),
        start=read_moment(start),
        end=read_moment(get_first(fields, *_ENDS) or start + _duration(fields.get("duration"))),
        attributes=attributes,
        events=events,
        error=read_error(fields, attributes, events),
        has_local_parent=get_count(fields, "flags") & _REMOTE_FLAGS == _KNOWN_TO_BE_LOCAL,
    )


def _parent(fields: JsonObject) -> str:
    jaeger_reference = next(iter(get_list(fields, "references")), None)
    return (
        get_text(fields, *_PARENT_IDS)
        or get_text(jaeger_reference, "spanID")
        or get_text(fields.get("parentSpanContext"), "spanId")
    )


def read_moment(value: Json) -> float:
    """Return a time in nanoseconds, from a date or from a number in any unit; 0 if it is none."""
    moment = _time(value)
    while _EPOCH_SECONDS < moment < _EPOCH_NANOSECONDS:
        moment *= 1000
    return moment


def _time(value: Json) -> float:
    """Return a number as it is, and a date as seconds; 0 for anything else."""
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


def read_error(fields: JsonObject, attributes: JsonObject, events: list[SpanEvent]) -> str | None:
    """Return why a span failed, or None if it did not."""
    status = get_object(fields, "status")
    code = get_text(status, "code", "status_code") or get_text(fields, "status_code", "status")
    code = (code or get_text(attributes, "otel.status_code")).upper()
    flag = get_first(attributes, "error.type", "error")  # Zipkin's `error` holds the message
    if not (code == "2" or code.endswith("ERROR") or flag not in (None, False, "false", "")):
        return None
    raised = next((event.attributes for event in events if event.name == "exception"), {})
    return (
        get_text(status, "message", "description")
        or get_text(fields, "status_message")
        or get_text(raised, "exception.message")
        or get_text(attributes, "otel.status_description")
        or (flag if isinstance(flag, str) and flag not in ("", "true", "false") else "failed")
    )


def _read_event(record: Json) -> SpanEvent:
    fields = attributes_of(get_first(record, "attributes", "fields"))
    body = parse_if_json(untyped(get_first(record, "body")) or fields.get("gen_ai.event.content"))
    name = get_text(record, "name", "eventName", "event_name") or get_text(
        fields, "event.name", "event"
    )
    return SpanEvent(name, fields | body if isinstance(body, dict) else fields)


def _read_annotation(record: Json) -> SpanEvent:
    """Read a Zipkin event, which is the text `"name": {…}`, in braces if Python wrote it."""
    text = get_text(record, "value")
    if text.startswith("{"):
        text = text[1:-1]
    name, _, fields = text.partition(":")
    return SpanEvent(name.strip('" '), attributes_of(fields))
