"""Misstep's own JSON Lines: one episode on each line."""

from collections.abc import Iterator

import msgspec

from misstep.core.records import Episode
from misstep.core.values import Json, encode
from misstep.traces.formats import IMPORTED, Export, Origin, Reader, Trace
from misstep.traces.loose import LARGEST_COUNT
from misstep.traces.marks import check_faults


def _detect(data: Json) -> bool:
    return isinstance(data, dict) and "task" in data and isinstance(data.get("events"), list)


class _Imported(msgspec.Struct):
    """The keys of `details.imported` that grading reads."""

    format: str = ""
    model: str = ""
    results_from_replay: list[int] = []
    errors_from_replay: list[int] = []


def _read(data: Json, origin: Origin) -> Iterator[Trace]:
    episode = msgspec.convert(data, Episode)
    msgspec.convert(episode.details.get(IMPORTED, {}), _Imported)
    check_faults(episode)
    if not 0 <= episode.trial <= LARGEST_COUNT:
        raise ValueError(f"its trial must be from 0 to {LARGEST_COUNT}")
    if episode.misstep and not 0 <= episode.misstep.event < max(1, len(episode.events)):
        raise ValueError("its misstep is at an event that it does not have")
    # One written by hand, with no outcome, holds no changes to the state either.
    yield Trace(episode=episode, replay="outcome" not in data)


def export(run: Export) -> Iterator[bytes]:
    return (encode(episode) + b"\n" for episode in run.episodes)


READER = Reader("Misstep's own export", _detect, _read)
