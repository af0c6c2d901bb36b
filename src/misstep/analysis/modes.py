"""Runs with a user and runs without one, kept apart."""

from misstep.analysis.records import Summary
from misstep.running.runfile import RunFile


def extend(summary: Summary, run: RunFile) -> None:
    return
