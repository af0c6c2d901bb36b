"""Who has lost a race, by the sequential test."""

from collections.abc import Sequence

from misstep.analysis.comparison import early_ps
from misstep.analysis.decision import Question
from misstep.analysis.overlap import overlap
from misstep.analysis.results import Results, results_of
from misstep.core.paired import LEVEL
from misstep.core.values import counted
from misstep.running.runfile import RunFile


def referee(
    baseline: Results | None, question: Question, runs: Sequence[RunFile]
) -> list[str | None]:
    """For each run, why it should stop, if it should.

    Against a baseline, only a loser stops, since a gate needs the whole of a run that is to pass.
    Without one, the runs face each other, and the last one left has nothing more to prove,
    unless a profile or a floor is to judge it.
    """
    field = [results_of(run) for run in runs]
    rivals = [baseline] if baseline else field
    reasons = [_defeat(run, rivals, question.keep_changed) for run in field]
    must_finish = baseline or question.profile or question.gate.bounds.are_set
    if not must_finish and reasons.count(None) == 1:
        return [reason or "every rival has clearly lost or stopped" for reason in reasons]
    return reasons


def _defeat(run: Results, field: list[Results], keep_changed: bool) -> str | None:
    for other in field:
        if other is run or run.episodes.errored or other.episodes.errored:
            continue  # an outage may hit the hard tasks most
        shared = overlap([other, run], keep_changed)
        if run.lap and early_ps(shared, run.lap, run.conditions["seed"])[1] < LEVEL:
            return (
                f"it is clearly worse than {other.player} on {counted(len(shared.tasks), 'task')}"
            )
    return None
