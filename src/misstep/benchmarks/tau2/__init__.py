"""τ²-bench (Barres et al., 2025), in text mode."""

from misstep.core.settings import Settings
from misstep.episodes.suite import Family, Suite


def _load(name: str, settings: Settings) -> Suite:
    from misstep.benchmarks.tau2.suite import load

    return load(name.removeprefix("tau2/"), settings)


FAMILY = Family(
    {
        "tau2/retail": "τ²-bench: orders, returns and exchanges, with a simulated customer.",
        "tau2/airline": "τ²-bench: booking, changing and cancelling flights.",
        "tau2/telecom": "τ²-bench: phone support, where the customer has tools too.",
        "tau2/telecom-workflow": "τ²-bench: telecom, with the policy written as a workflow.",
        "tau2/mock": "τ²-bench: ten tiny tasks for trying a set-up.",
    },
    _load,
)
