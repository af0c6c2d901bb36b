"""A run file or a baseline, as the rows of scores that tables are made from."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from misstep.analysis.results import ConditionResult, RunResults, UnclearTrials, results_of
from misstep.analysis.summary import declared_tables
from misstep.core.records import Outcome
from misstep.core.summary import Row, Scores
from misstep.core.task import SOLO, variant_id
from misstep.runner.runfile import RunFile, RunHeader, is_run_file


class TableRun(NamedTuple):
    """One run of a table."""

    results: RunResults
    header: RunHeader
    rows: list[Row]
    # Each failure's first misstep as `BLAME.CATEGORY.KIND`, by task, faults and trial. They are
    # slow to read, so they are here only if one of the suite's tables counts them.
    missteps: dict[tuple[str, str, int], str]
    is_baseline: bool = False


def is_solo(row: Row) -> bool:
    return row.scores.tags.get("mode") == SOLO


def from_file(run: RunFile, results: RunResults | None = None) -> TableRun:
    """Read an open run file."""
    measures = (measure for spec in declared_tables(run.header) for measure in spec.measures)
    failed = run.episodes(outcome="failed") if any(m.missteps for m in measures) else ()
    missteps = {
        (e.task, e.faults, e.trial): f"{e.misstep.blame}.{e.misstep.category}.{e.misstep.kind}"
        for e in failed
        if e.misstep
    }
    return TableRun(results or results_of(run), run.header, list(run.rows()), missteps)


def from_results(results: RunResults) -> TableRun:
    """Read the run file that the results are of. A baseline gives only its outcomes."""
    if is_run_file(path := Path(results.path)):
        with closing(RunFile(path)) as run:
            return from_file(run, results)
    header = RunHeader(suite=results.suite, source=None)
    return TableRun(results, header, list(_baseline_rows(results)), {}, is_baseline=True)


def _baseline_rows(results: RunResults) -> Iterator[Row]:
    for name, task in results.tasks.items():
        cells: list[ConditionResult | UnclearTrials] = [*task.cells, *task.unclear]
        rows = [row for cell in cells for row in _trials(name, cell)]
        yield from sorted(rows, key=lambda row: (row.task, row.faults))


def _trials(task: str, cell: ConditionResult | UnclearTrials) -> Iterator[Row]:
    """Yield a row for each trial. A baseline does not say which trial had which outcome."""
    tags = ({"mode": SOLO} if cell.solo else {}) | cell.tags
    scores = Scores({}, {}, tags, None, None, is_unclear=isinstance(cell, UnclearTrials))
    outcomes: list[Outcome]
    if isinstance(cell, UnclearTrials):
        outcomes = ["ungraded"] * cell.episodes
    else:
        outcomes = ["passed" if n < cell.passed else "failed" for n in range(cell.graded)]
    stored_id = variant_id(task, unfamiliar=cell.unfamiliar)
    return (Row(stored_id, cell.faults, n, outcome, scores) for n, outcome in enumerate(outcomes))
