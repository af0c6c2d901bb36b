"""Parts of a grade that several benchmarks' own scoring needs."""

from misstep.core.records import Blame, Category, Misstep
from misstep.grading.context import CheckContext, Failure, Grade


def add_pooled_metric(grade: Grade, name: str, part: float, whole: float) -> None:
    """Add a metric that is pooled over the run: all the parts, over all the wholes."""
    if whole:
        grade.metrics[name], grade.weights[name] = part / whole, float(whole)


def misstep_at_end(
    evidence: CheckContext, category: Category, kind: str, reason: str, blame: Blame = "agent"
) -> Misstep:
    """A misstep at the last event, for a verdict that points at no step of its own."""
    return Misstep(max(len(evidence.episode.events) - 1, 0), blame, category, kind, reason)


def failure_of(misstep: Misstep) -> Failure:
    return Failure(misstep.reason, misstep)
