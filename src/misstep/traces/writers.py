"""Episodes in other tools' formats: OpenAI messages and ATIF."""

from collections.abc import Iterator
from importlib import metadata

from misstep.core.records import Episode, Event, Usage
from misstep.core.values import JsonObject, encode
from misstep.models.formats.base import given
from misstep.models.formats.openai_chat import write_call, write_result, write_turn
from misstep.traces import marks
from misstep.traces.conversations import Conversations, Turn, arguments_of, turns_of
from misstep.traces.formats import Export


def _about(episode: Episode) -> JsonObject:
    return given(
        task_id=episode.task,
        trial=episode.trial,
        faults=episode.faults,
        outcome=episode.outcome,
        misstep=episode.misstep,
        **{marks.KEY: marks.marks_of(episode)},
    )


def export_openai(run: Export) -> Iterator[bytes]:
    played = Conversations(run)
    for episode in played:
        messages = openai_messages(played.instructions(episode), episode.events)
        record = given(model=played.model(episode), messages=messages, metadata=_about(episode))
        yield encode(record) + b"\n"


def openai_messages(instructions: str, events: list[Event]) -> list[JsonObject]:
    system = [{"role": "system", "content": instructions}] if instructions else []
    return system + [message for turn in turns_of(events) for message in _openai_turn(turn)]


def _openai_turn(turn: Turn) -> Iterator[JsonObject]:
    if turn.actor == "user":
        yield {"role": "user", "content": turn.text}
        return
    calls = [write_call(key, call.tool, arguments_of(call)) for key, call in turn.calls.items()]
    yield write_turn(turn.text, calls)
    for key, call in turn.calls.items():
        if call.result is not None:
            yield write_result(key, call.result)


def export_atif(run: Export) -> Iterator[bytes]:
    played, version = Conversations(run), metadata.version("misstep")
    for episode in played:
        instructions = played.instructions(episode)
        steps = [{"source": "system", "message": instructions}] if instructions else []
        steps += map(_atif_step, turns_of(episode.events))
        agent = given(name=run.settings.agent, version=version, model_name=played.model(episode))
        totals = given(total_steps=len(steps), total_cost_usd=episode.metrics.get("cost"))
        trajectory = {
            "schema_version": "ATIF-v1.7",
            "session_id": f"{run.name}/{episode.task}/{episode.faults}/{episode.trial}",
            "agent": agent,
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": totals,
            "extra": _about(episode),
        }
        yield encode(trajectory) + b"\n"


def _atif_step(turn: Turn) -> JsonObject:
    step: JsonObject = {"source": turn.actor, "message": turn.text}
    if turn.actor == "user":
        return step
    calls = [
        {"tool_call_id": key, "function_name": call.tool, "arguments": call.args}
        for key, call in turn.calls.items()
    ]
    results = [
        given(source_call_id=key, content=call.result, extra=call.error and {"is_error": True})
        for key, call in turn.calls.items()
        if call.result is not None
    ]
    return step | given(
        reasoning_content=turn.reasoning or None,
        tool_calls=calls or None,
        observation={"results": results} if results else None,
        metrics=turn.usage and _atif_metrics(turn.usage),
    )


def _atif_metrics(usage: Usage) -> JsonObject:
    """ATIF has no field for cache writes, so they go under `extra`, by Anthropic's names."""
    for_an_hour = usage.cache_write_1h_tokens
    writes = given(
        cache_creation_input_tokens=usage.cache_write_tokens or None,
        cache_creation={"ephemeral_1h_input_tokens": for_an_hour} if for_an_hour else None,
    )
    return given(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost,
        extra=writes or None,
    )
