"""What several runs have in common: the same tasks, each under the same conditions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from misstep.analysis.results import Cell, Results
from misstep.core.within_tasks import Trials

# Why a task is left out, by the name that `set_aside` gives it.
REASONS = {
    "added": "not in the base",
    "removed": "not in the candidate",
    "changed": "changed",
    "unmatched": "not graded in both under the same faults and mode",
    "solo": "played solo, which is never merged with conversation",
}


class Overlap(NamedTuple):
    tasks: dict[str, list[list[Cell]]]  # for each task, each run's cells, lined up
    set_aside: dict[str, str]  # each task's key in `REASONS`

    def side(self, index: int) -> list[list[Cell]]:
        return [runs[index] for runs in self.tasks.values()]

    def rates(self) -> dict[str, list[float]]:
        """Each task's success in each run."""
        return {
            task: [fmean(cell.rate for cell in cells) for cells in runs]
            for task, runs in self.tasks.items()
        }

    def differences(self) -> dict[str, float]:
        """Each task's success in the last run, less that in the first."""
        return {task: round(rates[-1] - rates[0], 12) for task, rates in self.rates().items()}

    def counts(self) -> dict[str, int]:
        return dict(Counter(self.set_aside.values()))


def overlap(runs: Sequence[Results], keep_changed: bool = False) -> Overlap:
    found = Overlap({}, {})
    for task in dict.fromkeys(task for run in runs for task in run.tasks):
        if task not in runs[0].tasks:
            found.set_aside[task] = "added"
        elif any(task not in run.tasks for run in runs):
            found.set_aside[task] = "removed"
        elif not keep_changed and _has_changed(task, runs):
            found.set_aside[task] = "changed"
        elif cells := _lined_up([run.tasks[task].cells for run in runs]):
            found.tasks[task] = cells
        else:
            found.set_aside[task] = "unmatched"
    _keep_modes_apart(found)
    return found


Pair = tuple[str, Cell, Cell]  # a task, and its trials under one condition in two runs


def paired_cells(base: Results, run: Results, keep_changed: bool) -> Iterator[Pair]:
    """Every task and condition that both runs graded, in either mode."""
    for task, before in base.tasks.items():
        if task in run.tasks and (keep_changed or not _has_changed(task, [base, run])):
            lined_up = _lined_up([before.cells, run.tasks[task].cells])
            yield from ((task, old, new) for old, new in zip(*lined_up, strict=True))


def trials_of(pairs: Iterable[Pair]) -> list[Trials]:
    return [Trials(old.passed, old.graded, new.passed, new.graded) for _, old, new in pairs]


def _has_changed(task: str, runs: Sequence[Results]) -> bool:
    """Where a trace has no fingerprint, its suite's name is all there is to go by."""
    fingerprints = {run.tasks[task].fingerprint for run in runs}
    suites = {run.suite for run in runs} - {"traces"}
    return len(fingerprints - {""}) > 1 or ("" in fingerprints and len(suites) > 1)


def _lined_up(runs: list[list[Cell]]) -> list[list[Cell]]:
    keyed = [{cell.condition: cell for cell in cells} for cells in runs]
    shared = [key for key in keyed[0] if all(key in cells for cells in keyed)]
    return [[cells[key] for key in shared] for cells in keyed] if shared else []


def _keep_modes_apart(found: Overlap) -> None:
    """Solo episodes are compared only where no conversation is."""
    if all(cell.solo for cells in found.side(0) for cell in cells):
        return
    for task, runs in list(found.tasks.items()):
        found.tasks[task] = [[cell for cell in cells if not cell.solo] for cells in runs]
        if not found.tasks[task][0]:
            del found.tasks[task]
            found.set_aside[task] = "solo"
