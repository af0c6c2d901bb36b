"""Harbor's Agent Trajectory Interchange Format, versions 1.0 to 1.7."""

from collections.abc import Iterator
from itertools import islice

from misstep.core.records import Call
from misstep.core.values import Json, JsonObject, brief
from misstep.traces import marks
from misstep.traces.formats import Origin, Reader, Trace
from misstep.traces.loose import count, first, label, listing, mapping
from misstep.traces.messages import text_of
from misstep.traces.transcript import Transcript
from misstep.traces.usage import usage_of


def _detect(data: Json) -> bool:
    return label(data, "schema_version").upper().startswith("ATIF")


def _read(data: JsonObject, origin: Origin) -> Iterator[Trace]:
    transcript, extra = Transcript(), mapping(data, "extra")
    _trajectory(data, transcript, nested=False)
    task = label(extra, "task_id", "task_name") or label(data, "session_id", "trajectory_id")
    trace = transcript.trace(task, count(extra, "trial"))
    totals = mapping(data, "final_metrics")
    counts = _without_total(totals) | {"extra": _without_total(mapping(totals, "extra"))}
    transcript.total_usage(usage_of(counts))
    marks.restore_marks(trace.episode, extra.get(marks.KEY))
    yield trace


def _without_total(totals: JsonObject) -> JsonObject:
    return {name.removeprefix("total_"): value for name, value in totals.items()}


def _trajectory(data: JsonObject, into: Transcript, nested: bool) -> None:
    """A sub-agent's steps follow the step that refers to it, and the user sees none of them."""
    if not isinstance(data.get("steps"), list):
        raise ValueError("an ATIF trajectory needs a list of steps")
    into.model = into.model or label(data.get("agent"), "model_name")
    into.offer(first(data.get("agent"), "tool_definitions"))
    inner = {
        label(sub, "trajectory_id") or str(place): sub
        for place, sub in enumerate(listing(data, "subagent_trajectories"))
    }
    start = len(into.events)
    for index, step in enumerate(data["steps"]):
        into.source = into.source if nested else index
        results = listing(step.get("observation"), "results")
        _step(step, results, into, nested)
        for result in results:
            for reference in listing(result, "subagent_trajectory_ref"):
                if sub := inner.pop(label(reference, "trajectory_id"), None):
                    _trajectory(sub, into, nested=True)
    for sub in inner.values():
        _trajectory(sub, into, nested=True)
    if nested:
        into.set_aside(start)


def _step(step: JsonObject, results: list[Json], into: Transcript, nested: bool) -> None:
    source, text = step.get("source"), text_of(step.get("message"))
    if source not in ("agent", "user", "system"):
        raise ValueError(f"a step's source must be agent, user or system, not {brief(source)}")
    if source == "agent" and not step.get("is_copied_context"):
        into.model = into.model or label(step, "model_name")
        into.begin_turn(usage_of(step.get("metrics")))
        into.think(label(step, "reasoning_content"))
        into.say(text)
        calls = [
            into.call(label(c, "tool_call_id"), label(c, "function_name"), first(c, "arguments"))
            for c in listing(step, "tool_calls")
        ]
        _observe(calls, results, into)
        into.end_turn()
    elif source == "user" and not nested:
        into.hear(text)
    elif source == "system" and not into.events:
        into.instructions.append(text)
    if source != "agent":  # some agents log a result as a step of its own
        _observe([], results, into)


def _observe(calls: list[Call], results: list[Json], into: Transcript) -> None:
    """A result without an id is the next call's, or that of all the step's calls if it is alone."""
    waiting = (call for call in calls if call.result is None)
    for result in results:
        content = text_of(first(result, "content"))
        failed = bool(first(first(result, "extra"), "is_error", "error"))
        if call_id := label(result, "source_call_id"):
            into.answer(call_id, content, failed)
            continue
        for call in waiting if len(results) == 1 else islice(waiting, 1):
            into.settle(call, content, failed)


READER = Reader("Harbor's ATIF trajectories", _detect, _read)
