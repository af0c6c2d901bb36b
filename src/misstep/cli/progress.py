"""Running a job from the command line, with its progress on stderr."""

import gc
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

from rich import progress as bars
from rich.console import Console

from misstep.cli.quiet import prints_to_stderr
from misstep.core.records import Episode
from misstep.core.terminal import printable
from misstep.running.loops import run_to_end
from misstep.running.progress import Progress

T = TypeVar("T")

_LOG_EVERY = 10.0  # seconds between lines, where there is no terminal to redraw
# Python's default is so low that it walks the episodes in flight again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class ProgressBar(Progress):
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
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        self._task = self._bar.add_task("", total=total)
        if sys.stderr.isatty():
            self._bar.start()

    def advance(self, episode: Episode) -> None:
        self.counts[episode.outcome] += 1
        if self._bar.live.is_started:
            self._bar.update(self._task, advance=1, description=self._tally())
        elif time.monotonic() - self._logged > _LOG_EVERY:
            self._logged = time.monotonic()
            self.warn(f"{self.counts.total()}/{self.total or '?'} episodes: {self._tally()}")

    def warn(self, message: str) -> None:
        print(printable(message), file=sys.stderr)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _tally(self) -> str:
        return ", ".join(f"{count} {outcome}" for outcome, count in sorted(self.counts.items()))


def run_job(
    job: Callable[[Progress], Coroutine[Any, Any, T]],
    *,
    resumable: bool = True,
    takes_stdout: bool = False,
) -> T:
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
