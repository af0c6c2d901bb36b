"""GTA and GTA-2 (Wang et al., arXiv 2407.08713 and 2604.15715), run from the user's copy."""

from misstep.core.settings import Settings
from misstep.episodes.suite import Family, Suite

ATOMIC, WORKFLOW = "gta/atomic", "gta/workflow"
MEMBERS = {
    ATOMIC: "GTA-Atomic: short tasks on images, step by step or end to end (needs --data)",
    WORKFLOW: "GTA-Workflow: long tasks, judged on what they deliver (needs --data)",
}


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.gta.suites import load

    return load(name, settings)


FAMILY = Family(MEMBERS, _load)
