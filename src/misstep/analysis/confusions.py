"""The tools that a run mistook for each other."""

from misstep.analysis.records import Summary
from misstep.running.runfile import RunFile


def extend(summary: Summary, run: RunFile) -> None:
    return
