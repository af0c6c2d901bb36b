"""Reading and exporting Harbor's Agent Trajectory Interchange Format (ATIF), 1.0 to 1.7."""

from collections.abc import Iterator
from importlib import metadata
from itertools import islice

from misstep.core.records import Call, Usage
from misstep.core.values import Json, JsonObject, brief, encode
from misstep.models.formats.base import without_none
from misstep.traces.base import (
    MARKS_KEY,
    ExportedRun,
    ReadContext,
    Trace,
    TraceReader,
    restore_marks,
)
from misstep.traces.builder import TraceBuilder
from misstep.traces.conversations import (
    ExportedTurn,
    RunConversations,
    export_metadata,
    exported_turns,
)
from misstep.traces.json_access import get_count, get_first, get_list, get_object, get_text
from misstep.traces.parts import text_of
from misstep.traces.usage import read_usage


def _detect(data: Json) -> bool:
    return get_text(data, "schema_version").upper().startswith("ATIF")


def _read(data: JsonObject, context: ReadContext) -> Iterator[Trace]:
    builder, extra = TraceBuilder(), get_object(data, "extra")
    _read_trajectory(data, builder, nested=False)
    task = get_text(extra, "task_id", "task_name") or get_text(data, "session_id", "trajectory_id")
    trace = builder.build(task, get_count(extra, "trial"))
    totals = get_object(data, "final_metrics")
    counts = _without_total(totals) | {"extra": _without_total(get_object(totals, "extra"))}
    builder.set_total_usage(read_usage(counts))
    restore_marks(trace.episode, extra.get(MARKS_KEY))
    yield trace


def _without_total(totals: JsonObject) -> JsonObject:
    return {name.removeprefix("total_"): value for name, value in totals.items()}


def _read_trajectory(data: JsonObject, into: TraceBuilder, nested: bool) -> None:
    """Read the steps. A sub-agent's follow the step that refers to it, unseen by the user."""
    if not isinstance(data.get("steps"), list):
        raise ValueError("an ATIF trajectory needs a list of steps")
    into.model = into.model or get_text(data.get("agent"), "model_name")
    into.add_tools(get_first(data.get("agent"), "tool_definitions"))
    inner = {
        get_text(sub, "trajectory_id") or str(place): sub
        for place, sub in enumerate(get_list(data, "subagent_trajectories"))
    }
    start = len(into.events)
    for index, step in enumerate(data["steps"]):
        into.source = into.source if nested else index
        results = get_list(step.get("observation"), "results")
        _read_step(step, results, into, nested)
        for result in results:
            for reference in get_list(result, "subagent_trajectory_ref"):
                if sub := inner.pop(get_text(reference, "trajectory_id"), None):
                    _read_trajectory(sub, into, nested=True)
                elif not get_text(reference, "trajectory_id") or "trajectory_path" in reference:
                    into.gaps.append("a sub-agent's steps are in another file")
    if data.get("continued_trajectory_ref"):
        into.gaps.append("it goes on in another file")
    for sub in inner.values():
        _read_trajectory(sub, into, nested=True)
    if nested:
        into.mark_aside(start)


def _read_step(step: JsonObject, results: list[Json], into: TraceBuilder, nested: bool) -> None:
    source, text = step.get("source"), text_of(step.get("message"))
    if source not in ("agent", "user", "system"):
        raise ValueError(f"a step's source must be agent, user or system, not {brief(source)}")
    if source == "agent" and not step.get("is_copied_context"):
        into.model = into.model or get_text(step, "model_name")
        into.begin_turn(read_usage(step.get("metrics")))
        into.add_reasoning(get_text(step, "reasoning_content"))
        into.add_text(text)
        calls = [
            into.add_call(
                get_text(c, "tool_call_id"), get_text(c, "function_name"), get_first(c, "arguments")
            )
            for c in get_list(step, "tool_calls")
        ]
        _read_results(calls, results, into)
        into.end_turn()
    elif source == "user" and not nested:
        into.add_user_message(text)
    elif source == "system" and not into.events:
        into.instructions.append(text)
    if source != "agent":  # some agents log a result as a step of its own
        _read_results([], results, into)


def _read_results(calls: list[Call], results: list[Json], into: TraceBuilder) -> None:
    """Give a step's results to its calls.

    A result without an id is the next call's, or that of all the step's calls if it is alone.
    """
    waiting = (call for call in calls if call.result is None)
    for result in results:
        content = text_of(get_first(result, "content"))
        failed = bool(get_first(get_first(result, "extra"), "is_error", "error"))
        if call_id := get_text(result, "source_call_id"):
            into.add_result(call_id, content, failed)
            continue
        for call in waiting if len(results) == 1 else islice(waiting, 1):
            into.set_result(call, content, failed)


READER = TraceReader("Harbor's ATIF trajectories", _detect, _read)


# Exporting


def export_atif(run: ExportedRun) -> Iterator[bytes]:
    """Yield each episode as a line that holds an ATIF trajectory."""
    conversations, version = RunConversations(run), metadata.version("misstep")
    for episode in conversations:
        instructions = conversations.instructions(episode)
        steps = [{"source": "system", "message": instructions}] if instructions else []
        steps += map(_atif_step, exported_turns(episode.events))
        agent = without_none(
            name=run.settings.agent, version=version, model_name=conversations.model(episode)
        )
        totals = without_none(total_steps=len(steps), total_cost_usd=episode.metrics.get("cost"))
        trajectory = {
            "schema_version": "ATIF-v1.7",
            "session_id": f"{run.name}/{episode.task}/{episode.faults}/{episode.trial}",
            "agent": agent,
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": totals,
            "extra": export_metadata(episode),
        }
        yield encode(trajectory) + b"\n"


def _atif_step(turn: ExportedTurn) -> JsonObject:
    step: JsonObject = {"source": turn.actor, "message": turn.text}
    if turn.actor == "user":
        return step
    calls = [
        {"tool_call_id": key, "function_name": call.tool, "arguments": call.args}
        for key, call in turn.calls.items()
    ]
    results = [
        without_none(
            source_call_id=key, content=call.result, extra=call.error and {"is_error": True}
        )
        for key, call in turn.calls.items()
        if call.result is not None
    ]
    return step | without_none(
        reasoning_content=turn.reasoning or None,
        tool_calls=calls or None,
        observation={"results": results} if results else None,
        metrics=turn.usage and _atif_metrics(turn.usage),
    )


def _atif_metrics(usage: Usage) -> JsonObject:
    """Return a step's metrics. Cache writes have no field, so they go under `extra`."""
    for_an_hour = usage.cache_write_1h_tokens
    writes = without_none(
        cache_creation_input_tokens=usage.cache_write_tokens or None,
        cache_creation={"ephemeral_1h_input_tokens": for_an_hour} if for_an_hour else None,
    )
    return without_none(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost,
        extra=writes or None,
    )
