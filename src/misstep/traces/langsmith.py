"""LangSmith's runs, as spans: from its API and exports, or as its SDK creates and updates them."""

from collections.abc import Iterator

from misstep.core.values import Json, JsonObject
from misstep.traces.base import TraceReader
from misstep.traces.json_access import get_first, get_list, get_object, get_text, parse_if_json
from misstep.traces.otel.platforms import (
    CHILDREN,
    INPUT,
    KIND,
    OUTPUT,
    USAGE,
    run_input,
    run_output,
    shared_kind,
)
from misstep.traces.otel.pool import SpanPool
from misstep.traces.otel.reader import read_conversation
from misstep.traces.otel.spans import Span, read_moment

_LISTS = ("runs", "post", "patch")
# These are keys of a run's metadata. Its own `session_id` is its project's.
_THREAD_KEYS = ("session_id", "thread_id", "conversation_id")


def _is_run(data: Json) -> bool:
    if not get_text(data, "id", "run_id"):
        return False
    is_update = data.get("operation") == "patch" or {"end_time", "outputs"} <= data.keys()
    return is_update or "dotted_order" in data or ("run_type" in data and "name" in data)


def _runs(data: Json) -> Iterator[JsonObject]:
    if _is_run(data):
        yield data
    elif isinstance(data, list):
        for item in data:
            yield from _runs(item)
    else:
        for key in _LISTS:
            yield from filter(_is_run, get_list(data, key))


class _RunReader:
    """Turns runs into spans. It remembers their traces, which an update or a child may omit."""

    def __init__(self) -> None:
        self._traces: dict[str, str] = {}

    def spans_in(self, data: Json) -> Iterator[Span]:
        for run in _runs(data):
            yield from self._tree(run, "")

    def _tree(self, run: JsonObject, holder: str) -> Iterator[Span]:
        own, parent = get_text(run, "id", "run_id"), get_text(run, "parent_run_id") or holder
        root = get_text(run, "dotted_order").partition(".")[0].partition("Z")[2]
        known = self._traces.get(own) or self._traces.get(parent)
        trace = self._traces[own] = get_text(run, "trace_id") or root or known or parent or own
        start, end = (read_moment(run.get(key)) for key in ("start_time", "end_time"))
        name = get_text(run, "name")
        yield Span(trace, own, parent, name, start, end, _attributes(run), error=_error(run))
        for child in get_list(run, "child_runs"):
            yield from self._tree(child, own)


def _error(run: JsonObject) -> str | None:
    """Return why a run failed, without the traceback that follows the message."""
    if error := get_text(run, "error"):
        return error.partition("Traceback (most recent")[0].strip() or error
    return "failed" if run.get("status") == "error" else None


def _attributes(run: JsonObject) -> JsonObject:
    extra = parse_if_json(run.get("extra"))
    metadata = get_object(extra, "metadata") or get_object(run, "metadata", "custom_metadata")
    parameters = get_object(extra, "invocation_params")
    attributes = {
        KIND: shared_kind(get_text(run, "run_type")),
        INPUT: run_input(parse_if_json(run.get("inputs"))),
        OUTPUT: run_output(parse_if_json(run.get("outputs"))),
        USAGE: metadata.get("usage_metadata") or _usage(run),
        CHILDREN: get_list(run, "child_run_ids", "direct_child_run_ids") or None,
        "session.id": get_first(metadata, *_THREAD_KEYS) or run.get("thread_id"),
        "tool_call.id": get_first(extra, "tool_call_id"),
        "llm.tools": get_first(parameters, "tools", "functions"),
        "llm.model_name": metadata.get("ls_model_name") or get_first(parameters, "model"),
        "llm.cost.total": run.get("total_cost") or None,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _usage(run: JsonObject) -> JsonObject | None:
    """Return the counts that LangSmith's server has put on a run."""
    counts = get_object(run, "token_usage") or run
    if not get_first(counts, "prompt_tokens", "completion_tokens"):
        return None
    return {
        "input_tokens": counts.get("prompt_tokens"),
        "output_tokens": counts.get("completion_tokens"),
        "input_token_details": counts.get("prompt_token_details"),
    }


READER = TraceReader(
    "LangSmith's runs, flat or nested, whole or as create and update lines",
    lambda data: any(_runs(data)),
    read_conversation,
    pool=lambda: SpanPool(_RunReader().spans_in),
)
