"""Printing: a command's result goes to stdout, and progress and all else to stderr."""

import gc
import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from rich import progress as bars
from rich.console import Console, RenderableType

from misstep.cli.options import OutputOptions
from misstep.core.records import Episode
from misstep.core.secrets import mask
from misstep.core.terminal import printable, without_ci_commands
from misstep.core.values import encode, well_formed
from misstep.reports.sections import ReportSection, as_markdown, sections_view
from misstep.runner.event_loop import run_to_end
from misstep.runner.run import Progress

_PIPED_WIDTH = 400  # so that a log keeps each reason on one line

T = TypeVar("T")

_LOG_INTERVAL = 10.0  # seconds between lines, where there is no terminal to redraw
# Python's default is so low that it walks the episodes in flight again and again.
_GC_THRESHOLD = 50_000


def display(view: RenderableType) -> None:
    """Print a Rich view on stdout, as text that no CI system can take for a command."""
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    console = Console(width=width, highlight=False, markup=False, emoji=False)
    with console.capture() as capture:
        console.print(view)
    lines = (line.rstrip(" ") for line in capture.get().split("\n")[:-1])
    print(without_ci_commands("\n".join(lines)))


def write_bytes(data: bytes) -> None:
    """Write UTF-8 to stdout, whatever the console's encoding."""
    sys.stdout.flush()
    sys.stdout.buffer.write(data)


def print_json(document: object) -> None:
    """Print a document as indented JSON, with secrets masked."""
    write_bytes(msgspec.json.format(mask(encode(document).decode()).encode()) + b"\n")


def print_sections(sections: Iterable[ReportSection], output: OutputOptions) -> None:
    """Print report sections for a terminal, or as Markdown if that was asked for."""
    if output.markdown:
        write_bytes(well_formed(as_markdown(sections)).encode())
    else:
        display(sections_view(sections))


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Divert to stderr what a user's code prints, and what any program that it starts prints."""
    _flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush()
        os.dup2(real, 1)
        os.close(real)


def _flush() -> None:
    if sys.__stdout__ is not None:
        sys.__stdout__.flush()


class ProgressBar(Progress):
    """A run's progress on stderr: a bar in a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.total: int | None = None
        self._logged = time.monotonic()
        self._bar = bars.Progress(
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.description}"),
            bars.TimeElapsedColumn(),
            console=Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
        )

    def start(self, path: Path, total: int | None) -> None:
        super().start(path, total)
        self.total = total
        gc.freeze()  # the suite lives to the end, so collections need not walk it
        gc.set_threshold(_GC_THRESHOLD)
        gc.enable()
        self._task = self._bar.add_task("", total=total)
        if sys.stderr.isatty():
            self._bar.start()

    def advance(self, episode: Episode) -> None:
        self.counts[episode.standing] += 1
        if self._bar.live.is_started:
            self._bar.update(self._task, advance=1, description=self._tally())
        elif time.monotonic() - self._logged > _LOG_INTERVAL:
            self._logged = time.monotonic()
            self.warn(f"{self.counts.total()}/{self.total or '?'} episodes: {self._tally()}")

    def warn(self, message: str) -> None:
        print(printable(message), file=sys.stderr)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _tally(self) -> str:
        return ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.counts.items()))


def progress_log() -> Callable[[str], None]:
    """Return a function that prints its message on stderr, but only now and then."""
    logged = time.monotonic()

    def log(message: str) -> None:
        nonlocal logged
        if time.monotonic() - logged > _LOG_INTERVAL:
            logged = time.monotonic()
            print(printable(message), file=sys.stderr)

    return log


def run_with_progress(
    job: Callable[[Progress], Coroutine[Any, Any, T]],
    *,
    resumable: bool = True,
    takes_stdout: bool = False,
) -> T:
    """Run a job to its end with a progress bar, and say how to carry on if it is interrupted.

    A job that `takes_stdout`, such as an MCP server on stdio, keeps the real file descriptor.
    """
    progress = ProgressBar()
    gc.disable()  # until the suite has loaded: it makes many objects and no garbage
    try:
        with redirect_stdout(sys.stderr) if takes_stdout else prints_to_stderr():
            return run_to_end(job(progress))
    except KeyboardInterrupt:
        progress.close()
        for made in filter(None, [progress.path, *progress.others]):
            path = shlex.quote(str(made))
            command = "resume" if resumable else "report"
            progress.warn(f"Interrupted. Finished episodes are kept: misstep {command} {path}")
        raise
    finally:
        progress.close()
        gc.enable()
