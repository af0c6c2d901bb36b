"""Reading upstream's prediction logs. Each record brings its gold calls, so no data is needed."""

from collections.abc import Iterator

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.tasks import Task
from misstep.core.values import Json
from misstep.episodes.suite import Suite
from misstep.traces.formats import Origin, Reader, Trace


def _detect(document: Json) -> bool:
    return isinstance(document, dict) and "pred tool list" in document


def _read(document: Json, origin: Origin) -> Iterator[Trace | InputError]:
    from misstep.benchmarks.traject.predictions import read_prediction

    try:
        yield read_prediction(document, origin)
    except ValueError as error:
        yield origin.broken(f"not a TRAJECT-Bench prediction: {error}")


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    from misstep.benchmarks.traject.predictions import reference_of

    return reference_of(episode, suite)


READER = Reader("TRAJECT-Bench predictions", _detect, _read, reference=_reference)
