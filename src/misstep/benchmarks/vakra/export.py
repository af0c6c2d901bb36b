"""`misstep export --format vakra`: a run as a submission to the leaderboard."""

import io
import zipfile
from collections.abc import Iterator
from functools import cache

import msgspec

from misstep.benchmarks.vakra.items import DIRECTORIES
from misstep.benchmarks.vakra.submission import (
    DETAILS,
    Place,
    Record,
    Sequence,
    SubmittedCall,
    SubmittedTurn,
)
from misstep.benchmarks.vakra.suite import VakraSuite
from misstep.core.errors import InputError
from misstep.core.records import NO_FAULT, Episode, Message, calls_in
from misstep.core.values import encode
from misstep.episodes.suite import CLEAN_STOPS, Suite
from misstep.traces.formats import Export


def export(run: Export) -> Iterator[bytes]:
    """One file: the form for a run of one domain."""
    yield _file([record for _, record in _submitted(run)])


def export_zip(run: Export) -> Iterator[bytes]:
    """A file for each capability and domain, in the folders that the evaluator looks in."""
    files: dict[str, list[Record]] = {}
    for place, record in _submitted(run):
        if place.capability is None:
            raise InputError("this run does not say which capability it is; use --format vakra")
        files.setdefault(f"{DIRECTORIES[place.capability]}/{place.domain}.json", []).append(record)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, records in files.items():
            zipped.writestr(name, _file(records), zipfile.ZIP_DEFLATED)
    yield archive.getvalue()


def _file(records: list[Record]) -> bytes:
    return msgspec.json.format(encode(records)) + b"\n"


def _submitted(run: Export) -> list[tuple[Place, Record]]:
    """The format has room for one episode of a task: its first trial, with no fault."""
    load_suite, submitted = cache(run.load_suite), []
    for episode in run.episodes:
        if episode.trial == 0 and episode.faults == NO_FAULT:
            stored = episode.details.get(DETAILS)
            place = msgspec.convert(stored, Place) if stored else _place(episode, load_suite())
            submitted.append((place, _record(episode, place)))
    if not submitted:
        raise InputError("a submission needs first trials without faults, and this run has none")
    return submitted


def _place(episode: Episode, suite: Suite) -> Place:
    if not isinstance(suite, VakraSuite) or episode.task not in suite.items:
        raise InputError(f"only VAKRA's own tasks can be submitted, and {episode.task} is not one")
    item = suite.items[episode.task]
    last = item.turns[-1]
    return Place(item.capability, item.domain, item.uuid, last.turn_id, last.query)


def _record(episode: Episode, place: Place) -> Record:
    """Always exactly one turn, even for a failure, or upstream's evaluator crashes."""
    last = episode.events[-1] if episode.events else None
    answer = last.text if isinstance(last, Message) and last.actor == "agent" else ""
    calls = [SubmittedCall(call.tool, call.args) for _, call in calls_in(episode.events)]
    ended = episode.stop in CLEAN_STOPS
    return Record(
        uuid=place.uuid,
        domain=place.domain,
        status="success" if ended else "error",
        error="" if ended else episode.error or episode.stop,
        duration_s=episode.metrics.get("latency", 0.0),
        output=[SubmittedTurn(place.turn_id, place.query, answer, Sequence(calls))],
    )
