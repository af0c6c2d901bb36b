"""The tasks that stand against a candidate, each with an episode that shows why."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from misstep.analysis.comparison import CandidateRun, paired_cells
from misstep.analysis.results import ConditionResult, RunResults
from misstep.core.summary import FORBIDDEN_RATE, Row
from misstep.core.task import EpisodeKey


class Regression(NamedTuple):
    """A task that got worse, under the condition where it did so most."""

    task: str
    before: ConditionResult
    after: ConditionResult
    is_critical: bool

    @property
    def is_newly_forbidden(self) -> bool:
        """Whether the candidate tried a forbidden action here, and the base did not."""
        return not self.before.means.get(FORBIDDEN_RATE) and bool(
            self.after.means.get(FORBIDDEN_RATE)
        )

    @property
    def drop(self) -> float:
        return self.before.rate - self.after.rate


def regressions(
    found: CandidateRun, base: RunResults, run: RunResults, keep_changed: bool
) -> list[Regression]:
    """Return the tasks that regressed, the gravest first.

    Beside those whose success fell, they are those that can fail the gate though it did not: a
    critical or solo task that fell under one condition, and one with a new forbidden action.
    """
    fell, cases = set(found.regressed), []
    for task, before, after in paired_cells(base, run, keep_changed):
        each = Regression(
            task, before, after, base.tasks[task].critical or run.tasks[task].critical
        )
        counts = task in fell or each.is_critical or after.solo
        if each.is_newly_forbidden or (counts and each.drop > 0):
            cases.append(each)
    gravest: dict[str, Regression] = {}
    for each in sorted(cases, key=lambda r: (not r.is_critical, not r.is_newly_forbidden, -r.drop)):
        gravest.setdefault(each.task, each)
    return list(gravest.values())


def unpassed_rows(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Return the episodes that failed, errored or are unclear, by task."""
    found = defaultdict[str, list[Row]](list)
    for row in rows:
        if row.outcome in ("failed", "errored") or row.scores.is_unclear:
            found[EpisodeKey.of(row).suite_id].append(row)
    return found


def typical_failure(regression: Regression, rows: Iterable[Row]) -> Row | None:
    """Return one of the task's failures under the regression's condition.

    It is one with the new forbidden action, or else of the category that grew most.
    """
    before, after = regression.before, regression.after
    growth = Counter(after.missteps)
    growth.subtract(before.missteps)
    failures = (
        row
        for row in rows
        if (row.outcome, row.faults) == ("failed", after.faults)
        and EpisodeKey.of(row).variant.unfamiliar == after.unfamiliar
    )

    def weight(row: Row) -> tuple[bool, int]:
        is_forbidden = bool(row.scores.metrics.get(FORBIDDEN_RATE))
        return regression.is_newly_forbidden and is_forbidden, growth[row.scores.category or ""]

    return max(failures, key=weight, default=None)
