"""GTA and GTA-2 (Wang et al., arXiv 2407.08713 and 2604.15715), run from the user's copy."""

from msgspec.structs import replace

from misstep.core.options import choice
from misstep.core.settings import Settings
from misstep.core.statistics import Metrics, Slices
from misstep.episodes.suite import Family, Suite

ATOMIC, WORKFLOW = "gta/atomic", "gta/workflow"
MEMBERS = {
    ATOMIC: "GTA-Atomic: short tasks on images, step by step or end to end (needs --data)",
    WORKFLOW: "GTA-Workflow: long tasks, judged on what they deliver (needs --data)",
}


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.gta.end_to_end import EndToEnd
    from misstep.benchmarks.gta.steps import StepByStep
    from misstep.benchmarks.gta.workflow import Workflow

    if name == WORKFLOW:
        return Workflow(name, settings)
    is_whole = choice(settings, "mode", ("step-by-step", "end-to-end")) == "end-to-end"
    return EndToEnd(name, settings) if is_whole else StepByStep(name, settings)


def _derive(metrics: Metrics, _slices: Slices) -> Metrics:
    """InstAcc gives credit for steps that its denominator leaves out, so it is no plain rate."""
    aligned, counted = metrics.get("gta.aligned_steps"), metrics.get("gta.counted_steps")
    if not (aligned and counted and counted.value):
        return {}
    value, low, high = (n / counted.value for n in (aligned.value, aligned.low, aligned.high))
    return {"gta.inst_acc": replace(aligned, value=value, low=low, high=high)}


FAMILY = Family(MEMBERS, _load, _derive, amounts=("gta.root_score", "gta.inst_acc"))
