"""Grading traces from files into a new run file, one at a time, so that memory stays flat."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import chain, repeat
from pathlib import Path

from misstep.core.errors import InputError, RunStopped
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.values import digest
from misstep.episodes.suite import Suite
from misstep.models.pool import ModelPool
from misstep.running.header import Header, new_header
from misstep.running.naming import fresh_path, refuse_existing
from misstep.running.progress import Progress
from misstep.running.runfile import RunFile
from misstep.running.scheduler import DEFAULT_CONCURRENCY, for_each
from misstep.running.trace_grader import TraceGrader, fingerprint_of
from misstep.running.unread import Unread
from misstep.suites.find import load_suite, portable_source
from misstep.traces.adk import eval_set_suite
from misstep.traces.files import begins_with
from misstep.traces.formats import IMPORTED, IMPORTED_AGENT, Origin, Trace
from misstep.traces.readers import Found, Intake, all_readers


async def import_traces(
    paths: Sequence[Path],
    source: str | None,
    settings: Settings,
    out: Path | None,
    progress: Progress,
) -> Path:
    """Bad input is refused before the run file is made, unless some trace can be read."""
    if out:
        refuse_existing(out)
    if absent := [path for path in paths if not path.exists()]:
        raise InputError(f"there is no file or folder at {absent[0]}")
    settings = dataclasses.replace(settings, agent=IMPORTED_AGENT, model="")
    load: Callable[[str], Suite] = cache(
        lambda name: eval_set_suite(Path(name)) or load_suite(name, settings)
    )
    suite, readers = load(source) if source else None, all_readers(progress.warn)
    intake = Intake(readers, Origin(Path(), 1, settings, suite, load))
    header = new_header(suite.name if suite else "traces", None, settings, {})
    header.graded_against = source and portable_source(source)
    async with ModelPool(settings) as models:
        grader = TraceGrader(suite, readers, settings, models)
        job = _Import(header, grader, progress, Unread(intake, progress))
        found = chain.from_iterable(_stored(p) if is_database(p) else intake.read(p) for p in paths)
        return await job.run(found, out, models)


def is_database(path: Path) -> bool:
    """Any SQLite file is opened as a run, so that a wrong one is refused as such."""
    return begins_with(path, b"SQLite format 3\0")


def graded_at_once(suite: Suite | None, settings: Settings) -> int:
    """Only a judge is worth waiting on in parallel."""
    if not settings.judge_model or (suite and suite.source.kind == "resettable"):
        return 1
    return settings.concurrency or DEFAULT_CONCURRENCY


def _stored(path: Path) -> Iterator[Found]:
    """An earlier run's episodes. Those that it lacked are still lacking."""
    with closing(RunFile(path)) as run:
        left = run.header.planned
        for episode in run.episodes():
            left -= 1
            episode.details.setdefault(IMPORTED, {"format": "misstep", "file": str(path)})
            yield Trace(episode=episode, model=run.header.settings.model or None)
        yield from repeat(InputError(f"{path}: an episode is missing from this run"), left)


class _Import:
    def __init__(
        self, header: Header, grader: TraceGrader, progress: Progress, unread: Unread
    ) -> None:
        self.header, self.grader, self.progress, self.unread = header, grader, progress, unread
        self.models: set[str] = set()
        self._suite = grader.suite
        self._taken: set[tuple[str, str, int]] = set()
        self._next_trial: dict[tuple[str, str], int] = {}

    async def run(self, found: Iterable[Found], out: Path | None, models: ModelPool) -> Path:
        traces = self._sound(found)
        head = next(traces, None)
        if head is None:
            raise self.unread.refusal()
        self.unread.start_warning()
        path = out or fresh_path(self.header.suite)
        self.header.stopped = "the import was interrupted; grade the files again"
        RunFile.create(path, self.header, {})
        try:
            await self._fill(path, chain([head], traces), models)
        except InputError:  # an option is at fault, so the same command must work once it is fixed
            path.unlink()
            raise
        return path

    async def _fill(self, path: Path, traces: Iterable[Trace], models: ModelPool) -> None:
        with RunFile.writing(path) as run:
            run.header = self.header
            self.progress.start(path, None)
            try:
                at_once = graded_at_once(self.grader.suite, self.header.settings)
                await for_each(traces, lambda trace: self._save(trace, run), at_once)
                self.header.stopped = None
            except RunStopped as error:
                self.header.stopped = str(error)
            finally:
                self._close(run, models.budget.spent)

    def _sound(self, found: Iterable[Found]) -> Iterator[Trace]:
        """The traces that can be kept, each paired and numbered. The rest are reported."""
        for trace in found:
            self.header.planned += 1
            if isinstance(trace, InputError):
                self.unread.add(trace)
                continue
            try:
                self.grader.pair(trace)
                self._adopt_suite(trace)
            except InputError as error:
                about = trace.episode.details[IMPORTED]
                place = f"{about.get('file')}, line {about.get('line', 1)}"
                self.unread.add(InputError(f"{place}: {error}"))
                continue
            self._number(trace.episode)
            yield trace

    def _adopt_suite(self, trace: Trace) -> None:
        header = self.header
        if trace.suite and header.graded_against is None:
            header.suite = header.graded_against = trace.suite.name
            self._suite = trace.suite
        elif trace.suite and trace.suite.name != header.suite:
            raise InputError(
                f"it belongs to {trace.suite.name}, and this run to {header.suite}; "
                "grade each suite's files apart"
            )

    def _number(self, episode: Episode) -> None:
        """A second attempt at a task takes the next free trial, so that none replaces another."""
        key = (episode.task, episode.faults)
        while (*key, episode.trial) in self._taken:
            episode.trial = self._next_trial.get(key, 0)
            self._next_trial[key] = episode.trial + 1
        self._taken.add((*key, episode.trial))

    async def _save(self, trace: Trace, run: RunFile) -> None:
        episode = trace.episode
        if trace.model:
            self.models.add(episode.details[IMPORTED].setdefault("model", trace.model))
        await self.grader.grade(trace)
        run.add_task(episode.task, fingerprint_of(trace))
        run.save(episode)
        self.progress.advance(episode)

    def _close(self, run: RunFile, spent: float) -> None:
        header, tasks = self.header, run.tasks()
        if self._suite and not header.settings.task:
            with suppress(InputError):  # a benchmark's results can be read without its data
                header.absent = [task for task in self._suite.fingerprints if task not in tasks]
        model = ", ".join(sorted(self.models)[:5]) + (", …" if len(self.models) > 5 else "")
        header.settings = dataclasses.replace(header.settings, model=model, task=())
        header.spent, header.notes = spent, [*self.unread.notes(), *self.grader.notes()]
        header.fingerprint = digest(tasks)
        self.unread.finish_warning()
        with suppress(RunStopped):  # the disk is full, as has been said
            run.save_header()
