"""How a run fared under faults."""

from misstep.analysis.records import Summary
from misstep.running.runfile import RunFile


def extend(summary: Summary, run: RunFile) -> None:
    return
