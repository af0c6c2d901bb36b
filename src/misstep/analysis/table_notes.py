"""What the reader of a table must know: what it lacks, and where its runs are not alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from misstep.analysis.table_runs import TableRun, is_solo
from misstep.core.tables import FAULTS, MEAN, ScoreTable, TableSpec
from misstep.core.values import counted


def table_notes(
    table: ScoreTable, spec: TableSpec, runs: Sequence[TableRun], players: Mapping[str, str]
) -> list[str]:
    """Return a table's notes. `players` has each run's name, by its path."""
    has_ceiling = any(figure.ceiling is not None for figure in table.figures)
    notes = [
        *_unmeasured(table, spec),
        *_different_tasks(runs, players),
        *_changed_tasks(table, runs),
        *(note for run in runs for note in _left_out(table, run, players[run.results.path])),
        spec.ceiling_note if has_ceiling else "",
        spec.note,
    ]
    return list(dict.fromkeys(filter(None, notes)))


def _unmeasured(table: ScoreTable, spec: TableSpec) -> Iterator[str]:
    measured = {figure.metric for figure in table.figures if figure.is_measured}
    by_need = defaultdict(list)
    for measure in (measure for measure in spec.measures if measure.metric not in measured):
        by_need[measure.needs].append(table.metrics[measure.metric])
    parts = [", ".join(names) + (f" (use {n})" if n else "") for n, names in by_need.items()]
    if parts:
        yield f"Not measured: {'; '.join(parts)}."
    for axis in (axis for axis in spec.axes if axis.total == "mean" and axis.tag in table.by):
        if not any(figure.tags[axis.tag] == MEAN for figure in table.figures):
            yield f"The mean needs every {axis.tag}: {', '.join(axis.values)}."


def _different_tasks(runs: Sequence[TableRun], players: Mapping[str, str]) -> Iterator[str]:
    played = defaultdict[str, set[tuple[str, str, str]]](set)
    for run in runs:
        finished = (row for row in run.rows if row.outcome != "errored")
        if run.is_baseline or not any(other.is_baseline for other in runs):
            kept = finished
        else:  # a baseline leaves out what was not graded
            kept = (row for row in finished if row.outcome != "ungraded" or row.scores.is_unclear)
        keys = {(run.results.suite, row.task, row.faults) for row in kept}
        played[players[run.results.path]] |= keys
    if len({frozenset(keys) for keys in played.values()}) < 2:
        return
    tasks = {player: {key[:2] for key in keys} for player, keys in played.items()}
    common = set.intersection(*tasks.values())
    if all(own == common for own in tasks.values()):
        yield "The runs do not cover the same fault conditions. Each figure is of its own run's."
    else:
        sizes = "; ".join(f"{player} has {len(own):,}" for player, own in tasks.items())
        yield (
            f"The runs do not cover the same tasks ({sizes}; {len(common):,} in common). "
            "Each figure is of its own run's."
        )


def _changed_tasks(table: ScoreTable, runs: Sequence[TableRun]) -> Iterator[str]:
    """Yield a warning if runs that stand side by side met different tasks under one id."""
    places = defaultdict(set)
    for figure in table.figures:
        places[figure.run].add(tuple(figure.tags.values()))
    changed = {
        name
        for one, other in combinations((run.results for run in runs), 2)
        if one.suite == other.suite and places[one.path] & places[other.path]
        for name in one.tasks.keys() & other.tasks.keys()
        if len({one.tasks[name].fingerprint, other.tasks[name].fingerprint} - {""}) > 1
    }
    if changed:
        yield f"The runs met different versions of {counted(len(changed), 'task')}."


def _left_out(table: ScoreTable, run: TableRun, player: str) -> Iterator[str]:
    counts = run.results.episodes
    gaps = {"errored": counts.errored, "never ran": counts.missing, "unclear": counts.unclear}
    if named := [f"{count:,} {gap}" for gap, count in gaps.items() if count]:
        total = counted(counts.planned, "episode")
        yield f"{player}: of {total}, {' and '.join(named)}, and so neither passed nor failed."
    if run.is_baseline:
        yield f"{run.results.path} is a baseline, which gives only success and pass^k."
    if FAULTS not in table.by and len(faults := sorted({row.faults for row in run.rows})) > 1:
        yield f"The conditions {', '.join(faults)} are pooled; --by faults parts them."
    if "mode" not in table.by and len(set(map(is_solo, run.rows))) > 1:
        yield "Solo episodes are left out; --by mode shows them."
