"""Helpers for building a `Grade` from a benchmark's own verdict."""

from misstep.core.records import Blame, Category, Misstep
from misstep.grading.context import CheckContext, Failure, Grade


def add_pooled_metric(grade: Grade, name: str, part: float, whole: float) -> None:
    """Add a metric that is pooled over the run: the sum of the parts over that of the wholes."""
    if whole:
        grade.metrics[name], grade.weights[name] = part / whole, float(whole)


def misstep_at_end(
    context: CheckContext, category: Category, kind: str, reason: str, blame: Blame = "agent"
) -> Misstep:
    """Return a misstep at the last event, for a verdict that points at no step of its own."""
    return Misstep(max(len(context.episode.events) - 1, 0), blame, category, kind, reason)


def failure_of(misstep: Misstep) -> Failure:
    """Return a failed check that has this misstep as its reason and its likely cause."""
    return Failure(misstep.reason, misstep)
