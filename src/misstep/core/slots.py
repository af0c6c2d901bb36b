"""The groups of alternatives in a plan."""

from collections.abc import Iterator

from misstep.core.plan import OneOf, Plan, Step, call_steps, subplans


def all_steps(plan: Plan) -> Iterator[Step]:
    for step in plan:
        yield step
        for inner in subplans(step):
            yield from all_steps(inner)


def slots(plan: Plan) -> Iterator[OneOf]:
    """Each `one_of` that is not inside another."""
    for step in plan:
        if isinstance(step, OneOf):
            yield step
        else:
            for inner in subplans(step):
                yield from slots(inner)


def tools_in(plan: Plan) -> set[str]:
    return {step.tool for step in call_steps(plan)}


def alternatives(slot: OneOf) -> set[str]:
    """The slot's tools that some branch does without."""
    branches = [tools_in(branch) for branch in slot.branches]
    return set.union(*branches) - set.intersection(*branches) if branches else set()


def shortest_first(slot: OneOf) -> list[int]:
    lengths = [sum(1 for _ in call_steps(branch)) for branch in slot.branches]
    return sorted(range(len(lengths)), key=lengths.__getitem__)
