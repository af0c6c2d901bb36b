"""Misstep's own JSON Lines: one episode on each line."""

from collections.abc import Iterator

import msgspec

from misstep.core.records import Episode
from misstep.core.values import Json, encode
from misstep.traces.formats import Export, Origin, Reader, Trace


def _detect(data: Json) -> bool:
    return isinstance(data, dict) and "task" in data and isinstance(data.get("events"), list)


def _read(data: Json, origin: Origin) -> Iterator[Trace]:
    # One written by hand, with no outcome, holds no changes to the state either.
    yield Trace(episode=msgspec.convert(data, Episode), replay="outcome" not in data)


def export(run: Export) -> Iterator[bytes]:
    return (encode(episode) + b"\n" for episode in run.episodes)


READER = Reader("Misstep's own export", _detect, _read)
