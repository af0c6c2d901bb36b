"""`misstep grade` on a VAKRA submission. Its calls are replayed, since it holds no results."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import msgspec

from misstep.benchmarks.vakra.submission import DETAILS, Place, Record, read_record
from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Event, Message
from misstep.core.tasks import Task
from misstep.core.values import Json
from misstep.traces.formats import Origin, Reader, Trace

if TYPE_CHECKING:
    from misstep.benchmarks.vakra.suite import VakraSuite

_FIELDS = {"uuid", "domain", "status", "error", "duration_s", "output"}


def _detect(document: Json) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and len(_FIELDS & first.keys()) >= 5


def _read(document: Json, origin: Origin) -> Iterator[Trace | InputError]:
    records: dict[str, Record] = {}
    for number, data in enumerate(document, 1):
        try:
            record = read_record(data)
            records[record.uuid] = record  # of two with one uuid, the last counts
        except msgspec.ValidationError as error:
            yield origin.broken(f"record {number} breaks VAKRA's rules for a submission: {error}")
    named = re.match(r"capability_([1-4])_", origin.path.absolute().parent.name)
    capability = int(named[1]) if named else None
    if suite := _suite(origin, capability):
        yield from _paired(records, suite, capability, origin)
    else:
        yield from (Trace(episode=_episode(r, None, capability)) for r in records.values())


def _suite(origin: Origin, capability: int | None) -> "VakraSuite | None":
    """With neither --suite nor --data there is no gold, and the episodes stay ungraded."""
    from misstep.benchmarks.vakra.suite import VakraSuite

    if origin.suite is None and origin.settings.data is None:
        return None
    if origin.suite is None and capability is not None:
        return cast(VakraSuite, origin.load_suite(f"vakra/{capability}"))
    if not isinstance(origin.suite, VakraSuite):
        raise origin.broken("say which capability this is, as in --suite vakra/2")
    return origin.suite


def _paired(
    records: dict[str, Record], suite: "VakraSuite", capability: int | None, origin: Origin
) -> Iterator[Trace | InputError]:
    """One episode for each of the domain's tasks. A task with no prediction fails, as upstream."""
    domains = {record.domain for record in records.values()}
    for name, item in suite.items.items():
        # Only a suite of one capability names its tasks by their bare uuids.
        if item.domain in domains and (capability == item.capability or name == item.uuid):
            task, record = suite.task(name), records.pop(item.uuid, None)
            record = record or Record(item.uuid, item.domain, "error", "no prediction", 0, [])
            episode = _episode(record, task, item.capability)
            yield Trace(episode=episode, suite=suite, task=task, replay=False)
    if records:
        stray = next(iter(records))
        yield origin.broken(f"{suite.name} lacks {len(records)} of these tasks, such as {stray}")


def _episode(record: Record, task: Task | None, capability: int | None) -> Episode:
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
    place = Place(capability, record.domain, record.uuid, last.turn_id if last else 0, query)
    return Episode(
        task=task.id if task else record.uuid,
        stop="finished" if record.status == "success" else "agent_error",
        error=record.error or None,
        events=events,
        metrics={"latency": record.duration_s},
        tags={"domain": record.domain},
        details={} if task else {DETAILS: msgspec.to_builtins(place)},
    )


READER = Reader("VAKRA submissions", _detect, _read)
