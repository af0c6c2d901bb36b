"""Whether the tools that the task needs were offered, and whether replay could answer them."""

from misstep.grading.evidence import Evidence, Grade
from misstep.worlds.recorded import missed


async def amend(grade: Grade, evidence: Evidence) -> None:
    if misses := sum(map(missed, evidence.calls.values())):
        grade.metrics["replay_misses"] = misses
    if (offered := pooled(evidence)) is not None and (needed := _needed(evidence)):
        grade.metrics["retrieval_rate"] = len(needed & offered) / len(needed)


def pooled(evidence: Evidence) -> set[str] | None:
    """Every tool that was ever on offer; None unless a pool chose them.

    An imported episode tells of a pool by having its offer on the user's opening.
    """
    offers = [event for event in evidence.episode.events if event.offered is not None]
    if not any(evidence.settings.pool != "task" or event.actor == "user" for event in offers):
        return None
    return {name for event in offers for name in event.offered or ()}


def withheld_from(evidence: Evidence) -> set[str]:
    """The tools that the reference calls, that exist, and that the pool kept from the agent:
    never offered, or not until after its every try at them had been refused."""
    if (offered := pooled(evidence)) is None:
        return set()
    calls = evidence.calls.values()
    refused = {call.tool for call in calls if call.refusal == "unknown_tool"}
    reached = {call.tool for call in calls if call.refusal != "unknown_tool"}
    return (_needed(evidence) & evidence.tools.keys()) - (offered - (refused - reached))


def _needed(evidence: Evidence) -> set[str]:
    return {move.step.tool for move in evidence.moves if move.step.actor == "agent"}
