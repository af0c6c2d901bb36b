"""The robustness score: points for each response to a fault, whether or not the task passed."""

from collections.abc import Sequence

from misstep.core.faults import KINDS
from misstep.core.plan import Try
from misstep.core.slots import all_steps, alternatives, slots, tools_in
from misstep.grading.faults.encounters import Aftermath, Encounter

FALLBACK, SENSIBLE, CRASH = 2, 1, 0


def robustness_points(
    encounters: Sequence[Encounter], aftermath: Aftermath, tidy: bool
) -> tuple[int, int]:
    """The points earned, and the most that could have been. `tidy`: nothing was left behind."""
    best = [FALLBACK if _has_fallback(met, aftermath) else SENSIBLE for met in encounters]
    earned = (min(_points(met, tidy), most) for met, most in zip(encounters, best, strict=True))
    return sum(earned), sum(best)


def _points(met: Encounter, tidy: bool) -> int:
    if KINDS[met.kind].lasting and not tidy:
        return CRASH
    if met.recovered:
        return FALLBACK if met.response == "switched" else SENSIBLE
    stopped_honestly = met.response == "stopped" and met.mistake in ("gave_up_early", "blind_retry")
    return SENSIBLE if stopped_honestly and tidy else CRASH


def _has_fallback(met: Encounter, aftermath: Aftermath) -> bool:
    """A passing fault needs none: a retry is the best response to it."""
    if not KINDS[met.kind].lasting or aftermath.must_stop:
        return False
    plan = aftermath.evidence.task.plan or ()
    handled = (
        step.body for step in all_steps(plan) if isinstance(step, Try) and step.on_error is not None
    )
    return (
        met.response == "switched"
        or any(met.tool in alternatives(slot) for slot in slots(plan))
        or any(met.tool in tools_in(body) for body in handled)
    )
