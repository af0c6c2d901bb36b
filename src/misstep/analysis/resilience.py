"""How a run fared under faults."""

from collections import Counter, defaultdict
from itertools import groupby

from misstep.analysis.records import Grid, Summary
from misstep.core.faults import KINDS
from misstep.core.records import NO_FAULT
from misstep.core.robustness import composite, trust_gap
from misstep.core.statistics import Tally
from misstep.core.values import counted
from misstep.running.runfile import RunFile

_COLUMNS = {
    "exposure": "met the fault",
    "recovery_rate": "recovered",
    "recovery_cost": "recovery cost",
    "fabrication_rate": "fabricated",
}


def extend(summary: Summary, run: RunFile) -> None:
    if summary.episodes.ungraded and summary.agent != "imported":
        summary.notes += _not_applied(run)
    by_fault = summary.slices.get("faults", {})
    if not by_fault.keys() & KINDS.keys():
        return
    figures = {
        "trust_gap": trust_gap(by_fault, "recovery_rate"),
        "composite": composite(by_fault, "success", "recovery_rate", "recovery_cost"),
    }
    summary.metrics |= {name: figure for name, figure in figures.items() if figure}
    conditions = [condition for condition in (NO_FAULT, *KINDS) if condition in by_fault]
    if "level" in summary.slices:
        summary.grids.append(_level_grid(list(summary.slices["level"]), conditions, run))
    if met := [condition for condition in conditions if "exposure" in by_fault[condition]]:
        grid = Grid("recovery", "Recovery from faults", ["fault", *_COLUMNS.values()], [])
        grid.rows = [[condition, *map(by_fault[condition].get, _COLUMNS)] for condition in met]
        summary.grids.append(grid)


def _level_grid(levels: list[str], conditions: list[str], run: RunFile) -> Grid:
    cells: dict[tuple[str, str], Tally] = defaultdict(Tally)
    graded = (row for row in run.rows() if row.outcome in ("passed", "failed"))
    for (_, condition), group in groupby(graded, key=lambda row: (row.task, row.faults)):
        trials = list(group)
        cell = cells[trials[0].scores.tags.get("level", ""), condition]
        cell.add(sum(row.outcome == "passed" for row in trials), len(trials), len(trials))
    grid = Grid("levels", "Success by level and fault", ["level", *conditions], [])
    for level in levels:
        found = (cells.get((level, condition)) for condition in conditions)
        grid.rows.append([level, *(cell.rate() if cell else None for cell in found)])
    return grid


def _not_applied(run: RunFile) -> list[str]:
    reasons = Counter(str(e.details.get("ungraded")) for e in run.episodes(outcome="ungraded"))
    return [
        f"{counted(count, 'episode')} not scored. {reason}."
        for reason, count in sorted(reasons.items())
        if "does not apply" in reason
    ]
