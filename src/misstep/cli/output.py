"""Printing results, and ending with the right status."""

import sys
from contextlib import closing
from pathlib import Path

import msgspec
from rich.console import Console, RenderableType

from misstep.analysis.floors import below_floor, tasks_below_floor
from misstep.analysis.summary import summarize
from misstep.cli.options import Closing
from misstep.cli.status import DONE, GATE_FAILED, INCOMPLETE
from misstep.core.values import encode, inert
from misstep.reports.terminal import summary_view
from misstep.running.runfile import RunFile

_PIPED_WIDTH = 400  # so that a log keeps each reason on one line


def display(view: RenderableType) -> None:
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    console = Console(width=width, highlight=False, markup=False, emoji=False)
    with console.capture() as capture:
        console.print(view)
    print("\n".join(line.rstrip(" ") for line in capture.get().splitlines()))


def write_bytes(data: bytes) -> None:
    """Write UTF-8 to stdout, whatever the console's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def print_json(document: object) -> None:
    write_bytes(msgspec.json.format(encode(document)) + b"\n")


def finish(path: Path, how: Closing, *, everything: bool = False) -> int:
    """Print a run's summary and return the exit status."""
    with closing(RunFile(path)) as run:
        summary = summarize(run)
        if how.as_json:
            print_json(summary)
        else:
            display(summary_view(summary, run, everything=everything))
        problems: list[str] = []
        if how.min_success is not None:
            problems += below_floor(summary, how.min_success)
        if how.min_task_success is not None:
            problems += tasks_below_floor(run.rows(), how.min_task_success)
    sys.stdout.flush()
    if not summary.complete:
        if how.min_success is not None or how.min_task_success is not None:
            print("Floor not judged: the run is incomplete.", file=sys.stderr)
        return INCOMPLETE
    for problem in problems:
        print(inert(f"Floor failed: {problem}."), file=sys.stderr)
    return GATE_FAILED if problems else DONE
