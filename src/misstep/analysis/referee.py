"""Who has lost a race, by the sequential test."""

from collections.abc import Sequence

from misstep.analysis.comparison import duels
from misstep.analysis.overlap import overlap
from misstep.analysis.results import Results, results_of
from misstep.core.values import counted
from misstep.running.runfile import RunFile


def referee(
    baseline: Results | None, keep_changed: bool, runs: Sequence[RunFile]
) -> list[str | None]:
    """For each run, why it should stop, if it should.

    Against a baseline, only a loser stops, since a gate needs the whole of a run that is to pass.
    Without one, the runs face each other, and the last one left has nothing more to prove.
    """
    field = [results_of(run) for run in runs]
    reasons = [
        _defeat(own, [baseline] if baseline else field, run.header.rivals, keep_changed)
        for own, run in zip(field, runs, strict=True)
    ]
    if baseline is None and reasons.count(None) == 1:
        return [reason or "every rival has clearly lost or stopped" for reason in reasons]
    return reasons


def _defeat(run: Results, field: list[Results], rivals: int, keep_changed: bool) -> str | None:
    for other in field:
        if other is run or run.episodes.errored or other.episodes.errored:
            continue  # an outage may hit the hard tasks most
        shared = overlap([other, run], keep_changed)
        if duels(shared, run.conditions["seed"], rivals)[1].won:
            return (
                f"it is clearly worse than {other.player} on {counted(len(shared.tasks), 'task')}"
            )
    return None
