"""VAKRA's leaderboard submissions: reading one as episodes, and writing a run as one.

The format is as upstream's validator defines it. It holds no tool results, so the suite replays the
calls when it grades them.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import cache
from typing import Literal, cast

import msgspec
from msgspec import Struct

from misstep.benchmarks.vakra.data import DIRECTORIES
from misstep.benchmarks.vakra.suite import VakraSuite
from misstep.core.errors import InputError
from misstep.core.records import NO_FAULT, Call, Episode, Event, Message, calls_in
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject, encode
from misstep.episodes.suite import CLEAN_STOPS, Suite
from misstep.traces.base import ExportedRun, ReadContext, Trace

# The key in an imported episode's details for its `TurnReference`.
_DETAILS = "vakra"


class SubmittedCall(Struct):
    """A call, without its result."""

    name: str
    arguments: JsonObject


class SubmittedSequence(Struct):
    """One turn's calls."""

    tool_call: list[SubmittedCall]


class SubmittedTurn(Struct):
    """One question, with the agent's answer and calls."""

    turn_id: int
    query: str
    answer: str
    sequence: SubmittedSequence


class SubmissionRecord(Struct):
    """One dialogue of a submission."""

    uuid: str
    domain: str
    status: Literal["success", "error"]
    error: str
    duration_s: float
    output: list[SubmittedTurn]


class TurnReference(Struct):
    """Which turn of which dialogue an episode answers."""

    capability: int | None
    domain: str
    uuid: str
    turn_id: int
    query: str


def read_record(data: Json) -> SubmissionRecord:
    """Read one record, taking numbers written as text. Raises `msgspec.ValidationError`."""
    return msgspec.convert(data, SubmissionRecord, strict=False)


def read_submission(document: Json, origin: ReadContext) -> Iterator[Trace | InputError]:
    """Yield a submission's records as traces, each paired with its task if the gold is at hand."""
    records: dict[str, SubmissionRecord] = {}
    for number, data in enumerate(document, 1):
        try:
            record = read_record(data)
            records[record.uuid] = record  # of two with one uuid, the last counts
        except msgspec.ValidationError as error:
            yield origin.error(f"record {number} breaks VAKRA's rules for a submission: {error}")
    named = re.match(r"capability_([1-4])_", origin.path.absolute().parent.name)
    capability = int(named[1]) if named else None
    if suite := _find_suite(origin, capability):
        yield from _pair_with_tasks(records, suite, capability, origin)
    else:
        yield from (Trace(episode=_episode(r, None, capability)) for r in records.values())


def _find_suite(origin: ReadContext, capability: int | None) -> "VakraSuite | None":
    """Return the suite that has the gold; None with neither --suite nor --data."""
    from misstep.benchmarks.vakra.suite import VakraSuite

    if origin.suite is None and origin.settings.data is None:
        return None
    if origin.suite is None and capability is not None:
        return cast(VakraSuite, origin.load_suite(f"vakra/{capability}"))
    if not isinstance(origin.suite, VakraSuite):
        raise origin.error("say which capability this is, as in --suite vakra/2")
    return origin.suite


def _pair_with_tasks(
    records: dict[str, SubmissionRecord],
    suite: "VakraSuite",
    capability: int | None,
    origin: ReadContext,
) -> Iterator[Trace | InputError]:
    """Yield an episode for each of the domain's tasks. As upstream, a missing one fails."""
    domains = {record.domain for record in records.values()}
    for name, item in suite.items.items():
        # Only a suite of one capability names its tasks by their bare uuids.
        if item.domain in domains and (capability == item.capability or name == item.uuid):
            task, record = suite.task(name), records.pop(item.uuid, None)
            record = record or SubmissionRecord(
                item.uuid, item.domain, "error", "no prediction", 0, []
            )
            episode = _episode(record, task, item.capability)
            yield Trace(episode=episode, suite=suite, task=task, replay=False)
    if records:
        unknown_uuid = next(iter(records))
        yield origin.error(
            f"{suite.name} lacks {len(records)} of these tasks, such as {unknown_uuid}"
        )


def _episode(record: SubmissionRecord, task: Task | None, capability: int | None) -> Episode:
    last = record.output[-1] if record.output else None
    query = task.prompt if task else last.query if last else ""
    events: list[Event] = []
    for asked, answered in task.history if task else ():
        events += [Message(actor="user", text=asked), Message(actor="agent", text=answered)]
    events.append(Message(actor="user", text=query))
    calls = last.sequence.tool_call if last else []
    events += [
        Call(actor="agent", tool=call.name, args=call.arguments, result=None, error=None, turn=turn)
        for turn, call in enumerate(calls, 1)
    ]
    if last and last.answer:
        events.append(Message(actor="agent", text=last.answer, turn=len(calls) + 1))
    place = TurnReference(
        capability, record.domain, record.uuid, last.turn_id if last else 0, query
    )
    return Episode(
        task=task.id if task else record.uuid,
        stop="finished" if record.status == "success" else "agent_error",
        error=record.error or None,
        events=events,
        metrics={"latency": record.duration_s},
        tags={"domain": record.domain},
        details={} if task else {_DETAILS: msgspec.to_builtins(place)},
    )


def export(run: ExportedRun) -> Iterator[bytes]:
    """Yield the submission as one file, which is the form for a run of one domain."""
    yield _encode_file([record for _, record in _submission_records(run)])


def export_zip(run: ExportedRun) -> Iterator[bytes]:
    """Yield a zip with a file for each capability and domain, in the evaluator's folders."""
    files: dict[str, list[SubmissionRecord]] = {}
    for place, record in _submission_records(run):
        if place.capability is None:
            raise InputError("this run does not say which capability it is; use --format vakra")
        files.setdefault(f"{DIRECTORIES[place.capability]}/{place.domain}.json", []).append(record)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, records in files.items():
            zipped.writestr(name, _encode_file(records), zipfile.ZIP_DEFLATED)
    yield archive.getvalue()


def _encode_file(records: list[SubmissionRecord]) -> bytes:
    return msgspec.json.format(encode(records)) + b"\n"


def _submission_records(run: ExportedRun) -> list[tuple[TurnReference, SubmissionRecord]]:
    """Return the records of first trials with no fault: the format holds one episode a task."""
    load_suite, submitted = cache(run.load_suite), []
    for episode in run.episodes:
        if episode.trial == 0 and episode.faults == NO_FAULT:
            stored = episode.details.get(_DETAILS)
            place = (
                msgspec.convert(stored, TurnReference)
                if stored
                else _turn_reference(episode, load_suite())
            )
            submitted.append((place, _record(episode, place)))
    if not submitted:
        raise InputError("a submission needs first trials without faults, and this run has none")
    return submitted


def _turn_reference(episode: Episode, suite: Suite) -> TurnReference:
    if not isinstance(suite, VakraSuite) or episode.task not in suite.items:
        raise InputError(f"only VAKRA's own tasks can be submitted, and {episode.task} is not one")
    item = suite.items[episode.task]
    last = item.turns[-1]
    return TurnReference(item.capability, item.domain, item.uuid, last.turn_id, last.query)


def _record(episode: Episode, place: TurnReference) -> SubmissionRecord:
    """Return an episode's record. Even a failure has one turn, or upstream's evaluator crashes."""
    last = episode.events[-1] if episode.events else None
    answer = last.text if isinstance(last, Message) and last.actor == "agent" else ""
    calls = [SubmittedCall(call.tool, call.args) for _, call in calls_in(episode.events)]
    ended = episode.stop in CLEAN_STOPS
    return SubmissionRecord(
        uuid=place.uuid,
        domain=place.domain,
        status="success" if ended else "error",
        error="" if ended else episode.error or episode.stop,
        duration_s=episode.metrics.get("latency", 0.0),
        output=[SubmittedTurn(place.turn_id, place.query, answer, SubmittedSequence(calls))],
    )
