"""Whether a candidate may ship."""

from collections.abc import Iterator
from typing import NamedTuple

from misstep.analysis.comparison import Candidate
from misstep.analysis.floors import breaches, named
from misstep.analysis.overlap import REASONS, Overlap
from misstep.analysis.results import Results
from misstep.core.bounds import Bounds
from misstep.core.paired import tasks_needed
from misstep.core.values import counted


class Gate(NamedTuple):
    against_base: bool = False  # fail a worse candidate, and any regression of a critical task
    margin: float | None = None
    bounds: Bounds = Bounds()

    @property
    def is_set(self) -> bool:
        return self.against_base or self.bounds.are_set


def objections(
    gate: Gate, found: Candidate, base: Results, run: Results, shared: Overlap
) -> Iterator[str]:
    """Every reason why the candidate fails the gate."""
    if gate.against_base and found.verdict == "worse":
        yield f"it is worse than the base (p = {found.p:.2g})"
    if unfinished := [side.path for side in (base, run) if not side.complete]:
        yield f"an incomplete run never passes: {', '.join(unfinished)}"
        return
    if gate.margin is not None:
        yield from _beyond_margin(found, shared, gate.margin)
    if gate.against_base:
        yield from _critical(base, run, shared)
    if gate.bounds.are_set:
        yield from breaches(run, gate.bounds)


def _beyond_margin(found: Candidate, shared: Overlap, margin: float) -> Iterator[str]:
    if found.difference is None or found.difference.low > -margin:
        return
    low, room = found.difference.low, found.difference.value + margin
    problem = f"the difference may be as low as {low * 100:+.1f} points"
    problem += f", and the margin is {margin * 100:g}"
    if room > 1e-9 and found.verdict != "worse":
        needed = tasks_needed(list(shared.differences().values()), room)
        problem += f"; about {counted(max(1, needed - found.tasks), 'more task')} could clear it"
    yield problem


def _critical(base: Results, run: Results, shared: Overlap) -> Iterator[str]:
    """Each fault condition counts apart, so that a gain under one hides no loss under another."""
    regressed, unseen = [], []
    played = {cell.faults for cell in run.cells()}
    for task, before in base.tasks.items():
        after = run.tasks.get(task)
        if not (before.critical or (after and after.critical)):
            continue
        if after is None or shared.set_aside.get(task) == "changed":
            unseen.append(f"{task} ({REASONS[shared.set_aside[task]]})")
            continue
        now = {cell.condition: cell.rate for cell in after.cells}
        pairs = [(c.rate, now[c.condition]) for c in before.cells if c.condition in now]
        if any(new < old for old, new in pairs):
            regressed.append(task)
        elif before.cells and not pairs:
            unseen.append(f"{task} ({REASONS['unmatched']})")
        elif skipped := {cell.faults for cell in before.cells} - played:
            unseen.append(f"{task} (not graded under {', '.join(sorted(skipped))})")
    if regressed:
        yield f"{counted(len(regressed), 'critical task')} regressed: {named(regressed)}"
    if unseen:
        yield f"{counted(len(unseen), 'critical task')} could not be compared: {named(unseen)}"
