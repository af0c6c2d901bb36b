"""Inspect's logs. An `.eval` archive reaches this reader as one log for each sample."""

from collections.abc import Iterator

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.values import Json, JsonObject
from misstep.traces.files import Allowance
from misstep.traces.formats import Origin, Reader, Trace
from misstep.traces.loose import as_number, count, first, label, listing, mapping
from misstep.traces.messages import read_message
from misstep.traces.transcript import Transcript
from misstep.traces.usage import usage_of

_GRADES = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}
_LIMITS = {"time": "time_limit", "working": "time_limit", "context": "context_limit"}


def _detect(data: Json) -> bool:
    return bool(mapping(data, "eval")) and any(k in data for k in ("samples", "plan", "status"))


def _read(log: JsonObject, origin: Origin) -> Iterator[Trace | InputError]:
    if not listing(log, "samples"):
        raise ValueError("this Inspect log holds no samples")
    for sample in log["samples"]:
        try:
            trace = _sample(_resolved(sample, mapping(sample, "attachments")))
        except ValueError as error:
            yield origin.broken(f"sample {label(sample, 'id')}: {error}")
        else:
            trace.model = label(log["eval"], "model") or trace.model
            yield trace


def _resolved(sample: Json, attachments: JsonObject) -> JsonObject:
    """The sample without what is not read here, and with its long texts put back in place."""
    allowance = Allowance()

    def filled(value: Json) -> Json:
        if isinstance(value, str) and value.startswith("attachment://"):
            return allowance.take(label(attachments, value.removeprefix("attachment://")) or value)
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        return list(map(filled, value)) if isinstance(value, list) else value

    if not isinstance(first(sample, "messages"), list):
        raise ValueError("it has no list of messages")
    events = [
        {key: value for key, value in event.items() if key not in ("input", "call")}
        for event in _flat(listing(sample, "events"))
        if event.get("event") in ("model", "tool")
    ]
    return {**sample, "messages": filled(sample["messages"]), "events": filled(events)}


def _flat(events: list[Json]) -> Iterator[JsonObject]:
    for event in events:
        yield event
        yield from _flat(listing(event, "events"))


def _sample(sample: JsonObject) -> Trace:
    transcript, usages = Transcript(), {}
    for event in sample["events"]:
        transcript.offer(event.get("tools"))
        for choice in listing(event.get("output"), "choices")[:1]:
            usages[label(choice.get("message"), "id")] = usage_of(event["output"].get("usage"))
    usages.pop("", None)
    unlisted = _unlisted_calls(sample)
    for transcript.source, message in enumerate(sample["messages"]):
        if usage := usages.get(label(message, "id")):
            transcript.begin_turn(usage)
        read_message(message, transcript, begun=usage is not None)
        _add_calls(unlisted.pop(label(message, "tool_call_id"), []), transcript)
    for events in unlisted.values():
        _add_calls(events, transcript)
    trace = transcript.trace(label(sample, "id"), max(0, count(sample, "epoch") - 1))
    transcript.total_usage(usage_of(next(iter(mapping(sample, "model_usage").values()), None)))
    _add_outcome(sample, trace.episode)
    return trace


def _unlisted_calls(sample: JsonObject) -> dict[str, list[JsonObject]]:
    """Calls that only the events hold, as a sub-agent's are, by the listed call before them."""
    listed = {label(c, "id") for m in sample["messages"] for c in listing(m, "tool_calls")}
    unlisted: dict[str, list[JsonObject]] = {}
    after = "start"
    for event in sample["events"]:
        if event["event"] == "tool" and label(event, "id") in listed:
            after = label(event, "id")
        elif event["event"] == "tool":
            unlisted.setdefault(after, []).append(event)
    return unlisted


def _add_calls(events: list[JsonObject], into: Transcript) -> None:
    for event in events:
        into.begin_turn()
        call = into.call(label(event, "id"), label(event, "function"), event.get("arguments"))
        error = label(event.get("error"), "message")
        into.settle(call, event.get("result") or error, bool(error))


def _add_outcome(sample: JsonObject, episode: Episode) -> None:
    for name, score in mapping(sample, "scores").items():
        figure = _GRADES.get(label(score, "value"), as_number(first(score, "value")))
        if figure is not None:
            episode.metrics[f"recorded.{name}"] = figure
    if (seconds := as_number(sample.get("total_time"))) is not None:
        episode.metrics["latency"] = seconds
    if limit := label(sample.get("limit"), "type"):
        episode.stop = _LIMITS.get(limit, "step_limit")
    if error := label(sample.get("error"), "message"):
        episode.outcome, episode.stop, episode.error = "errored", "error", error


READER = Reader("Inspect logs, as .eval or JSON", _detect, _read)
