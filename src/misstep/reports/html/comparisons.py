"""The viewer's comparisons, which are those of `misstep compare` on the same runs."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from misstep.analysis.comparison import CandidateRun
from misstep.analysis.decision import ComparisonConfig, Standing, decide
from misstep.analysis.ranking import MIN_TASKS_TO_ORDER
from misstep.analysis.results import RunResults, load_results
from misstep.core.errors import InputError
from misstep.reports.html.documents import ViewedRun


class ViewedComparison(Struct, frozen=True):
    """Every other run against one base."""

    candidates: list[CandidateRun]
    refused: dict[str, str]  # why a run cannot be paired with the base, by its name
    standings: list[Standing]
    is_ordered: bool  # whether the standings rest on enough tasks to order the runs


def compare_with(base: ViewedRun, runs: Sequence[ViewedRun]) -> ViewedComparison:
    """Compare the runs with the base. Each p is corrected for all that can be paired with it."""
    paired, refused, decision = [], {}, None
    for run in runs:
        if run != base:
            try:
                decision = decide([_results(base), _results(run)], ComparisonConfig())
                paired.append(run)
            except InputError as error:
                refused[run.name] = str(error)
    if decision is None:
        return ViewedComparison([], refused, [], is_ordered=False)
    if len(paired) > 1:
        decision = decide([_results(run) for run in (base, *paired)], ComparisonConfig())
    is_ordered = all(each.success.tasks >= MIN_TASKS_TO_ORDER for each in decision.standings)
    return ViewedComparison(decision.candidates, refused, decision.standings, is_ordered)


def _results(run: ViewedRun) -> RunResults:
    return _cached_results(run, run.stamp())


@lru_cache(32)
def _cached_results(run: ViewedRun, _stamp: str) -> RunResults:
    return replace(load_results(run.path), path=run.name)
