"""Filling tables of metrics by tags. A figure is what a summary of just its episodes would say."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import product
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from misstep.analysis.metrics import natural_order
from misstep.analysis.results import RunResults
from misstep.analysis.summary import declared_tables, summarize_part
from misstep.analysis.table_notes import table_notes
from misstep.analysis.table_runs import TableRun, from_file, from_results, is_solo
from misstep.core.errors import InputError, unknown
from misstep.core.stats import plain_mean
from misstep.core.summary import Row, Summary
from misstep.core.tables import (
    ALL,
    CEILING_NOTE,
    FAULTS,
    MEAN,
    PASS_HATS,
    UNTAGGED,
    Axis,
    Figure,
    Measure,
    ScoreTable,
    TableSpec,
)
from misstep.runner.runfile import RunFile, RunHeader

_SUCCESS = Measure("success", "Success")
_USUAL_KS = (1, 2, 3, 4, 8, 16, 32, 64)

_Values = tuple[str, ...]  # one for each axis of a table


class TableRequest(NamedTuple):
    """The table that a user asks for. If it is empty, they get the suite's own."""

    metrics: Sequence[str] = ()
    tags: Sequence[str] = ()
    known_metrics: Collection[str] = ()  # names that are valid even where no run measured them
    needs_one: bool = False  # so that a suite with no table of its own gets one of success

    @property
    def is_set(self) -> bool:
        return bool(self.metrics or self.tags)

    def wants(self, header: RunHeader) -> bool:
        return bool(self.is_set or self.needs_one or declared_tables(header))


SUITES_OWN = TableRequest()


class _Part(NamedTuple):
    """One run's episodes under one value of each axis."""

    run: TableRun
    rows: list[Row]
    summary: Summary


def run_tables(run: RunFile, request: TableRequest = SUITES_OWN) -> list[ScoreTable]:
    """Return one run's tables. It is not read if there are none."""
    return score_tables([from_file(run)], request) if request.wants(run.header) else []


def compared_tables(runs: Sequence[RunResults], request: TableRequest) -> list[ScoreTable]:
    """Return the tables of runs and baselines. They are not read again if there are none."""
    is_wanted = any(request.wants(RunHeader(suite=run.suite, source=None)) for run in runs)
    return score_tables([*map(from_results, runs)], request) if is_wanted else []


def score_tables(runs: Sequence[TableRun], request: TableRequest = SUITES_OWN) -> list[ScoreTable]:
    """Return the table that is asked for, or else those that the runs' suites declare."""
    own = {
        spec.name: (spec, [other for other in runs if spec in declared_tables(other.header)])
        for run in runs
        for spec in declared_tables(run.header)
    }
    if request.is_set or (request.needs_one and not own):
        return [_fill(_requested(request, [spec for spec, _ in own.values()], runs), runs)]
    return [_fill(spec, members) for spec, members in own.values()]


def _requested(request: TableRequest, own: list[TableSpec], runs: Sequence[TableRun]) -> TableSpec:
    """Return the request as a table. Raises `InputError` for an unknown metric or tag."""
    declared = {measure.metric: measure for spec in own for measure in spec.measures}
    measures = tuple(declared.get(name, Measure(name)) for name in dict.fromkeys(request.metrics))
    spec = TableSpec(
        "requested",
        ", ".join(dict.fromkeys(run.results.suite for run in runs)),
        measures or (own[0].measures if own else (_SUCCESS,)),
        tuple(map(Axis, dict.fromkeys(request.tags))),
        ceiling_note=own[0].ceiling_note if own else CEILING_NOTE,
        implied={suite: tags for spec in own for suite, tags in spec.implied.items()},
    )
    if any(row.outcome != "errored" for run in runs for row in run.rows):  # else nothing is known
        tags = {tag for run in runs for row in _prepared_rows(spec, run) for tag in row.scores.tags}
        _require_known("--by", "tag", request.tags, tags, runs)
        named = {"success", PASS_HATS, *declared, *request.known_metrics}
        if others := [m for m in request.metrics if m not in named and not _is_pass_hat(m)]:
            found = (summarize_part(run.header, run.rows).metrics for run in runs)
            _require_known("--metric", "metric", others, {"success", PASS_HATS}.union(*found), runs)
    return spec


def _require_known(
    flag: str, what: str, names: Iterable[str], known: Collection[str], runs: Sequence[TableRun]
) -> None:
    for name in names:
        if name not in known:
            paths = ", ".join(run.results.path for run in runs)
            raise InputError(f"{flag}, in {paths}: {unknown(what, name, known, most=200)}")


def _is_pass_hat(metric: str) -> bool:
    return metric.startswith("pass^") and metric.removeprefix("pass^").isdecimal()


def _prepared_rows(spec: TableSpec, run: TableRun) -> list[Row]:
    """Return the run's rows, with all their tags, and with the metrics that count missteps."""
    implied, rows = spec.implied.get(run.results.suite, {}), []
    stages = [] if run.is_baseline else [m for m in spec.measures if m.missteps]
    for row in run.rows:
        scores = replace(row.scores, tags={**implied, **row.scores.tags, FAULTS: row.faults})
        if stages and row.outcome in ("passed", "failed"):
            misstep = run.missteps.get((row.task, row.faults, row.trial), "")
            fits = (m for m in stages if any(fnmatchcase(misstep, p) for p in m.missteps))
            first = next(fits, None) if row.outcome == "failed" else None
            scores.metrics = scores.metrics | {m.metric: float(m is first) for m in stages}
        rows.append(row._replace(scores=scores))
    return rows


def _fill(spec: TableSpec, runs: Sequence[TableRun]) -> ScoreTable:
    rows = [_prepared_rows(spec, run) for run in runs]
    by = _axis_values(spec, [row for each in rows for row in each if row.outcome != "errored"])
    groups: dict[_Values, list[_Part]] = defaultdict(list)
    for run, each in zip(runs, rows, strict=True):
        for values, members in _grouped(each, spec, by).items():
            groups[values].append(_Part(run, members, summarize_part(run.header, members)))
    players = _players(runs, groups.values())
    measures = list(_with_each_k(spec.measures, [p for parts in groups.values() for p in parts]))
    figures = [
        _figure(part, measure, players[part.run.results.path], dict(zip(by, values, strict=True)))
        for values in product(*by.values())
        for part in groups.get(values, ())
        for measure in measures
    ]
    for axis in (axis for axis in spec.axes if axis.total == "mean" and axis.tag in by):
        figures += _means(figures, axis)
    across = spec.across.tag if spec.across and spec.across.tag in by else None
    labels = {measure.metric: measure.label or measure.metric for measure in measures}
    table = ScoreTable(spec.name, spec.title, labels, by, across, figures, [])
    table.notes = table_notes(table, replace(spec, measures=tuple(measures)), runs, players)
    return table


def _axis_values(spec: TableSpec, rows: list[Row]) -> dict[str, list[str]]:
    """Return the values of each axis that some episode has, in order and with their totals."""
    by = {}
    for axis in spec.axes:
        seen = {row.scores.tags.get(axis.tag, UNTAGGED) for row in rows}
        if named := sorted(seen - {UNTAGGED}, key=lambda value: natural_order([value])):
            values = list(dict.fromkeys([*axis.values, *named, *(seen & {UNTAGGED})]))
            has_total = axis.total and len(values) > 1
            by[axis.tag] = [*values, ALL if axis.total == "all" else MEAN] if has_total else values
    return by


def _grouped(
    rows: list[Row], spec: TableSpec, by: dict[str, list[str]]
) -> dict[_Values, list[Row]]:
    """Return the rows under each combination of values. Solo stays apart, as in a summary."""
    groups = defaultdict(list)
    totals = {axis.tag: [ALL] if axis.total == "all" else [] for axis in spec.axes}
    for row in rows:
        choices = ([row.scores.tags.get(tag, UNTAGGED), *totals[tag]] for tag in by)
        for values in product(*choices):
            groups[values].append(row)
    if "mode" in by or all(map(is_solo, rows)):
        return groups
    return {values: each for values, each in groups.items() if not all(map(is_solo, each))}


def _players(runs: Sequence[TableRun], groups: Iterable[list[_Part]]) -> dict[str, str]:
    """Return each run's name, by its path. One agent's runs share it unless they overlap."""
    counts = (Counter(part.run.results.player for part in parts) for parts in groups)
    shared = {player for count in counts for player, n in count.items() if n > 1}
    return {
        r.path: f"{r.player} ({r.path})" if r.player in shared else r.player
        for r in (run.results for run in runs)
    }


def _with_each_k(measures: Iterable[Measure], parts: list[_Part]) -> Iterator[Measure]:
    """Yield the measures, with pass^k spelt out up to the most trials that were made."""
    names = (
        name for part in parts for name in (*part.summary.metrics, *part.summary.metric_bounds)
    )
    most = max((int(name.removeprefix("pass^")) for name in filter(_is_pass_hat, names)), default=1)
    for measure in measures:
        if measure.metric == PASS_HATS:
            yield from (Measure(f"pass^{k}") for k in range(1, most + 1) if k in (*_USUAL_KS, most))
        else:
            yield measure


def _figure(part: _Part, measure: Measure, player: str, tags: dict[str, str]) -> Figure:
    metrics, bounds, name = part.summary.metrics, part.summary.metric_bounds, measure.metric
    if name == "pass^1" and name not in metrics and name not in bounds:
        name = "success"  # which is all that a summary of single trials calls it
    figure = Figure(part.run.results.path, player, tags, measure.metric, None)
    if part.run.is_baseline and not (name == "success" or _is_pass_hat(name)):
        return figure  # others may pair trials, which a baseline does not tell apart
    figure.estimate = metrics.get(name)
    if name in bounds and bounds[name][0] != bounds[name][1]:
        figure.bounds = bounds[name]
    if figure.estimate and (ceiling := _ceiling(part, measure)) is not None and ceiling < 1:
        figure.ceiling = ceiling
    return figure


def _ceiling(part: _Part, measure: Measure) -> float | None:
    """Return what perfect play scores, if every episode behind the figure tells."""
    scores = (row.scores for row in part.rows if row.outcome != "errored")
    measured = [each for each in scores if measure.metric in each.metrics]
    if measured and all(measure.ceiling in each.metrics for each in measured):
        return fmean(each.metrics[measure.ceiling] for each in measured)
    return None


def _means(figures: list[Figure], axis: Axis) -> Iterator[Figure]:
    """Yield each agent's plain mean over the axis, wherever every one of its values is measured."""
    groups = defaultdict(list)
    for figure in (f for f in figures if f.is_measured and f.tags[axis.tag] in axis.values):
        tags = figure.tags | {axis.tag: MEAN}
        groups[figure.player, figure.metric, *tags.values()].append(figure)
    return (_mean(parts, axis.tag) for parts in groups.values() if len(parts) == len(axis.values))


def _mean(parts: list[Figure], tag: str) -> Figure:
    estimates = [part.estimate for part in parts if part.estimate]
    ends = [part.bounds for part in parts if part.bounds]
    ends += [(p.estimate.value,) * 2 for p in parts if p.estimate and not p.bounds]
    lows, highs = zip(*ends, strict=True)
    return Figure(
        run=", ".join(dict.fromkeys(part.run for part in parts)),
        player=parts[0].player,
        tags=parts[0].tags | {tag: MEAN},
        metric=parts[0].metric,
        estimate=plain_mean(estimates) if len(estimates) == len(parts) else None,
        bounds=(fmean(lows), fmean(highs)) if lows != highs else None,
    )
