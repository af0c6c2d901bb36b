"""Episodes in other tools' formats: OpenAI messages and ATIF."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from itertools import groupby
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Event, Message, Usage
from misstep.core.tasks import UNFAMILIAR_TWIN
from misstep.core.values import JsonObject, encode
from misstep.episodes.suite import Suite
from misstep.models.wire import given
from misstep.traces.formats import IMPORTED, Export


class Turn(NamedTuple):
    """A message of the user's, or one reply of the agent's."""

    actor: str
    text: str
    calls: dict[str, Call]  # by an id that is unique in the episode
    reasoning: str
    usage: Usage | None


def turns_of(episode: Episode) -> Iterator[Turn]:
    """What the agent saw and did. A simulated user's own calls and asides are left out."""
    seen = [
        (index, event)
        for index, event in enumerate(episode.events)
        if (isinstance(event, Call) and event.actor == "agent")
        or (isinstance(event, Message) and not (event.actor == "user" and event.aside))
    ]
    taken: set[str] = set()
    for _, group in groupby(seen, key=lambda pair: _turn_key(*pair)):
        events = dict(group)
        texts = [event.text for event in events.values() if isinstance(event, Message)]
        calls = {_fresh_id(e, n, taken): e for n, e in events.items() if isinstance(e, Call)}
        head = next(iter(events.values()))
        yield Turn(head.actor, "\n".join(filter(None, texts)), calls, head.reasoning, head.usage)


def _turn_key(index: int, event: Event) -> tuple[int, int]:
    alone = isinstance(event, Message) and not event.aside
    return event.turn, index if alone else -1


def _fresh_id(call: Call, index: int, taken: set[str]) -> str:
    call_id = call.id
    while not call_id or call_id in taken:
        call_id = f"{call_id or 'call'}_{index}"
    taken.add(call_id)
    return call_id


def arguments_of(call: Call) -> str:
    unread = call.refusal in ("malformed", "cut_off")
    return call.raw or "" if unread else encode(call.args).decode()


def model_of(episode: Episode, run: Export) -> str | None:
    played = run.settings.agent not in ("reference", "idle", "imported")
    model: str | None = episode.details.get(IMPORTED, {}).get("model")
    return run.settings.model if played else model


def instructions_finder(run: Export) -> Callable[[Episode], str]:
    """A trace keeps its own instructions; a run's are in its suite, if that can still be loaded."""

    @cache
    def suite() -> Suite | None:
        with suppress(InputError):
            return run.load_suite()
        return None

    def find(episode: Episode) -> str:
        if IMPORTED in episode.details or "instructions" in episode.details:
            return str(episode.details.get("instructions", ""))
        name = episode.task.removesuffix(UNFAMILIAR_TWIN)
        if (loaded := suite()) and name in loaded.fingerprints:
            return loaded.instructions_for(loaded.task(name))
        return ""

    return find


def _about(episode: Episode) -> JsonObject:
    names = ("trial", "faults", "outcome", "misstep")
    return {"task_id": episode.task, **given(**{name: getattr(episode, name) for name in names})}


def export_openai(run: Export) -> Iterator[bytes]:
    instructions = instructions_finder(run)
    for episode in run.episodes:
        system = [{"role": "system", "content": text} for text in [instructions(episode)] if text]
        messages = [message for turn in turns_of(episode) for message in openai_messages(turn)]
        record = given(model=model_of(episode, run), messages=system + messages)
        yield encode(record | {"metadata": _about(episode)}) + b"\n"


def openai_messages(turn: Turn) -> Iterator[JsonObject]:
    if not turn.calls:
        yield {"role": "user" if turn.actor == "user" else "assistant", "content": turn.text}
        return
    calls = [
        {"id": key, "type": "function", "function": {"name": c.tool, "arguments": arguments_of(c)}}
        for key, c in turn.calls.items()
    ]
    yield {"role": "assistant", "content": turn.text or None, "tool_calls": calls}
    for key, call in turn.calls.items():
        if call.result is not None:
            yield {"role": "tool", "tool_call_id": key, "content": call.result}


def export_atif(run: Export) -> Iterator[bytes]:
    instructions, version = instructions_finder(run), metadata.version("misstep")
    for episode in run.episodes:
        steps = [{"source": "system", "message": text} for text in [instructions(episode)] if text]
        steps += map(_atif_step, turns_of(episode))
        trajectory = {
            "schema_version": "ATIF-v1.7",
            "session_id": f"{run.name}/{episode.task}/{episode.faults}/{episode.trial}",
            "agent": given(
                name=run.settings.agent, version=version, model_name=model_of(episode, run)
            ),
            "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            "final_metrics": given(
                total_steps=len(steps), total_cost_usd=episode.metrics.get("cost")
            ),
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
    usage = turn.usage and given(
        prompt_tokens=turn.usage.input_tokens,
        completion_tokens=turn.usage.output_tokens,
        cached_tokens=turn.usage.cached_tokens,
        cost_usd=turn.usage.cost,
    )
    return step | given(
        reasoning_content=turn.reasoning or None,
        tool_calls=calls or None,
        observation={"results": results} if results else None,
        metrics=usage,
    )
