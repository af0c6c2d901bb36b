"""Which tools the user means by a goal such as "refund an order"."""

from collections.abc import Mapping, Sequence

from misstep.core.errors import InputError
from misstep.generation.tools.names import terms
from misstep.generation.tools.probing.profiles import Profile

_SMALL_WORDS = {"a", "an", "the", "of", "to", "for", "and", "or", "my", "their", "in", "on"}


def tools_for_goals(goals: Sequence[str], tools: Mapping[str, Profile]) -> dict[str, str]:
    """The tools that fit each goal best, each with its goal. Without goals, all of them."""
    chosen = {} if goals else dict.fromkeys(tools, "")
    for goal in goals:
        fits = {name: _fit(set(terms(goal)) - _SMALL_WORDS, tool) for name, tool in tools.items()}
        if not (best := max(fits.values(), default=0)):
            names = ", ".join(list(tools)[:20])
            raise InputError(f"--goal {goal!r} fits none of the usable tools: {names}")
        chosen |= {name: goal for name, fit in fits.items() if fit == best}
    return chosen


def _fit(wanted: set[str], tool: Profile) -> int:
    in_name = wanted & set(terms(tool.spec.name))
    return 3 * len(in_name) or len(wanted & set(terms(tool.spec.description)))
