"""A run cut down to what a comparison needs, and the baseline file that stores it."""

import codecs
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.analysis.agent_setup import AgentSetup, read_setup
from misstep.analysis.reader_use import ReaderAggregator
from misstep.analysis.savings import paired_conditions
from misstep.analysis.summary import declared_tables, is_complete, model_of, played_by
from misstep.core.errors import InputError
from misstep.core.faults import parse_conditions
from misstep.core.records import NO_FAULT
from misstep.core.settings import Settings
from misstep.core.stats import Estimate, MetricAccumulator, RunProgress
from misstep.core.summary import FORBIDDEN_RATE, Bounds, Counts, Row
from misstep.core.task import SOLO, EpisodeKey
from misstep.core.values import Json, digest, encode
from misstep.episodes.suite import Fingerprint
from misstep.files.disk import write_file
from misstep.runner.runfile import RunFile, RunHeader, is_run_file

_BASELINE_FORMAT = 1
EFFORT_METRICS = ("cost", "latency", "tokens", "calls")
# The settings that move a score, whatever the agent is worth.
_SCORE_SETTINGS = (
    *("user_model", "user_extra", "judge_model", "judge_extra", "temperature", "max_steps"),
    *("max_tokens", "time_limit", "retries", "request_timeout", "pool", "top_k", "seed"),
)


class ConditionResult(Struct, omit_defaults=True, kw_only=True):
    """The graded trials of one task, in one mode and under one fault condition."""

    passed: int
    graded: int
    faults: str = NO_FAULT
    solo: bool = False
    unfamiliar: bool = False
    missteps: dict[str, int] = {}
    means: dict[str, float] = {}
    ungraded: int = 0  # further trials
    tags: dict[str, str] = {}  # only those that the suite's tables go by

    def __post_init__(self) -> None:
        if not 0 <= self.passed <= self.graded or not self.graded:
            raise ValueError(f"{self.passed} of {self.graded} trials cannot have passed")

    @property
    def condition(self) -> tuple[str, bool, bool]:
        """The fault, mode and variant. Only results of one condition are paired."""
        return self.faults, self.solo, self.unfamiliar

    @property
    def rate(self) -> float:
        return self.passed / self.graded


class UnclearTrials(Struct, omit_defaults=True, kw_only=True):
    """What is unclear in one task's trials, in one mode and under one fault condition."""

    episodes: Annotated[int, Meta(ge=0)]  # they are counted as `ungraded` too
    faults: str = NO_FAULT
    solo: bool = False
    unfamiliar: bool = False
    # The least and the greatest share of these and the graded ones that tried a forbidden action.
    # Only this is unclear where an episode has failed on other grounds.
    forbidden: Bounds | None = None
    conduct: int = 0  # episodes with a finding on conduct that a reader would settle
    tags: dict[str, str] = {}

    @property
    def condition(self) -> tuple[str, bool, bool]:
        return self.faults, self.solo, self.unfamiliar


class TaskResult(Struct, omit_defaults=True):
    """One task's results under each condition."""

    fingerprint: str = ""  # empty for a trace that was graded against no task of a suite
    critical: bool = False
    cells: list[ConditionResult] = []
    ungraded: int = 0  # episodes under the conditions that have no cell, as none was graded
    unclear: list[UnclearTrials] = []
    paired: bool = False  # the fault conditions of a trial shared their models' replies


class RunResults(Struct, kw_only=True):
    """A run cut down to what a comparison needs. A baseline file is one of these as JSON."""

    misstep_baseline: int
    suite: str
    player: str  # its name: its label, or else its model and agent
    played_by: str = ""  # its model and agent, if it has a label
    created: str = ""
    complete: bool
    episodes: Counts
    conditions: dict[str, Json] = {}
    shared: dict[str, str] = {}  # a digest of each part of the suite that all its tasks share
    lap: RunProgress | None = None  # set if it is unfinished, and a sequential test could stop it
    absent: list[str] = []  # tasks of its suite that it has no episode of
    setup: AgentSetup | None = None  # only in a baseline; see `setup_of`
    tasks: dict[str, TaskResult]
    path: str = ""

    def cells(self) -> Iterator[ConditionResult]:
        return (cell for task in self.tasks.values() for cell in task.cells)

    @property
    def has_unclear(self) -> bool:
        return any(task.unclear for task in self.tasks.values())


def results_of(run: RunFile) -> RunResults:
    """Read the results of a run file."""
    header, outcomes, inapplicable = run.header, Counter[str](), run.inapplicable()
    tasks = {
        task: TaskResult(_short_fingerprint(fingerprint))
        for task, fingerprint in run.tasks().items()
        if not EpisodeKey.parse(task).variant.unfamiliar
    }
    reader = ReaderAggregator()
    kept_tags = {axis.tag for spec in declared_tables(header) for axis in spec.axes}
    # A task's unfamiliar variant is no new evidence about tasks, so it is one more condition.
    for name, group in groupby(run.rows(), key=lambda row: row.task):
        task = EpisodeKey.parse(name).suite_id
        tasks.setdefault(task, TaskResult())
        rows = list(group)
        reader.add(rows)
        outcomes.update(row.outcome for row in rows)
        tasks[task].critical |= any(is_critical(row.scores.tags) for row in rows)
        tasks[task].paired |= paired_conditions(rows) > 1
        finished = (r for r in rows if EpisodeKey.of(r) not in inapplicable)
        _add_conditions(tasks[task], finished, kept_tags)
    counts = Counts(max(header.planned, outcomes.total()), **outcomes)
    counts.unclear = sum(trials.episodes for task in tasks.values() for trials in task.unclear)
    used_tokens = any("tokens" in cell.means for task in tasks.values() for cell in task.cells)
    was_run = not agent_traits(header.settings.agent).is_imported
    model = model_of(header, used_tokens)
    conditions = conditions_of(header.settings) if was_run else _imported_conditions(run)
    if (use := reader.total()) and use.questions:
        conditions["reader"] = use.model
    return RunResults(
        misstep_baseline=_BASELINE_FORMAT,
        suite=header.suite,
        player=header.settings.label or played_by(header, model),
        played_by=played_by(header, model) if header.settings.label else "",
        created=header.created,
        complete=is_complete(counts, header),
        episodes=counts,
        conditions=conditions,
        shared=header.shared,
        lap=_run_progress(header, counts),
        absent=header.absent,
        tasks=tasks,
        path=str(run.path),
    )


def whole_results(run: RunFile) -> RunResults:
    """Read the results of a run that is to be compared or gated, which a verification cannot be."""
    if run.header.verifies:
        raise InputError(
            f"{run.path} holds only tasks that had failed, and so cannot stand for a whole run; "
            "make one with `misstep run`"
        )
    return results_of(run)


def setup_of(results: RunResults) -> AgentSetup | None:
    """Return a run's prompt and tools; None for a baseline from a release that kept none."""
    if not is_run_file(path := Path(results.path)):
        return results.setup
    with closing(RunFile(path)) as run:
        return read_setup(run)


def planned_results(header: RunHeader, tasks: Mapping[str, Fingerprint]) -> RunResults:
    """Return what is known of a run's results before it begins: its tasks and conditions."""
    return RunResults(
        misstep_baseline=_BASELINE_FORMAT,
        suite=header.suite,
        player="",
        complete=False,
        episodes=Counts(header.planned),
        conditions=conditions_of(header.settings),
        shared=header.shared,
        tasks={task: TaskResult(_short_fingerprint(mark)) for task, mark in tasks.items()},
        path="the new run",
    )


def _run_progress(header: RunHeader, counts: Counts) -> RunProgress | None:
    """Return how far an unfinished run has got, if a sequential test may stop it."""
    if not (header.rivals and counts.missing):
        return None
    trials = header.settings.trials
    return RunProgress(
        (counts.planned - counts.missing) * trials / counts.planned, header.rivals * trials
    )


def _short_fingerprint(fingerprint: Fingerprint) -> str:
    """Return a digest of the task's own part, which outlasts an edit to what all tasks share."""
    own = [fingerprint.own or fingerprint.setup, fingerprint.checks]
    return digest(own)[:12] if any(own) else ""


def is_critical(tags: Mapping[str, str]) -> bool:
    """Return whether the tags mark a task as critical.

    `tags: [critical]`, `{critical: true}` and `{priority: critical}` all do.
    """
    tags = {name.lower(): value.lower() for name, value in tags.items()}
    marked = tags.get("critical", "false") not in ("false", "no", "0", "")
    return marked or "critical" in tags.values()


def _add_conditions(task: TaskResult, rows: Iterable[Row], kept_tags: Collection[str]) -> None:
    groups: dict[tuple[str, bool], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.faults, row.scores.tags.get("mode") == SOLO), []).append(row)
    for (faults, solo), trials in groups.items():
        ungraded = sum(row.outcome == "ungraded" for row in trials)
        played = [r for r in trials if r.outcome in ("passed", "failed") or r.scores.is_unclear]
        tags = {k: v for row in played for k, v in row.scores.tags.items() if k in kept_tags}
        if any(row.outcome != "ungraded" for row in played):
            cell = _condition_result(faults, solo, played)
            task.cells.append(replace(cell, ungraded=ungraded, tags=tags))
        else:
            task.ungraded += ungraded
        if any(row.scores.is_unclear or row.scores.may_be_forbidden for row in played):
            task.unclear.append(replace(_unclear_trials(faults, solo, played), tags=tags))


def _unclear_trials(faults: str, solo: bool, trials: list[Row]) -> UnclearTrials:
    scores = [row.scores for row in trials]
    tried = [each.metrics[FORBIDDEN_RATE] for each in scores if FORBIDDEN_RATE in each.metrics]
    unknown = sum(each.may_be_forbidden for each in scores)
    ruled = len(tried) + unknown
    return UnclearTrials(
        episodes=sum(each.is_unclear for each in scores),
        conduct=sum(each.has_unclear_conduct for each in scores),
        faults=faults,
        solo=solo,
        unfamiliar=EpisodeKey.of(trials[0]).variant.unfamiliar,
        forbidden=(sum(tried) / ruled, (sum(tried) + unknown) / ruled) if ruled else None,
    )


def with_ungraded_as(run: RunResults, *, passed: bool) -> RunResults:
    """Return the results had each ungraded trial beside graded ones passed, or had each failed."""

    def settled(cell: ConditionResult) -> ConditionResult:
        passes = cell.passed + cell.ungraded * passed
        return replace(cell, passed=passes, graded=cell.graded + cell.ungraded, ungraded=0)

    tasks = {name: replace(t, cells=list(map(settled, t.cells))) for name, t in run.tasks.items()}
    return replace(run, tasks=tasks)


def _condition_result(faults: str, solo: bool, trials: list[Row]) -> ConditionResult:
    """Return the result of graded and unclear trials. The unclear count only towards the means."""
    passed = sum(row.outcome == "passed" for row in trials)
    failed = [row.scores for row in trials if row.outcome == "failed"]
    means = {
        name: float(f"{fmean(values):.6g}")
        for name in (*EFFORT_METRICS, FORBIDDEN_RATE)
        if (values := [row.scores.metrics[name] for row in trials if name in row.scores.metrics])
    }
    return ConditionResult(
        passed=passed,
        graded=passed + len(failed),
        faults=faults,
        solo=solo,
        unfamiliar=EpisodeKey.of(trials[0]).variant.unfamiliar,
        missteps=dict(Counter(scores.category for scores in failed if scores.category)),
        means=means,
    )


def conditions_of(settings: Settings) -> dict[str, Json]:
    """Return the settings that move a score, whatever the agent is worth."""
    found = {name: getattr(settings, name) for name in _SCORE_SETTINGS}
    found["judge_model"] = settings.judge  # `none` is as good as no judge
    if (faults := parse_conditions(settings.faults)) != [NO_FAULT]:
        found["faults"] = ",".join(sorted(faults))
    return _with_options(found, settings)


def _imported_conditions(run: RunFile) -> dict[str, Json]:
    """Return the settings that an import's reader found, which are not those of `grade`."""
    settings, first = run.header.settings, next(run.episodes(), None)
    recorded = first.details.get("conditions", {}) if first else {}
    found = {"imported": True, "judge_model": settings.judge, **recorded}
    return _with_options(found, settings)


def _with_options(found: dict[str, Json], settings: Settings) -> dict[str, Json]:
    options = {f"-o {key}": value for key, value in settings.options.items()}
    return {name: value for name, value in (found | options).items() if value is not None}


def success_rate(tasks: Iterable[Sequence[ConditionResult]]) -> Estimate | None:
    """Return the success rate. Each task counts once, and within it each condition."""
    tally = MetricAccumulator()
    for cells in tasks:
        tally.add(fmean(cell.rate for cell in cells), 1.0, sum(cell.graded for cell in cells))
    return tally.rate() if tally.tasks else None


def mean_of(name: str, tasks: Iterable[Sequence[ConditionResult]]) -> Estimate | None:
    """Return an amount's mean for each episode, over the tasks that recorded it."""
    tally = MetricAccumulator()
    for cells in tasks:
        if known := [cell for cell in cells if name in cell.means]:
            graded = sum(cell.graded for cell in known)
            tally.add(fmean(cell.means[name] for cell in known), 1.0, graded)
    return tally.amount() if tally.tasks else None


class _BaselineVersion(msgspec.Struct):
    misstep_baseline: int


def load_results(path: Path) -> RunResults:
    """Read a run file or a baseline file."""
    if is_run_file(path) or not path.is_file():
        with closing(RunFile(path)) as run:
            return whole_results(run)
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        # The version is read first, since a newer file need not have today's shape.
        is_newer = (
            msgspec.json.decode(text, type=_BaselineVersion).misstep_baseline > _BASELINE_FORMAT
        )
        results = None if is_newer else msgspec.json.decode(text, type=RunResults)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a Misstep run file, nor a baseline from "
            f"`misstep report RUN --save-baseline FILE` ({error})"
        ) from None
    if results is None:
        raise InputError(f"{path} is in a format newer than this Misstep reads; upgrade it")
    results.path = str(path)
    return results


def write_baseline(results: RunResults, path: Path) -> None:
    """Write a baseline file, with one task a line so that a diff can be read task by task."""
    if not results.complete:
        raise InputError(f"{results.path} is incomplete, and no gate could pass against it")
    if path.exists() and not _is_baseline(path):
        raise InputError(f"{path} exists and is no baseline, so it is not overwritten")
    fields = msgspec.structs.asdict(results)
    head = _json_members({k: fields[k] for k in fields if k not in ("setup", "tasks", "path")})
    setup = _json_members({"setup": setup_of(results)})
    tasks = b",\n".join(_json_members({task: result}) for task, result in results.tasks.items())
    write_file(path, b'{%s,\n%s,"tasks":{\n%s\n}}\n' % (head, setup, tasks))


def _json_members(mapping: object) -> bytes:
    """Return a JSON object without its braces."""
    return encode(mapping)[1:-1]


def _is_baseline(path: Path) -> bool:
    """Return whether the file is a baseline, even one that a merge has left broken."""
    try:
        with path.open("rb") as file:
            return b"misstep_baseline" in file.read(64)
    except OSError:
        return False
