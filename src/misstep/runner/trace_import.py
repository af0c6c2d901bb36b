"""Grading traces from files into a new run file."""

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, cached_property
from itertools import chain, repeat
from pathlib import Path, PurePosixPath

from misstep.agents import IMPORTED_AGENT
from misstep.core.chat import Models
from misstep.core.compare import normalize_text
from misstep.core.errors import (
    ContextFull,
    EpisodeError,
    InputError,
    RunStopped,
    unknown,
)
from misstep.core.records import Episode, messages_in
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import counted, digest
from misstep.core.world import Tools
from misstep.diagnosis.diagnose import is_explaining
from misstep.episodes.suite import Fingerprint, Suite
from misstep.files.json_files import NOT_JSON, begins_with
from misstep.grading.judge import satisfaction_metrics
from misstep.grading.reader import EpisodeReader
from misstep.models import ModelPool
from misstep.models.pricing import add_costs, parse_price
from misstep.runner.grader import Grader, clear_grade, keeping_unread, mark_ungradable, ran_to_end
from misstep.runner.run import (
    Progress,
    for_each,
    grading_concurrency,
)
from misstep.runner.runfile import RunFile, RunHeader, new_header, new_run_path, refuse_existing
from misstep.suites.loader import check_options_of_any_suite, load_suite, portable_source
from misstep.traces.adk import eval_set_suite
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.breaches import NOT_READ, read_breaches
from misstep.traces.findings import account_of, add_findings, shows_no_tools
from misstep.traces.gaps import gaps_of
from misstep.traces.loader import TraceLoader, TraceOrError, UnknownFormat, all_readers
from misstep.traces.replay import diverged, replay

NO_FINGERPRINT = Fingerprint("", "")

_UNPAIRED = "fit no task by id or by prompt, and went ungraded; --task ID names the task"
_INTERRUPTED = "the import was interrupted; grade the files again"
_EMPTY = "held no messages or calls; the tracing may be set to leave content out"
_GAP = "had a gap ({}); what a gap could affect is not held against the agent"
_NO_CALLS = "had no call that could be found; calls that are written in a reply's text are not read"
_DIVERGED = (
    "had a call that shows no error, yet failed in the replay; the suite's tools or state may "
    "differ from those that were traced"
)

MAX_NOTES = 10  # on unread records, in the run's header
MAX_WARNINGS = 1000  # on unread records, as they are met


async def import_traces(
    paths: Sequence[Path],
    source: str | None,
    settings: Settings,
    out: Path | None,
    progress: Progress,
) -> Path:
    """Grade traces into a new run file, one at a time so that memory stays flat.

    Bad input is refused before the run file is made, unless some trace can be read.
    """
    if out:
        refuse_existing(out)
    if absent := [path for path in paths if not path.exists()]:
        raise InputError(f"there is no file or folder at {absent[0]}")
    settings = dataclasses.replace(settings, agent=IMPORTED_AGENT, model="")
    load: Callable[[str], Suite] = cache(
        lambda name: eval_set_suite(Path(name)) or load_suite(name, settings)
    )
    if source is None:
        check_options_of_any_suite(settings.options)
    suite, readers = load(source) if source else None, all_readers(progress.warn)
    if suite:
        await suite.discover_tools()
    loader = TraceLoader(readers, ReadContext(Path(), 1, settings, suite, load))
    header = new_header(suite.name if suite else "traces", None, settings, {})
    header.graded_against = source and portable_source(source)
    async with ModelPool(settings) as models:
        grader = TraceGrader(suite, readers, settings, models)
        job = _TraceImport(header, grader, progress, _UnreadRecords(loader, progress))
        runs = [path for path in paths if is_database(path)]
        files = (path for path in paths if path not in runs)
        found = chain(*map(_stored_episodes, runs), loader.read(*files))
        return await job.run(found, out, models)


def is_database(path: Path) -> bool:
    """Return whether this is any SQLite file, so that a wrong one is refused as a run file."""
    return begins_with(path, b"SQLite format 3\0")


def _stored_episodes(path: Path) -> Iterator[TraceOrError]:
    """Yield an earlier run's episodes as traces, and an error for each that it lacks."""
    with closing(RunFile(path)) as run:
        left = run.header.planned
        for episode in run.episodes():
            left -= 1
            episode.mark_imported({"format": "misstep", "file": str(path)})
            yield Trace(episode=episode, model=run.header.settings.model or None)
        yield from repeat(InputError(f"{path}: an episode is missing from this run"), left)


class TraceGrader:
    """Grades an imported trace: against its own reference, a suite's task, or nothing."""

    def __init__(
        self,
        suite: Suite | None,
        readers: dict[str, TraceReader],
        settings: Settings,
        models: Models,
    ) -> None:
        self.suite, self.readers, self.settings, self.models = suite, readers, settings, models
        self._caveats: dict[str, tuple[str, int]] = {}  # each with its first task, and how many
        self._gap = ""  # the first that was met
        self._finder = cache(_TaskFinder)
        self._price = parse_price(settings.price) if settings.price else None
        for name in settings.task:
            if suite is None:
                raise InputError("--task names a task of a suite; give that with --suite")
            if name not in suite.fingerprints:
                raise InputError(f"{suite.name}: {unknown('task', name, suite.fingerprints)}")

    def pair(self, trace: Trace) -> None:
        """Give the trace its suite and task, if it has none and one can be found."""
        episode, suite = trace.episode, trace.suite or self.suite
        if suite is None or trace.task is not None:
            trace.suite = suite
            return
        reader = self.readers.get(episode.origin.get("format", ""))
        if reader and reader.reference:
            trace.suite, trace.task = reader.reference(episode, suite)
        elif name := next(iter(self.settings.task), None) or self._finder(suite).find(episode):
            trace.suite, trace.task, episode.task = suite, suite.task(name), name
        else:
            self._add_caveat(episode, _UNPAIRED)

    def notes(self) -> Iterator[str]:
        """Yield a note for the run on each kind of trace that may have been misread."""
        for caveat in sorted(self._caveats, key=lambda caveat: caveat == _NO_CALLS):
            task, number = self._caveats[caveat]
            yield f"{counted(number, 'trace')} (first: {task}) {caveat}."

    def _add_caveat(self, episode: Episode, caveat: str) -> None:
        task, number = self._caveats.get(caveat, (episode.task, 0))
        self._caveats[caveat] = (task, number + 1)

    def _note_what_is_missing(self, episode: Episode) -> None:
        if not episode.events and episode.stop == "finished":
            self._add_caveat(episode, _EMPTY)
        if gaps := gaps_of(episode):
            self._gap = self._gap or gaps[0]
            self._add_caveat(episode, _GAP.format(self._gap))
        elif episode.events and shows_no_tools(episode):
            self._add_caveat(episode, _NO_CALLS)

    async def grade(self, trace: Trace) -> None:
        episode = trace.episode
        add_costs(episode.events, trace.model, self._price)
        self._note_what_is_missing(episode)
        if not episode.events and episode.stop == "finished":
            await self._grade_without_task(trace, "it holds no messages or calls")
        elif trace.suite and trace.task:
            await self._grade_against_task(trace.suite, trace.task, episode)
        elif not ran_to_end(episode):
            return
        elif self.suite:
            why = f"no task of {self.suite.name} has its id or its prompt"
            await self._grade_without_task(trace, why)
        elif episode.outcome == "ungraded" and (
            self.settings.judge or "findings" not in episode.metrics
        ):
            await self._grade_without_task(trace, "there is no reference to check it against")

    async def _grade_without_task(self, trace: Trace, why: str) -> None:
        episode, tools = trace.episode, trace.tools
        clear_grade(episode)
        episode.ungraded_reason = why
        if gaps := gaps_of(episode):
            episode.ungraded_reason = f"{why}, and the trace has a gap ({gaps[0]})"
        try:
            await self._add_findings(episode, tools)
            episode.metrics |= await satisfaction_metrics(
                episode.events, tools, self.settings, self.models
            )
        except (EpisodeError, ContextFull) as error:
            mark_ungradable(episode, error)

    async def _add_findings(self, episode: Episode, tools: Tools) -> None:
        """Add what rules find, and what a judge that was named reads."""
        claims, breaches = None, NOT_READ
        if self.settings.judge:
            reader = EpisodeReader(episode, self.settings, self.models)
            reader.forget_other_reader()
            claims = await reader.consult([account_of(episode).question])
            if is_explaining(self.settings):
                breaches = await read_breaches(episode, tools, reader)
        add_findings(episode, tools, claims, breaches)

    async def _grade_against_task(self, suite: Suite, task: Task, episode: Episode) -> None:
        states, grader = None, Grader(suite, self.settings, self.models)
        episode.details.pop("findings", None)
        if episode.origin.get("replay") and ran_to_end(episode):
            if suite.source.kind == "live" and "state" in task.expect:
                why = "its task checks the state, and a live world is never replayed"
                trace = Trace(episode=episode, tools=suite.tools_for(task))
                return await self._grade_without_task(trace, why)
            try:
                async with asyncio.timeout(self.settings.time_limit):
                    states = await replay(suite, task, episode, self.settings.seed)
            except (EpisodeError, TimeoutError) as error:
                clear_grade(episode)
                mark_ungradable(episode, error)
                grader.fail_for_broken_rules(task, episode)
                return None
            if diverged(episode):
                self._add_caveat(episode, _DIVERGED)
        await grader.grade(task, episode, states)
        return await grader.explain(task, episode)


class _UnreadRecords:
    """Collects and reports the records that an import could not read.

    Warnings wait for the first usable trace, so that a file of another kind gets a single error.
    """

    def __init__(self, loader: TraceLoader, progress: Progress) -> None:
        self.loader, self.progress = loader, progress
        self._count = 0
        self._problems: list[str] = []
        self._met_unknown_format = False
        self._is_warning = False

    def add(self, error: InputError) -> None:
        self._count += 1
        self._met_unknown_format |= isinstance(error, UnknownFormat)
        if self._count <= MAX_WARNINGS:
            self._problems.append(str(error))
            if self._is_warning:
                self.progress.warn(f"Not read: {error}")

    def start_warning(self) -> None:
        self._is_warning = True
        for problem in self._problems:
            self.progress.warn(f"Not read: {problem}")

    def finish_warning(self) -> None:
        if self._met_unknown_format:
            self.progress.warn(self.loader.known_formats)

    def notes(self) -> Iterator[str]:
        yield from (f"Not read: {problem}" for problem in self._problems[:MAX_NOTES])
        if self._count > MAX_NOTES:
            yield f"Not read: {counted(self._count - MAX_NOTES, 'more record')}."
        if skipped := self.loader.skipped:
            files = counted(len(skipped), "file")
            yield f"{files} in no known format left out (first: {skipped[0]})."

    def nothing_read_error(self) -> InputError:
        """Return the error for input in which nothing could be read."""
        causes = "\n".join(self._problems[:3]) or "the input holds no traces"
        if self._met_unknown_format or not self._problems or NOT_JSON in causes:
            causes += f"\n{self.loader.known_formats}"
        return InputError(f"nothing to grade: {causes}")


class _TraceImport:
    """One import: it pairs, numbers and grades each trace, and writes the run file."""

    def __init__(
        self, header: RunHeader, grader: TraceGrader, progress: Progress, unread: _UnreadRecords
    ) -> None:
        self.header, self.grader, self.progress, self.unread = header, grader, progress, unread
        self.models: set[str] = set()
        self._suite = grader.suite
        self._taken: set[tuple[str, str, int]] = set()
        self._next_trial: dict[tuple[str, str], int] = {}

    async def run(self, found: Iterable[TraceOrError], out: Path | None, models: ModelPool) -> Path:
        traces = self._usable(found)
        head = next(traces, None)
        if head is None:
            raise self.unread.nothing_read_error()
        self.unread.start_warning()
        path = out or new_run_path(self.header.suite)
        self.header.stopped = _INTERRUPTED
        RunFile.create(path, self.header, {})
        try:
            await self._write(path, chain([head], traces), models)
        except InputError:  # an option is at fault, so the same command must work once it is fixed
            path.unlink()
            raise
        return path

    async def _write(self, path: Path, traces: Iterable[Trace], models: ModelPool) -> None:
        with RunFile.writing(path) as run:
            run.header = self.header
            self.progress.start(path, None)
            try:
                concurrency = grading_concurrency(self.grader.suite, self.header.settings)
                await for_each(traces, lambda trace: self._save(trace, run), concurrency)
                if self.header.stopped == _INTERRUPTED:
                    self.header.stopped = None
            except RunStopped as error:
                self.header.stopped = str(error)
            finally:
                self._finish_header(run, models.budget.spent)

    def _usable(self, found: Iterable[TraceOrError]) -> Iterator[Trace]:
        """Yield the usable traces, each paired and numbered, and report the rest."""
        for trace in found:
            self.header.planned += 1
            if isinstance(trace, InputError):
                self.unread.add(trace)
                continue
            try:
                self.grader.pair(trace)
                self._adopt_suite(trace)
            except InputError as error:
                about = trace.episode.origin
                place = f"{about.get('file')}, line {about.get('line', 1)}"
                self.unread.add(InputError(f"{place}: {error}"))
                continue
            self._assign_trial(trace.episode)
            yield trace

    def _adopt_suite(self, trace: Trace) -> None:
        header = self.header
        if trace.suite and header.graded_against is None:
            header.suite = header.graded_against = trace.suite.name
            self._suite = trace.suite
        elif trace.suite and trace.suite.name != header.suite:
            raise InputError(
                f"it belongs to {trace.suite.name}, and this run to {header.suite}; "
                "grade each suite's files apart, or give a --suite that holds both"
            )

    def _assign_trial(self, episode: Episode) -> None:
        """Give the episode the next free trial, so that no attempt replaces another."""
        key = (episode.task, episode.faults)
        while (*key, episode.trial) in self._taken:
            episode.trial = self._next_trial.get(key, 0)
            self._next_trial[key] = episode.trial + 1
        self._taken.add((*key, episode.trial))

    async def _save(self, trace: Trace, run: RunFile) -> None:
        episode = trace.episode
        if trace.model:
            self.models.add(episode.origin.setdefault("model", trace.model))
        with keeping_unread(episode, self.header):
            await self.grader.grade(trace)
        run.add_task(episode.task, _trace_fingerprint(trace))
        run.save(episode)
        self.progress.advance(episode)

    def _finish_header(self, run: RunFile, spent: float) -> None:
        header, tasks = self.header, run.tasks()
        if self._suite and not header.settings.task:
            with suppress(InputError):  # a benchmark's results can be read without its data
                header.absent = [task for task in self._suite.fingerprints if task not in tasks]
        model = ", ".join(sorted(self.models)[:5]) + (", …" if len(self.models) > 5 else "")
        header.settings = dataclasses.replace(header.settings, model=model, task=())
        header.spent, header.notes = spent, [*self.unread.notes(), *self.grader.notes()]
        header.fingerprint = digest(tasks)
        self.unread.finish_warning()
        with suppress(RunStopped):  # the disk is full, which has been reported
            run.save_header()


def _trace_fingerprint(trace: Trace) -> Fingerprint:
    known = trace.suite.fingerprints if trace.suite and trace.task else {}
    return known.get(trace.episode.task, NO_FINGERPRINT)


class _TaskFinder:
    """Finds which of a suite's tasks a trace is an attempt at."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite

    def find(self, episode: Episode) -> str | None:
        """Return the task with the trace's id, else its first message, else its file's name."""
        known = self.suite.fingerprints
        if episode.task in known:
            return episode.task
        opening = next((message.text for _, message in messages_in(episode.events, "user")), "")
        fitting = self._by_prompt.get(normalize_text(opening), [])
        if len(fitting) == 1:
            return fitting[0]
        name = PurePosixPath(episode.task).name
        return name if name in known else None

    @cached_property
    def _by_prompt(self) -> dict[str, list[str]]:
        tasks = defaultdict(list)
        for name in self.suite.fingerprints:
            if prompt := normalize_text(self.suite.task(name).prompt):
                tasks[prompt].append(name)
        return tasks
